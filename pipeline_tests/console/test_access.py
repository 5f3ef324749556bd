"""Every route against every kind of account, and how a sign-in begins and ends."""

import json
import re
import time

import pytest

from pipeline.console import ROUTES, signing_in
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.store.deciding.accounts import changing_accounts
from pipeline_tests.console.site import ACCOUNTS, PASSWORD, serving

pytestmark = pytest.mark.slow

SOURCE = """
    visits = Table("visits", key=["id"], sender="clinic", columns=[
        Text("id"), Text("clinic", safe=True), Text("name", identifying=True), Integer("n", required=True),
    ], rules=[Review("odd", "n = 13"), Quarantine("big", "n > 99")])
    source = Source("own", mode="merge", tables=[visits], hold_above=1)
"""
HEADER = "id,clinic,name,n\n"
ROWS = HEADER + "1,Hill,Hilda,x\n2,Lake,Lambert,x\n3,Lake,Larissa,13\n4,Hill,Hiram,1\n5,Lake,Lazarus,100\n"
B = "/batch/own/b1"
ALL = set(ACCOUNTS)
OF_SOURCE = ALL - {"elsewhere"}
STEWARDS, UPLOADERS = {"steward", "hill_steward"}, {"uploader", "hill_uploader"}
ASK = {"preview": "1"}
# A request, its form, and the accounts that may make it. All others get 403.
TABLE = [
    ("GET /", {}, ALL),
    ("GET /work/unknown", {}, ALL),
    ("GET /sign-in", {}, ALL),
    ("POST /sign-in", {"name": "viewer", "password": PASSWORD}, ALL),
    ("GET /source/own", {}, OF_SOURCE),
    ("GET /source/own/batches", {}, OF_SOURCE),
    ("GET /source/own/findings", {}, OF_SOURCE),
    ("GET /source/own/findings?batch=b1&sender=Hill", {}, OF_SOURCE),
    ("POST /source/own/findings", {"typed": "x"}, STEWARDS),
    ("POST /source/own/findings/decide", ASK | {"how": "correct", "cell": "n", "text": "1"}, STEWARDS),
    ("POST /source/own/findings/decide", ASK | {"how": "correct", "cell": "clinic", "text": "Lake"}, {"steward"}),
    ("POST /source/own/feedback", {"sender": "Hill"}, STEWARDS | {"hill_uploader"}),
    ("POST /source/own/feedback", {"sender": "Lake"}, {"steward"}),
    ("GET /upload", {}, STEWARDS | UPLOADERS | {"elsewhere"}),
    ("POST /upload", {"target": "own"}, STEWARDS | UPLOADERS),
    ("GET /template/own", {}, STEWARDS | UPLOADERS),
    ("GET /template/own/blank.xlsx", {}, STEWARDS | UPLOADERS),
    ("POST /programmes/beneficiaries", {}, {"steward"}),
    (f"GET {B}", {}, OF_SOURCE),
    (f"GET {B}?identifying=1", {}, {"steward"}),
    (f"GET {B}/files/report.html", {}, {"viewer", "uploader", "steward"}),
    (f"GET {B}/files/flagged.xlsx", {}, {"steward"}),
    (f"GET {B}/files/upload.html", {}, {"steward"}),
    (f"POST {B}/feedback", {"sender": "Hill"}, STEWARDS | {"hill_uploader"}),
    (f"POST {B}/feedback", {"sender": "Lake"}, {"steward"}),
    (f"POST {B}/accept", ASK, {"steward"}),
    (f"POST {B}/undo", ASK, {"steward"}),
    (f"GET {B}/quarantine/visits", {}, STEWARDS),
    (f"POST {B}/quarantine/visits", {"search": "la"}, STEWARDS),
    (f"GET {B}/quarantine/visits/2", {}, STEWARDS),
    (f"GET {B}/quarantine/visits/3", {}, {"steward"}),
    (f"POST {B}/quarantine/visits/2", ASK | {"cell.n": "1"}, STEWARDS),
    (f"POST {B}/quarantine/visits/2", ASK | {"cell.n": "1", "cell.clinic": "Lake"}, {"steward"}),
    (f"POST {B}/quarantine/visits/3", ASK | {"cell.n": "1"}, {"steward"}),
    ("GET /reviews", {}, {"steward", "elsewhere"}),
    ("GET /reviews/REVIEW", {}, {"steward"}),
    ("POST /reviews/REVIEW", {"verdict": "done"}, {"steward"}),
    ("GET /decisions", {}, STEWARDS | {"elsewhere"}),
    ("POST /decisions/DECISION/reverse", ASK, {"steward"}),
    ("GET /lookup", {}, {"steward", "elsewhere"}),
    ("POST /lookup", {"key": "2"}, {"steward", "elsewhere"}),
    ("POST /lookup", {"key": "2", "source": "own"}, {"steward"}),
    ("POST /erase", {"key": "2", "source": "own"}, {"steward"}),
    ("POST /sign-out", {}, ALL),
]


