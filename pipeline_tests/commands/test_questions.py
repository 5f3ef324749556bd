"""`why` and `try`."""

import csv
import shutil

import pytest

from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.errors import UsageError
from pipeline.sources.ehr import source as ehr
from pipeline.tracing.records import trace_record
from pipeline.trying.trials import try_rule, try_settings
from pipeline_tests.kit import SHARED, needs_shared

pytestmark = pytest.mark.slow

FILES = {
    "patients": """
        Id,BIRTHDATE,DEATHDATE,SSN,FIRST,LAST
        diabetic,1960-01-01,,999-01,A,A
        healthy,1960-01-02,,999-02,B,B
        dead,1960-01-03,2020-01-01,999-03,C,C
        ancient,1850-01-04,,999-04,D,D
    """,
    "encounters": "Id,START,STOP,PATIENT,CODE\nvisit1,2026-01-02,2026-01-01,diabetic,1\nvisit2,2026-01-02,,healthy,1",
    "conditions": "START,PATIENT,CODE\n"
    + "".join(f"2015-01-01,{p},44054006\n" for p in ("diabetic", "dead", "ancient")),
    "observations": "DATE,PATIENT,CODE,VALUE,UNITS\n2026-01-01,diabetic,4548-4,53,mmol/mol\n2026-01-01,stray,1,1,",
    "medications": "START,STOP,PATIENT,CODE",
    "procedures": "START,PATIENT,CODE",
}


@pytest.fixture
def why(bench):
    bench.settings("hold_above = 1")
    bench.run(ehr, **FILES)
    return lambda key: trace_record(bench.home, "ehr", key)


def test_each_kind_of_answer(why):
    answers = {
        "diabetic": "Published: batch b1 took it to silver.conditions, silver.observations, gold.care_gap_a1c",
        "HEALTHY ": "Not in gold.care_gap_a1c, because the patient has no diabetes code",
        "999-02": "Not in gold.care_gap_a1c, because the patient has no diabetes code",
        "dead": "Not in gold.care_gap_a1c, because the patient has died",
        "999-04": "Not in silver.patients, because row 5 was quarantined by DQ4",
        "visit1": "Not in silver.encounters, because row 2 was quarantined by DQ5",
        "visit2": "Published: batch b1 took it to bronze.encounters, silver.encounters",
        "stray": "Not in silver.observations, because row 3 was quarantined by DQ2",
        "nobody' OR '1": "Not found. Searched patient_id, ssn, drivers_license, passport, identifiers",
    }
    assert {key: why(key)["answer"][: len(start)] for key, start in answers.items()} == answers
    touched = [
        (t["file"], r["row"], f["rule"])
        for t in why("999-01")["batches"][0]["tables"]
        for r in t["rows"]
        for f in r["findings"]
    ]
    assert touched == [("encounters.csv", 2, "DQ5"), ("observations.csv", 2, "DQ3")]


def test_decisions_and_later_batches(bench, why):
    release_row(bench.home, "ehr", "b1", "patients", 5, {"birth_date": "1950-01-04"}, Signature("desk", "typo"))
    (batch,) = why("ancient")["batches"]
    assert [(d["kind"], d["who"]) for d in batch["decisions"]] == [("release", "desk")]
    assert batch["reached"][-1] == "gold.care_gap_a1c"

    bench.run(ehr, batch="b2", **{name: text.replace("healthy", "other") for name, text in FILES.items()})
    assert "last delivered in batch b1, and is not in b2" in bench.cli("why", "ehr", "healthy").stdout
    bench.run(
        ehr, batch="b3", set={"hold_above": 0}, **{n: text.replace("healthy", "new") for n, text in FILES.items()}
    )
    assert "delivered in batch b3, which is held" in why("new")["answer"]


@needs_shared
def test_raising_the_a1c_floor_loses_16_of_168(bench):
    bench.run(ehr, SHARED / "synthea" / "export-2026")
    before = {path: path.stat().st_mtime_ns for path in bench.home.root.rglob("*") if path.is_file()}
    for words in (["--set", "a1c_min=3.0"], ["observations", "code IN $a1c_codes AND value_number < 3"]):
        (effect,) = bench.json("try", "ehr", *words)["tables"]
        assert (effect["table"], effect["hits"], effect["rows"]) == ("observations", 16, 168)
        assert [sum(bin[count] for bin in effect["histogram"]) for count in ("hits", "rows")] == [16, 168]
    assert (
        "16 of 168 kept rows would be lost (9.5%)"
        in bench.cli("try", "ehr", "observations", "--set", "a1c_min=3.0").stdout
    )
    assert before == {path: path.stat().st_mtime_ns for path in bench.home.root.rglob("*") if path.is_file()}


def test_a_trial_masks_names_reads_raw_text_and_works_without_the_delivery(bench, small_export):
    bench.run(ehr, copy := shutil.copytree(small_export, bench.root / "copy"))
    shutil.rmtree(copy)
    patients = list(csv.DictReader((small_export / "patients.csv").open()))
    (effect,) = try_rule(bench.home, "ehr", "patients", "raw.birth_date < '1970' AND last_name <> ''", {})["tables"]
    assert effect["hits"] == sum(patient["BIRTHDATE"] < "1970" for patient in patients)
    assert {(sample["last_name"], sample["birth_date"]) for sample in effect["samples"]} == {("•••", "•••")}
    assert [each["table"] for each in try_settings(bench.home, "ehr", None, {"gap_days": "1"})["derived"]] == [
        "gold.care_gap_a1c"
    ]


@pytest.mark.parametrize("condition", ["true; SELECT 1", "valeu > 1", "value >", "$nothing"])
def test_a_wrong_condition_is_a_wrong_call(bench, why, condition):
    with pytest.raises(UsageError, match="The condition"):
        try_rule(bench.home, "ehr", "observations", condition, {})
