"""The command, a function of the user's, kills, erasure and Dagster."""

import re
import signal
import subprocess
import sys
from datetime import datetime, timedelta

import dagster as dg
import pyarrow.parquet as pq
import pytest

from pipeline.erasure import erase
from pipeline.errors import UsageError
from pipeline.fetching import fetch
from pipeline.store.disk.files import now
from pipeline.store.exchanges.fetches import fetch_problem, fetched_deliveries
from pipeline_tests.console.site import serving
from pipeline_tests.fetching.clinic import (
    ADA,
    BO,
    HEADER,
    brought,
    files_with,
    in_sqlite,
    ran,
    refusal,
    set_up,
    weights,
)
from pipeline_tests.fetching.servers import PASSWORD
from pipeline_tests.kit import ROOT, free_port, write_files
from pipeline_tests.orchestration.operator import Dagster, failure_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]
TABLES = """
    CREATE TABLE people (patient_id, name, kg, edited); CREATE TABLE visits (visit_id, patient_id);
    INSERT INTO people VALUES ('P100001', 'Ada Phiri', 60, '2026-01-01'), ('P100002', 'Bo Tembo', 70.5, '2026-01-01'),
                              ('P700001', 'Zqmary Zqbanda', 80, '2026-01-01');
    INSERT INTO visits VALUES ('v1', 'P100001');
"""
ALL = {"P100001": 60, "P100002": 70.5, "P700001": 80}


def with_function(bench, body):
    set_up(bench, "python:portal:download")
    (bench.home.root / "sources" / "portal.py").write_text(body)
    set_up(bench, "python:portal:download")


def test_the_command_brings_and_runs_what_is_new(bench):
    set_up(bench, url := in_sqlite(bench, TABLES))
    before, done = now(), bench.json("fetch", "own")
    (record,), (outcome,) = done["fetched"], done["runs"]
    assert record["where"] == url and before < record["when"] < now() and weights(bench) == ALL
    assert (outcome["batch"], outcome["status"]) == (record["delivery"], "published")
    assert bench.cli("fetch", "own").stdout.startswith("Nothing new for own.")
    assert "Fetched batch" in bench.cli("fetch", "own", "--everything", "--no-run").stdout
    assert sorted(bench.states().values()) == ["new", "published"]


def test_a_delivery_that_cannot_be_read_fails_its_batch_and_not_the_next(bench):
    set_up(bench, drop := bench.root / "drop")
    write_files(drop / "2026-01-01", people="nothing,useful\n1,2\n")
    write_files(drop / "2026-01-02", people=HEADER + ADA)
    assert "failed" in bench.cli("fetch", "own", expect=1).stderr
    assert list(bench.states().values()) == ["failed", "published"] and fetch_problem(bench.home, "own") is None


@pytest.mark.parametrize(
    "origin, says",
    [
        ("env:ZQ_UNSET", "needs the environment variable ZQ_UNSET"),
        (f"ftp://me:{PASSWORD}@127.0.0.1/", "nothing that can be fetched"),
        (f"Server=x;Password={PASSWORD}", "nothing that can be fetched"),
        (f"postgresql://me:x@127.0.0.1:{PASSWORD}/db", "no database URL"),
        (f"sftp://me:{PASSWORD}/x@127.0.0.1/", "fetch."),
        (f"s3://me:{PASSWORD}@bucket", "AWS_ACCESS_KEY_ID"),
        ("python:absent:download", "no module absent"),
        ("python:own:absent", "has no function absent"),
        ("python:own", "python:module:function"),
        ("http://127.0.0.1/api/", "'fetch.token' is needed"),
    ],
)
def test_a_wrong_address_is_explained_and_not_repeated(bench, origin, says):
    set_up(bench, origin, known_hosts="absent")
    assert says in refusal(bench) and files_with(bench, PASSWORD) == ["healthpipe.toml"][: PASSWORD in origin]


def test_a_secret_cannot_be_written_into_the_settings_and_a_source_needs_an_origin(bench):
    set_up(bench, "folder", token=PASSWORD)
    with pytest.raises(UsageError, match=r"'fetch\.token' cannot be that: keep it in the environment"):
        fetch(bench.home, bench.source)
    bench.settings("")
    assert "nowhere to fetch from" in bench.cli("fetch", "own", expect=2).stderr


