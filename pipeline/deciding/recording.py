"""Records a decision and carries it out. A decision that cannot be carried out is not recorded."""

import getpass
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

from pipeline.after_publish import after_a_decision, foreseen_in_followers
from pipeline.batches.history.restating import restated
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.kinds import kind_of
from pipeline.batches.publishing.changes import Change
from pipeline.batches.publishing.commit import Publication, as_publication, commit, timeline_to_change
from pipeline.batches.publishing.gate import examine
from pipeline.batches.run import keep_up_to_date, run_entry
from pipeline.deciding.preview import Preview, preview_after
from pipeline.deciding.side_effects import refuse_side_effects
from pipeline.engine.steps.build import Runtime
from pipeline.errors import HealthpipeError, UsageError
from pipeline.model.facts import LedgerLine
from pipeline.model.progress import Say
from pipeline.model.source import Source
from pipeline.store.batches import Batch, State, log_run, refuse_if_pruned, require_batch, save_batch, stored_ledger
from pipeline.store.decisions import Decision, Decisions, Kind, record_decisions
from pipeline.store.files import now
from pipeline.store.home import Home
from pipeline.store.locks import locked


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


Draft = Callable[[Batch, Decisions], list[Decision]]
"""Says what is decided. It is called under the locks, so that what it sees cannot change."""
Appraise = Callable[[Preview, Result], None]
"""Adds to the result what the decision does to its subject, or refuses it."""


def decide(
    home: Home, source: Source, batch_name: str, signature: Signature, draft: Draft, appraise: Appraise | None = None
) -> Result:
    kind_of(source, batch := require_batch(home, source.name, batch_name)).refuse_decisions(batch)
    refuse_if_pruned(batch)
    publication, home = None, home if signature.dry_run else home.create()
    with _runtime(home, signature) as runtime:
        try:
            with ExitStack() as locks:
                for name in (("batch", source.name, batch_name), ("source", source.name)):
                    locks.enter_context(locked(home, *name, waiting=lambda: signature.say("waiting for another run")))
                started, batch = now(), require_batch(home, source.name, batch_name)
                timeline = timeline_to_change(runtime, source)
                try:
                    new = timeline.decisions.unrecorded(draft(batch, timeline.decisions))
                except UsageError:
                    # A killed decision can be far enough along to refuse its own repeat, before readers see it.
                    with suppress(HealthpipeError):
                        publication = None if signature.dry_run else commit(examine(restated(timeline)))
                    raise
                preview, result = _consider(timeline, batch, new, appraise, signature)
                if signature.dry_run:
                    foreseen = as_publication(preview.passage)
                    changes = foreseen.changes + foreseen_in_followers(preview.timeline)
                    return replace(result, changed=foreseen.batches, changes=changes, dry_run=True)
                publication = _carry_out(timeline, batch, preview, new, started)
        except UsageError:
            if publication:
                after_a_decision(runtime, source, publication, publication.batches)
            raise
        notes, changes = after_a_decision(runtime, source, publication, [batch_name, *publication.batches])
    result.decisions, result.changed = [decision.id for decision in new], publication.batches
    return replace(result, notes=result.notes + notes, changes=publication.changes + changes)


@contextmanager
def _runtime(home: Home, signature: Signature) -> Iterator[Runtime]:
    with ExitStack() as stack:
        scratch = Home(Path(stack.enter_context(tempfile.TemporaryDirectory()))) if signature.dry_run else None
        yield Runtime(home, str(uuid4()), say=signature.say, scratch=scratch)


def _consider(
    timeline: Timeline, batch: Batch, new: Sequence[Decision], appraise: Appraise | None, signature: Signature
) -> tuple[Preview, Result]:
    try:
        preview = preview_after(timeline.with_decisions(new), batch, new, signature.senders)
        edition = preview.edition(batch.name)
        ledger = (
            edition.ledger if edition and edition.steps == preview.batch.steps else stored_ledger(timeline.home, batch)
        )
        notes = [problem.said(to_a_steward=signature.is_a_steward) for problem in preview.batch.problems]
        result = Result([], batch.source, batch.name, preview.batch.state, [], ledger, notes)
        if appraise:
            appraise(preview, result)
        # What an interrupted decision still has to do is not this one's doing.
        with suppress(HealthpipeError):
            timeline = restated(timeline)
        if new:
            refuse_side_effects(timeline, preview.passage, batch.name)
    except HealthpipeError as error:
        raise UsageError(f"Nothing was recorded. {error.what}", error.remedy) from None
    return preview, result


def _carry_out(before: Timeline, was: Batch, preview: Preview, new: Sequence[Decision], started: str) -> Publication:
    home, runtime, batch = before.home, before.runtime, preview.batch
    record_decisions(home, batch.source, new)
    publication = commit(preview.passage, new)
    publication.note_on(batch)
    if (batch.steps, batch.state) != (was.steps, was.state):
        batch.restated_by = runtime.run_id
    keep_up_to_date(batch, was, before, publication.timeline)
    save_batch(home, batch)
    if preview.build:
        log_run(home, run_entry(runtime, batch, started, preview.build))
    return publication
