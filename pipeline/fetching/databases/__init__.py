"""A source's tables from a database, all as of one moment. Every value is stored as text, and typed by the run."""

import re
from collections.abc import Generator
from datetime import date, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.engine.database import connect_in_memory, one_row
from pipeline.engine.reading.delivery import names_of
from pipeline.engine.reading.naming import spellings_of
from pipeline.errors import UsageError
from pipeline.fetching.base import Brought, FetchError, Job
from pipeline.fetching.databases.dialects import Dialect, MySql, Sqlite, SqlServer
from pipeline.fetching.databases.postgres import Postgres
from pipeline.hashing import digest
from pipeline.messages import counted
from pipeline.model.columns import Date, Timestamp
from pipeline.model.names import loose
from pipeline.model.progress import RowCount
from pipeline.model.tables import Table
from pipeline.sqltext import parquet
from pipeline.store.fetches import Place
from pipeline.store.files import now

DIALECTS: dict[str, type[Dialect]] = {"postgres": Postgres, "postgresql": Postgres, "mysql": MySql, "mariadb": MySql}
DIALECTS |= {"mssql": SqlServer, "sqlite": Sqlite}


class Database:
    """For each table, the place has a time and a hash of the rows from then on, or else a hash of all rows."""

    def __init__(self, job: Job) -> None:
        self.job, self._dialect = job, DIALECTS[re.split("[+:]", job.address)[0]](job)
        self.where = self._dialect.where
        for name in job.options.queries:
            job.source.table(name)

    def fetch(self, place: Place) -> Generator[Brought, None, None]:
        folder, after, has_news = self.job.empty_folder(), Place(), False
        with self._dialect.snapshot() as db:
            for table, query in self._queries(db):
                target = folder / self.job.file_name(table, ".parquet")
                with db.blaming(f"The table {table.name}"):
                    own, is_new = self._fetch_table(db, table, query, target, place)
                after, has_news = after | own, has_news or is_new
                if not is_new and self.job.settings.load_mode.is_partial:
                    target.unlink()
        # In a snapshot, a table that is gone is news too.
        has_news = has_news or (after.keys() != place.keys() and not self.job.settings.load_mode.cumulative)
        yield Brought(after, folder if has_news else None, date.today())

    def _queries(self, db: Dialect) -> list[tuple[Table, str]]:
        options, queries = self.job.options, []
        for table in self.job.source.tables:
            if table.name in options.queries:
                queries.append((table, options.queries[table.name].strip().rstrip(";")))
            elif name := self._named_like(db, table):
                self.job.refuse_appending(f"Without a query, the table {table.name}")
                qualified = ".".join(map(db.quoted, filter(None, (options.in_schema, name))))
                queries.append((table, f"SELECT * FROM {qualified}"))
            elif not table.optional:
                raise UsageError(f"The database has no table {table.name}; set 'fetch.schema' or 'fetch.queries'.")
        return queries

    def _named_like(self, db: Dialect, table: Table) -> str | None:
        present, wanted = db.tables, {loose(name) for name in (table.name, *names_of(table, self.job.settings))}
        alike = [table.name] if table.name in present else [name for name in present if loose(name) in wanted]
        if len(alike) > 1:
            raise UsageError(f"Several tables could be {table.name}; set 'fetch.queries.{table.name}'.")
        return alike[0] if alike else None

    def _fetch_table(self, db: Dialect, table: Table, query: str, target: Path, place: Place) -> tuple[Place, bool]:
        """Its part of the new place, and whether it has anything new."""
        version = self._version_column(db, table, query)
        # Another database, query or mode has a place of its own, and so starts with everything.
        key = digest(self.where, table.name, query, version, self.job.settings.mode)
        since, _, seen = place.get(key, "").partition(" ")
        rows, found = self._write(db, table, db.changed_since(query, version, since), target)
        is_new = found != seen and (rows > 0 or not self.job.settings.load_mode.cumulative)
        if version and (newest := db.newest(query, version)):
            overlap = timedelta(minutes=self.job.options.overlap_minutes)
            if (start := _before(newest, overlap)) != since:
                # What the next fetch will find again, if nothing changes.
                since, window = start, self.job.scratch / "window.parquet"
                _, found = self._write(db, table, db.changed_since(query, version, since), window)
        return {key: f"{since} {found}"}, is_new

    def _version_column(self, db: Dialect, table: Table, query: str) -> str | None:
        """Only a time will do, since a number may count each record's own versions. A group must come whole."""
        if not (self.job.takes_changes and table.version and table.key) or table.merge_by:
            return None
        column = table.column(table.version)
        if not isinstance(column, Date | Timestamp) or column.sql or column.parse:
            return None
        present = db.columns_of(query)
        spellings = spellings_of(table, self.job.settings)[column.raw_name]
        return next((name for spelling in spellings for name in present if loose(name) == loose(spelling)), None)

    def _write(self, db: Dialect, table: Table, query: str, target: Path) -> tuple[int, str]:
        """Returns how many rows, and a hash of them that their order does not change."""
        names, blocks = db.rows(query)
        if not names:
            raise FetchError(f"The query for {table.name} returns no columns.")
        # With the time, rows that change and then change back are not taken for a file that was sent twice.
        schema, rows = pa.schema([(name, pa.string()) for name in names], {"fetched": now()}), 0
        with pq.ParquetWriter(target, schema, use_dictionary=False, write_statistics=False) as writer:
            for block in blocks:
                writer.write_table(pa.Table.from_arrays(block, schema=schema))
                self.job.say(RowCount(f"fetch {table.name}: {counted(rows := rows + len(block[0]), 'row')}"))
        with connect_in_memory() as duck:
            (total,) = one_row(duck, f"SELECT sum(hash(hash(*COLUMNS(*)))) FROM {parquet(target)}")
        return rows, digest(names, rows, total)


def _before(newest: date, overlap: timedelta) -> str:
    if isinstance(newest, datetime):
        return (newest - overlap).isoformat(timespec="seconds")
    return (datetime.combine(newest, datetime.min.time()) - overlap).date().isoformat()
