"""One batch as its latest run left it, opened for reading."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict, cast

from duckdb import DuckDBPyConnection

from pipeline.batches.finding_rules import finding_rules_of
from pipeline.batches.kinds import Kind, kind_of
from pipeline.engine.database import Row, database_for, records
from pipeline.engine.judging.results.summary import as_corrected
from pipeline.engine.judging.values.spellings import Spelling
from pipeline.engine.judging.values.typed import raw_rows, text_rows, typed_rows, with_report
from pipeline.engine.privacy.traits import Traits
from pipeline.engine.steps.build import parameters_of
from pipeline.errors import HealthpipeError, UsageError
from pipeline.model.declaration.modes import LoadMode
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, PartFacts, parts_of
from pipeline.model.facts.places import Parts
from pipeline.model.facts.steps import JudgeFacts
from pipeline.model.rules.implied import AMENDED
from pipeline.model.settings.resolving import Settings, configure
from pipeline.sqltext import literal, name, parquet, words_in
from pipeline.store.audit import Finding
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, finished_steps, refuse_if_pruned
from pipeline.store.lake.published import Edition, Provenance, edition_of, read_shown
from pipeline.store.lake.steps import Manifest, table_file
from pipeline.store.tables.scans import Scans, as_seen
from pipeline.store.tables.stack import Stack
from pipeline.store.views.open_findings import open_findings
from pipeline.store.views.sent_again import may_have_settled_rows, settled_rows


class Amendment(TypedDict):
    """Describes a cell that a person corrected."""

    row: int
    column: str
    delivered: str
    corrected: str
    decision: str


@dataclass(eq=False)
class BatchView:
    home: Home
    source: Source
    settings: Settings
    batch: Batch
    db: DuckDBPyConnection

    def __post_init__(self) -> None:
        steps = finished_steps(self.home, self.batch)
        self.manifests: dict[str, Manifest] = {manifest.step: manifest for manifest in steps.values()}
        self.files = {name: table_file(folder, name) for folder, manifest in steps.items() for name in manifest.tables}
        self._amendments: dict[str, dict[int, dict[str, Amendment]]] = {}

    def beside(self, batch: Batch) -> "BatchView":
        """Opens another batch of the same source and variant, on the same connection."""
        return BatchView(self.home, self.source, self.settings, batch, self.db)

    @property
    def folder(self) -> Path:
        return self.home.reports(self.source.name, self.batch.name)

    @property
    def kind(self) -> Kind:
        return kind_of(self.source, self.batch)

    @property
    def mode(self) -> LoadMode:
        return self.batch.load_mode

    def is_judged(self, table: Table) -> bool:
        return f"judge.{table.name}" in self.manifests

    def judged(self, table: Table) -> JudgeFacts:
        if not self.is_judged(table):
            raise UsageError(f"The {table.name} table of batch '{self.batch.name}' has not been judged; run it first.")
        return self.manifests[f"judge.{table.name}"].judged

    def file(self, table: Table) -> FileFacts:
        self.judged(table)
        return self.manifests[f"read.{table.name}"].file

    def parts(self, table: Table) -> Parts[PartFacts]:
        return Parts(parts_of(self.file(table)))

    def findings(self, table: Table, where: str, then: str = "ORDER BY row_number, NOT is_reason") -> list[Finding]:
        self.judged(table)
        return cast(list[Finding], self.rows(f"FROM {self.scan('findings', table)} WHERE {where} {then}"))

    def amendments(self, table: Table) -> dict[int, dict[str, Amendment]]:
        """Returns the corrected cells by row and raw column. Whatever shows a row's cells must show these with them."""
        if table.name not in self._amendments:
            found: dict[int, dict[str, Amendment]] = defaultdict(dict)
            raw_names = {column.name: column.raw_name for column in table.file_columns}
            for each in self.findings(table, f"rule = '{AMENDED}'") if AMENDED in self.judged(table)["rules"] else ():
                if (column := str(each["column_name"])) in raw_names:
                    found[each["row_number"]][raw_names[column]] = Amendment(
                        row=each["row_number"],
                        column=column,
                        delivered=each["value"] or "",
                        corrected=each["new_value"] or "",
                        decision=str(each["decision_id"]),
                    )
            self._amendments[table.name] = dict(found)
        return self._amendments[table.name]

    def as_shown(self, table: Table, row: Row) -> Row:
        """Returns a raw row in which each corrected cell says so."""
        amended = self.amendments(table).get(row["_row"], {})
        return row | {raw: as_corrected(each["corrected"], each["delivered"]) for raw, each in amended.items()}

    def scan(self, role: str, table: Table) -> str | None:
        """Returns SQL for the table's raw, kept, quarantine, findings or other rows, if they were written."""
        step = self.manifests.get(f"{'read' if role == 'raw' else 'judge'}.{table.name}")
        found = step.table_in(role) if step else None
        if step and found and role == "raw":
            return raw_rows(self.files[found], step.file)
        return self._as_declared(found, parquet(self.files[found])) if found else None

    def _as_declared(self, qualified: str, scan: str) -> str:
        """Adds to a kept table, empty, each column that has been declared since it was made."""
        for table in self.source.tables:
            step = self.manifests.get(f"judge.{table.name}")
            if step and step.table_in("kept") == qualified:
                new = [c for c in table.columns if c.publish and c.name not in step.tables[qualified].columns]
                empty = ", ".join(f"NULL::{column.sql_type} AS {name(column.name)}" for column in new)
                return f"(FROM {scan} UNION ALL BY NAME SELECT {empty} WHERE false)" if new else scan
        return scan

    def is_still_out(self, table: Table, row: str) -> str:
        """Returns SQL that is false for a row which a later batch has settled. `row` is the column with its id."""
        if not may_have_settled_rows(self.stack, self.batch.name, table.name):
            return "true"
        settled = settled_rows(self.stack, table.name)
        return f"{row} NOT IN (SELECT _row FROM {settled} WHERE _batch = {literal(self.batch.name)})"

    def open_findings(self, table: Table) -> str:
        """This batch's rows of `audit.open_findings`, or those that it would have if it were published."""
        return f"(FROM {open_findings(self.stack, table.name)} WHERE _batch = {literal(self.batch.name)})"

    @cached_property
    def stack(self) -> Stack:
        """Returns what readers see of its scope if this batch is part of that, and else this batch alone."""
        editions = [edition for edition in read_shown(self.home, self.source.name) if edition.scope == self.batch.scope]
        if not any((edition.batch, edition.steps) == (self.batch.name, self.batch.steps) for edition in editions):
            editions = [edition_of(self.home, self.batch, finished_steps(self.home, self.batch))]
        return self.stack_of(editions)

    def stack_of(self, editions: Sequence[Edition]) -> Stack:
        """Today's declaration says which findings are urgent, though no run has stored that yet."""
        last = replace(editions[-1], finding_rules=finding_rules_of(self.source, self.parameters))
        return Stack(self.home, self.source.name, [*editions[:-1], last])

    @cached_property
    def traits(self) -> Traits:
        return Traits(self.source)

    @cached_property
    def parameters(self) -> dict[str, object]:
        return parameters_of(self.settings, self.batch)

    def typed(self, table: Table, tried: Mapping[int, Mapping[str, str]] | None = None) -> str:
        """Returns SQL for the well-formed raw rows, typed as the run typed them, with each column's text beside it.

        `tried` holds further corrections, by row and column.
        """
        spellings = {column: Spelling.of(found) for column, found in self.judged(table)["spellings"].items()}
        amended: dict[str, dict[int, str]] = defaultdict(dict)
        for row, cells in self.amendments(table).items():
            for column in (column for column in table.file_columns if column.raw_name in cells):
                amended[column.name][row] = cells[column.raw_name]["corrected"]
        for row, values in (tried or {}).items():
            for name_tried, text in values.items():
                amended[name_tried][row] = text
                spellings[name_tried] = replace(spellings.get(name_tried, Spelling()), plain=False, compact=False)
        texts = text_rows(table, str(self.scan("raw", table)), self.file(table), amended)
        return typed_rows(table, texts, spellings, self.parameters)

    def placed(self, table: Table, typed: str) -> str:
        """Adds the sender and period of each row's report, if the table has periods."""
        self.show_tables(tables_after(self) or own_tables([self]) if table.period else {}, table.sender or "")
        return with_report(table, typed, self.parameters)

    def show_tables(self, scans: Mapping[str, str], sql: str) -> None:
        """Lets a source's own SQL read the tables that it names."""
        for qualified in scans:
            layer, table = qualified.split(".")
            if {layer, table} <= words_in(sql):
                self.db.execute(f"CREATE SCHEMA IF NOT EXISTS {name(layer)}")
                rows = self._as_declared(qualified, scans[qualified])
                self.db.execute(f"CREATE OR REPLACE VIEW {name(layer)}.{name(table)} AS FROM {rows}")

    def rows(self, query: str) -> list[Row]:
        return records(self.db, query)


