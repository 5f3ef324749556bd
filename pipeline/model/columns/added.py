"""What a table adds to the columns that it declares."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, count

from pipeline.errors import DeclarationError
from pipeline.model.columns.types import Column, Date, Quantity, Timestamp
from pipeline.model.columns.wide import check_wide, named_in
from pipeline.sqltext import words_in


def completed(table: str, declared: Sequence[Column], wide: Mapping[str, str]) -> Sequence[Column]:
    check_wide(table, wide, declared)
    if dated := [c for c in declared if isinstance(c, Date) and c.name in named_in(wide)]:
        declared = [replace(c, months=True) if isinstance(c, Date) and c in dated else c for c in declared]
    return _told_apart(_with_days(_with_signs(table, declared)))


def _with_signs(table: str, declared: Sequence[Column]) -> Sequence[Column]:
    """Each comparator's column comes last, or else before the first computed column, which may read it."""
    names = {column.name: column for column in declared}
    signs = [column.sign_column() for column in declared if isinstance(column, Quantity) and column.comparator]
    for sign in signs:
        if names.get(sign.name, sign).sql != sign.sql:
            raise DeclarationError(f"Table '{table}': comparator='{sign.name}' adds that column; do not declare it.")
    if not (new := [sign for sign in signs if sign.name not in names]):
        return declared
    at = next((at for at, c in enumerate(declared) if c.sql and words_in(c.sql) & {s.name for s in new}), len(declared))
    return [*declared[:at], *new, *declared[at:]]


def _with_days(declared: Sequence[Column]) -> Sequence[Column]:
    """Adds a column for each timestamp's day, unless a declared column has that name."""
    names = {column.name for column in declared}
    timestamps = [column for column in declared if isinstance(column, Timestamp) and column.day and not column.sql]
    if not (new := [day for column in timestamps if (day := column.day_column()).name not in names]):
        return declared
    read = {column.name for column in (*timestamps, *new)}
    at = next((at for at, c in enumerate(declared) if c.sql and words_in(c.sql) & read), len(declared))
    return [*declared[:at], *new, *declared[at:]]


def _told_apart(declared: Sequence[Column]) -> Sequence[Column]:
    """`cause_other` and `cause/other` are two columns of a file, and need two raw names."""
    taken = {name for column in declared for name in (column.name, column.plain_header)}
    raw_names: dict[str, str] = {}
    columns = []
    for column in declared:
        header, raw = re.sub("[ -]", "_", (column.header or column.name).strip().casefold()), column.plain_header
        if not column.sql and header not in raw_names and raw in raw_names.values():
            own = [column.name] if all(other.plain_header != column.name for other in declared) else []
            raw = next(chain(own, (name for n in count(2) if (name := f"{raw}_{n}") not in taken)))
            taken.add(raw)
        raw = raw if column.sql else raw_names.setdefault(header, raw)
        columns.append(column if raw == column.raw_name else replace(column, raw_as=raw))
    return declared if all(new is old for new, old in zip(columns, declared, strict=True)) else columns
