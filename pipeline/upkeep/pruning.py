"""Frees the tables of superseded batches. Manifests, ledgers, run logs and masked reports stay."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, TypedDict
from uuid import uuid4

from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.compaction import unused_copies
from pipeline.batches.publishing.proposals import Editions, carry_out
from pipeline.engine.steps.build import Runtime
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import resolve
from pipeline.store.deciding.decisions import read_decisions
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.lake.batches import Batch, State, list_batches, require_batch
from pipeline.store.lake.published import Edition, read_editions, shown, unused_steps
from pipeline.store.views import warehouse


class Freed(TypedDict):
    source: str
    batch: str
    what: Literal["tables", "earlier runs", "compacted copies"]
    bytes: int


def prune_source(home: Home, source: Source, overrides: Mapping[str, str], *, dry_run: bool) -> Iterator[Freed]:
    keep = resolve(source, home.settings(), overrides).keep_superseded
    for name in (batch.name for batch in list_batches(home, source.name)):
        with ExitStack() as locks:
            for lock in () if dry_run else (("batch", source.name, name), ("source", source.name)):
                locks.enter_context(locked(home, *lock))
            batch, editions = require_batch(home, source.name, name), read_editions(home, source.name)
            edition = next((each for each in editions if each.batch == name), None)
            history = read_decisions(home, source.name).history
            if not edition or batch.state is not State.PUBLISHED or any(name in (d.batch, *d.batches) for d in history):
                continue
            superseded = name not in _wanted(editions, keep)
            doomed = _tables(home, batch) if superseded else unused_steps(home, batch, edition)
            size = sum(file.stat().st_size for path in doomed for file in (path, *path.rglob("*")) if file.is_file())
            if doomed and not dry_run:
                if superseded:
                    # Recorded first, so that nothing can show the batch while its files go.
                    pruned = Editions(partial(Timeline.with_edition, edition=replace(edition, pruned=True)))
                    carry_out(Runtime(home, str(uuid4())), source, pruned, has_the_lock=True)
                for path in doomed:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            if doomed:
                yield {
                    "source": source.name,
                    "batch": name,
                    "what": "tables" if superseded else "earlier runs",
                    "bytes": size,
                }
    with nullcontext() if dry_run else locked(home, "source", source.name):
        if copies := unused_copies(home, source.name):
            yield Freed(
                source=source.name, batch="", what="compacted copies", bytes=sum(c.stat().st_size for c in copies)
            )
        if copies and not dry_run:
            warehouse.rebuild_if_stale(home)
            for copy in copies:
                copy.unlink()
    if not dry_run:
        warehouse.rebuild_if_stale(home)


def _wanted(editions: Sequence[Edition], keep: int) -> set[str]:
    """Returns what readers see, and what they would see after each of `keep` undos."""
    left, wanted = [edition for edition in editions if not edition.withdrawn], set[str]()
    for _ in range(min(keep + 1, len(editions))):
        wanted |= {edition.batch for edition in shown(left)}
        left = [edition for edition in left if edition.batch not in wanted]
    return wanted


def _tables(home: Home, batch: Batch) -> list[Path]:
    unmasked = home.reports(batch.source, batch.name).glob("report-identifying.html")
    tables = home.batch_folder(batch.source, batch.name).glob("steps/*/*.parquet")
    # Those of periods are counts, and tell when each report first came.
    return [*(path for path in tables if not path.name.startswith("periods.")), *unmasked]
