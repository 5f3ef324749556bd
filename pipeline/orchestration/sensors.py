from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import dagster as dg

from pipeline.batches.arrival.pending import newly_delivered, not_run, register_inbox
from pipeline.deciding.workbooks import hand_in_the_inbox
from pipeline.erasure import finish_erasing
from pipeline.errors import HealthpipeError
from pipeline.fetching.erased import discard_erased
from pipeline.model.declaration.source import Source
from pipeline.model.privacy.plain_names import vocabulary_of
from pipeline.model.settings.resolving import resolve
from pipeline.orchestration.keys import checks_job_name, partitions, published_key
from pipeline.orchestration.liveness import fail_dead_runs
from pipeline.orchestration.requesting import backlog_request, checks_request, runs_under_way, stamp_of
from pipeline.orchestration.retrying import request_for, retries
from pipeline.report.alerts import send_alerts
from pipeline.report.upgrading import rewrite_reports
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.fetches import fetch_problem
from pipeline.store.lake.batches import State, list_batches
from pipeline.store.lake.published import read_published


def catch_up(home: Home, source: Source, instance: dg.DagsterInstance) -> None:
    """Gives Dagster a partition for every batch, new ones in the inbox included."""
    with suppress(HealthpipeError):  # Any command says why it cannot be finished.
        rewrite_reports(home)
        finish_erasing(home)
        discard_erased(home, source)
    hand_in_the_inbox(home, source)
    register_inbox(home, source)
    fail_dead_runs(home, instance)
    _list_partitions(home, source, instance)


def _list_partitions(home: Home, source: Source, instance: dg.DagsterInstance) -> None:
    """One for each batch that is not undone. Dagster has no other way to take a partition's green or red away."""
    name, published = str(partitions(source).name), {edition.batch for edition in read_published(home, source.name)}
    known, batches = set(instance.get_dynamic_partitions(name)), list_batches(home, source.name)
    gone = {batch.name for batch in batches if batch.state is State.UNDONE and batch.name not in published}
    if new := [batch.name for batch in batches if batch.name not in known | gone]:
        instance.add_dynamic_partitions(name, new)
    for batch in known & gone:
        # A run that is still to start would fail for lack of its partition.
        if all(run.tags.get("dagster/partition") != batch for run in runs_under_way(source, instance)):
            instance.delete_dynamic_partition(name, batch)


def inbox_sensor(
    home: Home, source: Source, jobs: Sequence[Any], checks: Sequence[dg.AssetCheckKey]
) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{source.name}_inbox",
        jobs=jobs,
        description=(
            f"Runs each new or changed delivery in `inbox/{source.name}` once it has stopped changing, "
            "each batch that was changed elsewhere as it stands, and the checks that are out of date."
        ),
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        instance = context.instance
        catch_up(home, source, instance)
        requests = [request_for(source, batch, key, "delivered") for batch, key in newly_delivered(home, source)]
        requests += retries(home, source, instance)
        requests += filter(None, [backlog_request(home, source, instance, [each.partition_key for each in requests])])
        said = [each.masked(vocabulary_of(source)) for each in not_run(home, source)]
        said += filter(None, [fetch_problem(home, source.name)])

        under_way, stamp = runs_under_way(source, instance), context.cursor
        if all(run.job_name != checks_job_name(source) for run in under_way):
            # A batch's run reports the checks of the tables itself, so those wait until it has ended.
            is_busy = bool(requests or under_way)
            due = [key for key in checks if not is_busy or key.asset_key == published_key(source)]
            if (stamp := stamp_of(home, source, instance, said, is_busy)) != context.cursor:
                try:
                    requests += filter(None, [checks_request(home, source, instance, due)])
                except HealthpipeError as error:
                    said.append(f"The checks cannot be run: {error}")

        said += send_alerts(home, source, resolve(source, home.settings(), {}), list_batches(home, source.name))
        idle = " ".join(said) or f"Nothing new is in {home.inbox(source.name)}."
        return dg.SensorResult(run_requests=requests, cursor=stamp, skip_reason=None if requests else idle)

    return sensor
