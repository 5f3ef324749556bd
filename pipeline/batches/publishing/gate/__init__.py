"""The one gate before publishing, for every mode and every decision.

For each table it proves, from the written files, that what readers see + entered - left = what they will see.
From that proof come the record of changes, and the holds for what readers would lose.

An undo or a reversal is proved and recorded, and never held, since the loss is what was asked for.
"""

from collections.abc import Sequence

from duckdb import DuckDBPyConnection

from pipeline.batches.history.differences import Side, comparing, differing
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.changes import Reason
from pipeline.batches.publishing.gate.derived import derived_moves
from pipeline.batches.publishing.gate.losses import Limits, losses_in
from pipeline.batches.publishing.gate.ownership import others_rows_sent, others_rows_taken
from pipeline.batches.publishing.gate.proof import Proof
from pipeline.batches.publishing.publication import Publication
from pipeline.batches.view import configured_for
from pipeline.store.lake.published import Edition, shown
from pipeline.store.tables.stack import Stack

__all__ = ["Limits", "examine"]


def examine(timeline: Timeline, limits: Limits | None = None, before: Sequence[Edition] | None = None) -> Publication:
    """Compares a timeline with what is published, or with `before`. Without `limits`, no loss holds the change."""
    home, name = timeline.home, timeline.source.name
    publication = Publication(timeline, timeline.runtime.published.editions(name) if before is None else before)
    if limits and limits.senders and (delivered := timeline.edition(limits.batch or "")):
        source, _ = configured_for(home, timeline.source, delivered)
        publication.holds.extend(others_rows_sent(home, source, delivered, limits.senders))
    old, new = shown(publication.before), list(timeline.shown.values())
    if old == new:
        return publication
    with comparing(timeline.runtime, timeline.source) as db:
        for scope in dict.fromkeys(edition.scope for edition in (*old, *new)):
            was, becomes = publication.sides(scope)
            if was.editions != becomes.editions:
                _examine_scope(db, publication, was, becomes, limits)
    return publication


def _examine_scope(
    db: DuckDBPyConnection, publication: Publication, was: Stack, becomes: Stack, limits: Limits | None
) -> None:
    timeline, editions = publication.timeline, (*was.editions, *becomes.editions)
    source, _ = configured_for(timeline.home, timeline.source, editions[-1])
    by_person = _person_behind(publication, was, limits)
    declared = {table.name: table for table in source.tables}
    for table in dict.fromkeys(line["table"] for edition in editions for line in edition.ledger):
        old, new = Side(was, table), Side(becomes, table)
        pairs = differing(old, new, old.stored_in, new.stored_in)
        if not (pairs or (limits and limits.senders)):
            continue
        proof = Proof(db, declared.get(table), old, new, pairs, by_person)
        publication.moved.extend(proof.moved)
        publication.holds.extend(proof.imbalances())
        if limits and proof.before:
            publication.holds.extend(losses_in(proof, limits))
        if limits and limits.senders:
            publication.holds.extend(others_rows_taken(proof, limits.senders, limits.batch))
    publication.moved.extend(derived_moves(db, source, was, becomes, by_person))


def _person_behind(publication: Publication, was: Stack, limits: Limits | None) -> Reason | None:
    """Says which decision moves the rows, an undo or another, or returns None if a delivery does."""
    if limits and limits.batch:
        return None
    after = publication.timeline
    gone = (after.edition(edition.batch) for edition in was.editions)
    if any(edition and edition.withdrawn and after.is_undone(edition) for edition in gone):
        return "undo"

    def decided(editions: Sequence[Edition]) -> dict[str, object]:
        return {e.batch: (e.withdrawn, e.files, e.decisions) for e in editions}

    old, new = decided(publication.before), decided(after.editions)
    return "decision" if any(old[batch] != new[batch] for batch in old.keys() & new.keys()) else None
