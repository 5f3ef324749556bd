"""Finds where the record that a workbook showed stands now, after whatever has been delivered since."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from pipeline.batches.view import BatchView
from pipeline.deciding.identities import every_cell, texts_of
from pipeline.engine.judging.rules.rulings import names_a_record, naming_cells
from pipeline.engine.reading.returned import Edit
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.implied import ALREADY_LOADED, REPLACED
from pipeline.sqltext import literal, name, names
from pipeline.store.deciding.decisions import hashes_of
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.workbooks import Issued, ShownRow
from pipeline.store.lake.batches import Batch, State, batch_of, find_batch
from pipeline.store.lake.published import read_shown
from pipeline.store.tables.sql import same, union_of
from pipeline.store.tables.stack import Stack


def batches_to_search(home: Home, issued: Issued) -> list[Batch]:
    """The newest first: the workbook's own batch, and the later ones that can hold its records again."""
    then, own = (issued.as_of, issued.arrived), find_batch(home, issued.source, issued.batch)
    chain = [edition for edition in read_shown(home, issued.source) if edition.scope == issued.scope]
    mode = next((edition.load_mode for edition in chain if edition.batch == issued.batch), None)
    later = [e for e in chain if (e.as_of, e.arrived) > then and e.load_mode.may_bring_again(mode)]
    found = {e.batch: batch_of(home, issued.source, e) for e in chain if e.batch == issued.batch or e in later}
    is_held = own and own.state is State.HELD and hashes_of(own.files) == issued.files
    if own and is_held and not any(edition.is_whole for edition in later):
        found[own.name] = own
    return sorted(found.values(), key=lambda batch: (batch.as_of, batch.arrived), reverse=True)


class Whereabouts:
    def __init__(self, views: Sequence[BatchView], issued: Issued, table: Table) -> None:
        self._views, self.issued, self._table = [view for view in views if view.is_judged(table)], issued, table
        home = views[0].home
        self._stack = Stack(
            home, issued.source, [e for e in read_shown(home, issued.source) if e.scope == issued.scope]
        )
        self._layout = self._stack.layout(self._stack.kept_name(table.name) or "")

    def of(self, edits: Sequence[Edit]) -> Iterator[tuple[BatchView, dict[int, Edit]]]:
        """Yields each batch with the rows in it that the edits are about. An edit whose record is gone is left out."""
        left = dict(enumerate(edits))
        for view in self._views:
            found = self._matches(view, {at: edit.shown for at, edit in left.items()}) if left else {}
            outdated, deleted = self._no_longer_live(view, list(found.values())) if found else (set(), set())
            rows = {row: left.pop(at) for at, row in found.items() if row not in outdated}
            if rows := {row: edit for row, edit in rows.items() if row not in deleted}:
                yield view, rows

    def _matches(self, view: BatchView, shown: Mapping[int, ShownRow]) -> dict[int, int]:
        """Finds a workbook's rows in a batch: by key where one row has it, and else by every cell."""
        table, key, issued = self._table, naming_cells(self._table), self.issued
        if (view.batch.name, hashes_of(view.batch.files).get(table.name)) == (
            issued.batch,
            issued.files.get(table.name),
        ):
            return {at: row.row for at, row in shown.items()}  # The workbook's row numbers are this batch's.
        keyed = {
            at: row
            for at, row in shown.items()
            if names_a_record(table, dict(row.delivered), ()) and row.amended.keys().isdisjoint(key)
        }
        by_key, by_cells = self._having(view, key, keyed), self._having(view, every_cell(table), shown)
        found: dict[int, int] = {}
        taken: set[int] = set()
        for at in shown:
            rows = by_key[at] if len(by_key[at]) == 1 else by_cells[at]
            if row := next((row for row in rows if row not in taken), None):
                found[at] = row
                taken.add(row)
        return found

    def _having(self, view: BatchView, columns: Sequence[str], shown: Mapping[int, ShownRow]) -> dict[int, list[int]]:
        rows: dict[int, list[int]] = defaultdict(list)
        if shown:
            texts = [[row.delivered.get(column) for column in columns] for row in shown.values()]
            view.db.register("sought", pa.table({"_at": list(shown), "_texts": pa.array(texts, pa.list_(pa.string()))}))
            query = f"""SELECT _at, list(_row ORDER BY _row) FROM {view.scan("raw", self._table)} JOIN sought
                        ON _texts IS NOT DISTINCT FROM {texts_of(view, self._table, columns)} GROUP BY _at"""
            rows |= dict(view.db.execute(query).fetchall())
        return rows

    def _no_longer_live(self, view: BatchView, rows: Sequence[int]) -> tuple[set[int], set[int]]:
        """Returns those of the rows that another has replaced, and those that are deletions."""
        table, listed = self._table, literal(list(rows))
        copies = view.findings(table, f"rule IN {literal([ALREADY_LOADED.id, REPLACED.id])} AND row_number IN {listed}")
        outdated, deleted = {finding["row_number"] for finding in copies}, set[int]()
        if view.batch.state is not State.HELD:
            own = f"_batch = {literal(view.batch.name)} AND _row IN {listed}"
            outdated.update(row["_row"] for row in view.rows(f"FROM {self._layout.superseded()} WHERE {own}"))
        if view.mode.replaces_by(table):
            query = f"SELECT _row FROM {view.scan('kept', table)} WHERE _deleted AND _row IN {listed}"
            deleted.update(row["_row"] for row in view.rows(query))
        return outdated, deleted

    def landing_on_others(self, view: BatchView, values: Mapping[int, Mapping[str, str]]) -> set[int]:
        """The rows whose corrected key is another record's, or whose corrected group is one of another batch."""
        table, layout = self._table, self._layout
        groups = (declared := view.mode.replaces_by(table)) and (layout.by or declared)
        is_among_others = bool(layout.by) or bool(view.mode.judged_against(self._stack.editions))
        stored = [layout.live() if is_among_others else None, view.scan("kept", table)]
        others, landing = union_of(list(filter(None, stored))), set[int]()
        for columns in dict.fromkeys(filter(None, (tuple(table.key), tuple(groups)))):
            cells = {column.name for column in table.cells_behind(table.columns_behind(columns))}
            if not (tried := {row: new for row, new in values.items() if not cells.isdisjoint(new)}):
                continue
            before, after = (
                f"(SELECT _row, {names(columns)} FROM {view.placed(table, rows)} WHERE _row IN {literal(list(tried))})"
                for rows in (view.typed(table), view.typed(table, tried))
            )
            is_key, own = columns == tuple(table.key), literal(view.batch.name)
            filled = " AND ".join(f"moved.{name(column)} IS NOT NULL" for column in table.key) if is_key else "true"
            clashes = f"""
                WITH moved AS (FROM {after} EXCEPT FROM {before})
                SELECT moved._row FROM moved SEMI JOIN (
                    SELECT _batch, _row, {names(columns)} FROM {others}
                    UNION ALL SELECT {own}, * FROM moved
                ) AS other ON {same(columns, "moved", "other")} AND {filled}
                    AND (other._batch <> {own} OR {literal(is_key)} AND other._row <> moved._row)"""
            landing.update(row["_row"] for row in view.rows(clashes))
        return landing
