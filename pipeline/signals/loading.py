"""One call's chunks, each judged by the engine as a batch and then written as final files."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from functools import cached_property
from uuid import uuid4

import pandas as pd

from pipeline.batches.gate import examine
from pipeline.batches.holds import percent
from pipeline.batches.origins import Script
from pipeline.batches.publishing import commit
from pipeline.batches.restating import start_build
from pipeline.batches.states import Stands, advance
from pipeline.batches.terms import Keep
from pipeline.batches.timeline import Timeline
from pipeline.engine.database import blaming, connect_in_memory, workspace
from pipeline.engine.steps.build import Runtime
from pipeline.errors import Held, UsageError
from pipeline.model.settings import resolve
from pipeline.shell import command
from pipeline.signals.progress import Call, Part, all_calls
from pipeline.sources.signals import declare
from pipeline.sources.signals.code_folder import CodeFolder
from pipeline.sources.signals.definitions import Signal
from pipeline.sources.signals.final_files import FinalFiles
from pipeline.sources.signals.patient_ids import PatientIds
from pipeline.sources.signals.preparation import Preparation, Prepared
from pipeline.sources.signals.raw_rows import feeds_of
from pipeline.sources.signals.units import write_stub
from pipeline.sqltext import parquet
from pipeline.store import warehouse
from pipeline.store.batches import Batch, State, finished_steps, list_batches, require_batch, save_batch
from pipeline.store.decisions import Decisions
from pipeline.store.files import TEMPORARY, now, temporary_beside
from pipeline.store.holds import Hold
from pipeline.store.home import Home
from pipeline.store.published import Edition, edition_of, read_editions, table_files

DRIVER = "a load.py"


class Loading:
    def __init__(
        self, code: CodeFolder, call: Call, say: Callable[[str], None], *, tested: bool, interactive: bool
    ) -> None:
        self.home, self.code, self.call, self.say = Home(code.workdir), code, call, say
        self.source = replace(declare(code, tested=tested), derived=[])
        self.settings = resolve(self.source, self.home.settings(), {"mode": "append"})
        self.preparation = Preparation(code, self.source, PatientIds(self.home), interactive)
        self.final = FinalFiles(self.home.root)
        self._others = [other for other in all_calls(self.home) if other.name != call.name]
        self._runtime = Runtime(self.home, str(uuid4()))

    def forget(self, parts: Sequence[Part]) -> None:
        """The call starts from its first chunk again, and skips the parts that it still has."""
        self.call.parts = [part for part in self.call.parts if part not in parts]
        self.call.redone = sorted({*self.call.redone, *(name for part in parts for name in part.signals)})
        self.call.next_chunk, self.call.finished = 0, False
        self.call.save(self.home)

    def tidy(self) -> None:
        """Removes the files and batches of no finished part: forgotten ones, and what a kill left."""
        calls = [*self._others, self.call]
        wanted = {(s, call.file_number(part.chunk)) for call in calls for part in call.parts for s in part.signals}
        for signal, numbers in self.final.present().items():
            for number in (number for number in numbers if (signal, number) not in wanted):
                self.final.remove(signal, number)
        for draft in self.home.root.glob(f"*/{TEMPORARY}*"):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
        self.publish()
        ours = {part.batch for part in self.call.parts}
        for batch in list_batches(self.home, "signals"):
            if batch.name.startswith(self.call.name) and batch.name not in ours:
                shutil.rmtree(self.home.batch_folder("signals", batch.name))

    def load(self, chunk: int, frame: pd.DataFrame, names: Sequence[str]) -> None:
        had = [part for part in self.call.parts if part.chunk == chunk]
        groups: dict[tuple[bool, str], list[Prepared]] = {}
        for route in self.preparation.routes(frame, names):
            if not any(route.delivered in part.routes for part in had):
                prepared = self.preparation.prepare(route, chunk)
                key = (not self.code.is_demographic(route.name), prepared.unit.stem if prepared.unit else "")
                groups.setdefault(key, []).append(prepared)
        del frame
        new: list[Part] = []
        for group in groups.values():
            new.append(self._judge(chunk, group, [*had, *new]))
        self._refuse_if_mostly_quarantined(new, list(groups.values()))
        self._write_final_files(
            chunk, [*had, *new], {*self.call.redone} | {name for part in new for name in part.signals}
        )
        self.call.parts += new
        self.call.next_chunk = chunk + 1
        self.call.save(self.home)
        rows_in, quarantined = sum(part.rows_in for part in new), sum(part.quarantined for part in new)
        self.say(f"chunk {chunk}: {rows_in:,} rows in, {quarantined:,} quarantined")

    def publish(self) -> None:
        """Lets `healthpipe sql`, `status` and `why` see every finished part, and no other."""
        parts = [part for call in (*self._others, self.call) for part in call.parts]
        timeline = commit(examine(self._timeline(part.batch for part in parts))).timeline
        for batch in list_batches(self.home, "signals"):
            if timeline.edition(batch.name) and batch.state is not State.PUBLISHED:
                advance(batch, timeline.standing(batch))
                save_batch(self.home, batch)
        if self.preparation.ids.renumbered:
            self.final.write_ids(self.preparation.ids.table)
        warehouse.rebuild_if_stale(self.home)

    def _judge(self, chunk: int, group: Sequence[Prepared], same_chunk: Sequence[Part]) -> Part:
        taken = {part.batch for part in same_chunk}
        stem = f"{self.call.name}-{chunk:05}"
        name = next(name for n in range(len(taken) + 1) if (name := f"{stem}-{n}" if n else stem) not in taken)
        batch = Batch(
            "signals", name, "", date.today().isoformat(), now(), {"mode": "append"}, mode="append", driver=DRIVER
        )
        rows = [some for prepared in group for some in prepared.rows]
        feeds = feeds_of(self.source.tables, rows, name, f"chunk {chunk}", uuid4().hex)
        before = [*(part for call in (*self._others, self.call) for part in call.parts), *same_chunk]
        timeline = self._timeline(part.batch for part in before if self._is_consulted(part))
        build = start_build(timeline, batch, Script(feeds), Keep.NOTHING)
        advance(batch, timeline.standing(batch))
        save_batch(self.home, batch)
        with build.head_start(build.plan.steps.values()):
            self._editions[name] = edition = build.edition
        if holds := build.holds():
            self._hold([name], holds, f"Chunk {chunk} is held. {' '.join(hold.sentence for hold in holds)}")
        for step in build.plan.of_kind("judge"):
            for sentence in (s for failures in build.finished[step.name].judged["tests"].values() for s in failures):
                self.say(f"chunk {chunk}: {sentence}")
        part = Part(
            name,
            chunk,
            routes=[prepared.route.delivered for prepared in group],
            signals=sorted({some.signal for some in rows if some.signal in self.code.signals}),
            used_unit=group[0].unit is not None,
            rows_in=sum(line["rows_in"] for line in edition.ledger),
            quarantined=sum(line["quarantined"] for line in edition.ledger),
        )
        return replace(part, recipe=part.recipe_now(self.code))

    @cached_property
    def _editions(self) -> dict[str, Edition]:
        return {edition.batch: edition for edition in read_editions(self.home, "signals")}

    def _is_consulted(self, part: Part) -> bool:
        """Later rows are judged against demographics and singletons only, so that a chunk's cost stays its own."""
        signals = filter(None, map(self.code.signals.get, part.signals))
        return any({"demographic", "singleton"} & set(signal.classes) for signal in signals)

    def _timeline(self, batches: Iterable[str]) -> Timeline:
        return Timeline(self._runtime, self.source, list(map(self._edition, dict.fromkeys(batches))), Decisions())

    def _edition(self, name: str) -> Edition:
        """A part that was finished just before a kill is not among the published ones yet."""
        if name not in self._editions:
            batch = replace(require_batch(self.home, "signals", name), mode="append")
            self._editions[name] = edition_of(self.home, batch, finished_steps(self.home, batch))
        return self._editions[name]

    def _refuse_if_mostly_quarantined(self, new: Sequence[Part], groups: Sequence[Sequence[Prepared]]) -> None:
        parts = [*self.call.parts, *new]
        rows_in, quarantined = sum(part.rows_in for part in parts), sum(part.quarantined for part in parts)
        if not new or quarantined <= self.settings.hold_above * rows_in:
            return
        worst, group = max(zip(new, groups, strict=True), key=lambda pair: pair[0].quarantined)
        route = max(group, key=lambda prepared: len(prepared.route.frame)).route
        unit = group[0].unit or (
            route.name in self.code.signals and write_stub(self.code, route.name, list(route.frame))
        )
        query = command("sql", "--home", self.home.root, "--batch", worst.batch, "FROM audit.findings", here=True)
        why = (
            f"Chunk {worst.chunk} is held: {quarantined:,} of {rows_in:,} rows so far are quarantined, over the limit "
            f"of {percent(self.settings.hold_above)}. See why with: {query}. Mend the data"
            + (f", or the unit {unit}." if unit else ".")
        )
        self._hold([part.batch for part in new], [Hold("threshold", "", why)], why)

    def _hold(self, batches: Sequence[str], holds: Sequence[Hold], why: str) -> None:
        for batch in (require_batch(self.home, "signals", name) for name in batches):
            advance(batch, Stands(holds=holds))
            save_batch(self.home, batch)
        raise Held(why)

    def _write_final_files(self, chunk: int, parts: Sequence[Part], changed: set[str]) -> None:
        number = self.call.file_number(chunk)
        signals = [self.code.signals[name] for name in sorted(changed & {s for part in parts for s in part.signals})]
        for other in self._others:
            theirs = {name for part in other.parts if other.file_number(part.chunk) == number for name in part.signals}
            for name in sorted(theirs & {signal.name for signal in signals}):
                raise UsageError(
                    f"Another call wrote {name}.{number}; give this one a start_write_batch past its chunks."
                )
        spill = temporary_beside(self.home.lake / "spill")

        def write(signal: Signal) -> int:
            editions = [self._edition(part.batch) for part in parts if signal.name in part.signals]
            kept = parquet(*table_files(self.home, editions)[f"checked.{signal.table}"])
            with db.cursor() as cursor:
                return self.final.write(cursor, signal, kept, number)

        with (
            blaming("Writing the final files"),
            workspace(connect_in_memory, self.settings, spill) as db,
            ThreadPoolExecutor(2) as pool,
        ):
            list(pool.map(write, signals))
