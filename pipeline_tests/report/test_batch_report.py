import csv

import pytest

from pipeline.sources.ehr import source as ehr
from pipeline.sources.tb import source as tb
from pipeline_tests.kit import AS_OF

pytestmark = pytest.mark.slow

CLINIC = """
    source = Source("own", hold_above=1, tables=[Table("people", key=["id"], columns=[
        Code("id"), Text("name", identifying=True), Text("ward", safe=True), Number("weight")], rules=[
        Correct("grams", "weight > 1000", set={"weight": "weight / 1000"}, says="The weight is in grams"),
        Quarantine("nameless", "length(name) > 20 OR weight < 0", says="The row is odd", cause="A slip"),
        SamePerson("twin", on=["name"], compare=["ward"]),
    ])])
"""
SCRIPT = "<script>document.title='x'</script>"


def text_of(page, path):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(path.as_uri())
    assert requested == [path.as_uri()] and page.locator("script").count() == 0
    return " ".join(page.locator("main").text_content().split())


def test_it_tells_the_whole_story_and_names_nobody_unless_asked(bench, page):
    source = bench.declare(CLINIC)
    people = f"id,name,ward,weight\n1,Ada,<b>A</b>,70500\n2,Ada,B,61\n3,{SCRIPT},C,50\n"
    bench.run(source, batch="june", people=people + "4,Grace,C,-1\n")
    bench.run(source, batch="july", people=people)
    text = text_of(page, bench.home.reports("own", "july") / "report.html")
    for part in (
        "Of 3 rows delivered, 2 passed",
        "The row is odd",
        "Usual cause: A slip",
        "was 2",
        "70500 70.5",
        "<b>A</b>",
    ):
        assert part.replace(" ", "") in text.replace(" ", "")
    assert text.index("Published") < text.index("Stages") < text.index("Suspected duplicates")
    assert not any(
        name in file.read_text() for file in bench.home.root.glob("reports/**/*.*") for name in ("Ada", "title='x")
    )

    bench.cli("report", "own", "july", "--identifying", "--to", unmasked := bench.root / "full.html")
    assert SCRIPT in text_of(page, unmasked)


def test_it_stays_small_with_a_million_findings(bench):
    people = "id,name,ward,weight\n" + "".join(f"{n},,,-1\n" for n in range(1_000_000))
    bench.run(bench.declare(CLINIC), people=people.encode())
    report = (bench.home.reports("own", "b1") / "report.html").read_text()
    assert len(report) < 30_000 and "The first 12 of 1,000,000 are shown; 999,988 are left out" in report


def test_headlines_and_the_drills_score(bench, small_export, page):
    drill = bench.json("drill", "ehr", small_export, "--as-of", AS_OF)
    bench.run(ehr, small_export)
    diabetic = {"44054006", "46635009", "127013003", "368581000119106"}
    living = {row["Id"] for row in csv.DictReader((small_export / "patients.csv").open()) if not row["DEATHDATE"]}
    cohort = {
        row["PATIENT"] for row in csv.DictReader((small_export / "conditions.csv").open()) if row["CODE"] in diabetic
    }
    text = text_of(page, bench.home.reports("ehr", "b1") / "report.html")
    assert f" {len(cohort & living)}diabetic patients" in text and f"{drill['injected']}planted" in text

    tb.sample.write(register := bench.root / "register", 300, 0, AS_OF)
    bench.run(tb, register)
    text = text_of(page, bench.home.reports("tb", "b1") / "report.html")
    (treated,) = bench.column("SELECT count(*) FROM tb_clean.tb_reg")
    assert f" {treated}treated" in text
