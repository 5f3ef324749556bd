"""The one path of every change: propose it, build what it touches, pass the gate, and commit or not.

A run, a decision, `apply`, an erasure and a load.py commit. `try`, dry runs, `--as-of`, a limited account's upload and
`pipeline.testing` take the same path in a trial, which keeps the result in memory.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from uuid import uuid4

from pipeline.batches.building.build import BatchBuild
from pipeline.batches.building.origins import Origin
from pipeline.batches.building.terms import Keep, basis_of
from pipeline.batches.history.lost_decisions import require_decisions
from pipeline.batches.history.outdated import outdated_in
from pipeline.batches.history.restating import restated, start_build, with_batches_rebuilt
from pipeline.batches.history.signatures import recipe_signature
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.commit import commit
from pipeline.batches.publishing.compaction import compact
from pipeline.batches.publishing.gate import Limits, examine
from pipeline.batches.publishing.publication import Publication
from pipeline.engine.steps.build import Runtime
from pipeline.errors import HealthpipeError
from pipeline.model.declaration.source import Source
from pipeline.model.facts.problems import LOSSES, Problem
from pipeline.model.facts.progress import Say
from pipeline.model.settings.resolving import resolve
from pipeline.store.deciding.decisions import Decision, record_decisions
from pipeline.store.disk.home import Home
from pipeline.store.disk.scratch import scratch_folder
from pipeline.store.lake.batches import Batch, State, require_batch, save_batch


class Proposal:
    decisions: Sequence[Decision] = ()
    """They are recorded with it."""

    def offer(self, timeline: Timeline) -> Publication:
        """Builds what the change touches, and takes that to the gate. It raises an error to refuse the change."""
        raise NotImplementedError

    def record(self, publication: Publication) -> None:
        """Notes the change elsewhere, once it is committed and while the source is still locked."""


def carry_out(runtime: Runtime, source: Source, proposal: Proposal, *, has_the_lock: bool = False) -> Publication:
    """Builds a proposed change, takes it through the gate, and commits it unless this is a trial."""
    home, is_a_trial = runtime.home, runtime.foreseen is not None
    with nullcontext() if is_a_trial or has_the_lock else runtime.locked("source", source.name):
        timeline = timeline_to_change(runtime, source)
        publication = proposal.offer(timeline)
        if runtime.foreseen is not None:
            runtime.foreseen[source.name] = publication.timeline.editions
            return publication
        recorded = {decision.id for decision in timeline.decisions.history}
        record_decisions(home, source.name, [each for each in proposal.decisions if each.id not in recorded])
        publication = commit(publication, proposal.decisions)
        proposal.record(publication)
        return publication


def timeline_to_change(runtime: Runtime, source: Source) -> Timeline:
    require_decisions(runtime.home, source.name)
    return Timeline.read(runtime, source)


@contextmanager
def trial(home: Home, say: Say = lambda message: None) -> Iterator[Runtime]:
    """Yields a runtime in which changes are carried out without changing the home."""
    with scratch_folder(home) as folder:
        yield Runtime(home, str(uuid4()), say=say, scratch=Home(folder), foreseen={})


@dataclass
class Editions(Proposal):
    """Changes the list of published batches, and holds no loss. By default it catches up with the decisions."""

    change: Callable[[Timeline], Timeline] = restated

    def offer(self, timeline: Timeline) -> Publication:
        return examine(self.change(timeline))


class BuiltBatch(Proposal):
    """Publishes a batch's tables, unless something holds them. The build is told what the gate found."""

    def __init__(self, build: BatchBuild) -> None:
        self.build, self.is_let_through = build, False

    @classmethod
    def of(cls, runtime: Runtime, source: Source, batch: Batch, origin: Origin, keep: Keep) -> "BuiltBatch":
        return cls(start_build(timeline_to_change(runtime, source), batch, origin, keep))

    def offer(self, timeline: Timeline) -> Publication:
        self.build.ensure_all()
        return self.let_through(timeline) or examine(restated(timeline))

    def record(self, publication: Publication) -> None:
        compact(publication.timeline, self.build.settings)

    def let_through(self, timeline: Timeline) -> Publication | None:
        """Takes the batch to the gate, and returns None if it is held.

        Its loss is measured even then, for whoever accepts.
        """
        build, batch = self.build, self.build.batch
        build.found_at_the_gate = []
        if timeline.is_undone(batch):
            return None
        # The same files need no second permission, and may have lost rows to later batches since.
        limits = Limits(build.settings, batch.name, () if build.of_same_files else batch.senders)
        if holds := build.holds():
            if all(hold.acceptable for hold in holds) and (judged := build.judged_so_far):
                found = examine(build.timeline.with_edition(judged), limits).holds
                build.found_at_the_gate = [hold for hold in found if hold.code in (*LOSSES, "others")]
            return None
        publication = examine(restated(timeline.with_edition(build.edition)), limits)
        build.found_at_the_gate = publication.holds
        if build.holds():
            return None
        if publication.losses and (own := publication.timeline.edition(batch.name)):  # They were accepted.
            accepted = replace(own, accepted_despite=build.edition.accepted_despite)
            displaced = timeline.with_edition(accepted).edition(batch.name)
            editions = [displaced if displaced and each is own else each for each in publication.timeline.editions]
            publication = replace(publication, timeline=replace(publication.timeline, editions=editions))
        self.is_let_through = True
        return publication


@dataclass
class TodaysRules(Proposal):
    """Judges what readers see by today's declaration and settings, and by today's tables of other sources."""

    check: Callable[[Publication], None] = lambda publication: None
    """Sees the result before it is committed, and deals with its holds."""

    def offer(self, timeline: Timeline) -> Publication:
        publication = judged_anew(timeline, timeline, outdated_in(timeline.runtime.published, timeline.source).batches)
        self.check(publication)
        return publication

    def record(self, publication: Publication) -> None:
        timeline = publication.timeline
        for edition in filter(None, map(timeline.shown.get, publication.batches)):
            record = require_batch(timeline.home, timeline.source.name, edition.batch)
            # The nightly run need not redo this, but for a snapshot, whose files it may have to read again.
            with suppress(HealthpipeError):
                if record.state is State.PUBLISHED and record.steps == edition.steps and not edition.is_whole:
                    save_batch(timeline.home, replace(record, recipe_signature=recipe_signature(timeline, record)))
        compact(timeline, resolve(timeline.source, timeline.home.settings(), {}))


def judged_anew(before: Timeline, changed: Timeline, batches: Sequence[str], keep: Keep | None = None) -> Publication:
    """Takes these batches to the gate. Its holds include each limit or check that one of them would newly break."""
    after, shown = with_batches_rebuilt(changed, batches, keep), list(changed.shown.values())
    limits = Limits(basis_of(after.home, after.source, shown[-1], Keep.READING).settings) if shown else None
    publication = examine(after, limits if batches else None)
    return replace(publication, holds=[*publication.holds, *_newly_broken(before, after)])


def _newly_broken(before: Timeline, after: Timeline) -> Iterator[Problem]:
    for batch, edition in after.shown.items():
        known = {(hold.topic, hold.rule) for hold in old.tolerated} if (old := before.edition(batch)) else set()
        for hold in (hold for hold in edition.tolerated if (hold.topic, hold.rule) not in known):
            yield Problem("would_hold", hold.table, {"batch": batch, "what": hold.sentence}, hold.rule)
