"""Runs a batch's job in this process, recorded in the instance that the UI shows."""

from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from pipeline.batches.run import Run
from pipeline.errors import StepError
from pipeline.orchestration.definitions import job_of
from pipeline.orchestration.instance import open_instance
from pipeline.orchestration.keys import LOCATION, partitions_name
from pipeline.orchestration.liveness import alive_tags, fail_dead_runs, hold
from pipeline.orchestration.resources import OpenRuns
from pipeline.orchestration.showing import show_present_state

# The UI lists a run under its job only if the run names the code location in workspace.yaml.
IN_THE_LOCATION = {".dagster/repository": f"__repository__@{LOCATION}"}


def launch(run: Run) -> None:
    try:
        _execute(run)
    except DBAPIError as error:
        raise StepError(f"Dagster cannot record the run: {str(error.orig).splitlines()[0].rstrip('.')}.") from None


def show_how_it_ended(run: Run) -> None:
    with suppress(DBAPIError, OSError), open_instance(run.runtime.home) as instance:
        show_present_state(run.runtime.home, run.declared, instance)


def _execute(run: Run) -> None:
    home, source, run_id = run.runtime.home, run.declared, run.runtime.run_id
    job = job_of(home, source, drill=not run.build.kind.is_real)
    runs = OpenRuns(home, run)
    with open_instance(home) as instance, hold(home, run_id), runs.stack:
        fail_dead_runs(home, instance)
        instance.add_dynamic_partitions(partitions_name(source), [run.batch.name])
        result = job.execute_in_process(
            {"loggers": {"console": {}}},
            instance,
            partition_key=run.batch.name,
            run_id=run_id,
            tags=IN_THE_LOCATION | alive_tags(home, run_id),
            resources={"healthpipe": runs},
            raise_on_error=False,
        )
    if not (result.success or run.error or run.faults or run.build.holds()):
        run.error = StepError(f"Dagster run {run_id} was stopped or failed; `healthpipe ui` shows its log.")
