"""Finds the records that were fetched before, and that their origin no longer has.

The raw tables say which those are. A list of keys of its own would be one more place that an erasure had to clear.
"""

import csv
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
from duckdb import DuckDBPyConnection

from pipeline.engine.database import connect_in_memory, workspace
from pipeline.engine.judging.merging.copies import last_sent, naming_cells
from pipeline.engine.reading.delivery import delivery_at
from pipeline.engine.reading.folders import Listing
from pipeline.engine.reading.raw import write_as_a_run_would
from pipeline.errors import DeliveryError
from pipeline.fetching.base import Brought, Job, content_of
from pipeline.model.declaration.feeds import Delivery
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.rules.merging import GONE
from pipeline.sqltext import literal, name, names, parquet, with_column
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.fetches import Counts, Place, was_fetched
from pipeline.store.lake.batches import Batch, State, list_batches, manifest_of
from pipeline.store.lake.steps import step_folder, table_file


@dataclass(frozen=True)
class Absent:
    deletions: pa.Table
    """These cells name each record that is to be deleted."""
    archived: int = 0
    """This many rows are gone from the origin, and are kept here."""


class Comparison:
    def __init__(self, job: Job, db: DuckDBPyConnection) -> None:
        self.job, self.db, self._home = job, db, Home(job.home)
        self._split: dict[Path, Delivery] = {}
        for table in job.options.archived:
            job.source.table(table)

    @cached_property
    def earlier(self) -> list[Batch]:
        """Returns the fetched batches. One that is held or has not been run counts, since it may yet be published."""
        batches = (batch for batch in list_batches(self._home, self.job.source.name) if batch.state is not State.UNDONE)
        return [batch for batch in batches if was_fetched(self._home, batch.source, batch.name)]

    def absent(self, table: Table, cells: Sequence[str], present: str, marker: str = GONE) -> Absent:
        """`present` has, as `_key`, the hash of these raw cells in each row that the origin has now."""
        if not (files := [path for batch in self.earlier if (path := self._raw_of(batch, table))]):
            return Absent(pa.table({cell: pa.array([], pa.string()) for cell in cells}))
        raw = parquet(*files)
        for column in (*cells, marker):
            raw = with_column(raw, column)
        if self.job.starts_anew:  # Readers lack the deletions of a held batch, so those come again too.
            unpublished = ["", *(batch.name for batch in self.earlier if batch.state is not State.PUBLISHED)]
            raw = f"(FROM {raw} WHERE {name(marker)} IS NULL OR _batch NOT IN {literal(unpublished)})"
        # An erased row is blank, and a row without its key was never a record.
        needed = [column.raw_name for column in table.file_columns if column.name in table.key]
        is_named = " AND ".join(
            [f"coalesce({names(cells)}) IS NOT NULL", *(f"{name(c)} IS NOT NULL" for c in needed if c in cells)]
        )
        lacking = f"(FROM (FROM {raw} WHERE {is_named}) ANTI JOIN {present} ON hash({names(cells)}) = _key)"
        rows = last_sent(lacking, cells, [batch.name for batch in self.earlier], marker)
        gone = self.db.sql(f"SELECT {names(cells)}, count(*) FROM {rows} GROUP BY ALL ORDER BY ALL").to_arrow_table()
        if table.name in (*self.job.options.archived, *self.job.options.queries):
            return Absent(gone.select(cells).slice(0, 0), int(gone.columns[-1].to_numpy().sum()))
        return Absent(gone.select(cells))

    def absent_from(self, raw: Path, table: Table, cells: Sequence[str], marker: str = GONE) -> Absent:
        """`raw` is the table as it was read from a whole export."""
        return self.absent(table, cells, f"(SELECT hash({names(cells)}) AS _key FROM {parquet(raw)})", marker)

    def read(self, delivery: Path, table: Table, batch: str = "") -> tuple[Path, FileFacts] | None:
        """Reads a table as a run would. It returns None if the delivery lacks it, or if it cannot be read."""
        source, settings, target = self.job.source, self.job.settings, self.job.scratch / f"{uuid4()}.parquet"
        with suppress(DeliveryError):
            found = self._split.get(delivery) or delivery_at(source, settings, Listing(delivery), self.job.scratch)
            if found.splitter:  # It reads the files once, for all the tables.
                self._split[delivery] = found
            if table.name in found.files:
                return target, write_as_a_run_would(found, table, settings, target, batch)
        return None

    def _raw_of(self, batch: Batch, table: Table) -> Path | None:
        if (read := manifest_of(self._home, batch, f"read.{table.name}")) and not batch.pruned:
            folder = step_folder(self._home.batch_folder(batch.source, batch.name), read.step, read.fingerprint)
            return table_file(folder, str(read.table_in("raw"))) if read.file["rows_read"] else None
        unread = None if batch.pruned else self.read(self.job.home / batch.path, table, batch.name)
        return unread[0] if unread else None


@contextmanager
def comparing(job: Job) -> Iterator[Comparison]:
    # The rows that are on their way from the origin need the rest of the memory.
    half = re.sub(r"^[\d.]+", lambda amount: str(float(amount[0]) / 2), job.settings.memory_limit)
    settings = job.settings.model_copy(update={"memory_limit": half})
    with workspace(connect_in_memory, settings, job.scratch / "spill") as db:
        yield Comparison(job, db)


def whole_export(job: Job, folder: Path, place: Place) -> Iterator[Brought]:
    """Yields CSV files that come whole each time, with a deletion for each record that they no longer have."""
    if (content := content_of(folder)) == place.get("content"):
        return
    yield Brought({"content": content}, folder, date.today(), dict(_add_deletions(job, folder)) or None)


def _add_deletions(job: Job, folder: Path) -> Iterator[tuple[str, Counts]]:
    with comparing(job) as comparison:
        for table in filter(job.mode.replaces_by, job.source.tables):
            if not (read := comparison.read(folder, table)):
                continue
            raw, file = read
            cells = [cell for cell in naming_cells(table) if cell in file["headers"]]
            if not job.mode.takes_changes_of(table):
                yield table.name, Counts(rows=file["rows_read"], archived=0, is_whole=True)
            elif cells and len(file["parts"]) == 1:
                absent = comparison.absent_from(raw, table, cells)
                rows = [[gone.get(cell) for cell in file["headers"]] for gone in absent.deletions.to_pylist()]
                _put_first(folder / file["parts"][0]["file"], rows)
                yield table.name, Counts(rows=file["rows_read"], archived=absent.archived, is_whole=True)


def _put_first(path: Path, deletions: list[list[str | None]]) -> None:
    """They come before the rows, so that a record whose key is only spelt another way stays."""
    export = path.rename(path.with_name(f".{path.name}"))
    csv.field_size_limit(sys.maxsize)
    with (
        export.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as old,
        path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as new,
    ):
        rows, writer = csv.reader(old), csv.writer(new)
        writer.writerow([*next(rows), GONE])
        writer.writerows([*row, "true"] for row in deletions)
        writer.writerows([*row, ""] for row in rows if row)
    export.unlink()
