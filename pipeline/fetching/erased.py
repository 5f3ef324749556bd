"""Removes the fetched deliveries that may hold an erased person. Their raw tables, which do not, stand in for them.

healthpipe wrote these files, so they are its own to clear. It cannot rewrite every format, so each goes whole.
"""

import shutil
from pathlib import Path

from pipeline.engine.reading.folders import Listing
from pipeline.errors import DeliveryError
from pipeline.fetching.landing import clear_scratch
from pipeline.model.declaration.source import Source
from pipeline.model.facts.files import parts_of
from pipeline.store.deciding.decisions import read_decisions
from pipeline.store.deciding.erasures import Erasures
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import is_locked
from pipeline.store.exchanges.fetches import fetched_deliveries, is_fetching
from pipeline.store.lake.batches import Batch, State, finished_steps, list_batches


def discard_erased(home: Home, source: Source, *, holds_the_locks: bool = False) -> list[Path]:
    """Returns those that must stay for now, since they have not been read and their rows would be lost."""
    erasures, unread = Erasures(home, read_decisions(home, source.name).erasures), []
    if not erasures.decisions:
        return []
    if not is_fetching(home, source.name):
        clear_scratch(home, source.name)
    fetched, bin = fetched_deliveries(home, source.name), home.inbox(source.name) / ".discarded"
    shutil.rmtree(bin, ignore_errors=True)
    for batch in list_batches(home, source.name):
        if (path := home.root / batch.path) not in fetched or not path.exists():
            continue
        is_in_use = not holds_the_locks and is_locked(home, "batch", source.name, batch.name)
        if is_in_use or not _can_do_without_it(home, batch):
            unread.append(path)
        elif not _is_clear(home, batch, erasures):
            path.rename(bin)  # At once, or a kill would leave what looks like a changed delivery.
            shutil.rmtree(bin)
    return unread


def _can_do_without_it(home: Home, batch: Batch) -> bool:
    done = {step.step for step in finished_steps(home, batch).values()}
    reads = {step for step in batch.steps if step.startswith("read.")}
    return batch.pruned or batch.state is State.UNDONE or bool(reads and reads <= done)


def _is_clear(home: Home, batch: Batch, erasures: Erasures) -> bool:
    """Says whether every row of every file was compared with every erasure, and none was an erased person's."""
    tables = [step.file for step in finished_steps(home, batch).values() if step.kind == "read"]
    if any("form" in table for table in tables) or erasures.marks("clear"):
        return False  # Neither what a form leaves unread nor an emptied cell is noted.
    if any(t.get("erased") or t.get("other_sheets") or t.get("erasures") != erasures.ids for t in tables):
        return False
    read = {part["file"] for table in tables for part in parts_of(table) if "problem" not in part}
    try:
        return all(file.name in read for file in Listing(home.root / batch.path).files)
    except DeliveryError:
        return False
