"""The rows that the gate found to move, counted by the rule that moves them and by their sender."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NotRequired, TypedDict

import pyarrow as pa
from duckdb import DuckDBPyConnection

from pipeline.batches.history.differences import Side
from pipeline.batches.publishing.changes import ROWS_LISTED, Moved, What
from pipeline.batches.publishing.gate.ownership import with_senders
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.sqltext import literal
from pipeline.store.lake.sender_names import SenderNames
from pipeline.store.tables.stack import Stack

_NO_FINDINGS = "(SELECT '' AS batch, 0 AS row_number, '' AS rule, '' AS action, false AS is_reason, '' AS new_value)"


class Cause(TypedDict):
    table: str
    change: What
    rule: str | None
    """No rule is named if none fired on the row itself, as when a column's type or formula has changed."""
    sender: str | None
    count: int
    records: NotRequired[list[str]]
    """The first keys are listed for whoever asked for identifying values."""


def causes_in(
    db: DuckDBPyConnection, source: Source, moved: Sequence[Moved], was: Stack, becomes: Stack, *, identifying: bool
) -> Iterator[Cause]:
    for table in source.tables:
        old, new = Side(was, table.name), Side(becomes, table.name)
        names = SenderNames(was.home, table, [*was.editions, *becomes.editions])
        for what, side in (("left", old), ("entered", new), ("changed", new)):
            own = [m for m in moved if (m.table, m.what) == (table.name, what) and m.batch in side.by_batch]
            if not (rows := as_rows(own)):
                continue
            db.register("moved", rows)
            for rule, sender, count, keys in db.execute(f"""
                SELECT rule, _sent_by, count(*),
                       list_sort(list(DISTINCT _key) FILTER (_key IS NOT NULL))[:{ROWS_LISTED}]
                FROM moved LEFT JOIN ({_rules(what, old, new)}) USING (_batch, _row)
                LEFT JOIN ({_senders(table, side)}) USING (_batch, _row) GROUP BY ALL ORDER BY 3 DESC, 1, 2
            """).fetchall():
                sender = sender if identifying else names.shown(sender) or None
                cause = Cause(table=table.name, change=own[0].what, rule=rule, sender=sender, count=count)
                if identifying:
                    cause["records"] = keys or []
                yield cause


def as_rows(moved: Iterable[Moved]) -> pa.Table | None:
    """Returns the rows that move one by one, and not with their whole batch."""
    listed = (each for each in moved if each.rows is not None)
    tables = [pa.table({"_batch": pa.repeat(m.batch, m.count), "_row": m.rows, "_key": m.keys}) for m in listed]
    return pa.concat_tables(tables) if tables else None


def _senders(table: Table, side: Side) -> str:
    rows = side.stack.current(side.kept)
    if not (table.sender and rows):
        return "SELECT _batch, _row, NULL::VARCHAR AS _sent_by FROM moved"
    return f"SELECT _batch, _row, _sent_by FROM {with_senders(table, side, rows)}"


def _rules(what: str, old: Side, new: Side) -> str:
    """Returns the rule that removes a row now, that removed it before, or that corrects it otherwise than before."""
    before, after = (side.stack.rows(f"findings.{side.table}") or _NO_FINDINGS for side in (old, new))
    where = f"action = {literal('correct')}" if what == "changed" else "is_reason"
    before, after = (
        f"SELECT batch AS _batch, row_number AS _row, rule, new_value FROM {findings} WHERE {where}"
        for findings in (before, after)
    )
    differing = f"({after} EXCEPT {before}) UNION ({before} EXCEPT {after})"
    found = {"left": after, "entered": before}.get(what, differing)
    return f"SELECT _batch, _row, string_agg(DISTINCT rule, ', ' ORDER BY rule) AS rule FROM ({found}) GROUP BY ALL"
