"""From stand-ins for REDCap, ODK Central and a FHIR server."""

import csv
import io
import json
import shutil
from datetime import datetime, timedelta
from urllib.parse import parse_qs

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from pipeline.drafting import draft_source
from pipeline.erasure import erase
from pipeline.fetching.erased import discard_erased
from pipeline.store.disk.home import Home
from pipeline.web import TRIES
from pipeline_tests.fetching.clinic import brought, files_with, ran, refusal, set_up
from pipeline_tests.fetching.servers import PASSWORD
from pipeline_tests.fetching.stand_ins import BulkServer, Central, Redcap
from pipeline_tests.kit import SHARED, contents, ledger, needs_shared

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]
CASES = SHARED.parent / "cases"
SECRET = "env:THE_SECRET"
STUDY = (
    """source = Source("own", tables=[Table("study", key=["record_id"], columns=[Code("record_id"), Text("sex")])])"""
)
RECORDS = 'record_id,redcap_survey_identifier,sex\n1,Zqmary,"a\nb"\n2,,m\n3,,f\n'


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr("pipeline.web.FIRST_PAUSE", 0.001)
    monkeypatch.setenv("THE_SECRET", PASSWORD)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture
def redcap(bench):
    with Redcap(RECORDS).serving() as server:
        set_up(bench, f"{server.url}/api", source=STUDY, token=SECRET, records_at_once=2)
        yield server


@needs_shared
def test_redcap_gives_the_export_that_was_drafted_from(bench):
    export = CASES / "redcap" / "export.csv"
    draft_source(bench.home.create(), "s", [export], {}, CASES / "redcap" / "dictionary.csv")
    with Redcap(export.read_text()).serving() as server:
        set_up(bench, f"{server.url}/api/", name="s", general="hold_above = 1", token=SECRET, records_at_once=3)
        (outcome,) = ran(bench)
        assert brought(bench) == []
    (folder,) = bench.home.inbox("s").iterdir()
    assert list(contents(folder).values()) == [export.read_text().encode()] and outcome["status"] == "published"
    assert files_with(bench, PASSWORD) == []


def test_redcap_is_asked_in_pages_and_for_no_more_than_the_source_has(bench, redcap):
    redcap.faults = [("records", ("busy", 503)), ("records", ("slow down", 429, {"Retry-After": "0"}))]
    (folder,) = brought(bench)
    assert (folder / "study.csv").read_text() == 'record_id,sex\n1,"a\nb"\n2,m\n3,f\n'


@pytest.mark.parametrize(
    "reply, says",
    [
        ("", "an error, or nothing"),
        ("\n", "left out records"),
        ("ERROR: REDCap ran out of server memory, Zqmary", "an error, or nothing"),
        ("<html>Sign in, Zqmary</html>", "an error, or nothing"),
        ("record_id,sex\n3", "cut short"),
        ('record_id,sex\n3,"f', "cut short"),
        ("record_id,age\n3,1\n", "the project changed"),
        (({"error": "Zqmary"}, 400), "HTTP 400"),
        (("", 307, {"Location": "/elsewhere"}), "HTTP 307"),
    ],
)
def test_a_bad_page_of_redcap_fails_the_whole_fetch(bench, redcap, reply, says):
    redcap.faults = [("records%5B0%5D=3", reply)]
    assert says in refusal(bench) and files_with(bench, "Zqmary") == []
    assert len(brought(bench)) == 1


def test_a_token_that_is_given_hashed_ids_gets_its_records_at_once(bench, redcap):
    redcap.hashes_ids = True
    (folder,) = brought(bench)
    assert (folder / "study.csv").read_text().splitlines()[-1] == "eccbc87e4b5ce2fe28308fd9f2a7baf3,f"


def test_a_record_that_an_export_omits_is_deleted(bench, redcap):
    set_up(bench, f"{redcap.url}/api", mode="merge", source=STUDY, token=SECRET)
    ran(bench)
    del redcap.rows[1]
    (outcome,) = ran(bench)
    assert bench.sql("SELECT record_id, sex FROM own_clean.study ORDER BY 1") == [("1", "a\nb"), ("3", "f")]
    assert outcome["notes"] == ["The origin has 2 rows of study. Here: 2 published, 0 quarantined, 0 excluded."]


