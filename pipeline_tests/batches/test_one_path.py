"""Trials and tests give what a run gives, and leave nothing behind."""

import errno
import json
import tarfile
import threading
from pathlib import Path

import pytest

from pipeline import Code, Derived, Integer, References, Source, Table, Text
from pipeline.engine.steps import fingerprints
from pipeline.errors import DeclarationError, UsageError
from pipeline.store.disk.files import temporary_beside
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.disk.scratch import clear_scratch_folders, scratch_folder
from pipeline.testing import run
from pipeline.trying.rule_changes import try_rules
from pipeline.trying.trials import try_settings
from pipeline_tests.kit import contents

pytestmark = pytest.mark.usefixtures("tables_only")

PEOPLE = Table(
    "people",
    key=["id"],
    version="edit",
    deleted="op = 'D'",
    columns=[Code("id"), Integer("edit"), Text("ward"), Text("op", publish=False)],
    rules=[References("known", "ward", to="codes.clean.ward")],
)
COUNT = Derived(
    "count", layer="gold", reads=["clean.people"], sql="SELECT count(*) n FROM clean.people", columns=[Integer("n")]
)
MERGED = Source("own", mode="merge", tables=[PEOPLE], derived=[COUNT], hold_above=1)
HEADER = "id,edit,ward,op\n"


def seen(result):
    return [(row["id"], row["edit"]) for row in result.kept("people")], result.derived("count")[0]["n"]


def test_a_test_sees_what_readers_would_see_after_each_delivery():
    wards = {"codes.clean.ward": "ward\neast"}
    first = run(MERGED, wards, people=HEADER + "a,2,east,\na,1,east,\nb,1,east,\nb,2,,D\nc,1,east,\nd,1,west,")
    assert seen(first) == ([("a", 2), ("c", 1)], 2)
    night = first.then(people=HEADER + "c,2,east,\ne,1,east,", as_of="2099-07-02")
    assert (seen(night), night.holds) == (([("a", 2), ("c", 2), ("e", 1)], 3), [])
    with_west = night.then({"codes.clean.ward": "ward\neast\nwest"}, people=HEADER + "a,3,,D", as_of="2099-07-03")
    assert seen(with_west) == ([("d", 1), ("c", 2), ("e", 1)], 3)
    assert seen(first) == ([("a", 2), ("c", 1)], 2)


def test_a_later_delivery_that_is_held_leaves_readers_as_they_were():
    source = Source("own", tables=[Table("t", columns=[Integer("n")])])
    shrunk = run(source, t="n\n1\n2\n3\n4").then(t="n\n9")
    assert "Readers would lose 3 of the 4 rows" in shrunk.holds[0]
    assert [row["n"] for row in shrunk.kept("t")] == [1, 2, 3, 4]


LIMITED = """
    t = Table("t", key=["n"], columns=[Integer("n")], rules=[Exclude("big", "n > $most")])
    source = Source("own", tables=[t], parameters={"most": Parameter(100)})
"""
HUNDRED = "n\n" + "\n".join(map(str, range(1, 101)))


def test_a_setting_is_tried_as_it_would_be_applied(bench):
    bench.run(bench.declare(LIMITED), t=HUNDRED)
    tried = try_settings(bench.home, "own", None, {"most": "10"})
    bench.settings("[own]\nmost = 10")
    assert tried == try_rules(bench.home, "own") | {"tables": tried["tables"]}
    assert (tried["tables"][0]["hits"], "90" in tried["holds"][0]) == (90, True)


def test_a_setting_is_tried_on_a_batch_that_is_held(bench):
    source = bench.declare(LIMITED)
    bench.run(source, t=HUNDRED)
    assert bench.run(source, batch="b2", t="n\n1\n50\n200")["status"] == "held"
    tried = try_settings(bench.home, "own", None, {"most": "10"}, "b2")
    assert [(row["change"], row["rule"], row["count"]) for row in tried["rows"]] == [("left", "big", 1)]
    assert (tried["tables"][0]["hits"], tried["tables"][0]["rows"], "99 of the 100" in tried["holds"][0]) == (
        1,
        2,
        True,
    )


