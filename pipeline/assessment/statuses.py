"""Assessments as `healthpipe status --json` lists them."""

from typing import Literal, TypedDict

from pipeline.assessment import Assessment, Assessor
from pipeline.batches.arrival.inbox import NotRun
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import State, list_batches
from pipeline.store.lake.freshness import overdue

_SEEN = {"this_run": "yes", "earlier_run": "an earlier run"}


class Status(TypedDict):
    source: str
    batch: str
    as_of: str
    arrived: str
    status: State | Literal["waiting", "ignored"]
    label: str
    readers_see: str
    rows_in: int
    quarantined: int
    open_reviews: int
    why: list[str]
    stale: str | None


def assessments_of(home: Home, source: str) -> list[Assessment]:
    assessor = Assessor(home, source)
    return [assessor.of(assessor.with_tables_to_show(batch)) for batch in list_batches(home, source)]


def batch_statuses(home: Home) -> list[Status]:
    stale = {source: overdue(home, source) for source in home.stored_sources()}
    return [status_of(each, late) for source, late in stale.items() for each in assessments_of(home, source)]


def status_of(assessment: Assessment, stale: str | None = None) -> Status:
    batch = assessment.batch
    return Status(
        source=batch.source,
        batch=batch.name,
        as_of=batch.as_of,
        arrived=batch.arrived,
        status=assessment.state,
        label=assessment.label,
        readers_see=_SEEN.get(assessment.readers, "no"),
        rows_in=sum(line["rows_in"] for line in assessment.ledger),
        quarantined=assessment.quarantined(),
        open_reviews=assessment.open_reviews,
        why=assessment.why,
        stale=stale if assessment.readers in _SEEN else None,
    )


def status_of_no_batch(entry: NotRun) -> Status:
    return Status(
        source=entry.source,
        batch=entry.name,
        as_of="",
        arrived="",
        status="ignored" if entry.is_ignored else "waiting",
        label="ignored" if entry.is_ignored else "waiting",
        readers_see="no",
        rows_in=0,
        quarantined=0,
        open_reviews=0,
        why=[entry.sentence],
        stale=None,
    )


def status_of_failed_fetch(source: str, problem: str) -> Status:
    blank = status_of_no_batch(NotRun(source, "", "", is_ignored=False))
    return {**blank, "status": State.FAILED, "label": "fetch failed", "why": [problem]}