@contextmanager
def viewing(home: Home, source: Source, batch: Batch) -> Iterator[BatchView]:
    refuse_if_pruned(batch)
    source, settings = configured_for(home, source, batch)
    with database_for(f"Reading batch '{batch.name}'", home, settings) as db:
        yield BatchView(home, source, settings, batch, db)


def configured_for(home: Home, source: Source, batch: Provenance) -> tuple[Source, Settings]:
    with suppress(HealthpipeError):  # A batch that failed on its settings can still be looked at.
        return configure(source, home.root, home.settings(), batch.overrides)
    return source, Settings()


def own_tables(views: Sequence[BatchView]) -> dict[str, str]:
    """By `layer.table`, the rows of these batches alone, as people see them."""
    roles = {name: table.role for step in views[0].manifests.values() for name, table in step.tables.items()}
    scans = {name: parquet(*(view.files[name] for view in views)) for name in roles}
    return {name: as_seen(scan, roles[name]) for name, scan in scans.items() if roles[name] != "history"}


def tables_after(view: BatchView) -> Scans | None:
    """Returns what readers had once this batch was added to those before it, if it is shown and was added to any."""
    editions = read_shown(view.home, view.source.name)
    place = next((at for at, edition in enumerate(editions, 1) if edition.batch == view.batch.name), 0)
    return Scans(view.home, view.source.name, editions[:place]) if place and not editions[place - 1].is_whole else None
