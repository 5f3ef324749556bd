"""Each rule and Gold column, on rows small enough to check by eye. The as-of date is 2026-07-01."""

from datetime import date
from operator import itemgetter

import pytest

from pipeline import testing
from pipeline.sources import find_source
from pipeline.sources.ehr import source
from pipeline_tests.kit import AS_OF

pytestmark = pytest.mark.slow
HEADERS = {
    "patients": "Id,BIRTHDATE,DEATHDATE,FIRST,LAST,SSN,ADDRESS",
    "encounters": "Id,PATIENT,START,STOP,CODE",
    "conditions": "PATIENT,START,CODE",
    "observations": "PATIENT,DATE,CODE,VALUE,UNITS",
    "medications": "PATIENT,START,STOP,CODE",
    "procedures": "DATE,PATIENT,CODE",  # The oldest layout.
}


def patient(id, born="1960-01-01", died=""):
    return f"{id},{born},{died},First{id},Last,,"


def files(**rows):
    rows.setdefault("patients", [patient("p")])
    return {table: "\n".join([header, *rows.get(table, [])]) for table, header in HEADERS.items()}


def run(bench, **rows):
    return bench.run(source, set={"hold_above": 1}, **files(**rows))


def judged(**rows):
    """Makes only the tables that are asked for."""
    given = {table: text for table, text in files(**rows).items() if table in ("patients", *rows)}
    return testing.run(source, given, as_of=AS_OF, settings={"hold_above": 1})


def test_dq1_keeps_the_first_good_copy_and_dq5_judges_the_end():
    encounters = """
        Id,PATIENT,START,STOP
        e1,p,2026-01-02T10:00:00Z,2026-01-02T09:59:59Z
        e1,p,2026-01-02T10:00:00Z,2026-01-02T10:00:00Z
        e1,p,2026-01-02T10:00:00Z,2026-01-02T11:00:00Z
        e2,p,2026-01-02T10:00:00Z,
        e3,p,2026-01-02T10:00:00+02:00,2026-01-02T09:00:00Z
    """
    result = testing.run(source, patients="Id,BIRTHDATE\np,1960-01-01", encounters=encounters)
    assert [(f.row, f.rule, f.action) for f in result.findings] == [(2, "DQ5", "quarantine"), (4, "DQ1", "quarantine")]


def test_dq2_guards_every_child_table_and_does_not_cascade(bench):
    ids = ["p", "unborn", "stranger", ""]
    run(
        bench,
        patients=[patient("p"), patient("unborn", born="2060-01-01"), patient("p")],
        encounters=[f"e{id},{id},2026-01-01,,1" for id in ids],
        conditions=[f"{id},2026-01-01,44054006" for id in ids],
        observations=[f"{id},2026-01-01,1,text," for id in ids],
        medications=[f"{id},2026-01-01,,1" for id in ids],
        procedures=[f"2026-01-01,{id},1" for id in ids],
    )
    child = [(3, "patients_not_kept", "warn"), (4, "DQ2", "quarantine"), (5, "DQ2", "quarantine")]
    assert bench.findings() == [*child * 4, (3, "DQ4", "quarantine"), (4, "repeated_patient_id", "quarantine"), *child]
    assert bench.column("SELECT patient_id FROM ehr_gold.care_gap_a1c") == ["p"]


def test_a_broken_patient_line_does_not_cost_that_patients_rows():
    ids = ["cut-short", "fused-one", "fused-two"]
    result = judged(
        patients=["cut-short,1960-0", "fused-one,1960-01-01,,An" + patient("fused-two")],
        procedures=[f"2026-01-01,{id},1" for id in ids],
    )
    assert [row["patient_id"] for row in result.kept("procedures")] == ids


def test_dq3():
    cases = {
        "2.0,%": (2.0, None),
        "20.0,%": (20.0, None),
        "250,%": (10.3, "250"),
        "40,mg/dL": (3.0, "40"),
        "48,mmol/mol": (6.5, "48"),
        "15,mmol/mol": (3.5, "15"),
        "1.9,%": "quarantined",
        "20.1,%": "quarantined",
        "39,%": "quarantined",
        "600,%": "quarantined",  # 22.5 after correction
        "500,mmol/mol": "quarantined",  # 47.9 after conversion, which is not a glucose value
        "high,%": "quarantined",
        ",%": "quarantined",
        "40,%": "quarantined",  # Up to 195 it could be either, unless the unit says.
        "195,": "quarantined",
        "196,": (8.5, "196"),
        "7.1 %,": (7.1, None),
        "8.6,mmol/L": "quarantined",
    }
    result = judged(observations=[*(f"p,2026-01-01,4548-4,{case}" for case in cases), "p,2026-01-01,2339-0,250,mg/dL"])
    cells = itemgetter("value_number", "value_original", "value", "units", "_corrected_by")
    kept = {row["_row"]: cells(row) for row in result.kept("observations")}
    assert {case: kept[row][:2] if row in kept else "quarantined" for row, case in enumerate(cases, 2)} == cases
    assert (kept[4][2:], kept[6][2:]) == (("10.3", "%", "DQ3"), ("6.5", "%", "DQ3"))
    assert kept[20] == (250, None, "250", "mg/dL", None)


