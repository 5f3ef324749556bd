"""Makes a derived table from the tables that it declares, and no others.

So the asset graph misses no dependency.
"""

import traceback
from collections.abc import Callable, Mapping

from duckdb import DuckDBPyConnection

from pipeline.engine.database import write_parquet
from pipeline.engine.plan import Plan
from pipeline.engine.sql_structure import in_a_query
from pipeline.engine.steps.own_code import file_of, parameters_of
from pipeline.engine.task import Task
from pipeline.errors import DeclarationError, StepError
from pipeline.model.declaration.tables import Derived
from pipeline.sqltext import fill, name


def derive(task: Task, derived: Derived) -> None:
    if not (derived.sql or derived.function):
        raise DeclarationError(f"Table '{derived.name}' needs sql= or function=.")
    show_inputs(task)
    query = derived_query(task.connection, task.plan, derived, {"batch": task.batch, **task.parameters})
    write_parquet(task.connection, query, task.target("derived"))


def derived_query(db: DuckDBPyConnection, plan: Plan, derived: Derived, parameters: Mapping[str, object]) -> str:
    """Returns a derived table's query, for a database that has the tables that it reads."""
    columns = ", ".join(f"CAST({name(c.name)} AS {c.sql_type}) AS {name(c.name)}" for c in derived.columns)
    if derived.function:
        db.register("returned", _called(db, derived, derived.function, parameters))
    return f"SELECT {columns} FROM ({_filled(plan, derived.sql or 'FROM returned', parameters)})"


def as_query(task: Task, sql: str) -> str:
    return _filled(task.plan, sql, {"batch": task.batch, **task.parameters})


def _filled(plan: Plan, sql: str, parameters: Mapping[str, object]) -> str:
    typed = ((name, table) for table in plan.source.tables for name in (plan.kept_name(table), table.typed_as))
    sql = in_a_query(sql, {name: table for name, table in typed if name})
    return fill(sql, parameters, raw=False).strip().removesuffix(";")


def show_inputs(task: Task) -> None:
    for qualified in task.step.reads:
        scan = task.as_seen(qualified)
        output = next(output for output in task.plan.writer[qualified].outputs if output.name == qualified)
        if absent := [f"NULL::VARCHAR AS {name(field.name)}" for field in output.fields if field.optional]:
            scan = f"(FROM {scan} UNION ALL BY NAME SELECT {', '.join(absent)} WHERE false)"
        task.show(qualified, scan)
    task.show_foreign()


def _called(
    db: DuckDBPyConnection, derived: Derived, function: Callable[..., object], parameters: Mapping[str, object]
) -> object:
    import pandas as pd  # It is slow to import.

    frames = [db.sql(f"FROM {'.'.join(map(name, table.split('.')))}").df() for table in derived.reads]
    asked = parameters_of(derived, parameters.keys() - {"batch"})
    try:
        made = function(*frames, **{each: parameters[each] for each in asked})
    except Exception as error:  # It is the user's own program. Its message may quote a patient's value.
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file_of(function)]
        where = f", line {own[-1].lineno}," if own else ""
        said = str(error).partition("\n")[0]
        is_about_code = not own or isinstance(error, NameError | ImportError | AttributeError)
        detail = f": {said}" if is_about_code or said.strip("'") in (own[-1].line or "") else ""
        raise StepError(
            f"The function of {derived.name} in {file_of(function)}{where} failed with {type(error).__name__}{detail}."
        ) from None
    if not isinstance(made, pd.DataFrame):
        raise StepError(
            f"The function of {derived.name} returned a {type(made).__name__}, and must return a DataFrame."
        )
    made = made.reset_index(drop=not all(made.index.names) or not set(made.index.names).isdisjoint(made.columns))
    if absent := [column.name for column in derived.columns if column.name not in made]:
        if len(made):
            raise StepError(f"The function of {derived.name} returned no column {', '.join(absent)}.")
        made = made.assign(**dict.fromkeys(absent))
    return made[[column.name for column in derived.columns]]
