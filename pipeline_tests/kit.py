"""What the tests share: small deliveries written as text, and ways to run and query them."""

import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from uuid import uuid4

import pytest

from pipeline.after_publish import reported_run, run_to_the_end
from pipeline.assessment.statuses import batch_statuses
from pipeline.batches.arrival.requests import Request, requested_batch
from pipeline.engine.steps.build import Runtime
from pipeline.running.deliveries import run_delivery, run_outcome
from pipeline.sources import find_source
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import save_batch
from pipeline.store.views.queries import run_query
from pipeline_tests.forking import Forked

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
AS_OF = date(2026, 7, 1)

DEBIAN_PACKAGES = {"initdb": "postgresql", "soffice": "libreoffice-calc"}

needs_shared = pytest.mark.usefixtures("_shared")


def lacking(reason):
    """CI has everything, so there a skip would hide a test."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    if not (path := shutil.which(name)):
        lacking(f"{name} is not installed; on Debian or Ubuntu: apt-get install {DEBIAN_PACKAGES.get(name, name)}")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def write_files(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        (folder / f"{name}.csv").write_bytes(content)
    return folder


class Bench:
    """A home, with commands run on it in this process. `cli` is a real process."""

    def __init__(self, root):
        self.root = root
        self.home = Home(root / "home")

    def run(self, source, path=None, /, batch="b1", as_of=AS_OF, set=None, force=False, **files):
        """As `healthpipe run` does it, but that a failed step raises its error."""
        path, runs = path or write_files(self.root / "deliveries" / batch, **files), []

        def make_steps(run):
            runs.append(run)
            run_to_the_end(run)

        overrides = {key: str(value) for key, value in (set or {}).items()}
        outcome = run_delivery(self.home, source, path, batch, as_of, overrides, force=force, make_steps=make_steps)
        (run,) = runs
        if run.error:
            raise run.error
        return outcome | {"steps_run": sorted(run.build.finished.keys() - run.build.reused)}

    def run_unattended(self, source, batch, only=None):
        """As the UI, a sensor or a schedule runs it. With `only`, just that step is materialised."""
        with reported_run(Runtime(self.home, str(uuid4())), source, Request(batch)) as run:
            run.build.ensure(run.build.plan.steps[only]) if only else run.publish()
        return run_outcome(run)

    def hand_in(self, source, path, **options):
        """A returned workbook, as `healthpipe run` takes it. Returns what it did, with the changes for readers."""
        outcome = run_delivery(self.home, source.name, path, **options)
        (workbook,) = outcome["workbooks"]
        return workbook | {"changes": outcome["changes"], "status": outcome["status"]}

    def copy_to(self, root):
        """A bench with a copy of this home."""
        shutil.copytree(self.home.root, (copy := type(self)(root)).home.root, dirs_exist_ok=True)
        return copy

    def states(self):
        return {status["batch"]: status["status"] for status in batch_statuses(self.home)}

    def register(self, source, path, **options):
        """A batch that has not been run."""
        save_batch(self.home.create(), requested_batch(self.home, source, Request(path.name, path, AS_OF, **options)))

    def declare(self, text, name="own"):
        """Saves a source of the user's own, so that commands can find it, and returns it."""
        (folder := self.home.root / "sources").mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.py").write_text("from pipeline import *\n" + textwrap.dedent(text))
        return find_source(self.home, name)

    def sql(self, query, batch=None):
        with run_query(self.home, query, batch) as (_, rows):
            return list(rows)

    def column(self, query, batch=None):
        return [value for (value,) in self.sql(query, batch)]

    def findings(self, batch="b1"):
        return self.sql("SELECT row_number, rule, action FROM audit.findings ORDER BY table_name, 1, 2, 3", batch)

    def settings(self, text):
        self.home.root.mkdir(parents=True, exist_ok=True)
        (self.home.root / "healthpipe.toml").write_text(textwrap.dedent(text))

    def start(self, *words, prelude="", **options):
        """`prelude` is Python that runs first, to break something or to kill the process."""
        script = f"{textwrap.dedent(prelude)}\nfrom pipeline.cli import main\nmain()"
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": self.root} | options
        return subprocess.Popen([sys.executable, "-c", script, *map(str, words)], env=self._environment(), **options)

    def fork(self, *words, prelude="", typed=""):
        """As `start`, but from a process that has imported the libraries. `typed` is its standard input."""
        return Forked(["healthpipe", *words], self.root, self._environment(), textwrap.dedent(prelude), typed)

    def cli(self, *words, expect=0, cold=False, **options):
        """A process of its own, which is forked unless it is to start `cold`."""
        process = (self.start if cold else self.fork)(*words, **options)
        out, err = process.communicate(timeout=600)
        assert process.returncode == expect, out + err
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(words, expect, out, err)

    def _environment(self):
        environment = {key: value for key, value in os.environ.items() if key != "DAGSTER_HOME"}
        return environment | {"HEALTHPIPE_HOME": str(self.home.root), "TZ": "Pacific/Auckland"}

    @contextmanager
    def serving(self, *words):
        port = free_port()

        def listening():
            assert server.poll() is None, (self.root / "server.log").read_text()
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        with (self.root / "server.log").open("w") as log:
            server = self.start(*words, "--port", port, stdout=log, stderr=log, start_new_session=True)
        try:
            eventually(listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                server.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)

    def json(self, *words, **options):
        return json.loads(self.cli(*words, "--json", **options).stdout)

    def everything(self, batch=None):
        """Every table's rows, without the columns that say when and by which run they were made."""
        tables = self.sql("SELECT schema, name FROM (SHOW ALL TABLES) WHERE name NOT IN ('runs', 'changes')", batch)
        stable = "COLUMNS(lambda c: c NOT IN ('_loaded_at', '_run_id', '_quarantined_at', '_excluded_at'))"
        return {f"{s}.{t}": self.sql(f'SELECT {stable} FROM "{s}"."{t}" ORDER BY ALL', batch) for s, t in tables}


def ledger(outcome):
    return {t["table"]: (t["rows_in"], t["kept"], t["quarantined"], t["excluded"]) for t in outcome["tables"]}


def moved(changes):
    """Of a run's or a decision's changes: the row numbers, or for a whole batch or a derived table, the count."""
    found = {}
    for each in changes:  # One for each reason.
        key, rows = (each["batch"], each["table"], each["change"]), each["rows"] or each["count"]
        found[key] = sorted([*found.get(key, ()), *rows]) if each["rows"] else found.get(key, 0) + rows
    return found


def eventually(condition, seconds=240):
    """Asks less often the longer it takes, since asking costs time that the awaited work needs."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause := min(pause * 1.5, 0.5))
    return result


def write_workbook(path, rows):
    """A real workbook of the kind that the name's ending asks for, with typed cells."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xls":
        import xlwt

        book = xlwt.Workbook()
        sheet, dates = book.add_sheet("People"), xlwt.easyxf(num_format_str="DD/MM/YYYY")
        for at, row in enumerate(rows):
            for column, cell in enumerate(row):
                if cell is not None:
                    sheet.write(at, column, cell, *[dates] * isinstance(cell, date))
        book.save(str(path))
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    else:
        import pandas as pd

        as_text = {"engine": "xlsxwriter", "engine_kwargs": {"options": {"strings_to_formulas": False}}}
        frame = pd.DataFrame([dict(enumerate(row)) for row in rows], dtype=object)
        frame.to_excel(path, header=False, index=False, **{"engine": "odf"} if path.suffix == ".ods" else as_text)
    return path


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
