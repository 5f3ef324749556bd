"""The one way to change what readers see: in one rename, with a record of the rows.

The caller holds the source's lock.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pipeline.batches.building.build import BatchBuild
from pipeline.batches.history.lost_decisions import require_decisions
from pipeline.batches.history.restating import restated
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.changes import Change, as_note, write_changes
from pipeline.batches.publishing.gate import Limits, Passage, examine
from pipeline.batches.states import advance
from pipeline.engine.steps.build import Runtime
from pipeline.errors import Remedy, StepError
from pipeline.model.source import Source
from pipeline.store.batches import Batch, State, list_batches, require_batch, save_batch
from pipeline.store.decisions import Decision, hashes_of
from pipeline.store.files import now
from pipeline.store.published import Edition, changes_file, revision_of, write_published

LINES_NOTED = 20


@dataclass(frozen=True)
class Publication:
    timeline: Timeline
    batches: list[str] = field(default_factory=list)
    """Those whose published tables changed."""
    changes: list[Change] = field(default_factory=list)
    first: list[str] = field(default_factory=list)
    """Those that are published for the first time."""

    def note_on(self, batch: Batch) -> None:
        """Keeps with the batch, for its report, what readers lost by it or what happened to its published rows."""
        own = [change for change in self.changes if change["batch"] == batch.name and not change["whole"]]
        if batch.name in self.first:
            lost = (c for c in self.changes if c["change"] == "left" or (c["change"] == "changed" and c["rows"]))
            batch.changes = [as_note(change) for change in lost][:LINES_NOTED]
        elif own:
            batch.changes = [as_note(change, form="again", day=now()[:10]) for change in own][:LINES_NOTED]


def timeline_to_change(runtime: Runtime, source: Source) -> Timeline:
    require_decisions(runtime.home, source.name)
    return Timeline.read(runtime, source)


def publish(runtime: Runtime, source: Source, edition: Edition | None = None) -> Publication:
    """Catches up with every decision. `edition` takes the place of one that is repaired."""
    timeline = timeline_to_change(runtime, source)
    return commit(examine(restated(timeline.with_edition(edition) if edition else timeline)))


def offer(timeline: Timeline, build: BatchBuild) -> Passage | None:
    """Takes a batch to the gate, and tells the build what was found there. None if anything holds it.

    A batch that is held already is only measured, so that whoever accepts it knows what readers would lose.
    """
    batch, build.found_at_the_gate = build.batch, []
    if timeline.is_undone(batch.name, batch.path):
        return None
    # The same files need no second permission, and may have lost rows to later batches since.
    senders = () if build.of_same_files else batch.senders
    limits = Limits(build.settings, batch.name, senders)
    if holds := build.holds():
        if all(hold.acceptable for hold in holds) and (judged := build.judged_so_far):
            build.found_at_the_gate = examine(build.timeline.with_edition(judged), limits).losses
        return None
    passage = examine(restated(timeline.with_edition(build.edition)), limits)
    build.found_at_the_gate = passage.holds
    if build.holds():
        return None
    if passage.losses and (own := passage.timeline.edition(batch.name)):  # They were accepted.
        accepted = replace(own, accepted_despite=build.edition.accepted_despite)
        displaced = timeline.with_edition(accepted).edition(batch.name)
        editions = [displaced if displaced and each is own else each for each in passage.timeline.editions]
        passage = replace(passage, timeline=replace(passage.timeline, editions=editions))
    return passage


def as_publication(passage: Passage) -> Publication:
    return Publication(passage.timeline, [edition.batch for edition in _changed(passage)], passage.changes)


def commit(passage: Passage, decisions: Sequence[Decision] = ()) -> Publication:
    timeline, stored = passage.timeline, passage.before
    home, source = timeline.home, timeline.source.name
    if unbalanced := [hold.sentence for hold in passage.holds if not hold.acceptable]:
        raise StepError(f"{' '.join(unbalanced)} Nothing was published", Remedy("verify"))
    if list(stored) == list(timeline.editions):
        return Publication(timeline)
    before, revision, changed = {e.batch: e for e in stored}, revision_of(stored) + 1, _changed(passage)
    editions = [*timeline.editions[:-1], *(replace(last, revision=revision) for last in timeline.editions[-1:])]
    timeline = replace(timeline, editions=editions)
    names = [edition.batch for edition in changed]
    publication = Publication(timeline, names, passage.changes, [name for name in names if name not in before])
    # Records first: if the process dies in between, the next run finds the editions behind, and does this again.
    path = changes_file(home, source, revision)
    write_changes(path, passage.moved, source, revision, timeline.runtime.run_id, decisions)
    for edition in changed:
        if old := before.get(edition.batch):
            _follow(publication, old, edition)
    write_published(home, source, editions)
    if arrived := [hashes_of(edition.files) for edition in changed if edition.batch not in before]:
        _clear_overwrite_holds(timeline, arrived)
    return publication


def _changed(passage: Passage) -> list[Edition]:
    """Without those that have only noted that a change to an earlier batch does not bear on them."""

    def substance(edition: Edition) -> Edition:
        return replace(edition, history="", against={}, derived_behind=False, displaced=None)

    before = {edition.batch: substance(edition) for edition in passage.before}
    return [edition for edition in passage.timeline.editions if substance(edition) != before.get(edition.batch)]


def _follow(publication: Publication, old: Edition, new: Edition) -> None:
    """Brings a batch's record up to date, unless a run of its own has gone further."""
    timeline = publication.timeline
    record = require_batch(timeline.home, timeline.source.name, new.batch)
    if record.state not in (State.PUBLISHED, State.UNDONE, State.HELD, State.UNFINISHED):
        return
    publication.note_on(record)
    if new.pruned != old.pruned:
        record.pruned = new.pruned
    elif record.steps == old.steps and record.files == new.files:
        record = replace(record, steps=new.steps, terms=new.terms, foreign=new.foreign)
        record.restated_by = timeline.runtime.run_id
        advance(record, timeline.standing(record, new.accepted_despite if new.withdrawn else ()))
    elif new.withdrawn != old.withdrawn:
        advance(record, timeline.standing(record))
    save_batch(timeline.home, record)


def _clear_overwrite_holds(timeline: Timeline, arrived: Sequence[dict[str, str]]) -> None:
    """The new file was run under its own name, so the batch that it overwrote is no longer held."""
    for record in list_batches(timeline.home, timeline.source.name):
        overwrote = any(hold.code == "dropped" for hold in record.holds) and hashes_of(record.files) in arrived
        if overwrote and (edition := timeline.shown.get(record.name)):
            restored = replace(edition.as_batch(record), restated_by=timeline.runtime.run_id)
            advance(restored, timeline.standing(restored))
            save_batch(timeline.home, restored)
