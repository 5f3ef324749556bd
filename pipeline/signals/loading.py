"""One call's chunks, each judged by the engine as a batch and then written as final files."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from uuid import uuid4

import pandas as pd

from pipeline.batches.building.holds import over_the_threshold, quarantined_by_rule
from pipeline.batches.building.origins import Given
from pipeline.batches.building.terms import Keep
from pipeline.batches.history.restating import start_build
from pipeline.batches.history.timeline import Timeline, record_state
from pipeline.batches.publishing.gate import examine
from pipeline.batches.publishing.proposals import Proposal, carry_out
from pipeline.batches.publishing.publication import Publication
from pipeline.engine.database import database_for
from pipeline.engine.steps.build import Runtime
from pipeline.errors import Held, UsageError
from pipeline.model.declaration.feeds import Delivery
from pipeline.model.settings.resolving import resolve
from pipeline.shell import command
from pipeline.signals.progress import Call, Portion, all_calls
from pipeline.sources.signals import declare
from pipeline.sources.signals.code_folder import CodeFolder
from pipeline.sources.signals.definitions import Signal
from pipeline.sources.signals.final_files import FinalFiles
from pipeline.sources.signals.patient_ids import PatientIds
from pipeline.sources.signals.preparation import Preparation, Prepared
from pipeline.sources.signals.raw_rows import feeds_of
from pipeline.sources.signals.units import write_stub
from pipeline.sqltext import parquet
from pipeline.store.deciding.decisions import Decisions
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State, finished_steps, list_batches, require_batch
from pipeline.store.lake.published import Edition, edition_of, read_editions, table_files
from pipeline.store.views import warehouse

DRIVER = "a load.py"


@dataclass
class _FinishedPortions(Proposal):
    portions: Timeline
    discarding: str | None
    """This call's other batches go: those that are to be done again, and those that a kill left."""

    def offer(self, timeline: Timeline) -> Publication:
        for edition in (each for each in timeline.editions if not self.portions.edition(each.batch)):
            record_state(self.portions, require_batch(timeline.home, "signals", edition.batch))
        return examine(self.portions)

    def record(self, publication: Publication) -> None:
        timeline, home = publication.timeline, publication.timeline.home
        for batch in list_batches(home, "signals"):
            if timeline.edition(batch.name) and batch.state is not State.PUBLISHED:
                record_state(timeline, batch)
            elif self.discarding and batch.name.startswith(self.discarding) and not timeline.edition(batch.name):
                folder = home.batch_folder("signals", batch.name)
                shutil.rmtree(folder / "steps", ignore_errors=True)  # First, or a kill would look like a lost record.
                shutil.rmtree(folder)
        warehouse.rebuild_if_stale(home)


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

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Before and after the call's chunks, readers see every finished portion and nothing else."""
        portions = [(call, portion) for call in (*self._others, self.call) for portion in call.parts]
        self.final.keep_only({(s, call.file_number(each.chunk)) for call, each in portions for s in each.signals})
        carry_out(self._runtime, self.source, self._finished(discarding=self.call.name), has_the_lock=True)
        try:
            yield
        finally:
            carry_out(self._runtime, self.source, self._finished(), has_the_lock=True)
            if self.preparation.ids.renumbered:
                self.final.write_ids(self.preparation.ids.table)

    def _finished(self, discarding: str | None = None) -> Proposal:
        portions = [portion for call in (*self._others, self.call) for portion in call.parts]
        return _FinishedPortions(self._timeline(portion.batch for portion in portions), discarding)

    def load(self, chunk: int, frame: pd.DataFrame, names: Sequence[str]) -> None:
        had = [portion for portion in self.call.parts if portion.chunk == chunk]
        groups: dict[tuple[bool, str], list[Prepared]] = {}
        for route in self.preparation.routes(frame, names):
            if not any(route.delivered in portion.routes for portion in had):
                prepared = self.preparation.prepare(route, chunk)
                key = (not self.code.is_demographic(route.name), prepared.unit.stem if prepared.unit else "")
                groups.setdefault(key, []).append(prepared)
        del frame
        new: list[Portion] = []
        for group in groups.values():
            new.append(self._judge(chunk, group, [*had, *new]))
        self._refuse_if_mostly_quarantined(new, list(groups.values()))
        self._write_final_files(
            chunk, [*had, *new], {*self.call.redone} | {name for portion in new for name in portion.signals}
        )
        self.call.parts += new
        self.call.next_chunk = chunk + 1
        self.call.save(self.home)
        rows_in, quarantined = sum(portion.rows_in for portion in new), sum(portion.quarantined for portion in new)
        self.say(f"chunk {chunk}: {rows_in:,} rows in, {quarantined:,} quarantined")

    def _judge(self, chunk: int, group: Sequence[Prepared], same_chunk: Sequence[Portion]) -> Portion:
        taken = {portion.batch for portion in same_chunk}
        stem = f"{self.call.name}-{chunk:05}"
        name = next(name for n in range(len(taken) + 1) if (name := f"{stem}-{n}" if n else stem) not in taken)
        batch = Batch("signals", name, as_of=date.today().isoformat(), arrived=now(), mode="append", driver=DRIVER)
        batch.overrides = {"mode": "append"}
        rows = [some for prepared in group for some in prepared.rows]
        feeds = feeds_of(self.source.tables, rows, name, f"chunk {chunk}", uuid4().hex)
        before = [*(portion for call in (*self._others, self.call) for portion in call.parts), *same_chunk]
        timeline = self._timeline(portion.batch for portion in before if self._is_consulted(portion))
        build = start_build(timeline, batch, Given(Delivery({}, [], dict(feeds))), Keep.NOTHING)
        record_state(timeline, batch)
        self._editions[name] = edition = build.edition
        if holds := build.holds():
            record_state(timeline, batch, holds)
            raise Held(f"Chunk {chunk} is held. {' '.join(hold.sentence for hold in holds)}")
        for step in build.plan.of_kind("judge"):
            for sentence in (s for failures in build.finished[step.name].judged["tests"].values() for s in failures):
                self.say(f"chunk {chunk}: {sentence}")
        portion = Portion(
            name,
            chunk,
            routes=[prepared.route.delivered for prepared in group],
            signals=sorted({some.signal for some in rows if some.signal in self.code.signals}),
            used_unit=group[0].unit is not None,
            rows_in=sum(line["rows_in"] for line in edition.ledger),
            quarantined=sum(line["quarantined"] for line in edition.ledger),
        )
        return replace(portion, recipe=portion.recipe_now(self.code))

    @cached_property
    def _editions(self) -> dict[str, Edition]:
        return {edition.batch: edition for edition in read_editions(self.home, "signals")}

    def _is_consulted(self, portion: Portion) -> bool:
        """Later rows are judged against demographics and singletons only, so that a chunk's cost stays its own."""
        signals = filter(None, map(self.code.signals.get, portion.signals))
        return any({"demographic", "singleton"} & set(signal.classes) for signal in signals)

    def _timeline(self, batches: Iterable[str]) -> Timeline:
        return Timeline(self._runtime, self.source, list(map(self._edition, dict.fromkeys(batches))), Decisions())

    def _edition(self, name: str) -> Edition:
        """A portion that was finished just before a kill is not among the published ones yet."""
        if name not in self._editions:
            batch = replace(require_batch(self.home, "signals", name), mode="append")
            self._editions[name] = edition_of(self.home, batch, finished_steps(self.home, batch))
        return self._editions[name]

    def _refuse_if_mostly_quarantined(self, new: Sequence[Portion], groups: Sequence[Sequence[Prepared]]) -> None:
        """The threshold is that of any table, over all the call's chunks so far."""
        parts = [*self.call.parts, *new]
        by_rule = sum((self._quarantined_in(portion) for portion in parts if portion.quarantined), Counter[str]())
        rows_in, name = sum(portion.rows_in for portion in parts), self.call.name.rpartition("-")[0]
        if not new or not (holds := list(over_the_threshold(name, rows_in, by_rule, self.settings.hold_above))):
            return
        worst, group = max(zip(new, groups, strict=True), key=lambda pair: pair[0].quarantined)
        route = max(group, key=lambda prepared: len(prepared.route.frame)).route
        unit = group[0].unit or (
            route.name in self.code.signals and write_stub(self.code, route.name, list(route.frame))
        )
        query = command("sql", "--home", self.home.root, "--batch", worst.batch, "FROM audit.findings", here=True)
        mend = f"Mend the data, or the unit {unit}." if unit else "Mend the data."
        for portion in new:
            record_state(self._timeline([]), require_batch(self.home, "signals", portion.batch), holds)
        raise Held(f"Chunk {worst.chunk} is held. So far, {holds[0].sentence} See why with: {query}. {mend}")

    def _quarantined_in(self, portion: Portion) -> Counter[str]:
        steps = self._edition(portion.batch).stored_steps(self.home).values()
        return sum((Counter(quarantined_by_rule(step.judged)) for step in steps if step.kind == "judge"), Counter())

    def _write_final_files(self, chunk: int, parts: Sequence[Portion], changed: set[str]) -> None:
        number = self.call.file_number(chunk)
        signals = [
            self.code.signals[name] for name in sorted(changed & {s for portion in parts for s in portion.signals})
        ]
        for other in self._others:
            theirs = {
                name
                for portion in other.parts
                if other.file_number(portion.chunk) == number
                for name in portion.signals
            }
            if name := min(theirs & {signal.name for signal in signals}, default=None):
                raise UsageError(
                    f"Another call wrote {name}.{number}; give this one a start_write_batch past its chunks."
                )

        def write(signal: Signal) -> int:
            editions = [self._edition(portion.batch) for portion in parts if signal.name in portion.signals]
            kept = parquet(*table_files(self.home, editions)[f"checked.{signal.table}"])
            with db.cursor() as cursor:
                return self.final.write(cursor, signal, kept, number)

        with database_for("Writing the final files", self.home, self.settings) as db, ThreadPoolExecutor(2) as pool:
            list(pool.map(write, signals))
