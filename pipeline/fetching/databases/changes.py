"""The rows of a table that differ from those fetched before, and the records that are gone.

The database hashes each whole row. A version alone would miss an edit that leaves it as it was, as voiding often does.
"""

from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.engine.database import one_row
from pipeline.engine.judging.merging.copies import naming_cells
from pipeline.engine.reading.chunks import Bytes, undisguised
from pipeline.engine.reading.naming import spellings_of
from pipeline.fetching.comparing import Comparison
from pipeline.fetching.databases.dialects import Dialect, inner
from pipeline.fetching.databases.writing import write_rows
from pipeline.hashing import digest
from pipeline.model.declaration.tables import Table
from pipeline.model.names import loose
from pipeline.sqltext import BLANKS, literal, names, parquet
from pipeline.store.disk.files import replacing
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.fetches import Counts, hashes_file


class Changes:
    def __init__(self, comparison: Comparison, origin: Dialect, table: Table, query: str) -> None:
        self._comparison, self._job, self._db = comparison, comparison.job, comparison.db
        self._origin, self._table, self._query = origin, table, query
        self._columns = origin.columns_of(query)
        spellings = spellings_of(table, self._job.settings)
        found = {cell: _spelt(spellings.get(cell, []), self._columns) for cell in naming_cells(table)}
        self.cells = {cell: column for cell, column in found.items() if column}
        """These columns of the database name a record. Each is listed by its raw name."""

    def write(self, target: Path, remembered: str | None) -> tuple[str, Counts | None]:
        """Returns the name under which the rows are remembered now, and their counts unless nothing is new."""
        row_hash = self._origin.row_hash(self._query, self._columns)
        count, is_known = self._list(row_hash), self._recall(remembered)
        self._db.execute(
            "CREATE OR REPLACE TABLE differing AS SELECT _record FROM records ANTI JOIN known USING (_hash)"
        )
        sizes = (f"(SELECT count(*) FROM {each})" for each in ("differing", "records", "known"))
        differing, records, known = one_row(self._db, f"SELECT {', '.join(sizes)}")
        if remembered and is_known and not differing and records == known:
            return remembered, None
        absent = self._comparison.absent(self._table, list(self.cells), "listed")
        deletions = absent.deletions.rename_columns(list(self.cells.values()))

        def bring(query: str) -> int:
            return write_rows(self._job, self._table, self._origin.rows(query), target, deletions)

        query, expected = self._differing(row_hash) if is_known and self._comes_by_record() else (self._query, count)
        brought = bring(query)
        if brought != expected and query != self._query:  # A query may give other values each time that it is run.
            brought = bring(self._query)
        counts = Counts(rows=count, archived=absent.archived, is_whole=brought >= count)
        return self._remember(), counts if brought or len(deletions) else None

    def _list(self, row_hash: str) -> int:
        """Fills `listed` with each row's hashes, and `records` with one for all the rows of each record."""
        self._job.say(f"compare {self._table.name}")
        cells, count = [f"cell_{at}" for at in range(len(self.cells))], 0
        chosen = [*map(self._origin.quoted, self.cells.values()), f"{row_hash} AS healthpipe_hash"]
        self._db.execute(
            "CREATE OR REPLACE TABLE listed (_key UBIGINT, _record UBIGINT, _row_hash BIGINT, _number BIGINT)"
        )
        described = f"hash({names(cells)}), hash({', '.join(map(_folded, cells))}), own, try_cast(cell_0 AS BIGINT)"
        for *keys, hashes in self._origin.rows(f"SELECT {', '.join(chosen)} FROM {inner(self._query)}").blocks:
            self._db.register("block", pa.table([*map(_as_read, keys), hashes.cast(pa.int64())], [*cells, "own"]))
            self._db.execute(f"INSERT INTO listed SELECT {described} FROM block")
            count += len(hashes)
        self._db.execute(f"""
            CREATE OR REPLACE TABLE records AS
            SELECT _record, hash(_record, sum(_row_hash), {literal(digest(self._columns))}) AS _hash
            FROM listed GROUP BY _record
        """)
        return count

    def _recall(self, remembered: str | None) -> bool:
        """Fills `known`. If its file is lost or damaged, every row comes again."""
        self._db.execute("CREATE OR REPLACE TABLE known (_hash UBIGINT)")
        if remembered and (path := self._file(remembered)).is_file():
            with suppress(duckdb.Error):
                self._db.execute(f"INSERT INTO known FROM {parquet(path)}")
                return True
        return False

    def _remember(self) -> str:
        with replacing(self._file(name := uuid4().hex)) as draft:
            self._db.execute(f"COPY (SELECT _hash FROM records) TO {literal(draft)} (FORMAT parquet)")
        return name

    def _file(self, name: str) -> Path:
        return hashes_file(Home(self._job.home), self._job.source.name, name)

    def _comes_by_record(self) -> bool:
        """All the rows of a group or a record must come together, and here only a run can tell which those are."""
        table = self._table
        columns = map(table.column, table.merged_by)
        return not table.merge_by and not any(table.formulas(c) or c.if_invalid != "quarantine" for c in columns)

    def _differing(self, row_hash: str) -> tuple[str, int]:
        """Returns a query for the rows to bring, and how many they are.

        If they are too many to ask for, it gives all.
        """
        origin, query, first_cell = self._origin, self._query, next(iter(self.cells.values()))
        sought = f"SELECT _row_hash, _number FROM listed SEMI JOIN differing USING (_record) LIMIT {origin.most_sought}"
        hashes, numbers = (column.to_pylist() for column in self._db.sql(sought).to_arrow_table().columns)
        if len(hashes) == origin.most_sought or None in hashes:
            return query, len(hashes)
        narrowed = query if None in numbers else origin.narrowed(query, first_cell, numbers)
        return origin.only(narrowed, row_hash, hashes), len(hashes)


def _folded(cell: str) -> str:
    """Returns SQL that is alike for the texts that a run may read as one key, such as 007 and 7."""
    return f"""CASE WHEN try_cast({cell} AS BIGINT) IS NOT NULL THEN hash(try_cast({cell} AS BIGINT))
               ELSE hash(nullif(lower(nfc_normalize(trim({cell}, {BLANKS}))), '')) END"""


def _spelt(spellings: list[str], columns: list[str]) -> str | None:
    """An exact match wins, as it does in a run."""
    matches = (c for each in spellings for form in (str.casefold, loose) for c in columns if form(c) == form(each))
    return next(matches, None)


def _as_read(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Returns the values as the raw layer will have them."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return undisguised(cells) if Bytes(cells).may_be_disguised() else pc.if_else(pc.equal(cells, ""), None, cells)
