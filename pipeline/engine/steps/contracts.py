"""A table's pandera schema, and the check of every written row against it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from pipeline.engine.database import one_row
from pipeline.engine.parquet_files import ARROW_TYPES, SQL_TYPES
from pipeline.engine.plan import Field, Output
from pipeline.messages import counted
from pipeline.model.facts.places import number_of
from pipeline.sqltext import name, names, parquet

if TYPE_CHECKING:  # They are slow to import, and a run may have no row to check.
    import pandas as pd
    import pandera.pandas as pandera

BYTES_PER_BATCH = 2**26


def _column(field: Field, type: object = None) -> "pandera.Column":
    import pandera.pandas as pandera

    allowed = pandera.Check.isin(list(field.values), error="allowed values") if field.values else None
    return pandera.Column(type, allowed, nullable=field.nullable)


def contract_for_frames(output: Output) -> "pandera.DataFrameSchema":
    """Returns a contract for a team's own code, whose frames have pandas' types and may lack or add columns."""
    import pandas as pd
    import pandera.pandas as pandera

    columns = {}
    for field in output.shown_as or output.fields:
        columns[field.name] = _column(field, pd.ArrowDtype(ARROW_TYPES[field.type]))
        columns[field.name].required = not (field.optional or field.name[0] == "_")
    unique = [pandera.Check(partial(_is_unique, list(key)), error=f"unique ({', '.join(key)})") for key in output.keys]
    return pandera.DataFrameSchema(columns, unique, name=output.name, coerce=True)


def _is_unique(key: list[str], frame: "pd.DataFrame") -> "pd.Series[bool]":
    """A blank equals nothing."""
    return ~frame.duplicated(key, keep=False) | frame[key].isna().any(axis="columns")


def breaches(connection: DuckDBPyConnection, output: Output, path: Path) -> list[str]:
    """Says each way in which the file breaks its contract. It names columns and rows, and never values."""
    with pq.ParquetFile(path) as file:
        types, size = {field.name: field.type for field in file.schema_arrow}, file.metadata.num_rows
    found = list(_wrong_columns(output, types))
    if size:
        found += _wrong_rows([f for f in output.fields if f.name in types and (f.values or not f.nullable)], path)
    rows = f"(FROM {parquet(path)} WHERE NOT _deleted)" if "_deleted" in types else parquet(path)
    keys = (key for key in output.keys if size > 1 and set(key) <= types.keys())
    return found + [fault for key in keys for fault in _repeated_keys(connection, key, rows)]


def _wrong_columns(output: Output, types: dict[str, pa.DataType]) -> Iterator[str]:
    """Parquet gives a column one type, so the file's footer speaks for all of its rows."""
    yield from (f"{f.name} is missing" for f in output.fields if not f.optional and f.name not in types)
    declared = {field.name: field.type for field in output.fields}
    for column, type in types.items():
        # A table of delivered rows also holds whatever further text the file had.
        if not (expected := declared.get(column, "VARCHAR" if output.as_delivered else None)):
            yield f"{column} is not declared"
        elif type != ARROW_TYPES[expected]:
            yield f"{column} is {SQL_TYPES.get(type, type)}, and not {expected}"


def _wrong_rows(fields: Sequence[Field], path: Path) -> list[str]:
    """Pandera sees every row of the columns of which more is asked than a type."""
    import pandas as pd
    import pandera.pandas as pandera

    schema = pandera.DataFrameSchema({field.name: _column(field) for field in fields})
    counts: Counter[str] = Counter()
    first_row: dict[str, int] = {}
    for batch in _batches(path, fields):
        # A deletion has only its key and its version.
        batch = batch.filter(pc.invert(batch["_deleted"])) if _has_deletions(batch) else batch
        frame = batch.to_pandas(types_mapper=pd.ArrowDtype, use_threads=False)
        try:
            schema.validate(frame, lazy=True, inplace=True)
        except pandera.errors.SchemaErrors as failure:
            for fault, positions in map(_describe, failure.schema_errors):
                counts[fault] += len(positions)
                if positions and "_row" in frame:
                    first_row.setdefault(fault, number_of(frame["_row"].iloc[positions[0]]))
    return [
        fault
        + (f" in {counted(count, 'row')}" if count else "")
        + (f", first row {first_row[fault]}" if fault in first_row else "")
        for fault, count in counts.items()
    ]


def _has_deletions(rows: pa.Table) -> bool:
    return "_deleted" in rows.column_names and bool(pc.any(rows["_deleted"]).as_py())


def _batches(path: Path, fields: Sequence[Field]) -> Iterator[pa.Table]:
    """Yields every row in few pieces, since each call of pandera has a cost of its own."""
    encoded = [field.name for field in fields if field.type == "VARCHAR" and not field.values]
    groups, size = [], 0
    with pq.ParquetFile(path, read_dictionary=encoded) as file:
        for group in range(file.num_row_groups if fields else 0):
            groups.append(file.read_row_group(group, [field.name for field in fields], use_threads=False))
            if (size := size + groups[-1].nbytes) > BYTES_PER_BATCH or group == file.num_row_groups - 1:
                yield pa.concat_tables(groups)
                groups, size = [], 0


def _describe(error: "pandera.errors.SchemaError") -> tuple[str, list[int]]:
    cases = error.failure_cases
    if "index" in getattr(cases, "columns", ()) and cases["index"].notna().all():
        what = "is empty" if error.check == "not_nullable" else "is not one of the allowed values"
        return f"{error.schema.name} {what}", cases["index"].tolist()
    return str(error).splitlines()[0], []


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
