"""What `healthpipe status` lists. Nothing here is slow to import."""

from typing import Literal, TypedDict

from pipeline.batches.inbox import NotRun
from pipeline.batches.states import current_state
from pipeline.store.batches import State, list_batches, stored_ledger
from pipeline.store.freshness import overdue
from pipeline.store.home import Home
from pipeline.store.published import read_published, shown


class Status(TypedDict):
    source: str
    batch: str
    as_of: str
    arrived: str
    status: State | Literal["waiting", "ignored"]
    readers_see: Literal["yes", "no", "an earlier run"]
    rows_in: int
    quarantined: int
    open_reviews: int
    why: list[str]
    stale: str | None


def batch_statuses(home: Home) -> list[Status]:
    return [status for source in home.stored_sources() for status in statuses_of(home, source)]


def status_of_no_batch(entry: NotRun) -> Status:
    return Status(
        source=entry.source,
        batch=entry.name,
        as_of="",
        arrived="",
        status="ignored" if entry.is_ignored else "waiting",
        readers_see="no",
        rows_in=0,
        quarantined=0,
        open_reviews=0,
        why=[entry.sentence],
        stale=None,
    )


def statuses_of(home: Home, source: str) -> list[Status]:
    editions = read_published(home, source)
    by_batch = {edition.batch: edition for edition in editions}
    current = {edition.batch: edition for edition in shown(editions)}
    stale = overdue(home, source)
    statuses = []
    for batch in list_batches(home, source):
        edition, seen = by_batch.get(batch.name), current.get(batch.name)
        ledger = edition.ledger if edition and edition.steps == batch.steps else stored_ledger(home, batch)
        statuses.append(
            Status(
                source=source,
                batch=batch.name,
                as_of=batch.as_of,
                arrived=batch.arrived,
                status=State.PRUNED if batch.pruned else current_state(home, batch),
                readers_see="no" if not seen else "yes" if seen.steps == batch.steps else "an earlier run",
                rows_in=sum(line["rows_in"] for line in ledger),
                quarantined=sum(line["quarantined"] for line in ledger),
                open_reviews=sum(line["open_reviews"] for line in seen.ledger) if seen else 0,
                why=batch.why,
                stale=stale if seen else None,
            )
        )
    return statuses
