"""Takes one chunk of a delivery through routing, patient numbers and its unit, and loses no row on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.engine.steps.rehearsal import scratch_build
from pipeline.errors import DeliveryError, StepError
from pipeline.model.declaration.feeds import Delivery
from pipeline.model.declaration.source import Source
from pipeline.sources.signals.code_folder import CodeFolder
from pipeline.sources.signals.frames import as_encoded_text, as_text, by_name, trace, with_numbers
from pipeline.sources.signals.patient_ids import PatientIds, own_numbers
from pipeline.sources.signals.raw_rows import Rows, feeds_of, repeated
from pipeline.sources.signals.units import demand_unit, prompt_for_unit, run_unit
from pipeline.store.disk.scratch import scratch_folder

BOOKKEEPING = ("_origin_file", "_origin_row", "_fate", "_line", "_row")
"""Columns that an intake may add to a chunk, and that no unit sees."""


@dataclass(frozen=True)
class Route:
    """The rows of a chunk that go by one name."""

    delivered: str
    name: str
    frame: pd.DataFrame
    siblings: Sequence[str] = ()
    """Other names that the same rows go by, when the call lists several and the data names none."""
    named_by_call: bool = False


@dataclass
class Prepared:
    route: Route
    unit: Path | None
    rows: list[Rows] = field(default_factory=list)


@dataclass
class Preparation:
    code: CodeFolder
    source: Source
    ids: PatientIds
    interactive: bool = False
    from_text: bool = False

    def routes(self, frame: pd.DataFrame, names: Sequence[str] = ()) -> list[Route]:
        """Demographic ones first, since they number the patients."""
        if "pid" not in frame or not frame.columns.is_unique:
            raise DeliveryError("The data needs a column pid, with the patient's id, and no column name twice.")
        if "_origin_row" not in frame:
            frame = frame.assign(_row=np.arange(1, len(frame) + 1))
        if "signal" in frame:
            named = by_name(frame["signal"]).items()
            routes = [Route(name, self.code.resolve(name), frame.take(rows)) for name, rows in named]
        else:
            listed = {name: self.code.named(name) for name in names} if len(frame) else {}
            routes = [Route(given, name, frame, list(listed.values()), True) for given, name in listed.items()]
        return sorted(routes, key=lambda route: (not self.code.is_demographic(route.name), route.name, route.delivered))

    def prepare(self, route: Route, chunk: int) -> Prepared:
        ids = route.frame["pid"]
        if self.code.is_demographic(route.name):
            self.ids.register(ids)
        numbers = self.ids.numbers(ids, route.name if route.name in self.code.signals else "the rows")
        book = {
            name if name in ("_line", "_row") else name[1:]: (pa.array if name == "_row" else as_text)(
                route.frame[name]
            )
            for name in BOOKKEEPING
            if name in route.frame
        }
        book["pid"] = numbers
        if self.ids.renumbered or numbers.null_count:
            book["source_id"] = as_text(ids)
        data = route.frame.drop(columns=list(BOOKKEEPING), errors="ignore").assign(signal=route.name)
        signal, unit = self.code.signals.get(route.name), self.code.unit_of(route.name)
        if signal and set(signal.channels) <= set(data):
            as_it_is = self._signal_rows(route.name, data, pa.table(book))
            # ETL_Infra runs the unit on a frame without a signal column, and existing units count on that.
            expects_unit = route.named_by_call and not self.from_text
            if not unit or (not expects_unit and self._is_valid(as_it_is)):
                return Prepared(route, None, [as_it_is])
        elif not signal and not unit and not route.named_by_call:
            return Prepared(route, None, [self._set_aside(route.name, data, pa.table(book), "unknown_signal")])
        return self._through_unit(route, data, pa.table(book), chunk)

    def _through_unit(self, route: Route, data: pd.DataFrame, book: pa.Table, chunk: int) -> Prepared:
        rows = []
        if book["pid"].null_count:
            known = book["pid"].is_valid().to_numpy()
            rows.append(self._set_aside(route.name, data[~known], book.filter(~known), "unknown_patient"))
            data, book = data[known], book.filter(known)
        data = (with_numbers(data) if self.from_text else data).assign(pid=book["pid"].to_numpy())
        if self.code.has_a_map:
            data = data.assign(original_signal_source=route.delivered)
        if self.interactive and not self.code.unit_of(route.name):
            prompt_for_unit(self.code, route.name, data, chunk)
        unit = self.code.unit_of(route.name) or demand_unit(self.code, route.name, data)
        if not len(data):
            return Prepared(route, unit, rows)

        result = run_unit(self.code, unit, route.name, data, chunk)
        origins = trace(data, result)
        made = self._by_signal(route, result)
        used = np.zeros(len(data), bool)
        for name, positions in made.items():
            signal, frame, came_from = self.code.signals.get(name), result.iloc[positions], origins[positions]
            if absent := [channel for channel in (signal.channels if signal else ()) if channel not in frame]:
                raise StepError(f"The unit {unit} left {name} without {', '.join(absent)} on chunk {chunk}.")
            added = (came_from < 0) | used[came_from] | pd.Index(came_from).duplicated()
            used[came_from[came_from >= 0]] = True
            its = book.take(pa.array(came_from, mask=came_from < 0))
            its = its.drop_columns("pid").append_column("pid", own_numbers(frame["pid"]))
            if added.any():
                its = _with_fate(its, pc.if_else(added, "added", None))
            rows.append(
                self._signal_rows(name, frame, its) if signal else self._set_aside(name, frame, its, "unknown_signal")
            )
        if not used.all():
            rows.append(self._set_aside(route.name, data[~used], book.filter(~used), "dropped"))
        return Prepared(route, unit, rows)

    def _by_signal(self, route: Route, result: pd.DataFrame) -> dict[str, np.ndarray]:
        """A unit that makes all the listed signals each time is taken at its word once for each."""
        if "signal" not in result:
            return {route.name: np.arange(len(result))}
        made: dict[str, list[np.ndarray]] = {}
        for delivered, positions in by_name(result["signal"]).items():
            made.setdefault(self.code.named(delivered), []).append(positions)
        first = min(route.siblings, default=route.name)
        return {
            name: np.concatenate(made[name])
            for name in sorted(made)
            if name == route.name or (name not in route.siblings and route.name == first)
        }

    def _signal_rows(self, name: str, frame: pd.DataFrame, book: pa.Table) -> Rows:
        signal = self.code.signals[name]
        channels = {held: as_encoded_text(frame[delivered]) for delivered, held in signal.channels.items()}
        return Rows(signal.table, name, _as_columns(name, book) | channels)

    def _set_aside(self, name: str, frame: pd.DataFrame, book: pa.Table, fate: str) -> Rows:
        """Rows that never took a signal's shape are kept whole, as JSON."""
        content = frame.drop(columns=["pid", "signal", "original_signal_source"], errors="ignore")
        lines = content.to_json(orient="records", lines=True, date_format="iso", default_handler=str).splitlines()
        columns = _as_columns(name, _with_fate(book, pa.repeat(fate, len(frame))))
        table = "demographics" if self.code.is_demographic(name) else "events"
        return Rows(
            table, name, columns | {"as_delivered": pa.array(lines if len(content.columns) else ["{}"] * len(frame))}
        )

    def _is_valid(self, rows: Rows) -> bool:
        """Says whether the rows pass the very rules that will judge them.

        An unknown patient is nothing that a unit could mend.
        """
        source = replace(self.source, derived=[])
        delivery = Delivery({}, [], feeds_of(source.tables, [rows], "trial", "", ""))
        with scratch_folder(self.ids.home) as scratch:
            build = scratch_build(scratch, source, delivery, {})
            try:
                facts = build.ensure(build.plan.steps[f"judge.{rows.table}"]).judged
            except DeliveryError:
                return False
        faults = [rule for rule, found in facts["rules"].items() if "quarantine" in found["actions"]]
        return set(faults) <= {"unknown_patient", "malformed_row"} and not any(facts["tests"].values())


def _with_fate(book: pa.Table, fate: pa.Array) -> pa.Table:
    if "fate" in book.column_names:
        fate, book = pc.coalesce(book["fate"], fate), book.drop_columns("fate")
    return book.append_column("fate", fate)


def _as_columns(name: str, book: pa.Table) -> dict[str, pa.Array]:
    columns = {column: book[column].combine_chunks() for column in book.column_names}
    return columns | {"signal": repeated(name, len(book))}
