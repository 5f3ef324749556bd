"""Writes large tables with Arrow, which takes half the time that DuckDB's own Parquet writer does."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.engine.ahead import one_ahead
from pipeline.sqltext import parquet

ARROW_TYPES = {
    "VARCHAR": pa.string(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
}
SQL_TYPES = {arrow: sql for sql, arrow in ARROW_TYPES.items()}
ENCODED_TEXT = pa.dictionary(pa.int32(), pa.string())
GROUP_BYTES = 2**25
GROUP_ROWS = 245_760


def parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Row numbers are stored as steps. The range of a text column would seldom spare a reader anything."""
    return pq.ParquetWriter(
        path,
        schema,
        use_dictionary=[field.name for field in schema if field.type != pa.int64()],
        column_encoding={"_row": "DELTA_BINARY_PACKED"},
        write_statistics=[
            f.name for f in schema if f.type not in (pa.string(), ENCODED_TEXT) or f.name in ("_line", "_corrected_by")
        ],
        write_batch_size=8192,
        store_schema=False,
    )


def sql_types(db: duckdb.DuckDBPyConnection, path: Path, schema: pa.Schema) -> dict[str, str]:
    """Returns a file's columns as DuckDB names their types.

    It is asked only about those that no declaration can have.
    """
    if all(type in SQL_TYPES for type in schema.types):
        return {field.name: SQL_TYPES[field.type] for field in schema}
    return dict(column[:2] for column in db.execute(f"DESCRIBE FROM {parquet(path)}").fetchall())


def encoded(rows: pa.Table) -> pa.Table:
    """Encodes each text column as a dictionary, which is how Parquet stores it."""
    columns = [c.dictionary_encode() if c.type == pa.string() else c for c in rows.columns]
    return pa.table(columns, rows.column_names)


def stream_to_parquet(
    db: duckdb.DuckDBPyConnection,
    query: str,
    path: Path,
    row_bytes: int,
    complete: Callable[[pa.Table], pa.Table] = lambda rows: rows,
) -> Counter[str]:
    """Returns how many cells of each column are empty."""
    empty: Counter[str] = Counter()
    reader = db.sql(query).to_arrow_reader(max(1, min(GROUP_ROWS, GROUP_BYTES // row_bytes)))
    groups = one_ahead(complete(pa.Table.from_batches([batch])) for batch in _batches(reader))
    with parquet_writer(path, complete(reader.schema.empty_table()).schema) as writer, closing(groups):
        for rows in filter(len, groups):
            writer.write_table(rows)
            empty.update({name: rows[name].null_count for name in rows.column_names})
    return empty


def _batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Arrow passes DuckDB's errors on as its own."""
    try:
        yield from reader
    except (OSError, pa.ArrowException) as error:
        kinds = {"Out of Memory": duckdb.OutOfMemoryException, "IO Error": duckdb.IOException}
        raise next((kind for start, kind in kinds.items() if str(error).startswith(start)), duckdb.Error)(
            str(error)
        ) from None
