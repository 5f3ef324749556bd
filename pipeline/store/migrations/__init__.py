"""Brings an older home to the current format. Nothing outside this package knows of the older ones.

Each file is replaced whole, and a file that is done stays as it is, so a killed migration is simply done again. No
table is rewritten, so every recorded hash still holds. An older table may lack a column, as it may after a change of
the declaration, and is read with that column empty.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import UsageError
from pipeline.store import audit
from pipeline.store.disk.files import replacing, write_json
from pipeline.store.disk.home import OUTDATED, Home
from pipeline.store.lake.batches import State, as_stored, batch_folders, set_aside
from pipeline.store.lake.published import backup_file, begin_list, published_file
from pipeline.store.lake.steps import sha256_of
from pipeline.store.migrations import decisions, records, workbooks

DAGSTER_SETTINGS_AS_SHIPPED = {"2226d2f800aa97de849fdc9acb449fea7c479b19b84bef27ebeb82eb345bc494"}


def migrate(root: Path, found: int) -> Iterator[int]:
    """Yields each format once the home has reached it."""
    lake = root / "lake"
    if found < 4:
        # Every record is read before any is rewritten, so that the older release can still open a damaged home.
        for pattern in ("*/published.json", "*/batches/*/batch.json", "*/batches/*/steps/[!.]*/manifest.json"):
            _rewrite(lake.glob(pattern), lambda stored, _: stored)
    if found < 3:
        _to_format_3(root, lake)
        yield 3
    if found < 4:
        _rewrite(lake.glob("*/batches/*/steps/[!.]*/manifest.json"), workbooks.manifest)
        _rewrite(lake.glob("*/batches/*/batch.json"), workbooks.batch)
        _rewrite(lake.glob("*/published.json"), workbooks.editions)
        for folder in lake.glob("*/batches"):
            _store_provenance_once(Home(root), folder.parent.name)
        yield 4


def _to_format_3(root: Path, lake: Path) -> None:
    _rewrite(lake.glob("*/batches/*/steps/[!.]*/manifest.json"), records.manifest)
    _rewrite(lake.glob("*/batches/*/batch.json"), records.batch)
    _rewrite(lake.glob("*/published.json"), records.editions)
    _rewrite(lake.glob("*/sinks/[!.]*.json"), records.sink)
    for folder in (*root.glob("decisions/*"), *lake.glob("*/decisions")):
        _rewrite(folder.glob("[0-9]*.json"), lambda stored, _: decisions.with_whole_records(stored, lake))
    for path in sorted(lake.glob("*/changes/[0-9]*.parquet")):
        _add_columns_of_changes(path)
    if (root / "reports").is_dir():
        write_json(root / "reports" / OUTDATED, True)
    if (settings := root / "dagster" / "dagster.yaml").exists() and sha256_of(settings) in DAGSTER_SETTINGS_AS_SHIPPED:
        settings.unlink()  # Nobody has edited it, so today's takes its place.


def _store_provenance_once(home: Home, source: str) -> None:
    """Format 3 had a published batch's provenance in its record too, and no backup of `published.json`."""
    listed = published_file(home, source)
    editions = json.loads(listed.read_bytes()) if listed.exists() else []
    names = {edition["batch"] for edition in editions}

    def record(stored: dict[str, Any], _: Path) -> dict[str, Any]:
        is_unlisted = stored["state"] == State.PUBLISHED and stored["name"] not in names
        return stored | {"state": State.UNFINISHED} if is_unlisted else as_stored(stored)

    for folder in batch_folders(home, source):
        if folder.name not in names and not (folder / "batch.json").exists():  # An older repair gave it up.
            set_aside(folder)
    begin_list(home, source)
    write_json(backup_file(home, source), editions)
    _rewrite(listed.parent.glob("batches/*/batch.json"), record)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"The home cannot be brought up to date, since {path} is damaged ({type(error).__name__}). Restore that "
            "file from a backup; or move it away, run `healthpipe verify --repair`, and run any unfinished batch again."
        ) from None


def _rewrite(paths: Iterable[Path], upgrade: Callable[[Any, Path], Any]) -> None:
    for path in sorted(paths):
        with _naming(path):
            text = path.read_bytes()
            if (upgraded := upgrade(json.loads(text), path)) != json.loads(text):
                write_json(path, upgraded)


def _add_columns_of_changes(path: Path) -> None:
    """The records of changes are read as one table, without being opened."""
    with _naming(path):
        rows = pq.ParquetFile(path).read()
        if absent := [column for column in audit.CHANGES if column not in rows.column_names]:
            for column in absent:
                rows = rows.append_column(column, pa.nulls(len(rows), pa.string()))
            with replacing(path) as draft:
                pq.write_table(rows, draft)