@pytest.fixture
def site(bench):
    bench.run(bench.declare(SOURCE), visits=ROWS)
    with serving(bench.home) as site:
        yield site


def test_the_table_has_every_route():
    for method, path in ((method, path) for methods, path, *_ in ROUTES for method in methods.split()):
        pattern = re.sub("{.*?}", "[^/]+", f"{method} {path}")
        assert any(re.fullmatch(pattern, request) for request, *_ in TABLE), pattern


def test_every_route_against_every_account(bench, site):
    (review,) = bench.column("SELECT review_id FROM audit.reviews")
    (decision,) = release_row(bench.home, "own", "b1", "visits", 6, {}, Signature("steward")).decisions
    cookies = {name: site.sign_in(name) for name in ACCOUNTS}
    seen = dict.fromkeys(["nobody", *ACCOUNTS], "")
    for request, form, allowed in TABLE:
        method, path = request.replace("REVIEW", review).replace("DECISION", decision).split()
        replies = {name: site.ask(cookies.get(name, ""), method, path, form) for name in seen}
        seen = {name: text + replies[name].text for name, text in seen.items()}
        stranger = replies.pop("nobody")
        assert path == "/sign-in" or stranger.status == (303 if method == "GET" else 401), request
        assert {name for name, reply in replies.items() if reply.status != 403} == allowed, request
        assert {reply.status for reply in replies.values()} <= {200, 303, 400, 403}, request
    people = {name: set(re.findall("Hilda|Lambert|Larissa", text)) for name, text in seen.items()}
    assert {name: found for name, found in people.items() if found} == {
        "steward": {"Hilda", "Lambert", "Larissa"},
        "hill_steward": {"Hilda"},
    }
    assert not [name for name, text in seen.items() if "Lake" in text and name.startswith(("hill", "else", "nobody"))]
    assert bench.sql("SELECT kind, who FROM audit.decisions ORDER BY decided_at")[1:] == [("done", "steward")]
    looks = bench.sql("SELECT DISTINCT who, page, row_number FROM audit.looks WHERE who <> 'steward' ORDER BY ALL")
    assert looks == [
        ("hill_steward", "feedback", None),
        ("hill_steward", "open findings", None),
        ("hill_steward", "quarantine", None),
        ("hill_steward", "quarantined row", 2),
        ("hill_uploader", "feedback", None),
    ]
    pages = {"unmasked report", "feedback", "quarantine", "quarantined row", "list of reviews", "review", "look up"}
    pages |= {"list of decisions", "rows that a decision moves", "person to erase", "open findings"}
    assert set(bench.column("SELECT page FROM audit.looks WHERE who = 'steward' AND source = 'own'")) == pages


def test_a_district_delivers_only_its_own_rows(bench, site):
    def upload(rows):
        return site.ask(site.sign_in("hill_uploader"), "POST", "/upload", {"target": "own"}, {"visits.csv": rows})

    assert "1 of the rows name another sender" in upload(HEADER + "6,Hill,A,1\n7,Lake,B,1").text
    assert "records of visits that are not known to be theirs" in upload(HEADER + "3,Hill,Taken,1").text
    assert list(bench.states()) == ["b1"] and not list(bench.home.root.glob("uploads/own/*"))
    assert upload(HEADER + "4,Hill,Hiram,2").status == 303
    assert bench.sql("SELECT id, n FROM own_clean.visits ORDER BY 1") == [("3", 13), ("4", 2)]
    bench.settings("[own]\nmode = 'snapshot'")
    assert "replaces every sender" in upload(HEADER + "4,Hill,Hiram,3").text