def test_mode_periods_says_which_reports_an_export_has_lost(bench):
    source = """source = Source("own", tables=[Table("study", key=["record_id"], sender="site", period="day",
        columns=[Code("record_id"), Text("site"), Date("day")])])"""
    export = "record_id,site,day\n1,Hill,2026-01-05\n2,Hill,2026-02-05\n3,Lake,2026-02-06\n"
    with Redcap(export).serving() as redcap:
        set_up(bench, f"{redcap.url}/api", mode="periods", source=source, token=SECRET)
        (first,) = ran(bench)
        del redcap.rows[1]
        (second,) = ran(bench)
    assert "the origin lacks" not in " ".join(first["notes"])
    assert "study has 1 report that the origin lacks, for 202602." in " ".join(second["notes"])
    assert bench.column("SELECT record_id FROM own_clean.study ORDER BY 1") == ["1", "2", "3"]


def test_an_empty_project_is_nothing_new_unless_it_had_records(bench, redcap):
    rows, redcap.rows = redcap.rows, []
    assert brought(bench) == []
    redcap.rows = rows
    brought(bench)
    redcap.rows = []
    assert "though it had some" in refusal(bench)


def test_a_wrong_token_and_a_server_that_stays_down_are_told_apart(bench, redcap, monkeypatch):
    redcap.faults = [("", ("", 502))] * TRIES
    assert "HTTP 502" in refusal(bench) and len(redcap.asked) == TRIES
    monkeypatch.setenv("THE_SECRET", "zq-wrong")
    assert "refused the credentials" in refusal(bench) and files_with(bench, "zq-wrong") == []


def test_no_secret_travels_without_encryption(bench, redcap, monkeypatch):
    monkeypatch.setattr("pipeline.web.LOOPBACK", ())
    assert "use https" in refusal(bench) and redcap.asked == []


@pytest.fixture(scope="module")
def survey(tmp_path_factory, _shared):
    home = Home(tmp_path_factory.mktemp("survey")).create()
    draft_source(home, "s", [CASES / "odk" / "export"], {}, CASES / "odk" / "form.xlsx")
    return home.root / "sources"


@pytest.fixture
def central(bench, survey):
    export = CASES / "odk" / "export"
    shutil.copytree(survey, bench.home.root / "sources")
    with Central({str(name): content for name, content in contents(export).items()}).serving() as server:
        set_up(
            bench, f"{server.url}/#/projects/3/forms/hh/submissions", name="s", user="me@example.org", password=SECRET
        )
        yield server


def test_odk_central_gives_the_export_that_was_drafted_from(bench, central):
    (outcome,) = ran(bench)
    assert {table: counts[0] for table, counts in ledger(outcome).items()} == {
        name.removesuffix(".csv").replace("-", "_"): content.count(b"\n") - 1 for name, content in central.files.items()
    }
    assert "?attachments=false&groupPaths=true&splitSelectMultiples=true&deletedFields=true" in central.asked[-2]
    assert central.asked[-1].startswith("DELETE /v1/sessions/current")
    assert brought(bench) == [] and files_with(bench, PASSWORD) == files_with(bench, "zq-session") == []


def test_odk_central_refuses_a_cut_zip_and_an_encrypted_form(bench, central):
    central.faults = [(".csv.zip", central.zipped()[:-200])]
    assert "cut short" in refusal(bench)
    central.keys = [{"id": 1, "managed": True}]
    assert "encrypted" in refusal(bench)


def test_a_submission_may_go_and_take_a_choices_column_with_it(bench, central):
    options = {"name": "s", "mode": "merge", "general": "hold_above = 1", "user": "me@example.org", "password": SECRET}
    set_up(bench, form := f"{central.url}/v1/projects/3/forms/hh", **options)
    ran(bench)
    before = bench.sql("SELECT key, symptoms_cough FROM s_clean.hh ORDER BY 1")
    header, _, *rows = csv.reader(io.StringIO(central.files["hh.csv"].decode()))
    at, text = header.index("hh-symptoms/cough"), io.StringIO()
    csv.writer(text).writerows(row[:at] + row[at + 1 :] for row in (header, *rows))
    central.files["hh.csv"] = text.getvalue()
    ran(bench)
    assert bench.sql("SELECT key, symptoms_cough FROM s_clean.hh ORDER BY 1") == before[1:] != []
    set_up(bench, f"{form}/draft", **options)
    assert "names a draft" in refusal(bench)


