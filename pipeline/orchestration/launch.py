"""Runs a batch's job in this process, recorded in the instance that the UI shows."""

from sqlalchemy.exc import DBAPIError

from pipeline.batches.run import Run
from pipeline.errors import StepError
from pipeline.orchestration.definitions import job_of
from pipeline.orchestration.instance import open_instance
from pipeline.orchestration.keys import IN_THE_LOCATION, partitions_name
from pipeline.orchestration.liveness import alive_tags, fail_dead_runs, hold
from pipeline.orchestration.resources import OpenRuns


def launch(run: Run) -> None:
    home, source, run_id = run.runtime.home, run.declared, run.runtime.run_id
    job, runs = job_of(home, source), OpenRuns(home, run)
    try:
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
    except DBAPIError as error:
        raise StepError(f"Dagster cannot record the run: {str(error.orig).splitlines()[0].rstrip('.')}.") from None
    if run.error:
        raise run.error
    if not (result.success or run.faults or run.build.holds()):
        raise StepError(f"Dagster run {run_id} was stopped or failed; `healthpipe ui` shows its log.")