def test_a_decision_is_not_made_if_its_effect_has_changed_since_the_question(bench, site):
    cookie = site.sign_in("steward")
    foreseen = re.search(r'name="foreseen" value="(\w+)"', site.ask(cookie, "POST", f"{B}/undo", ASK).text)[1]
    release_row(bench.home, "own", "b1", "visits", 6, {}, Signature())
    assert "Something changed" in site.ask(cookie, "POST", f"{B}/undo", {"foreseen": foreseen}).text
    assert bench.states() == {"b1": "published"}
    # A program that posts the decision itself is not asked.
    assert "is undone" in site.ask(cookie, "POST", f"{B}/undo", {"who": "forged"}).text
    assert bench.column("SELECT who FROM audit.decisions WHERE kind = 'undo'") == ["steward"]


def test_a_sign_in_ends(bench, monkeypatch):
    with serving(bench.home) as site:
        cookies = {name: site.sign_in(name) for name in ("viewer", "uploader", "steward", "elsewhere")}

        def signed_in():
            return [name for name, cookie in cookies.items() if site.ask(cookie, "GET", "/").status == 200]

        assert signed_in() == list(cookies)
        site.ask(cookies["viewer"], "POST", "/sign-out")
        bench.cli("users", "remove", "uploader")
        assert bench.cli("users", "password", "elsewhere", typed="another long one\n").stderr == ""
        assert signed_in() == ["steward"]
        bench.cli("users", "change", "steward", "--role", "viewer")
        assert site.ask(cookies["steward"], "GET", "/reviews").status == 403
        monkeypatch.setattr(signing_in, "IDLE_SECONDS", 0)
        assert signed_in() == []


def test_attempts_are_limited_whether_or_not_the_name_exists(bench, monkeypatch):
    with serving(bench.home) as site:
        for name in ("viewer", "nobody"):
            tries = [site.ask("", "POST", "/sign-in", {"name": name, "password": "x"}).status for _ in range(6)]
            assert tries == [401] * 4 + [429] * 2
        assert not site.sign_in("VIEWER") and site.sign_in("steward")
        later = time.time() + signing_in.LOCKED_SECONDS
        monkeypatch.setattr(signing_in.time, "time", lambda: later)
        assert site.sign_in("viewer")


def test_the_token_works_only_while_there_are_no_accounts(bench):
    with serving(bench.home, {}) as site:
        cookie = site.ask("", "GET", "/?token=token").headers["Set-Cookie"].partition(";")[0]
        missing = site.ask(cookie, "GET", "/no/such/page")
        assert missing.status == 404 and "Go to the first page" in missing.text
        assert bench.cli("users", "add", "Ada", "--source", "tb", typed=PASSWORD).stderr == ""
        assert site.ask(cookie, "GET", "/?token=token").headers["Location"].startswith("/sign-in")
        assert site.sign_in("ada")
    listed = [{"name": "ada", "role": "viewer", "sources": ["tb"], "senders": []}]
    assert json.loads(bench.cli("users", "list", "--json").stdout) == listed
    stored = (bench.home.root / "accounts" / "users.json").read_text()
    assert "$argon2id$" in stored and PASSWORD not in stored
    assert "12 to" in bench.cli("users", "add", "bob", typed="short", expect=2).stderr
    with changing_accounts(bench.home) as accounts:
        assert list(accounts) == ["ada"]


def test_behind_a_tls_proxy(bench):
    with serving(bench.home, public="https://data.example.org") as site:
        form = {"name": "viewer", "password": PASSWORD, "then": "//other.example/x"}

        def post(host, origin):
            return site.ask("", "POST", "/sign-in", form, Host=host, Origin=origin)

        reply = post("data.example.org", "https://data.example.org")
        assert reply.headers["Location"] == "/other.example/x" and "Secure" in reply.headers["Set-Cookie"]
        assert post(f"127.0.0.1:{site.port}", "https://data.example.org").status == 303
        assert post("data.example.org", "http://data.example.org").status == 403
        assert post("other.example", "https://other.example").status == 400
