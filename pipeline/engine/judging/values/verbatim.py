"""Copies the text columns that judging left as they were from the raw file into the kept one.

They stay in Parquet's dictionary form on the way. Through DuckDB, each cell would be spelled out and then hashed again.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.engine.judging.values.typed import is_read_unchanged
from pipeline.engine.sql_structure import has_a_window
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.rules.declared import Correct, Rule
from pipeline.model.rules.implied import INVALID
from pipeline.sqltext import names


def verbatim_columns(table: Table, file: FileFacts, fired: Sequence[Rule], amended: Collection[str]) -> dict[str, str]:
    """Returns, by kept column, the raw one that it equals in every row.

    `fired` are the row rules that found something.
    """
    corrections = [rule for rule in fired if isinstance(rule, Correct)]
    expressions = [sql for column in table.columns for sql in (column.sql, column.parse) if sql]
    expressions += [sql for rule in corrections for sql in rule.set.values()]
    if any(map(has_a_window, expressions)):
        return {}  # The rows would come in any order, and each group of them would need the whole raw file.
    changed = {*amended, *(column for rule in corrections for column in rule.set)}
    changed.update(column for rule in fired if rule.id == INVALID for column in rule.named_columns)
    same = (c for c in table.file_columns if c.publish and c.name not in changed and is_read_unchanged(c, file))
    origin = ["_batch", "_file", *(["_sheet"] if "parts" in file else [])]
    return {column.name: column.raw_name for column in same} | dict(zip(origin, origin, strict=True))


class Verbatim(AbstractContextManager["Verbatim"]):
    def __init__(self, raw: Path, columns: Mapping[str, str], order: Sequence[str]) -> None:
        """`order` names all of the kept columns."""
        self._columns, self._order = columns, order
        self._file = pq.ParquetFile(raw, read_dictionary=list(columns.values()), pre_buffer=False)
        at, groups = self._file.schema_arrow.names.index("_row"), range(self._file.num_row_groups)
        self._ranges = [self._file.metadata.row_group(group).column(at).statistics for group in groups]
        self._read: dict[int, pa.Table] = {}

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def without(self, query: str) -> str:
        return f"SELECT * EXCLUDE ({names(self._columns)}) FROM ({query})" if self._columns else query

    def added(self, rows: pa.Table) -> pa.Table:
        if not self._columns:
            return rows
        raw = self._raw_rows(rows["_row"].to_numpy())
        return pa.table({c: raw[self._columns[c]] if c in self._columns else rows[c] for c in self._order})

    def _raw_rows(self, wanted: np.ndarray) -> pa.Table:
        read = ["_row", *dict.fromkeys(self._columns.values())]
        if not len(wanted):
            return self._file.schema_arrow.empty_table().select(read)
        # Where a rule has a join, one call can hold rows from both ends of the file.
        place = np.sort(wanted, kind="stable").searchsorted
        groups = [at for at, rows in enumerate(self._ranges) if not rows or place(rows.min) < place(rows.max, "right")]
        # The last group of one call is mostly the first of the next.
        self._read = {at: self._read.get(at) or self._file.read_row_group(at, read, use_threads=False) for at in groups}
        raw = pa.concat_tables(self._read.values())
        numbers = raw["_row"].to_numpy()
        start = int(np.argmax(numbers == wanted[0]))
        if np.array_equal(numbers[start : start + len(wanted)], wanted):
            rows = raw.slice(start, len(wanted))
        elif (np.diff(numbers) > 0).all() and (np.diff(wanted) > 0).all():
            rows = raw.filter(np.isin(numbers, wanted, assume_unique=True))
        else:
            rows = raw.take(pc.index_in(wanted, raw["_row"]))
        return rows.unify_dictionaries()  # Or the writer would give up on them.
