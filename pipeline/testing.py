"""Tests a source on small tables, by the path that `healthpipe run` takes, but without Dagster or a home."""

import csv
import io
import shutil
import tempfile
import textwrap
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

import pandas as pd

from pipeline.batches.building.holds import holds_of
from pipeline.batches.building.origins import Given
from pipeline.batches.building.terms import Keep
from pipeline.batches.publishing.proposals import BuiltBatch, Editions, TodaysRules, carry_out
from pipeline.engine.database import connect_in_memory, records
from pipeline.engine.plan import Role, Step
from pipeline.engine.steps.build import Runtime
from pipeline.errors import DeclarationError, UsageError, suggest
from pipeline.hashing import digest
from pipeline.model.declaration import feeds
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.settings.resolving import resolve
from pipeline.sqltext import literal, parquet
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home, Toml
from pipeline.store.lake.batches import Batch, save_batch
from pipeline.store.lake.published import Edition, shown
from pipeline.store.lake.steps import Manifest
from pipeline.store.tables.foreign import Foreign
from pipeline.store.tables.sql import ranked
from pipeline.store.tables.stack import Stack

__all__ = ["Finding", "Result", "run"]

Rows: TypeAlias = str | Iterable[Mapping[str, object]] | pd.DataFrame
Row = dict[str, Any]


class Finding(NamedTuple):
    table: str
    row: int
    """As in a file: the first row below the header is 2."""
    rule: str
    action: str
    column: str | None
    value: str | None
    message: str


def run(
    source: Source,
    tables: Mapping[str, Rows] | None = None,
    /,
    *,
    as_of: date | str | None = None,
    settings: Mapping[str, object] | None = None,
    **by_name: Rows,
) -> "Result":
    """Each table is CSV text, dicts by column name, or a frame. A table or a column that is left out is empty.

    Another source's table is given in `tables`, as `source.layer.table`.
    """
    relaxed = replace(source, tables=[_relaxed(table) for table in source.tables], variants=None)
    return Result(relaxed, {**(tables or {}), **by_name}, as_of, settings or {})


class _Outcome(NamedTuple):
    editions: Sequence[Edition]
    holds: list[str]


class _TestHome(Home):
    """A folder that goes with the last result that uses it. A code list's path starts from the working directory."""

    @classmethod
    def new(cls) -> "_TestHome":
        home = cls(Path(tempfile.mkdtemp()))
        weakref.finalize(home, shutil.rmtree, home.root, ignore_errors=True)
        return home

    def settings(self) -> Toml:
        return Toml(Path(), {})


