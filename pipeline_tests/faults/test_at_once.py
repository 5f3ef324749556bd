"""Runs side by side, as real processes, with a reader querying throughout."""

import duckdb
import pytest

from pipeline_tests.faults.clinic import READERS_QUERY, SEES_NEW, faults, run_new, seen, with_old_published
from pipeline_tests.kit import write_files

pytestmark = pytest.mark.slow


def test_the_same_batch_started_twice_is_made_once(bench):
    with_old_published(bench)
    processes = [bench.fork(*run_new(bench)) for _ in range(2)]
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0, 0]
    assert bench.column("SELECT steps_run FROM audit.runs WHERE batch = 'new' ORDER BY 1") == [0, 3]
    assert (seen(bench), faults(bench)) == (SEES_NEW, [])


@pytest.mark.parametrize("mode", ["snapshot", "append"])
def test_a_backfill_of_several_batches(bench, mode):
    with_old_published(bench, mode)
    processes = []
    for day in range(1, 5):
        rows = "".join(f"{day}-{n},15\n" for n in range(10 + day))
        folder = write_files(bench.root / f"day{day}", visits=f"id,age\n{rows}")
        processes.append(bench.fork("run", "own", folder, "--as-of", f"2026-08-0{day}"))
    views = set()
    while any(process.poll() is None for process in processes):
        with duckdb.connect(bench.home.warehouse, read_only=True) as warehouse:
            views |= {seen(bench), warehouse.execute(READERS_QUERY).fetchone()}
    assert [process.returncode for process in processes] == [0] * 4, [p.communicate() for p in processes]
    assert len(views) > 1 and all(total == 15 * kept and rows_in == kept + held for kept, total, held, rows_in in views)
    assert (seen(bench)[0], faults(bench)) == (14 if mode == "snapshot" else 2 + 11 + 12 + 13 + 14, [])
