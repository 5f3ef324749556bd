"""Copies a merged table's live versions into one file now and then, so that reading it stays as quick as at first."""

from collections.abc import Iterator
from pathlib import Path

from pipeline.batches.history.timeline import Timeline
from pipeline.engine.database import database_for
from pipeline.engine.parquet_files import stream_to_parquet
from pipeline.model.settings.resolving import Settings
from pipeline.store.disk.files import TEMPORARY, seal, sync, temporary_beside
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import read_shown
from pipeline.store.lake.steps import sha256_of
from pipeline.store.tables.layouts import Versioned
from pipeline.store.tables.scans import Scans
from pipeline.store.tables.stack import Stack, compacted_folder

MOST_FILES = 40
MOST_SUPERSEDED = 0.08
"""A table is compacted once this share of its rows is superseded, since every query has to skip those."""
FEW_ROWS = 20_000
ROW_BYTES = 200


def compact(timeline: Timeline, settings: Settings) -> None:
    """Compacts each merged table that is due. The caller holds the source's lock."""
    home, source = timeline.home, timeline.source.name
    for stack in (Stack(home, source, chain) for chain in timeline.chains.values()):
        for table in filter(_is_due, stack.versioned.values()):
            folder = compacted_folder(home, source)
            for left_by_a_kill in folder.glob(f"{TEMPORARY}*"):
                left_by_a_kill.unlink()
            timeline.runtime.say(f"compact {table.table}")
            draft = temporary_beside(folder / "copy")
            with database_for(f"Compacting {table.kept}", home, settings) as db:
                stream_to_parquet(db, f"FROM {table.live()}", draft, ROW_BYTES)
            seal(draft)
            *_, state = table.states()
            draft.rename(folder / f"{state}-{sha256_of(draft)[:20]}.parquet")
            sync(folder)


def _is_due(table: Versioned) -> bool:
    stack, kept = table.stack, table.kept
    (start, _), superseded = table.compacted(), f"superseded.{table.table}"
    files = sum(bool(edition.contents.get(kept, (1, ""))[0]) for edition in stack.editions[start:])
    live = stack.count(kept) - stack.count(superseded)
    return files > MOST_FILES or stack.count(superseded, start) > max(MOST_SUPERSEDED * live, FEW_ROWS)


def damaged_copies(home: Home, source: str) -> Iterator[Path]:
    copies = compacted_folder(home, source).glob("[!.]*.parquet")
    return (path for path in copies if not sha256_of(path).startswith(path.stem.rpartition("-")[2]))


def unused_copies(home: Home, source: str) -> list[Path]:
    stacks = Scans(home, source, read_shown(home, source)).stacks.values()
    used = {table.compacted()[1] for stack in stacks for table in stack.versioned.values()}
    return [path for path in compacted_folder(home, source).glob("[!.]*.parquet") if path not in used]
