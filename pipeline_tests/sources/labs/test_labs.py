import csv
import hashlib
import json
from collections import Counter
from xml.etree import ElementTree

import pytest

from pipeline.sources.labs import source
from pipeline_tests.kit import SHARED, ledger, needs_shared

REFERENCE = SHARED / "labs"


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@needs_shared
def test_the_reference_extract(bench):
    outcome = bench.json("run", "labs", REFERENCE / "raw")
    for table in ("dim_patient", "fact_visit", "fact_lab"):
        expected = rows_of(REFERENCE / "expected" / f"{table}.csv")
        order = "patient_id" if table == "dim_patient" else "_row"
        ours = bench.sql(f"SELECT {', '.join(expected[0])} FROM labs_warehouse.{table} ORDER BY {order}")
        for row, wanted in zip(ours, expected, strict=True):
            for value, text in zip(row, wanted.values(), strict=True):
                assert (
                    value == pytest.approx(float(text), rel=1e-14) if type(value) is float else str(value or "") == text
                )

    # The reference neither keeps nor quarantines a dated creatinine or eGFR whose unit is blank, so its
    # own counts fall short of its input. Here those rows are quarantined as wrong_unit.
    lost = sum(
        row["sample_date"] not in ("", "NA") and row["unit"] == "" and row["test"].lower() != "hba1c"
        for row in rows_of(REFERENCE / "raw" / "labs.csv")
    )
    report = json.loads((REFERENCE / "expected" / "quality_report.json").read_text())
    assert 308 + report["quarantine_counts"]["lab"] + lost == report["extract"]["labs_n"]
    report["quarantine_counts"]["lab"] += lost
    assert json.loads((bench.home.reports("labs", "raw") / "quality_report.json").read_text()) == report

    counts = Counter({("labs", "transform_labs", "wrong_unit"): lost})
    for row in rows_of(REFERENCE / "expected" / "quarantine_counts.csv"):
        counts[row["table_name"], row["stage"], row["rule"]] += int(row["row_count"])
    quarantined = (f"SELECT '{t}', _stage, _rule FROM labs_quarantine.{t}" for t in ledger(outcome))
    assert Counter(bench.sql(" UNION ALL ".join(quarantined))) == counts


def run(bench, patients="P1,,,", visits="", labs="", **options):
    return bench.run(
        source,
        patients=f"patient_id,sex,dob,region\n{patients}",
        visits=f"patient_id,visit_date,clinic_code,visit_type\n{visits}",
        labs=f"patient_id,sample_date,test,value,unit\n{labs}",
        **options,
    )


def test_standardising_keeps_the_original_in_a_warning(bench):
    run(bench, " p1 ,FEMALE,01-02-1975,sjælland\nP2,x,1970-13-01,??\nP3,NA,NA,NA\nNA,m,,", "p1,2025-01-01,ouh,OPD")
    assert bench.sql("SELECT patient_id, sex, dob::VARCHAR, region FROM labs_warehouse.dim_patient ORDER BY 1") == [
        ("P1", "F", "1975-02-01", "Sjælland"),
        ("P2", None, None, None),
        ("P3", None, None, None),
    ]
    assert bench.column("SELECT value FROM audit.findings WHERE action = 'warn'") == ["x", "1970-13-01", "??"]
    assert bench.column("SELECT _rule FROM labs_quarantine.patients") == ["missing_patient_id"]
    assert bench.sql("SELECT patient_sk, clinic_code, visit_type FROM labs_warehouse.fact_visit") == [
        (hashlib.sha256(b"P1").hexdigest()[:32], "OUH", "outpatient")
    ]


def test_the_most_complete_patient_row_stays(bench):
    cases = {
        (",1980-01-01,", "M,,Sjælland"): "second",
        ("M,,", ",1980-01-01,"): "second",
        (",,Sjælland", "M,,"): "second",
        ("x,1980-01-01,??", "M,,"): "first",
        ("M,,", "F,,"): "first",
    }
    run(bench, "\n".join(f"P{n},{row}" for n, pair in enumerate(cases) for row in pair))
    kept = bench.column("SELECT _row FROM labs_warehouse.dim_patient ORDER BY patient_id")
    assert dict(zip(cases, (("first", "second")[row % 2] for row in kept), strict=True)) == cases


def test_a_labs_reason_is_the_first_rule_in_order(bench):
    cases = {
        ",,x,x,x": "missing_patient_id",
        "P9,NA,x,x,x": "invalid_sample_date",
        "P9,5/1/2025,x,x,x": "unknown_test",
        "P9,5/1/2025,egfr,x,": "wrong_unit",
        "P9,5/1/2025,creatinine,x,%": "wrong_unit",
        "P9,5/1/2025,egfr,low,mL/min/1.73m2": "invalid_value",
        "P9,5/1/2025,hba1c,999,%": "unknown_patient",
        "P1,5/1/2025,Hb A1c,16.1,%": "hba1c_out_of_range",
        "P1,5/1/2025,hb_a1c,9.9,mmol/mol": "hba1c_out_of_range",
        "P1,5/1/2025,hba1c,16,%": None,
        "P1,5/1/2025,hba1c,200,mmol/mol": None,
        "P1,5/1/2025,creatinine,-1,umol/L": None,
    }
    run(bench, labs="\n".join(cases))
    reasons = dict(bench.sql("SELECT _row, _rule FROM labs_quarantine.labs"))
    assert {case: reasons.get(row) for row, case in enumerate(cases, 2)} == cases
    assert bench.findings()[-1] == (13, "negative_value", "warn")


def test_a_code_list_is_a_setting_and_a_run_leaves_its_files(bench):
    run(bench, visits="P1,2025-01-01,new,er\nP2,2025-01-01,new,er", set={"clinic_codes": "NEW,RH"})
    assert bench.column("SELECT clinic_code FROM labs_warehouse.fact_visit") == ["NEW"]
    folder = bench.home.reports("labs", "b1")
    (log,) = folder.glob("logs/*.log")
    assert "visits: 2 in = 1 kept + 1 quarantined" in log.read_text()
    assert "1 quarantined" in " ".join(ElementTree.parse(folder / "before_after.svg").getroot().itertext())
    assert bench.column("SELECT row_counts['warehouse.fact_visit'] FROM audit.runs") == [1]
