"""What needs a person, as the first page and the page of quality both list it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pipeline.assessment import Assessment
from pipeline.assessment.actions import batch_address
from pipeline.assessment.drift import DRIFT
from pipeline.messages import text
from pipeline.model.facts.problems import Severity
from pipeline.report.quality.sections import Section

KINDS = (
    "urgent",
    "batch",
    "ignored",
    "refused",
    "overdue",
    "stale",
    "held",
    "missing",
    "silent",
    "drift",
    "rows",
    "reviews",
    "due",
)
"""The most urgent first."""
_GRAVE = KINDS[:4]
_UNUSUAL = (*DRIFT, "few_kept", "outlier", "fewer", "new_sender", "no_rows")
BATCHES_NAMED = 5
WARNINGS_NAMED = 3


class Need(NamedTuple):
    kind: str
    source: str
    sentence: str
    address: str = ""
    """Of the console's page that deals with it."""

    @property
    def is_grave(self) -> bool:
        return self.kind in _GRAVE


def most_urgent_first(needs: Iterable[Need]) -> list[Need]:
    return sorted(needs, key=lambda need: KINDS.index(need.kind))


def needs_in_section(source: str, section: Section, *, is_a_sender: bool) -> Iterator[Need]:
    """Yields what a section's tables need. With `is_a_sender`, the section has only the reader's own rows."""
    for rule in (rule for rule in section.rules if rule["is_urgent"]):
        address = replace(section.selection, rule=rule["rule"], urgent="yes").address(source)
        yield Need("urgent", source, text("need", "urgent", figures=rule), address)
    table, page = section.tables[0], f"/source/{source}"
    for status in ("missing", "held"):
        if behind := [sender for sender in section.grid if sender.having(status)]:
            days = {day for sender in behind for day, report in sender.reports.items() if report["status"] == status}
            figures = {
                "reports": sum(sender.having(status) for sender in behind),
                "table": table,
                "senders": [sender.name for sender in behind],
                "periods": [slot.label for slot in section.slots if slot.day in days],
            }
            yield Need(status, source, text("need", f"own_{status}" if is_a_sender else status, figures=figures), page)
    if silent := [{"name": s.name, "day": s.silent_since} for s in section.senders if s.silent_since]:
        yield Need("silent", source, text("need", "silent", figures={"senders": silent}), page)
    if section.flagged:
        figures = {"rows": section.flagged, "quarantined": section.quarantined}
        said = text("need", "rows" if section.tables[1:] else "rows_of_a_table", figures=figures | {"table": table})
        yield Need("rows", source, said, section.selection.address(source))
    for report in (report for sender in section.grid if is_a_sender for report in sender.reports.values()):
        if report["status"] == "not_due":
            period = next(slot.label for slot in section.slots if slot.day == report["period_start"])
            figures = {"table": table, "period": period, "due": str(report["due"])}
            yield Need("due", source, text("need", "due", figures=figures), "/upload")


def needs_in_latest_batch(assessment: Assessment) -> Iterator[Need]:
    """A batch that is published can still have been refused row by row, or be unlike those before it."""
    batch = assessment.batch
    problems = [problem for problem in assessment.problems if problem.code in _UNUSUAL]
    for kind, is_grave in (("refused", True), ("drift", False)):
        if said := [p.said(to_a_steward=True) for p in problems if (p.severity >= Severity.GRAVE) == is_grave]:
            what = " ".join(said[:WARNINGS_NAMED])
            if more := len(said[WARNINGS_NAMED:]):
                what += " " + text("item", "more_of_a_kind", figures={"more": more})
            yield Need(kind, batch.source, f"Batch {batch.name}: {what}", batch_address(batch.source, batch.name))


def needs_in_batches(source: str, batches: Sequence[Assessment]) -> Iterator[Need]:
    blocked = [each for each in reversed(batches) if each.needs_a_person]
    for each in blocked[:BATCHES_NAMED]:
        reasons = (problem.said(to_a_steward=True) for problem in each.reasons[:2])
        said = " ".join([f"Batch {each.batch.name}:", each.headline, *reasons, each.for_readers]).strip()
        yield Need("batch", source, said, batch_address(source, each.batch.name))
    if more := len(blocked[BATCHES_NAMED:]):
        yield Need("batch", source, text("need", "more_batches", figures={"more": more}), f"/source/{source}/batches")
    if reviews := sum(each.open_reviews for each in batches):
        yield Need("reviews", source, text("need", "reviews", figures={"reviews": reviews}), "/reviews")
