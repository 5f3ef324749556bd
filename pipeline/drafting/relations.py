"""Likely keys, and references between the tables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from duckdb import DuckDBPyConnection

from pipeline.drafting.profile import TableProfile, rule_id
from pipeline.engine.database import one_row
from pipeline.model.columns import Code, Column, Text
from pipeline.model.rules import References, Unique
from pipeline.sqltext import name, names

NEARLY_ALL = 0.9
KEY_SHARE = 0.75
"""Of a key's values that are distinct, in a sample with blanks and repeats."""
MOST = 0.6
ROW_COUNTER = re.compile(r"(row|line)_?(id|no|nr|number)")
"""It numbers the rows of one file, and nothing refers to it."""


def suggest_relations(db: DuckDBPyConnection, tables: Sequence[TableProfile]) -> None:
    for table in tables:
        _suggest_key(db, table, tables)
    for table in tables:
        table.rules += _references(db, table, tables)
    for table, rules in [(table, _joined(db, table, tables)) for table in tables]:
        table.rules = [*(rule for rule in table.rules if not isinstance(rule, References)), *rules]


def _suggest_key(db: DuckDBPyConnection, table: TableProfile, tables: Sequence[TableProfile]) -> None:
    def named_after(column: Column) -> TableProfile | None:
        return next((other for other in tables if other.name.startswith(column.name.removesuffix("_id"))), None)

    def turn(column: Column) -> tuple[bool, bool]:
        is_own = column.name.endswith("_id") and named_after(column) is table
        return bool(ROW_COUNTER.fullmatch(column.name)), not is_own

    first = [column for column in table.columns[:1] if isinstance(column, Text) and not column.identifying]
    for column in sorted(
        (c for c in table.columns if not table.wide and (isinstance(c, Code) or c in first)), key=turn
    ):
        # A table's own id is its key even where the sample repeats it; another table's id never is.
        owner, share = named_after(column), _share_distinct(db, table, column.name)
        is_anothers = owner or any(_lists_it(db, other, table, column.name) for other in tables if other is not table)
        if share >= 0.3 if owner is table else share >= KEY_SHARE and not is_anothers:
            table.key = [table.put(replace(column, required=True)).name]
            table.rules += [Unique(rule_id("repeated", column.name), table.key)] if share < 1 else []
            return


def _share_distinct(db: DuckDBPyConnection, table: TableProfile, column: str) -> float:
    query = f"SELECT count(DISTINCT {name(column)}) / greatest(count(*), 1) FROM {name(table.name)}"
    return float(one_row(db, query)[0])


def _lists_it(db: DuckDBPyConnection, other: TableProfile, table: TableProfile, column: str) -> bool:
    """Whether the other table has the column's values too, and repeats them less."""
    if column == "id" or ROW_COUNTER.fullmatch(column) or not isinstance(other.column(column), Text):
        return False
    filled, found = _found(db, table, [column], other, [column])
    return found >= MOST * filled and _share_distinct(db, other, column) > _share_distinct(db, table, column)


def _found(
    db: DuckDBPyConnection, table: TableProfile, columns: Sequence[str], parent: TableProfile, theirs: Sequence[str]
) -> tuple[int, int]:
    """How many rows have these columns filled, and how many of those match a row of the parent."""
    rows = f"(FROM (SELECT {names(columns)} FROM {name(table.name)}) WHERE COLUMNS(*) IS NOT NULL) AS own"
    equal = " AND ".join(f"own.{name(a)} = parent.{name(b)}" for a, b in zip(columns, theirs, strict=True))
    found = f"SELECT count(*) FROM {rows} SEMI JOIN {name(parent.name)} AS parent ON {equal}"
    filled, matching = one_row(db, f"SELECT (SELECT count(*) FROM {rows}), ({found})")
    return filled, matching


def _references(db: DuckDBPyConnection, table: TableProfile, tables: Sequence[TableProfile]) -> Iterator[References]:
    for column in (c.name for c in table.columns if isinstance(c, Text) and c.name not in table.key):
        for parent in (t for t in tables if t is not table and t.key and not ROW_COUNTER.fullmatch(t.key[0])):
            # Small whole numbers match any table's ids, so the name must point there too.
            if column != parent.key[0] and not parent.name.startswith(column.split("_")[0]):
                continue
            filled, found = _found(db, table, [column], parent, parent.key)
            if found and found >= MOST * filled and not _leads_to(parent, table, tables):
                blanks_are_usual = filled < NEARLY_ALL * table.rows
                yield References(rule_id("unknown", column), column, to=parent.name, allow_blank=blanks_are_usual)
                break


def _references_of(table: TableProfile) -> list[References]:
    return [rule for rule in table.rules if isinstance(rule, References)]


def _leads_to(table: TableProfile, target: TableProfile, tables: Sequence[TableProfile]) -> bool:
    parents = {rule.to for rule in _references_of(table)}
    return table is target or any(_leads_to(other, target, tables) for other in tables if other.name in parents)


def _joined(db: DuckDBPyConnection, table: TableProfile, tables: Sequence[TableProfile]) -> list[References]:
    """Where a row names a stay and its patient, one rule on both also finds the stay of another patient."""
    rules = _references_of(table)
    for rule in (rule for rule in _references_of(table) if not rule.allow_blank):
        parent = next(each for each in tables if each.name == rule.to)
        shared = [each for each in rules if each in _references_of(parent) and not each.allow_blank]
        columns = [column for each in (*shared, rule) for column in each.named_columns]
        if shared and rule in rules and rule.named_columns == parent.key:
            filled, found = _found(db, table, columns, parent, columns)
            if found >= NEARLY_ALL * filled:
                rules = [
                    replace(each, column=columns) if each == rule else each for each in rules if each not in shared
                ]
    return rules
