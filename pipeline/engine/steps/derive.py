"""Runs a derived table's query over the tables that it declares, and no others."""

from pipeline.engine.database import write_parquet
from pipeline.engine.task import Task
from pipeline.model.tables import Derived
from pipeline.sqltext import fill, name


def derive(task: Task, derived: Derived) -> None:
    for qualified in derived.reads:
        scan = task.as_seen(qualified)
        output = next(output for output in task.plan.writer[qualified].outputs if output.name == qualified)
        if absent := [f"NULL::VARCHAR AS {name(field.name)}" for field in output.fields if field.optional]:
            scan = f"(FROM {scan} UNION ALL BY NAME SELECT {', '.join(absent)} WHERE false)"
        task.show(qualified, scan)
    columns = ", ".join(f"CAST({name(c.name)} AS {c.sql_type}) AS {name(c.name)}" for c in derived.columns)
    query = fill(derived.sql, task.parameters, raw=False).strip().removesuffix(";")
    write_parquet(task.connection, f"SELECT {columns} FROM ({query})", task.target("derived"))
