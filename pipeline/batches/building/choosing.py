"""Chooses where a run gets its rows: from the delivery, or from the raw tables that the batch has stored."""

from pipeline.batches.arrival.requests import Request, owners
from pipeline.batches.building.origins import Origin, Stored, origin_at, still_delivered
from pipeline.batches.building.terms import Keep
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.kinds import kind_of
from pipeline.engine.reading.folders import Listing
from pipeline.engine.reading.returned import is_returned
from pipeline.errors import DeliveryError
from pipeline.store.lake.batches import Batch, State, has_raw_tables, list_batches
from pipeline.store.lake.published import is_damaged


def choose_origin(
    timeline: Timeline, batch: Batch, request: Request, listing: Listing, *, in_turn: bool, was_touched: bool
) -> tuple[Origin, Keep]:
    """Also says which of the batch's settings stay. `was_touched` says that a file was written since the last run."""
    home, source = timeline.home, timeline.source
    delivered = origin_at(batch, listing, request.as_of)
    is_a_workbook = not batch.followed and is_returned(listing)
    if not batch.steps and is_a_workbook:
        raise DeliveryError(f"{listing.path.name} is a returned workbook; undo this batch, and hand it in with `run`.")
    if not batch.steps or not kind_of(source, batch).is_real:  # A drill's raw tables are the damaged ones.
        return delivered, Keep.NOTHING
    can_be_read = listing.path.exists() and not is_a_workbook and not timeline.is_undone(batch)
    if request.path:
        return delivered if can_be_read else Stored(), Keep.NOTHING

    # Nobody has said that what lies there is this batch's, or that today's settings are meant for it.
    edition = timeline.edition(batch.name)
    is_added_up = in_turn and edition is not None and edition.files == batch.files
    is_intact = has_raw_tables(home, batch) and not batch.pruned and not (edition and is_damaged(home, edition))
    if can_be_read and _owns_its_path(timeline, batch):
        # The files are hashed only if they were touched, or if the last run left doubt about what it read.
        may_differ = was_touched or batch.state is State.FAILED or not is_intact
        if not is_added_up or (may_differ and not still_delivered(home, source, batch)):
            return delivered, Keep.NOTHING
    keep = Keep.READING if is_added_up else Keep.NOTHING
    if not is_intact and still_delivered(home, source, batch):
        return delivered, keep
    return Stored(), keep


def _owns_its_path(timeline: Timeline, batch: Batch) -> bool:
    """Says whether new content in the delivery's place is this batch's, and no other's."""
    owner = owners(timeline.source, list_batches(timeline.home, batch.source)).get(batch.path, batch)
    return owner.name == batch.name and not kind_of(timeline.source, batch).is_closed(batch)
