"""Rules that look a value up in another table."""

from collections.abc import Iterable

from pipeline.engine.task import Task
from pipeline.model.declaration.links import Link, paired
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import References
from pipeline.model.rules.implied import ParentRemoved
from pipeline.sqltext import name, raw_name

# An id this long does not end some other field by chance.
DISTINCTIVE_LENGTH = 8


def reference_findings(task: Task, table: Table, rule: References | ParentRemoved, position: int) -> str:
    reference = rule.reference if isinstance(rule, ParentRemoved) else rule
    strays = name(f"strays_{reference.label}_{reference.to}")
    if isinstance(rule, References):
        rows = f"(SELECT *, {as_delivered(rule)} AS _value FROM judged)"
        (_find_unlisted if rule.is_foreign else find_strays)(task, table, rule, strays, rows)
    condition = "was_delivered" if isinstance(rule, ParentRemoved) else breaks(rule)
    return f"SELECT _row, {position} AS rule, value FROM {strays} WHERE {condition}"


def breaks(rule: References) -> str:
    """Returns SQL that says which of the stray rows the rule fires on."""
    return ("NOT was_delivered" if rule.among == "delivered" else "true") + (
        " AND NOT is_blank" if rule.allow_blank else ""
    )


def as_one(columns: Iterable[str]) -> str:
    """Returns SQL that spells a key of several columns as a finding does. It is null if any of them is."""
    return "(" + " || '|' || ".join(f"{column}::VARCHAR" for column in columns) + ")"


def as_delivered(rule: References) -> str:
    return as_one(map(raw_name, rule.named_columns))


def names_its_parent(table: Table, link: Link, child: str, parent: str, columns: Iterable[str] = ()) -> str:
    """Returns a condition that joins two rows with these aliases, on the parent's key unless `columns` are given."""
    return " AND ".join(
        _equal(f"{child}.{name(own)}", f"{parent}.{name(link.pairs[own])}", table.column(own).sql_type, theirs.sql_type)
        for own in columns or link.naming
        for theirs in [link.parent.column(link.pairs[own])]
    )


def _equal(one: str, other: str, type: str, other_type: str) -> str:
    return f"{one} = {other}" if type == other_type else f"{one}::VARCHAR = {other}::VARCHAR"


def _is_blank(rule: References) -> str:
    return "(" + " OR ".join(f"{name(column)} IS NULL" for column in rule.named_columns) + ")"


def find_strays(task: Task, table: Table, rule: References, strays: str, rows: str) -> None:
    """Finds the rows whose parent is not kept, and whether it was delivered at all. A deleted parent counts as kept."""
    link = task.plan.source.link(rule)
    parent, kept = link.parent, task.plan.kept_name(link.parent)
    live, matches = task.stack.live(kept), names_its_parent(table, link, "child", "parent")
    # A row that disagrees with a kept parent has no other to hope for.
    is_no_other = "true"
    if others := [own for own in link.pairs if own not in link.naming]:
        is_no_other = f"NOT EXISTS (FROM {live} AS parent WHERE {matches})"
        is_deleted = task.stack.layout(kept).is_deleted("parent")
        matches += f" AND ({names_its_parent(table, link, 'child', 'parent', others)} OR {is_deleted})"
    parts = ", ".join(f"{name(column)}::VARCHAR" for column in link.naming)
    in_one_line = "EXISTS (FROM lines WHERE list_has_all(fields, parts))" if link.naming[1:] else "false"
    # A malformed line costs that line alone, so an id that stands in one counts as delivered.
    # Where two lines were fused, the second id ends a field.
    task.connection.execute(f"""
        CREATE OR REPLACE TABLE {strays} AS
        WITH stray AS MATERIALIZED (
            SELECT _row, {as_one(map(name, link.naming))} AS id, [{parts}] AS parts, _value AS value,
                   {_is_blank(rule)} AS is_blank, {is_no_other} AS is_no_other
            FROM (SELECT child.* FROM {rows} AS child ANTI JOIN {live} AS parent ON {matches}) AS child
        ), lines AS (
            SELECT list_transform(regexp_split_to_array(_line, '[,;|\\t"]'), lambda field: trim(field)) AS fields
            FROM {task.stack.rows(f"quarantine.{parent.name}")} WHERE _line IS NOT NULL
        ), fields AS (
            SELECT unnest(fields) AS field FROM lines
        ), lengths AS (
            SELECT DISTINCT length(id) AS size FROM stray WHERE length(id) >= {DISTINCTIVE_LENGTH}
        ), delivered AS (
            SELECT record_key AS id FROM {task.stack.rows(f"findings.{parent.name}")} WHERE is_reason
            UNION SELECT field FROM fields
            UNION SELECT right(field, size) FROM fields, lengths
        )
        SELECT _row, value, is_blank,
               (is_no_other AND NOT is_blank AND (id IN (SELECT id FROM delivered) OR {in_one_line})) IS TRUE
               AS was_delivered
        FROM stray
    """)


def _find_unlisted(task: Task, table: Table, rule: References, strays: str, rows: str) -> None:
    """Finds the rows that another source's table lacks. A test's table has no key, so the names must agree."""
    other, listed = task.plan.source.referred_to(rule), ".".join(map(name, rule.to.split(".")))
    pairs = paired(rule, other) if other else {column: column for column in rule.named_columns}
    types = {column: type for column, type, *_ in task.connection.execute(f"DESCRIBE FROM {listed}").fetchall()}
    matches = " AND ".join(
        _equal(f"child.{name(own)}", f"parent.{name(theirs)}", table.column(own).sql_type, types.get(theirs, ""))
        for own, theirs in pairs.items()
    )
    task.connection.execute(f"""
        CREATE OR REPLACE TABLE {strays} AS SELECT _row, _value AS value, {_is_blank(rule)} AS is_blank
        FROM {rows} AS child ANTI JOIN {listed} AS parent ON {matches}
    """)
