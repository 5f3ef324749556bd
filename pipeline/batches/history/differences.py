"""Which stored rows of a table differ between two sets of editions. Only the editions that differ are compared."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

from duckdb import DuckDBPyConnection

from pipeline.engine.database import database_for
from pipeline.engine.steps.build import Runtime
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import resolve
from pipeline.sqltext import name
from pipeline.store.lake.published import Edition
from pipeline.store.tables.layouts import Layout
from pipeline.store.tables.sql import NO_ROWS
from pipeline.store.tables.stack import Stack

Types = Mapping[str, str]
Pair = tuple[Edition | None, Edition | None]
"""A pair has one batch's edition before a change, and after it."""


def comparing(runtime: Runtime, source: Source) -> AbstractContextManager[DuckDBPyConnection]:
    settings = resolve(source, runtime.home.settings(), {})
    return database_for("Comparing with what is published", runtime.scratch or runtime.home, settings)


@dataclass(frozen=True)
class Side:
    """Returns the names of the stored tables that say which rows are live."""

    stack: Stack
    table: str

    @cached_property
    def kept(self) -> str:
        return self.stack.kept_name(self.table) or ""

    @property
    def layout(self) -> Layout:
        return self.stack.layout(self.kept)

    @cached_property
    def by_batch(self) -> dict[str, Edition]:
        return {edition.batch: edition for edition in self.stack.editions}

    @property
    def stored_in(self) -> tuple[str, str, str]:
        """Names the stored tables that say which rows are live."""
        return self.kept, f"admitted.{self.table}", f"superseded.{self.table}"

    def rows(self, table: str, editions: Sequence[Edition | None]) -> str | None:
        return replace(self.stack, editions=list(filter(None, editions))).rows(table)


def content_of(edition: Edition | None, table: str) -> str | None:
    """Returns the hash of a table's file, or None if it has no rows."""
    return edition.hashes.get(table) if edition and edition.contents.get(table, (1, ""))[0] else None


def differing(was: Side, becomes: Side, old_tables: Sequence[str], new_tables: Sequence[str]) -> list[Pair]:
    pairs = ((was.by_batch.get(batch), becomes.by_batch.get(batch)) for batch in was.by_batch | becomes.by_batch)
    return [
        (old, new)
        for old, new in pairs
        if old is not new and [content_of(old, t) for t in old_tables] != [content_of(new, t) for t in new_tables]
    ]


def types_of(db: DuckDBPyConnection, rows: str | None) -> dict[str, str]:
    return {column: type for column, type, *_ in db.execute(f"DESCRIBE FROM {rows}").fetchall()} if rows else {}


def comparable(columns: Collection[str], own: Types, other: Types) -> list[str]:
    """Returns SQL for each column, such that equal values hash alike on both sides, whatever the declaration was."""

    def value(column: str) -> str:
        if column not in own:
            return "NULL::VARCHAR"
        return name(column) if own[column] == other.get(column) else f"{name(column)}::VARCHAR"

    return list(map(value, columns))


def hashed(values: Sequence[str]) -> str:
    return f"hash(row({', '.join(values) or 0}))"


def value_columns(*sides: Types) -> list[str]:
    """Returns the tables' columns, without those that say where a row is from or how it was corrected."""
    columns = dict.fromkeys(column for types in sides for column in types if not column.startswith("_"))
    return [c for c in columns if not (c.endswith("_original") and c.removesuffix("_original") in columns)]


def find_touched(db: DuckDBPyConnection, was: Side, becomes: Side, pairs: Sequence[Pair], *, by_id: bool) -> None:
    """Fills the table `touched` with the ids of the rows that may be live, or the same, on only one side.

    Unless `by_id`, a row that has only moved within its batch is the same row. An id may then stand for two rows,
    so `_side` says which is meant: -1 the old one, 1 the new one, and 0 both.
    """
    queries = [f"SELECT *, 0 AS _side FROM {NO_ROWS}"]
    for old_table, new_table in zip(was.stored_in, becomes.stored_in, strict=True):
        unlike = [(old, new) for old, new in pairs if content_of(old, old_table) != content_of(new, new_table)]
        old = was.rows(old_table, [each for each, _ in unlike if content_of(each, old_table)])
        new = becomes.rows(new_table, [each for _, each in unlike if content_of(each, new_table)])
        if not (old and new):
            queries += [f"SELECT _batch, _row, 0 FROM {rows}" for rows in (old, new) if rows]
            continue
        types = types_of(db, old), types_of(db, new)
        columns = [*types[0] | types[1]] if by_id else ["_batch", *value_columns(*types)]
        sides = (
            f"SELECT _batch, _row, {hashed(comparable(columns, own, other))} AS content, {sign} AS sign FROM {rows}"
            for rows, own, other, sign in ((old, *types, -1), (new, *types[::-1], 1))
        )
        queries.append(f"""(
            WITH sides AS NOT MATERIALIZED ({" UNION ALL ".join(sides)})
            SELECT _batch, _row, {0 if by_id else "sign"} FROM sides
            SEMI JOIN (SELECT content FROM sides GROUP BY content HAVING sum(sign) <> 0) USING (content)
        )""")
    db.execute(f"CREATE OR REPLACE TABLE touched AS {' UNION ALL '.join(queries)}")
