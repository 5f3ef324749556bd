"""Who has reported, and the rows with a problem: by period for a table that has periods, and else by as-of date."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise

from pipeline.batches.view import BatchView
from pipeline.engine.database import Row
from pipeline.model.tables import Table
from pipeline.report.batch_report import sender_names, surely_flagged
from pipeline.report.quality.charts import RULE_COLOURS, STATUS_COLOURS, stacked_shares
from pipeline.sqltext import fill, literal, with_column
from pipeline.store.published import Edition, shown
from pipeline.store.reporting import LONGEST_GAP, reporting_of
from pipeline.store.scans import Scans
from pipeline.store.sender_names import SenderNames
from pipeline.store.stack import Stack, union_of
from pipeline.store.standing import IS_A_FAULT, findings_of, open_findings

PERIODS_SHOWN = 12
DAYS_SHOWN = 60
_AS_WRITTEN = {"monthly": "%b %Y", "yearly": "%Y"}


@dataclass
class Slot:
    """A period or an as-of date."""

    day: date
    label: str
    rows: int = 0
    flagged: Counter[str] = field(default_factory=Counter)
    """By rule. A row counts once: under an urgent rule, the one that holds it back, or the first by name."""
    statuses: Counter[str] = field(default_factory=Counter)
    """Of the reports that are due."""


@dataclass
class Sender:
    name: str
    rows: int = 0
    flagged: int = 0
    reports: dict[date, Row] = field(default_factory=dict)

    def having(self, status: str) -> int:
        return sum(report["status"] == status for report in self.reports.values())


@dataclass
class Section:
    tables: list[str]
    by_period: bool
    slots: list[Slot]
    senders: list[Sender]
    rules: list[Row]
    """Each with `rule`, `says` and `rows`, of the findings that are open now."""
    open: list[Row]
    """Likewise, whatever their period."""
    to_correct: list[str]
    """The senders that have any, as they are written. These are not masked."""

    def __post_init__(self) -> None:
        self.statuses = sum((slot.statuses for slot in self.slots), Counter[str]())
        totals = sum((slot.flagged for slot in self.slots), Counter[str]())
        named = [rule for rule, _ in sorted(totals.items(), key=lambda each: (-each[1], each[0]))]
        self.colours = dict(zip(named, RULE_COLOURS[:-1], strict=False))
        self.has_other_rules = len(named) > len(self.colours)
        self.grid = sorted(self.senders, key=lambda s: (-s.having("missing"), -s.having("late"), s.name))
        self.behind = [sender for sender in self.grid if sender.having("missing")]
        flagged = (sender for sender in self.senders if sender.flagged)
        self.ranking = sorted(flagged, key=lambda s: (-surely_flagged(s.flagged, s.rows), s.name))
        self.problem_chart = self._problem_chart(named) if totals else None
        self.reporting_chart = self._reporting_chart() if self.statuses else None

    def _problem_chart(self, rules: Sequence[str]) -> str:
        slots = [slot for slot in self.slots if slot.rows or slot.statuses]
        shares = {colour: [0.0] * len(slots) for colour in RULE_COLOURS}
        for at, slot in enumerate(slots):
            for rule in rules:
                shares[self.colours.get(rule, RULE_COLOURS[-1])][at] += slot.flagged[rule] / max(slot.rows, 1)
        return stacked_shares([slot.day for slot in slots], [slot.label for slot in slots], shares)

    def _reporting_chart(self) -> str:
        due = [slot for slot in self.slots if slot.statuses]
        shares = {c: [s.statuses[status] / s.statuses.total() for s in due] for status, c in STATUS_COLOURS.items()}
        return stacked_shares([slot.day for slot in due], [slot.label for slot in due], shares)


def sections_of(view: BatchView, published: Sequence[Edition], senders: Sequence[str]) -> Iterator[Section]:
    gathering, undated, has_periods = _Gathering(view, published, senders), list[Table](), False
    for table in (table for table in view.source.tables if table.sender or not senders):
        if section := gathering.by_period(table):
            has_periods = True
            yield section
        else:
            undated.append(table)
    if undated and (section := gathering.by_date(undated)) and (section.open or not has_periods):
        yield section


class _Gathering:
    def __init__(self, view: BatchView, published: Sequence[Edition], senders: Sequence[str]) -> None:
        self._view, self._published, self._senders = view, published, senders
        self._scans = Scans(view.home, view.source.name, shown(published))
        self._today = date.fromisoformat(max(edition.as_of for edition in published))

    def by_period(self, table: Table) -> Section | None:
        scans = [
            reporting_of(stack, [e for e in self._published if e.scope == scope], table.name)
            for scope, stack in self._scans.stacks.items()
        ]
        if not (table.period and all(scans)):
            return None
        reports = self._view.rows(f"""
            SELECT *, upper(coalesce(sender, '')) AS whose,
                   dense_rank() OVER (ORDER BY period_start DESC) AS age
            FROM {union_of(list(map(str, scans)))} WHERE period_start <= {literal(self._today)} AND {self._own(table)}
            QUALIFY age <= {PERIODS_SHOWN} ORDER BY period_start""")
        gaps = pairwise(sorted({report["period_start"] for report in reports}))
        began = max((later for earlier, later in gaps if (later - earlier).days > LONGEST_GAP), default=date.min)
        reports = [report for report in reports if report["period_start"] >= began]
        name = self._naming(table)
        slots, senders = dict[date, Slot](), dict[str, Sender]()
        for report in reports:
            day, rows = report["period_start"], report["kept"] + report["quarantined"]
            if day not in slots:
                slots[day] = Slot(day, day.strftime(_AS_WRITTEN.get(table.period_type, "")) or report["period"])
            if report["whose"] not in senders:
                senders[report["whose"]] = Sender(name(report["sender"]) if table.sender else table.name)
            slots[day].rows += rows
            slots[day].statuses[report["status"]] += report["due"] < self._today
            senders[report["whose"]].rows += rows
            senders[report["whose"]].reports[day] = report
        found, counted = self._open(table), []
        for each in found:
            sender = senders.get(each["whose"])
            if sender and each["period_start"] in sender.reports:
                slots[each["period_start"]].flagged[each["rule"]] += each["rows"]
                sender.flagged += each["rows"]
                counted.append(each)
        for slot in slots.values():
            slot.statuses = +slot.statuses
        rules = _by_rule(counted), _by_rule(found)
        return Section([table.name], True, [*slots.values()], [*senders.values()], *rules, _having(found, [table]))

    def by_date(self, tables: Sequence[Table]) -> Section:
        """The dates show each delivery as it was judged. The rules and senders are those of what is open now."""
        stored = [edition for edition in self._published if not edition.pruned]
        days = sorted({edition.as_of for edition in stored})[-DAYS_SHOWN:]
        recent = Stack(self._view.home, self._view.source.name, [e for e in stored if e.as_of in days])
        slots = {day: Slot(date.fromisoformat(day), day) for day in days}
        of_batch = {edition.batch: slots[edition.as_of] for edition in recent.editions}
        found, senders = list[Row](), list[Sender]()
        for table in tables:
            for batch, rows in self._rows_by_batch(recent, table):
                of_batch[batch].rows += rows
            if recent.count(f"findings.{table.name}"):
                faults = f"(SELECT *, NULL AS period_start FROM {findings_of(recent, table.name)} WHERE {IS_A_FAULT})"
                for each in self._flagged(table, faults, "_batch"):
                    of_batch[each["_batch"]].flagged[each["rule"]] += each["rows"]
            found += (own := self._open(table))
            senders += self._senders_of(table, own) if table.sender else []
        names, having = [table.name for table in tables], [slot for slot in slots.values() if slot.rows]
        return Section(names, False, having, senders, _by_rule(found), _by_rule(found), _having(found, tables))

    def _rows_by_batch(self, stack: Stack, table: Table) -> list[tuple[str, int]]:
        if not self._senders:
            lines = ((e.batch, line) for e in stack.editions for line in e.ledger if line["table"] == table.name)
            return [(batch, line["kept"] + line["quarantined"]) for batch, line in lines]
        if not (counts := stack.rows(f"senders.{table.name}")):
            return []
        query = f"SELECT batch, sum(kept + quarantined)::BIGINT FROM {counts} WHERE {self._own(table)} GROUP BY 1"
        return self._view.db.execute(query).fetchall()

    def _senders_of(self, table: Table, found: Sequence[Row]) -> list[Sender]:
        counts = [rows for stack in self._scans.stacks.values() if (rows := stack.rows(f"senders.{table.name}"))]
        if not counts:
            return []
        sizes = self._view.db.execute(f"""
            SELECT upper(coalesce(sender, '')), min(sender), sum(kept + quarantined)::BIGINT
            FROM {union_of(counts)} WHERE {self._own(table)} GROUP BY 1""").fetchall()
        name, flagged = self._naming(table), Counter[str]()
        for each in found:
            flagged[each["whose"]] += each["rows"]
        return [Sender(name(sender), rows, flagged[whose]) for whose, sender, rows in sizes if rows]

    def _open(self, table: Table) -> list[Row]:
        stacks = (stack for stack in self._scans.stacks.values() if stack.count(f"findings.{table.name}"))
        scans = [open_findings(stack, table.name) for stack in stacks]
        return self._flagged(table, union_of(scans), "period_start, whose, sender") if scans else []

    def _flagged(self, table: Table, findings: str, by: str) -> list[Row]:
        """How many rows have a problem, leaving out what their senders cannot help."""
        leave_out = fill(table.feedback.leave_out, self._view.parameters, raw=False)
        self._view.show_tables(self._scans, leave_out)
        urgent = literal(["", *(f"{rule.id} {rule.part}" for rule in table.rules if rule.urgent)])
        return self._view.rows(f"""
            SELECT {by}, rule, {literal(table.name)} AS table_name, says, urgent, count(*) AS rows,
                   count(*) FILTER (is_held) AS held_back
            FROM (
                SELECT *, upper(coalesce(sender, '')) AS whose, message AS says,
                       coalesce(rule || ' ' || rule_part IN {urgent}, false) AS urgent,
                       bool_or(is_reason) OVER (PARTITION BY _batch, _row) AS is_held
                FROM {with_column(with_column(findings, "sender"), "rule_part")}
                WHERE {self._own(table)} AND ({leave_out}) IS NOT TRUE
                QUALIFY row_number() OVER (PARTITION BY _batch, _row ORDER BY NOT urgent, NOT is_reason, rule, says) = 1
            ) GROUP BY ALL""")

    def _own(self, table: Table) -> str:
        if not self._senders:
            return "true"
        listed = literal(list(self._senders))
        return f"upper(sender) IN (SELECT upper(unnest({listed})))" if table.period else f"sender IN {listed}"

    def _naming(self, table: Table) -> Callable[[str | None], str]:
        """An account that is limited to some senders knows their names."""
        names, called = SenderNames(self._view.home, table, self._published), sender_names(self._view, table)
        return lambda sender: called.get(sender or "") or (sender if sender and self._senders else names[sender])


def _having(found: Sequence[Row], tables: Sequence[Table]) -> list[str]:
    with_senders = {table.name for table in tables if table.sender}
    return sorted({each["sender"] or "" for each in found if each["table_name"] in with_senders})


def _by_rule(found: Sequence[Row]) -> list[Row]:
    """The urgent ones first, and then by their rows. Each has its commonest sentence."""
    alike = defaultdict(list)
    for each in found:
        alike[each["rule"], each["urgent"]].append(each)
    rules = []
    for (rule, urgent), own in sorted(alike.items()):
        sentences = Counter[str]()
        for each in sorted(own, key=lambda each: each["says"]):
            sentences[each["says"]] += each["rows"]
        counts = {count: sum(each[count] for each in own) for count in ("rows", "held_back")}
        says = sentences.most_common(1)[0][0].rstrip(".") + (", and the like" if len(sentences) > 1 else "")
        tables = sorted({each["table_name"] for each in own})
        rules.append({"tables": tables, "rule": rule, "urgent": urgent, "says": says, **counts})
    return sorted(rules, key=lambda each: (not each["urgent"], -each["rows"]))
