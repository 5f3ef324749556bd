from collections.abc import Callable
from typing import Any

import dagster as dg

from pipeline.batches.arrival.pending import due_for_a_run
from pipeline.errors import UsageError
from pipeline.messages import joined, text
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import Settings
from pipeline.orchestration.retrying import request_for
from pipeline.orchestration.sensors import catch_up
from pipeline.sinks import batch_to_feed_sinks
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import State, list_batches


def nightly_schedule(home: Home, source: Source, settings: Settings, job: str) -> dg.ScheduleDefinition:
    def due(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        catch_up(home, source, context.instance)
        reasons = {batch.name: reason for batch, reason in due_for_a_run(home, source)}
        if batch := batch_to_feed_sinks(home, source):
            reasons.setdefault(batch, "sink behind")
        batches = {batch.name: batch for batch in list_batches(home, source.name)}
        requests = [request_for(source, batches[name], name, why) for name, why in reasons.items()]
        held = [name for name, batch in batches.items() if batch.state is State.HELD and name not in reasons]
        waiting = text("check", "left_held", figures={"batches": held}) if held else ""
        if requests and waiting:
            context.log.warning(waiting)
        return requests or dg.SkipReason(joined(["No batch is new, changed or unfinished.", waiting]))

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
