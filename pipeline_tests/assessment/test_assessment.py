"""How a batch stands, by codes and figures, and that every place shows just that."""

import re
import shlex
from datetime import timedelta
from string import Formatter

import pytest

from pipeline.assessment.findings import assess
from pipeline.assessment.statuses import batch_statuses
from pipeline.deciding.batches import accept_batch, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.errors import DeliveryError
from pipeline.messages import catalogue
from pipeline.model.facts.problems import HOLDS, Action
from pipeline.report.feedback import feedback_on
from pipeline.running.deliveries import run_delivery
from pipeline.sources import tb
from pipeline.sources.ehr import source as ehr
from pipeline.store.lake.batches import require_batch
from pipeline_tests.kit import AS_OF, ROOT, write_files, write_workbook
from pipeline_tests.sources.beneficiaries.office import HEADER, Office, person
from pipeline_tests.workbooks import rows_in

pytestmark = pytest.mark.slow
SOURCE = """
    small = Table("small", columns=[Integer("n", required=True)], rules=[
        Exclude("void", "n = 0", says="It is void"), Quarantine("big", "n > 9", says="It is big", cause="A slip")])
    source = Source("own", tables=[Table("large", columns=[Number("weight", safe=True)]), small])
"""
FAMILY = """
    parents = Table("parents", key=["id"], columns=[Code("id")])
    children = [Table(name, key=["id"], columns=[Code("id"), Code("parent")],
        rules=[References("orphan", "parent", to="parents")]) for name in ("visits", "doses")]
    source = Source("own", mode="merge", hold_above=1, tables=[parents, *children])
"""


def large(kilograms=70):
    return "weight\n" + "".join(f"{kilograms + at % 9}\n" for at in range(200))


def assessed(bench, source, batch="b1"):
    return assess(bench.home, source, require_batch(bench.home, source.name, batch))


def report(bench, batch="b1", source="own"):
    return (bench.home.reports(source, batch) / "report.html").read_text().partition("</style>")[2]


def box(*place):
    """The report's colour, the codes of the problems that lead it, and the actions that it offers."""
    page = report(*place)
    colour = re.search(r'class="verdict (\w*)"', page)[1]
    return colour or "amber", re.findall(r'data-code="(\w+)"', page), re.findall(r'data-action="(\w+)"', page)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("x\ny", ("bad", ["few_kept", "rule"], ["undo"])),
        ("0\n0", ("bad", ["few_kept", "rule"], ["undo"])),
        ("1\n1\n1\nx", ("amber", ["few_kept", "rule"], ["undo"])),
        ("1\n1\n0", ("good", [], [])),
    ],
)
def test_a_table_that_keeps_few_rows_leads_the_report(bench, rows, expected):
    bench.run(bench.declare(SOURCE), set={"hold_above": 1}, large=large(), small=f"n\n{rows}")
    assert box(bench) == expected


def test_each_state_offers_only_what_can_be_done_in_it(bench):
    source = bench.declare(SOURCE)
    outcome = bench.run(source, large=large(), small="n\n1\n10\n11\nx")
    (hold,) = (problem for problem in outcome["problems"] if problem["code"] == "threshold")
    assert hold["figures"]["rules"] == [{"rule": "big", "rows": 2}, {"rule": "invalid_value", "rows": 1}]
    assert (hold["severity"], hold["actions"]) == ("error", ["rerun", "accept", "drop"])
    assert box(bench) == ("bad", ["threshold", "rule", "rule"], ["rerun", "accept", "drop"])
    assert all(words in report(bench) for words in ("It is big", "Likely cause: A slip", "healthpipe accept own b1"))

    accept_batch(bench.home, "own", "b1", Signature("night desk"))
    assert ("accepted" in box(bench)[1], "night desk accepted" in report(bench)) == (True, True)
    bench.run(source, batch="b2", large=large(158), small="n\n1\n2")
    (drift,) = (each for each in assessed(bench, source, "b2").problems if each.code == "distribution")
    assert (drift.figures["unit"], drift.actions, drift.cause) == ("pounds", (Action.UNDO,), "")
    assert (assessed(bench, source).label, "Superseded" in report(bench)) == ("superseded", True)
    assert re.search(r"b1 +\S+ +superseded", bench.cli("status").stdout)

    undo_batch(bench.home, "own", "b2", Signature("day desk"))
    assert (assessed(bench, source).label, box(bench, "b2")[2]) == ("published", ["restore"])
    assert "day desk undid this batch" in report(bench, "b2")
    bench.cli(*shlex.split(re.search(r"<code>healthpipe (reverse \w+)", report(bench, "b2"))[1]))
    assert assessed(bench, source, "b2").readers == "this_run"


