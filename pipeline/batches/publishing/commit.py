"""The one way to change what readers see: in one rename, with a record of the rows.

Only `carry_out` calls it, and holds the source's lock.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeline.batches.history.timeline import Timeline, record_state
from pipeline.batches.publishing.changes import Change, as_note, write_changes
from pipeline.batches.publishing.gate import Passage
from pipeline.batches.states import advance
from pipeline.errors import Remedy, StepError
from pipeline.model.problems import note
from pipeline.store.batches import Batch, State, list_batches, require_batch, save_batch
from pipeline.store.decisions import Decision, hashes_of
from pipeline.store.files import now
from pipeline.store.published import Edition, changes_file, revision_of, write_published

LINES_NOTED = 20


@dataclass(frozen=True)
class Publication:
    """What a change did for readers, or in a trial would do."""

    passage: Passage
    batches: list[str]
    """Those whose published tables changed."""
    changes: list[Change]

    @classmethod
    def of(cls, passage: Passage) -> "Publication":
        return cls(passage, [edition.batch for edition in _changed(passage)], passage.changes)

    @property
    def timeline(self) -> Timeline:
        return self.passage.timeline

    def note_on(self, batch: Batch) -> None:
        """Keeps with the batch, for its report, what readers lost by it or what happened to its published rows."""
        own = [change for change in self.changes if change["batch"] == batch.name and not change["whole"]]
        if batch.name in self.batches and all(edition.batch != batch.name for edition in self.passage.before):
            lost = (c for c in self.changes if c["change"] == "left" or (c["change"] == "changed" and c["rows"]))
            replaced = [change for change in self.changes if change["reason"] == "replaced"]
            batch.changes = [as_note(change) for change in lost if change not in replaced][:LINES_NOTED]
            if replaced:
                batches = list(dict.fromkeys(change["batch"] for change in replaced))
                batch.changes.insert(0, note("change", form="replaced", batches=batches))
        elif own:
            batch.changes = [as_note(change, form="again", day=now()[:10]) for change in own][:LINES_NOTED]


def commit(passage: Passage, decisions: Sequence[Decision] = ()) -> Publication:
    timeline, stored = passage.timeline, passage.before
    home, source = timeline.home, timeline.source.name
    if unbalanced := [hold.sentence for hold in passage.holds if not hold.acceptable]:
        raise StepError(f"{' '.join(unbalanced)} Nothing was published", Remedy("verify"))
    if list(stored) == list(timeline.editions):
        return Publication.of(passage)
    before, revision, changed = {e.batch: e for e in stored}, revision_of(stored) + 1, _changed(passage)
    editions = [*timeline.editions[:-1], *(replace(last, revision=revision) for last in timeline.editions[-1:])]
    timeline = replace(timeline, editions=editions)
    publication = Publication(replace(passage, timeline=timeline), [e.batch for e in changed], passage.changes)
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
        record.follow(new)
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
            record_state(timeline, replace(edition.as_batch(record), restated_by=timeline.runtime.run_id))
