"""Moves a whole delivery into the inbox, and the place with it, so that a kill loses neither."""

import shutil
from datetime import date
from itertools import count
from pathlib import Path

from pipeline.batches.arrival.requests import Request, requested_batch
from pipeline.fetching.base import Brought
from pipeline.model.declaration.source import Source
from pipeline.store.disk.files import now, seal, sync
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.exchanges.fetches import Fetched, FetchState, note_fetched, save_state
from pipeline.store.lake.batches import find_batch, save_batch


def scratch_of(home: Home, source: str) -> Path:
    """Hidden in the inbox, which may be on another disk than the lake."""
    return home.inbox(source) / ".fetching"


def clear_scratch(home: Home, source: str) -> None:
    if (scratch := scratch_of(home, source)).exists():
        shutil.rmtree(scratch)


def land(home: Home, source: Source, state: FetchState, brought: Brought, where: str) -> Fetched:
    assert brought.folder
    for path in (*brought.folder.rglob("*"), brought.folder):
        seal(path)
    with locked(home, "naming", source.name):
        when, as_of = now(), brought.as_of.isoformat() if brought.as_of else None
        record = Fetched(_free_name(home, source.name, when), where, when, as_of, brought.counts)
        state.landing, state.next_place = record, brought.place
        save_state(home, source.name, state)
        brought.folder.rename(home.inbox(source.name) / record.delivery)
        sync(home.inbox(source.name))
        finish_landing(home, source, state)
    return record


def finish_landing(home: Home, source: Source, state: FetchState) -> None:
    """Completes a landing, also after a kill: the inbox shows whether it got there.

    The caller holds the naming lock.
    """
    if not (record := state.landing):
        return
    if (path := home.inbox(source.name) / record.delivery).exists():
        note_fetched(home, source.name, record)
        if not find_batch(home, source.name, record.delivery):
            as_of = date.fromisoformat(record.as_of) if record.as_of else None
            save_batch(home, requested_batch(home, source, Request(record.delivery, path, as_of)))
        state.place = state.next_place
    state.landing, state.next_place = None, {}
    save_state(home, source.name, state)


def _free_name(home: Home, source: str, when: str) -> str:
    """Names a delivery by the time alone, since a remote name could be a person's."""
    stamp = when[:19].replace("T", "_").replace(":", "")
    names = (stamp if number == 1 else f"{stamp}-{number}" for number in count(1))
    return next(n for n in names if not (home.inbox(source) / n).exists() and not find_batch(home, source, n))