KILL = """
    import os, signal, pipeline.{module} as module
    module.{function} = lambda *given, **more: os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_the_next_command_clears_what_a_killed_trial_left_in_the_home(bench):
    bench.run(bench.declare(LIMITED), t=HUNDRED)
    bench.cli(
        "try",
        "own",
        "--set",
        "most=10",
        prelude=KILL.format(module="trying.trials", function="effect_of"),
        expect=-9,
    )
    assert list(bench.home.root.glob(".scratch-*/**/*.parquet"))
    with scratch_folder(bench.home) as in_use:
        bench.cli("decisions")
        clear_scratch_folders(bench.home)
        assert sorted(bench.home.root.glob(".scratch-*")) == [in_use, in_use.with_suffix(".lock")]
    assert list(bench.home.root.glob(".scratch-*")) == []


def test_a_declaration_is_tried_in_the_home_and_loads_where_that_cannot_be_written(bench, monkeypatch):
    wrong = """
        t = Table("t", columns=[Integer("n")], rules=[Warn("odd", "no_such_function(n)")])
        source = Source("own", tables=[t])
    """
    monkeypatch.setattr("tempfile.tempdir", str(bench.root / "absent"))
    with pytest.raises(DeclarationError, match="no_such_function"):
        bench.declare(wrong)
    assert list(bench.home.root.glob(".scratch-*")) == []

    def read_only(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("pipeline.store.disk.scratch.make_folder", read_only)
    assert bench.declare(wrong).name == "own"


@pytest.mark.slow
def test_status_says_that_a_killed_apply_left_a_sink_behind(bench):
    bench.settings('[own.sinks.files]\nto = "exports/files"')
    bench.run(bench.declare(LIMITED), t=HUNDRED)
    bench.cli("export", "own")
    assert "behind" not in bench.cli("status").stdout
    bench.declare(LIMITED.replace("Parameter(100)", "Parameter(99)"))
    bench.cli("apply", "own", "--yes", prelude=KILL.format(module="after_publish", function="feed"), expect=-9)
    assert "The sink 'files' of own is behind what readers see" in bench.cli("status").stdout


def test_a_snapshots_run_waits_for_whoever_has_drafts_in_its_folder(bench):
    source = bench.declare(LIMITED)
    bench.run(source, t=HUNDRED)
    running = threading.Thread(target=bench.run, args=[source], kwargs={"t": HUNDRED})
    with locked(bench.home, "source", "own"):
        (draft := temporary_beside(bench.home.batch_folder("own", "b1") / "steps" / "judge.t")).mkdir()
        running.start()
        running.join(3)
        assert draft.exists()
    running.join()
    assert not draft.exists()


@pytest.mark.parametrize("damage", ["{", json.dumps({"step": "judge.t"})])
def test_a_migration_stops_at_a_damaged_file_and_names_it(bench, damage):
    with tarfile.open(Path(__file__).parents[1] / "store" / "format-2.tar.xz") as stored:
        stored.extractall(bench.home.root, filter="data")
    (path := min(bench.home.lake.glob("*/batches/*/steps/judge.*/manifest.json"))).write_text(damage)
    before = contents(bench.home.lake)
    with pytest.raises(UsageError, match="is damaged") as refused:
        Home.locate(bench.home.root)
    assert str(path) in str(refused.value) and bench.home.format == 2
    assert before.items() <= contents(bench.home.lake).items()


def test_a_fingerprint_covers_the_libraries_and_the_queries_that_shape_results(monkeypatch):
    monkeypatch.setattr(fingerprints, "code_digest", lambda code, libraries: {*code, *libraries})
    assert {"sqlglot", "pandas", "store/tables"} <= fingerprints.engine_code()
