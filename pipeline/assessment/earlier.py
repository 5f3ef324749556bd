"""The published batches that a batch is compared with: a night with nights, and a snapshot with snapshots."""

from dataclasses import dataclass

from pipeline.assessment import Assessor
from pipeline.model.facts import JudgeFacts
from pipeline.model.file_facts import FileFacts
from pipeline.model.modes import MODES
from pipeline.store.batches import Batch

BATCHES_REMEMBERED = 8


@dataclass(frozen=True)
class TableFacts:
    batch: str
    read: FileFacts
    judged: JudgeFacts


def earlier_facts(assessor: Assessor, batch: Batch, table: str) -> list[TableFacts]:
    """Oldest first. A delivery that was overwritten in place is compared with what it replaces."""
    editions = sorted(
        (edition for edition in assessor.editions if edition.scope == batch.scope and not edition.withdrawn),
        key=lambda edition: (edition.as_of, edition.arrived),
    )
    if MODES[batch.mode].is_partial:
        editions = editions[1:]  # The first is the full load, in whichever mode it ran.
    alike = [edition for edition in editions if edition.mode == batch.mode and not edition.mended]
    before = [e for e in alike if e.batch != batch.name and (e.as_of, e.arrived) < (batch.as_of, batch.arrived)]
    before += [e for e in alike if e.batch == batch.name and e.files != batch.files]
    found = []
    for edition in before[-BATCHES_REMEMBERED:]:
        read, judged = (edition.manifest_of(assessor.home, f"{kind}.{table}") for kind in ("read", "judge"))
        if read and judged:
            found.append(TableFacts(edition.batch, read.file, judged.judged))
    return found
