"""A table's pandera schema, and the check of every written row against it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection
from pandera.errors import SchemaError, SchemaErrors

from pipeline.engine.database import one_row
from pipeline.engine.parquet_files import ARROW_TYPES, ENCODED_TEXT
from pipeline.engine.plan import Field, Output
from pipeline.messages import counted
from pipeline.model.places import number_of
from pipeline.sqltext import name, names, parquet

BYTES_PER_BATCH = 2**26


def contract(output: Output, present: Iterable[str] = (), encoded: Collection[str] = ()) -> pandera.DataFrameSchema:
    """`present` names the written columns, since a table of delivered rows may hold undeclared ones.

    `encoded` names the text columns that are read as dictionaries.
    """
    fields = {column: Field(column, "VARCHAR") for column in present if output.as_delivered}
    fields |= {field.name: field for field in output.fields}
    columns = {
        field.name: pandera.Column(
            pd.ArrowDtype(
                ENCODED_TEXT if field.name in encoded and field.type == "VARCHAR" else ARROW_TYPES[field.type]
            ),
            pandera.Check.isin(list(field.values), error="allowed values") if field.values else None,
            nullable=field.nullable,
            required=not field.optional,
        )
        for field in fields.values()
    }
    return pandera.DataFrameSchema(columns, name=output.name, strict=True)


def contract_for_frames(output: Output) -> pandera.DataFrameSchema:
    """For a team's own code, whose frames have pandas' usual types and may lack or add columns of their own."""
    fields = output.shown_as or output.fields
    schema = contract(replace(output, fields=[replace(f, optional=f.optional or f.name[0] == "_") for f in fields]))
    schema.coerce, schema.strict = True, False
    for key in output.keys:
        schema.checks.append(pandera.Check(partial(_is_unique, list(key)), error=f"unique ({', '.join(key)})"))
    return schema


def _is_unique(key: list[str], frame: pd.DataFrame) -> "pd.Series[bool]":
    """A blank equals nothing."""
    return ~frame.duplicated(key, keep=False) | frame[key].isna().any(axis="columns")


def breaches(connection: DuckDBPyConnection, output: Output, path: Path) -> list[str]:
    """Each way in which the file breaks its contract. Names columns and rows, never values."""
    counts: Counter[str] = Counter()
    first_row: dict[str, object] = {}
    listed = {field.name for field in output.fields if field.values}
    encoded = [field.name for field in pq.read_schema(path) if field.type == pa.string() and field.name not in listed]
    with pq.ParquetFile(path, read_dictionary=encoded) as file:
        for schema, batch in _batches(file, contract(output, file.schema_arrow.names, encoded)):
            # A deletion has only its key and its version.
            batch = batch.filter(pc.invert(batch["_deleted"])) if _has_deletions(batch) else batch
            frame = batch.to_pandas(types_mapper=pd.ArrowDtype)
            try:
                schema.validate(frame, lazy=True, inplace=True)
            except SchemaErrors as failure:
                for fault, positions in map(_describe, failure.schema_errors):
                    counts[fault] += len(positions)
                    if positions and "_row" in frame:
                        first_row.setdefault(fault, number_of(frame["_row"].iloc[positions[0]]))
        keys = [key for key in output.keys if set(key) <= set(file.schema_arrow.names)]
        rows = f"(FROM {parquet(path)} WHERE NOT _deleted)" if "_deleted" in file.schema_arrow.names else parquet(path)
    found = [
        fault
        + (f" in {counted(count, 'row')}" if count else "")
        + (f", first row {first_row[fault]}" if fault in first_row else "")
        for fault, count in counts.items()
    ]
    return found + [fault for key in keys for fault in _repeated_keys(connection, key, rows)]


def _has_deletions(rows: pa.Table) -> bool:
    return "_deleted" in rows.column_names and bool(pc.any(rows["_deleted"]).as_py())


def _batches(
    file: pq.ParquetFile, schema: pandera.DataFrameSchema
) -> Iterator[tuple[pandera.DataFrameSchema, pa.Table]]:
    """Every row, in few batches, since each call of pandera has a cost of its own.

    Parquet gives a column one type. So after the first rows, only the columns of which more is asked are read.
    """
    yield schema, file.read_row_group(0, use_threads=False) if file.num_row_groups else file.read()
    asked = [c for c, column in schema.columns.items() if not column.nullable or column.checks or c == "_deleted"]
    asked = [column for column in asked if column in file.schema_arrow.names]
    groups, size = [], 0
    for group in range(1, file.num_row_groups):
        groups.append(file.read_row_group(group, asked, use_threads=False))
        if (size := size + groups[-1].nbytes) > BYTES_PER_BATCH or group == file.num_row_groups - 1:
            narrow = pandera.DataFrameSchema({column: schema.columns[column] for column in asked}, name=schema.name)
            yield narrow, pa.concat_tables(groups)
            groups, size = [], 0


def _describe(error: SchemaError) -> tuple[str, list[int]]:
    cases = error.failure_cases
    if isinstance(cases, pd.DataFrame) and "index" in cases and cases["index"].notna().all():
        what = "is empty" if error.check == "not_nullable" else "is not one of the allowed values"
        return f"{error.schema.name} {what}", cases["index"].tolist()
    return str(error).splitlines()[0].split(". Columns in")[0], []


def _repeated_keys(connection: DuckDBPyConnection, key: Sequence[str], rows: str) -> Iterator[str]:
    """Pandera sees one batch of rows at a time, so uniqueness is SQL's job."""
    filled = " AND ".join(f"{name(column)} IS NOT NULL" for column in key)
    (repeated,) = one_row(
        connection,
        f"""SELECT count(*) FROM (
                SELECT 1 FROM {rows} WHERE {filled} GROUP BY {names(key)} HAVING count(*) > 1
            )""",
    )
    if repeated:
        yield f"the key ({', '.join(key)}) repeats for {repeated:,} values"
