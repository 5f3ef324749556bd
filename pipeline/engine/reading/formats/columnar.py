"""Parquet deliveries. Rows are numbered as if the column names were row 1."""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.engine.reading.chunks import Chunk, Header, Rows, as_text
from pipeline.engine.reading.formats.base import Reader, seekable
from pipeline.model.declaration.feeds import File

FETCHED, NUMBERS = b"fetched", b"numbers"
"""A database's table has these keys in its metadata: when it was fetched, and which of its columns are numbers."""


class Parquet(Reader):
    suffixes = (".parquet",)
    signature = rb"PAR1\x15"
    header_row = 1

    def __init__(self, file: File, encoding: str | None) -> None:
        super().__init__(file, encoding)
        self._content = seekable(file)
        if FETCHED in (metadata := pq.read_metadata(self._content).metadata or {}) and NUMBERS in metadata:
            self.database_numbers = json.loads(metadata[NUMBERS])

    def heads(self) -> dict[str, Rows]:
        return {"": [pq.read_schema(self._content).names]}

    def chunks(self, header: Header) -> Iterator[Chunk]:
        with pq.ParquetFile(self._content) as file:
            for batch in file.iter_batches(100_000):
                fields = [_text(column) for column in batch.columns[: len(header.names)]]
                yield Chunk(fields, pa.nulls(len(batch), pa.string()))


def _text(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type) or pa.types.is_nested(column.type):
        # Arrow would write a long id in scientific notation.
        cells = (None if cell is None or cell != cell else as_text(cell) for cell in column.to_pylist())
        return pa.array(cells, pa.string(), size=len(column))
    text = column.cast(pa.string())
    return pc.if_else(pc.equal(text, ""), None, text)
