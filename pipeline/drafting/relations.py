"""Keys and references. One is drafted only where the names agree and it holds on every row of the sample."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from duckdb import DuckDBPyConnection

from pipeline.drafting.profile import TableProfile, rule_id
from pipeline.engine.database import one_row
from pipeline.messages import counted
from pipeline.model.columns.types import Code, Text
from pipeline.model.rules.declared import References, Unique
from pipeline.sqltext import name

OWN_ID = ("id", "uuid", "row_id")
"""Any table's own id may have one of these names, so sharing one links no tables."""


def suggest_relations(db: DuckDBPyConnection, tables: Sequence[TableProfile]) -> None:
    for table in tables:
        _suggest_key(db, table, tables)
    for table in tables:
        table.rules += _references(db, table, tables)


def _is_named_after(column: str, table: TableProfile) -> bool:
    """Says whether a column is named after a table, as `child_id` is after `children`, and not after `child_visits`."""
    thing = re.sub(r"_?(id|uuid|code|key|no|number)$", "", column)
    return table.name in (thing, f"{thing}s", f"{thing}es", f"{thing}ren", f"{thing[:-1]}ies")


def _suggest_key(db: DuckDBPyConnection, table: TableProfile, tables: Sequence[TableProfile]) -> None:
    codes = [column for column in table.columns if isinstance(column, Code) and not table.wide]
    free = [column for column in codes if not any(_is_named_after(column.name, other) for other in tables)]
    own = [column for column in codes if _is_named_after(column.name, table)]
    own += [column for column in free if column.name not in OWN_ID and _is_referred_to(db, table, column.name, tables)]
    own += [column for own_id in OWN_ID for column in free if column.name == own_id]
    if own and _is_unique(db, table, own[0].name):
        table.key = [table.put(replace(own[0], required=True)).name]
    elif own:
        table.rules.append(Unique(rule_id("repeated", own[0].name), [own[0].name], action="warn"))
    # Values that happen to differ in a sample are no evidence, so these are only offered.
    for count in () if own else range(1, min(len(codes), 3) + 1):
        if _is_unique(db, table, *(key := [column.name for column in codes[:count]])):
            table.offers.append(f"key={key},".replace("'", '"'))
            return


def _is_unique(db: DuckDBPyConnection, table: TableProfile, *columns: str) -> bool:
    filled = " AND ".join(f"{name(column)} IS NOT NULL" for column in columns)
    distinct = f"count(DISTINCT [{', '.join(map(name, columns))}]) FILTER ({filled})"
    return bool(one_row(db, f"SELECT {distinct} = count(*) AND count(*) > 0 FROM {name(table.name)}")[0])


def _is_referred_to(db: DuckDBPyConnection, table: TableProfile, column: str, tables: Sequence[TableProfile]) -> bool:
    """Whether it lists each value once, and all that other tables have under that name, one of which repeats them."""
    others = [other for other in tables if other is not table and isinstance(other.column(column), Text)]
    return (
        any(not _is_unique(db, other, column) for other in others)
        and _is_unique(db, table, column)
        and not any(_strays(db, other, column, table, column) for other in others)
    )


def _strays(db: DuckDBPyConnection, table: TableProfile, column: str, parent: TableProfile, key: str) -> int:
    """How many rows have a value that the parent lacks."""
    rows = f"{name(table.name)} AS child ANTI JOIN {name(parent.name)} AS parent"
    own = f"child.{name(column)}"
    return int(one_row(db, f"SELECT count({own}) FROM {rows} ON {own} = parent.{name(key)}")[0])


def _references(db: DuckDBPyConnection, table: TableProfile, tables: Sequence[TableProfile]) -> Iterator[References]:
    for column in (c.name for c in table.columns if isinstance(c, Text) and c.name not in (*table.key, *OWN_ID)):
        parents = (t for t in tables if t.key and (_is_named_after(column, t) or t.key == [column]))
        if not (parent := next((each for each in parents if not leads_to(each, table, tables)), None)):
            continue
        filled, rows = one_row(db, f"SELECT count({name(column)}), count(*) FROM {name(table.name)}")
        if strays := _strays(db, table, column, parent, parent.key[0]):
            table.notes.append(f"{column} may refer to {parent.name}, but names none in {counted(strays, 'row')}.")
        elif filled:
            yield References(rule_id("unknown", column), column, parent.name, allow_blank=filled < rows, action="warn")


def leads_to(table: TableProfile, target: TableProfile, tables: Sequence[TableProfile]) -> bool:
    parents = {rule.to for rule in table.rules if isinstance(rule, References)}
    return table is target or any(leads_to(other, target, tables) for other in tables if other.name in parents)
