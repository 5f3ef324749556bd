"""The one place where a batch's state changes."""

from collections.abc import Sequence

from pipeline.model.facts.problems import Problem, Severity
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import is_locked, locked
from pipeline.store.lake.batches import Batch, State, require_batch, save_batch


def mark_running(batch: Batch) -> None:
    # Whoever had to act is not let off until this run has ended well.
    was_red = batch.state is State.RUNNING or any(each.severity is Severity.ERROR for each in batch.problems)
    batch.state, batch.problems = State.RUNNING, [Problem("run_again")] if was_red else []


def mark_failed(batch: Batch, faults: Sequence[Problem]) -> None:
    batch.state = State.UNDONE if batch.state is State.UNDONE else State.FAILED
    batch.problems = list(faults)


def derive_state(
    batch: Batch, holds: Sequence[Problem], faults: Sequence[Problem], *, is_published: bool, is_undone: bool
) -> None:
    """Gives the batch the state that follows from what is stored, whichever run or decision asks."""
    batch.problems = [*holds, *faults]
    if batch.drill_seed is not None:
        batch.state = State.DRILL
    elif is_undone:
        batch.state, batch.problems = State.UNDONE, list(faults)
    elif holds:
        batch.state = State.HELD
    elif is_published:
        batch.state = State.PUBLISHED
    else:
        batch.state = State.UNFINISHED if batch.steps else State.NEW


def note_unstarted(home: Home, batch: Batch, runs: Sequence[str]) -> None:
    """Notes the runs that were asked for since the batch's last one, and ended before they came to it."""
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
