"""The resource through which a Dagster run reaches its batch."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import dagster as dg
from dagster_duckdb import DuckDBResource

from pipeline.after_publish import reported_run
from pipeline.batches.arrival.requests import Request
from pipeline.batches.run import Run
from pipeline.engine.database import with_macros
from pipeline.engine.steps.build import Runtime
from pipeline.errors import HealthpipeError
from pipeline.model.progress import Say
from pipeline.model.source import Source
from pipeline.orchestration.holding import HeldWithAdvice
from pipeline.orchestration.liveness import mark_alive
from pipeline.orchestration.showing import show_present_state
from pipeline.store.hidden_names import hiding
from pipeline.store.home import Home
from pipeline.store.warehouse import OFFLINE


class OpenRuns:
    """Keeps a batch locked from a Dagster run's first step to its last."""

    def __init__(self, home: Home, already_open: Run | None = None) -> None:
        self.home = home
        self.stack = ExitStack()
        self.touched: dict[str, Source] = {}
        """The sources whose colours are to be put right when the run ends."""
        self._runs = {already_open.source.name: already_open} if already_open else {}
        self._log: Say = lambda message: None
        self._terse = self.stack.enter_context(ExitStack())

    @contextmanager
    def of(self, source: Source, context: dg.AssetExecutionContext) -> Iterator[Run]:
        self._log, self.touched[source.name] = context.log.info, source
        with self.plainly():
            connect = with_macros(context.resources.healthpipe_duckdb.get_connection)
            if source.name not in self._runs:
                runtime = Runtime(self.home, context.run.run_id, connect, lambda message: self._log(message))
                request = Request(context.partition_key)
                self._runs[source.name] = self.stack.enter_context(reported_run(runtime, source, request))
            run = self._runs[source.name]
            run.runtime = run.build.runtime = replace(run.runtime, connect=connect)
            with run.recording_errors():
                yield run

    def masked(self, text: str) -> str:
        for run in self._runs.values():
            run.note_names()
            text = hiding(self.home, run.batch.source, run.batch)(text)
        for source in self.home.stored_sources():
            text = hiding(self.home, source)(text)
        return text

    @contextmanager
    def plainly(self) -> Iterator[None]:
        """An error that was written for the user fails the op with its sentence, and no stack trace."""
        self._terse.close()
        try:
            yield
        except HealthpipeError as error:
            # Dagster formats the trace after the op has ended, and has no setting to leave it out.
            self._terse.callback(vars(sys).pop, "tracebacklimit", None)
            sys.tracebacklimit = 0
            advice = error.advice if isinstance(error, HeldWithAdvice) else None
            raise dg.Failure(self.masked(str(error)), advice, allow_retries=False) from None


def resources(home: Home) -> dict[str, object]:
    @dg.resource(description="Locks the batch for the length of the run, and records how the run ended.")
    def batches(context: dg.InitResourceContext) -> Iterator[OpenRuns]:
        if context.instance and context.run:
            mark_alive(home, context.instance, context.run.run_id)
        runs = OpenRuns(home)
        with runs.stack:
            yield runs
        for source in runs.touched.values():
            if context.instance and context.run:
                show_present_state(home, source, context.instance, context.run.run_id)

    # DuckDB computes; it does not store. Each step gets a database of its own, so none waits for another.
    return {"healthpipe": batches, "healthpipe_duckdb": DuckDBResource(database=":memory:", connection_config=OFFLINE)}
