"""Makes Dagster show a source's present state, by reporting whatever differs from what it shows."""

from collections.abc import Iterator
from contextlib import suppress

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData
from sqlalchemy.exc import DBAPIError

from pipeline.batches.history.outdated import outdated
from pipeline.errors import HealthpipeError
from pipeline.hashing import digest
from pipeline.model.source import Source
from pipeline.orchestration.catching_up import report_batches
from pipeline.orchestration.keys import (
    COMPLETE,
    asset_key,
    is_asset,
    job_name,
    partitions,
    partitions_name,
    published_key,
    sink_key,
)
from pipeline.orchestration.present import Present, ledger_of, what_readers_see
from pipeline.orchestration.verdicts import Colour, Verdict
from pipeline.sinks import sinks_behind
from pipeline.store.batches import State, list_batches
from pipeline.store.counts import rows_seen
from pipeline.store.freshness import overdue
from pipeline.store.home import Home
from pipeline.store.locks import locked
from pipeline.store.published import read_published
from pipeline.store.sinks import last_fed

_FINISHED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_UNFINISHED = [status for status in dg.DagsterRunStatus if status not in _FINISHED]


def show_present_state(home: Home, source: Source, instance: dg.DagsterInstance, ending: str = "") -> bool:
    """`ending` is the run that calls this. Whatever it has not reported by now, it never will.

    Returns whether it could. The tables are right either way, and the sensor tries again.
    """
    with suppress(HealthpipeError, DBAPIError, OSError), locked(home, "showing", source.name):
        present = Present(home, source)
        list_partitions(home, source, instance)
        is_complete = report_batches(present, instance)
        for materialisation in (*_published(present, instance), *_sinks_caught_up(present, instance)):
            instance.report_runless_asset_event(materialisation)
        for observation in _row_counts(present, instance):
            instance.report_runless_asset_event(observation)
        for evaluation in _evaluations(present, instance, ending):
            instance.report_runless_asset_event(evaluation)
        return is_complete
    return False


def list_partitions(home: Home, source: Source, instance: dg.DagsterInstance) -> None:
    """One for each batch that is not undone. Dagster has no other way to take a partition's green or red away."""
    name, published = partitions_name(source), {edition.batch for edition in read_published(home, source.name)}
    known, batches = set(instance.get_dynamic_partitions(name)), list_batches(home, source.name)
    gone = {batch.name for batch in batches if batch.state is State.UNDONE and batch.name not in published}
    if new := [batch.name for batch in batches if batch.name not in known | gone]:
        instance.add_dynamic_partitions(name, new)
    for batch in known & gone:
        # A run that is still to start would fail for lack of its partition.
        waiting = dg.RunsFilter(job_name=job_name(source), statuses=_UNFINISHED, tags={"dagster/partition": batch})
        if not instance.get_runs_count(waiting):
            instance.delete_dynamic_partition(name, batch)


def stamp_of(home: Home, source: Source, instance: dg.DagsterInstance, *more: object) -> str:
    """Changes whenever what is shown, or should be, may have."""
    lake = home.lake / source.name
    files = [
        home.root / "healthpipe.toml",
        *lake.glob("[!.]*.json"),
        *lake.glob("sinks/[!.]*"),
        *lake.glob("batches/*/batch.json"),
    ]
    last = instance.get_run_records(dg.RunsFilter(statuses=_FINISHED), limit=1, order_by="update_timestamp")
    times = [path.stat().st_mtime_ns for path in files if path.exists()]
    said = overdue(home, source.name), outdated(home, source).sentence
    return digest(times, [record.dagster_run.run_id for record in last], said, more)


def sink_verdict(home: Home, source: Source, name: str) -> Verdict:
    key, warnings = dg.AssetCheckKey(sink_key(source, name), COMPLETE), last_fed(home, source.name, name).warnings
    return Verdict(key, Colour.AMBER, " ".join(warnings)[:20_000]) if warnings else Verdict(key)


