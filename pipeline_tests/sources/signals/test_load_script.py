"""A team's own load.py, run as a real process."""

import random
import signal
import textwrap

import pandas as pd
import pytest

from pipeline.errors import HealthpipeError
from pipeline.signals import big_files_fetcher, files_fetcher, list_directory_files, prepare_final_signals
from pipeline.sources.signals.frames import trace
from pipeline.store.disk.home import Home
from pipeline_tests.privacy.searching import files_with
from pipeline_tests.sources.signals.loader import forked, python, read_back

pytestmark = pytest.mark.slow

LOAD = """
    import os, sys
    import pandas as pd
    from {module} import finish_prepare_load, prepare_dicts, prepare_final_signals

    here, work = os.path.dirname(os.path.abspath(__file__)), sys.argv[1]

    def labs(batch_size, start_batch):
        for number, chunk in enumerate(pd.read_csv(f"{{here}}/labs.csv", chunksize=batch_size)):
            if number >= start_batch:
                print("read chunk", number, flush=True)
                yield chunk

    prepare_final_signals(pd.read_csv(f"{{here}}/people.csv"), work, "demographic", 0, override="n")
    prepare_final_signals(labs, work, "labs", 200, override="n")
    prepare_final_signals(pd.read_csv(f"{{here}}/codes.csv"), work, "DIAGNOSIS", 0, override="n")
    names = pd.DataFrame({{"code": ["A", "B"], "description": ["first_kind", "second_kind"]}})
    prepare_dicts(work, "DIAGNOSIS", names, pd.DataFrame({{"parent": ["A"], "child": ["B"]}}))
    finish_prepare_load(work, f"{{work}}/out", "test")
"""
FILES = {
    "signal_processings/demographic.py": """
        born = df[["pid", "born"]].rename(columns={"born": "value_0"}).assign(signal="BDATE")
        sex = df[["pid", "sex"]].rename(columns={"sex": "value_0"}).assign(signal="GENDER")
        df = pd.concat([born, sex], ignore_index=True)
    """,
    "signal_processings/labs.py": """
        df = df[df["status"] == "final"]
        df = df.rename(columns={"day": "time_0", "result": "value_0"})[["pid", "signal", "time_0", "value_0"]]
    """,
    "signal_processings/Weight.py": """
        df = df.rename(columns={"day": "time_0"}).assign(value_0=df["result"] * 10)
        df = df[["pid", "signal", "time_0", "value_0"]].reset_index(drop=True)
    """,
    "signal_processings/categorical.py": "df['signal'] = 'DIAGNOSIS'",
    "tests/labs/positive.py": """
        def Test(df, si, codedir, workdir):
            return bool((df["value_0"] > 0).all()) and "labs" in si.classes
    """,
}


