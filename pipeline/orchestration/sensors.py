from contextlib import suppress

import dagster as dg

from pipeline.batches.arrival.pending import newly_delivered, not_run, register_inbox
from pipeline.deciding.workbooks import hand_in_the_inbox
from pipeline.erasure import finish_erasing
from pipeline.errors import HealthpipeError
from pipeline.fetching.erased import discard_erased
from pipeline.model.plain_names import vocabulary_of
from pipeline.model.settings import resolve
from pipeline.model.source import Source
from pipeline.orchestration.liveness import fail_dead_runs
from pipeline.orchestration.retrying import request_for, retries
from pipeline.orchestration.showing import list_partitions, show_present_state, stamp_of
from pipeline.report.alerts import send_alerts
from pipeline.report.upgrading import rewrite_reports
from pipeline.store.batches import list_batches
from pipeline.store.fetches import fetch_problem
from pipeline.store.home import Home


def catch_up(home: Home, source: Source, instance: dg.DagsterInstance) -> None:
    """Gives Dagster a partition for every batch, new ones in the inbox included."""
    with suppress(HealthpipeError):  # Any command says why it cannot be finished.
        rewrite_reports(home)
        finish_erasing(home)
        discard_erased(home, source)
    hand_in_the_inbox(home, source)
    register_inbox(home, source)
    list_partitions(home, source, instance)
    fail_dead_runs(home, instance)


def inbox_sensor(home: Home, source: Source, job: str) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{source.name}_inbox",
        job_name=job,
        description=(
            f"Runs each new or changed delivery in `inbox/{source.name}` once it has stopped changing, "
            "and keeps the checks up to date with decisions."
        ),
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        catch_up(home, source, context.instance)
        requests = [request_for(batch, key, "delivered") for batch, key in newly_delivered(home, source)]
        requests += retries(home, source, context.instance)
        said = [each.masked(vocabulary_of(source)) for each in not_run(home, source)]
        said += filter(None, [fetch_problem(home, source.name)])
        stamp = stamp_of(home, source, context.instance, said)
        if stamp != context.cursor and not show_present_state(home, source, context.instance):
            stamp = "not shown"
        said += send_alerts(home, source, resolve(source, home.settings(), {}), list_batches(home, source.name))
        idle = " ".join(said) or f"Nothing new is in {home.inbox(source.name)}."
        return dg.SensorResult(run_requests=requests, cursor=stamp, skip_reason=None if requests else idle)

    return sensor
