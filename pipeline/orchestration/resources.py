"""The resource through which a Dagster run reaches its batch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dagster as dg
from dagster_duckdb import DuckDBResource

from pipeline.after_publish import reported_run
from pipeline.assessment import Assessor
from pipeline.batches.arrival.requests import Request
from pipeline.batches.run import Run
from pipeline.engine.database import with_macros
from pipeline.engine.steps.build import Runtime
from pipeline.errors import HealthpipeError, StepError
from pipeline.messages import text
from pipeline.model.declaration.source import Source
from pipeline.model.facts.progress import Say
from pipeline.orchestration.holding import HeldWithAdvice
from pipeline.orchestration.liveness import mark_alive
from pipeline.orchestration.present import Present
from pipeline.orchestration.requesting import TOLD, mark_of
from pipeline.orchestration.stored import StoredBatch
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import find_batch
from pipeline.store.lake.hidden_names import hiding
from pipeline.store.views.warehouse import OFFLINE


class OpenRuns:
    """What the ops of one Dagster run share. It keeps a batch locked from the first op to the last."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.stack = ExitStack()
        self._begun: dict[str, str] = {}
        self._runs: dict[str, Run] = {}
        self._stored: dict[str, StoredBatch] = {}
        self._present: dict[str, Present] = {}
        self._log: Say = lambda message: None

    @contextmanager
    def of(self, source: Source, context: dg.AssetExecutionContext) -> Iterator[Run]:
        self._log, self._begun[source.name] = context.log.info, context.partition_key
        try:
            if source.name not in self._runs:
                connect = with_macros(context.resources.healthpipe_duckdb.get_connection)
                runtime = Runtime(self.home, context.run.run_id, connect, lambda message: self._log(message))
                request = Request(context.partition_key)
                self._runs[source.name] = self.stack.enter_context(reported_run(runtime, source, request))
            with self._runs[source.name].recording_errors():
                yield self._runs[source.name]
        except dg.DagsterExecutionInterruptedError:
            # Dagster would print the interruption twice. Any other stays one, so that it may retry the run.
            if _is_terminated(context.instance, context.run.run_id):
                raise StepError(text("check", "terminated")) from None
            raise

    def stored(self, source: Source, batch: str) -> StoredBatch:
        if source.name not in self._stored:
            self._stored[source.name] = StoredBatch(self.home, source, batch)
        return self._stored[source.name]

    def present(self, source: Source) -> Present:
        if source.name not in self._present:
            self._present[source.name] = Present(self.home, source)
        return self._present[source.name]

    def marks_told(self, run_id: str) -> list[str]:
        """Those of the batches that this run has shown as they now stand."""
        made = filter(None, (find_batch(self.home, source, name) for source, name in self._begun.items()))
        told = [batch for batch in made if batch.last_run == run_id and not batch.restated_by]
        told += [stored.batch for stored in self._stored.values() if stored.is_told]
        return [mark_of(Assessor(self.home, batch.source), batch) for batch in told]

    def masked(self, words: str) -> str:
        for run in self._runs.values():
            run.note_names()
            words = hiding(self.home, run.batch.source, run.batch)(words)
        for source in self.home.stored_sources():
            words = hiding(self.home, source)(words)
        return words

    @contextmanager
    def plainly(self) -> Iterator[None]:
        """An error that was written for the user fails the op with its sentence, and without its causes."""
        try:
            yield
        except HealthpipeError as error:
            advice = error.advice if isinstance(error, HeldWithAdvice) else None
            raise dg.Failure(self.masked(str(error)), advice, allow_retries=False) from None


class Healthpipe(dg.ConfigurableResource[OpenRuns]):
    """Locks the batch for the length of the run, and records how the run ended."""

    home: str

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[OpenRuns]:
        runs, instance, run = OpenRuns(Home(Path(self.home))), context.instance, context.run
        assert instance and run and context.log
        mark_alive(runs.home, instance, run.run_id)
        with runs.stack:
            yield runs
        if _is_terminated(instance, run.run_id):  # Here, since the signal may come between an op's results.
            context.log.warning(text("check", "steps_kept"))
        for mark in runs.marks_told(run.run_id):
            instance.add_run_tags(run.run_id, {TOLD: mark})


def _is_terminated(instance: dg.DagsterInstance, run_id: str) -> bool:
    run = instance.get_run_by_id(run_id)
    return run is not None and run.status is dg.DagsterRunStatus.CANCELING


def resources(home: Home) -> dict[str, object]:
    # DuckDB computes; it does not store. Each step gets a database of its own, so none waits for another.
    duckdb = DuckDBResource(database=":memory:", connection_config=OFFLINE)
    return {"healthpipe": Healthpipe(home=str(home.root)), "healthpipe_duckdb": duckdb}
