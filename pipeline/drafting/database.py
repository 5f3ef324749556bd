"""Drafts tables from a database's own types and keys. No row is read."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from pipeline.drafting.profile import TableProfile, is_identifying, rule_id, text_columns
from pipeline.drafting.relations import leads_to
from pipeline.drafting.shapes import Sampled, Shape, as_a_name
from pipeline.drafting.suggestions import in_sql
from pipeline.errors import UsageError
from pipeline.model.columns.types import Boolean, Code, Column, Date, Integer, Number, Text, Timestamp
from pipeline.model.declaration.feeds import File
from pipeline.model.names import loose
from pipeline.model.rules.declared import References

EDITED = re.compile(r"(date_?)?(last_?)?(changed|updated?|modified|edited)(_?(at|on|date|time|datetime))?")
COUNTER = re.compile(r"((row|lock|record)_?)?version")
DELETED = re.compile(r"(is_?)?(voided|deleted)")
DELETED_ON = re.compile(r"(voided|deleted)_?(at|on)|date_?(voided|deleted)")
DIGITS_OF_AN_INTEGER = 18


def profile_schema(inspector: sa.Inspector, schema: str | None, names: Sequence[str]) -> list[TableProfile]:
    tables: dict[str, TableProfile] = {}
    with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # A type that it does not know is text.
        for name in names:
            tables[name] = _profile(inspector, schema, name)
            if other := next((each for each in tables if each != name and tables[each].name == tables[name].name), ""):
                raise UsageError(f"The tables {other} and {name} would have one name; leave one out with --tables.")
        for name, table in tables.items():
            for link in inspector.get_foreign_keys(name, schema):
                parent = tables.get(link["referred_table"]) if link["referred_schema"] in (None, schema) else None
                if parent and not leads_to(parent, table, list(tables.values())):
                    table.rules += _reference(table, link["constrained_columns"], parent, link["referred_columns"])
    return list(tables.values())


def _profile(inspector: sa.Inspector, schema: str | None, name: str) -> TableProfile:
    types = {column["name"]: column["type"] for column in inspector.get_columns(name, schema) if loose(column["name"])}
    own_name, part = as_a_name(name), Sampled(File.at(Path(name)), None, list(types))
    shape = Shape(own_name, [part], [] if loose(own_name) == loose(name) else [name], [])
    table = TableProfile(shape, None, text_columns(shape))
    key = inspector.get_pk_constraint(name, schema)["constrained_columns"]
    table.key = _named(table, key)
    table.columns = [_typed(c, types[table.header_of(c)], is_key=c.name in table.key) for c in table.columns]
    if not table.key:
        table.identity = [column.name for column in table.columns]
        table.notes.append(f"{name} has no primary key, so an edit is one row gone and another come. Give it a key=.")
    versions = [column.name for column in table.columns if _is_a_version(column) and column.name not in table.key]
    table.version = versions[0] if table.key and len(versions) == 1 else None
    table.offers += [f'deleted="{condition}",' for condition in _deleted_when(table.columns)][:1]
    return table


def _named(table: TableProfile, headers: Sequence[str]) -> list[str]:
    names = {table.header_of(column).casefold(): column.name for column in table.columns}
    return [names[header.casefold()] for header in headers]


def _typed(text: Column, type: Any, *, is_key: bool) -> Column:
    kind = _kind_of(type)
    kind = Code if is_key and kind in (Text, Number) else kind  # A double would round a long key.
    column = kind(text.name, header=text.header, required=is_key, identifying=is_identifying(text.name))
    # A database takes 0000-00-00 and 9999-12-31 for dates, and the rest of such a row is sound.
    return replace(column, if_invalid="warn") if issubclass(kind, Date) and not is_key else column


def _kind_of(type: Any) -> type[Column]:
    if isinstance(type, mysql.BIT):
        return Boolean if type.length in (None, 1) else Integer
    if isinstance(type, sa.Integer):
        is_too_long = isinstance(type, mysql.BIGINT) and type.unsigned
        return Code if is_too_long or getattr(type, "zerofill", False) else Integer
    if isinstance(type, sa.Numeric) and not isinstance(type, sa.Float) and type.precision and not type.scale:
        return Integer if type.precision <= DIGITS_OF_AN_INTEGER else Code
    kinds: list[tuple[Any, Any]] = [(sa.Boolean, Boolean), (sa.DateTime, Timestamp), (sa.Date, Date)]
    kinds += [((sa.Numeric, sa.Float), Number), ((sa.Uuid, sa.BINARY), Code), (mysql.YEAR, Integer)]
    return next((kind for theirs, kind in kinds if isinstance(type, theirs)), Text)


def _is_a_version(column: Column) -> bool:
    if isinstance(column, Date):
        return bool(EDITED.fullmatch(column.name))
    return isinstance(column, Integer) and bool(COUNTER.fullmatch(column.name))


def _deleted_when(columns: Sequence[Column]) -> Iterator[str]:
    """The surest first."""
    for column in columns:
        if isinstance(column, Boolean | Integer) and DELETED.fullmatch(column.name):
            yield in_sql(column) if isinstance(column, Boolean) else f"{in_sql(column)} <> 0"
    yield from (f"{c.name} IS NOT NULL" for c in columns if isinstance(c, Date) and DELETED_ON.fullmatch(c.name))


def _reference(
    table: TableProfile, own: Sequence[str], parent: TableProfile, theirs: Sequence[str]
) -> Iterator[References]:
    """Drafts a foreign key as a reference. It only warns, since a database may have been told not to check."""
    pairs = dict(zip(_named(parent, theirs), _named(table, own), strict=False))
    if not parent.key or set(pairs) != set(parent.key):
        return
    columns = [pairs[column] for column in parent.key]
    id = rule_id("unknown", *columns)
    is_crossed = any(own in parent.key and own != theirs for theirs, own in pairs.items())  # No rule can say that.
    if not is_crossed and all(rule.id != id for rule in table.rules):
        yield References(id, columns if columns[1:] else columns[0], parent.name, allow_blank=True, action="warn")
