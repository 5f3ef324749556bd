"""The one place where a batch's state changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.store.batches import Batch, State
from pipeline.store.holds import Hold
from pipeline.store.home import Home
from pipeline.store.locks import is_locked

NEED_A_PERSON = (State.HELD, State.FAILED, State.INTERRUPTED)


@dataclass(frozen=True)
class Started:
    pass


@dataclass(frozen=True)
class Failed:
    error: str


@dataclass(frozen=True)
class Stands:
    """What is stored about a batch. Its state follows from this, whichever run or decision asks."""

    published: bool = False
    """Its present tables are the published ones."""
    holds: Sequence[Hold] = ()
    undone: bool = False
    never_published: bool = False
    notes: Sequence[str] = ()


def advance(batch: Batch, event: Started | Failed | Stands) -> None:
    holds: Sequence[Hold] = ()
    why: Sequence[str] = ()
    match event:
        case Started():
            state = State.RUNNING
        case Failed(error):
            state, why = State.UNDONE if batch.state is State.UNDONE else State.FAILED, [error]
        case Stands(never_published=True):
            state, holds, why = State.DRILL, event.holds, event.notes
        case Stands(undone=True):
            state, why = State.UNDONE, event.notes
        case Stands():
            unheld = State.PUBLISHED if event.published else State.UNFINISHED if batch.steps else State.NEW
            state, holds, why = State.HELD if event.holds else unheld, event.holds, event.notes
    batch.state, batch.holds, batch.why = state, list(holds), [*(hold.sentence for hold in holds), *why]


def current_state(home: Home, batch: Batch) -> State:
    """A killed run cannot record its own end, but its lock dies with it."""
    if batch.state is State.RUNNING and not is_locked(home, "batch", batch.source, batch.name):
        return State.INTERRUPTED
    return batch.state
