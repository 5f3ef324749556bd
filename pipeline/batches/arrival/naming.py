"""What a delivery and its files are called outside the lake, where their own names could be a person's."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from pipeline.engine.reading.delivery import delivery_at
from pipeline.engine.reading.folders import Listing
from pipeline.engine.reading.formats import open_sheets
from pipeline.engine.reading.raw import write_as_a_run_would
from pipeline.errors import HealthpipeError
from pipeline.model.declaration.people import name_columns, raw_cells
from pipeline.model.declaration.source import Source
from pipeline.model.facts.files import hashes_by_file
from pipeline.model.privacy.masking import MANY_PEOPLE
from pipeline.model.privacy.plain_names import is_plain, known_words, pairs_in, strange_words, vocabulary_of
from pipeline.model.privacy.rewording import renamed, replacing_words
from pipeline.model.settings.resolving import Settings, configure
from pipeline.store.deciding.decisions import read_decisions
from pipeline.store.deciding.erasures import Erasures
from pipeline.store.disk.home import Home
from pipeline.store.disk.scratch import scratch_folder
from pipeline.store.lake.batches import Batch, find_batch, finished_steps
from pipeline.store.lake.hidden_names import names_to_hide

NEUTRAL = "delivery"
MOST_BYTES_OF_A_FEW = 2**25
"""A delivery that is larger is not read to see whom it is about."""
_TEXT = (".csv", ".tsv", ".txt", ".json", ".ndjson")


def names_a_person(home: Home, source: Source, name: str, listing: Listing, overrides: Mapping[str, str]) -> bool:
    """Says whether `name` is the full name of somebody delivered; or, among a few people, a part of it or an id."""
    known = vocabulary_of(source)
    if is_plain(name, known) or source.intake or find_batch(home, source.name, name):
        return False
    strange, ids = strange_words(name, known), re.findall(r"[\w-]*\d[\w-]*", name)
    looks_like_one = sum(word[0].isupper() for word in strange) > 1
    with suppress(HealthpipeError, OSError):
        files = listing.files
        if sum(file.size for file in files) > MOST_BYTES_OF_A_FEW:
            return False
        if not (looks_like_one or ids) and all(file.suffix in _TEXT and not file.member for file in files):
            # Most names are in no cell at all, which is far quicker to see than to read the tables.
            texts = (file.path.read_bytes().lower() for file in files)
            if not any(word.lower().encode() in text or not word.isascii() for text in texts for word in strange):
                return False
        people, full_names = _people_in(home, *configure(source, home.root, home.settings(), overrides), listing)
        has_id = replacing_words({id: "" for id in people if len(id) > 3})(name) != name
        if any(pairs_in(name) & pairs_in(each, adjacent=False) for each in full_names if strange[1:]):
            return True
        words = known_words(full_names)
        is_named = has_id or not words.isdisjoint(map(str.lower, strange)) or (looks_like_one and len(people) == 1)
        return is_named and len(people) < MANY_PEOPLE
    return looks_like_one  # It cannot be read, so nothing else can tell.


def _people_in(home: Home, source: Source, settings: Settings, listing: Listing) -> tuple[set[str], set[str]]:
    """Returns the ids and the names of the people in a delivery."""
    people, full_names = set[str](), set[str]()
    with scratch_folder(home) as scratch:
        delivery, raw = delivery_at(source, settings, listing, scratch), scratch / "raw.parquet"
        for table in (table for table in source.tables if table.name in delivery.files):
            write_as_a_run_would(delivery, table, settings, raw)
            owner, names = source.people.owner(table), [table.column(c).raw_name for c in name_columns(table)]
            ids = raw_cells(table, owner.columns) if owner else names
            cells = pq.ParquetFile(raw).read([c for c in pq.read_schema(raw).names if c in (*names, *ids)])
            rows = cells.group_by(cells.column_names).aggregate([]).to_pylist() if cells.num_columns else []
            people |= {" ".join(str(row.get(cell) or "").strip() for cell in ids) for row in rows} - {""}
            full_names |= {" ".join(str(row.get(cell) or "") for cell in names) for row in rows}
    return people, full_names


def delivered_names(home: Home, batch: Batch, listing: Listing) -> list[str]:
    if not listing.path.exists() or listing.path.is_relative_to(home.lake):
        return []
    with suppress(HealthpipeError, OSError):
        names = [file.name for file in listing.files]
        names += [f"{folder.name}/" for folder in listing.folders_at_the_top] if names else []
        renames = _erasures(home, batch).renames(names)
        return [renames.get(name, name) for name in names]
    return []


def path_to_store(home: Home, batch: Batch) -> str:
    """Returns the batch's path without an erased person's name.

    In the inbox it stays, since the path names the batch.
    """
    if (home.root / batch.path).is_relative_to(home.inbox(batch.source)):
        return batch.path
    return renamed({"path": batch.path}, _erasures(home, batch).renames(Path(batch.path).parts[-1:]))["path"]


def _erasures(home: Home, batch: Batch) -> Erasures:
    return Erasures(home, read_decisions(home, batch.source).erasures)


def hidden_names(home: Home, source: Source, batch: Batch, delivered: Sequence[str], error: str = "") -> dict[str, str]:
    """Returns a label for each file or sheet whose name could be a person's. An `error` may quote further sheets."""
    read = [step.file for step in finished_steps(home, batch).values() if step.kind == "read"]
    stored = (name for file in batch.files.values() for name in hashes_by_file(file))
    path, sheets = home.root / batch.path, list[str]()
    with suppress(HealthpipeError, OSError):
        for file in (file for file in (Listing(path).files if "sheet" in error else ()) if file.name in error):
            sheets += filter(None, (reader.sheet for reader in open_sheets(file, None)))
    # Without its delivery, a batch still knows the files that no table read.
    earlier = [] if delivered else [name for name, label in batch.hidden_names.items() if label.startswith("file")]
    hidden = names_to_hide(batch.name, [*delivered, *stored, *earlier], read, vocabulary_of(source), sheets)
    is_renamed = re.fullmatch(rf"{NEUTRAL}(-\d+)?", batch.name) and not is_plain(path.name, vocabulary_of(source))
    return hidden | {path.name: "<the delivery>"} if is_renamed else hidden