def _published(present: Present, instance: dg.DagsterInstance) -> Iterator[dg.AssetMaterialization]:
    key, seen = published_key(present.source), what_readers_see(present.editions)
    event = instance.get_latest_materialization_event(key)
    last = event.asset_materialization if event else None
    if not present.editions:
        return
    names = [edition.batch for edition in present.shown]
    revision = last.metadata.get("revision") if last else None
    if last and revision and revision.value == seen["revision"] and last.partition in (None, *names):
        return
    # A batch that is held again keeps its red partition, though readers still see an earlier run of it.
    is_settled = names and names[-1] in present.batches and present.batches[names[-1]].state is State.PUBLISHED
    yield dg.AssetMaterialization(
        key,
        description=f"Readers see {seen['readers see']}.",
        metadata=seen | (ledger_of(present.shown[-1]) if names else {}),
        partition=names[-1] if is_settled else None,
    )


def _row_counts(present: Present, instance: dg.DagsterInstance) -> Iterator[dg.AssetObservation]:
    """The UI shows an observation beside the materialisation before it. History is worked out only when it is read."""
    outputs = (output for step in present.plan.steps.values() for output in step.outputs)
    tables = {asset_key(present.source, o.name): o.name for o in outputs if is_asset(o) and o.role != "history"}
    seen, behind = what_readers_see(present.editions), {}
    when = {"readers see": seen["readers see"], "revision": dg.MetadataValue.int(seen["revision"])}
    for asset in (record.asset_entry for record in instance.get_asset_records(list(tables))):
        if made := asset.last_materialization_record:
            since = dg.AssetRecordsFilter(asset.asset_key, after_storage_id=made.storage_id)
            last = next((each.asset_observation for each in instance.fetch_observations(since, limit=1).records), None)
            if not last or last.metadata.get("revision") != when["revision"]:
                behind[tables[asset.asset_key]] = asset.asset_key
    for table, rows in rows_seen(present.home, present.source.name, present.shown, behind).items() if behind else ():
        yield dg.AssetObservation(behind[table], metadata={"dagster/row_count": rows, **when})


def _sinks_caught_up(present: Present, instance: dg.DagsterInstance) -> Iterator[dg.AssetMaterialization]:
    """A sink that failed for one batch gets that batch's rows with the next."""
    home, source = present.home, present.source
    faulty = [batch.name for batch in present.batches.values() if batch.state is State.PUBLISHED and batch.problems]
    for name in present.settings.sinks.keys() - {*sinks_behind(home, source, present.settings)} if faulty else ():
        statuses = instance.get_status_by_partition(sink_key(source, name), faulty, partitions(source)) or {}
        for batch in (batch for batch, status in statuses.items() if status and status.name == "FAILED"):
            yield dg.AssetMaterialization(sink_key(source, name), "The sink has caught up since.", partition=batch)


def _evaluations(present: Present, instance: dg.DagsterInstance, ending: str) -> Iterator[dg.AssetCheckEvaluation]:
    sinks = (sink_verdict(present.home, present.source, name) for name in present.settings.sinks)
    verdicts = present.verdicts | {verdict.key: verdict for verdict in sinks}
    records = instance.event_log_storage.get_latest_asset_check_execution_by_key(list(verdicts))
    assets = (record.asset_entry for record in instance.get_asset_records(list({key.asset_key for key in verdicts})))
    made = {asset.asset_key: asset.last_materialization_record for asset in assets}
    planned = {record.run_id for record in records.values() if record.status.name == "PLANNED"} - {ending}
    runs = instance.get_runs(dg.RunsFilter(run_ids=list(planned))) if planned else []
    under_way = {run.run_id for run in runs if not run.is_finished}

    for key, verdict in verdicts.items():
        record, latest = records.get(key), made.get(key.asset_key)
        if record is None and verdict.colour is Colour.GREEN and key.asset_key != published_key(present.source):
            continue
        if record and record.status.name == "PLANNED":
            if record.run_id in under_way:
                continue
        elif record and (said := record.evaluation):
            target = said.target_materialization_data
            is_current = not latest or (target is not None and target.storage_id == latest.storage_id)
            is_green = verdict.colour is Colour.GREEN
            agrees = said.passed == is_green and (is_green or said.severity == verdict.severity)
            if is_current and agrees and said.description == verdict.description:
                continue
        yield dg.AssetCheckEvaluation(
            key.asset_key,
            key.name,
            passed=verdict.colour is Colour.GREEN,
            severity=verdict.severity,
            description=verdict.description,
            metadata=verdict.metadata,
            # The UI hides a result that is not about the asset's latest materialisation.
            target_materialization_data=(
                AssetCheckEvaluationTargetMaterializationData(
                    storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp
                )
                if latest
                else None
            ),
        )
