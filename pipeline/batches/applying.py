"""Takes all that readers see to the gate, judged by today's rules. `try` shows the result, and `apply` commits it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from pipeline.batches.building.terms import Keep, basis_of
from pipeline.batches.history.other_rules import other_rules_in
from pipeline.batches.history.restating import under_todays_rules
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.commit import Publication, commit
from pipeline.batches.publishing.compaction import compact
from pipeline.batches.publishing.gate import Limits, Passage, examine
from pipeline.batches.run import recipe_signature
from pipeline.errors import HealthpipeError
from pipeline.model.problems import Problem
from pipeline.model.settings import resolve
from pipeline.store.batches import State, require_batch, save_batch


def offer_todays_rules(timeline: Timeline) -> Passage:
    """Its holds are the gate's, and each limit or check that a batch would newly break."""
    home, source, shown = timeline.home, timeline.source, list(timeline.shown.values())
    batches = other_rules_in(home, source, shown).batches
    # Its derived tables may read another source's table, which may have changed.
    batches += [chain[-1].batch for chain in timeline.chains.values() if chain[-1].foreign]
    after = under_todays_rules(timeline, batches)
    settings = basis_of(home, source, shown[-1], Keep.READING).settings if shown else None
    passage = examine(after, Limits(settings) if settings else None)
    return replace(passage, holds=[*passage.holds, *_newly_broken(timeline, after)])


def publish_todays_rules(passage: Passage) -> Publication:
    """The caller holds the source's lock, and has dealt with the holds."""
    publication = commit(passage)
    timeline = publication.timeline
    for edition in filter(None, map(timeline.shown.get, publication.batches)):
        record = require_batch(timeline.home, timeline.source.name, edition.batch)
        # The nightly run need not redo this, but for a snapshot, whose files it may have to read again.
        with suppress(HealthpipeError):
            if record.state is State.PUBLISHED and record.steps == edition.steps and not edition.is_whole:
                save_batch(timeline.home, replace(record, recipe_signature=recipe_signature(timeline, record)))
    compact(timeline, resolve(timeline.source, timeline.home.settings(), {}))
    return publication


def _newly_broken(before: Timeline, after: Timeline) -> Iterator[Problem]:
    for batch, edition in after.shown.items():
        known = {(hold.topic, hold.rule) for hold in old.tolerated} if (old := before.edition(batch)) else set()
        for hold in (hold for hold in edition.tolerated if (hold.topic, hold.rule) not in known):
            yield Problem("would_hold", hold.table, {"batch": batch, "what": hold.sentence}, hold.rule)
