import gc
import json
import os
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import HealthCheck, settings

from pipeline.sources.ehr import source as ehr
from pipeline.sources.ehr.sample import write_export
from pipeline_tests.kit import AS_OF, SHARED, Bench, lacking, program

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
LONGEST = ("test_ui", "test_cluster", "test_histories", "test_kills")
# Runs and Dagster's SQLite wait for the disk after every write, and no test cuts the power.
IN_MEMORY = "/dev/shm"


def pytest_configure():
    gc.set_threshold(100_000, 50, 100)  # As the command line does.
    if "TMPDIR" not in os.environ and has_room(IN_MEMORY):
        os.environ["TMPDIR"] = tempfile.tempdir = IN_MEMORY


def has_room(folder):
    """For the tests' files, some of which are programs."""
    disk = os.access(folder, os.W_OK) and os.statvfs(folder)
    return disk and disk.f_bavail * disk.f_frsize > 4 * 2**30 and not disk.f_flag & os.ST_NOEXEC


def pytest_collection_finish():
    gc.freeze()  # The libraries' objects are many, and collecting goes through them all.


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that neither worker ends with one while the other waits."""
    items.sort(key=lambda item: (item.path.stem not in LONGEST, not item.get_closest_marker("slow")))


@pytest.fixture(autouse=True)
def _no_outside_home(monkeypatch, tmp_path):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    monkeypatch.setenv("HEALTHPIPE_HOME", str(tmp_path / "home"))


@pytest.fixture(autouse=True, scope="session")
def _no_outside_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def _shared():
    if not SHARED.is_dir():
        lacking("the reference data is absent; it belongs in ../shared, beside this checkout")


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def tables_only(monkeypatch, request):
    """For tests of many small runs: they write no reports and no warehouse.duckdb, which is over half of their cost."""
    if request.node.get_closest_marker("reports"):
        return
    monkeypatch.setattr("pipeline.after_publish.write_reports", lambda *given: None)
    monkeypatch.setattr("pipeline.after_publish.write_log", lambda *given: None)
    monkeypatch.setattr("pipeline.store.views.warehouse.rebuild", lambda home: None)
    monkeypatch.setattr("pipeline.store.disk.files.os.fsync", lambda descriptor: None)


@pytest.fixture(scope="session")
def small_export(tmp_path_factory):
    """Shared between tests: copy it before changing it."""
    folder = tmp_path_factory.mktemp("exports") / "small"
    write_export(folder, 20, 1, AS_OF)
    return folder


@pytest.fixture(scope="session")
def with_small_export(tmp_path_factory, small_export):
    """A bench that has published it as batch `small`. Shared too."""
    bench = Bench(tmp_path_factory.mktemp("with_small_export"))
    bench.outcome = bench.run(ehr, small_export, batch="small")
    return bench


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        page.set_default_timeout(90_000)
        yield page
        browser.close()


@pytest.fixture
def receiver():
    """Of alerts, on loopback."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.messages, server.setting = [], f'alerts = ["json://127.0.0.1:{server.server_port}"]\n'
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
