"""Makes one batch's tables, step by step.

A step reads a table, judges it, derives one, or runs a check. It is reused if a folder with its fingerprint is stored.
Otherwise the steps that it needs are made first, and then its own work is done.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cache, cached_property, partial
from pathlib import Path

import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from pipeline.engine.context import Context
from pipeline.engine.database import Connect, blaming, connect_in_memory, workspace
from pipeline.engine.parquet_files import sql_types
from pipeline.engine.plan import Output, Plan, Step
from pipeline.engine.steps import undelivered, work
from pipeline.engine.steps.bad_values import locating_bad_values
from pipeline.engine.steps.checks import run_check
from pipeline.engine.steps.contracts import breaches
from pipeline.engine.steps.derive import derive
from pipeline.engine.steps.fingerprints import engine_code, masking, recipe
from pipeline.engine.steps.raw_tables import RawTables
from pipeline.engine.task import Task
from pipeline.hashing import digest
from pipeline.model.declaration.tables import Derived
from pipeline.model.facts.progress import Say
from pipeline.model.facts.steps import Facts
from pipeline.model.settings.resolving import Settings
from pipeline.store.disk.files import now, temporary_beside
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.lake import steps as stored
from pipeline.store.lake.batches import Batch
from pipeline.store.lake.published import Edition, PublishedTable, contents_of, edition_of
from pipeline.store.lake.steps import Manifest, StoredTable
from pipeline.store.tables.foreign import Foreign, Published
from pipeline.store.tables.scans import BOOKKEEPING
from pipeline.store.tables.stack import Stack

STEPS_AT_ONCE = 2
Work = Callable[[Task], tuple[Facts, list[str]]]


@dataclass(frozen=True)
class Runtime:
    """Holds what the caller supplies: a home, a run's id, a way to connect to DuckDB, and where to report progress."""

    home: Home
    run_id: str
    connect: Connect = connect_in_memory
    say: Say = lambda message: None
    scratch: Home | None = None
    """New steps go here if the work must leave the home as it is."""
    foreseen: dict[str, Sequence[Edition]] | None = None
    """A trial keeps each source's editions here, and reads them in place of the stored ones."""
    stand_ins: Mapping[str, Foreign] = field(default_factory=dict)
    """These are read in place of other sources' tables, where no home has them."""
    is_a_rehearsal: bool = False
    """Tables without rows are judged in full, so that all of their SQL is tried."""

    @property
    def published(self) -> Published:
        return Published(self.home, self.foreseen or {}, self.stand_ins)

    def locked(self, *name: str) -> AbstractContextManager[None]:
        """Takes one of the home's locks, and says so if it has to wait."""
        return locked(self.home, *name, waiting=lambda: self.say("waiting for another run"))


def parameters_of(settings: Settings, batch: Batch) -> dict[str, object]:
    return settings.parameters | {"as_of": date.fromisoformat(batch.as_of)}


