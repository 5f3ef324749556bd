"""Runs a declaration in a scratch home, to learn about it without changing anything."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from pipeline.engine.plan import Plan
from pipeline.engine.steps.build import Build, Runtime
from pipeline.engine.steps.raw_tables import Delivered
from pipeline.hashing import digest
from pipeline.model.columns.types import Column
from pipeline.model.declaration.feeds import Delivery
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import resolve
from pipeline.sqltext import name
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.disk.remembered import remembered
from pipeline.store.disk.scratch import NoScratchSpace, scratch_folder
from pipeline.store.lake.batches import Batch
from pipeline.store.tables.foreign import Foreign

ANY_DAY = date(2026, 1, 1)


def scratch_build(
    scratch: Path, source: Source, delivery: Delivery, overrides: Mapping[str, str], as_of: date | None = None
) -> Build:
    batch = Batch(source.name, "rehearsal", as_of=(as_of or date.today()).isoformat(), arrived=now())
    runtime = Runtime(Home(scratch), batch.name)
    return Build(runtime, Plan(source), resolve(source, {}, overrides), batch, Delivered(delivery))


def rehearse(home: Home, source: Source) -> None:
    """Runs every step on empty tables, which raises for any SQL that cannot be bound.

    What has passed is not tried again.
    """
    # A function need not cope with empty tables, so a query without rows stands in for it.
    derived = [replace(t, function=None, sql=_no_rows(t.columns)) if t.function else t for t in source.derived]
    source = replace(source, derived=derived)

    def build_in(folder: Path) -> Build:
        build = scratch_build(folder, source, Delivery({}, []), {}, ANY_DAY)
        build.runtime = replace(build.runtime, stand_ins=dict(_empty_tables(build)), is_a_rehearsal=True)
        return build

    def passes() -> bool:
        with scratch_folder(home) as scratch:
            return bool(build_in(scratch).ensure_all())

    planned = build_in(home.root)  # Nothing of it is made.
    with suppress(NoScratchSpace):  # Nothing can be run in such a home, and it must still be readable.
        remembered(digest(planned.fingerprints, planned.runtime.stand_ins), bool, passes)


def _no_rows(columns: Sequence[Column]) -> str:
    return f"SELECT {', '.join(f'NULL::{c.sql_type} AS {name(c.name)}' for c in columns)} WHERE false"


def _empty_tables(build: Build) -> Iterator[tuple[str, Foreign]]:
    for qualified in (table for step in build.plan.steps.values() for table in step.foreign):
        source, table = qualified.split(".", 1)
        output = next(each for each in Plan(build.source.others[source]).writer[table].outputs if each.name == table)
        columns = ", ".join(f"NULL::{field.type} AS {name(field.name)}" for field in output.fields)
        yield qualified, Foreign(f"(SELECT {columns} WHERE false)", "")
