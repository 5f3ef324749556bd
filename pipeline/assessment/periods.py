"""Compares each sender's period with its own earlier periods, whichever batches brought them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from pipeline.assessment import Assessor
from pipeline.assessment.drift import Rows, changes_in
from pipeline.assessment.earlier import BATCHES_REMEMBERED, TableFacts
from pipeline.assessment.sender_labels import SenderLabels
from pipeline.assessment.senders import LEAST_FACTOR, usual_if_far
from pipeline.engine.database import Row, connect_in_memory, records
from pipeline.messages import text
from pipeline.model.columns.periods import length_of
from pipeline.model.columns.types import Integer
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.problems import Problem, Severity, warning
from pipeline.model.facts.steps import Measure
from pipeline.sqltext import literal, name
from pipeline.store.lake.batches import Batch, finished_steps
from pipeline.store.lake.published import Edition, edition_of, shown
from pipeline.store.tables.sql import union_of
from pipeline.store.tables.stack import Stack
from pipeline.store.views.reporting import LONGEST_GAP, grid_of, reports_in

MOST_PROBLEMS = 50
LATEST_PERIODS = 3
"""Of a batch with years of history, only the end is news."""


@dataclass
class Reports:
    """The batch among those that were published by its as-of date."""

    assessor: Assessor
    batch: Batch
    table: Table

    def __post_init__(self) -> None:
        home, batch = self.assessor.home, self.batch
        others = [e for e in self.assessor.editions if e.scope == batch.scope and e.batch != batch.name]
        earlier = [e for e in others if not e.withdrawn and (e.as_of, e.arrived) < (batch.as_of, batch.arrived)]
        own = edition_of(home, batch, finished_steps(home, batch))
        published = (e for e in self.assessor.editions if (e.batch, e.steps) == (batch.name, batch.steps))
        self._earlier, self._own = shown(earlier), next(published, None)
        self._since = max((edition.as_of for edition in earlier), default=None)
        self._grid = grid_of(home, batch.source, [*earlier, own], self.table.name)
        self._reports = reports_in(home, [*shown(earlier), own], self.table.name)

    def by_sender(self) -> dict[str, list[Row]]:
        """Returns the latest periods of each sender in the batch, as they stood then.

        `is_own` marks the batch's own.
        """
        own, total = literal(self.batch.name), self.batch.load_mode.rows_of_a_report
        query = f"""
            WITH reports AS (FROM {self._reports} WHERE period_start IS NOT NULL), last AS (
                SELECT _sender, max(period_start) AS last FROM reports WHERE batch = {own} GROUP BY 1
            )
            SELECT _sender, _period, bool_or(batch = {own}) AS is_own, {total} AS total,
                   (period_start + any_value({length_of("period_type")}))::DATE AS next_start,
                   arg_max_null(COLUMNS('^(spelling|rows_in|kept|quarantined|flagged|empty|measures)$'), _rank)
            FROM reports JOIN last USING (_sender) WHERE period_start <= last GROUP BY _sender, _period, period_start
            QUALIFY row_number() OVER (PARTITION BY _sender ORDER BY period_start DESC)
                <= {LATEST_PERIODS + BATCHES_REMEMBERED}
            ORDER BY _sender, period_start"""
        found = defaultdict(list)
        for report in self._rows(query) if self._reports else ():
            found[report["_sender"]].append(report)
        return found

    def problems(self, now: TableFacts, names: SenderLabels) -> list[Problem]:
        every = self.by_sender()
        found = [
            problem
            for reports in every.values()
            for at in range(max(len(reports) - LATEST_PERIODS, 1), len(reports))
            if reports[at]["is_own"]
            for problem in self._changes(now, names, reports[at], reports[:at][-BATCHES_REMEMBERED:])
        ]
        return [*self._silent(names), *self._far_off(names), *found[:MOST_PROBLEMS]]

    def fallen_figures(self, names: SenderLabels) -> Iterator[Problem]:
        """A report that came again, and has far fewer rows, or a far lower count, than readers had."""
        kept = self._own and self._own.kept_name(self.table.name)
        if not (
            self._own
            and kept
            and self._earlier
            and all(f"periods.{self.table.name}" in e.tables for e in self._earlier)
        ):
            return
        home, source, own = self.assessor.home, self.batch.source, literal(self.batch.name)
        counts = [column for column in self.table.measured if isinstance(self.table.column(column), Integer)]
        figures = ", ".join(["count(*)::HUGEINT AS _rows", *(f"sum({name(c)}) AS {name(c)}" for c in counts)])
        empty = ", ".join(["NULL AS _sender", *(f"NULL::BIGINT AS {name(column)}" for column in counts)])

        def totals(editions: Sequence[Edition]) -> str:
            rows = union_of([f"(SELECT {empty} WHERE false)", str(Stack(home, source, editions).current(kept))])
            return f"""(UNPIVOT (SELECT _sender, _period, {figures} FROM {rows} SEMI JOIN again USING (_sender, _period)
                        GROUP BY ALL) ON COLUMNS(* EXCLUDE (_sender, _period)) INTO NAME figure VALUE total)"""

        query = f"""
            WITH again AS (SELECT _sender, _period, spelling FROM {self._reports} WHERE batch = {own} AND kept > 0)
            SELECT spelling, _period, figure, was.total AS was, now.total AS now
            FROM {totals(self._earlier)} was JOIN {totals(shown([*self._earlier, self._own]))} now
            USING (_sender, _period, figure) JOIN again USING (_sender, _period)
            WHERE was.total > {LEAST_FACTOR} * now.total AND now.total >= 0
            QUALIFY row_number() OVER (PARTITION BY _sender, _period ORDER BY figure = '_rows', figure) = 1
            ORDER BY _period DESC, spelling LIMIT {MOST_PROBLEMS}"""
        for each in self._rows(query) if self._reports and self._earlier[-1].kept_name(self.table.name) == kept else ():
            whose = {"sender": self._name(names, each["spelling"]), "period": each["_period"]}
            form = "rows" if each["figure"] == "_rows" else "says"
            yield warning(
                "fewer", self.table.name, form=form, column=each["figure"], was=each["was"], now=each["now"], **whose
            )

    def _silent(self, names: SenderLabels) -> Iterator[Problem]:
        """Warns of each missing report once, in the first batch after it fell due."""
        is_news = f"due >= {literal(self._since)}::DATE" if self._since else "true"
        query = f"""
            SELECT sender, period, due FROM {self._grid}
            WHERE status = 'missing' AND {is_news} ORDER BY period_start DESC, sender LIMIT {MOST_PROBLEMS}"""
        for each in self._rows(query) if self._grid else ():
            sender = self._name(names, each["sender"])
            yield warning(
                "silent", self.table.name, form="period", sender=sender, period=each["period"], due=str(each["due"])
            )

    def _far_off(self, names: SenderLabels) -> Iterator[Problem]:
        """A mistyped year makes a report of its own, for a period that has not begun or is long before the others."""
        today = f"{literal(self.batch.as_of)}::DATE"
        query = f"""
            WITH reports AS (FROM {self._reports} WHERE period_start IS NOT NULL), gaps AS (
                SELECT period_start, lead(period_start) OVER (ORDER BY period_start) - period_start AS gap
                FROM (SELECT DISTINCT period_start FROM reports WHERE period_start <= {today})
            )
            SELECT spelling, _period, kept FROM reports WHERE batch = {literal(self.batch.name)} AND kept > 0 AND (
                period_start > {today} OR period_start <= (SELECT max(period_start) FROM gaps WHERE gap > {LONGEST_GAP})
            ) ORDER BY ALL LIMIT {MOST_PROBLEMS}"""
        for each in self._rows(query) if self._reports else ():
            whose = {"sender": self._name(names, each["spelling"]), "period": each["_period"]}
            yield warning("outlier", self.table.name, form="far_off", rows=each["kept"], **whose)

    def _changes(self, now: TableFacts, names: SenderLabels, report: Row, before: Sequence[Row]) -> Iterator[Problem]:
        table, mode = self.table.name, self.batch.load_mode
        whose = {"sender": self._name(names, report["spelling"]), "period": report["_period"]}
        is_over = report["next_start"] <= date.fromisoformat(self.batch.as_of)  # Until then it has fewer rows.
        sizes = mode.whole_reports([each["total"] for each in before])
        for usual in usual_if_far(report["total"], sizes, mode) if is_over else ():
            yield warning("outlier", table, form="period", rows=report["total"], usual=usual, **whose)
        subject = text("item", "of_a_report", figures={"table": table, **whose}) if self.table.sender else table
        for code, changes in changes_in(_as_rows(report, now), [_as_rows(each, now) for each in before]).items():
            for figures in changes:
                yield Problem(code, table, {**figures, "table": subject}, severity=Severity.WARNING)

    def _name(self, names: SenderLabels, sender: str | None) -> str:
        return names[sender] if self.table.sender else self.table.name

    def _rows(self, query: str) -> list[Row]:
        with connect_in_memory() as db:
            return records(db, query)


def _as_rows(report: Row, now: TableFacts) -> Rows:
    """A measure's label is shown as the batch's profile masked it."""
    known = now.judged["profile"]["measures"]
    measures = {
        each["label"]: known[each["label"]] | Measure(values=each["size"], log_quantiles=each["quantiles"])
        for each in report["measures"] or ()
        if each["label"] in known
    }
    return Rows(report["rows_in"], report["kept"], report["quarantined"], report["empty"] or {}, measures)
