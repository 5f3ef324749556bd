"""What a source would be like after a decision."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from pipeline.batches.building.build import BatchBuild
from pipeline.batches.building.origins import Stored
from pipeline.batches.building.terms import Keep, basis_of
from pipeline.batches.history.restating import restated, start_build
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.gate import Limits, Passage, examine
from pipeline.batches.publishing.proposals import Delivery
from pipeline.batches.states import advance
from pipeline.engine.database import blaming, connect_in_memory, records
from pipeline.errors import StepError
from pipeline.model.problems import Problem
from pipeline.sqltext import literal, parquet
from pipeline.store.audit import Finding
from pipeline.store.batches import Batch, State, has_raw_tables
from pipeline.store.decisions import Decision
from pipeline.store.home import Home
from pipeline.store.published import Edition


@dataclass(frozen=True)
class Preview:
    passage: Passage
    batch: Batch
    """The record of the batch that the decision is about."""
    build: BatchBuild | None = None
    """Of that batch, where readers do not have its present tables, so that restating does not reach them."""
    holds: list[Problem] = field(default_factory=list)

    @property
    def timeline(self) -> Timeline:
        return self.passage.timeline

    def edition(self, batch: str) -> Edition | None:
        """Published or not."""
        unpublished = self.build and batch == self.batch.name and self.batch.state is not State.PUBLISHED
        return self.build.edition if self.build and unpublished else self.timeline.edition(batch)

    def findings(self, batch: str, table: str, rows: Collection[int]) -> list[Finding]:
        return findings_in(self.timeline.home, self.edition(batch), table, rows)


def preview_after(timeline: Timeline, batch: Batch, new: Sequence[Decision], senders: Sequence[str]) -> Preview:
    """`timeline` holds the new decisions already, and `senders` are those that their maker is limited to."""
    before, batch = timeline.edition(batch.name), replace(batch)
    timeline = restated(timeline)
    edition, undone = timeline.shown.get(batch.name), timeline.is_undone(batch.name, batch.path)
    if (
        before
        and edition
        and (before.steps, before.files) == (batch.steps, batch.files)
        and edition.files == batch.files
    ):
        batch.follow(edition)
    has_ended = batch.state not in (State.NEW, State.FAILED) or undone
    changes_rows = any(decision.effects for decision in new)
    is_seen = edition is not None and edition.steps == batch.steps and batch.state is not State.HELD
    if undone or is_seen or not (has_ended or changes_rows) or not has_raw_tables(timeline.home, batch):
        if has_ended:
            advance(batch, timeline.standing(batch))
        return Preview(_at_the_gate(timeline, batch, new, senders), batch)

    build = start_build(timeline, batch, Stored(), Keep.ALL)
    build.ensure_all()
    passage, holds = Delivery(build).let_through(timeline) if has_ended else None, build.holds()
    if broken := [hold.sentence for hold in holds if changes_rows and not hold.acceptable]:
        raise StepError(broken[0])
    if passage and (own := passage.timeline.edition(batch.name)):
        batch.steps = own.steps
    passage = passage or _at_the_gate(timeline, batch, new, senders)
    if has_ended:
        advance(batch, passage.timeline.standing(batch, holds))
    return Preview(passage, batch, build, holds)


def _at_the_gate(timeline: Timeline, batch: Batch, new: Sequence[Decision], senders: Sequence[str]) -> Passage:
    limits = None
    if any(decision.effects for decision in new):
        limits = Limits(basis_of(timeline.home, timeline.source, batch, Keep.ALL).settings, senders=senders)
    passage = examine(timeline, limits)
    if faults := [hold for hold in passage.holds if hold.code in ("unbalanced", "others")]:
        raise StepError(faults[0].sentence)
    return passage


def findings_in(home: Home, edition: Edition | None, table: str, rows: Collection[int]) -> list[Finding]:
    if not (path := edition.file_of(home, table, "findings") if edition else None):
        return []
    with blaming("Reading the findings"), connect_in_memory() as db:
        query = f"FROM {parquet(path)} WHERE row_number IN (SELECT unnest({literal(list(rows))})) ORDER BY row_number"
        return cast(list[Finding], records(db, query))
