"""DHIS2, as a file and against a stand-in on loopback that answers as the Web API guide and dhis2-core describe."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pipeline.deciding.batches import undo_batch
from pipeline.deciding.recording import Signature
from pipeline.errors import StepError, UsageError
from pipeline.sinks.dhis2.server import Server
from pipeline_tests.kit import write_files
from pipeline_tests.orchestration.operator import Dagster
from pipeline_tests.sinks.test_files import run_export

pytestmark = pytest.mark.slow

SOURCE = """
    cases = Table("cases", columns=[Text("facility", safe=True), Date("day")])
    counts = Derived(
        "counts", layer="gold", reads=["clean.cases"],
        sql="SELECT facility, day, count(*) AS n FROM clean.cases GROUP BY ALL",
        columns=[Text("facility"), Date("day"), Integer("n")],
    )
    indicators = Indicators("gold.counts", facility="facility", period="day", period_type={period!r})
    source = Source("own", tables=[cases], derived=[counts], indicators=indicators)
"""
HILL, LAKE, FORD = "Hill0000001", "Lake0000001", "Ford0000001"
IDS = f"""
    [own.dhis2]
    batch_size = 2
    data_elements = {{ n = "Cases000001" }}
    org_units = {{ Hill = "{HILL}", Lake = "{LAKE}", Ford = "{FORD}" }}
