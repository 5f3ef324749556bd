"""Says where the value lies on which a source's SQL failed. The value itself may be a patient's, and is never said."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb

from pipeline.engine.database import blaming, records
from pipeline.engine.task import Task
from pipeline.errors import StepError
from pipeline.model.facts.places import number_of
from pipeline.sqltext import literal, name, parquet


@contextmanager
def locating_bad_values(task: Task) -> Iterator[None]:
    try:
        with blaming(f"Step {task.step.name}"):
            yield
    except StepError as error:
        cause = error.__context__
        if not isinstance(cause, duckdb.ConversionException | duckdb.InvalidInputException):
            raise
        quoted = re.findall(r"""'(.*)'|"(.*?)\"""", str(cause).splitlines()[0])
        with suppress(duckdb.Error):
            for place in _places_of(task, [one or other for one, other in quoted], str(cause)):
                raise StepError(f"{error.what} {place}") from None
        raise


def _places_of(task: Task, texts: list[str], said: str) -> Iterator[str]:
    """Yields the delivered cells that hold one of the texts, and failing that, the table that the step reads."""
    for table, path in task.inputs.items() if texts else ():
        output = next(output for output in task.plan.writer[table].outputs if output.name == table)
        present = {row["column_name"] for row in records(task.connection, f"DESCRIBE FROM {parquet(path)}")}
        columns = [f.name for f in output.fields if f.type == "VARCHAR" and f.name in present and f.name[0] != "_"]
        if "_row" not in present or not columns:
            continue
        first = (f"min(_row) FILTER (trim({name(c)}) IN {literal(texts)}) AS {name(c)}" for c in columns)
        (rows,) = records(task.connection, f"SELECT {', '.join(first)} FROM {parquet(path)}")
        # DuckDB sometimes names the column itself.
        for column in sorted((c for c in columns if rows[c]), key=lambda c: f"column {c}" not in said):
            row = number_of(rows[column])
            shows = _command(task, f"SELECT {name(column)} FROM {_sql_name(task, table)} WHERE _row = {row}")
            yield f"The value is in column {column} of {table}, first in row {row}. {shows} shows it."
    for table in task.inputs if texts else ():
        yield f"No cell has just that value. {_command(task, f'FROM {_sql_name(task, table)}')} shows what was read."


def _sql_name(task: Task, table: str) -> str:
    return f"{task.plan.source.name}_{table}"


def _command(task: Task, query: str) -> str:
    return f"`{shlex.join(['healthpipe', 'sql', '--batch', task.batch, query])}`"
