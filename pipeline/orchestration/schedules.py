from collections.abc import Callable
from typing import Any

import dagster as dg

from pipeline.batches.arrival.pending import due_for_a_run
from pipeline.errors import UsageError
from pipeline.model.settings import Settings
from pipeline.model.source import Source
from pipeline.orchestration.retrying import request_for
from pipeline.orchestration.sensors import catch_up
from pipeline.sinks import batch_to_feed_sinks
from pipeline.store.batches import require_batch
from pipeline.store.home import Home


def nightly_schedule(home: Home, source: Source, settings: Settings, job: str) -> dg.ScheduleDefinition:
    def due(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        catch_up(home, source, context.instance)
        reasons = {batch.name: reason for batch, reason in due_for_a_run(home, source)}
        if batch := batch_to_feed_sinks(home, source):
            reasons.setdefault(batch, "sink behind")
        requests = [request_for(require_batch(home, source.name, name), name, why) for name, why in reasons.items()]
        return requests or dg.SkipReason("No batch is new, changed or unfinished.")

    about = "Runs every batch that is new, changed or unfinished."
    return on_schedule(settings, f"{source.name}_nightly", job, about, due)


def on_schedule(settings: Settings, name: str, job: str, about: str, due: Callable[..., Any]) -> dg.ScheduleDefinition:
    try:
        return dg.schedule(
            settings.schedule,
            name=name,
            job_name=job,
            description=about,
            execution_timezone=settings.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )(due)
    except dg.DagsterInvalidDefinitionError:
        raise UsageError(f"Setting 'schedule' cannot be '{settings.schedule}': write five cron fields.") from None
