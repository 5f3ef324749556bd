"""The one place where a batch's state changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.model.problems import Problem
from pipeline.store.batches import Batch, State
from pipeline.store.home import Home
from pipeline.store.locks import is_locked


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
            state = State.RUNNING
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


def current_state(home: Home, batch: Batch) -> State:
    """A killed run cannot record its own end, but its lock dies with it."""
    if batch.state is State.RUNNING and not is_locked(home, "batch", batch.source, batch.name):
        return State.INTERRUPTED
    return batch.state