class Result:
    """One delivery. Each table of the first is made when it is asked for, so a test need give only what it uses."""

    def __init__(
        self,
        source: Source,
        given: Mapping[str, Rows],
        as_of: date | str | None,
        settings: Mapping[str, object],
        before: "Result | None" = None,
    ) -> None:
        self._source, self._settings, self._before = source, settings, before
        home: Home = before._runtime.home if before else _TestHome.new()
        (folder := home.root / uuid4().hex).mkdir()
        files, stand_ins = dict[str, list[feeds.File]](), dict(before._runtime.stand_ins if before else {})
        for name, rows in given.items():
            path = folder / f"{name}.csv"
            path.write_text(text := _as_text(rows, None if "." in name else source.table(name)), encoding="utf-8")
            if "." in name:
                stand_ins[name] = Foreign(f"read_csv({literal(path)}, header = true)", digest(text))
            else:
                files[name] = [feeds.File.at(path)]
        self._given = list(files)
        foreseen = {source.name: before._outcome.editions if before else []}
        self._runtime: Runtime = Runtime(home, "test", foreseen=foreseen, stand_ins=stand_ins)
        if before and stand_ins != before._runtime.stand_ins:
            carry_out(self._runtime, source, TodaysRules())
        batch = self._new_batch(folder.name if before else "first", as_of)
        self._delivery = BuiltBatch.of(self._runtime, source, batch, Given(feeds.Delivery(files, [])), Keep.NOTHING)
        self._build = self._delivery.build
        save_batch(home, batch)
        for name in self._given:
            if columns := self._build.ensure(self._build.plan.steps[f"read.{name}"]).file.get("unknown_columns"):
                known = (column.header or column.name for column in source.table(name).file_columns)
                raise UsageError(f"Table '{name}' has no column '{columns[0]}'; {suggest(columns[0], known)}")

    def then(
        self,
        tables: Mapping[str, Rows] | None = None,
        /,
        *,
        as_of: date | str | None = None,
        settings: Mapping[str, object] | None = None,
        **by_name: Rows,
    ) -> "Result":
        """The next delivery. Settings and other sources' tables stay as they were last given."""
        given = {**(tables or {}), **by_name}
        return Result(self._source, given, as_of, {**self._settings, **(settings or {})}, self)

    def kept(self, table: str) -> list[Row]:
        """The rows that readers see, typed and corrected, with `_row`."""
        step = self._step("judge", table)
        stack = self._seen(step)
        rows = f"{stack.current(step.output('kept').name)} JOIN {ranked(stack.editions)} USING (_batch)"
        return _query(f"SELECT * EXCLUDE (_batch, _file, _sheet, _as_of, _rank) FROM {rows} ORDER BY _rank, _row")

    def quarantined(self, table: str) -> list[Row]:
        """Of this delivery, as they were given, with `_row`, `_rule` and `_reason`."""
        columns = "COLUMNS(lambda c: c[1] <> '_' OR c IN ('_row', '_rule', '_reason'))"
        return self._rows(self._step("judge", table), "quarantine", columns, "ORDER BY _row")

    def derived(self, table: str) -> list[Row]:
        step = self._step("derive", table)
        return _query(f"FROM {self._seen(step).latest(step.output('derived').name)} ORDER BY ALL")

    def failing(self, check: str) -> list[Row]:
        """What a `Check` returns. Nothing means that it passes."""
        steps = self._build.plan.of_kind("check")
        if not (own := [step for step in steps if step.check and step.check.id == check]):
            raise UsageError(f"There is no check '{check}'; {suggest(check, {s.check.id for s in steps if s.check})}")
        return [row for step in own for row in self._rows(step, "failing", "*", "ORDER BY ALL")]

    @property
    def findings(self) -> list[Finding]:
        columns = "table_name, row_number, rule, action, column_name, value, message"
        steps = (self._step("judge", table) for table in self._given)
        return [Finding(*row.values()) for step in steps for row in self._rows(step, "findings", columns)]

    @property
    def holds(self) -> list[str]:
        """Why this delivery would not be published."""
        return self._outcome.holds

    @cached_property
    def _outcome(self) -> _Outcome:
        """A first delivery counts even if it is held, since most of a small test's rows are faulty on purpose."""
        proposal = self._delivery if self._before else Editions(lambda none: none.with_edition(self._as_accepted()))
        editions = carry_out(self._runtime, self._source, proposal).timeline.editions
        return _Outcome(editions, [hold.sentence for hold in self._build.holds()])

    def _as_accepted(self) -> Edition:
        return replace(self._build.edition, accepted_despite=[], tolerated=self._build.faults())

    def _seen(self, step: Step) -> Stack:
        """What readers see after this delivery. For the first, that takes no more than one step."""
        home, manifest = self._runtime.home, self._sound(step)
        if self._before:
            return Stack(home, self._source.name, shown(self._outcome.editions))
        return Stack(home, self._source.name, [self._build.edition_of({self._build.folder(step): manifest})])

    def _new_batch(self, name: str, as_of: date | str | None) -> Batch:
        listed = {key: ",".join(value) for key, value in self._settings.items() if isinstance(value, list)}
        overrides = {key: str(value) for key, value in self._settings.items()} | listed
        day, mode = date.fromisoformat(str(as_of or date.today())), resolve(self._source, {}, overrides).mode
        return Batch(self._source.name, name, as_of=day.isoformat(), arrived=now(), mode=mode, overrides=overrides)

    def _step(self, kind: str, table: str) -> Step:
        steps = {step.subject.name: step for step in self._build.plan.of_kind(kind)}
        if table not in steps:
            raise UsageError(f"There is no such table '{table}'; {suggest(table, steps)}")
        return steps[table]

    def _sound(self, step: Step) -> Manifest:
        if not (manifest := self._build.ensure(step)).sound:
            raise DeclarationError(next(holds_of(step, manifest, self._build.settings)).sentence)
        return manifest

    def _rows(self, step: Step, role: Role, columns: str, order: str = "") -> list[Row]:
        self._sound(step)
        return _query(f"SELECT {columns} FROM {parquet(self._build.path(step.output(role).name))} {order}")


def _query(sql: str) -> list[Row]:
    with connect_in_memory() as db:
        return records(db, sql)


def _relaxed(table: Table) -> Table:
    return replace(table, columns=[c if c.required else replace(c, optional="unreported") for c in table.columns])


def _as_text(rows: Rows, table: Table | None) -> str:
    if isinstance(rows, str):
        return textwrap.dedent(rows).strip("\n") + "\n"
    given = rows.astype(object).where(rows.notna(), None).to_dict("records") if isinstance(rows, pd.DataFrame) else rows
    headers = {column.name: column.header or column.name for column in table.file_columns} if table else {}
    listed = [{headers.get(name, name): value for name, value in row.items()} for row in given]
    names = dict.fromkeys([*headers.values(), *(name for row in listed for name in row)])
    writer = csv.DictWriter(text := io.StringIO(), list(names))
    writer.writeheader()
    writer.writerows(listed)
    return text.getvalue()
