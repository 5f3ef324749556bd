"""Where a batch's rows come from: files, another source's batch, its own stored raw tables, or a script."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.batches.following import followed_batch
from pipeline.batches.stored_raw import StoredRaw, fitted
from pipeline.engine.plan import Plan
from pipeline.engine.reading.delivery import find_files, find_form, is_feedback
from pipeline.engine.steps.raw_tables import Delivered, RawTables
from pipeline.errors import DeliveryError, HealthpipeError
from pipeline.model.feedback import PROBLEMS
from pipeline.model.feeds import Arrival, Delivery, Feed
from pipeline.model.settings import Settings, configure
from pipeline.model.source import Source
from pipeline.store.batches import Batch, refuse_if_pruned
from pipeline.store.home import Home
from pipeline.store.published import earlier_than, read_editions, table_files
from pipeline.store.scans import Scans
from pipeline.store.steps import Steps


class Origin:
    def fit(self, source: Source, settings: Settings, batch: Batch, before: Steps) -> Source:
        """The declaration by which these rows can be judged. `before` is what the batch has stored."""
        return source

    def raw_tables(self, home: Home, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> RawTables:
        raise NotImplementedError


@dataclass(frozen=True)
class Files(Origin):
    path: Path

    def fit(self, source: Source, settings: Settings, batch: Batch, before: Steps) -> Source:
        found = find_form(source, settings, self.path) if settings.mode == "merge" else None
        if settings.mode == "merge" and is_feedback(self.path):
            return source.as_mended()
        return source.in_form(found[0].name, settings.mode) if found else source

    def raw_tables(self, home: Home, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> RawTables:
        source, batch.made_from = plan.source, []
        if source.intake:
            return Delivered(source.intake(Arrival(home.root, batch.name, self.path, settings)))
        if found := find_form(source, settings, self.path):
            form, files, ignored = found
            every_table = dict.fromkeys((table.name for table in source.tables), files)
            delivery = Delivery(every_table, ignored, splitter=form.splitter(files, settings, home.lake))
            return Delivered(delivery, batch.known_hashes)
        return Delivered(find_files(source, settings, self.path), batch.known_hashes)


@dataclass(frozen=True)
class Upstream(Origin):
    source: str
    batch: str

    def raw_tables(self, home: Home, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> RawTables:
        editions = read_editions(home, self.source)
        edition = next((e for e in editions if e.batch == self.batch and not (e.withdrawn or e.pruned)), None)
        if not edition or not plan.source.intake:
            raise DeliveryError(f"Batch '{self.batch}' of {self.source} is not published; run or accept it first.")
        used = (
            [edition]
            if edition.is_whole
            else [*earlier_than(editions, editions.index(edition), edition.scope), edition]
        )
        batch.made_from = [each.batch for each in used]
        place = home.batch_folder(self.source, self.batch)
        tables = table_files(home, used), Scans(home, self.source, used)
        return Delivered(plan.source.intake(Arrival(home.root, batch.name, place, settings, *tables)))


class Stored(Origin):
    """Whatever has become of the delivery."""

    def fit(self, source: Source, settings: Settings, batch: Batch, before: Steps) -> Source:
        refuse_if_pruned(batch)
        form = next((manifest.file.get("form") for manifest in before.values() if manifest.kind == "read"), None)
        is_mended = any(PROBLEMS in manifest.file["headers"] for manifest in before.values() if manifest.kind == "read")
        source = source.as_mended() if is_mended and settings.mode == "merge" else source
        return fitted(source.in_form(form, settings.mode), settings, batch, before)

    def raw_tables(self, home: Home, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> RawTables:
        return StoredRaw(plan, settings, batch, before)


@dataclass(frozen=True)
class Script(Origin):
    feeds: Mapping[str, Feed]

    def raw_tables(self, home: Home, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> RawTables:
        return Delivered(Delivery({}, [], dict(self.feeds)))


def origin_at(home: Home, source: Source, path: Path) -> Origin:
    if source.follows and (name := followed_batch(home, source, path)):
        return Upstream(source.follows.source, name)
    return Files(path)


def still_delivered(home: Home, source: Source, batch: Batch) -> Origin | None:
    """Where the batch came from, if the same content still lies there."""
    origin = origin_at(home, source, home.root / batch.path)
    with suppress(HealthpipeError):
        variant, settings = configure(source, home.root, home.settings(), batch.overrides)
        if origin.raw_tables(home, Plan(variant), settings, replace(batch), {}).files == batch.files:
            return origin
    return None
