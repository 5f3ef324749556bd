"""Holding, publishing, resuming and appending."""

import shutil
from datetime import date

import duckdb
import pytest

from pipeline import Derived, Integer, Parameter, Quarantine, References, Source, Table, Text
from pipeline.batches.arrival.pending import due_for_a_run
from pipeline.engine.judging.judge import Judge
from pipeline.errors import UsageError
from pipeline.store.disk.home import Home
from pipeline.store.views.warehouse import rebuild_if_stale
from pipeline_tests.kit import ledger, write_files

PEOPLE = Table(
    "people",
    key=["id"],
    columns=[Text("id", required=True), Integer("age")],
    rules=[Quarantine("old", "age > $oldest")],
)
VISITS = Table("visits", columns=[Text("person"), Text("place")], rules=[References("who", "person", to="people")])
PLACES = Table("places", optional=True, columns=[Text("place"), Text("town")])


def source_counting(sql="SELECT count(*) AS n FROM clean.people"):
    total = Derived(
        "total", layer="gold", reads=["clean.people"], key=["n"], columns=[Integer("n", required=True)], sql=sql
    )
    return Source("s", tables=[PEOPLE, VISITS, PLACES], derived=[total], parameters={"oldest": Parameter(120)})


SOURCE = source_counting()
FILES = {"people": "id,age\na,30\nb,40\n", "visits": "person,place\na,x\n"}
IDS = "SELECT id FROM s_clean.people ORDER BY 1"


def people(*ids):
    return FILES | {"people": "id,age\n" + "".join(f"{id},1\n" for id in ids), "visits": "person,place\n"}


@pytest.mark.parametrize(("bad", "status"), [(1, "published"), (2, "held")])
def test_more_than_the_threshold_holds_the_batch(bench, bad, status):
    bench.run(SOURCE, batch="good", people=FILES["people"], visits="person,place\n")
    rows = "".join(f"p{n},{200 if n < bad else 20}\n" for n in range(10))
    outcome = bench.run(SOURCE, people=f"id,age\n{rows}", visits="person,place\n")
    assert outcome["status"] == status
    assert bench.column("SELECT count(*) FROM s_quarantine.people", batch="b1") == [bad]
    assert bench.column("SELECT DISTINCT _batch FROM s_clean.people") == ["good" if status == "held" else "b1"]


def test_a_held_rerun_leaves_the_published_run_in_place(bench):
    bench.run(SOURCE, **FILES)
    assert bench.run(SOURCE, set={"oldest": 35}, **FILES)["status"] == "held"
    assert (bench.column(IDS), bench.column(IDS, batch="b1")) == (["a", "b"], ["a"])


@pytest.mark.parametrize(
    ("sql", "why"),
    [("SELECT NULL AS n", "n is empty in 1 row"), ("SELECT 1 AS n FROM clean.people", "the key (n) repeats")],
)
def test_a_broken_contract_holds_the_batch(bench, sql, why):
    outcome = bench.run(source_counting(sql), **FILES)
    assert outcome["status"] == "held"
    assert f"gold.total breaks its contract: {why}" in outcome["why"][0]


@pytest.mark.parametrize(
    ("tampered", "why"),
    [
        ("FROM ({0}) WHERE _row <> 3", "1 row in no table (row 3)"),
        ("FROM ({0}) WHERE _row = 2 UNION ALL FROM ({0}) WHERE _row = 2", "1 row written twice"),
    ],
)
def test_a_step_that_loses_or_doubles_a_row_publishes_nothing(bench, monkeypatch, tampered, why):
    queries = Judge.queries
    with monkeypatch.context() as patch:
        patch.setattr(Judge, "queries", lambda judge: {"kept": lambda: tampered.format(queries(judge)["kept"]())})
        outcome = bench.run(SOURCE, **FILES)
    assert outcome["status"] == "held"
    assert why in " ".join(outcome["why"])
    with pytest.raises(UsageError, match="Nothing is published"):
        bench.sql(IDS)
    assert bench.run(SOURCE, **FILES)["status"] == "published"


