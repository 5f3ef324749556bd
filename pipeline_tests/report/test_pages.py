"""What a report says of the built-in rules, and that its page can be read and printed."""

import re

import pytest

from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.sources import load_sources
from pipeline.sources.beneficiaries.in_words import pattern_in_words
from pipeline.sources.ehr import source as ehr
from pipeline.tracing.records import trace_record
from pipeline_tests.sources.beneficiaries.office import Office, person

pytestmark = pytest.mark.slow
SOURCE = """
    small = Table("small", columns=[Integer("n", required=True)], rules=[Exclude("void", "n = 0", says="It is void")])
    source = Source("own", tables=[Table("large", columns=[Number("weight", safe=True), Text("note", safe=True)],
        rules=[Quarantine("noted", "note IS NOT NULL", fix="Ring the ward")]), small])
"""
ANY = {"hold_above": 1}


def large(kilograms=70):
    return "weight,note\n" + "".join(f"{kilograms + at % 9},\n" for at in range(200))


def report(bench, batch="b1", source="own"):
    return (bench.home.reports(source, batch) / "report.html").read_text()


def test_every_built_in_rule_has_a_cause_and_a_next_step(bench):
    rules = [rule for source in load_sources(bench.home)[0] for table in source.tables for rule in table.all_rules()]
    assert [rule.id for rule in rules if not (rule.cause and rule.next_step)] == []


def test_a_wide_report_fits_the_window_and_prints_whole(bench, page):
    rows = f"weight,note,{'h' * 3000}\n1,{'w' * 3000},\n1,,"
    bench.run(bench.declare(SOURCE), set=ANY, large=rows, small="n\n1\nx\ny")
    page.goto((bench.home.reports("own", "b1") / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 1500
    advice = page.locator("details").get_by_text("Ring the ward")
    assert not advice.evaluate("each => each.checkVisibility()")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    assert advice.evaluate("each => each.checkVisibility()")
    assert (
        page.evaluate("Math.max(...[...document.querySelectorAll('td')].map(td => td.getBoundingClientRect().right))")
        <= 700
    )


def test_a_long_cell_does_not_make_an_uploads_page_long(tmp_path, page):
    office = Office(tmp_path)
    office.upload("list.xlsx", person("w " * 2500, "1", "never"), person("Bo", "2"))
    page.goto((office.home.reports("beneficiaries", "list") / "upload.html").as_uri())
    assert len(re.findall(rb"/Type ?/Page\b", page.pdf())) == 1


def test_a1c_results_in_the_report_and_in_why(bench):
    def answer(patient):
        return trace_record(bench.home, "ehr", patient)["answer"]

    results = [
        ("unreadable", "2024-11-01", "200"),
        ("unreadable", "2024-11-02", "210"),
        ("unreadable", "2026-06-01", "high"),
        ("tested", "2026-06-01", "7.1"),
        ("corrected", "2026-06-01", "200"),
        ("undated", "2026-06-01", "7.1"),
    ]
    diagnosed = dict.fromkeys(["unreadable", "tested", "corrected"], "2020-01-01") | {"undated": "never"}
    bench.run(
        ehr,
        set=ANY,
        encounters="Id,START,STOP,PATIENT,CODE",
        medications="START,STOP,PATIENT,CODE",
        procedures="START,PATIENT,CODE",
        patients="Id,BIRTHDATE,DEATHDATE,FIRST,LAST\n" + "".join(f"{id},1950-01-01,,Ada,{id}\n" for id in diagnosed),
        conditions="START,PATIENT,CODE\n" + "".join(f"{day},{id},44054006\n" for id, day in diagnosed.items()),
        observations="DATE,PATIENT,CODE,VALUE,UNITS\n"
        + "".join(f"{day}T09:00:00Z,{id},4548-4,{value},%\n" for id, day, value in results),
    )
    assert "Switched off, so not looked for: look_alike" in report(bench, "b1", "ehr")
    assert answer("tested").endswith("Not due: last A1c on 1 June 2026.")
    assert "only because it was corrected" in answer("corrected")
    assert "because the patient's diabetes diagnosis is quarantined" in answer("undated")
    said = answer("unreadable")
    assert "last A1c on 2 November 2024" in said and "is quarantined, and does not count" in said
    assert "<summary>observations: The A1c is not a number" in report(bench, "b1", "ehr")
    release_row(bench.home, "ehr", "b1", "observations", 4, {}, Signature())
    assert bench.column("SELECT gap_flag FROM ehr_gold.care_gap_a1c WHERE patient_id = 'unreadable'") == [True]
    printed = bench.cli("why", "unreadable").stdout
    assert printed.startswith("ehr: Published") and "Its row in gold.care_gap_a1c" in printed


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (r"^\d{10}$", "ten digits"),
        (r"^[A-Z]{2}-[0-9]{4,12}$", 'two capital letters, then "-", then four to 12 digits'),
        (r"^\+265\d+$", '"+265", then one or more digits'),
        (r"^[A-Z0-9]{1,}[a-z]?$", "one or more capital letters or digits, then up to one small letter"),
        (r"\d{10}", None),
        (r"^ab+$", None),
        (r"^(a|b)$", None),
    ],
)
def test_a_pattern_in_words(pattern, words):
    assert pattern_in_words(pattern) == words
