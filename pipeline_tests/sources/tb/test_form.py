"""One register line per case, all run together once. Expected values are typed from the form's specification."""

import csv
import io
from datetime import date

import pytest

from pipeline.sources.tb import source
from pipeline_tests.kit import Bench

SELECT_ONE = """
sex=participant_sex | male: Male; female: Female
age_unit | y: Y; m: M
risk_group | miner: Miner; ex_miner: Ex-Miner; mining_community: Mining Community; hcw: HCW; prisoner: Prisoner
risk_group | hh_contact: HH Contact; migrant: Migrant; other: Other
referral | community: Community; ncd: NCD; private: Private; walk_in: Walk In; opd: OPD; ward: Ward; art: ART
treatment_regimen | regimen_stan: 2RHZE/4RH; regimen_bpalm: BPalM; regimen_bpal: BPal; regimen_other: Other Regimen
disease_site | pulmonary: Pulmonary; extra_pulmonary: Extra-Pulmonary
treatment_history | new: New; relap: Relap; ralf: RALF; fail: Fail; other: Other; unknown: Unknown
how_diagnosed | bacteriologically: Bacteriologically; clinically: Clinically
lam_result | positive: Positive; negative: Negative
culture_result | positive: Positive; negative: Negative
xpert_result | detected: MTB Detected; not_detected: MTB Not Detected; invalid: Invalid
xray_result | normal: Normal; abnormal: Abnormal
dst_result | dst_res: RIF Resistant Detected; dst_not_res: RIF Resistant Not Detected
dst_result | dst_indeterminate: RIF Resistant Indeterminate; dst_res: RIF Resistant Detected
treat_outcome | cured: Cured; completed: Completed; dead: Dead; failure: Treatment Failure
treat_outcome | ltfu: Lost to Follow-up; not_evaluated: Not Evaluated
adherence_support | guardian: Guardian; hsa: Health Surveillance Assistant; volunteer: Volunteer; hcw: Healthcare Worker
hiv_status | positive: Positive; negative: Negative; unknown: Unknown
arv_status | before: Before TB Tx; during: While on TB Tx; not_during: Not While on TB Tx
enrolled_prp | yes: Yes; no: No
cpt_status | yes: Yes; no: No
second_line | yes: Yes; no: No
ptld_how_diagnosed | spirometry: Spirometry/LFT; symptoms: Persistent Respiratory Symptoms
ptld_how_diagnosed | xray: Abnormalities X-ray; exercise: Reduced Exercise
prp_outcome | completed: Completed; died: Died; ltfu: Lost to Follow-up; active_tb: Active TB; excluded: Excluded
"""
KEY_DATES = ["tb_reg_date", "outcome_date", "smear_date_6"]
OTHER_DATES = ["lam_date", "smear_date", "smear_date_2", "smear_date_5", "xpert_date", "culture_date", "xray_date"]
OTHER_DATES += ["dst_date", "cpt_start_date"]


def cases():
    """Each is the boxes as scanned, a field, its value, and the check expected on that field, if any."""
    for line in SELECT_ONE.strip().splitlines():
        names, options = line.split(" | ")
        field, prefix = names.split("=")[0], names.split("=")[-1]
        labels = dict(option.split(": ") for option in options.split("; "))
        for option, label in labels.items():
            yield {f"{prefix}_{option}": "true"}, field, label, None
        yield {f"{prefix}_{option}": "1" for option in labels}, field, None, "Warning multiple-answer-selected-check"
    for mark, sex in {"T": "Male", "YES": "Male", "True": "Male", "false": None, "0": None, "": None}.items():
        yield {"participant_sex_male": mark}, "sex", sex, None
    for field in KEY_DATES + OTHER_DATES:
        invalid = f"{'Error' if field in KEY_DATES else 'Warning'} invalid-date-check"
        yield {field: "03/02/2026"}, field, date(2026, 2, 3), None
        yield {field: "03/02/26"}, field, date(2026, 2, 3), None
        yield {field: "02/07/2026"}, field, date(2026, 7, 2), "Warning plausibility-check"
        for text in ("31/02/2026", "03/__/2026", "03/02/20__", "03/02/0026"):
            yield {field: text}, field, None, invalid
        if field != "tb_reg_date":
            yield {field: "__/__/20__"}, field, None, None
    for month in ("", "_2", "_5", "_6"):
        field = f"smear_result{month}"
        box = field.replace("smear_result_5", "smea_result_5")
        for digit, plus, label in [
            *[("0", "true", "Negative"), ("1", "true", "1+"), ("3", "true", "3+"), ("2", "false", "2")],
            *[("4", "true", "4"), ("9", "false", "9"), ("_", "true", None), ("12", "false", "Invalid")],
        ]:
            yield {box: digit, f"smear_plus{month}": plus}, field, label, None
        yield {box: "O"}, field, "Invalid", "Warning invalid-number-check"
    for age, unit, years in [
        ("_35", "y", 35),
        ("35_", "y", 35),
        ("018", "m", 1.5),
        ("___", "y", None),
        ("120", "y", 120),
    ]:
        yield {"participant_age": age, f"age_unit_{unit}": "true"}, "age_years", years, None
    yield {"participant_age": "35"}, "age_years", None, None
    yield {"participant_age": "6", "age_unit": "m"}, "age_years", 0.5, None
    yield {"participant_age": "3_5", "age_unit_y": "t"}, "participant_age", None, "Warning invalid-number-check"
    yield {"participant_age": "121", "age_unit_y": "t"}, "participant_age", 121, "Warning plausibility-check"
    yield {"outcome_date": "31/12/2025"}, "outcome_date", date(2025, 12, 31), "Warning plausibility-check"
    for field, blank in {
        "arv_id": "_" * 13,
        "art_reg_id": "ART-_____-___-__",
        "participant_reg_id": "_____-___-__",
    }.items():
        yield {field: blank}, field, None, None
        yield {field: "00123"}, field, "00123", None
    yield {"treatment_regimen_other": "_6HR__Z_"}, "treatment_regimen_other", "6HR Z", None
    yield {"treatment_regimen_other": "___"}, "treatment_regimen_other", None, None
    resistant = {"dst_result_dst_res": "true", "treatment_regimen_regimen_stan": "true"}
    yield resistant, "treatment_regimen", "2RHZE/4RH", "Error clinical-logic-check"
    yield {"Page_ID": "X12345678Z"}, "book_number", "12345", None
    yield {"Page_ID": "X12345678Z"}, "page_number", "678", None


