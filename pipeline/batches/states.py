"""What a batch's record cannot say of its own runs: that one was killed, or ended before it came to the batch."""

from collections.abc import Sequence

from pipeline.model.facts.problems import Problem
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import is_locked, locked
from pipeline.store.lake.batches import Batch, State, require_batch, save_batch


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