def test_a_form_without_submissions_makes_no_batch(bench, central):
    central.files = {name: content.splitlines(True)[0] for name, content in central.files.items()}
    assert brought(bench) == []


def patient(id, updated="2026-02-01T00:00:00Z", family="Phiri"):
    about = {"gender": "female", "birthDate": "1970-01-01", "name": [{"family": family, "given": ["Ada"]}]}
    return {"resourceType": "Patient", "id": id, "meta": {"lastUpdated": updated}} | about


def is_an_hour_before(since, time):
    """And as long again as the export took."""
    return timedelta(hours=1) < datetime.fromisoformat(time) - datetime.fromisoformat(since) < timedelta(minutes=65)


def outcome_of(severity):
    return {"resourceType": "OperationOutcome", "issue": [{"severity": severity, "code": "processing"}]}


@pytest.fixture
def fhir(bench):
    with BulkServer().serving() as server:
        server.output = [patient(id) for id in ("p1", "p2", "p3")]
        server.origin = f"{server.url}/fhir/Group/g1/$export?_type=Patient"
        set_up(bench, server.origin, name="ehr", mode="merge", token=SECRET)
        yield server


def test_later_nights_of_fhir_ask_since_the_last_and_carry_out_deletions(bench, fhir):
    (first,) = ran(bench)
    assert fhir.since is None and first["as_of"] == "2026-03-01" and fhir.asked[-1].startswith("DELETE /status")
    fhir.output, fhir.time = [], "2026-03-02T02:00:00Z"
    assert brought(bench) == [] and is_an_hour_before(fhir.since, "2026-03-01T02:00:00.123+01:00")
    deletion = {"request": {"method": "DELETE", "url": "Patient/p2"}}
    fhir.deleted = [{"resourceType": "Bundle", "type": "transaction", "entry": [deletion]}]
    fhir.output, fhir.time = [patient("p4", "2026-03-03T00:00:00Z")], "2026-03-03T02:00:00Z"
    ran(bench)
    assert is_an_hour_before(fhir.since, "2026-03-02T02:00:00Z")
    assert bench.column("SELECT patient_id FROM ehr_silver.patients ORDER BY 1") == ["p1", "p3", "p4"]
    assert files_with(bench, PASSWORD) == files_with(bench, "zq-signed") == []


def test_an_export_with_errors_is_kept_and_held_and_its_time_is_asked_for_again(bench, fhir):
    fhir.error = [outcome_of("error")]
    (outcome,) = ran(bench)
    (folder,) = bench.home.inbox("ehr").iterdir()
    (listed,) = json.loads((folder / "manifest.json").read_text())["error"]
    assert outcome["status"] == "held" and json.loads((folder / listed["url"]).read_text()) == outcome_of("error")
    fhir.error = [outcome_of("warning")]
    brought(bench)
    assert fhir.since is None
    assert brought(bench) == [] and is_an_hour_before(fhir.since, fhir.time)


@pytest.mark.parametrize(
    "faults, says",
    [
        ([("GET /status", (outcome_of("fatal"), 500))] * TRIES, "HTTP 500"),
        ([("GET /store/output/2", "")], "the manifest lists 1"),
        ([("GET /store/output/2", ("", 404))], "HTTP 404"),
        ([("GET /more", {"output": []})], "is not one of"),
        ([("$export", "<html>")], "is not one of"),
    ],
)
def test_a_failed_export_leaves_nothing_and_loses_no_place(bench, fhir, faults, says):
    fhir.faults = list(faults)
    assert says in refusal(bench)
    assert len(brought(bench)) == 1 and fhir.since is None


