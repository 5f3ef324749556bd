"""The result of taking a change to the gate."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.changes import Change, Moved, as_note
from pipeline.model.facts.problems import LOSSES, Problem, note
from pipeline.store.disk.files import now
from pipeline.store.lake.batches import Batch
from pipeline.store.lake.published import Edition, shown
from pipeline.store.tables.stack import Stack

LINES_NOTED = 20


@dataclass(frozen=True)
class Publication:
    """Says what going from the editions `before` to those of `timeline` does for readers, or would do."""

    timeline: Timeline
    before: Sequence[Edition]
    moved: list[Moved] = field(default_factory=list)
    holds: list[Problem] = field(default_factory=list)

    @cached_property
    def batches(self) -> list[str]:
        """Names the batches whose published tables change."""

        def without_bookkeeping(edition: Edition) -> Edition:
            return replace(edition, history="", against={}, derived_behind=False, displaced=None, revision=0)

        before = {edition.batch: without_bookkeeping(edition) for edition in self.before}
        return [each.batch for each in self.timeline.editions if without_bookkeeping(each) != before.get(each.batch)]

    @cached_property
    def changes(self) -> list[Change]:
        return [each.summary(self.timeline.source.name) for each in self.moved]

    @property
    def losses(self) -> list[Problem]:
        return [hold for hold in self.holds if hold.code in LOSSES]

    def sides(self, scope: str) -> tuple[Stack, Stack]:
        """Returns what readers see of a scope, and what they would see."""
        home, name, old = self.timeline.home, self.timeline.source.name, shown(self.before)
        new = self.timeline.chains.get(scope, [])
        return Stack(home, name, [edition for edition in old if edition.scope == scope]), Stack(home, name, new)

    def note_on(self, batch: Batch) -> None:
        """Keeps with the batch, for its report, what readers lost by it or what happened to its published rows."""
        own = [change for change in self.changes if change["batch"] == batch.name and not change["whole"]]
        if batch.name in self.batches and all(edition.batch != batch.name for edition in self.before):
            lost = (c for c in self.changes if c["change"] == "left" or (c["change"] == "changed" and c["rows"]))
            replaced = [change for change in self.changes if change["reason"] == "replaced"]
            batch.changes = [as_note(change) for change in lost if change not in replaced][:LINES_NOTED]
            if replaced:
                batches = list(dict.fromkeys(change["batch"] for change in replaced))
                batch.changes.insert(0, note("change", form="replaced", batches=batches))
        elif own:
            batch.changes = [as_note(change, form="again", day=now()[:10]) for change in own][:LINES_NOTED]
