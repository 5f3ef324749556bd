"""What a source would be like after a decision."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from pipeline.batches.building import BatchBuild
from pipeline.batches.origins import Stored
from pipeline.batches.restating import restated, start_build
from pipeline.batches.states import advance
from pipeline.batches.terms import Keep
from pipeline.batches.timeline import Timeline
from pipeline.engine.database import blaming, connect_in_memory, records
from pipeline.errors import StepError
from pipeline.sqltext import literal, parquet
from pipeline.store.audit import Finding
from pipeline.store.batches import Batch, State, has_raw_tables
from pipeline.store.decisions import Decision
from pipeline.store.holds import Hold
from pipeline.store.home import Home
from pipeline.store.published import Edition


@dataclass(frozen=True)
class Outlook:
    timeline: Timeline
    batch: Batch
    """The record of the batch that the decision is about."""
    build: BatchBuild | None = None
    """Of that batch, where readers do not have its present tables, so that restating does not reach them."""
    holds: list[Hold] = field(default_factory=list)

    def edition(self, batch: str) -> Edition | None:
        """Published or not."""
        unpublished = self.build and batch == self.batch.name and self.batch.state is not State.PUBLISHED
        return self.build.edition if self.build and unpublished else self.timeline.edition(batch)

    def findings(self, batch: str, table: str, rows: Collection[int]) -> list[Finding]:
        return findings_in(self.timeline.home, self.edition(batch), table, rows)


def outlook_after(timeline: Timeline, batch: Batch, new: Sequence[Decision]) -> Outlook:
    """`timeline` holds the new decisions already. Nothing is saved."""
    before, batch = timeline.edition(batch.name), replace(batch)
    timeline = restated(timeline)
    edition, undone = timeline.shown.get(batch.name), timeline.is_undone(batch.name, batch.path)
    if (
        before
        and edition
        and (before.steps, before.files) == (batch.steps, batch.files)
        and edition.files == batch.files
    ):
        batch.steps, batch.terms = edition.steps, edition.terms
    has_ended = batch.state not in (State.NEW, State.FAILED) or undone
    changes_rows = any(decision.effects for decision in new)
    is_seen = edition is not None and edition.steps == batch.steps and batch.state is not State.HELD
    if undone or is_seen or not (has_ended or changes_rows) or not has_raw_tables(timeline.home, batch):
        if has_ended:
            advance(batch, timeline.standing(batch))
        return Outlook(timeline, batch)

    build = start_build(timeline, batch, Stored(), Keep.ALL)
    own, holds = build.edition, build.holds()
    for hold in (hold for hold in holds if changes_rows and not hold.acceptable):
        raise StepError(hold.sentence)
    if has_ended and not holds:
        timeline = restated(timeline.with_edition(own))
        batch.steps = (timeline.edition(batch.name) or own).steps
    if has_ended:
        advance(batch, timeline.standing(batch, holds))
    return Outlook(timeline, batch, build, holds)


def findings_in(home: Home, edition: Edition | None, table: str, rows: Collection[int]) -> list[Finding]:
    if not (path := edition.file_of(home, table, "findings") if edition else None):
        return []
    with blaming("Reading the findings"), connect_in_memory() as db:
        query = f"FROM {parquet(path)} WHERE row_number IN (SELECT unnest({literal(list(rows))})) ORDER BY row_number"
        return cast(list[Finding], records(db, query))