def test_the_extra_is_imported_only_when_it_is_used(bench):
    code = "import sys, pipeline.cli, pipeline.orchestration.definitions; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pipeline.fetching" in loaded and {"paramiko", "s3fs", "pymysql", "pymssql", "psycopg"}.isdisjoint(loaded)
    set_up(bench, f"sftp://127.0.0.1:{free_port()}/")
    missing = bench.cli("fetch", "own", expect=2, prelude="import sys; sys.modules['paramiko'] = None")
    assert "extra `fetch`" in missing.stderr


def test_a_function_writes_a_delivery_and_is_given_its_place(bench):
    with_function(
        bench,
        f"""def download(folder, since):
            if night := {{None: {ADA!r}, "1": {BO!r}}}.get(since):
                (folder / "people.csv").write_text({HEADER!r} + night)
                return "2" if since else "1"
        """,
    )
    texts = [[(folder / "people.csv").read_text() for folder in brought(bench)] for _ in range(4)]
    assert texts == [[HEADER + ADA], [HEADER + BO], [], []]


def test_a_function_that_fails_leaves_nothing_and_is_not_quoted(bench):
    with_function(bench, "def download(folder):\n    (folder / 'a.csv').touch()\n    raise KeyError('Zq' + 'mary')")
    assert refusal(bench).startswith("download raised KeyError in portal.py, line 3")
    assert files_with(bench, "Zqmary") == []


def test_the_function_in_the_manual_works(bench):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "reference" / "fetching.md").read_text(), re.S)
    write_files(bench.root / "stick", people=HEADER + ADA)
    with_function(bench, example.replace("/media/stick", str(bench.root / "stick")))
    assert (len(brought(bench)), brought(bench)) == (1, [])


@pytest.mark.parametrize(
    "module, function, is_there",
    [
        ("fetching.databases.changes", "write_rows", False),
        ("fetching.landing", "save_state", False),
        ("fetching.landing", "sync", True),
        ("fetching.landing", "save_batch", True),
        ("batches.run", "save_batch", True),
    ],
)
def test_a_kill_leaves_no_part_and_loses_no_place(bench, module, function, is_there):
    set_up(bench, in_sqlite(bench, TABLES), mode="merge")
    prelude = f"""
        import os, signal, pipeline.{module} as module
        real = module.{function}
        module.{function} = lambda *given: [real(*given), os.kill(os.getpid(), signal.SIGKILL)]
    """
    bench.cli("fetch", "own", prelude=prelude, expect=-signal.SIGKILL)
    seen = [sorted(file.name for file in each.iterdir()) for each in bench.home.inbox("own").glob("[!.]*")]
    assert seen == ([["people.parquet", "visits.parquet"]] if is_there else [])
    if module != "batches.run":
        assert fetch_problem(bench.home, "own") == "The last fetch of own failed. It was killed."
    ran(bench)
    assert list(bench.states().values()) == ["published"] and weights(bench) == ALL
    assert list(bench.home.inbox("own").iterdir()) == list(fetched_deliveries(bench.home, "own"))
    assert fetch_problem(bench.home, "own") is None


def test_two_fetches_at_once_make_one_batch(bench):
    set_up(bench, in_sqlite(bench, TABLES))
    both = [bench.fork("fetch", "own", "--no-run") for _ in range(2)]
    assert sorted(each.communicate()[0].split()[0] for each in both) == ["Fetched", "Nothing"]


def names_stored(bench):
    files = bench.home.root.rglob("*.parquet")
    return {
        name
        for file in files
        if "name" in (rows := pq.read_table(file)).column_names
        for name in rows["name"].to_pylist()
    }


@pytest.mark.reports
def test_an_erased_person_leaves_what_was_fetched_and_stays_out(bench):
    set_up(bench, in_sqlite(bench, TABLES), mode="merge")
    ran(bench)
    receipt = erase(bench.home, "own", "P700001", "Grace", "asked")
    assert "Zqmary Zqbanda" not in names_stored(bench) and len(receipt.out_of_reach) == 1
    in_sqlite(bench, "UPDATE people SET kg = kg + 1, edited = '2026-02-01'")
    bench.cli("fetch", "own")
    assert names_stored(bench) == {"Ada Phiri", "Bo Tembo", None} and files_with(bench, "P700001") == []
    assert weights(bench) == {"P100001": 61, "P100002": 71.5}
    in_sqlite(bench, "DELETE FROM people WHERE kg = 81; UPDATE people SET kg = 1, edited = '2026-03-01'")
    bench.cli("fetch", "own")
    assert [path.exists() for path in fetched_deliveries(bench.home, "own")] == [False, False, True]
    bench.cli("verify")


