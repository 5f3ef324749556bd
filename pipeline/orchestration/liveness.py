"""Dagster cannot tell that a run's process was killed. A lock that dies with the process can."""

import time
from contextlib import ExitStack

import dagster as dg

from pipeline.orchestration.keys import LOCATION
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import is_locked, lock_path, locked

HOLDS_LOCK = ".healthpipe/holds-lock"
SECONDS_TO_TAKE_THE_LOCK = 600
UNFINISHED = [dg.DagsterRunStatus[s] for s in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]

# Dagster writes a run's last event after its resources are closed, so the lock has to outlive them.
_held: dict[str, ExitStack] = {}


def mark_alive(home: Home, instance: dg.DagsterInstance, run_id: str) -> None:
    for earlier in list(_held):
        if (run := instance.get_run_by_id(earlier)) is None or run.is_finished:
            _held.pop(earlier).close()
    _held[run_id] = ExitStack()
    _held[run_id].callback(lock_path(home, "run", run_id).unlink, missing_ok=True)
    _held[run_id].enter_context(locked(home, "run", run_id))
    instance.add_run_tags(run_id, _alive_tags(home, run_id))


def _alive_tags(home: Home, run_id: str) -> dict[str, str]:
    """With the run's id, since a retry inherits the tags of the run before it."""
    # Several homes may share one instance, and each knows only its own locks.
    place = "home" if home.dagster_folder().is_relative_to(home.root) else home.root
    return {HOLDS_LOCK: f"{run_id} {place}"}


def fail_dead_runs(home: Home, instance: dg.DagsterInstance) -> None:
    for record in instance.get_run_records(dg.RunsFilter(statuses=UNFINISHED)):
        run = record.dagster_run
        if run.tags.get(HOLDS_LOCK, "").startswith(run.run_id):
            dead = _alive_tags(home, run.run_id).items() <= run.tags.items() and not is_locked(home, "run", run.run_id)
        else:  # It began, and died before it took its lock.
            ours = run.remote_job_origin is not None and run.remote_job_origin.location_name == LOCATION
            dead = ours and time.time() - (record.start_time or time.time()) > SECONDS_TO_TAKE_THE_LOCK
        if not dead:
            continue
        if (latest := instance.get_run_by_id(run.run_id)) and not latest.is_finished:
            instance.report_run_failed(latest, "Its process was killed. The next run of the batch resumes it.")