def test_a_broken_contract_cannot_be_accepted(bench):
    source = bench.declare("""
        total = Derived("total", layer="gold", reads=["clean.t"], sql="SELECT NULL AS n",
            columns=[Integer("n", required=True)])
        source = Source("own", tables=[Table("t", columns=[Integer("n")])], derived=[total])
    """)
    bench.run(source, t="n\n1")
    assert box(bench) == ("bad", ["contract"], ["rerun", "drop"])


def test_after_a_failed_run_the_report_is_still_of_what_readers_see(bench):
    source = bench.declare(SOURCE)
    bench.run(source, folder := write_files(bench.home.inbox("own") / "b1", large=large(), small="n\n1"))
    write_files(folder, small="wrong\n1")
    with pytest.raises(DeliveryError):
        bench.run_unattended(source, "b1")
    (status,) = batch_statuses(bench.home)
    assert (status["status"], status["readers_see"], status["rows_in"]) == ("failed", "an earlier run", 201)
    assert box(bench) == ("bad", ["failed"], ["rerun"])
    assert "still see the earlier run" in report(bench) and "Of 201 rows delivered" in report(bench)


def test_a_first_run_that_fails_has_a_report(bench):
    write_files(bench.home.inbox("own") / "b1", large=large())
    with pytest.raises(DeliveryError):
        bench.run_unattended(bench.declare(SOURCE), "b1")
    assert (box(bench), "lacks small.csv" in report(bench)) == (("bad", ["failed"], ["rerun", "drop"]), True)


def test_rows_that_wait_are_a_note_and_are_not_quarantined_once_they_are_let_in(bench):
    source = bench.declare(FAMILY)
    bench.run(source, batch="load", parents="id\na", visits="id,parent\n1,a", doses="id,parent\n1,a")
    bench.run(source, batch="n1", visits="id,parent\n2,b\n3,b", doses="id,parent\n2,b\n3,c\n4,")
    night = assessed(bench, source, "n1")
    (waiting,) = (each.figures for each in night.problems if each.code == "waiting")
    assert (waiting["rows"], waiting["parents"], night.quarantined()) == (4, 2, 5)

    bench.run(source, batch="n2", parents="id\nb")
    still_out = bench.column("SELECT count(*) FROM (FROM own_quarantine.visits UNION ALL FROM own_quarantine.doses)")
    assert [assessed(bench, source, "n1").quarantined(), batch_statuses(bench.home)[1]["quarantined"]] == still_out * 2
    page = report(bench, "n1")
    assert re.findall(r"(\d+) are quarantined|<b>(\d+)</b>quarantined|>(\d+) quarantined", page) == [
        ("2", "", ""),
        ("", "2", ""),
        ("", "", "2"),
    ]


def test_the_demos_ordinary_night_is_green_and_says_what_waits(bench):
    ehr.sample.write(load := bench.root / "load", 30, 0, AS_OF)
    bench.run(ehr, load, batch="load")
    ehr.sample.write_night(night := bench.root / "night", 30, 0, AS_OF, 1)
    # The night is so small that one row is over a tenth of a table.
    settings = {"mode": "merge", "hold_above": 0.5}
    outcome = bench.run(ehr, night, batch="night", as_of=AS_OF + timedelta(1), set=settings)
    (waiting,) = (each["figures"] for each in outcome["problems"] if each["code"] == "waiting")
    assert (waiting["parents"], waiting["rows"]) == (1, sum(line["quarantined"] for line in outcome["tables"]))
    assert box(bench, "night", "ehr") == ("good", ["waiting", "change"], [])


def test_a_night_is_compared_with_nights(bench):
    source = bench.declare(
        'source = Source("own", mode="merge", tables=[Table("t", key=["id"], columns=[Code("id"), Date("ended")])])'
    )

    def night(name, size, ended):
        outcome = bench.run(source, batch=name, t="id,ended\n" + "".join(f"{name}{n},{ended}\n" for n in range(size)))
        return [drift["kind"] for drift in outcome["drift"]]

    assert [night("load", 900, "2020-01-01"), night("a", 90, ""), night("b", 95, "")] == [[], [], []]
    assert night("c", 90, "2020-01-01") == ["empty"]


