"""Two Celery workers, Redis and PostgreSQL, all real and on loopback."""

import os
import signal
from pathlib import Path

import pytest

from deploy.client import backfill, run_statuses
from deploy.local import Cluster
from pipeline_tests.kit import Bench, eventually, free_port, program, write_files

pytestmark = pytest.mark.slow

# The first worker to judge the visits of batch b says which it is, and waits to be killed.
STALL = """
    import os, pathlib, time
    from pipeline.model.rules.declared import TableTest

    def stall(db, kept):
        marker = pathlib.Path(__file__).with_name("stalled")
        if db.execute(f"FROM {kept} WHERE _batch = 'b' LIMIT 1").fetchall() and not marker.exists():
            marker.with_suffix(".new").write_text(str(os.getpgrp()))
            marker.with_suffix(".new").rename(marker)
            time.sleep(600)
        return []

    visits = Table("visits", columns=[Integer("n")], rules=[TableTest("stall", stall)])
    total = Derived("total", layer="gold", reads=["clean.visits"], sql="SELECT sum(n) AS n FROM clean.visits",
        columns=[Integer("n")])
    source = Source("own", tables=[visits], derived=[total])
"""


def test_a_backfill_over_two_workers_survives_the_death_of_one(bench, tmp_path_factory):
    pytest.importorskip("dagster_celery", reason="the cluster extra is not installed")
    program("redis-server")
    list(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or program("initdb")
    alone, names, port = Bench(tmp_path_factory.mktemp("alone")), list("abc"), free_port()
    source, unhindered = bench.declare(STALL), alone.declare(STALL)
    (alone.home.root / "sources" / "stalled").touch()
    bench.settings("built_in_sources = []")
    for n, name in enumerate(names):
        alone.run(unhindered, write_files(bench.root / name, visits=f"n\n1\n{n}"), batch=name)
        bench.register(source, bench.root / name)

    with Cluster(bench.home) as cluster:
        cluster.start(2, port)
        backfill(port, "own", names)
        eventually((marker := bench.home.root / "sources" / "stalled").exists)
        assert int(marker.read_text()) in (cluster.processes["worker1"].pid, cluster.processes["worker2"].pid)
        os.killpg(int(marker.read_text()), signal.SIGKILL)
        eventually(lambda: sum(status in ("SUCCESS", "FAILURE") for status in run_statuses(port)) == 4)
        assert sorted(run_statuses(port)) == ["FAILURE", *["SUCCESS"] * 3]

    assert [bench.everything(name) for name in names] == [alone.everything(name) for name in names]
    assert bench.column("FROM own_gold.total") == [3]
    assert bench.column("SELECT steps_reused FROM audit.runs WHERE batch = 'b'") == [1]
