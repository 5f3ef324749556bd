"""Signal rows as the engine's raw tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.engine.parquet_files import ENCODED_TEXT, GROUP_ROWS, parquet_writer
from pipeline.engine.reading.raw import raw_schema
from pipeline.model.declaration.feeds import Feed
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.facts.progress import Say
from pipeline.store.disk.files import now


@dataclass(frozen=True)
class Rows:
    """Some rows of one table. A column that they lack is empty."""

    table: str
    signal: str
    columns: Mapping[str, pa.Array]

    def __len__(self) -> int:
        return len(self.columns["pid"])


def repeated(text: str, size: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.zeros(size, np.int32), [text]) if text else pa.nulls(size, ENCODED_TEXT)


def _encoded(column: pa.Array) -> pa.Array:
    encoded = column.dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary.cast(pa.string()))


class RawWriter:
    def __init__(self, table: Table, target: Path, batch: str, file: str) -> None:
        self._names = [column.raw_name for column in table.file_columns]
        self._schema = pa.schema(
            f.with_type(ENCODED_TEXT) if f.type == pa.string() else f for f in raw_schema(self._names)
        )
        self._same = {"_batch": batch, "_file": file}
        self._loaded_at = datetime.fromisoformat(now())
        self._writer = parquet_writer(target, self._schema)
        self._rows = 0
        self._filled = {"pid", "signal"}

    def write(self, rows: Rows) -> None:
        size = len(rows)
        columns = {name: repeated(text, size) for name, text in self._same.items()}
        columns |= {name: _encoded(column) if name != "_row" else column for name, column in rows.columns.items()}
        columns["_loaded_at"] = pa.repeat(self._loaded_at, size)
        columns.setdefault("_row", pa.arange(self._rows + 1, self._rows + size + 1))
        arrays = [columns[f.name] if f.name in columns else pa.nulls(size, f.type) for f in self._schema]
        self._writer.write_table(pa.Table.from_arrays(arrays, schema=self._schema), GROUP_ROWS)
        self._rows += size
        self._filled.update(name for name, column in rows.columns.items() if column.null_count < size)

    def close(self) -> FileFacts:
        """The engine skips a column that it is told is absent, which spares it the empty ones."""
        self._writer.close()
        headers = {name: name for name in self._names if name in self._filled}
        return {
            "file": self._same["_file"],
            "rows_read": self._rows,
            "header_row": 0,
            "fed": True,
            "whole_numbers": ["pid"],
            "headers": headers,
        }


def _numbered(rows: Sequence[Rows]) -> Iterator[Rows]:
    """A row's number is its place in the chunk, from 1. Rows that a unit added come after the last."""
    if not rows or any("_row" not in some.columns for some in rows):
        yield from rows
        return
    numbers = np.concatenate([some.columns["_row"].fill_null(0).to_numpy() for some in rows])
    first = np.zeros(numbers.max(initial=0) + 1, np.int64)
    first[numbers[::-1]] = np.arange(len(numbers))[::-1]
    added = (numbers == 0) | (first[numbers] != np.arange(len(numbers)))
    numbers[added] = numbers.max(initial=0) + 1 + np.arange(added.sum())
    for some, own in zip(rows, np.split(numbers, np.cumsum([len(some) for some in rows[:-1]], dtype=int)), strict=True):
        yield replace(some, columns={**some.columns, "_row": pa.array(own)})


def feeds_of(tables: Sequence[Table], rows: Iterable[Rows], batch: str, file: str, digest: str) -> dict[str, Feed]:
    """Returns a feed for each table, from rows that are in memory."""
    given = list(rows)

    def feed(table: Table) -> Feed:
        def write(target: Path, say: Say) -> FileFacts:
            writer = RawWriter(table, target, batch, file)
            for some in _numbered([some for some in given if some.table == table.name]):
                writer.write(some)
            return writer.close()

        return Feed(file, digest, write)

    return {table.name: feed(table) for table in tables}
