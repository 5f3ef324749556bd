"""Two Celery workers, Redis and PostgreSQL, all real and on loopback."""

import os
import signal
from pathlib import Path

import pytest

from deploy.client import backfill, run_statuses
from deploy.local import Cluster
from pipeline.sources.ehr import source as ehr
from pipeline.sources.ehr.sample import write_export
from pipeline_tests.kit import AS_OF, Bench, eventually, free_port, program

pytestmark = pytest.mark.slow

# The first worker to judge the patients of batch b says which it is, and waits to be killed.
STALL = """
    import os, pathlib, time
    from pipeline.model.rules import TableTest

    def stall(db, kept):
        marker = pathlib.Path(__file__).with_name("stalled")
        if db.execute(f"FROM {kept} WHERE _batch = 'b' LIMIT 1").fetchall() and not marker.exists():
            marker.with_suffix(".new").write_text(str(os.getpgrp()))
            marker.with_suffix(".new").rename(marker)
            time.sleep(600)
        return []

    rules = AddRules("ehr", "patients", [TableTest("stall", stall)])
"""


def test_a_backfill_over_two_workers_survives_the_death_of_one(bench, tmp_path_factory):
    pytest.importorskip("dagster_celery", reason="the cluster extra is not installed")
    program("redis-server")
    list(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or program("initdb")
    alone, names, port = Bench(tmp_path_factory.mktemp("alone")), list("abcd"), free_port()
    bench.declare(STALL, "ehr")
    for each in (bench, alone):  # Each export is of another hospital, with other senders.
        each.settings("follow = false\nhold_if_shrunk_by = 1")
    for seed, name in enumerate(names):
        write_export(bench.root / name, 15, seed, AS_OF)
        alone.run(ehr, bench.root / name, batch=name)
        bench.register(ehr, bench.root / name)

    with Cluster(bench.home) as cluster:
        cluster.start(2, port)
        backfill(port, "ehr", names)
        eventually((marker := bench.home.root / "sources" / "stalled").exists)
        assert int(marker.read_text()) in (cluster.processes["worker1"].pid, cluster.processes["worker2"].pid)
        os.killpg(int(marker.read_text()), signal.SIGKILL)
        eventually(lambda: sum(status in ("SUCCESS", "FAILURE") for status in run_statuses(port)) == 5)
        assert sorted(run_statuses(port)) == ["FAILURE", *["SUCCESS"] * 4]

    assert [bench.everything(name) for name in names] == [alone.everything(name) for name in names]
    assert bench.sql("FROM ehr_gold.care_gap_a1c") == alone.sql("FROM ehr_gold.care_gap_a1c")
    assert bench.column("SELECT steps_reused FROM audit.runs WHERE batch = 'b'") == [6]
