"""Which rows of each derived table enter, leave or change."""

from collections.abc import Iterator
from contextlib import suppress

import duckdb

from pipeline.batches.history.differences import comparable, hashed, types_of
from pipeline.batches.publishing.changes import Moved, Reason
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Derived
from pipeline.sqltext import name
from pipeline.store.tables.stack import Stack


def derived_moves(
    db: duckdb.DuckDBPyConnection, source: Source, was: Stack, becomes: Stack, reason: Reason | None
) -> Iterator[Moved]:
    """A source's first batch brings its derived tables with it, so nothing is listed then."""
    if not (was.editions and becomes.editions):
        return
    old, new = was.editions[-1], becomes.editions[-1]
    reason = reason or ("judged_again" if old.batch == new.batch else "updated")
    for derived in source.derived:
        table = f"{derived.layer}.{derived.name}"
        if table not in old.tables or table not in new.tables or old.hashes[table] == new.hashes[table]:
            continue
        with suppress(duckdb.IOException, duckdb.InvalidInputException):  # The old one is being repaired.
            found = db.sql(_moves(db, derived, str(was.latest(table)), str(becomes.latest(table)))).to_arrow_table()
            for what, count, keys in zip(*found.columns, strict=True):
                why = None if what.as_py() == "entered" else reason
                yield Moved(
                    new.batch, table, what.as_py(), why, count.as_py(), keys=keys.values if derived.key else None
                )


def _moves(db: duckdb.DuckDBPyConnection, derived: Derived, old: str, new: str) -> str:
    """Returns a query for each kind of move, with its count and keys. A changed row without a key leaves and enters."""
    types = types_of(db, old), types_of(db, new)
    columns, sides = list(types[0] | types[1]), []
    for rows, own, other, sign in ((old, *types, -1), (new, *types[::-1], 1)):
        parts = ", ".join(f"{name(column) if column in own else 'NULL'}::VARCHAR" for column in derived.key)
        key = f"concat_ws('|', {parts})" if parts else "NULL::VARCHAR"
        sides.append(
            f"SELECT {key} AS key, {hashed(comparable(columns, own, other))} AS content, {sign} AS sign FROM {rows}"
        )
    return f"""
        SELECT what, sum(size)::BIGINT, coalesce(list(key ORDER BY key) FILTER (key IS NOT NULL), []) FROM (
            SELECT key, max(abs(surplus)) AS size,
                   CASE WHEN min(surplus) > 0 THEN 'entered' WHEN max(surplus) < 0 THEN 'left'
                        ELSE 'changed' END AS what
            FROM (
                SELECT key, content, sum(sign) AS surplus FROM ({" UNION ALL ".join(sides)})
                GROUP BY key, content HAVING surplus <> 0
            ) GROUP BY key, if(key IS NULL, content, NULL)
        ) GROUP BY what ORDER BY list_position(['entered', 'left', 'changed'], what)"""