class Team:
    def __init__(self, bench):
        self.bench, self.code, self.work = bench, bench.root / "code", bench.home.root
        for name, text in FILES.items():
            self.write(name, text)
        self.write("load.py", LOAD.format(module="pipeline.signals"))
        chance, ids = random.Random(1), [f"p{n}" for n in range(30)]
        people = [
            {"pid": id, "born": 19500101 + 10000 * n, "sex": ("Male", "Female")[n % 2]} for n, id in enumerate(ids)
        ]
        self.labs = pd.DataFrame(
            {
                "pid": chance.choice(ids),
                "signal": chance.choice(("HbA1C", "Weight")),
                "day": 20000101 + 10000 * (n % 20) + 100 * (n // 20 % 12) + n // 240,
                "result": chance.randrange(50, 90) / 10,
                "status": "draft" if n % 10 == 0 else "final",
            }
            for n in range(600)
        )
        codes = [{"pid": id, "time_0": 20200101, "value_0": "AB"[n % 2]} for n, id in enumerate(ids)]
        for name, rows in (("people", people), ("labs", self.labs), ("codes", codes)):
            pd.DataFrame(rows).to_csv(self.code / f"{name}.csv", index=False)

    def write(self, name, text):
        (self.code / name).parent.mkdir(parents=True, exist_ok=True)
        (self.code / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def load(self, work=None, **options):
        done = forked(self.code / "load.py", work or self.work, **options)
        assert "Traceback" not in done.stderr
        return done

    def final(self, work=None):
        return {path.name: path.read_bytes() for path in ((work or self.work) / "FinalSignals").iterdir()}

    def written(self):
        return {path.name: path.stat().st_mtime_ns for path in (self.work / "FinalSignals").glob("*.*")}


@pytest.fixture
def team(bench):
    return Team(bench)


def test_the_repository_equals_the_peers(team):
    signals, repositories = ("BDATE", "GENDER", "HbA1C", "Weight", "DIAGNOSIS"), []
    for module in ("pipeline.signals", "ETL_Infra.etl_process"):
        team.write("load.py", LOAD.format(module=module))
        python(team.code / "load.py", work := team.bench.root / module, input="")
        python(work / "rep_configs" / "load_with_medpython.py")
        repositories.append(read_back(work / "out" / "test.repository", *signals))
    ours, theirs = ({signal: sorted(rows, key=lambda row: row[:2]) for signal, rows in r.items()} for r in repositories)
    assert ours == theirs
    assert len(ours["Weight"]) == (team.labs.signal == "Weight").sum()


def test_every_row_is_accounted_for(team):
    with (team.code / "labs.csv").open("a") as file:
        file.write("stranger,HbA1C,20200101,6,final\np1,HbA1C,20200230,6,final\n")
    team.load()
    dropped = ((team.labs.signal == "HbA1C") & (team.labs.status == "draft")).sum()
    counts = "SELECT table_name, sum(rows_in), sum(quarantined), sum(excluded) FROM audit.ledger GROUP BY 1 ORDER BY 1"
    assert team.bench.sql(counts) == [("demographics", 60, 0, 0), ("events", 632, 2, dropped)]
    assert team.bench.sql("SELECT source_id, _row, _rule FROM signals_quarantine.events ORDER BY 1") == [
        ("p1", 2, "invalid_value"),
        ("stranger", 1, "unknown_patient"),
    ]
    assert team.bench.column("SELECT DISTINCT as_delivered->>'status' FROM signals_excluded.events") == ["draft"]
    assert team.bench.column("SELECT count(*) FROM audit.findings WHERE rule = 'added_by_unit'") == [30]
    assert "A processing unit dropped the row" in (team.work / "reports/signals/test/report.html").read_text()
    batch = team.bench.json("status")[0]["batch"]
    assert "made by a load.py" in team.bench.cli("undo", "signals", batch, expect=2).stderr


def test_a_load_killed_in_a_chunk_resumes_there_with_the_same_bytes(team):
    kill = "import os\nif batch_num == 1 and os.path.exists(workdir + '.kill'): os.kill(os.getpid(), 9)\n"
    team.write("tests/Weight/kill.py", "def Test(*_): return True")
    team.write("signal_processings/Weight.py", kill + textwrap.dedent(FILES["signal_processings/Weight.py"]))
    team.load(unbroken := team.bench.root / "unbroken")
    (marker := team.work.with_suffix(".kill")).touch()
    team.load(expect=-signal.SIGKILL)
    marker.unlink()
    assert team.load().stdout.splitlines() == ["read chunk 1", "read chunk 2"]
    assert team.final() == team.final(unbroken)
    assert team.load().stdout == ""


def test_an_error_names_the_unit_line_and_chunk_and_an_edit_redoes_only_its_signals(team):
    weight = textwrap.dedent(FILES["signal_processings/Weight.py"]).strip()
    team.write("signal_processings/Weight.py", f"{weight}\nif batch_num == 2: int('Jane ' + 'Doe')")
    said = team.load(expect=1).stderr
    assert "Weight.py, line 3, failed on Weight in chunk 2 with ValueError" in said and "Jane" not in said
    before = team.written()
    assert {"HbA1C.0", "HbA1C.1", "Weight.0", "Weight.1"} <= before.keys()

    team.write("signal_processings/Weight.py", weight.replace("* 10", "* 11"))
    team.load()
    after = team.written()
    assert {name for name in before if before[name] != after[name]} == {"Weight.0", "Weight.1"}
    assert team.bench.column("SELECT round(max(value_0), 1) FROM signals_checked.events") == [97.9]


def test_a_failing_test_holds_the_chunk(team):
    team.write("tests/HbA1C/low.py", "def Test(df, si, codedir, workdir):\n    return df['value_0'].max() < 7")
    assert "Chunk 0 is held. HbA1C fails the test HbA1C/low.py." in team.load(expect=1).stderr
    assert "HbA1C.0" not in team.final()


def test_the_stub_and_the_prompt(team):
    script = """
        import sys, pandas as pd
        from pipeline.signals import prepare_final_signals
        frame = pd.DataFrame({"pid": [5], "day": [20200101], "value_0": [172]})
        prepare_final_signals(frame, sys.argv[1], "Height", interactive=%s)
    """
    (team.code / "signal_processings" / "labs.py").unlink()
    team.write("load.py", script % False)
    stub = team.code / "signal_processings" / "Height.py"
    assert f"fill in {stub}" in team.load(expect=1).stderr
    assert "pid, time_0, value_0" in stub.read_text()

    team.write("load.py", script % True)
    forked(team.code / "load.py", team.work, typed="df.head()\nnothing\ndf['time_0'] = df['day']\nexit()\n")
    assert [line for line in stub.read_text().splitlines() if line[0] != "#"] == ["df['time_0'] = df['day']"]
    assert team.final() == {"Height.0": b"5\tHeight\t20200101\t172.0\n"}


def test_override_appending_and_wrong_calls(tmp_path):
    def weights(pid, value):
        return pd.DataFrame({"pid": [pid], "time_0": [pd.Timestamp("2020-01-31 23:00")], "value_0": [value]})

    def final(name):
        return (Home(tmp_path).root / "FinalSignals" / name).read_text().split()

    with pytest.raises(HealthpipeError, match="load GENDER and BDATE first"):
        prepare_final_signals(weights("a", 70), tmp_path, "Weight")
    with pytest.raises(HealthpipeError, match="needs a column pid"):
        prepare_final_signals(weights(1, 70).drop(columns="pid"), tmp_path, "Weight")
    prepare_final_signals(weights(1, 70), tmp_path, "Weight")
    prepare_final_signals(weights(1, 71), tmp_path, "Weight")
    assert final("Weight.0") == ["1", "Weight", "20200131", "70.0"]
    prepare_final_signals(weights(1, 72), tmp_path, "Weight", override="y")
    prepare_final_signals(weights(2, 73), tmp_path, "Weight", start_write_batch=1)
    assert (final("Weight.0")[3], final("Weight.1")[3]) == ("72.0", "73.0")
    with pytest.raises(HealthpipeError, match="start_write_batch"):
        prepare_final_signals(weights(3, 74).assign(signal="Weight"), tmp_path, "labs")


def test_the_fetchers(tmp_path):
    for name, numbers in (("b.csv", range(4, 9)), ("a.csv", range(4)), ("notes.txt", ())):
        pd.DataFrame({"pid": numbers}).to_csv(tmp_path / name, index=False)
    files = list_directory_files(tmp_path, r".*\.csv")

    def some(path, rows, skip):
        return pd.read_csv(path, nrows=rows, skiprows=skip)

    assert [list(f.pid) for f in files_fetcher(files, 1, pd.read_csv, 1)] == [[4, 5, 6, 7, 8]]
    assert [len(f) for f in files_fetcher(files, 0, pd.read_csv)] == [9]
    assert [list(f.pid) for f in big_files_fetcher(files, 2, some, start_batch=1)] == [[2, 3], [4, 5], [6, 7], [8]]


def test_rows_are_traced_through_a_unit_that_loses_the_index():
    before = pd.DataFrame({"pid": [1, 1, 1, 2], "day": [10, 11, 12, 10], "result": [1.0, 2.0, 3.0, 4.0]})
    after = pd.DataFrame({"pid": [2, 1, 1, 3], "time_0": [10, 12, 10, 10], "value_0": [40.0, 30.0, 10.0, 0.5]})
    assert list(trace(before, after)) == [3, 2, 0, -1]


AS_THE_PEERS_EXAMPLES = """
import os, sys
import pandas as pd
from pipeline.signals import *

def pieces(path, rows, skip):
    yield from pd.read_csv(path, sep="\\t", skiprows=skip, chunksize=rows)

def fetcher(pattern):
    files = list_directory_files(os.path.dirname(__file__), pattern)
    return lambda size, start: big_files_fetcher(files, size, pieces, has_header=True, start_batch=start)

work = sys.argv[1]
prepare_final_signals(fetcher("people"), work, "demographic", 0)
prepare_final_signals(fetcher("labs"), work, "labs", 2e0)
create_train_signal(work, pd.DataFrame({"pid": [1, 99], "val": [3, 1]}))
finish_prepare_load(work, f"{work}/out", "test")
"""


def test_a_load_written_for_the_peer_with_its_map_its_parsers_and_train(tmp_path):
    people = "".join(f"P{n}\t{signal}\n" for n in range(11) for signal in ("BDATE\t19600101", "GENDER\t1"))
    files = {
        "load.py": AS_THE_PEERS_EXAMPLES,
        "all_people.tsv": f"pid\tsignal\tvalue_0\n{people}",
        "2021_labs.tsv": "pid\tsignal\ttime_0\tvalue_0\tvalue_1\nP0\tKalium;P\t20210101\t4.5\t\nP0\tK\t20210101\t4\t\n"
        "P0\tBP\t20210101\t120.6\t80\n",
        "2022_labs.tsv": "pid\tsignal\ttime_0\tresult\nP0\tGlucose\t20220101\t1.5\n",
        "configs/map.tsv": "source\tcount\tdestination\nKalium;P\t264698\tK+\nGlucose\t3\tCreatinine\nOther\t2\t\n",
        "signal_processings/Creatinine.py": "df['value_0'] = df.result[df.original_signal_source == 'Glucose']",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def final(signal):
        parts = sorted((work / "FinalSignals").glob(f"{signal}.*"))
        return [line.split("\t")[2:] for path in parts for line in path.read_text().splitlines()]

    python(tmp_path / "load.py", work := tmp_path / "work")
    assert [float(final(signal)[0][1]) for signal in ("K+", "Creatinine")] == [4.5, 1.5]
    assert (final("BP"), "BP\t500\t16:my_DateShort2" in next(work.glob("rep_configs/*.signals")).read_text()) == (
        [["20210101", "121", "80"]],
        True,
    )
    sets = [value for (value,) in final("TRAIN")]
    assert (sets[0], sorted(sets[1:])) == ("3", [*"1111111223"])
    assert "TRAIN: already done" in forked(tmp_path / "load.py", work).stderr


def test_no_marker_reaches_what_a_load_prints_or_reports(team):
    rows = [
        {"pid": "Zqcanary1", "signal": "HbA1C", "day": 20200101, "result": 7, "status": "final"},
        {"pid": "p1", "signal": "HbA1C", "day": "Zqcanary2", "result": 7, "status": "final"},
        {"pid": "p2", "signal": "HbA1C", "day": 999771234, "result": 7, "status": "final"},
    ]
    pd.concat([team.labs, pd.DataFrame(rows)]).to_csv(team.code / "labs.csv", index=False)
    done = team.load()
    assert team.bench.sql("SELECT count(*) FROM audit.findings WHERE is_reason AND action = 'quarantine'")[0][0] >= 3
    (team.work / "reports" / "printed.txt").write_text(done.stdout + done.stderr)
    assert files_with("zqcanary|999771234", team.work / "reports") == {}
    assert files_with("zqcanary", team.work / "lake")
