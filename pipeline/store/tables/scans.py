"""Stored tables as people and their SQL see them: with row numbers in place of ids, in any format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from pipeline.model.facts.places import ROWS_PER_PART
from pipeline.model.names import snake_case
from pipeline.sqltext import with_column
from pipeline.store import audit
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import OF_ALL_BATCHES, Edition
from pipeline.store.tables.sql import union_of
from pipeline.store.tables.stack import Stack

BOOKKEEPING = ("superseded", "admitted", "waiting", "senders", "sent_by", "periods", "held_back", "sought")
"""Roles of the tables with which the engine keeps track, and which nobody else reads."""
_AUDIT = {"findings": audit.FINDINGS, "reviews": audit.REVIEWS}


def as_seen(scan: str, role: str) -> str:
    if role in (*OF_ALL_BATCHES, *BOOKKEEPING):
        return scan
    if role not in _AUDIT:
        return f"(SELECT * REPLACE (_row % {ROWS_PER_PART} AS _row) FROM {with_column(scan, '_sheet')})"
    declared = ", ".join(f"NULL::{type} AS {column}" for column, type in _AUDIT[role].items())
    numbers = ", ".join(f"{column} % {ROWS_PER_PART} AS {column}" for column in ("row_number", "other_row"))
    parts = f", row_number // {ROWS_PER_PART} AS part, other_row // {ROWS_PER_PART} AS other_part"
    rows = f"(SELECT {declared} WHERE false UNION ALL BY NAME FROM {scan})"
    return f"(SELECT * REPLACE ({numbers}){parts if role == 'reviews' else ''} FROM {rows})"


def scan_of(stack: Stack, table: str, role: str, *, of_current_rows: bool = False) -> str:
    """Returns a scan of a table across batches.

    With `of_current_rows`, findings about outdated versions are left out.
    """
    if role in OF_ALL_BATCHES:
        return str(stack.latest(table))
    if role == "kept":
        return as_seen(str(stack.current(table)), role)
    return as_seen(stack.layout_beside(table, role).as_read(table, role, of_current_rows=of_current_rows), role)


class Scans(Mapping[str, str]):
    """A scan for each `layer.table` of the batches that readers see together.

    Each is worked out when it is asked for.
    """

    def __init__(self, home: Home, source: str, editions: Sequence[Edition]) -> None:
        scopes = dict.fromkeys(edition.scope for edition in editions)
        self.stacks = {scope: Stack(home, source, [e for e in editions if e.scope == scope]) for scope in scopes}
        tables = (each for edition in editions for each in edition.tables.items())
        self.roles = {name: table.role for name, table in tables if table.role not in BOOKKEEPING}

    def __getitem__(self, table: str) -> str:
        having = (stack for stack in self.stacks.values() if any(table in e.tables for e in stack.editions))
        return union_of([scan_of(stack, table, self.roles[table]) for stack in having])

    def __iter__(self) -> Iterator[str]:
        return iter(self.roles)

    def __len__(self) -> int:
        return len(self.roles)

    def of_scopes(self) -> Iterator[tuple[str, Callable[[], str]]]:
        """Yields each variant's kept tables, as `layer.table_variant`, with just its own columns and types."""
        for scope, stack in self.stacks.items():
            tables = {name for edition in stack.editions for name, t in edition.tables.items() if t.role == "kept"}
            yield from ((f"{t}_{snake_case(scope)}", partial(scan_of, stack, t, "kept")) for t in tables if scope)
