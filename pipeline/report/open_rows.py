"""Queries on `audit.open_findings` for the pages. A figure and the list behind it share one `Selection`."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from urllib.parse import urlencode

from pipeline.assessment.sender_labels import SenderLabels
from pipeline.batches.view import BatchView, viewing
from pipeline.engine.database import Row
from pipeline.model.declaration.source import Source
from pipeline.report import viewing_as_reported
from pipeline.sqltext import literal
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import batch_of, require_batch
from pipeline.store.lake.published import read_published, shown
from pipeline.store.tables.sql import union_of
from pipeline.store.tables.stack import Stack
from pipeline.store.views.open_findings import all_open_findings

NONE = "(none)"
"""In a selection: the rows without a sender, or without a period."""
ROWS = "count(DISTINCT (_batch, table_name, _row))"
_SECRET = secrets.token_hex()


def key_of(text: str | None) -> str:
    """Stands for a value in an address, which browsers and proxies record. It holds until the console is restarted."""
    return hashlib.sha256(f"{_SECRET}{text or ''}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Selection:
    """Which open findings are meant. An empty field selects all."""

    table: str = ""
    """One, or several with commas between them."""
    batch: str = ""
    rule: str = ""
    sender: str = ""
    """As `OpenRows.key_of_sender` gives it."""
    period: str = ""
    column: str = ""
    value: str = ""
    """As `key_of` gives it."""
    urgent: str = ""
    quarantined: str = ""
    """Each of these two is `yes` or `no`."""

    def address(self, source: str) -> str:
        query = urlencode({each.name: given for each in fields(self) if (given := getattr(self, each.name))})
        return f"/source/{source}/findings" + (f"?{query}" if query else "")


@dataclass
class OpenRows:
    """The table `open_findings` of the view's database, and how its senders are shown."""

    source: Source
    """As it is declared. The view has one of its variants."""
    view: BatchView
    stacks: Sequence[Stack]
    senders: Sequence[str]
    """Those to whom the account is limited, if any. It sees no other's findings."""

    def __post_init__(self) -> None:
        every = union_of([all_open_findings(stack) for stack in self.stacks])
        self.view.db.execute(f"""
            CREATE TABLE open_findings AS
            SELECT *, upper(coalesce(sender, '')) AS whose FROM {every} WHERE {self.is_own_sender}""")
        self._labels: dict[str, SenderLabels] = {}

    @property
    def is_own_sender(self) -> str:
        """SQL over any row that has a `sender`."""
        return f"upper(sender) IN (SELECT upper(unnest({literal(list(self.senders))})))" if self.senders else "true"

    def counted(self, selection: Selection, by: str = "", more: str = "") -> list[Row]:
        """How many `rows` are selected, and how many of them are `quarantined`, for each value of `by`."""
        counts = [f"{ROWS} AS rows", f"{ROWS} FILTER (is_quarantined) AS quarantined"]
        columns = ", ".join(filter(None, [by, *counts, more]))
        return self.view.rows(f"SELECT {columns} FROM {self.selected(selection)} GROUP BY ALL ORDER BY rows DESC, 1")

    def selected(self, selection: Selection) -> str:
        return f"(FROM open_findings WHERE {' AND '.join(['true', *self._conditions(selection)])})"

    def name_of_sender(self, table: str, sender: str | None) -> str:
        """Masked, but that an account which is limited to some senders knows their names."""
        return self.label_of_sender(table, sender) if self.senders else self._labels_of(table)[sender]

    def label_of_sender(self, table: str, sender: str | None) -> str:
        return self._labels_of(table).unmasked(sender)

    def key_of_sender(self, table: str, sender: str | None) -> str:
        """The sender itself, unless that could be a person's name."""
        if not sender:
            return NONE
        return sender if self.senders or self._labels_of(table).names[sender] == sender else key_of(sender.upper())

    @cached_property
    def having_findings(self) -> list[Row]:
        """Returns each `table_name` and `sender` with open findings, for the tables that have senders."""
        tables = literal(["", *(table.name for table in self.view.source.tables if table.sender)])
        return self.view.rows(
            f"SELECT DISTINCT table_name, sender, whose FROM open_findings WHERE table_name IN {tables} ORDER BY ALL"
        )

    def _labels_of(self, table: str) -> SenderLabels:
        if table not in self._labels:
            self._labels[table] = SenderLabels.of(self.view, self.view.source.table(table))
        return self._labels[table]

    def _conditions(self, selection: Selection) -> Iterator[str]:
        equal = {"_batch": selection.batch, "rule": selection.rule, "column_name": selection.column}
        equal[f"coalesce(period, {literal(NONE)})"] = selection.period
        equal[f"left(sha256(concat({literal(_SECRET)}, value)), 16)"] = selection.value
        yield from (f"{sql} = {literal(given)}" for sql, given in equal.items() if given)
        for column, given in (("is_urgent", selection.urgent), ("is_quarantined", selection.quarantined)):
            if given:
                yield f"{column} = {literal(given == 'yes')}"
        if selection.table:
            yield f"table_name IN {literal(selection.table.split(','))}"
        if selection.sender:
            meant = [
                each["whose"]
                for each in self.having_findings
                if self.key_of_sender(each["table_name"], each["sender"]).upper() == selection.sender.upper()
            ]
            yield f"list_contains({literal(meant)}::VARCHAR[], whose)"


@contextmanager
def open_rows_of(home: Home, source: Source, senders: Sequence[str] = (), batch: str = "") -> Iterator[OpenRows | None]:
    """Opens the findings of what readers see, or of one batch, which may be held.

    It gives None if nothing is published.
    """
    if batch:
        with viewing_as_reported(home, source, require_batch(home, source.name, batch)) as view:
            yield OpenRows(source, view, [view.stack], senders)
    elif seen := shown(read_published(home, source.name)):
        with viewing(home, source, batch_of(home, source.name, seen[-1])) as view:
            others = dict.fromkeys(edition.scope for edition in seen if edition.scope != view.batch.scope)
            stacks = [Stack(home, source.name, [e for e in seen if e.scope == scope]) for scope in others]
            yield OpenRows(source, view, [*stacks, view.stack], senders)
    else:
        yield None
