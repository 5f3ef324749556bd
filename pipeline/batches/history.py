"""The published batches that a batch is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.model.facts import FileFacts, JudgeFacts
from pipeline.store.batches import Batch
from pipeline.store.home import Home
from pipeline.store.published import Edition

BATCHES_REMEMBERED = 8


@dataclass(frozen=True)
class TableFacts:
    batch: str
    read: FileFacts
    judged: JudgeFacts


class History:
    def __init__(self, home: Home, batch: Batch, published: Sequence[Edition]) -> None:
        self._home = home
        editions = [edition for edition in published if edition.scope == batch.scope]
        own = next((edition for edition in editions if edition.batch == batch.name), None)
        self.of_same_files = own if own and own.files == batch.files else None
        self.overwritten = own if own and not own.withdrawn and not self.of_same_files else None
        place = (batch.as_of, batch.arrived)
        before = [e for e in editions if e is not own and not e.withdrawn and (e.as_of, e.arrived) < place]
        # A delivery that was overwritten in place is compared with what it replaces.
        in_order = [*sorted(before, key=lambda e: (e.as_of, e.arrived)), *filter(None, [self.overwritten])]
        self.editions = in_order[-BATCHES_REMEMBERED:]

    def of(self, table: str) -> list[TableFacts]:
        """Oldest first."""
        found = []
        for edition in (e for e in self.editions if not any(line.get("mended") for line in e.ledger)):
            read, judged = (edition.manifest_of(self._home, f"{kind}.{table}") for kind in ("read", "judge"))
            found += [TableFacts(edition.batch, read.file, judged.judged)] if read and judged else []
        return found
