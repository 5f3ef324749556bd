"""Rebuilds what `verify` found damaged, as far as the inputs allow."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from uuid import uuid4

from pipeline.batches.building.origins import Origin, Stored, still_delivered
from pipeline.batches.building.terms import Keep
from pipeline.batches.history.lost_decisions import forget_lost, lacks_a_decision, restore_decisions
from pipeline.batches.history.restating import judged_again, restated, start_build
from pipeline.batches.kinds import kind_of
from pipeline.batches.publishing.changes import Change, give_up_on
from pipeline.batches.publishing.compaction import damaged_copies
from pipeline.batches.publishing.proposals import Editions, carry_out, timeline_to_change
from pipeline.engine.steps.build import Runtime
from pipeline.errors import HealthpipeError, StepError
from pipeline.model.facts.progress import Say
from pipeline.sources import find_source
from pipeline.store.deciding.decisions import read_decisions
from pipeline.store.disk.files import write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.disk.records import find_record
from pipeline.store.lake.batches import (
    Batch,
    RunEntry,
    State,
    batch_file,
    batch_folders,
    find_batch,
    list_batches,
    save_batch,
    set_aside,
)
from pipeline.store.lake.published import Edition, backup_file, editions_by_batch, published_file, read_editions
from pipeline.store.views import warehouse
from pipeline.upkeep.verification import Fault, lost_changes


@dataclass
class Repair:
    failures: list[str] = field(default_factory=list)
    """Each sentence says why something could not be rebuilt."""
    changes: list[Change] = field(default_factory=list)


def repair_home(home: Home, faults: Sequence[Fault], say: Say, *, forget: bool = False) -> Repair:
    """Rebuilds the batches that have faults.

    With `forget`, it goes on without any decision of which no copy is left.
    """
    repair = Repair()
    for source in dict.fromkeys(fault.source for fault in faults):
        damaged = {fault.batch for fault in faults if fault.source == source}
        try:
            with locked(home, "source", source):
                _restore_the_list(home, source, {fault.file for fault in faults})
                repair.failures += _restore_records(home, source)
                restore_decisions(home, source)
                if forget:
                    forget_lost(home, source)
            read_decisions(home, source)
            order = [*(e.batch for e in read_editions(home, source)), *(b.name for b in list_batches(home, source))]
        except HealthpipeError as error:
            repair.failures.append(str(error))
            continue
        if lacks_a_decision(home, source):
            repair.failures.append(
                f"No copy is left of a decision about {source}, and nothing of it is rebuilt without that. Restore "
                "decisions/ from a backup, or add --forget-lost-decisions: batches then stay undone or accepted, and "
                "rows that a lost decision let in leave."
            )
            continue
        for name in (name for name in dict.fromkeys(order) if name in damaged or None in damaged):
            try:
                repair.changes += _rebuild(Runtime(home, str(uuid4()), say=say), source, name)
            except HealthpipeError as error:
                repair.failures.append(f"{source} batch {name}: {error}")
    with suppress(HealthpipeError):
        warehouse.rebuild(home)
    return repair


def _restore_the_list(home: Home, source: str, damaged: set[str]) -> None:
    """Mends `published.json` from its backup, or the backup from it."""
    listed, backup = published_file(home, source), backup_file(home, source)
    for lost, copy in ((listed, backup), (backup, listed)):
        if home.portable(lost) in damaged:
            if (editions := find_record(copy, list[Edition])) is None:
                raise StepError(f"No copy is left of {lost}, and nothing of {source} is rebuilt without it.")
            write_json(lost, editions)


def _restore_records(home: Home, source: str) -> Iterator[str]:
    """Drops what is damaged and can be done without, and makes a batch's lost record from its edition.

    It yields a sentence for each batch that has none, and is given up.
    """
    for path in (home.lake / source).glob("batches/*/runs/[!.]*"):
        if not find_record(path, RunEntry):
            path.unlink()
    for path in lost_changes(home, source, read_editions(home, source)):
        give_up_on(path)
    for path in list(damaged_copies(home, source)):
        path.unlink()
    editions = editions_by_batch(home, source)
    for name in {*editions, *(folder.name for folder in batch_folders(home, source))}:
        if find_record(record := batch_file(home, source, name), Batch):
            continue
        if not (edition := editions.get(name)):
            aside = set_aside(record.parent)
            yield f"Batch '{name}' of {source} is lost unpublished; run it again. Its tables are set aside in {aside}."
            continue
        holds = edition.accepted_despite if edition.withdrawn else []
        state = State.HELD if holds else State.UNDONE if edition.withdrawn else State.PUBLISHED
        save_batch(home, Batch(source, name, state=state, problems=holds, **edition.provenance()))


def _rebuild(runtime: Runtime, source_name: str, name: str) -> list[Change]:
    """Rebuilds a batch from its delivery if that is still what was read, and else from its stored raw tables."""
    home, source, changes = runtime.home, find_source(runtime.home, source_name), []

    def origin_of(batch: Batch) -> Origin:
        return still_delivered(home, source, batch) or Stored()

    with locked(home, "batch", source.name, name), locked(home, "source", source.name):
        timeline, record = timeline_to_change(runtime, source), find_batch(home, source.name, name)
        if not record or record.pruned or not record.steps or not kind_of(source, record).can_be_rebuilt:
            return []
        if edition := timeline.edition(name):
            again, broken = judged_again(timeline, edition, origin_of(edition.as_batch(record)))
            repaired = Editions(lambda stored: restated(stored.with_edition(again)))
            changes = [] if broken else carry_out(runtime, source, repaired, has_the_lock=True).changes
        if not edition or edition.steps != record.steps:
            rebuilt = replace(record)
            start_build(timeline, rebuilt, origin_of(record), Keep.ALL).ensure_all()
            save_batch(home, rebuilt if kind_of(source, record).is_real else record)
    return changes
