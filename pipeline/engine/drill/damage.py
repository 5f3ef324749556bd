"""Picks clean rows, changes them, logs each change, and writes the damaged files."""

import csv
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from pipeline.engine.database import one_row, records, write_parquet
from pipeline.engine.plan import derived_step
from pipeline.engine.steps.build import Build
from pipeline.engine.task import Task
from pipeline.model.columns import Integer, Text
from pipeline.model.damage import Damage
from pipeline.model.facts import DamageFacts
from pipeline.model.tables import Derived, Table
from pipeline.sqltext import literal, name, parquet

DEFECT_LOG = derived_step(
    Derived(
        "defect_log",
        layer="drill",
        about="Each change that the drill made to its copy of the delivery.",
        sql="",
        reads=(),
        columns=[
            Text("damage", required=True),
            Text("table_name", required=True),
            Integer("row_number", required=True),
            Integer("copy_of_row"),
            Text("column_name"),
            Text("before"),
            Text("after"),
            Text("rule", required=True, about="The rule that should catch it."),
            Text("action", required=True),
        ],
    )
)


def damage(task: Task, build: Build, seed: int) -> DamageFacts:
    fields = ", ".join(f"{name(field.name)} {field.type}" for field in DEFECT_LOG.outputs[0].fields)
    task.connection.execute(f"CREATE TABLE log ({fields})")
    shortfalls = []
    for kind in build.source.drill:
        if (count := _plant(task, build, kind, seed)) < kind.rows:
            shortfalls.append(f"{kind.name}: {count} of {kind.rows} rows, as no more are eligible")
    write_parquet(task.connection, "FROM log ORDER BY table_name, row_number, column_name", task.target("derived"))
    copies = {}
    for (table,) in task.connection.execute("SELECT DISTINCT table_name FROM log").fetchall():
        copies[table] = f"{table}.csv"
        _write_copy(task, build, build.source.table(table), task.folder / copies[table])
    return {"copies": copies, "shortfalls": shortfalls}


def _plant(task: Task, build: Build, kind: Damage, seed: int) -> int:
    table = build.source.table(kind.table)
    raw = parquet(build.path(build.plan.raw_name(table)))
    present = build.finished[f"read.{table.name}"].file["headers"]
    if any(table.column(column).raw_name not in present for column in kind.set):
        return 0
    logged = f"FROM log WHERE table_name = {literal(table.name)}"

    def lot(purpose: str) -> str:
        return f"md5({literal(f'{seed}/{kind.name}/{purpose}/')} || _row)"

    task.connection.execute(f"""
        CREATE OR REPLACE TABLE picked AS
        SELECT *, row_number() OVER (ORDER BY _row) AS _n, ('0x' || {lot("chance")}[:8])::BIGINT / 2 ** 32 AS _chance
        FROM (
            FROM {parquet(build.path(build.plan.kept_name(table)))}
            WHERE ({task.fill(kind.eligible)})
              AND _row NOT IN (SELECT row_number FROM {parquet(build.path(f"findings.{table.name}"))})
              AND _row NOT IN (SELECT coalesce(copy_of_row, row_number) {logged})
            ORDER BY {lot("pick")} LIMIT {kind.rows}
        )""")
    (last_row,) = one_row(
        task.connection, f"SELECT greatest((SELECT max(_row) FROM {raw}), (SELECT max(row_number) {logged}), 0)"
    )
    place = f"{last_row} + _n, _row" if kind.repeat else "_row, NULL"
    changes: list[tuple[str | None, str]] = [(table.column(c).raw_name, task.fill(sql)) for c, sql in kind.set.items()]
    for column, sql in changes or [(None, "NULL")]:
        task.connection.execute(f"""
            INSERT INTO log
            SELECT {literal(kind.name)}, {literal(table.name)}, {place}, {literal(column)}, _before, ({sql})::VARCHAR,
                   {literal(kind.expect)}, {literal(kind.action)}
            FROM picked JOIN (SELECT _row, {name(column) if column else "NULL"} AS _before FROM {raw}) USING (_row)
        """)
    return int(one_row(task.connection, "SELECT count(*) FROM picked")[0])


def _write_copy(task: Task, build: Build, table: Table, target: Path) -> None:
    """Every row keeps its number, so that findings on the copy and on the original can be compared."""
    file = build.finished[f"read.{table.name}"].file
    columns = list(file["headers"])
    changes: dict[int, dict[int, str]] = {}
    copy_at: dict[int, int] = {}
    for entry in records(task.connection, f"FROM log WHERE table_name = {literal(table.name)}"):
        if entry["copy_of_row"]:
            copy_at[entry["copy_of_row"]] = entry["row_number"]
        if entry["column_name"]:
            changes.setdefault(entry["row_number"], {})[columns.index(entry["column_name"])] = entry["after"]
    padding = [""] * (file["fields"] - len(columns))

    def rows() -> Iterator[tuple[int, str | None, list[str]]]:
        yield file["header_row"], None, list(file["headers"].values())
        copies = []
        for batch in pq.ParquetFile(build.path(build.plan.raw_name(table))).iter_batches(50_000):
            for number, line, *cells in zip(*(batch[c].to_pylist() for c in ("_row", "_line", *columns)), strict=True):
                if number in copy_at:
                    copies.append((copy_at[number], None, list(cells)))
                yield number, line, cells
        yield from sorted(copies)

    with target.open("w", encoding=task.settings.encoding or "utf-8", newline="") as out:
        writer = csv.writer(out, delimiter=file.get("separator") or ",", lineterminator="\n")
        written = 0
        for number, line, cells in rows():
            out.write("\n" * (number - written - 1))
            written = number
            for position, value in changes.get(number, {}).items():
                cells[position] = value
            if line is None:
                writer.writerow(cells + padding)
            else:
                out.write(line + "\n")
