"""What a sender is called on pages, in workbooks and in warnings."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property

import duckdb

from pipeline.assessment.labels import masked
from pipeline.batches.view import BatchView, own_tables, tables_after
from pipeline.model.declaration.tables import Table
from pipeline.sqltext import fill
from pipeline.store.lake.published import read_editions
from pipeline.store.lake.sender_names import UNNAMED, SenderNames


@dataclass
class SenderLabels:
    names: SenderNames
    viewing: Callable[[], AbstractContextManager[BatchView]]
    """Opens the batch, which is needed only once a sender is to be named."""

    @classmethod
    def of(cls, view: BatchView, table: Table) -> "SenderLabels":
        judged = view.judged(table) if view.is_judged(table) else None
        names = SenderNames(view.home, table, read_editions(view.home, view.source.name), judged)
        return cls(names, lambda: nullcontext(view))

    def __getitem__(self, sender: str | None) -> str:
        return self.declared.get(sender or "") or self.names[sender]

    def unmasked(self, sender: str | None) -> str:
        """Returns a sender's name for somebody who may see its rows."""
        return self.declared.get(sender or "") or sender or UNNAMED

    @cached_property
    def declared(self) -> dict[str, str]:
        """Returns, by sender, the name that the table's `sender_names` gives, where that may be shown."""
        if not (sql := self.names.table.sender_names):
            return {}
        # A held batch may lack the table, and the ids then serve.
        with self.viewing() as view, suppress(duckdb.Error):
            scans = tables_after(view) or own_tables([view])
            view.show_tables(scans, sql)
            rows = view.rows(fill(sql, view.parameters, raw=False))
            shown = masked(view, scans, sql, [dict(row) for row in rows]) if rows else []
            named = ((*row.values(), [*safe.values()][1]) for row, safe in zip(rows, shown, strict=True))
            return {str(sender): name for sender, name, safe in named if name and name == safe}
        return {}
