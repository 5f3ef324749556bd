"""Decisions that the lake shows were made, and that `decisions/` no longer holds."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.errors import Damaged, Remedy, StepError
from pipeline.store.deciding.decisions import (
    Decision,
    StoredDecision,
    copies_folder,
    copy_decisions,
    decision_files,
    decisions_folder,
    hashes_of,
    number_of,
    read_decisions,
    record_decisions,
)
from pipeline.store.disk.files import replacing
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import find_record
from pipeline.store.lake.batches import State, list_batches
from pipeline.store.lake.published import read_editions

WHY = "Stands in for a decision that was lost."


def require_decisions(home: Home, source: str) -> None:
    """Raises if a decision is lost, since to go on would take it back: an undone batch would be published again."""
    if _with_a_copy_only(home, source) or any(_stand_ins(home, source)):
        raise StepError(
            f"{decisions_folder(home, source)} lacks a decision, so nothing of {source} can be changed",
            Remedy("verify"),
        )
    copy_decisions(home, source)


def lacks_a_decision(home: Home, source: str) -> bool:
    with suppress(Damaged):  # That is a fault of its own.
        return bool(_with_a_copy_only(home, source) or _gaps(home, source) or any(_stand_ins(home, source)))
    return False


def restore_decisions(home: Home, source: str) -> None:
    """Mends each of the two copies from the other. The caller holds the source's lock."""
    folders = (decisions_folder(home, source), copies_folder(home, source))
    for one, other in (folders, folders[::-1]):
        for path in decision_files(one):
            if find_record(path, StoredDecision) and not find_record(other / path.name, StoredDecision):
                with replacing(other / path.name) as draft:
                    shutil.copyfile(path, draft)


def forget_lost(home: Home, source: str) -> None:
    """Gives up the decisions of which no copy is left.

    Batches stay undone or accepted, and the rest no longer apply.
    """
    for folder in (decisions_folder(home, source), copies_folder(home, source)):
        for path in (path for path in decision_files(folder) if not find_record(path, StoredDecision)):
            path.rename(path.with_suffix(".damaged"))
    stand_ins = list(_stand_ins(home, source))
    for number in _gaps(home, source):
        record_decisions(home, source, [Decision("lost", source, "", "healthpipe", WHY)], number)
    record_decisions(home, source, stand_ins)


def _with_a_copy_only(home: Home, source: str) -> list[Path]:
    copies = decision_files(copies_folder(home, source))
    return [path for path in copies if not (decisions_folder(home, source) / path.name).exists()]


def _gaps(home: Home, source: str) -> list[int]:
    numbers = set(map(number_of, decision_files(decisions_folder(home, source))))
    return sorted(set(range(1, max(numbers, default=0))) - numbers)


def _stand_ins(home: Home, source: str) -> Iterator[Decision]:
    """Yields a substitute for each lost decision that a stored batch rests on."""
    editions, batches = read_editions(home, source), list_batches(home, source)
    history = read_decisions(home, source).history  # Last, since a decision is written before what it changes.
    made = {(decision.kind, decision.batch) for decision in history}
    for id in sorted({id for edition in editions for id in edition.decisions} - {d.id for d in history}):
        yield Decision("lost", source, "", "healthpipe", WHY, id=id)
    undone = [batch.name for batch in batches if batch.state is State.UNDONE and not batch.followed]
    undone += [e.batch for e in editions if e.withdrawn and not (e.accepted_despite or e.followed)]
    for batch in dict.fromkeys(undone):
        if ("undo", batch) not in made:
            yield Decision("undo", source, batch, "healthpipe", WHY)
    for edition in editions:
        if edition.accepted_despite and not edition.withdrawn and ("accept", edition.batch) not in made:
            yield Decision("accept", source, edition.batch, "healthpipe", WHY, files=hashes_of(edition.files))