@pytest.mark.parametrize("page, status, times", [("GET /status", 503, TRIES), ("GET /files", 401, 1)])
def test_an_export_outlives_an_outage_and_the_next_fetch_resumes_it(bench, fhir, page, status, times):
    fhir.faults = [(page, ("", status))] * times
    assert f"HTTP {status}" in refusal(bench) and not any("DELETE" in each for each in fhir.asked)
    assert len(brought(bench)) == 1 and sum("$export" in each for each in fhir.asked) == 1


def test_an_export_that_has_expired_meanwhile_is_begun_again(bench, fhir):
    fhir.faults = [*[("GET /status", ("", 503))] * TRIES, ("GET /status", ("", 404))]
    refusal(bench)
    assert len(brought(bench)) == 1 and sum("$export" in each for each in fhir.asked) == 2


def test_everything_deletes_the_resources_that_the_export_omits(bench, fhir):
    ran(bench)
    fhir.output, fhir.time = fhir.output[:2], "2026-03-02T02:00:00Z"
    brought(bench, everything=True)
    fhir.output = []
    ran(bench)
    assert bench.column("SELECT patient_id FROM ehr_silver.patients ORDER BY 1") == ["p1", "p2"]


def with_key(bench, fhir, key):
    (bench.root / "key").write_text(jwt.algorithms.ECAlgorithm.to_jwk(key))
    fhir.public_key = key.public_key()
    set_up(bench, fhir.origin, name="ehr", user="client-1", key_file=bench.root / "key", key_id="k1")


def test_a_refused_token_is_replaced_and_no_assertion_is_sent_twice(bench, fhir):
    with_key(bench, fhir, ec.generate_private_key(ec.SECP384R1()))
    lasting = {"access_token": PASSWORD, "expires_in": 3600}
    fhir.faults = [("POST /token", ("", 503)), *[("POST /token", lasting)] * 2, ("GET /status", ("", 401))]
    assert len(brought(bench)) == 1
    signed = [parse_qs(each)["client_assertion"][0] for each in fhir.asked if "POST /token" in each]
    assert len({jwt.decode(each, options={"verify_signature": False})["jti"] for each in signed}) == len(signed) == 3


def test_a_key_on_another_curve_is_named_as_the_cause(bench, fhir):
    with_key(bench, fhir, ec.generate_private_key(ec.SECP256R1()))
    assert "on the curve P-384" in refusal(bench) and fhir.asked == []


def test_a_snapshot_of_fhir_is_asked_for_whole(bench, fhir):
    set_up(bench, fhir.origin, name="ehr", token=SECRET)
    brought(bench)
    assert brought(bench) == [] and fhir.since is None
    fhir.output = []
    assert "though it had resources" in refusal(bench)


@pytest.mark.parametrize("form", ["pem", "jwks"])
def test_a_backend_service_signs_in_with_its_key_and_renews_its_token(bench, fhir, form):
    key = rsa.generate_private_key(65537, 2048) if form == "pem" else ec.generate_private_key(ec.SECP384R1())
    if form == "pem":
        plain = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        text = key.private_bytes(*plain).decode()
    else:
        keys = [jwt.algorithms.ECAlgorithm.to_jwk(each, as_dict=True) for each in (key.public_key(), key)]
        text = json.dumps({"keys": keys})
    (bench.root / "key").write_text(text)
    fhir.public_key = key.public_key()
    set_up(bench, fhir.origin, name="ehr", user="client-1", key_file=bench.root / "key", key_id="k1")
    assert len(brought(bench)) == 1 and sum("POST /token" in each for each in fhir.asked) > 1


def test_an_erased_patient_stays_in_no_fetched_export(bench, fhir):
    fhir.output[1] = patient("p700001", family="Zqbanda")
    ran(bench)
    erase(bench.home, "ehr", "p700001", "Grace", "asked")
    assert files_with(bench, "Zqbanda") == []
    fhir.output = [
        patient("p5"),
        {"resourceType": "Immunization", "id": "i1", "patient": {"reference": "Patient/p700001"}},
    ]
    ran(bench)
    discard_erased(bench.home, bench.source)
    assert files_with(bench, "p700001") == []
    assert bench.column("SELECT patient_id FROM ehr_silver.patients ORDER BY 1") == ["p1", "p3", "p5"]
