"""Tells Dagster of the batches that the command line, the console or a decision made or changed without it."""

import json
import time
from collections.abc import Iterator

import dagster as dg
from dagster._core.events import AssetMaterializationPlannedData

from pipeline.assessment import Assessment
from pipeline.batches.states import current_state
from pipeline.hashing import digest
from pipeline.messages import joined
from pipeline.orchestration.keys import IN_THE_LOCATION, asset_key, is_asset, job_name, published_key, sink_key
from pipeline.orchestration.materialisations import metadata_of
from pipeline.orchestration.metadata import Links
from pipeline.orchestration.present import Present
from pipeline.store.batches import State, manifest_of

SECONDS_AT_A_TIME = 20
"""Of the 60 that Dagster gives a sensor."""
ELSEWHERE = "Made outside Dagster."


def report_batches(present: Present, instance: dg.DagsterInstance) -> bool:
    """Returns False if some are left for the next time. Dagster keeps the list of those that it has."""
    key, deadline = f"healthpipe/reported/{present.source.name}", time.monotonic() + SECONDS_AT_A_TIME
    reported = json.loads(instance.daemon_cursor_storage.get_cursor_values({key}).get(key, "{}"))
    for batch in present.batches.values():
        state = current_state(present.home, batch)
        mark = digest(batch.last_run, batch.restated_by, str(state))
        if reported.get(batch.name) == mark or state in (State.NEW, State.RUNNING, State.UNDONE):
            continue
        if time.monotonic() > deadline:
            return False
        if batch.restated_by or not instance.has_run(batch.last_run):
            assessment = present.assessor.of(batch)
            for materialisation in _materialisations(present, assessment):
                instance.report_runless_asset_event(materialisation)
            if state in (State.HELD, State.FAILED, State.INTERRUPTED):
                _report_as_failed(present, instance, assessment, batch.restated_by or batch.last_run)
        reported[batch.name] = mark
        instance.daemon_cursor_storage.set_cursor_values({key: json.dumps(reported)})
    return True


def _materialisations(present: Present, assessment: Assessment) -> Iterator[dg.AssetMaterialization]:
    batch, source = assessment.batch, present.source
    links = Links(present.home, present.settings, batch)
    for step in present.plan.steps.values():
        manifest = manifest_of(present.home, batch, step.name)
        for output in (output for output in step.outputs if is_asset(output)):
            if manifest and output.name in manifest.tables:
                metadata = metadata_of(links, step, output, manifest)
                yield dg.AssetMaterialization(asset_key(source, output.name), ELSEWHERE, metadata, batch.name)
    if assessment.state in (State.PUBLISHED, State.PRUNED):
        failed = {problem.figures["sink"] for problem in assessment.reasons if problem.code == "sink"}
        sinks = (sink_key(source, name) for name in present.settings.sinks if name not in failed)
        yield from (
            dg.AssetMaterialization(key, ELSEWHERE, links.reports, batch.name)
            for key in (published_key(source), *sinks)
        )


def _report_as_failed(present: Present, instance: dg.DagsterInstance, assessment: Assessment, run_id: str) -> None:
    """Only a run can make a partition red, so this records one that did nothing. Alerts link to it."""
    batch, job = assessment.batch, job_name(present.source)
    if instance.has_run(run_id):
        return
    tags = {"dagster/partition": batch.name, "dagster/max_retries": "0", **IN_THE_LOCATION}
    run = instance.add_run(dg.DagsterRun(job, run_id, tags=tags, status=dg.DagsterRunStatus.STARTED))
    planned = AssetMaterializationPlannedData(published_key(present.source), batch.name)
    step = f"{present.source.name}_publish"
    instance.report_dagster_event(dg.DagsterEvent.build_asset_materialization_planned_event(job, step, planned), run_id)
    said = joined([ELSEWHERE, assessment.headline, *assessment.why, assessment.for_readers])
    instance.report_run_failed(run, Links(present.home, present.settings, batch).masked(said))
