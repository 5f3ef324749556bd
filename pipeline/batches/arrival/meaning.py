"""What a batch means: its scope, its mode and its as-of date. They are decided here alone, and stored with it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from pipeline.engine.reading.delivery import find_files
from pipeline.engine.reading.folders import Listing, stem
from pipeline.engine.reading.parts import has_updates
from pipeline.errors import HealthpipeError
from pipeline.hashing import digest
from pipeline.model.declaration.modes import MODES
from pipeline.model.declaration.recipes import recipe_of
from pipeline.model.declaration.source import Source
from pipeline.model.facts.files import FileRef, contents_in
from pipeline.model.settings.resolving import configure, resolve, variant_chosen
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, find_batch
from pipeline.store.lake.published import read_editions

_has_the_header: dict[tuple[object, ...], bool] = {}
"""A run asks several times, and a workbook is slow to open."""


def decide_scope(home: Home, source: Source, batch: Batch) -> None:
    # The choice is stored, since a default changes when a second variant is added.
    chosen = variant_chosen(source, home.root, home.settings(), batch.overrides)
    batch.overrides |= {setting: name for setting, name in chosen.items() if name}
    batch.scope = source.scope(batch.overrides)


def decide_mode(home: Home, source: Source, batch: Batch) -> None:
    """Gives the batch the mode that its files, the command, the settings or the declaration ask for today."""
    is_of_updates = _is_declared_as_updates(home, source, batch)
    batch.mode = "merge" if is_of_updates else resolve(source, home.settings(), batch.overrides).mode


def takes_turns(home: Home, source: Source, batch: Batch) -> bool:
    """Says whether the batch is, or last was, judged against others, none of which may then change during its run."""
    decide_mode(home, source, today := replace(batch))
    return today.load_mode.cumulative or (find_batch(home, source.name, batch.name) or batch).load_mode.cumulative


def give_date(batch: Batch, as_of: date) -> None:
    batch.as_of, batch.as_of_given = as_of.isoformat(), True


def decide_date(
    home: Home, batch: Batch, files: Mapping[str, FileRef], given: date | None, made_on: date | None
) -> None:
    """Gives the batch its as-of date. `files` lie at its path now, and a date given for other bytes does not count.

    Other bytes for a batch that was never published only mend it, so it keeps its date and its place.
    """
    old, new, editions = contents_in(batch.files), contents_in(files), read_editions(home, batch.source)
    was_published = any(edition.batch == batch.name for edition in editions)
    # A change of settings can add or drop a table's file, which makes the delivery no newer.
    has_more_or_less = (old <= new or new <= old) and batch.read_signature in ("", batch.delivery_signature)
    is_new_content = was_published and bool(old) and old != new and not has_more_or_less
    batch.read_signature = batch.delivery_signature
    having = [edition for edition in editions if not edition.withdrawn and contents_in(edition.files) == new]
    if is_new_content:
        batch.arrived, batch.as_of_given = now(), given is not None
        if own := next((edition for edition in having if edition.batch == batch.name), None):  # It was put back.
            batch.arrived, batch.as_of = own.arrived, batch.as_of if given else own.as_of
            return
    if batch.as_of_given or (old and not is_new_content):
        return
    said = date_named(batch.name) or date_named(stem(Path(batch.path))) or made_on
    copies = (edition.as_of for edition in having if edition.batch != batch.name)
    first_seen = date.today().isoformat() if is_new_content else batch.as_of
    batch.as_of = said.isoformat() if said else min(copies, default=first_seen)


def take_date_of(batch: Batch, as_of: str, arrived: str) -> None:
    """Gives a batch that is made from another source's batch the dates of that one."""
    if batch.files and arrived > batch.arrived:
        batch.arrived, batch.as_of_given = now(), False
    batch.as_of = batch.as_of if batch.as_of_given else as_of


def date_named(name: str) -> date | None:
    if found := re.fullmatch(r"((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)", name):
        with suppress(ValueError):
            return date(int(found[1]), int(found[3]), int(found[4]))
    return None


def _is_declared_as_updates(home: Home, source: Source, batch: Batch) -> bool:
    """A table can declare the header by which another system's update files are known."""
    if not any(table.updates for table in source.tables):
        return False
    listing = Listing(path := home.root / batch.path)
    if not path.exists() or (batch.steps and listing.signature == batch.delivery_signature):
        return MODES[batch.mode].merges
    with suppress(HealthpipeError):  # The run says what is wrong.
        variant, settings = configure(source, home.root, home.settings(), batch.overrides)
        settings = settings.model_copy(update={"mode": "append"})
        tables = {table.name: table for table in variant.tables if table.updates}
        if (seen := (path, listing.signature, digest(recipe_of(list(tables.values()))))) not in _has_the_header:
            files = find_files(variant, settings, listing).files.items()
            _has_the_header[seen] = any(has_updates(own, tables[t], settings) for t, own in files if t in tables)
        return _has_the_header[seen]
    return False
