"""The one way to change what readers see: in one rename, with a record of the rows.

Only `carry_out` calls it, and holds the source's lock.
"""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.batches.history.timeline import Timeline, record_state
from pipeline.batches.publishing.changes import write_changes
from pipeline.batches.publishing.publication import Publication
from pipeline.errors import Remedy, StepError
from pipeline.store.deciding.decisions import Decision, hashes_of
from pipeline.store.lake.batches import State, list_batches, require_batch, save_batch
from pipeline.store.lake.published import Edition, begin_list, changes_file, revision_of, write_published


def commit(publication: Publication, decisions: Sequence[Decision] = ()) -> Publication:
    """Records the rows that move, and then shows the change to readers by replacing `published.json`."""
    timeline, stored = publication.timeline, publication.before
    home, source = timeline.home, timeline.source.name
    if unbalanced := [hold.sentence for hold in publication.holds if not hold.acceptable]:
        raise StepError(f"{' '.join(unbalanced)} Nothing was published", Remedy("verify"))
    if list(stored) == list(timeline.editions):
        return publication
    before, revision = {edition.batch: edition for edition in stored}, revision_of(stored) + 1
    changed = [edition for edition in timeline.editions if edition.batch in publication.batches]
    editions = [*timeline.editions[:-1], *(replace(last, revision=revision) for last in timeline.editions[-1:])]
    publication = replace(publication, timeline=replace(timeline, editions=editions))
    begin_list(home, source)
    # Notes first: if the process dies in between, the next run finds the editions behind, and does this again.
    path = changes_file(home, source, revision)
    write_changes(path, publication.moved, source, revision, timeline.runtime.run_id, decisions)
    for edition in changed:
        if old := before.get(edition.batch):
            _note_on_record(publication, old, edition)
    write_published(home, source, editions)
    if arrived := [hashes_of(edition.files) for edition in changed if edition.batch not in before]:
        _clear_overwrite_holds(publication.timeline, arrived)
    return publication


def _note_on_record(publication: Publication, old: Edition, new: Edition) -> None:
    """Notes what happens to a batch's rows, and its new state, unless a run of its own has gone further."""
    timeline = publication.timeline
    record = require_batch(timeline.home, timeline.source.name, new.batch)
    if record.state in (State.NEW, State.RUNNING, State.FAILED):
        return
    publication.note_on(record)
    if old.is_the_run_of(record):
        # If readers get other files back, this run's acceptance was reversed.
        is_displaced = hashes_of(new.files) != hashes_of(old.files)
        record = replace(record if is_displaced else new.as_batch(record), restated_by=timeline.runtime.run_id)
        timeline.update_state(record, old.accepted_despite if is_displaced or new.withdrawn else ())
    elif new.withdrawn != old.withdrawn:
        timeline.update_state(record)
    save_batch(timeline.home, record)


def _clear_overwrite_holds(timeline: Timeline, arrived: Sequence[dict[str, str]]) -> None:
    """The new file was run under its own name, so the batch that it overwrote is no longer held."""
    for record in list_batches(timeline.home, timeline.source.name):
        overwrote = any(hold.code == "dropped" for hold in record.holds) and hashes_of(record.files) in arrived
        if overwrote and (edition := timeline.shown.get(record.name)):
            record_state(timeline, replace(edition.as_batch(record), restated_by=timeline.runtime.run_id))
