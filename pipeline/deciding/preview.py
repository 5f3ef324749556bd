"""What a source would be like after a decision."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from pipeline.batches.building.build import BatchBuild
from pipeline.batches.building.origins import Stored
from pipeline.batches.building.terms import Keep, basis_of
from pipeline.batches.history.restating import restated, start_build
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.gate import Limits, examine
from pipeline.batches.publishing.proposals import BuiltBatch
from pipeline.batches.publishing.publication import Publication
from pipeline.engine.database import blaming, connect_in_memory, records
from pipeline.errors import StepError
from pipeline.model.facts.problems import Problem
from pipeline.sqltext import literal, parquet
from pipeline.store.audit import Finding
from pipeline.store.deciding.decisions import Decision
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State, has_raw_tables
from pipeline.store.lake.published import Edition


@dataclass(frozen=True)
class Preview:
    publication: Publication
    batch: Batch
    """The record of the batch that the decision is about."""
    build: BatchBuild | None = None
    """Of that batch, where readers do not have its present tables, so that restating does not reach them."""
    holds: list[Problem] = field(default_factory=list)

    @property
    def timeline(self) -> Timeline:
        return self.publication.timeline

    def edition(self, batch: str) -> Edition | None:
        """Published or not."""
        unpublished = self.build and batch == self.batch.name and self.batch.state is not State.PUBLISHED
        return self.build.edition if self.build and unpublished else self.timeline.edition(batch)


def preview_after(timeline: Timeline, batch: Batch, new: Sequence[Decision], senders: Sequence[str]) -> Preview:
    """Works out what readers would see after new decisions, without publishing it.

    `timeline` holds the decisions already, and `senders` are those that their maker is limited to.
    """
    before, batch = timeline.edition(batch.name), replace(batch)
    timeline = restated(timeline)
    edition, undone = timeline.shown.get(batch.name), timeline.is_undone(batch)
    if before and edition and before.is_the_run_of(batch) and edition.files == batch.files:
        batch = edition.as_batch(batch)
    has_ended = batch.state not in (State.NEW, State.FAILED) or undone
    changes_rows = any(decision.effects for decision in new)
    is_seen = edition is not None and edition.steps == batch.steps and batch.state is not State.HELD
    if undone or is_seen or not (has_ended or changes_rows) or not has_raw_tables(timeline.home, batch):
        if has_ended:
            timeline.update_state(batch)
        return Preview(_at_the_gate(timeline, batch, new, senders), batch)

    build = start_build(timeline, batch, Stored(), Keep.ALL)
    build.ensure_all()
    publication, holds = BuiltBatch(build).let_through(timeline) if has_ended else None, build.holds()
    if broken := [hold.sentence for hold in holds if changes_rows and not hold.acceptable]:
        raise StepError(broken[0])
    if publication and (own := publication.timeline.edition(batch.name)):
        batch.steps = own.steps
    publication = publication or _at_the_gate(timeline, batch, new, senders)
    if has_ended:
        publication.timeline.update_state(batch, holds)
    return Preview(publication, batch, build, holds)


def _at_the_gate(timeline: Timeline, batch: Batch, new: Sequence[Decision], senders: Sequence[str]) -> Publication:
    limits = None
    if any(decision.effects for decision in new):
        limits = Limits(basis_of(timeline.home, timeline.source, batch, Keep.ALL).settings, senders=senders)
    publication = examine(timeline, limits)
    if faults := [hold for hold in publication.holds if hold.code in ("unbalanced", "others")]:
        raise StepError(faults[0].sentence)
    return publication


def findings_in(home: Home, edition: Edition | None, table: str, rows: Collection[int]) -> list[Finding]:
    if not (path := edition.file_of(home, table, "findings") if edition else None):
        return []
    with blaming("Reading the findings"), connect_in_memory() as db:
        query = f"FROM {parquet(path)} WHERE row_number IN (SELECT unnest({literal(list(rows))})) ORDER BY row_number"
        return cast(list[Finding], records(db, query))