def test_an_unread_delivery_is_listed_by_an_erasure_and_goes_once_it_is_read(bench):
    set_up(bench, in_sqlite(bench, TABLES))
    ran(bench)
    in_sqlite(bench, "UPDATE people SET kg = 1")
    (unread,) = brought(bench)
    assert str(unread) in erase(bench.home, "own", "P700001", "Grace", "asked").out_of_reach[0]
    with Dagster(bench, bench.source) as dagster:
        assert dagster.tick() and not dagster.tick()
    assert not unread.exists() and weights(bench) == {"P100001": 1, "P100002": 1}


def test_the_console_shows_a_failed_fetch_to_those_who_see_the_source(bench):
    set_up(bench, "absent")
    refusal(bench)
    with serving(bench.home) as site:
        pages = {name: site.ask(site.sign_in(name), "GET", "/").text for name in ("viewer", "elsewhere")}
    assert [name for name, page in pages.items() if "The last fetch of own failed" in page] == ["viewer"]


def fetch_in(dagster):
    job = dagster.definitions.resolve_job_def("own_fetch_job")
    return job.execute_in_process(instance=dagster.instance, raise_on_error=False)


def test_in_dagster_it_is_upstream_of_the_raw_layer_and_on_the_schedule(bench):
    set_up(bench, in_sqlite(bench, TABLES), general='settle_seconds = 0\nschedule = "30 1 * * *"')
    with Dagster(bench, bench.source) as dagster:
        graph, schedule = (
            dagster.definitions.resolve_asset_graph(),
            dagster.definitions.resolve_schedule_def("own_fetch"),
        )
        assert graph.get(dagster.key("fetch.deliveries")).child_keys == set(
            map(dagster.key, ["raw.people", "raw.visits"])
        )
        assert (schedule.cron_schedule, schedule.job_name) == ("30 1 * * *", "own_fetch_job")
        assert len(schedule.evaluate_tick(dg.build_schedule_context(dagster.instance)).run_requests) == 1
        assert fetch_in(dagster).success and len(dagster.tick()) == 1
        assert weights(bench) == ALL and list(dagster.partitions().values()) == ["MATERIALIZED"]
        assert fetch_in(dagster).success and not dagster.tick()


def test_a_failed_fetch_names_its_folder_and_the_setting(bench):
    set_up(bench, "absent")
    with Dagster(bench, bench.source) as dagster:
        said = failure_of(fetch_in(dagster)).error.message
    assert "The folder absent, of the setting 'fetch.from', does not exist" in said and "[own.fetch]" in said


def test_a_failure_turns_the_source_red_alerts_once_and_is_tried_again(bench, receiver, monkeypatch):
    monkeypatch.setenv("CLINIC_DB", f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/clinic")
    set_up(bench, "env:CLINIC_DB", general=f"{receiver.setting}\nsettle_seconds = 0")
    with Dagster(bench, bench.source, stored=True) as dagster:

        def retries_after(**wait):
            later = (datetime.fromisoformat(now()) + timedelta(**wait)).isoformat()
            monkeypatch.setattr("pipeline.orchestration.fetching.now", lambda: later)
            context = dg.build_sensor_context(instance=dagster.instance, definitions=dagster.definitions)
            return len(dagster.definitions.resolve_sensor_def("own_fetch_again").evaluate_tick(context).run_requests)

        for _ in range(2):
            assert "cannot be reached" in failure_of(fetch_in(dagster)).error.message
            dagster.tick()
            assert dagster.colours() == {"published all_clear": "red"}
        assert [message["title"] for message in receiver.messages] == ["healthpipe: own cannot be fetched"]
        assert (retries_after(minutes=-1), retries_after(minutes=5)) == (0, 1)
        assert [(each["source"], each["status"]) for each in bench.json("status")] == [("own", "failed")]
        assert "The last fetch of own failed" in bench.cli("status").stdout
        monkeypatch.setenv("CLINIC_DB", in_sqlite(bench, TABLES))
        assert fetch_in(dagster).success and dagster.tick()
        assert dagster.colours() == {} and retries_after(days=1) == 0
    assert files_with(bench, PASSWORD) == [] and PASSWORD not in str(receiver.messages)
