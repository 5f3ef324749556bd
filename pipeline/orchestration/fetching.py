"""A source's fetch as an asset upstream of its raw layer. The inbox sensor runs the batches that it makes."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import dagster as dg

from pipeline.errors import StepError
from pipeline.fetching import fetch
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import Settings
from pipeline.orchestration.keys import asset_job, fetch_key, group_of
from pipeline.orchestration.retrying import REASON
from pipeline.orchestration.schedules import on_schedule
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.fetches import is_fetching, last_failure

FIRST_WAIT, LONGEST_WAIT = 60, 3600


def after_the_fetch(source: Source, raw: dg.AssetsDefinition) -> dg.AssetsDefinition:
    return raw.map_asset_specs(lambda spec: spec.merge_attributes(deps=[fetch_key(source)]))


def fetch_definitions(home: Home, source: Source, settings: Settings) -> dg.Definitions:
    job = f"{source.name}_fetch_job"
    about = "Brings what is new into the inbox, and makes a batch of each delivery."

    @dg.asset(
        key=fetch_key(source),
        group_name=group_of(fetch_key(source)),
        description=about,
        kinds={"fetch"},
        required_resource_keys={"healthpipe"},
    )
    def deliveries(context: dg.AssetExecutionContext) -> dg.MaterializeResult[Any]:
        runs = context.resources.healthpipe
        with runs.plainly():
            haul = fetch(home, source, context.log.info)
            if haul.error:
                raise StepError(f"{haul.error} Its settings are under [{source.name}.fetch] in healthpipe.toml.")
        said = {"batches": ", ".join(each.delivery for each in haul.deliveries) or "Nothing is new."}
        said |= {"from": haul.deliveries[0].where} if haul.deliveries else {}
        return dg.MaterializeResult(metadata=said | ({"notes": " ".join(haul.notes)} if haul.notes else {}))

    def due(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        return dg.SkipReason("A fetch is under way.") if is_fetching(home, source.name) else dg.RunRequest()

    @dg.sensor(
        name=f"{source.name}_fetch_again",
        job_name=job,
        description="Tries a fetch again after it failed or was killed, with a longer wait each time.",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def again() -> Iterator[dg.RunRequest]:
        if (failure := last_failure(home, source.name)) and not is_fetching(home, source.name):
            wait = min(FIRST_WAIT * 4 ** min(failure.failures - 1, 10), LONGEST_WAIT)
            waited = datetime.fromisoformat(now()) - datetime.fromisoformat(failure.started)
            if waited >= timedelta(seconds=wait):
                # With the hour, since a run that never begins would otherwise be the last.
                key = f"{failure.started}/{waited // timedelta(seconds=LONGEST_WAIT)}"
                yield dg.RunRequest(key, tags={REASON: "the last fetch failed"})

    return dg.Definitions(
        assets=[deliveries],
        jobs=[asset_job(job, [deliveries], description=about)],
        schedules=[on_schedule(settings, f"{source.name}_fetch", job, about, due)],
        sensors=[again],
    )
