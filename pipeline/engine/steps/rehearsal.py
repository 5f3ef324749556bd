"""Runs a declaration in a scratch home, to learn about it without changing anything."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from pipeline.engine.plan import Plan
from pipeline.engine.steps.build import Build, Runtime
from pipeline.engine.steps.raw_tables import Delivered
from pipeline.hashing import digest
from pipeline.model.feeds import Delivery
from pipeline.model.settings import resolve
from pipeline.model.source import Source
from pipeline.store.batches import Batch
from pipeline.store.files import now
from pipeline.store.home import Home

_rehearsed: set[str] = set()


@contextmanager
def scratch_build(source: Source, delivery: Delivery, overrides: Mapping[str, str]) -> Iterator[Build]:
    with tempfile.TemporaryDirectory() as scratch:
        batch = Batch(source.name, "rehearsal", "", date.today().isoformat(), now())
        runtime = Runtime(Home(Path(scratch)), batch.name)
        yield Build(runtime, Plan(source), resolve(source, {}, overrides), batch, Delivered(delivery))


def rehearse(source: Source) -> None:
    """Every step on empty tables, which raises for any SQL that cannot be bound."""
    if (declared := digest(source)) not in _rehearsed:  # The console loads the source for every page.
        with scratch_build(source, Delivery({}, []), {}) as build:
            build.ensure_all()
        _rehearsed.add(declared)
