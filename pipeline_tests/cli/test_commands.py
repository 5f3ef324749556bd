import json
import shutil
import signal
import subprocess
import sys
from urllib.request import Request, urlopen

import pytest

from pipeline.sources import BUILT_IN
from pipeline_tests.faults.clinic import run_new, with_old_published
from pipeline_tests.kit import AS_OF
from pipeline_tests.sources.beneficiaries.office import Office, person

pytestmark = pytest.mark.slow

KILL_BEFORE_OBSERVATIONS_ARE_JUDGED = """
    import os, signal
    from pipeline.engine.judging.results.writer import Writer
    write = Writer.write
    def write_then_die(judge):
        write(judge)
        if judge.table.name == "observations":
            os.kill(os.getpid(), signal.SIGKILL)
    Writer.write = write_then_die
"""


def test_a_killed_run_resumes_and_ends_like_an_unbroken_one(bench, small_export, with_small_export):
    command = ("run", "ehr", small_export, "--as-of", AS_OF)
    bench.cli(*command, prelude=KILL_BEFORE_OBSERVATIONS_ARE_JUDGED, expect=-signal.SIGKILL)
    assert [(b["status"], b["readers_see"]) for b in bench.json("status")] == [("interrupted", "no")]
    finished = {path: path.stat().st_mtime_ns for path in bench.home.lake.glob("ehr/batches/*/steps/[!.]*/*")}

    outcome = bench.json(*command)
    assert outcome["status"] == "published"
    assert {"read.observations", "judge.patients"} <= set(outcome["steps_reused"])
    assert "judge.observations" not in outcome["steps_reused"]
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert not list(bench.home.lake.rglob(".tmp-*"))

    assert bench.everything() == with_small_export.everything()


def test_a_run_publishes_while_another_process_holds_the_warehouse(bench):
    with_old_published(bench)
    script = """import duckdb, sys
connection = duckdb.connect(sys.argv[1])
for _ in sys.stdin:
    print(connection.sql("SELECT DISTINCT _batch FROM own_clean.visits").fetchall()[0][0], flush=True)"""

    def reader():
        command = [sys.executable, "-c", script, bench.home.warehouse]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(process):
        print(file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    with reader() as dashboard:
        assert ask(dashboard) == "old"
        assert "PUBLISHED" in bench.cli(*run_new(bench)).stdout
        assert ask(dashboard) == "old"
        assert bench.column("SELECT DISTINCT _batch FROM own_clean.visits") == ["new"]
        with reader() as later:
            assert ask(later) == "new"


def test_a_lost_row_exits_1_and_publishes_nothing(bench, small_export):
    lose_a_row = """
        from pipeline.engine.judging.judge import Judge
        usual = Judge.queries
        lossy = lambda judge: {"kept": lambda: usual(judge)["kept"]() + " WHERE _row <> 7"}
        Judge.queries = lambda judge: (lossy if judge.table.name == "procedures" else usual)(judge)
    """
    outcome = bench.json("run", "ehr", small_export, prelude=lose_a_row, expect=1)
    assert outcome["status"] == "held"
    assert outcome["why"] == ["The ledger of procedures does not add up: 1 row in no table (row 7)."]
    assert "Nothing is published" in bench.cli("sql", "FROM ehr_silver.patients", expect=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "erh", "export"], "There is no source 'erh'; did you mean 'ehr'?"),
        (["run", "ehr", "nowhere"], "nowhere does not exist"),
        (["run", "ehr", "no-file"], "lacks conditions.csv"),
        (["run", "ehr", "no-column"], "patients.csv has no column BIRTHDATE"),
        (["run", "ehr", "export", "--set", "a1c=3"], "has no setting 'a1c'"),
        (["run", "ehr", "export", "--as-of", "1/2/26"], "YYYY-MM-DD"),
        (["run", "ehr", "export", "--batch", "../up"], "cannot name a batch"),
        (["sql", "SELEC 1"], "syntax error"),
        (["sql", "SELECT 1", "--batch", "nope"], "There is no batch 'nope'"),
    ],
)
def test_a_wrong_call_is_one_sentence_and_exit_2(bench, small_export, words, message):
    for name in ("export", "no-file", "no-column"):
        shutil.copytree(small_export, bench.root / name)
    (bench.root / "no-file" / "conditions.csv").unlink()
    (bench.root / "no-column" / "patients.csv").write_text("Id,DEATHDATE,FIRST,LAST\n")
    (line,) = bench.cli(*words, expect=2).stderr.splitlines()
    assert message in line
    assert not bench.home.root.exists()


@pytest.mark.parametrize("words", [["--help"], ["status"], ["sql", "SELECT 1"]])
def test_quick_commands_leave_the_heavy_libraries_alone(bench, words):
    report = "import atexit, sys; atexit.register(lambda: print({'dagster', 'pandera', 'pandas'} & set(sys.modules)))"
    assert bench.cli(*words, prelude=report, cold=True).stdout.endswith("set()\n")


def test_the_demo_publishes_and_shows_findings(bench):
    result = bench.cli("demo")
    assert len((result.stdout + result.stderr).splitlines()) <= 25
    assert "planted 249 defects: the rules caught 249, with 0 false alarms" in result.stdout
    assert "their 8 patients" in result.stdout
    assert {batch["source"]: batch["status"] for batch in bench.json("status")} == dict.fromkeys(BUILT_IN, "published")
    assert bench.column("SELECT sum(quarantined) FROM audit.ledger WHERE source = 'ehr' AND batch = 'demo'") == [223]
    assert bench.cli("sql", "SELECT 'a,b' AS x", "--format", "csv").stdout == 'x\n"a,b"\n'


def test_the_demo_keeps_out_of_a_home_with_real_batches(bench):
    Office(bench.root).upload("list.csv", person("Ann", "1"))
    assert "a folder of its own" in bench.cli("demo", expect=2).stderr


def test_a_run_does_not_load_dagster_and_an_unchanged_one_makes_no_step(bench):
    bench.declare('source = Source("own", tables=[Table("t", columns=[Integer("n")])])')
    (bench.root / "t.csv").write_text("n\n1")
    report = "import atexit, sys; atexit.register(lambda: print('dagster' in sys.modules))"
    assert bench.cli("run", "own", "t.csv", prelude=report, cold=True).stdout.endswith("False\n")
    reused = [bench.json("run", "own", "t.csv", *words)["steps_reused"] for words in ((), ("--force",))]
    assert reused == [["judge.t", "read.t"], []]


def test_the_read_only_ui_refuses_to_change_anything(bench):
    bench.settings("built_in_sources = []")
    query = {"query": "{ permissions { permission value } }"}
    with bench.serving("ui", "--read-only") as url:
        request = Request(f"{url}/graphql", json.dumps(query).encode(), {"Content-Type": "application/json"})
        allowed = json.load(urlopen(request))["data"]["permissions"]
    assert allowed and not [each["permission"] for each in allowed if each["value"]]
