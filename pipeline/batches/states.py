"""The one place where a batch's state changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.model.problems import Problem, Severity
from pipeline.store.batches import Batch, State, require_batch, save_batch
from pipeline.store.home import Home
from pipeline.store.locks import is_locked, locked


@dataclass(frozen=True)
class Started:
    pass


@dataclass(frozen=True)
class Failed:
    problems: Sequence[Problem]


@dataclass(frozen=True)
class Stands:
    """What is stored about a batch. Its state follows from this, whichever run or decision asks."""

    published: bool = False
    """Its present tables are the published ones."""
    holds: Sequence[Problem] = ()
    undone: bool = False
    never_published: bool = False
    faults: Sequence[Problem] = ()
    """Whatever else there is to say about its state."""


def advance(batch: Batch, event: Started | Failed | Stands) -> None:
    problems: Sequence[Problem] = ()
    match event:
        case Started():
            # Whoever had to act is not let off until this run has ended well.
            was_red = batch.state is State.RUNNING or any(each.severity is Severity.ERROR for each in batch.problems)
            state, problems = State.RUNNING, [Problem("run_again")] if was_red else []
        case Failed():
            state, problems = State.UNDONE if batch.state is State.UNDONE else State.FAILED, event.problems
        case Stands(never_published=True):
            state, problems = State.DRILL, [*event.holds, *event.faults]
        case Stands(undone=True):
            state, problems = State.UNDONE, event.faults
        case Stands():
            unheld = State.PUBLISHED if event.published else State.UNFINISHED if batch.steps else State.NEW
            state, problems = State.HELD if event.holds else unheld, [*event.holds, *event.faults]
    batch.state, batch.problems = state, list(problems)


def note_unstarted(home: Home, batch: Batch, runs: Sequence[str]) -> None:
    """`runs` were asked for since the batch's last one, and ended before they came to it."""
    noted = [Problem("unstarted", figures={"runs": len(runs), "run": runs[-1]})] if runs else []
    if noted == [problem for problem in batch.problems if problem.code == "unstarted"]:
        return
    if not is_locked(home, "batch", batch.source, batch.name):
        with locked(home, "batch", batch.source, batch.name):
            if require_batch(home, batch.source, batch.name) == batch:
                batch.problems = [*(problem for problem in batch.problems if problem.code != "unstarted"), *noted]
                save_batch(home, batch)


def current_state(home: Home, batch: Batch) -> State:
    """A killed run cannot record its own end, but its lock dies with it."""
    if batch.state is State.RUNNING and not is_locked(home, "batch", batch.source, batch.name):
        return State.INTERRUPTED
    return batch.state
