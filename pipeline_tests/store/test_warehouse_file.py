import re
import shutil

import duckdb

from pipeline_tests.batches.test_merge import Clinic
from pipeline_tests.batches.test_periods import Feed, report


def test_older_clients_can_open_it_and_a_copy_reads_its_own_lake(bench):
    clinic = Clinic(bench)
    clinic.night("a,1,,Hill")
    clinic.night("a,2,,Lake")
    copy = shutil.copytree(bench.home.root, bench.root / "it's a [copy]*")
    with duckdb.connect() as db:
        db.execute(f"ATTACH '{bench.home.warehouse}' AS w (READ_ONLY)")
        assert db.sql("SELECT town FROM w.own_clean.people").fetchall() == [("Lake",)]
        ((tags,),) = db.sql("SELECT tags FROM duckdb_databases() WHERE database_name = 'w'").fetchall()
        assert tags["storage_version"].startswith("v1.2.0")
    shutil.rmtree(bench.home.root)
    with duckdb.connect(copy / "warehouse.duckdb", read_only=True) as db:
        assert db.sql("SELECT town FROM own_history.people ORDER BY _version").fetchall() == [("Hill",), ("Lake",)]


def test_no_view_stores_a_function_that_older_clients_lack(bench):
    """DuckDB 1.5 has if() only as syntax, and cannot run a view that stores it as a call."""
    feed = Feed(bench)
    feed.send("04-05", report("North", 3, 10))
    with duckdb.connect(bench.home.warehouse, read_only=True) as db:
        views = dict(db.sql("SELECT view_name, sql FROM duckdb_views() WHERE NOT internal").fetchall())
    assert "period_start" in views["reporting"]
    assert [view for view, sql in views.items() if re.search(r'(?i)\bif"?\(', sql)] == []
