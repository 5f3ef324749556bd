"""`healthpipe console` as a real process, in a real browser."""

import http.client
import json
import re

import pytest
from playwright.sync_api import expect

from pipeline_tests.console.site import answered
from pipeline_tests.kit import write_workbook

pytestmark = pytest.mark.slow

SCRIPT = "<script>alert(1)</script>"
SCHEMA = {"properties": {"national_id": {"type": "string", "uniqueness": True}}}
PEOPLE = [
    ["first_name", "last_name", "dob", "national_id"],
    [SCRIPT, "Banda", "1980-01-02", "A1"],
    [SCRIPT, "Banda", "1980-01-02", "A2"],
    [SCRIPT, "Phiri", "never", "A3"],
    *([f"Name{n}", "", "1990-01-01", f"B{n}"] for n in range(30)),
]


@pytest.fixture
def console(bench):
    (folder := bench.home.root / "programmes").mkdir(parents=True)
    (folder / "cash.json").write_text(json.dumps(SCHEMA))
    bench.settings("[beneficiaries]\nlook_alikes = true")
    with bench.serving("console", "--max-upload-mb", 1):
        yield re.search(r"http\S+", (bench.root / "server.log").read_text())[0]
    assert "Traceback" not in (bench.root / "server.log").read_text()


def test_upload_release_review_lookup_and_undo(bench, console, page):
    def click(label, role="link"):
        page.get_by_role(role, name=label).first.click()
        answered(page)
        assert page.locator("script").count() == 0

    def sees(*texts):
        for text in texts:
            expect(page.get_by_text(text).first).to_be_visible(timeout=90_000)

    def registry():
        return bench.column("SELECT national_id FROM beneficiaries_registry.individuals ORDER BY 1")

    page.on("dialog", lambda dialog: pytest.fail("a name ran as a script"))
    page.goto(console)
    assert "token" not in page.url
    click("Upload")
    page.get_by_label("Workbook").set_input_files(write_workbook(bench.root / "June #1 list.xlsx", PEOPLE))
    click("Check and load", "button")
    sees("31 of 33 rows were not inserted", SCRIPT, "This page holds personal data")
    batch = page.url
    with page.expect_download() as download:
        page.get_by_role("link", name="Get the rows to mend").click()
    assert download.value.path().read_bytes()[:2] == b"PK"

    click("Quarantine of individuals")
    click("Next", "button")
    sees("31 rows · page 2 of 2", "Name29")
    page.get_by_label("Any value").fill("<SCRIPT>")
    click("Search", "button")
    sees("1 row ·", SCRIPT)
    click("Row 4")
    expect(page.get_by_label("first_name")).to_have_value(SCRIPT)
    page.get_by_label("dob").fill("1975-05-06")
    page.get_by_label("Your name").fill(SCRIPT)
    click("Check my corrections", "button")
    sees("Row 4 of individuals is kept", "would enter (row 4)")
    assert registry() == ["A1", "A2"]
    click("Yes, go on", "button")
    assert registry() == ["A1", "A2", "A3"]

    click("Reviews")
    click("The same person?")
    sees(SCRIPT, "A2")
    click("Different people", "button")
    sees("Recorded as decision")
    assert bench.sql("SELECT verdict, who FROM audit.verdicts") == [("different", SCRIPT)]

    click("Look up")
    page.get_by_label("Any of its ids").fill("a3")
    click("Look up", "button")
    sees("Published: batch June", f"release, by {SCRIPT}")

    page.goto(batch)
    click("Undo this batch", "button")
    click("Yes, go on", "button")
    sees("is undone")
    assert bench.sql("FROM audit.ledger") == []


def test_a_held_batch_of_a_users_source_is_accepted(bench, console, page):
    source = bench.declare('source = Source("own", tables=[Table("t", columns=[Integer("n")])])')
    bench.run(source, t="n\n1\nx")
    page.goto(console)
    page.get_by_role("link", name="Batch b1: Held").click()
    page.get_by_label("Your name").fill("desk")
    page.get_by_role("button", name="Accept and publish").click()
    page.get_by_role("button", name="Yes, go on").click()
    expect(page.get_by_text("Recorded as decision")).to_be_visible(timeout=90_000)
    assert bench.column("SELECT n FROM own_clean.t") == [1]


def test_what_is_refused(bench, console):
    port, token = re.search(r":(\d+)/\?token=(.*)", console).groups()

    def status(method, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", int(port))
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        return connection.getresponse().status

    ours = {"Cookie": f"healthpipe_{port}={token}"}
    form = ours | {"Content_Type": "multipart/form-data; boundary=b"}
    upload = '--b\r\nContent-Disposition: form-data; name="target"\r\n\r\nbeneficiaries: cash\r\n--b\r\n'
    upload += 'Content-Disposition: form-data; name="files"; filename="../../x.csv"\r\n\r\nno,header\r\n--b--\r\n'
    assert [
        status("GET", "/", **ours),
        status("GET", "/"),
        status("GET", "/?token=wrong%C3%A9"),
        status("GET", f"/?token={token}", Host="rebound.example"),
        status("POST", "/lookup", **ours, Origin="http://127.0.0.1:1"),
        status("POST", "/lookup", **ours, Origin="null"),
        status("POST", "/lookup", **ours, Sec_Fetch_Site="same-site"),
        status("POST", "/upload", **form, Content_Length=str(2**20 + 1)),
        status("POST", "/upload", **form, Transfer_Encoding="chunked"),
        status("POST", "/upload", upload, **form),
        status("GET", "/batch/beneficiaries/..%2F..%2Fx", **ours) in (400, 404),
    ] == [200, 401, 401, 400, 403, 403, 403, 413, 411, 400, True]
    assert not list(bench.root.rglob("x.csv"))