CASES = list(cases())


def register(lines):
    usual = {"Page_ID": "A00001001", "tb_reg_date": "01/01/2026"}
    rows = [usual | {"Record_number": n, "tb_reg_number": f"MTB-{n}"} | line for n, line in enumerate(lines)]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("tb"))
    bench.run(source, register=register(boxes for boxes, *_ in CASES))
    typed = bench.column("SELECT record FROM tb_pre_clean.tb_reg AS record ORDER BY _row")
    checks = bench.sql("SELECT record_identifier, field, severity || ' ' || tag FROM tb_clean.tb_reg_checks")
    return typed, checks, bench.column("SELECT record_identifier FROM tb_refinery.tb_reg")


@pytest.mark.parametrize("case", range(len(CASES)), ids=lambda n: f"{CASES[n][1]}-{n}")
def test_field(scanned, case):
    typed, checks, clean = scanned
    _, field, value, check = CASES[case]
    record = typed[case]["record_identifier"]
    assert typed[case][field] == value
    assert [found[1:] for found in checks if found[0] == record] == ([(field, check)] if check else [])
    assert (record in clean) == (not (check or "").startswith("Error"))


def test_exclusions_are_counted_by_reason_and_get_no_checks(bench):
    blank = {"tb_reg_date": "__/__/20__", "tb_reg_number": "MTB-_____-___-__", "participant_age": "___"}
    lines = [
        {"discard_row": "true", "outcome_date": "x"},
        {"discard_page": "true"},
        blank,
        {"tb_reg_date": ""},
        {"tb_reg_number": ""},
        {},
    ]
    bench.run(source, register=register(lines))
    reasons = ["discard_row", "discard_page", "blank_reg_date", "blank_reg_date", "blank_reg_number"]
    assert bench.column("SELECT _rule FROM tb_excluded.tb_reg") == reasons
    assert bench.column("SELECT row_number FROM audit.findings WHERE rule = 'possible_patient'") == [5, 6]
    assert bench.sql("FROM tb_clean.tb_reg_checks") == []
    assert bench.sql("SELECT record_identifier, tb_reg_date FROM tb_pre_clean.tb_reg_raw") == [
        ("A00001001-5", "01/01/2026")
    ]
    assert bench.sql("SELECT book_number, page_number FROM tb_base.mat_pip_mw_tb_register_v1") == [("00001", "001")] * 6


def test_rescans_shared_numbers_locations_and_implementation_errors(bench):
    def scan(page, number, **more):
        return {"Page_ID": page, "Record_number": 1, "tb_reg_number": number} | more

    lines = [
        scan("A00001001", "MTB-1"),
        scan("A00001001", "MTB-1", treat_outcome_cured="true"),
        scan("A00001001", "MTB-1", discard_row="true"),
        scan("A00001002", "MTB-2", tb_reg_date="01/04/2026"),
        scan("A00009001", "MTB-2"),
        scan("A00001003", "MTB-3", lam_date="x"),
        scan("A00001004", "MTB-4", lam_date="x"),
    ]
    books, issues = (
        "book_number,facility,district,org_unit\n1,Hill,North,Abcdefghij1\n",
        "tag,field,book_number,page_number\n,lam_date,,3\n",
    )
    bench.run(source, register=register(lines), books=books, form_issues=issues)
    query = "SELECT record_identifier, tag, facility, implementation_error FROM tb_intermediary.checks_with_locations"
    assert sorted(bench.sql(query)) == [
        ("A00001001-1", "duplicate-record-check", "Hill", True),
        ("A00001002-1", "plausibility-check", "Hill", False),
        ("A00001003-1", "invalid-date-check", "Hill", True),
        ("A00001004-1", "invalid-date-check", "Hill", False),
        ("A00009001-1", "plausibility-check", None, False),
    ]
    assert bench.column("SELECT count(*) FROM tb_refinery.tb_reg_checks") == [3]
    assert bench.column("SELECT _row FROM tb_quarantine.tb_reg") == [2]
    assert bench.sql("SELECT facility, period, total_treated, treatment_success FROM tb_refinery.tb_indicators") == [
        ("Hill", "2026Q1", 3, 1 / 3),
        ("Hill", "2026Q2", 1, 0),
        (None, "2026Q1", 1, 0),
    ]


@pytest.mark.slow
def test_a_column_with_another_name_is_reported_and_can_be_remapped(bench):
    lines = register([{"HIV+": "true"}])
    assert "lacks these optional columns" in " ".join(bench.run(source, register=lines)["notes"])
    bench.run(source, register=lines, set={"tables.tb_reg.aliases.hiv_status_positive": "HIV+"})
    assert bench.column("SELECT total_hiv_positive FROM tb_intermediary.tb_aggregated") == [1]
