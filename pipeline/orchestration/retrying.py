"""A run that fails at launch, or is cancelled in the queue, never reaches its batch. The sensor asks for it again."""

import time
from collections import defaultdict
from collections.abc import Iterator

import dagster as dg

from pipeline.batches.states import note_unstarted
from pipeline.model.declaration.source import Source
from pipeline.orchestration.keys import job_name
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State, list_batches

REASON = "healthpipe/reason"
ASKED_AFTER = "healthpipe/asked_after"
"""The batch and its last run when a run was asked for. While those are the same, that run has not begun on it."""
FIRST_WAIT, LONGEST_WAIT = 15, 3600
_ENDED_BADLY = [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]


def request_for(source: Source, batch: Batch, key: str, reason: str) -> dg.RunRequest:
    tags = {REASON: reason, ASKED_AFTER: _mark(batch)}
    return dg.RunRequest(key, job_name=job_name(source), partition_key=batch.name, tags=tags)


def retries(home: Home, source: Source, instance: dg.DagsterInstance) -> Iterator[dg.RunRequest]:
    """Also notes each such run on its batch, which keeps the source red until one begins."""
    batches = {_mark(batch): batch for batch in list_batches(home, source.name) if batch.state is not State.UNDONE}
    asked = dg.RunsFilter(job_name=job_name(source), tags={ASKED_AFTER: list(batches)})
    attempts = defaultdict[str, list[dg.RunRecord]](list)
    for record in instance.get_run_records(asked, ascending=True) if batches else ():
        attempts[record.dagster_run.tags[ASKED_AFTER]].append(record)
    for mark, batch in batches.items():
        lost = [record for record in attempts[mark] if record.dagster_run.status in _ENDED_BADLY]
        note_unstarted(home, batch, [record.dagster_run.run_id for record in lost])
        if lost and len(lost) == len(attempts[mark]):
            wait = min(FIRST_WAIT * 4 ** (len(lost) - 1), LONGEST_WAIT)
            if time.time() >= lost[-1].update_timestamp.timestamp() + wait:
                yield request_for(source, batch, f"{mark}/again {len(lost)}", "its run did not begin")


def _mark(batch: Batch) -> str:
    return f"{batch.name}/{batch.last_run}"
