"""Records a decision and carries it out. A decision that cannot be carried out is not recorded."""

import getpass
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from uuid import uuid4

from pipeline.after_publish import after_a_change
from pipeline.batches.history.signatures import keep_up_to_date
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.kinds import kind_of
from pipeline.batches.publishing.changes import Change
from pipeline.batches.publishing.proposals import Editions, Proposal, carry_out, trial
from pipeline.batches.publishing.publication import Publication
from pipeline.batches.run import run_entry
from pipeline.deciding.preview import Preview, preview_after
from pipeline.deciding.side_effects import refuse_side_effects
from pipeline.engine.steps.build import Runtime
from pipeline.errors import HealthpipeError, UsageError
from pipeline.model.declaration.source import Source
from pipeline.model.facts.progress import Say
from pipeline.model.facts.steps import LedgerLine
from pipeline.store.deciding.decisions import Decision, Decisions, Kind, ids_of
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import (
    Batch,
    State,
    log_run,
    refuse_if_pruned,
    require_batch,
    save_batch,
    stored_ledger,
)


@dataclass(frozen=True)
class Signature:
    """Who decides, and why."""

    who: str = ""
    why: str = ""
    say: Say = lambda message: None
    dry_run: bool = False
    """Only say what the decision would do."""
    senders: Sequence[str] = ()
    """If any, only their rows may be changed or taken out."""
    is_a_steward: bool = False
    """True for a person who has only the console."""

    def on(self, batch: Batch, kind: Kind) -> Decision:
        return Decision(kind, batch.source, batch.name, self.who.strip() or getpass.getuser(), self.why)


@dataclass
class Result:
    decisions: list[str]
    source: str
    batch: str
    status: State
    changed: list[str]
    """The batches whose published tables changed."""
    tables: list[LedgerLine]
    notes: list[str] = field(default_factory=list)
    complete: bool = True
    """False if the row or batch is still out, for another reason."""
    changes: list[Change] = field(default_factory=list)
    dry_run: bool = False
    rows: int = 0
    """How many were corrected or overruled."""


Draft = Callable[[Batch, Decisions], list[Decision]]
"""Says what is decided. It is called under the locks, so that what it sees cannot change."""
Appraise = Callable[[Preview, Result], None]
"""Adds to the result what the decision does to its subject, or refuses it."""


def decide(
    home: Home,
    source: Source,
    batch_name: str,
    signature: Signature,
    draft: Draft,
    appraise: Appraise = lambda *_: None,
) -> Result:
    """Records the decisions that `draft` makes about a batch, and publishes what follows from them."""
    kind_of(source, batch := require_batch(home, source.name, batch_name)).refuse_decisions(batch)
    refuse_if_pruned(batch)
    decided = _Decided(batch_name, signature, draft, appraise)
    with ExitStack() as stack:
        real = Runtime(home, str(uuid4()), say=signature.say)
        runtime = stack.enter_context(trial(home, signature.say)) if signature.dry_run else real
        try:
            with runtime.locked("batch", source.name, batch_name):
                publication = carry_out(runtime, source, decided)
        except UsageError:
            # A killed decision can be far enough along to refuse its own repeat, before its sinks are fed.
            with suppress(HealthpipeError):
                if not (signature.dry_run or decided.decisions):
                    after_a_change(carry_out(runtime, source, Editions()))
            raise
        aftermath = after_a_change(publication, [batch_name])
    return replace(
        decided.result,
        decisions=[] if signature.dry_run else ids_of(decided.decisions),
        changed=publication.batches,
        notes=decided.result.notes + aftermath.notes,
        changes=publication.changes + aftermath.changes,
        dry_run=signature.dry_run,
    )


@dataclass
class _Decided(Proposal):
    batch_name: str
    signature: Signature
    draft: Draft
    appraise: Appraise

    def offer(self, timeline: Timeline) -> Publication:
        self._started, self._before = now(), timeline
        self._was = require_batch(timeline.home, timeline.source.name, self.batch_name)
        self.decisions = timeline.decisions.unrecorded(self.draft(self._was, timeline.decisions))
        try:
            preview = preview_after(
                timeline.with_decisions(self.decisions), self._was, self.decisions, self.signature.senders
            )
            self._preview, self.result = preview, self._result_of(preview)
            self.appraise(preview, self.result)
            if self.decisions:
                refuse_side_effects(timeline, preview.publication, self.batch_name)
        except HealthpipeError as error:
            raise UsageError(f"Nothing was recorded. {error.what}", error.remedy) from None
        return preview.publication

    def _result_of(self, preview: Preview) -> Result:
        batch, edition = preview.batch, preview.edition(self.batch_name)
        is_its_run = edition and edition.steps == batch.steps
        ledger = edition.ledger if edition and is_its_run else stored_ledger(preview.timeline.home, self._was)
        notes = [problem.said(to_a_steward=self.signature.is_a_steward) for problem in batch.problems]
        return Result([], batch.source, batch.name, batch.state, [], ledger, notes)

    def record(self, publication: Publication) -> None:
        runtime, batch = publication.timeline.runtime, self._preview.batch
        publication.note_on(batch)
        if (batch.steps, batch.state) != (self._was.steps, self._was.state):
            batch.restated_by = runtime.run_id
        keep_up_to_date(batch, self._was, self._before, publication.timeline)
        save_batch(runtime.home, batch)
        if self._preview.build:
            log_run(runtime.home, run_entry(runtime, batch, self._started, self._preview.build))
