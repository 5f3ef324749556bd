"""A source's tables from a database, all as of one moment. Every value is stored as text, and typed by the run."""

from collections.abc import Generator
from datetime import date
from pathlib import Path

from pipeline.engine.database import one_row
from pipeline.engine.reading.delivery import names_of
from pipeline.errors import UsageError
from pipeline.fetching.base import Brought, Job
from pipeline.fetching.comparing import Comparison, comparing
from pipeline.fetching.databases.changes import Changes
from pipeline.fetching.databases.choosing import dialect_for
from pipeline.fetching.databases.dialects import Dialect
from pipeline.fetching.databases.writing import write_rows
from pipeline.hashing import digest
from pipeline.model.columns.periods import REPORT
from pipeline.model.declaration.tables import Table
from pipeline.model.names import loose
from pipeline.sqltext import parquet
from pipeline.store.exchanges.fetches import Counts, Place


class Database:
    """For each table, the place has a hash of all its rows, or in mode merge the name of a file with one for each."""

    def __init__(self, job: Job) -> None:
        self.job, self._dialect = job, dialect_for(job.address, job.options, job.home)
        self.where = self._dialect.where
        for name in job.options.queries:
            job.source.table(name)

    def fetch(self, place: Place) -> Generator[Brought, None, None]:
        folder, after, mode = self.job.empty_folder(), Place(), self.job.mode
        files, changed, counts = dict[str, Path](), set[str](), dict[str, Counts]()
        with self._dialect.snapshot() as db, comparing(self.job) as comparison:
            for table, query in self._queries(db):
                files[table.name] = target = folder / self.job.file_name(table, ".parquet")
                # Another database, query or mode has a place of its own, and so starts with everything.
                key = digest(self.where, table.name, query, None, self.job.settings.mode)
                with db.blaming(f"The table {table.name}"):
                    if mode.takes_changes_of(table) and (changes := Changes(comparison, db, table, query)).cells:
                        after[key], own = changes.write(target, place.get(key))
                        counts |= {table.name: own} if own else {}
                        continue
                    after[key], rows = self._write_whole(comparison, db, table, query, target)
                if after[key] == place.get(key, "").strip():
                    continue
                if mode.replaces_by(table) == REPORT and (rows or key in place):  # Its run says which are gone.
                    counts[table.name] = Counts(rows=rows, archived=0, is_whole=True)
                elif mode.is_changed_by(rows):
                    changed.add(table.name)
        changed |= counts.keys()
        for unchanged in files.keys() - mode.to_deliver(changed, files.keys()):
            files[unchanged].unlink(missing_ok=True)
        has_lost_a_table = after.keys() != place.keys() and mode.is_changed_by(0)
        yield Brought(after, folder if changed or has_lost_a_table else None, date.today(), counts or None)

    def _queries(self, db: Dialect) -> list[tuple[Table, str]]:
        options, queries = self.job.options, []
        for table in self.job.source.tables:
            if table.name in options.queries:
                queries.append((table, options.queries[table.name].strip().rstrip(";")))
            elif name := self._named_like(db, table):
                self.job.mode.refuse_repeating(f"Without a query, the table {table.name}")
                qualified = ".".join(map(db.quoted, filter(None, (options.in_schema, name))))
                queries.append((table, f"SELECT * FROM {qualified}"))
            elif not table.optional:
                raise UsageError(f"The database has no table {table.name}; set 'fetch.schema' or 'fetch.queries'.")
        return queries

    def _named_like(self, db: Dialect, table: Table) -> str | None:
        present, names = db.tables, (table.name, *names_of(table, self.job.settings))
        alike = [name for name in names if name in present][:1]
        alike = alike or [name for name in present if loose(name) in map(loose, names)]
        if len(alike) > 1:
            raise UsageError(f"Several tables could be {table.name}; set 'fetch.queries.{table.name}'.")
        return alike[0] if alike else None

    def _write_whole(self, comparison: Comparison, db: Dialect, table: Table, query: str, to: Path) -> tuple[str, int]:
        """Returns a hash of the rows that their order does not change, and how many they are."""
        count = write_rows(self.job, table, rows := db.rows(query), to)
        (total,) = one_row(comparison.db, f"SELECT sum(hash(hash(*COLUMNS(*)))) FROM {parquet(to)}")
        return digest(rows.names, count, total), count
