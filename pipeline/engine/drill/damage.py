"""Picks clean rows, changes them, logs each change, and writes the damaged files."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.dataset as ds

from pipeline.engine.database import one_row, records, write_parquet
from pipeline.engine.plan import derived_step
from pipeline.engine.steps.build import Build
from pipeline.engine.task import Task
from pipeline.errors import UsageError
from pipeline.model.columns.types import Integer, Text
from pipeline.model.declaration.tables import Derived, Table
from pipeline.model.facts.files import PartFacts, parts_of
from pipeline.model.facts.places import PART_OF_ROW, ROWS_PER_PART, Parts
from pipeline.model.facts.steps import DamageFacts
from pipeline.model.rules.damage import Damage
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
            Integer("part", required=True, about="Which of the table's parts the row is in, or 0 if it has one."),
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
    numbers = ", ".join(f"{column} % {ROWS_PER_PART} AS {column}" for column in ("row_number", "copy_of_row"))
    log = f"SELECT * REPLACE ({numbers}) FROM (FROM log ORDER BY table_name, row_number, column_name)"
    write_parquet(task.connection, log, task.target("derived"))
    copies: dict[str, list[str]] = {}
    for (table,) in task.connection.execute("SELECT DISTINCT table_name FROM log").fetchall():
        parts = Parts(parts_of(build.finished[f"read.{table}"].file)).numbered()
        copies[table] = names = [
            table + (f"-{number}" if number else "") + (".csv" if part["header_row"] else ".jsonl")
            for number, part in parts.items()
        ]
        for (number, part), file in zip(parts.items(), names, strict=True):
            _write_copy(task, build, build.source.table(table), number, part, task.folder / file)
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
    used = f"(SELECT _row FROM {raw} UNION ALL SELECT row_number {logged})"
    last_rows = dict(task.connection.execute(f"SELECT {PART_OF_ROW}, max(_row) FROM {used} GROUP BY 1").fetchall())
    place = f"{literal(last_rows or {0: 0})}[{PART_OF_ROW}] + _n, _row" if kind.repeat else "_row, NULL"
    changes: list[tuple[str | None, str]] = [(table.column(c).raw_name, task.fill(sql)) for c, sql in kind.set.items()]
    for column, sql in changes or [(None, "NULL")]:
        task.connection.execute(f"""
            INSERT INTO log
            SELECT {literal(kind.name)}, {literal(table.name)}, {place}, {literal(column)}, _before, ({sql})::VARCHAR,
                   {literal(kind.expect)}, {literal(kind.action)}, {PART_OF_ROW}
            FROM picked JOIN (SELECT _row, {name(column) if column else "NULL"} AS _before FROM {raw}) USING (_row)
        """)
    return int(one_row(task.connection, "SELECT count(*) FROM picked")[0])


def _write_copy(task: Task, build: Build, table: Table, number: int, part: PartFacts, target: Path) -> None:
    """Every row keeps its number, so that findings on the copy and on the original can be compared."""
    file = build.finished[f"read.{table.name}"].file
    if part.get("is_wide"):
        raise UsageError(f"A drill cannot damage {table.name}, whose columns became rows; drill a file of those rows.")
    columns = list(file["headers"])
    changes: dict[int, dict[int, str]] = {}
    copy_at: dict[int, int] = {}
    for entry in records(task.connection, f"FROM log WHERE table_name = {literal(table.name)} AND part = {number}"):
        if entry["copy_of_row"]:
            copy_at[entry["copy_of_row"]] = entry["row_number"]
        if entry["column_name"]:
            changes.setdefault(entry["row_number"], {})[columns.index(entry["column_name"])] = entry["after"]
    padding, offset = [""] * (file["fields"] - len(columns)), number * ROWS_PER_PART
    raw = ds.dataset(build.path(build.plan.raw_name(table)))
    own = (pc.field("_row") >= offset) & (pc.field("_row") < offset + ROWS_PER_PART)

    def rows() -> Iterator[tuple[int, str | None, list[str]]]:
        yield offset + part["header_row"], None, list(file["headers"].values())
        copies = []
        for batch in raw.to_batches(filter=own, batch_size=50_000):
            for number, line, *cells in zip(*(batch[c].to_pylist() for c in ("_row", "_line", *columns)), strict=True):
                if number in copy_at:
                    copies.append((copy_at[number], None, list(cells)))
                yield number, line, cells
        yield from sorted(copies)

    with target.open("w", encoding=task.settings.encoding or "utf-8", newline="") as out:
        writer = csv.writer(out, delimiter=part.get("separator") or ",", lineterminator="\n")
        written = offset
        for row, line, cells in rows():
            out.write("\n" * (row - written - 1))
            written = row
            for position, value in changes.get(row, {}).items():
                cells[position] = value
            if line is None and not part["header_row"] and "problem" not in part:
                # The format has no header row, and neither has JSON Lines.
                record = dict(zip(file["headers"].values(), cells, strict=True))
                out.write(json.dumps(record) + "\n" if row > offset else "")
            elif line is None:
                writer.writerow(cells + padding)
            else:
                out.write(line + "\n")