def test_a_change_redoes_what_depends_on_it_and_nothing_else(bench):
    assert len(bench.run(SOURCE, **FILES)["steps_run"]) == 7
    assert bench.run(SOURCE, **FILES)["steps_run"] == []
    files = FILES | {"visits": "person,place\nb,x\n"}
    assert bench.run(SOURCE, **files)["steps_run"] == ["judge.visits", "read.visits"]
    assert bench.run(SOURCE, set={"oldest": 99}, **files)["steps_run"] == [
        "derive.gold.total",
        "judge.people",
        "judge.visits",
    ]
    assert bench.run(SOURCE, set={"oldest": 99, "hold_above": 0.5}, **files)["steps_run"] == []
    assert len(bench.run(SOURCE, force=True, **files)["steps_run"]) == 7


def test_a_batch_can_be_judged_again_after_its_delivery_is_gone(bench):
    bench.run(SOURCE, **FILES)
    shutil.rmtree(folder := bench.root / "deliveries" / "b1")
    bench.run(SOURCE, folder, set={"oldest": 35, "hold_above": 1})
    assert bench.column(IDS) == ["a"]


def test_a_snapshot_shows_the_newest_batch_by_date_and_then_arrival(bench):
    bench.run(SOURCE, batch="july", as_of=date(2026, 7, 1), **people("july"))
    bench.run(SOURCE, batch="june", as_of=date(2026, 6, 1), **people("june"))
    assert bench.column(IDS) == ["july"]
    bench.run(SOURCE, batch="resent", as_of=date(2026, 7, 1), **people("z"))
    bench.run(SOURCE, batch="july", as_of=None, force=True, **people("july"))
    assert bench.column(IDS) == ["z"]


def test_appended_batches_take_earlier_ones_into_account(bench):
    bench.settings("[s]\nmode = 'append'\nhold_above = 1")
    bench.run(SOURCE, **FILES)
    second = {"people": "id,age\nb,1\nc,1\n", "visits": "person,place\na,y\nz,y\n"}
    assert ledger(bench.run(SOURCE, batch="b2", **second))["visits"] == (2, 1, 1, 0)
    assert bench.column("SELECT _reason FROM s_quarantine.people") == [
        "Another row has the same id (see batch b1, row 3)"
    ]
    assert (bench.column(IDS), bench.column("FROM s_gold.total")) == (["a", "b", "c"], [3])
    assert bench.run(SOURCE, **FILES)["steps_run"] == []

    bench.run(SOURCE, **people("a", "c") | {"visits": FILES["visits"]})
    assert bench.sql("SELECT id, _batch FROM s_clean.people ORDER BY 1") == [("a", "b1"), ("b", "b2"), ("c", "b1")]


def test_a_file_delivered_twice_is_not_appended_twice(bench):
    bench.settings("[s]\nmode = 'append'")
    bench.run(SOURCE, **FILES)
    outcome = bench.run(SOURCE, batch="again", **FILES)
    assert (outcome["status"], ledger(outcome)["visits"]) == ("published", (1, 0, 0, 1))
    assert "already loaded, in batch 'b1'" in outcome["notes"][0]
    assert bench.column("SELECT count(*) FROM s_clean.visits") == [1]


def test_the_warehouse_follows_a_moved_home(bench):
    bench.run(SOURCE, **FILES)
    moved = Home(bench.home.root.rename(bench.root / "moved"))
    rebuild_if_stale(moved)
    with duckdb.connect(moved.warehouse, read_only=True) as warehouse:
        assert warehouse.sql(IDS).fetchall() == [("a",), ("b",)]
        assert warehouse.sql("SELECT status, row_counts['clean.people'] FROM audit.runs").fetchall() == [
            ("published", 2)
        ]


def test_the_nightly_run_takes_what_has_changed(bench):
    def due():
        return [(batch.name, reason) for batch, reason in due_for_a_run(bench.home, SOURCE)]

    bench.settings("settle_seconds = 0")
    bench.run(SOURCE, batch="old", **FILES)
    bench.run(SOURCE, batch="new", **FILES)
    assert due() == []
    bench.settings("settle_seconds = 0\n[s]\noldest = 100")
    write_files(bench.root / "deliveries" / "old", **people("x"))
    assert due() == [("old", "delivery changed"), ("new", "settings, rules or decisions changed")]
