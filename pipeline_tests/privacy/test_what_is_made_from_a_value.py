"""What is hidden in one place must not show in another: in a number, a date, an age, a sender or a label."""

import json
import re

import pytest

from pipeline.errors import DeclarationError
from pipeline.sources import find_source
from pipeline.sources.ehr import source as ehr
from pipeline_tests.kit import SHARED, needs_shared, write_files
from pipeline_tests.privacy.searching import files_with
from pipeline_tests.privacy.test_deidentified import read, research
from pipeline_tests.sinks.test_files import run_export

pytestmark = pytest.mark.slow


@needs_shared
def test_ids_dates_and_ages_that_come_as_results(bench):
    assert bench.run(ehr, SHARED.parent / "cases" / "fhir" / "ids_as_results")["status"] == "published"
    run_export(bench, ehr, to="masked", identifying=False)
    bench.home.keys.mkdir(exist_ok=True)
    (bench.home.keys / "uni.key").write_text("0" * 64)  # A random key may shift a date onto one that is looked for.
    research(bench, ehr, "study")
    for folder in ("masked", "study"):
        results = read(bench.root / folder / "silver.observations.csv")
        shown = {(row["value"], row["value_number"]) for row in results}
        assert shown - {("2026-02-14", "")} == {("7.1", "7.1"), ("•••", "")}
    assert files_with(r"2026-02-14|2026-05-1[012] 03|192\d-", bench.root / "study") == {}
    starts = [row["start_date"] for row in read(bench.root / "study" / "silver.conditions.csv")]
    assert "" in starts and min(filter(None, starts)) >= "1936"


OWN = """
    answers = Table("answers", sender=SENDER, columns=[
        Code("patient_id", deidentify="person"), Text("name", identifying=True), Text("question", safe=True),
        Text("answer", safe="[0-9]{1,5}", identifying_where={"question": ["postcode"]}),
        Number("number", header="answer", if_invalid="ignore"), Integer("start", sql="try_cast(answer[:3] AS INT)"),
        Date("seen"), Date("moved_in"), Integer("age_at_visit"), Text("remark", safe=True)])
    copies = Derived("copies", layer="gold", reads=["clean.answers"],
        sql="SELECT answer, number, number + 0 AS same FROM clean.answers WHERE question <> 'weight'",
        columns=[Text("answer"), Number("number"), Number("same")])
    source = Source("own", tables=[answers], derived=[copies], headlines=[
        Headline("Answers", "SELECT answer, count(*) AS n FROM clean.answers GROUP BY 1", bars=True)])
"""
ANSWERS = "patient_id,name,question,answer,seen,moved_in,age_at_visit,remark\n" + "".join(
    f"p{n},Zqmary{n // 3},{question},{answer},{2000 + n}-03-04,2026-05-1{n % 3},{88 if n == 0 else 30},{remark}\n"
    for n, (question, answer, remark) in enumerate(
        [("weight", "61", "due 14 Feb 2026"), ("phone", "6175550123", "fine"), ("who", "Zqbanda", "fine")]
        + [("mood", "calm", "fine")] * 10
    )
)


def test_a_number_a_copy_a_sender_and_a_label_are_hidden_with_their_text(bench):
    source = bench.declare(OWN.replace("SENDER", '"upper(name)"'))
    bench.run(source, answers=ANSWERS + "p99,Ada,postcode,90210,2020-01-01,,30,\n")
    run_export(bench, source, to="masked", tables=["clean.*", "findings.*"], identifying=False)
    run_export(bench, source, to="masked/gold", tables=["gold.*"], identifying=False)
    rows = read(bench.root / "masked" / "clean.answers.csv")
    assert {(row["number"], row["start"]) for row in rows} == {("61.0", "61"), ("", "")}
    copies = read(bench.root / "masked" / "gold" / "gold.copies.csv")
    assert {tuple(row.values()) for row in copies} == {("calm", ""), ("•••", "")}
    report = (bench.home.reports("own", "b1") / "report.html").read_text()
    assert "calm" in report and not re.search("(?i)zq(mary|banda)|6175550123|90210", report)

    research(bench, source, "study", tables=["clean.*"])
    said = json.loads((bench.root / "study" / "manifest.json").read_text())["tables"]["clean.answers"]["columns"]
    assert "same week" in said["moved_in"]
    rows = read(bench.root / "study" / "clean.answers.csv")
    assert {(row["remark"], row["age_at_visit"]) for row in rows} == {("•••", ""), ("fine", "30"), ("", "30")}


def test_a_sender_cannot_be_looked_up_among_names(bench):
    with pytest.raises(DeclarationError, match=r"reads staff\.full_name, which is identifying"):
        bench.declare("""
            staff = Table("staff", columns=[Code("code"), Text("full_name", identifying=True)])
            source = Source("own", tables=[staff, Table("visits", columns=[Code("by")], consults=["clean.staff"],
                sender='(SELECT min(full_name) FROM clean.staff WHERE code = "by")')])
        """)


@needs_shared
@pytest.mark.parametrize(
    ("sample", "dictionary", "identifying", "others"),
    [
        (
            "odk/export",
            "odk/form.xlsx",
            "contact photo hh_gps_latitude hh_gps_longitude hh_gps_altitude hh_gps_accuracy",
            "weight",
        ),
        ("odk/export", None, "hh_contact hh_gps_altitude", "hh_weight"),
        ("redcap/export.csv", "redcap/dictionary.csv", "social hosp redcap_survey_identifier", "cd4"),
    ],
)
def test_a_draft_marks_what_could_name_somebody(bench, sample, dictionary, identifying, others):
    cases = SHARED.parent / "cases"
    bench.cli(
        "init",
        "own",
        cases / sample,
        "--set",
        "decimal_mark=.",
        *(["--dictionary", cases / dictionary] if dictionary else []),
    )
    marked = set().union(*(table.identifying for table in find_source(bench.home, "own").tables))
    assert marked >= {*identifying.split()} and others not in marked


def test_a_draft_marks_a_date_of_death(bench):
    sample = write_files(bench.root / "sample", people="id,date_of_death,died_on,deaths\n1,2026-01-13,2026-01-13,2\n")
    bench.cli("init", "own", sample)
    assert find_source(bench.home, "own").tables[0].identifying == {"date_of_death", "died_on"}
