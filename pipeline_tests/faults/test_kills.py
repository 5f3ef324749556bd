"""SIGKILL before every write, rename and removal that a command makes, one after another.

Python's audit hook sees them all. A file that DuckDB or Arrow writes is seen when it is sealed, and
each of Dagster's events when it is stored. The quick tests take every 17th point; the long ones all.
"""

import shutil
import signal
from itertools import count

import pytest

from pipeline.orchestration.liveness import HOLDS_LOCK, fail_dead_runs
from pipeline_tests.faults.clinic import (
    SEES_BOTH,
    SEES_NEW,
    SEES_OLD,
    faults,
    run_new,
    seen,
    seen_in_the_warehouse_file,
    with_old_published,
)
from pipeline_tests.faults.killing import exit_status
from pipeline_tests.kit import Bench
from pipeline_tests.orchestration.operator import open_instance
from pipeline_tests.privacy.clinic import HER_ID, HERS, with_her_once
from pipeline_tests.privacy.searching import files_with
from pipeline_tests.store.test_old_homes import VISITS, unpack, visits
from pipeline_tests.workbooks import feedback_for

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("stride", [17, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("mode", "words", "before", "after"),
    [
        ("snapshot", None, SEES_OLD, SEES_NEW),
        ("append", ["undo", "own", "old"], SEES_BOTH, SEES_NEW),
        ("append", ["release", "own", "old", "visits", 4, "--value", "age=100"], SEES_BOTH, (6, 136, 1, 7)),
        ("merge", None, SEES_OLD, SEES_BOTH),
        ("merge", ["undo", "own", "old"], SEES_BOTH, SEES_NEW),
    ],
    ids=["run", "undo", "release", "night", "undo a night"],
)
def test_readers_see_old_or_new_and_the_next_run_finishes(bench, mode, words, before, after, stride):
    source = with_old_published(bench, mode)
    if words:
        bench.run(source, bench.home.inbox("own") / "new", batch="new")
    views = set()
    for point in count(0, stride):
        trial = Bench(bench.root / "trial")
        shutil.rmtree(trial.root, ignore_errors=True)
        shutil.copytree(bench.home.root, trial.home.root)
        status = exit_status(trial, words or run_new(trial), point)
        views |= {seen_in_the_warehouse_file(trial), seen(trial)}
        assert views <= {before, after}, point
        if status != -signal.SIGKILL:
            break
        # A release that had already taken effect is refused, since its row is no longer quarantined.
        assert exit_status(trial, words or run_new(trial)) in ((0, 2) if words else (0,)), point
        assert (seen_in_the_warehouse_file(trial), seen(trial), faults(trial)) == (after, after, []), point
        assert trial.column("SELECT count(*) FROM audit.decisions") == [bool(words)], point
    assert (status, views) == (0, {before, after}) and point > 50


@pytest.mark.parametrize("stride", [41, pytest.param(1, marks=pytest.mark.long)])
def test_a_killed_erasure_is_not_begun_or_is_finished_by_the_next_command(bench, stride):
    feedback_for(bench, with_her_once(bench), "east")
    words, ends = ["erase", "own", HER_ID, "--why", "asked", "--yes"], set()
    for point in count(0, stride):
        trial = Bench(bench.root / "trial")
        shutil.rmtree(trial.root, ignore_errors=True)
        shutil.copytree(bench.home.root, trial.home.root)
        status = exit_status(trial, words, point)
        assert trial.column("SELECT count(*) FROM own_clean.people") in ([3], [2]), point
        assert exit_status(trial, ["status"]) == 0, point
        is_erased = bool(trial.sql("FROM audit.decisions WHERE kind = 'erase'"))
        ends.add((status, is_erased))
        if is_erased:
            assert (files_with(HERS, trial.home.root), len(list(trial.home.root.glob("erasures/[!.]*")))) == ({}, 1), (
                point
            )
        people = trial.column("SELECT name FROM own_clean.people ORDER BY 1")
        assert (people, faults(trial)) == (["Ada Phiri", "Bo Tembo", *["Zqmary Zqbanda"] * (not is_erased)], []), point
        if status != -signal.SIGKILL:
            break
    assert ends == {(-signal.SIGKILL, False), (-signal.SIGKILL, True), (0, True)}


@pytest.mark.parametrize("stride", [70, pytest.param(1, marks=pytest.mark.long)])
def test_a_dagster_run_that_was_killed_is_failed_by_the_next(bench, stride):
    with_old_published(bench, "snapshot")
    open_instance(bench.home).dispose()
    failed = 0
    for point in count(stride // 2, stride):
        trial = Bench(bench.root / str(point))
        shutil.copytree(bench.home.root, trial.home.root)
        if exit_status(trial, run_new(trial), point, in_dagster=True) != -signal.SIGKILL:
            break
        assert seen(trial) in (SEES_OLD, SEES_NEW), point
        assert (exit_status(trial, run_new(trial), in_dagster=True), seen(trial), faults(trial)) == (0, SEES_NEW, [])
        with open_instance(trial.home) as instance:
            fail_dead_runs(trial.home, instance)
            assert all(run.is_finished for run in instance.get_runs() if HOLDS_LOCK in run.tags), point
            failed += sum(run.is_failure for run in instance.get_runs())
    assert failed


@pytest.mark.parametrize("stride", [23, pytest.param(1, marks=pytest.mark.long)])
def test_a_home_of_format_1_survives_a_kill_while_it_is_migrated(bench, stride):
    for point in count(0, stride):
        trial = Bench(bench.root / str(point))
        unpack(trial, "format-1-appended", opened=False)
        stored = trial.home.lake / "format.json"
        exit_status(trial, ["undo", "own", "e"], point)
        is_migrated = "4" in stored.read_text()
        assert exit_status(trial, ["undo", "own", "e"]) == 0
        assert ("4" in stored.read_text(), visits(trial), faults(trial)) == (True, VISITS, []), point
        if is_migrated:
            break
    assert point > 1