def test_dq4():
    result = judged(patients=[
        patient("newborn", born="2026-07-01"),
        patient("aged120", born="1905-07-02"),
        patient("died_at_90", born="1880-01-01", died="1970-01-01"),
        patient("tomorrow", born="2026-07-02"),
        patient("aged121", born="1905-07-01"),
        patient("died_at_130", born="1880-01-01", died="2010-01-01"),
    ])  # fmt: skip
    assert [(f.row, f.rule, f.action) for f in result.findings] == [(row, "DQ4", "quarantine") for row in (5, 6, 7)]


def test_dq6_opens_a_review_and_keeps_both(bench):
    run(
        bench,
        patients=[
            "a,1960-01-01,,Mary Ann,Lee,999-1,1 High St",
            "b,1960-01-01,,MARYANN, lee ,999-1,2 Low St",
            "c,1960-01-02,,Mary Ann,Lee,999-1,1 High St",
        ],
        conditions=[f"{id},2020-01-01,44054006" for id in "abc"],
    )
    assert bench.sql("SELECT * EXCLUDE (review_id) FROM ehr_silver.identity_review") == [
        ("DQ6", "a", "b", "first_name, last_name, birth_date, ssn", "address", 0.8, "pending")
    ]
    assert bench.column("SELECT identity_review_pending FROM ehr_gold.care_gap_a1c") == [True, True, False]


def test_who_is_in_gold(bench):
    run(
        bench,
        patients=[
            *map(patient, ["diagnosed", "complication", "pre", "later"]),
            patient("dead", died="2026-06-30"),
            patient("dies", died="2026-07-02"),
        ],
        conditions=[
            "diagnosed,2026-07-01,44054006",
            "complication,2020-01-01,90781000119102",
            "pre,2020-01-01,714628002",
            "later,2026-07-02,44054006",
            "dead,2020-01-01,44054006",
            "dies,2020-01-01,44054006",
        ],
    )
    assert bench.column("SELECT patient_id FROM ehr_gold.care_gap_a1c") == ["complication", "diagnosed", "dies"]


def test_gold_columns(bench):
    run(
        bench,
        patients=[patient("a_365", born="1960-07-02"), patient("b_366", born="1960-07-01"), patient("c_never")],
        conditions=[
            "a_365,2015-01-01,127013003",
            *(f"{id},2020-01-01,44054006" for id in ("a_365", "b_366", "c_never")),
        ],
        observations=[
            "a_365,2024-01-01T10:00:00Z,4548-4,9,%",
            "a_365,2025-07-01T23:00:00Z,4548-4,250,%",
            "b_366,2025-06-30T10:00:00Z,4548-4,7.1,%",
            "b_366,2026-07-02T00:00:00Z,4548-4,8,%",
            "c_never,2026-01-01T10:00:00Z,4548-4,0.5,%",
        ],
        medications=[
            "a_365,2020-01-01,,1",
            "a_365,2020-01-01,2026-08-01,2",
            "a_365,2020-01-01,2026-06-30,3",
            "a_365,2026-07-02,,4",
        ],
        encounters=["e1,a_365,2026-07-01T23:59:00Z,,1", "e2,a_365,2026-07-02T00:00:00Z,,1"],
    )
    as_of, diagnosed = date(2026, 7, 1), date(2020, 1, 1)
    assert bench.sql("FROM ehr_gold.care_gap_a1c") == [
        ("a_365", 65, date(2015, 1, 1), date(2025, 7, 1), 10.3, True, 365, False, 0, 2, as_of, False, as_of, None),
        ("b_366", 66, diagnosed, date(2025, 6, 30), 7.1, False, 366, True, 1, 0, None, False, as_of, None),
        ("c_never", 66, diagnosed, None, None, False, None, True, None, 0, None, False, as_of, None),
    ]


def test_a_result_beyond_the_analysers_range_is_a_result(bench):
    values = {"high": ">14.0,%", "low": "< 4,%", "mmol": "≥130,mmol/mol", "glucose": ">250,%", "exact": "7.1,%"}
    run(
        bench,
        patients=list(map(patient, values)),
        conditions=[f"{id},2020-01-01,427089005" for id in values],
        observations=[f"{id},2026-06-01,4548-4,{value}" for id, value in values.items()],
    )
    gold = "SELECT patient_id, last_a1c_comparator, last_a1c_value, gap_flag FROM ehr_gold.care_gap_a1c"
    assert {id: tuple(rest) for id, *rest in bench.sql(gold)} == {
        "high": (">", 14, False),
        "low": ("<", 4, False),
        "mmol": (">=", 14.0, False),  # 0.09148 * 130 + 2.152
        "glucose": (None, None, True),
        "exact": (None, 7.1, False),
    }
    bench.run(find_source(bench.home, "signals"), bench.home.batch_folder("ehr", "b1"), set={"hold_above": 1})
    assert bench.column("SELECT value_0 FROM signals_final.hba1c") == [7.1]
    assert bench.column(
        "SELECT count(*) FROM audit.findings WHERE source = 'signals' AND message LIKE '%a bound%'"
    ) == [3]


def test_the_earliest_layout_of_encounters_and_every_diabetes_code():
    result = testing.run(
        source,
        patients=f"{HEADERS['patients']}\n{patient('p')}\n{patient('q')}",
        encounters="ID,DATE,PATIENT,CODE,DESCRIPTION,REASONCODE,REASONDESCRIPTION\ne,2015-03-04,p,1,Visit,,",
        conditions="PATIENT,START,CODE\np,2015-03-04,427089005\nq,2015-03-04,E11.9",
    )
    gold = [(row["patient_id"], row["last_encounter_date"]) for row in result.derived("care_gap_a1c")]
    assert gold == [("p", date(2015, 3, 4)), ("q", None)]