def test_a_mended_upload_has_one_figure(tmp_path):
    office = Office(tmp_path)
    rows = [person(f"P{n}", f"id{n}", "never") for n in range(10)]
    office.upload("list.xlsx", person("Ada", "a"), *rows)
    office.upload("again.xlsx", *(person(f"P{n}", f"id{n}") for n in range(9)))
    assert [status["quarantined"] for status in batch_statuses(office.home)] == [1, 0]
    page = report(office, "list", "beneficiaries")
    as_of_now = re.sub("Rule invalid_value fired on .*", "", page)
    assert set(re.findall(r"(\d+)(?: is| are|</b>)? ?quarantined", as_of_now)) == {"1"}
    upload = (office.home.reports("beneficiaries", "list") / "upload.html").read_text()
    assert "1 of 11 rows were not inserted" in upload

    undo_batch(office.home, "beneficiaries", "again", Signature("maria"))
    upload = (office.home.reports("beneficiaries", "again") / "upload.html").read_text()
    assert ("maria undid" in upload, "9 inserted" in upload) == (True, False)


def test_an_empty_template_makes_no_batch(tmp_path):
    office = Office(tmp_path)
    blank = write_workbook(office.home.inbox("beneficiaries") / "cash" / "blank.xlsx", [HEADER, [None, " "]])
    with pytest.raises(DeliveryError, match=r"blank\.xlsx has no rows"):
        run_delivery(office.home, "beneficiaries", blank)
    assert office.states() == {}


def test_tbs_stages_and_a_facilitys_count_and_workbook(bench):
    tb.source.sample.write(scans := bench.root / "scans", 600, 0, AS_OF)
    bench.run(tb.source, scans)
    page = report(bench, "b1", "tb")
    assert re.findall(r"<h3>\d\. (.*?)</h3>", page) == ["Base", "Pre clean", "Clean", "Intermediary", "Refinery"]
    shown = re.findall(
        r'<td class="words">([^<]*)</td><td class="n">\d+</td><td class="n">(\d+)</td><td class="n">', page
    )
    with feedback_on(bench.home, tb.source) as workbooks:
        workbooks.write_all(outbox := bench.root / "outbox")
    books = {path.stem: rows_in(path) for path in outbox.glob("*.xlsx")}
    assert {name.strip("()").capitalize(): int(rows) for name, rows in shown if int(rows)} == {
        name.capitalize(): len(rows) for name, rows in books.items()
    }
    assert all(list(rows[2])[:2] == ["Row in upload", "Problems found"] for rows in books.values())


def test_no_record_holds_a_sentence_of_the_catalogue(bench):
    source = bench.declare(SOURCE)
    bench.run(source, large=large(), small="n\n1\n2\n3")
    bench.run(source, batch="b2", large=large(), small="n\n1\n10")
    accept_batch(bench.home, "own", "b2", Signature())
    stored = "".join(
        path.read_text() for name in ("batch.json", "published.json") for path in bench.home.lake.rglob(name)
    )
    assert '"threshold"' in stored and not re.search("over the limit|would lose|rows of", stored)


def test_the_catalogue_has_every_code_that_is_used_and_no_other():
    code = "".join(path.read_text() for path in (ROOT / "pipeline").rglob("*.py"))
    problems = {*re.findall(r'(?:Problem|note|warning|of_error|_hold|_quoting)\(\s*"(\w+)"', code), *HOLDS}
    assert problems <= catalogue()["problem"].keys() and set(Action) == catalogue()["action"].keys()
    assert set(re.findall(r'Remedy\(\s*"(\w+)"', code)) <= catalogue()["remedy"].keys()
    assert [name for section in ("problem", "remedy") for name in catalogue()[section] if f'"{name}"' not in code] == []


def test_a_steward_is_given_no_setting_and_no_command():
    for remedy in catalogue()["remedy"].values():
        assert [name for _, name, _, _ in Formatter().parse(remedy["steward"]) if name] == []
        assert not re.search("`|--|_", remedy["steward"])
