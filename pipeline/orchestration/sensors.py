import dagster as dg

from pipeline.batches.pending import newly_delivered, register_inbox
from pipeline.model.settings import resolve
from pipeline.model.source import Source
from pipeline.orchestration.freshness import freshness_events
from pipeline.orchestration.keys import AS_IT_STANDS, partitions_name
from pipeline.orchestration.liveness import fail_dead_runs
from pipeline.report.alerts import send_alerts
from pipeline.store.batches import list_batches
from pipeline.store.home import Home


def catch_up(home: Home, source: Source, instance: dg.DagsterInstance) -> list[str]:
    """Gives Dagster a partition for every batch, new ones in the inbox included."""
    passed_over = register_inbox(home, source)
    known = set(instance.get_dynamic_partitions(partitions_name(source)))
    if unknown := [batch.name for batch in list_batches(home, source.name) if batch.name not in known]:
        instance.add_dynamic_partitions(partitions_name(source), unknown)
    fail_dead_runs(home, instance)
    return passed_over


def inbox_sensor(home: Home, source: Source, job: str) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{source.name}_inbox",
        job_name=job,
        description=f"Runs each new or changed delivery in `inbox/{source.name}` once it has stopped changing.",
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        passed_over = catch_up(home, source, context.instance)
        requests = [
            dg.RunRequest(
                each.key, partition_key=each.batch.name, tags={AS_IT_STANDS: "true"} if each.as_it_stands else {}
            )
            for each in newly_delivered(home, source)
        ]
        settings = resolve(source, home.settings(), {})
        passed_over += send_alerts(home, source, settings, list_batches(home, source.name))
        events = freshness_events(home, source, context) if settings.due_every_days else []
        idle = " ".join(passed_over) or f"Nothing new has settled in {home.inbox(source.name)}."
        return dg.SensorResult(run_requests=requests, asset_events=events, skip_reason=None if requests else idle)

    return sensor
