"""How senders are shown outside the lake. A sender's column may hold a patient's name, like any other text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.model.declaration.tables import Table
from pipeline.model.facts.steps import JudgeFacts
from pipeline.model.privacy.masking import LONGEST_VALUE, MANY_PEOPLE, MASK, safety_of_senders
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import Edition, shown

UNNAMED = "(no sender)"


@dataclass(frozen=True)
class SenderNames:
    """A name is shown only if it is declared safe, is listed, or has ten people."""

    home: Home
    table: Table
    editions: Sequence[Edition]
    unpublished: JudgeFacts | None = None
    """What judging noted of a batch that may not be among the editions."""

    def __getitem__(self, sender: str | None) -> str:
        """The name, or words that can start a sentence in its place."""
        shown = self.shown(sender) or UNNAMED
        return shown if shown in (UNNAMED, MASK, (sender or "")[:LONGEST_VALUE]) else f"A sender of {shown}"

    def shown(self, sender: str | None) -> str:
        safety = safety_of_senders(self.table)
        return safety.shown(
            sender, common=bool(sender and (safety.vouches_for(sender) or sender.upper() in self._known))
        )

    @cached_property
    def _known(self) -> set[str]:
        manifests = ((each.batch, each.manifest_of(self.home, f"judge.{self.table.name}")) for each in self.editions)
        judged = {batch: manifest.judged for batch, manifest in manifests if manifest}
        known = {s for facts in (*judged.values(), self.unpublished) if facts for s in facts.get("named_senders", ())}
        # Where a table names nobody, its rows count as people, and they add up over the batches that readers see.
        rows = Counter[str]()
        for facts in filter(None, (judged.get(edition.batch) for edition in shown(self.editions))):
            for sender, (sent, _) in facts.get("senders", {}).items() if facts.get("names_nobody") else ():
                rows[sender.upper()] += sent
        return {*map(str.upper, known), *(sender for sender, count in rows.items() if count >= MANY_PEOPLE)}
