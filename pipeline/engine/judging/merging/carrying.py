"""In mode merge, a record keeps its stored values in the columns that its file does not have."""

from collections.abc import Collection
from dataclasses import replace

from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, parts_of
from pipeline.model.facts.places import PART_OF_ROW, Parts
from pipeline.model.facts.steps import lacking_by_part
from pipeline.model.rules.declared import Correct, Rule
from pipeline.sqltext import literal, name, names, raw_name
from pipeline.store.tables.sql import same


def find_carried(task: Task, table: Table, file: FileFacts, typed: str) -> list[str]:
    """Fills the table `carried` with `_row` and a struct `_carried` of those values. Returns the columns in it."""
    current = task.before.current(task.plan.kept_name(table))
    if not current or not file["rows_read"] or file.get("fed"):
        return []
    db, placing = task.connection, {*table.deletion_columns, *table.record_columns}
    lacking = lacking_by_part(file, [column.raw_name for column in table.file_columns])
    parts: dict[str, list[int]] = {}
    for part, raw_names in zip(Parts(parts_of(file)).numbered(), lacking, strict=True):
        for column in table.left_empty_without(raw_names) if raw_names else ():
            parts.setdefault(column, []).append(part)
    if not (parts := {column: numbers for column, numbers in parts.items() if column not in placing}):
        return []
    published = [column.name for column in table.columns if column.publish]
    is_filled = " OR ".join(f"{name(column)} IS NOT NULL" for column in parts)
    stored = f"(SELECT {names(published)} FROM {typed} WHERE false UNION ALL BY NAME FROM {current})"
    if not db.execute(f"SELECT 1 FROM {stored} WHERE {is_filled} LIMIT 1").fetchall():
        return []
    db.execute(f"""CREATE TABLE stored AS SELECT {names(published)} FROM {stored} AS own
                   SEMI JOIN {typed} AS sent ON {same(table.merged_by, "own", "sent")}""")
    # A record is found by its key. Without one, it is the only one in its group, or one with the row's other values.
    naming = [column for column in dict.fromkeys([*table.merged_by, *table.record_columns]) if column in published]
    others = [c.name for c in table.file_columns if c.publish and c.name not in (*parts, *naming, table.version)]
    values = ", ".join(
        f"{name(column)} := if({PART_OF_ROW} IN {literal(numbers)}, known.{name(column)}, NULL)"
        for column, numbers in parts.items()
    )
    ways = (
        f"""SELECT _row, {turn} AS _way, struct_pack({values}) AS _carried FROM {typed} AS sent JOIN (
                SELECT {names(columns)}, {", ".join(f"first({name(c)}) AS {name(c)}" for c in parts)}
                FROM stored GROUP BY ALL HAVING count(DISTINCT row({names(parts)})) = 1
            ) AS known ON {same(columns, "sent", "known")}"""
        for turn, columns in enumerate([naming] if table.key else [naming, [*naming, *others]])
    )
    db.execute(f"""CREATE TABLE carried AS SELECT DISTINCT ON (_row) _row, _carried
                   FROM ({" UNION ALL ".join(ways)}) ORDER BY _row, _way; DROP TABLE stored""")
    return list(parts)


def carried_value(table: Table, column: str) -> str:
    """Returns SQL for the stored value that a row keeps, if any. A correction may fill a cell that the file lacks."""
    is_silent = " AND ".join(f"{raw_name(cell.name)} IS NULL" for cell in table.cells_behind([column]))
    return f"if({is_silent}, _carried.{name(column)}, NULL)"


def sparing(rule: Rule, table: Table, carried: Collection[str]) -> Rule:
    """A stored value has been corrected already, and pounds must not become kilograms twice."""
    if not isinstance(rule, Correct) or not (kept := {c: carried_value(table, c) for c in rule.set if c in carried}):
        return rule
    is_needed = " OR ".join(f"{kept.get(column, 'NULL')} IS NULL" for column in rule.set)
    values = {c: f"if({kept[c]} IS NULL, ({sql}), {name(c)})" if c in kept else sql for c, sql in rule.set.items()}
    return replace(rule, when=f"({is_needed}) AND ({rule.when})", set=values)
