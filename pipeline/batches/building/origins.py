"""Where a batch's rows come from: files, another source's batch, its own stored raw tables, or a script."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

from pipeline.batches.arrival.meaning import decide_date, take_date_of
from pipeline.batches.arrival.requests import Request, owners
from pipeline.batches.building.stored_raw import StoredRaw, fitted
from pipeline.batches.building.terms import Keep, basis_of
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.kinds import kind_of
from pipeline.engine.plan import Plan
from pipeline.engine.reading.delivery import delivery_at, find_form
from pipeline.engine.reading.folders import Listing
from pipeline.engine.reading.returned import is_returned
from pipeline.engine.steps.raw_tables import Delivered, RawTables
from pipeline.errors import DeliveryError, HealthpipeError
from pipeline.model.declaration.feeds import Arrival, Delivery
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import Settings
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State, has_raw_tables, list_batches, refuse_if_pruned
from pipeline.store.lake.published import earlier_than, is_damaged, read_editions, table_files
from pipeline.store.lake.steps import Steps
from pipeline.store.tables.scans import Scans


class Origin:
    def fit(self, source: Source, settings: Settings, batch: Batch, before: Steps) -> Source:
        """Returns the declaration by which these rows can be judged. `before` is what the batch has stored."""
        return source

    def raw_tables(self, home: Home, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> RawTables:
        raise NotImplementedError

    def set_date(self, home: Home, batch: Batch, raw: RawTables) -> None:
        """Dates the batch, which at this point still names the files that it had before."""


@dataclass(frozen=True)
class Files(Origin):
    listing: Listing
    as_of: date | None = None
    """A person gave this date together with the path."""

    def set_date(self, home: Home, batch: Batch, raw: RawTables) -> None:
        decide_date(home, batch, raw.files, self.as_of, raw.delivery.made_on)

    def fit(self, source: Source, settings: Settings, batch: Batch, before: Steps) -> Source:
        found = find_form(source, settings, self.listing)
        return settings.load_mode.in_form(source, found[0]) if found else source

    def raw_tables(self, home: Home, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> RawTables:
        source, batch.made_from = plan.source, []
        if source.intake:
            return Delivered(source.intake(Arrival(home.root, batch.name, self.listing.path, settings)))
        return Delivered(delivery_at(source, settings, self.listing, home.lake), batch.known_hashes)


@dataclass(frozen=True)
class Upstream(Origin):
    source: str
    batch: str

    def raw_tables(self, home: Home, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> RawTables:
        editions = read_editions(home, self.source)
        edition = next((e for e in editions if e.batch == self.batch and not (e.withdrawn or e.pruned)), None)
        if not (edition and plan.source.intake and plan.source.follows and plan.source.follows.source == self.source):
            raise DeliveryError(f"Batch '{self.batch}' of {self.source} is not published; run or accept it first.")
        earlier = earlier_than(editions, editions.index(edition), edition.scope)
        used = [*edition.load_mode.judged_against(earlier), edition]
        take_date_of(batch, edition.as_of, edition.arrived)
        batch.made_from = [each.batch for each in used]
        place = home.batch_folder(self.source, self.batch)
        tables = table_files(home, used), Scans(home, self.source, used)
        return Delivered(plan.source.intake(Arrival(home.root, batch.name, place, settings, *tables)))


class Stored(Origin):
    """Takes the rows from the batch's own raw tables, whatever has become of the delivery."""

    def fit(self, source: Source, settings: Settings, batch: Batch, before: Steps) -> Source:
        refuse_if_pruned(batch)
        files = [manifest.file for manifest in before.values() if manifest.kind == "read"]
        form = files[0].get("form") if files else None
        if any(file.get("merges_by_key") for file in files):
            source = replace(source, tables=[replace(t, merge_by=()) if t.key else t for t in source.tables])
        return fitted(source.in_form(form, settings.mode), settings, batch, before)

    def raw_tables(self, home: Home, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> RawTables:
        return StoredRaw(plan, settings, batch, before)


@dataclass(frozen=True)
class Given(Origin):
    """Takes the rows that a load.py or a test hands over."""

    delivery: Delivery

    def raw_tables(self, home: Home, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> RawTables:
        return Delivered(self.delivery)


def origin_at(batch: Batch, listing: Listing, as_of: date | None = None) -> Origin:
    """Returns the origin that lies at the batch's path, whose files are in `listing`."""
    return Upstream(*batch.followed) if batch.followed else Files(listing, as_of)


def still_delivered(home: Home, source: Source, batch: Batch) -> Origin | None:
    """Returns where the batch came from, if the same content still lies there."""
    origin = origin_at(batch, listing := Listing(home.root / batch.path))
    with suppress(HealthpipeError):
        if batch.followed or not is_returned(listing):
            basis = basis_of(home, source, batch, Keep.NOTHING)
            if origin.raw_tables(home, Plan(basis.source), basis.settings, replace(batch), {}).files == batch.files:
                return origin
    return None


def choose_origin(
    timeline: Timeline, batch: Batch, request: Request, listing: Listing, *, in_turn: bool, was_touched: bool
) -> tuple[Origin, Keep]:
    """Says where a run gets its rows, and which settings stay. If `was_touched`, a file was written since the last."""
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
