"""The runs that the sensor asks for, so that Dagster learns of what was done without it."""

import time
from collections.abc import Collection, Sequence

import dagster as dg

from pipeline.assessment import Assessor
from pipeline.batches.history.outdated import outdated
from pipeline.batches.kinds import kind_of
from pipeline.hashing import digest
from pipeline.model.declaration.source import Source
from pipeline.orchestration.keys import ALL_CLEAR, checks_job_name, job_name, published_key
from pipeline.orchestration.liveness import UNFINISHED
from pipeline.orchestration.present import Present
from pipeline.orchestration.retrying import REASON
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State, list_batches
from pipeline.store.lake.freshness import overdue

AS_IT_STANDS = "healthpipe/as_it_stands"
TOLD = ".healthpipe/told"
"""A run that has come as far as its batch did is tagged with the batch's mark."""
MOST_TRIES = 2
SECONDS_BETWEEN_LOOKS = 600
"""So that a run of the checks which was lost is asked for again."""
LAST_IN_THE_QUEUE = {"dagster/priority": "-1", "dagster/max_retries": "0"}


def mark_of(assessor: Assessor, batch: Batch) -> str:
    """It changes whenever a run of the batch as it stands would end differently."""
    reasons = assessor.of(batch).reasons if batch.problems else ()
    sinks = [problem.figures["sink"] for problem in reasons if problem.code == "sink"]
    return digest(batch.source, batch.name, batch.last_run, batch.restated_by, str(batch.state), sinks)


def is_as_it_stands(run: dg.DagsterRun) -> bool:
    """A re-execution inherits the tag, but whoever asks for one wants the batch to be run."""
    return AS_IT_STANDS in run.tags and not run.parent_run_id


def runs_under_way(source: Source, instance: dg.DagsterInstance) -> list[dg.DagsterRun]:
    """With those of the UI's Materialize button, whose job belongs to no source."""
    jobs, runs = (job_name(source), checks_job_name(source)), instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
    return [r for r in runs if r.job_name in jobs or any(key.path[0] == source.name for key in r.asset_selection or ())]


def backlog_request(
    home: Home, source: Source, instance: dg.DagsterInstance, requested: Collection[str | None]
) -> dg.RunRequest | None:
    """For the newest batch that Dagster has not been told of. One runs at a time, and waits behind every other run."""
    # In this order, since a run stores its batch, then takes its tag, and then ends.
    batches, assessor = list_batches(home, source.name), Assessor(home, source.name)
    under_way = runs_under_way(source, instance)
    told = dict(instance.get_run_tags([TOLD])).get(TOLD, set())
    if any(map(is_as_it_stands, under_way)):
        return None
    busy = {*requested, *(run.tags.get("dagster/partition") for run in under_way)}
    settled = [b for b in batches if b.state in (State.PUBLISHED, State.HELD, State.FAILED) and not b.pruned]
    wanted = [
        (b.name, mark) for b in settled if kind_of(source, b).is_real and (mark := mark_of(assessor, b)) not in told
    ]
    # The assets show how their latest run ended, which says nothing once that run's batch is undone.
    last = _latest_run(source, instance)
    undone = [batch.name for batch in batches if batch.state is State.UNDONE]
    if assessor.shown and last and last.is_finished and last.tags.get("dagster/partition") in undone:
        wanted.append((list(assessor.shown)[-1], last.run_id))
    for name, mark in reversed(wanted):
        tries = instance.get_runs_count(dg.RunsFilter(tags={AS_IT_STANDS: mark}))
        if name not in busy and tries < MOST_TRIES:
            tags = {REASON: "changed elsewhere", AS_IT_STANDS: mark, **LAST_IN_THE_QUEUE}
            return dg.RunRequest(f"{mark}/{tries}", job_name=job_name(source), partition_key=name, tags=tags)
    return None


def stamp_of(home: Home, source: Source, instance: dg.DagsterInstance, *more: object) -> str:
    """It changes whenever what the checks say, or should say, may have."""
    lake = home.lake / source.name
    files = [
        home.root / "healthpipe.toml",
        *lake.glob("[!.]*.json"),
        *lake.glob("sinks/[!.]*"),
        *lake.glob("batches/*/batch.json"),
    ]
    times = [path.stat().st_mtime_ns for path in files if path.exists()]
    last, said = _latest_run(source, instance), (overdue(home, source.name), outdated(home, source).sentence)
    return digest(times, last and last.run_id, said, time.time() // SECONDS_BETWEEN_LOOKS, more)


def checks_request(
    home: Home, source: Source, instance: dg.DagsterInstance, checks: Sequence[dg.AssetCheckKey]
) -> dg.RunRequest | None:
    """For those of the checks whose last result is not true of the source now, or is of an earlier materialisation."""
    verdicts, all_clear = Present(home, source).verdicts, dg.AssetCheckKey(published_key(source), ALL_CLEAR)
    records = instance.event_log_storage.get_latest_asset_check_execution_by_key(checks)
    assets = (record.asset_entry for record in instance.get_asset_records(list({key.asset_key for key in checks})))
    made = {asset.asset_key: asset.last_materialization_storage_id for asset in assets}

    def is_behind(key: dg.AssetCheckKey) -> bool:
        due, record = verdicts[key].as_result(), records.get(key)
        if not record:
            return not due.passed or key.asset_key == all_clear.asset_key
        if record.status.name == "PLANNED" or not (said := record.evaluation):
            return True
        target = said.target_materialization_data
        now = made.get(key.asset_key), due.passed, due.severity, due.description
        return (target and target.storage_id, said.passed, said.severity, said.description) != now

    if behind := {key for key in checks if key in verdicts and is_behind(key)}:
        return dg.RunRequest(job_name=checks_job_name(source), asset_check_keys=sorted({all_clear, *behind}))
    return None


def _latest_run(source: Source, instance: dg.DagsterInstance) -> dg.DagsterRun | None:
    run_ids = [record.asset_entry.last_run_id for record in instance.get_asset_records([published_key(source)])]
    return instance.get_run_by_id(run_ids[0]) if run_ids and run_ids[0] else None
