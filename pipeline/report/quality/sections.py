"""Who has reported, and the rows to correct: by period for a table that has periods, and else by as-of date."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise
from typing import Any

from pipeline.assessment.senders import rank_of_share, silent_senders
from pipeline.engine.database import Row
from pipeline.model.declaration.tables import Table
from pipeline.report.open_rows import OpenRows, Selection
from pipeline.report.quality.charts import RULE_COLOURS, STATUS_COLOURS, stacked_shares
from pipeline.sqltext import literal
from pipeline.store.lake.published import Edition
from pipeline.store.tables.sql import union_of
from pipeline.store.views.open_findings import faults_of
from pipeline.store.views.reporting import LONGEST_GAP, reporting_of
from pipeline.store.views.sent_again import outdated_rows, sent_by

PERIODS_SHOWN = 12
DAYS_SHOWN = 60
_AS_WRITTEN = {"monthly": "%b %Y", "yearly": "%Y"}


@dataclass
class Slot:
    """A period or an as-of date."""

    day: date
    label: str
    period: str = ""
    rows: int = 0
    flagged: Counter[str] = field(default_factory=Counter)
    """By rule. A row counts once: under an urgent rule, the one that quarantines it, or the first by name."""
    statuses: Counter[str] = field(default_factory=Counter)
    """Of the reports that are due."""


@dataclass
class Sender:
    table: str
    name: str
    key: str
    """What selects its findings."""
    rows: int = 0
    flagged: int = 0
    reports: dict[date, Row] = field(default_factory=dict)
    silent_since: str = ""

    def having(self, status: str) -> int:
        return sum(report["status"] == status for report in self.reports.values())


@dataclass
class Section:
    tables: list[str]
    by_period: bool
    slots: list[Slot]
    senders: list[Sender]
    rows: int
    """All that readers see or that is quarantined."""
    flagged: int
    quarantined: int
    """The rows with an open finding, and those of them that are in quarantine."""
    rules: list[Row]
    """The same by rule, the urgent ones first. A row can be under several."""

    def __post_init__(self) -> None:
        self.selection = Selection(",".join(self.tables))
        self.statuses = sum((slot.statuses for slot in self.slots), Counter[str]())
        totals = sum((slot.flagged for slot in self.slots), Counter[str]())
        self.charted_rules = [rule for rule, _ in sorted(totals.items(), key=lambda each: (-each[1], each[0]))]
        self.colours = dict(zip(self.charted_rules, RULE_COLOURS[:-1], strict=False))
        reporting = (sender for sender in self.senders if sender.reports)
        self.grid = sorted(reporting, key=lambda s: (-s.having("missing"), -s.having("late"), s.name))
        flagged = (sender for sender in self.senders if sender.flagged)
        self.ranking = sorted(flagged, key=lambda s: (-rank_of_share(s.flagged, s.rows), -s.flagged, s.name))

    def problem_chart(self) -> str:
        slots = [slot for slot in self.slots if slot.rows or slot.statuses]
        shares = {colour: [0.0] * len(slots) for colour in RULE_COLOURS}
        for at, slot in enumerate(slots):
            for rule, rows in slot.flagged.items():
                shares[self.colours.get(rule, RULE_COLOURS[-1])][at] += rows / max(slot.rows, slot.flagged.total())
        return stacked_shares([slot.day for slot in slots], [slot.label for slot in slots], shares)

    def reporting_chart(self) -> str:
        due = [slot for slot in self.slots if slot.statuses]
        shares = {c: [s.statuses[status] / s.statuses.total() for s in due] for status, c in STATUS_COLOURS.items()}
        return stacked_shares([slot.day for slot in due], [slot.label for slot in due], shares)


def sections_of(open_rows: OpenRows, published: Sequence[Edition]) -> Iterator[Section]:
    gathering, undated, has_periods = _Gathering(open_rows, published), list[Table](), False
    for table in (table for table in open_rows.view.source.tables if table.sender or not open_rows.senders):
        if section := gathering.by_period(table):
            has_periods = True
            yield section
        else:
            undated.append(table)
    if undated and (section := gathering.by_date(undated)) and (section.flagged or not has_periods):
        yield section


class _Gathering:
    def __init__(self, open_rows: OpenRows, published: Sequence[Edition]) -> None:
        self._open, self._view, self._published = open_rows, open_rows.view, published
        self._today = date.fromisoformat(max(edition.as_of for edition in published))

    def by_period(self, table: Table) -> Section | None:
        scans = [
            reporting_of(stack, [e for e in self._published if e.scope == stack.editions[-1].scope], table.name)
            for stack in self._open.stacks
        ]
        if not (table.period and all(scans)):
            return None
        reports = self._view.rows(f"""
            SELECT *, upper(coalesce(sender, '')) AS whose, kept + quarantined AS rows
            FROM {union_of(list(map(str, scans)))} WHERE {self._open.is_own_sender} ORDER BY period_start""")
        slots, senders = self._latest_periods(table, reports), dict[str, Sender]()
        for report in reports:
            sender = senders.setdefault(report["whose"], self._sender(table, report["sender"]))
            sender.rows += report["rows"]
            if slot := slots.get(report["period_start"]):
                slot.rows += report["rows"]
                if report["status"] != "unlisted":
                    sender.reports[slot.day] = report
                    slot.statuses.update([report["status"]] if report["due"] < self._today else [])
        for day, rule, rows in self._by_first_rule(self._open.selected(Selection(table.name)), "period_start"):
            if day in slots:
                slots[day].flagged[rule] += rows
        # A row that lacks its period or its sender is in no report.
        unplaced = self._open.selected(Selection(table.name, quarantined="yes"))
        unplaced = f"(FROM {unplaced} WHERE period IS NULL OR (sender IS NULL AND {literal(bool(table.sender))}))"
        for each in self._view.rows(f"SELECT DISTINCT whose, sender, _batch, _row FROM {unplaced}"):
            senders.setdefault(each["whose"], self._sender(table, each["sender"])).rows += 1
        rows = sum(sender.rows for sender in senders.values())
        return self._section([table], [*slots.values()], self._with_flagged(table, senders), rows, by_period=True)

    def _latest_periods(self, table: Table, reports: Sequence[Row]) -> dict[date, Slot]:
        periods = {report["period_start"]: report["period"] for report in reports}
        days = sorted(day for day in periods if day <= self._today)[-PERIODS_SHOWN:]
        began = max((day for before, day in pairwise(days) if (day - before).days > LONGEST_GAP), default=date.min)
        written = _AS_WRITTEN.get(table.period_type, "")
        return {day: Slot(day, day.strftime(written) or periods[day], periods[day]) for day in days if day >= began}

    def by_date(self, tables: Sequence[Table]) -> Section:
        """The dates show each delivery as it was judged, whatever has been sent again since."""
        stored = [edition for edition in self._published if not edition.pruned]
        days = sorted({edition.as_of for edition in stored})[-DAYS_SHOWN:]
        recent = self._view.stack_of([edition for edition in stored if edition.as_of in days])
        slots = {day: Slot(date.fromisoformat(day), day) for day in days}
        of_batch = {edition.batch: slots[edition.as_of] for edition in recent.editions}
        seen = {edition.batch for stack in self._open.stacks for edition in stack.editions}
        senders, rows = list[Sender](), 0
        for table in tables:
            sent, current = self._sent(table, stored), Counter[str]()
            for each in sent:
                current[each["whose"]] += each["rows"] * (each["batch"] in seen)
                if each["batch"] in of_batch:
                    of_batch[each["batch"]].rows += each["rows"]
            current -= self._outdated(table)
            rows += current.total()
            if recent.count(f"findings.{table.name}"):
                faults = f"(FROM {faults_of(recent, table.name)} WHERE {self._open.is_own_sender})"
                for batch, rule, flagged in self._by_first_rule(faults, "_batch"):
                    of_batch[batch].flagged[rule] += flagged
            if table.sender:
                senders += self._senders_of(table, sent, current, stored)
        return self._section(tables, [slot for slot in slots.values() if slot.rows], senders, rows, by_period=False)

    def _sent(self, table: Table, editions: Sequence[Edition]) -> list[Row]:
        """How many `rows` each `batch` had of each `sender`, without those that are excluded."""
        if table.sender and (counts := self._view.stack_of(editions).rows(f"senders.{table.name}")):
            return self._view.rows(f"""
                SELECT batch, upper(coalesce(sender, '')) AS whose, sender, kept + quarantined AS rows
                FROM {counts} WHERE {self._open.is_own_sender}""")
        lines = ((e.batch, line) for e in editions for line in e.ledger if line["table"] == table.name)
        every = [{"batch": b, "whose": "", "sender": None, "rows": n["kept"] + n["quarantined"]} for b, n in lines]
        return [] if self._open.senders else every

    def _outdated(self, table: Table) -> Counter[str]:
        """Counts each sender's rows that came again, so that a record counts once however often it was sent."""
        counts = Counter[str]()
        for stack in (stack for stack in self._open.stacks if len(stack.editions) > 1):
            rows = f"{outdated_rows(stack, table.name)} LEFT JOIN {sent_by(stack, table.name)} USING (_batch, _row)"
            query = f"""SELECT upper(coalesce(sender, '')) AS whose, count(*) AS rows FROM {rows}
                        WHERE {self._open.is_own_sender} GROUP BY whose"""
            counts.update({each["whose"]: each["rows"] for each in self._view.rows(query)})
        return counts

    def _senders_of(
        self, table: Table, sent: Sequence[Row], current: Counter[str], stored: Sequence[Edition]
    ) -> list[Sender]:
        senders = dict[str, Sender]()
        for each in sent:
            if each["whose"] not in senders:
                senders[each["whose"]] = self._sender(table, each["sender"])
                senders[each["whose"]].rows = current[each["whose"]]
        for whose, day in silent_senders(sent, stored).items():
            senders[whose].silent_since = day
        return self._with_flagged(table, senders)

    def _sender(self, table: Table, sender: str | None) -> Sender:
        if not table.sender:
            return Sender(table.name, table.name, "")
        name, key = self._open.name_of_sender(table.name, sender), self._open.key_of_sender(table.name, sender)
        return Sender(table.name, name, key)

    def _with_flagged(self, table: Table, senders: dict[str, Sender]) -> list[Sender]:
        for each in self._open.counted(Selection(table.name), "whose", "min(sender) AS sender"):
            senders.setdefault(each["whose"], self._sender(table, each["sender"])).flagged = each["rows"]
        return list(senders.values())

    def _by_first_rule(self, findings: str, by: str) -> list[tuple[Any, str, int]]:
        first = "row_number() OVER (PARTITION BY _batch, _row ORDER BY NOT is_urgent, NOT is_reason, rule) = 1"
        query = f"SELECT {by}, rule, count(*) FROM (FROM {findings} QUALIFY {first}) GROUP BY ALL"
        return self._view.db.execute(query).fetchall()

    def _section(
        self, tables: Sequence[Table], slots: list[Slot], senders: list[Sender], rows: int, *, by_period: bool
    ) -> Section:
        names = [table.name for table in tables]
        (total,) = self._open.counted(selection := Selection(",".join(names)))
        more = "mode(message ORDER BY message) AS says, count(DISTINCT message) AS sentences"
        rules = self._open.counted(selection, "rule, is_urgent", f"{more}, list(DISTINCT table_name) AS tables")
        for rule in rules:
            rule["says"] = rule["says"].rstrip(".") + (", and the like" if rule["sentences"] > 1 else "")
        rules.sort(key=lambda rule: not rule["is_urgent"])
        return Section(names, by_period, slots, senders, rows, total["rows"], total["quarantined"], rules)
