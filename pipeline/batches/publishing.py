"""The one way to change what readers see: in one rename, with a record of the rows.

The caller holds the source's lock.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pipeline.batches.changes import Change, compare, in_words
from pipeline.batches.lost_decisions import require_decisions
from pipeline.batches.restating import restated
from pipeline.batches.states import advance
from pipeline.batches.timeline import Timeline
from pipeline.engine.steps.build import Runtime
from pipeline.model.source import Source
from pipeline.store.batches import Batch, State, list_batches, require_batch, save_batch
from pipeline.store.decisions import hashes_of
from pipeline.store.files import now
from pipeline.store.published import Edition, changes_file, read_editions, revision_of, write_published


@dataclass(frozen=True)
class Publication:
    timeline: Timeline
    batches: list[str] = field(default_factory=list)
    """Those whose published tables changed."""
    changes: list[Change] = field(default_factory=list)
    first: list[str] = field(default_factory=list)
    """Those that are published for the first time."""

    def note_on(self, batch: Batch) -> None:
        """Keeps what happened to the batch's published rows with the batch, for its report."""
        own = [change for change in self.changes if change["batch"] == batch.name and not change["whole"]]
        if own and batch.name not in self.first:
            batch.changes = [f"Judged again on {now()[:10]}: {' '.join(map(in_words, own))}"]


def timeline_to_change(runtime: Runtime, source: Source) -> Timeline:
    require_decisions(runtime.home, source.name)
    return Timeline.read(runtime, source)


def publish(runtime: Runtime, source: Source, edition: Edition | None = None) -> Publication:
    """Adds or replaces a batch's edition, and catches up with every decision."""
    timeline = timeline_to_change(runtime, source)
    return commit(restated(timeline.with_edition(edition) if edition else timeline))


def preview(timeline: Timeline) -> Publication:
    stored = read_editions(timeline.home, timeline.source.name)
    before = {edition.batch: edition for edition in stored}
    changed = [edition.batch for edition in timeline.editions if edition != before.get(edition.batch)]
    changes = compare(timeline.runtime, timeline.source, stored, timeline.editions)
    return Publication(timeline, changed, changes.summary())


def commit(timeline: Timeline, decisions: Sequence[str] = ()) -> Publication:
    home, source = timeline.home, timeline.source.name
    stored = read_editions(home, source)
    if stored == list(timeline.editions):
        return Publication(timeline)
    before, revision = {edition.batch: edition for edition in stored}, revision_of(stored) + 1
    changed = [edition for edition in timeline.editions if edition != before.get(edition.batch)]
    changes = compare(timeline.runtime, timeline.source, stored, timeline.editions)
    editions = [*timeline.editions[:-1], *(replace(last, revision=revision) for last in timeline.editions[-1:])]
    timeline = replace(timeline, editions=editions)
    names = [edition.batch for edition in changed]
    publication = Publication(timeline, names, changes.summary(), [name for name in names if name not in before])

    # Records first: if the process dies in between, the next run finds the editions behind, and does this again.
    changes.write(changes_file(home, source, revision), revision, timeline.runtime.run_id, decisions)
    for edition in changed:
        if old := before.get(edition.batch):
            _follow(publication, old, edition)
    write_published(home, source, editions)
    if arrived := [hashes_of(edition.files) for edition in changed if edition.batch not in before]:
        _release_namesakes(timeline, arrived)
    return publication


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
        record.steps, record.terms, record.restated_by = new.steps, new.terms, timeline.runtime.run_id
        advance(record, timeline.standing(record, new.accepted_despite if new.withdrawn else ()))
    elif new.withdrawn != old.withdrawn:
        advance(record, timeline.standing(record))
    save_batch(timeline.home, record)


def _release_namesakes(timeline: Timeline, arrived: Sequence[dict[str, str]]) -> None:
    """A delivery that was held for overwriting a batch has become a batch of its own, so that one is as it was."""
    for record in list_batches(timeline.home, timeline.source.name):
        overwrote = any(hold.kind == "dropped" for hold in record.holds) and hashes_of(record.files) in arrived
        if overwrote and (edition := timeline.shown.get(record.name)):
            restored = replace(edition.as_batch(record), restated_by=timeline.runtime.run_id)
            advance(restored, timeline.standing(restored))
            save_batch(timeline.home, restored)
