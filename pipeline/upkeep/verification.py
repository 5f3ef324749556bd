"""Checks everything stored against its manifests and ledgers."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.batches.history.lost_decisions import lacks_a_decision
from pipeline.batches.publishing.compaction import damaged_copies
from pipeline.model.facts.progress import Say
from pipeline.model.facts.steps import PLACES
from pipeline.store.deciding.decisions import StoredDecision, copies_folder, decision_files, decisions_folder
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import find_record
from pipeline.store.lake.batches import Batch, RunEntry, State, batch_folders
from pipeline.store.lake.published import Edition, backup_file, changes_file, is_list_lost, published_file, revision_of
from pipeline.store.lake.steps import Manifest, altered_tables, read_manifest, step_folder, table_file


@dataclass(frozen=True)
class Fault:
    source: str
    batch: str | None
    file: str
    problem: str


def verify_home(home: Home, say: Say) -> list[Fault]:
    return list(dict.fromkeys(fault for source in home.stored_sources() for fault in _faults(home, source, say)))


def _faults(home: Home, source: str, say: Say) -> Iterator[Fault]:
    def fault(batch: str | None, path: Path, problem: str) -> Fault:
        return Fault(source, batch, home.portable(path), problem)

    listed, backup = published_file(home, source), backup_file(home, source)
    # The records come first, since one is stored as published only once it is listed.
    batches = {folder.name: find_record(folder / "batch.json", Batch) for folder in batch_folders(home, source)}
    published = {name for name, batch in batches.items() if batch and batch.state is State.PUBLISHED}
    stored = find_record(listed, list[Edition]) if listed.exists() or is_list_lost(home, source) else []
    editions = {edition.batch: edition for edition in stored or ()}
    if stored is None or published - editions.keys():
        yield fault(None, listed, "is missing or damaged, or lacks a published batch")
    elif editions and not find_record(backup, list[Edition]):
        yield fault(None, backup, "is missing or damaged")
    decided = [*decision_files(decisions_folder(home, source)), *decision_files(copies_folder(home, source))]
    yield from (fault(None, path, "is damaged") for path in decided if not find_record(path, StoredDecision))
    if lacks_a_decision(home, source):
        yield fault(None, decisions_folder(home, source), "lacks a decision")
    yield from (fault(None, path, "is not the file that was written") for path in damaged_copies(home, source))
    for path in lost_changes(home, source, editions.values()):
        yield fault(None, path, "is missing or damaged, so audit.changes lacks that revision for good")

    for name in sorted({*editions, *batches}):
        say(f"{source} batch {name}")
        folder, edition, batch = home.batch_folder(source, name), editions.get(name), batches.get(name)
        if not batch:
            yield fault(name, folder / "batch.json", "is missing or damaged")
        yield from (
            fault(name, path, "is damaged") for path in folder.glob("runs/[!.]*") if not find_record(path, RunEntry)
        )
        if (batch and batch.pruned) or (edition and edition.pruned):
            continue
        # A batch that stopped early never made its later steps; a published one made them all.
        promised = set(edition.steps.items() if edition else ())
        for step in sorted(promised | set(batch.steps.items() if batch else ())):
            place = step_folder(folder, *step)
            if manifest := read_manifest(place):
                problems = _step_problems(place, manifest, edition if step in promised else None)
                yield from (fault(name, path, problem) for path, problem in problems)
            elif step in promised or place.exists():
                yield fault(name, place / "manifest.json", "is missing or damaged")


def _step_problems(folder: Path, manifest: Manifest, edition: Edition | None) -> Iterator[tuple[Path, str]]:
    if altered := altered_tables(folder, manifest):
        for path in (table_file(folder, table) for table in altered):
            yield path, "is not the file that was written" if path.exists() else "is missing"
        return
    rows = {table: pq.read_metadata(table_file(folder, table)).num_rows for table in manifest.tables}
    agrees = all(rows[table] == stored.rows for table, stored in manifest.tables.items())
    if manifest.kind == "judge":
        line = manifest.judged["ledger"]
        counted = {
            PLACES[stored.role]: rows[table] for table, stored in manifest.tables.items() if stored.role in PLACES
        }
        agrees &= all(line[place] == counted.get(place, 0) for place in PLACES.values())
        agrees &= not edition or (sum(counted.values()) == line["rows_in"] and line in edition.ledger)
    if not agrees:
        yield folder / "manifest.json", "has counts that disagree with its files or with the published ledger"


def lost_changes(home: Home, source: str, editions: Iterable[Edition]) -> list[Path]:
    paths = (changes_file(home, source, revision + 1) for revision in range(revision_of(editions)))
    return [path for path in paths if not _is_parquet(path)]


def _is_parquet(path: Path) -> bool:
    with suppress(OSError, pa.ArrowException):
        return bool(pq.read_metadata(path))
    return False