class Build:
    def __init__(
        self,
        runtime: Runtime,
        plan: Plan,
        settings: Settings,
        batch: Batch,
        raw: RawTables,
        around: Context | None = None,
    ) -> None:
        self.runtime = runtime
        self.plan = plan
        self.source = plan.source
        self.settings = settings
        self.batch = batch
        self.raw = raw
        self.around = around or Context()
        self.parameters = parameters_of(settings, batch)
        # Looked up once, so that a step's rows are those that its fingerprint names.
        self.foreign = cache(lambda table: self.runtime.published.table(table))
        self.finished: dict[str, Manifest] = {}
        self.against: dict[str, str] = {}
        """Each step has a hash of the earlier batches here, once the fingerprints are known."""
        self._found_in: dict[str, Path] = {}
        self._step_locks = {name: threading.Lock() for name in plan.steps}
        self._root = runtime.home.batch_folder(self.source.name, batch.name)
        self._new_root = (runtime.scratch or runtime.home).batch_folder(self.source.name, batch.name)
        self._at_once = min(STEPS_AT_ONCE, settings.threads or STEPS_AT_ONCE)

    def ensure_all(self, *kinds: str) -> dict[Path, Manifest]:
        """Makes every step, or those of some kinds, and returns their manifests by folder."""
        steps = [step for step in self.plan.steps.values() if not kinds or step.kind in kinds]
        with self.head_start(step for step in steps if step.name not in self.finished):
            manifests = [self.ensure(step) for step in steps]
        return dict(zip(map(self.folder, steps), manifests, strict=True))

    def ensure(self, step: Step) -> Manifest:
        """Makes the step, and whatever it needs, unless that is stored and intact."""
        with self._step_locks[step.name]:
            if step.name not in self.finished:
                self.finished[step.name] = self._reusable(step) or self._made(step)
        return self.finished[step.name]

    def _reusable(self, step: Step) -> Manifest | None:
        for root in dict.fromkeys((self._root, self._new_root)):
            manifest = stored.read_manifest(folder := stored.step_folder(root, step.name, self.fingerprints[step.name]))
            if manifest and manifest.sound and not stored.altered_tables(folder, manifest):
                self._found_in[step.name] = folder
                return manifest
        return None

    def _made(self, step: Step) -> Manifest:
        for need in self.plan.needs(step):
            self.ensure(need)
        return self.make(step, self.fingerprints[step.name], self._work)

    def make(self, step: Step, fingerprint: str, work: Work) -> Manifest:
        """Does a step's work in a draft folder, checks its contracts, and moves it into place."""
        started = time.perf_counter()
        self.runtime.say(f"{step.kind} {step.subject.name}")
        with (
            blaming(f"Step {step.name}"),
            stored.drafting(self.folder(step, fingerprint)) as draft,
            workspace(self.runtime.connect, self.settings, temporary_beside(self._new_root / "spill")) as connection,
        ):
            task = self._task(step, connection, draft)
            with locating_bad_values(task):
                facts, imbalances = work(task)
            with ThreadPoolExecutor(self._at_once) as pool:
                tables = dict(pool.map(partial(_inspect, task), step.outputs))
            seconds = round(time.perf_counter() - started, 3)
            manifest = Manifest(step.name, fingerprint, task.run_id, now(), seconds, tables, facts, imbalances)
            stored.write_manifest(draft, manifest)
        return manifest

    def _work(self, task: Task) -> tuple[Facts, list[str]]:
        """Does what the step is for. Returns its facts, and whatever does not add up in its ledger."""
        subject = task.step.subject
        if task.step.check:
            return run_check(task, task.step.check), []
        if isinstance(subject, Derived):
            derive(task, subject)
            return None, []
        if task.step.kind == "read":
            return work.read(task, subject, self.raw)
        file = self.finished[f"read.{subject.name}"].file
        if undelivered.is_idle(task, subject, file) and not self.runtime.is_a_rehearsal:
            return undelivered.write(task, subject, file, work.judge_of(task, subject, file))
        return work.judge(task, subject, file, self.raw)

    @contextmanager
    def head_start(self, steps: Iterable[Step]) -> Iterator[None]:
        """Makes the steps in the background, two at a time, while the caller reports them in order.

        A step that fails here is left undone, and fails again where the caller asks for it.
        """

        def turn(step: Step) -> tuple[int, int]:
            # The largest file is read first and judged last, so that the rest is done beside it.
            size = sum(file.size for file in self.raw.delivery.files.get(step.subject.name, ()) if file.path.exists())
            return {"read": (0, -size), "judge": (1, size), "derive": (2, 0), "check": (3, 0)}[step.kind]

        pool = ThreadPoolExecutor(self._at_once)
        try:
            for step in sorted(steps, key=turn):
                pool.submit(self.ensure, step)
            yield
        finally:
            pool.shutdown(cancel_futures=True)

    # Where the results are.

    def folder(self, step: Step, fingerprint: str | None = None) -> Path:
        new = stored.step_folder(self._new_root, step.name, fingerprint or self.fingerprints[step.name])
        return self._found_in.get(step.name, new)

    def path(self, table: str) -> Path:
        return stored.table_file(self.folder(self.plan.writer[table]), table)

    def known(self, step: Step) -> Manifest | None:
        """Returns what this or any earlier run found in the step, and makes nothing."""
        return self.finished.get(step.name) or stored.read_manifest(self.folder(step))

    @property
    def reused(self) -> set[str]:
        return set(self._found_in)

    # What a step is given.

    def _task(self, step: Step, connection: DuckDBPyConnection, draft: Path) -> Task:
        around = self._around(step)
        return Task(
            plan=self.plan,
            step=step,
            settings=self.settings,
            parameters=self._parameters(step),
            batch=self.batch.name,
            scope=self.batch.scope,
            run_id=self.runtime.run_id,
            started_at=datetime.fromisoformat(now()),
            connection=connection,
            inputs={name: self.path(name) for name in step.reads},
            around=around,
            before=Stack(self.runtime.home, self.source.name, around.earlier),
            stack=Stack(self.runtime.home, self.source.name, [*around.earlier, self._so_far(step)]),
            foreign=self.foreign,
            folder=draft,
            say=self.runtime.say,
        )

    def _parameters(self, step: Step) -> dict[str, object]:
        if step.kind in ("read", "judge"):
            return self.parameters
        latest = self.plan.load_mode.derived_as_of(self.batch, self.around.earlier)
        return self.parameters | {"as_of": date.fromisoformat(latest)}

    def _so_far(self, step: Step) -> Edition:
        """Returns this batch as an edition that has only the tables that the step can read."""
        outputs = (output for need in self.plan.needs(step) for output in need.outputs)
        tables = {output.name: PublishedTable(output.role, str(self.path(output.name))) for output in outputs}
        own = self.plan.laid_out(edition_of(self.runtime.home, self.batch, {}))
        return replace(own, tables=tables, contents=contents_of(map(self.ensure, self.plan.needs(step))))

    def _around(self, step: Step) -> Context:
        return self.around.of_table(step.subject.name) if step.kind == "judge" else Context(self.around.earlier)

    # A step's fingerprint is a hash of all that its result depends on.

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, step in self.plan.steps.items():
            declared = recipe(step, self.settings, self._parameters(step))
            own = digest(engine_code(), declared, masking(step), self.batch.generation)
            if step.kind == "read":
                found[name] = self.raw.fingerprint(step.subject.name, own)
            else:
                inputs = self._inputs(step, own, [found[need.name] for need in self.plan.needs(step)])
                self.against[name] = self._hash_of_earlier_batches(step, inputs)
                found[name] = digest(inputs, self.against[name])
        return found

    def _inputs(self, step: Step, own: str, upstream: list[str]) -> tuple[object, ...]:
        around = self._around(step)
        foreign = [other.content for other in map(self.foreign, step.foreign) if other]
        # Merging looks at the order of the batches.
        turn = (self.batch.as_of, self.batch.arrived) if self._is_among_versions else None
        decided = [decision.id for decision in around.decisions]
        return own, [*upstream, *foreign], turn, decided, around.sequel, around.spellings

    def _hash_of_earlier_batches(self, step: Step, inputs: tuple[object, ...]) -> str:
        """Keeps the stored hash if the earlier batches have changed only in rows that the step never looked up."""
        stored_hash, stored_fingerprint = self.around.still_valid.get(step.name, ("", ""))
        return stored_hash if digest(inputs, stored_hash) == stored_fingerprint else digest(self._earlier_content(step))

    def _earlier_content(self, step: Step) -> list[object]:
        """Names earlier tables by content, so that judging one again to the same effect redoes nothing here."""
        earlier = self.around.earlier
        tables = step.reads if step.kind != "judge" else [step.output("kept").name, *step.reads[1:]]
        delivered = [edition.files.get(step.subject.name) for edition in earlier]
        merged = self._versions if self._is_among_versions else ""
        return [merged, *delivered, *(edition.hashes.get(table) for edition in earlier for table in tables)]

    @cached_property
    def _is_among_versions(self) -> bool:
        return any(each.load_mode.dates_that_bear(each) for each in (self.batch, *self.around.earlier))

    @cached_property
    def _versions(self) -> str:
        """Merging looks at every table's versions, and at the order of the batches."""
        roles = ("kept", *BOOKKEEPING)
        earlier = [
            (e.as_of, e.arrived, [e.hashes[name] for name, table in e.tables.items() if table.role in roles])
            for e in self.around.earlier
        ]
        return digest(earlier)


def _inspect(task: Task, output: Output) -> tuple[str, StoredTable]:
    path = task.target(output.role)
    with task.connection.cursor() as db, pq.ParquetFile(path) as file:
        return output.name, StoredTable(
            role=output.role,
            rows=file.metadata.num_rows,
            bytes=path.stat().st_size,
            sha256=stored.sha256_of(path),
            columns=sql_types(db, path, file.schema_arrow),
            breaches=breaches(db, output, path) if output.fields else [],
        )
