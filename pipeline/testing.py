"""Tests a source on small tables, with the real engine, but without Dagster or a home."""

import csv
import io
import tempfile
import textwrap
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import duckdb
import pandas as pd

from pipeline.batches.building.holds import holds_of
from pipeline.engine.database import records
from pipeline.engine.plan import Role, Step
from pipeline.engine.steps.rehearsal import scratch_build
from pipeline.errors import DeclarationError, UsageError, suggest
from pipeline.model.feeds import Delivery, File
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.sqltext import literal, parquet
from pipeline.store.foreign import Foreign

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
    day = date.fromisoformat(as_of) if isinstance(as_of, str) else as_of
    texts = {key: ",".join(value) if isinstance(value, list) else str(value) for key, value in (settings or {}).items()}
    return Result(source, {**(tables or {}), **by_name}, day, texts)


class Result:
    """Each table is made when it is first asked for."""

    def __init__(self, source: Source, given: Mapping[str, Rows], as_of: date | None, settings: Mapping[str, str]):
        opened, files, stand_ins = ExitStack(), dict[str, list[File]](), dict[str, Foreign]()
        weakref.finalize(self, opened.close)
        folder = Path(opened.enter_context(tempfile.TemporaryDirectory()))
        self._db, self._given = opened.enter_context(duckdb.connect()), [name for name in given if "." not in name]
        for name, rows in given.items():
            path = folder / f"{name}.csv"
            path.write_text(_as_text(rows, None if "." in name else source.table(name)), encoding="utf-8")
            if "." in name:
                stand_ins[name] = Foreign(f"read_csv({literal(path)}, header = true)", "")
            else:
                files[name] = [File.at(path)]
        relaxed = replace(source, tables=[_relaxed(table) for table in source.tables])
        self._build = opened.enter_context(scratch_build(relaxed, Delivery(files, []), settings, as_of))
        self._build.runtime = replace(self._build.runtime, stand_ins=stand_ins)
        for name in self._given:
            if columns := self._build.ensure(self._build.plan.steps[f"read.{name}"]).file.get("unknown_columns"):
                known = (column.header or column.name for column in source.table(name).file_columns)
                raise UsageError(f"Table '{name}' has no column '{columns[0]}'; {suggest(columns[0], known)}")

    def kept(self, table: str) -> list[Row]:
        """The rows that pass, typed and corrected, with `_row`."""
        return self._rows(self._step("judge", table), "kept", "* EXCLUDE (_batch, _file, _sheet)", "ORDER BY _row")

    def quarantined(self, table: str) -> list[Row]:
        """As they were given, with `_row`, `_rule` and `_reason`."""
        columns = "COLUMNS(lambda c: c[1] <> '_' OR c IN ('_row', '_rule', '_reason'))"
        return self._rows(self._step("judge", table), "quarantine", columns, "ORDER BY _row")

    def derived(self, table: str) -> list[Row]:
        return self._rows(self._step("derive", table), "derived", "*", "ORDER BY ALL")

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
        build = self._build
        found = (holds_of(step, build.ensure(step), build.settings) for step in build.plan.steps.values())
        return [hold.sentence for holds in found for hold in holds]

    def _step(self, kind: str, table: str) -> Step:
        steps = {step.subject.name: step for step in self._build.plan.of_kind(kind)}
        if table not in steps:
            raise UsageError(f"There is no such table '{table}'; {suggest(table, steps)}")
        return steps[table]

    def _rows(self, step: Step, role: Role, columns: str, order: str = "") -> list[Row]:
        manifest = self._build.ensure(step)
        if not manifest.sound:
            raise DeclarationError(next(holds_of(step, manifest, self._build.settings)).sentence)
        return records(self._db, f"SELECT {columns} FROM {parquet(self._build.path(step.output(role).name))} {order}")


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
