"""A source's tables as they would be if the quarantined rows that can be read were kept, copies aside."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property

from duckdb import DuckDBPyConnection

from pipeline.batches.view import BatchView
from pipeline.engine.database import Row, connect_in_memory, records, workspace
from pipeline.engine.plan import Plan
from pipeline.engine.sql_structure import tables_in
from pipeline.engine.steps.derive import derived_query
from pipeline.model.declaration.tables import Derived, Table
from pipeline.sqltext import fill, name, names, parquet
from pipeline.store.disk.files import temporary_beside
from pipeline.store.tables.foreign import Published
from pipeline.store.tables.scans import Scans, as_seen
from pipeline.store.tables.sql import same
from pipeline.store.tables.stack import Stack
from pipeline.store.views.sent_again import settled_rows


class WithQuarantined(ExitStack):
    def __init__(self, view: BatchView, scans: Mapping[str, str], held: Mapping[str, str]) -> None:
        """`scans` are the tables as they are, and `held` has the quarantined rows to add to each kept table."""
        super().__init__()
        self.view, self.scans, self.held, self._shown = view, scans, held, set[str]()

    @classmethod
    def of(cls, views: Sequence[BatchView], scans: Mapping[str, str], together: Scans | None) -> "WithQuarantined":
        """The `scans` are of these batches alone, or of those `together`."""
        view, plan, held = views[0], Plan(views[0].source), {}
        stack = together.stacks.get(view.batch.scope) if together else None
        for table in view.source.tables:
            rows, kept = _of_a_stack(stack, table) if stack else _of_batches(views, table), plan.kept_name(table)
            if rows and kept in scans:
                held[kept] = _without_copies(table, as_seen(rows, "kept"), scans[kept], stack)
        return cls(view, scans, held)

    def rows(self, sql: str) -> list[Row] | None:
        """Runs a query with the quarantined rows added, or returns None if nothing that it reads has any."""
        if not any(map(self._differs, tables_in(sql))):
            return None
        for table in tables_in(sql):
            self._show(table)
        return records(self._db, fill(sql, self.view.parameters, raw=False))

    @cached_property
    def _db(self) -> DuckDBPyConnection:
        """Several queries share it, so a derived table is made once."""
        spill = temporary_beside(self.view.home.lake / "spill")
        return self.enter_context(workspace(connect_in_memory, self.view.settings, spill))

    def _derived(self, table: str) -> Derived | None:
        return next((each for each in self.view.source.derived if f"{each.layer}.{each.name}" == table), None)

    def _differs(self, table: str) -> bool:
        derived = self._derived(table)
        return any(map(self._differs, derived.reads)) if derived else table in self.held

    def _show(self, table: str) -> None:
        if table in self._shown:
            return
        self._shown.add(table)
        db, (*schema, short) = self._db, table.split(".")
        if len(schema) == 2 and (foreign := Published(self.view.home).table(table)):
            db.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {name(schema[0])}")
            kind, query = "VIEW", f"FROM {foreign.scan}"
        elif table not in self.scans:
            return
        elif (derived := self._derived(table)) and self._differs(table):
            for read in derived.reads:
                self._show(read)
            parameters = {"batch": self.view.batch.name, **self.view.parameters}
            kind, query = "TABLE", derived_query(db, Plan(self.view.source), derived, parameters)
        else:
            more = f" UNION ALL BY NAME FROM {self.held[table]}" if table in self.held else ""
            kind, query = "VIEW", f"FROM {self.scans[table]}{more}"
        layer = ".".join(map(name, schema))
        db.execute(f"CREATE SCHEMA IF NOT EXISTS {layer}; CREATE {kind} {layer}.{name(short)} AS {query}")


def _of_batches(views: Sequence[BatchView], table: Table) -> str | None:
    stored = f"held_back.{table.name}"
    steps = ((view, view.manifests.get(f"judge.{table.name}")) for view in views)
    files = [view.files[stored] for view, step in steps if step and stored in step.tables and step.tables[stored].rows]
    return parquet(*files) if files else None


def _of_a_stack(stack: Stack, table: Table) -> str | None:
    if not stack.count(stored := f"held_back.{table.name}"):
        return None
    return f"(FROM {stack.rows(stored)} ANTI JOIN {settled_rows(stack, table.name)} USING (_batch, _row))"


def _without_copies(table: Table, held: str, kept: str, stack: Stack | None) -> str:
    """Leaves out repeated rows, and those whose record or report readers have in an older version."""
    if table.key and all(table.column(column).publish for column in table.key):
        once = f"(SELECT DISTINCT ON ({names(table.key)}) * FROM {held} ORDER BY _batch DESC, _row DESC)"
        return f"(FROM {once} ANTI JOIN {kept} USING ({names(table.key)}))"
    if not (by := stack.layout(stack.kept_name(table.name) or "").by if stack else ()):
        return held
    return f"(FROM {held} held ANTI JOIN {kept} kept ON {same(by, 'held', 'kept')} AND held._batch <> kept._batch)"