"""


class Dhis2(BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = self.headers["Authorization"] == "ApiToken d2pat_secret"
        assert self.path == "/api/system/info"
        self.reply(*(200, {"calendar": self.server.calendar}) if is_known else (401, {}))

    def do_POST(self):
        state, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != "ApiToken d2pat_secret":
            return self.reply(401, {"httpStatusCode": 401, "status": "ERROR", "message": "Unauthorized"})
        if state.outages and state.outages.pop(0):
            return self.reply(503, {})
        if self.path.startswith("/api/completeDataSetRegistrations?"):
            for each in body["completeDataSetRegistrations"]:
                state.complete[each["dataSet"], each["organisationUnit"], each["period"]] = each["completed"]
            return self.summary("SUCCESS", {"imported": len(body["completeDataSetRegistrations"])}, [])
        is_dry, values = "dryRun=true" in self.path, body["dataValues"]
        state.requests.append((is_dry, len(values)))
        counts, conflicts = dict.fromkeys(("imported", "updated", "ignored", "deleted"), 0), []
        if state.version == "2.43" and (conflict := self.of_the_whole_request(body)):
            return self.summary("ERROR", counts, [dict(zip(("errorCode", "indexes", "value"), conflict, strict=True))])
        for at, value in enumerate(values):
            place = (value["orgUnit"], value["period"])
            if fault := self.of_one_value(*place):
                conflicts.append(fault | ({} if state.version == "2.37" else {"errorCode": "E7612", "indexes": [at]}))
                counts["ignored"] += 1
                continue
            kind = "deleted" if value.get("deleted") else "updated" if place in state.values else "imported"
            counts["updated" if state.version == "2.43" else kind] += 1
            if not is_dry:
                state.values[place] = value["value"]
                if value.get("deleted"):
                    del state.values[place]
        return self.summary("WARNING" if conflicts else "SUCCESS", counts, conflicts)

    def of_one_value(self, unit, period):
        if unit in (*self.server.unknown, *self.server.unassigned):
            return {"object": unit, "value": f"Organisation unit not found or not accessible: `{unit}`"}
        return period in self.server.locked and {"object": period, "value": f"Period: `{period}` is locked"}

    def of_the_whole_request(self, body):
        """The first check that fails, in the order of DataEntryPipeline and DefaultDataEntryService at 2.43.0."""
        state, values, form = self.server, body["dataValues"], body.get("dataSet")
        every = list(range(len(values)))
        for at, value in enumerate(values):
            if value["orgUnit"] in state.unknown:
                return "E8105", [-1], f"Value #{at} org unit not found: `{value['orgUnit']}`"
        if not form and state.in_two_sets:
            return "E8002", every, "Data set detection failed, found multiple sets: `[Form0000001, Form0000002]`"
        if units := sorted({value["orgUnit"] for value in values} & set(state.unassigned)):
            return "E8022", every, f"Data set {form} not usable with org unit(s): `[{', '.join(units)}]`"
        if periods := sorted({value["period"] for value in values} & set(state.locked)):
            return "E8030", every, f"Untimely data entry for data set {form} and period(s): `[{', '.join(periods)}]`"
        return None

    def summary(self, status, counts, conflicts):
        summary = {"responseType": "ImportSummary", "status": status, "importCount": counts, "conflicts": conflicts}
        if self.server.version == "2.37":
            return self.reply(200, summary)
        return self.reply(409 if conflicts else 200, {"status": status, "response": summary})

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def dhis2(monkeypatch):
    monkeypatch.setenv("DHIS2_TOKEN", "d2pat_secret")
    monkeypatch.setattr("pipeline.web.TRIES", 3)
    monkeypatch.setattr("pipeline.web.FIRST_PAUSE", 0)
    with HTTPServer(("127.0.0.1", 0), Dhis2) as server:
        server.values, server.requests, server.outages, server.unknown, server.version = {}, [], [], [], "2.42"
        server.unassigned, server.locked, server.in_two_sets, server.complete = [], [], False, {}
        server.url, server.calendar = f"http://127.0.0.1:{server.server_port}", "iso8601"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def own(bench):
    bench.settings(IDS)
    return bench.declare(SOURCE.format(period="monthly"))


def cases(*facilities):
    return "facility,day\n" + "".join(f"{facility},2026-02-03\n" for facility in facilities)


def in_file(bench, source):
    run_export(bench, source, to="values.json")
    return json.loads((bench.root / "values.json").read_text())["dataValues"]


def test_a_figure_that_is_gone_is_deleted_in_the_file_and_after_an_undo(bench, own):
    def said():
        return {
            value["orgUnit"]: "deleted" if value.get("deleted") else value["value"] for value in in_file(bench, own)
        }

    bench.run(own, batch="a", cases=cases("Hill", "Lake"))
    assert said() == {HILL: "1", LAKE: "1"}
    bench.run(own, batch="b", cases=cases("Hill", "Ford"))
    assert said() == said() == {HILL: "1", FORD: "1", LAKE: "deleted"}
    undo_batch(bench.home, "own", "b", Signature())
    assert said() == {HILL: "1", LAKE: "1", FORD: "deleted"}
    undo_batch(bench.home, "own", "a", Signature())
    assert said() == dict.fromkeys((HILL, LAKE, FORD), "deleted")


@pytest.mark.parametrize(("period", "written"), [("quarterly", "2027Q1"), ("monthly", "202701"), ("weekly", "2026W53")])
def test_periods_and_the_attribute_option(bench, period, written):
    source = bench.declare(SOURCE.format(period=period))
    bench.settings(IDS + 'attribute_option_combo = "Partner0001"')
    bench.run(source, cases="facility,day\nHill,2027-01-01")
    place = {"dataElement": "Cases000001", "attributeOptionCombo": "Partner0001", "orgUnit": HILL}
    assert in_file(bench, source) == [place | {"period": written, "value": "1"}]


def test_a_server_gets_a_dry_run_first_then_batches_then_only_changes(bench, own, dhis2):
    bench.run(own, batch="a", cases=cases("Hill", "Lake", "Ford"))
    dhis2.outages = [True, True]
    assert run_export(bench, own, to=dhis2.url).rows["imported"] == 3
    assert dhis2.requests == [(True, 2), (True, 1), (False, 2), (False, 1)]
    bench.run(own, batch="b", cases=cases("Hill", "Hill", "Ford"))
    assert run_export(bench, own, to=dhis2.url).rows == {"imported": 0, "updated": 1, "deleted": 1, "ignored": 0}
    assert dhis2.values == {(HILL, "202602"): "2", (FORD, "202602"): "1"}
    dhis2.requests.clear()
    run_export(bench, own, to=dhis2.url)
    assert dhis2.requests == []


def test_what_an_outage_cut_off_is_sent_the_next_time(bench, own, dhis2):
    bench.run(own, cases=cases("Hill", "Lake", "Ford"))
    dhis2.outages = [False, False, False, True, True, True]
    with pytest.raises(StepError, match=r"503.*the next export sends what is left"):
        run_export(bench, own, to=dhis2.url)
    assert run_export(bench, own, to=dhis2.url).rows["imported"] == 1
    assert len(dhis2.values) == 3


@pytest.mark.parametrize("version", ["2.37", "2.42", "2.43"])
def test_a_conflict_fails_the_sinks_check_and_is_sent_again(bench, own, dhis2, version):
    bench.settings(IDS + f'[own.sinks.ministry]\nto = "{dhis2.url}"')
    dhis2.unknown, dhis2.version = [LAKE], version
    with Dagster(bench, own) as dagster:
        bench.register(own, write_files(bench.root / "feb", cases=cases("Hill", "Lake")))
        dagster.run("feb")
        said = dagster.said("ministry complete")
        assert not said.passed and f"Cases000001 of {LAKE} in 202602" in said.description
        assert "unit not found" in said.description
    assert list(dhis2.values) == [(HILL, "202602")]
    dhis2.unknown = []
    assert not run_export(bench, own, to=dhis2.url).warnings
    assert len(dhis2.values) == 2


def test_a_token_is_needed_and_never_shown_or_sent_in_the_clear(bench, own, dhis2, monkeypatch):
    bench.run(own, cases=cases("Hill"))
    with pytest.raises(UsageError, match="must start with https"):
        Server("http://dhis2.example.org", "DHIS2_TOKEN")
    monkeypatch.setenv("DHIS2_TOKEN", "d2pat_wrong")
    with pytest.raises(StepError, match=r"401.*nothing was imported") as error:
        run_export(bench, own, to=dhis2.url)
    assert "d2pat" not in str(error.value)
    monkeypatch.delenv("DHIS2_TOKEN")
    with pytest.raises(UsageError, match="environment variable DHIS2_TOKEN"):
        run_export(bench, own, to=dhis2.url)


@pytest.mark.parametrize("calendar, says", [("nepali", "uses the nepali calendar"), (None, "names no calendar")])
def test_a_server_with_another_calendar_is_sent_nothing(bench, own, dhis2, calendar, says):
    bench.run(own, cases=cases("Hill"))
    dhis2.calendar = calendar
    with pytest.raises(StepError, match=says):
        run_export(bench, own, to=dhis2.url)
    assert dhis2.requests == []


YEAR = "facility,day\n" + "".join(f"{f},2025-{m:02}-03\n" for f in ("Hill", "Lake", "Ford") for m in range(1, 13))
FORM = IDS.replace("batch_size = 2", 'batch_size = 10\n    data_set = "Form0000001"')


@pytest.mark.parametrize("version", ["2.42", "2.43"])
@pytest.mark.parametrize("fault", ["unassigned", "unknown"])
def test_a_locked_period_or_a_refused_facility_stops_no_other_value_and_is_named_once(
    bench, own, dhis2, version, fault
):
    bench.settings(FORM)
    bench.run(own, cases=YEAR)
    dhis2.version, dhis2.locked = version, ["202503"]
    setattr(dhis2, fault, [HILL])
    done = run_export(bench, own, to=dhis2.url)
    assert set(dhis2.values) == {(unit, f"2025{m:02}") for unit in (LAKE, FORD) for m in range(1, 13) if m != 3}
    said = " ".join(done.warnings)
    assert (done.rows["ignored"], said.count("202503"), said.count(HILL), LAKE in said) == (14, 1, 1, False)
    assert "12 values of Hill" in said or "11 values of Hill" in said
    dhis2.locked = dhis2.unassigned = dhis2.unknown = []
    assert not run_export(bench, own, to=dhis2.url).warnings
    assert len(dhis2.values) == 36


def test_the_data_set_is_sent_and_asked_for_where_an_element_is_in_two(bench, own, dhis2):
    bench.run(own, cases=cases("Hill", "Lake", "Ford"))
    dhis2.version, dhis2.in_two_sets = "2.43", True
    (said,) = run_export(bench, own, to=dhis2.url).warnings
    assert "ignored 3 values" in said and "dhis2.data_set" in said and not dhis2.values
    bench.settings(FORM)
    assert not run_export(bench, own, to=dhis2.url).warnings and len(dhis2.values) == 3
    run_export(bench, own, to="values.json")
    assert json.loads((bench.root / "values.json").read_text())["dataSet"] == "Form0000001"


def test_a_period_is_marked_complete_once_it_has_ended_and_all_its_values_are_there(bench, own, dhis2):
    bench.settings(FORM + "mark_complete = true")
    bench.run(own, batch="a", cases=cases("Hill", "Lake") + "Hill,2026-07-01\n")
    dhis2.version, dhis2.unassigned = "2.43", [LAKE]
    assert run_export(bench, own, to=dhis2.url).rows["marked complete"] == 1
    assert dhis2.complete == {("Form0000001", HILL, "202602"): True}
    dhis2.unassigned = []
    bench.run(own, batch="b", cases=cases("Lake", "Lake") + "Hill,2026-07-01\n")
    run_export(bench, own, to=dhis2.url)
    assert dhis2.complete == {("Form0000001", HILL, "202602"): False, ("Form0000001", LAKE, "202602"): True}
    assert run_export(bench, own, to=dhis2.url).rows["marked complete"] == 0
