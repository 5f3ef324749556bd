"""What a user's SQL is made of, by sqlglot's reading of it.

sqlglot is slow to load. So each answer is kept under a hash of its question, and the modules that parse are imported
only for a new one.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import TypeVar

from pipeline.engine.sql_structure.facts import Edit, Lineage
from pipeline.hashing import code_digest, digest
from pipeline.model.declaration.tables import Table
from pipeline.sqltext import words_in
from pipeline.store.disk.remembered import remembered

Answer = TypeVar("Answer")
logging.getLogger("sqlglot").setLevel(logging.ERROR)


def _asked(function: str, kind: type[Answer], *arguments: object) -> Answer:
    """`function` is a module of this package and a name in it, such as `syntax.tables_in`."""
    module, name = function.split(".")
    key = digest(code_digest(("engine/sql_structure", "sqltext.py"), ("sqlglot",)), function, arguments)
    return remembered(key, kind, lambda: getattr(import_module(f"{__name__}.{module}"), name)(*arguments))


@cache
def tables_in(sql: str) -> tuple[str, ...]:
    """Returns each `layer.table` and `source.layer.table` that it reads, in lower case."""
    return _asked("syntax.tables_in", tuple[str, ...], sql)


@cache
def has_a_window(sql: str) -> bool:
    return "over" in words_in(sql) and _asked("syntax.has_a_window", bool, sql)


def conjuncts_of(condition: str) -> list[str]:
    """Returns the parts that AND joins at its top. They may quote a patient's value, so they are not kept."""
    from pipeline.engine.sql_structure import syntax

    return syntax.conjuncts_of(condition)


def lineages(sql: str, tables: Mapping[str, Iterable[str]], columns: Sequence[str | int]) -> list[Lineage]:
    """Traces these columns of a query, by name or position. `tables` holds the columns of each that it may read."""
    readable = {table: list(names) for table, names in tables.items()}
    return _asked("lineage.lineages", list[Lineage], sql, readable, list(columns))


def in_a_row(sql: str, table: Table) -> str:
    """Rewrites SQL over one row to read the day that was written, where it asks for a timestamp's day."""
    if table.days.keys().isdisjoint(words_in(sql)):
        return sql
    return _edited(sql, _asked("written_days.in_a_row", list[Edit], sql, dict(table.days), _dates_of(table)))


def in_a_query(sql: str, tables: Mapping[str, Table]) -> str:
    """Rewrites a query in the same way. `tables` are by the `layer.table` of their typed rows."""
    words = words_in(sql)
    if not (days := {each: dict(table.days) for each, table in tables.items() if words & table.days.keys()}):
        return sql
    return _edited(sql, _asked("written_days.in_a_query", list[Edit], sql, days, _dates_of(*tables.values())))


def _dates_of(*tables: Table) -> list[str]:
    return [column.name for table in tables for column in table.columns if column.sql_type == "DATE"]


def _edited(sql: str, edits: Iterable[Edit]) -> str:
    """The rest of the text stays as it was written."""
    for start, end, new in sorted(set(edits), reverse=True):
        sql = sql[:start] + new + sql[end:]
    return sql
