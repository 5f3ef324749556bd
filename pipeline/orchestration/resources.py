"""The resource through which a Dagster run reaches its batch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import dagster as dg
from dagster_duckdb import DuckDBResource

from pipeline.aftermath import reported_run
from pipeline.batches.requests import Request
from pipeline.batches.run import Run
from pipeline.engine.steps.build import Runtime
from pipeline.errors import HealthpipeError
from pipeline.model.source import Source
from pipeline.orchestration.keys import AS_IT_STANDS
from pipeline.orchestration.liveness import mark_alive
from pipeline.store.home import Home
from pipeline.store.warehouse import OFFLINE


class OpenRuns:
    """Keeps a batch locked from a Dagster run's first step to its last."""

    def __init__(self, home: Home, already_open: Run | None = None) -> None:
        self._home = home
        self._runs = {already_open.source.name: already_open} if already_open else {}
        self.stack = ExitStack()

    @contextmanager
    def of(self, source: Source, context: dg.AssetExecutionContext) -> Iterator[Run]:
        try:
            if source.name not in self._runs:
                runtime = Runtime(self._home, context.run.run_id, say=context.log.info)
                opened = reported_run(
                    runtime, source, Request(context.partition_key, as_it_stands=AS_IT_STANDS in context.run.tags)
                )
                self._runs[source.name] = self.stack.enter_context(opened)
            run = self._runs[source.name]
            run.build.runtime = replace(run.runtime, connect=context.resources.duckdb.get_connection)
            with run.recording_errors():
                yield run
        except HealthpipeError as error:
            raise dg.Failure(str(error), allow_retries=False) from None


def resources(home: Home) -> dict[str, object]:
    @dg.resource(description="Locks the batch for the length of the run, and records how the run ended.")
    def batches(context: dg.InitResourceContext) -> Iterator[OpenRuns]:
        if context.instance and context.run:
            mark_alive(home, context.instance, context.run.run_id)
        runs = OpenRuns(home)
        with runs.stack:
            yield runs

    # DuckDB computes; it does not store. Each step gets a database of its own, so none waits for another.
    return {"batches": batches, "duckdb": DuckDBResource(database=":memory:", connection_config=OFFLINE)}
