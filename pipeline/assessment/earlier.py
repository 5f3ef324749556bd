"""The published batches that a batch is compared with: a night with nights, and a snapshot with snapshots."""

from dataclasses import dataclass

from pipeline.assessment import Assessor
from pipeline.model.facts.files import FileFacts
from pipeline.model.facts.steps import JudgeFacts
from pipeline.store.lake.batches import Batch, manifest_of
from pipeline.store.lake.steps import Manifest

BATCHES_REMEMBERED = 8
BATCHES_SEARCHED = 50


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
    alike = [edition for edition in batch.load_mode.comparable(editions) if edition.mode == batch.mode]
    before = [e for e in alike if e.batch != batch.name and (e.as_of, e.arrived) < (batch.as_of, batch.arrived)]
    before += [e for e in alike if e.batch == batch.name and e.files != batch.files]
    found: list[TableFacts] = []
    senders = _senders_of(manifest_of(assessor.home, batch, f"judge.{table}"))
    for edition in reversed(before[-BATCHES_SEARCHED:]):
        judged = edition.manifest_of(assessor.home, f"judge.{table}")
        if judged and batch.load_mode.has_like_senders(senders, _senders_of(judged)):
            read = edition.manifest_of(assessor.home, f"read.{table}")
            found += [TableFacts(edition.batch, read.file, judged.judged)] if read else []
        if len(found) == BATCHES_REMEMBERED:
            break
    return found[::-1]


def _senders_of(judged: Manifest | None) -> set[str]:
    return {sender for sender, (rows, _) in judged.judged.get("senders", {}).items() if rows} if judged else set()
