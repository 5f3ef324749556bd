"""The one gate before publishing, for every mode and every decision.

For each table it proves, from the written files, that what readers see + entered - left = what they will see.
From that proof come the record of changes, and the holds for what readers would lose.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from duckdb import DuckDBPyConnection

from pipeline.batches.history.differences import Side, comparing, differing
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.changes import Change, Moved, Reason
from pipeline.batches.publishing.gate.derived import derived_moves
from pipeline.batches.publishing.gate.losses import Limits, losses_in
from pipeline.batches.publishing.gate.ownership import others_rows_sent, others_rows_taken
from pipeline.batches.publishing.gate.proof import Proof
from pipeline.batches.view import configured_for
from pipeline.errors import HealthpipeError
from pipeline.model.problems import LOSSES, Problem
from pipeline.model.settings import configure
from pipeline.model.source import Source
from pipeline.store.published import Edition, shown
from pipeline.store.stack import Stack

__all__ = ["HealthpipeError", "Limits", "Passage", "Source", "configure", "examine"]


@dataclass(frozen=True)
class Passage:
    """What publishing a timeline would do to readers."""

    timeline: Timeline
    before: Sequence[Edition]
    moved: list[Moved] = field(default_factory=list)
    holds: list[Problem] = field(default_factory=list)

    @property
    def changes(self) -> list[Change]:
        return [each.summary(self.timeline.source.name) for each in self.moved]

    def sides(self, scope: str) -> tuple[Stack, Stack]:
        """What readers see of a scope, and what they would see."""
        home, name, old = self.timeline.home, self.timeline.source.name, shown(self.before)
        new = self.timeline.chains.get(scope, [])
        return Stack(home, name, [edition for edition in old if edition.scope == scope]), Stack(home, name, new)

    @property
    def losses(self) -> list[Problem]:
        return [hold for hold in self.holds if hold.code in LOSSES]


def examine(timeline: Timeline, limits: Limits | None = None, before: Sequence[Edition] | None = None) -> Passage:
    """Against what is published, unless `before` is given. Without `limits`, no loss is held: a person asked for it."""
    home, name = timeline.home, timeline.source.name
    passage = Passage(timeline, timeline.runtime.published.editions(name) if before is None else before)
    if limits and limits.senders and (delivered := timeline.edition(limits.batch or "")):
        source, _ = configured_for(home, timeline.source, delivered)
        passage.holds.extend(others_rows_sent(home, source, delivered, limits.senders))
    old, new = shown(passage.before), list(timeline.shown.values())
    if old == new:
        return passage
    with comparing(timeline.runtime, timeline.source) as db:
        for scope in dict.fromkeys(edition.scope for edition in (*old, *new)):
            was, becomes = passage.sides(scope)
            if was.editions != becomes.editions:
                _examine_scope(db, passage, was, becomes, limits)
    return passage


def _examine_scope(db: DuckDBPyConnection, passage: Passage, was: Stack, becomes: Stack, limits: Limits | None) -> None:
    timeline, editions = passage.timeline, (*was.editions, *becomes.editions)
    source, _ = configured_for(timeline.home, timeline.source, editions[-1])
    by_person = _person_behind(passage, was, limits)
    declared = {table.name: table for table in source.tables}
    for table in dict.fromkeys(line["table"] for edition in editions for line in edition.ledger):
        old, new = Side(was, table), Side(becomes, table)
        pairs = differing(old, new, old.stored_in, new.stored_in)
        if not (pairs or (limits and limits.senders)):
            continue
        proof = Proof(db, declared.get(table), old, new, pairs, by_person)
        passage.moved.extend(proof.moved)
        passage.holds.extend(proof.imbalances())
        if limits and proof.before:
            passage.holds.extend(losses_in(proof, limits))
        if limits and limits.senders:
            passage.holds.extend(others_rows_taken(proof, limits.senders, limits.batch))
    passage.moved.extend(derived_moves(db, source, was, becomes, by_person))


def _person_behind(passage: Passage, was: Stack, limits: Limits | None) -> Reason | None:
    """Whether an undo or another decision moves the rows, and no delivery."""
    if limits and limits.batch:
        return None
    after = passage.timeline
    gone = (after.edition(edition.batch) for edition in was.editions)
    if any(edition and edition.withdrawn and after.is_undone(edition.batch, edition.path) for edition in gone):
        return "undo"

    def decided(editions: Sequence[Edition]) -> dict[str, object]:
        return {e.batch: (e.withdrawn, e.files, e.decisions) for e in editions}

    old, new = decided(passage.before), decided(after.editions)
    return "decision" if any(old[batch] != new[batch] for batch in old.keys() & new.keys()) else None
