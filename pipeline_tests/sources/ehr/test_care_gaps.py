"""Who is on the list. Expected values are from the measure CMS122, FHIR R4, and the source's specification."""

import json
from datetime import date, timedelta

import pytest

from pipeline.deciding.batches import accept_batch, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.sources.ehr import source
from pipeline_tests.kit import AS_OF, SHARED, ledger, needs_shared
from pipeline_tests.sources.ehr.test_fhir import GOLD, LOCAL, RXNORM, a1c, coded, diabetes, lines, of, patient, run

pytestmark = pytest.mark.slow
CASES = SHARED.parent / "cases" / "fhir"
STATUSES = ("final", "cancelled", "registered")
APRIL = date(2026, 4, 1)
TESTED = {
    **dict.fromkeys(["base", "prim-extension", "pt-merged-new"], (APRIL, 7.1)),
    **{f"loinc-{code}": (APRIL, 7.1) for code in ("17856-6", "4549-2", "17855-8", "96595-4", "two-codings")},
    **{f"a1c-{case}": (APRIL, 7.1) for case in ("string-percent", "issued-only", "period", "instant", "evening")},
    **{f"a1c-{case}-ref": (APRIL, 7.1) for case in ("conditional", "logical")},
    **{f"med-{case}": (APRIL, 7.1) for case in ("doNotPerform", "draft-proposal", "no-authoredOn", "text-only")},
    "loinc-59261-8": (APRIL, 7.0),  # 0.09148 * 53 + 2.152
    "a1c-evening-asof": (date(2026, 6, 1), 7.1),
    "a1c-three-decimals": (APRIL, 7.125),
}
UNTESTED = [
    *(f"a1c-{case}" for case in ("ifcc-no-unit", "ifcc-unit-mmol-L", "mg-dL-cancelled", "preliminary", "fraction")),
    *(f"dm-{case}" for case in ("313436004", "237599002", "O24", "E14-who", "icd10gm-alone", "icd10gm-second")),
    *(f"dm-{case}" for case in ("second-snomed", "second-icd", "no-date", "onsetAge", "assertedDate", "inactive")),
    *(f"pt-{case}" for case in ("no-birthdate", "name-text", "inactive", "child")),
]


def failing(outcome):
    return {check["check"]: check["first_rows"] for check in outcome["checks"] if check["failing"]}


def night(bench, number, *resources):
    return run(bench, *resources, batch=f"n{number}", as_of=AS_OF + timedelta(number), mode="merge")


@needs_shared
def test_a_patient_for_each_case(bench):
    outcome = bench.run(source, CASES / "one_each", as_of=date(2026, 6, 1), set={"hold_above": 1})

    def gold(columns, where="true"):
        rows = bench.sql(f"SELECT patient_id, {columns} FROM ehr_gold.care_gap_a1c WHERE {where}")
        return {id: tuple(rest) for id, *rest in rows}

    assert gold("last_a1c_date, last_a1c_value") == TESTED | dict.fromkeys(UNTESTED, (None, None))
    assert gold("gap_flag", "gap_flag").keys() == set(UNTESTED)
    assert gold("1", "active_medication_count = 1").keys() == {"base", "med-no-authoredOn", "med-text-only"}
    assert gold("last_encounter_date", "last_encounter_date IS NOT NULL") == {"base": (date(2026, 4, 2),)}
    assert gold("first_diagnosis_date", "first_diagnosis_date IS DISTINCT FROM '2015-01-05'") == {
        "dm-no-date": (None,),
        "dm-onsetAge": (date(1970 + 52, 1, 1),),
    }
    assert {table: counts[2] for table, counts in ledger(outcome).items() if counts[2]} == {"observations": 3}
    both = "75: 9.0% if in mmol/mol, 4.2% if glucose"
    assert bench.column("SELECT value FROM audit.findings WHERE is_reason AND rule = 'DQ3' ORDER BY 1") == [
        "0.071", both, both,
    ]  # fmt: skip
    assert bench.column("SELECT count(*) FROM audit.findings WHERE rule = 'undated'") == [7]
    names = (
        "SELECT first_name, last_name FROM ehr_silver.patients WHERE patient_id IN ('pt-name-text', 'prim-extension')"
    )
    assert sorted(bench.sql(names)) == [("Ann", "Zed"), ("Asha", "Devi")]
    for id, reason in (("dm-resolved", "is resolved"), ("pt-merged-old", "merged this record")):
        assert reason in bench.cli("why", id).stdout.splitlines()[0]


@needs_shared
def test_an_export_that_says_that_it_failed_is_held(bench):
    outcome = bench.run(source, CASES / "failed_export")
    assert (outcome["status"], bench.sql("FROM audit.ledger"), len(outcome["why"])) == ("held", [], 2)
    assert "reports 1 error" in outcome["why"][0] and "25 of type Patient, and 20 came" in outcome["why"][1]
    accept_batch(bench.home, "ehr", "b1", Signature())
    assert len(bench.sql(GOLD)) == 20


@pytest.mark.parametrize(
    ("output", "errors", "severity", "status"),
    [
        ([{"type": "Patient", "count": 1}], [{"type": "OperationOutcome"}], "warning", "published"),
        ([{"type": "Patient"}], [{"type": "OperationOutcome"}], "fatal", "held"),
        ([{"type": "Patient"}], [{"type": "OperationOutcome"}], None, "held"),
        ([{"type": "Patient"}, {"type": "Observation"}], [], None, "held"),
    ],
)
def test_what_a_manifest_promises_must_have_come(bench, output, errors, severity, status):
    files = {
        "manifest.json": json.dumps({"transactionTime": "2026-07-01", "output": output, "error": errors}, indent=1)
    }
    if severity:
        issue = {"severity": severity, "diagnostics": "Ada Lovelace"}
        files["errors.ndjson"] = lines({"resourceType": "OperationOutcome", "issue": [issue]})
    outcome = run(bench, patient("p"), files=files)
    assert (outcome["status"], "Lovelace" in json.dumps(outcome)) == (status, False)


def test_exact_copies_hold_nothing_and_a_file_is_one_line_of_the_ledger(bench):
    entries = [{"resource": each} for each in (patient("p"), diabetes("p"), a1c("o"), a1c("other"))]
    bundle = {"resourceType": "Bundle", "entry": entries}
    outcome = run(bench, bundle, bundle, files={"all (1).ndjson": lines(bundle, bundle)}, hold_above=0.1)
    assert (outcome["status"], ledger(outcome)["observations"]) == ("published", (8, 2, 0, 6))
    assert [each["code"] for each in outcome["problems"] if each["severity"] not in ("note", "finding")] == []
    listed = "SELECT file, sheet, rows_in, excluded FROM audit.ledger WHERE table_name = 'observations'"
    assert bench.sql(listed) == [("all.ndjson", None, 4, 2), ("all (1).ndjson", None, 4, 4)]


def test_a_later_night_knows_earlier_medications_identifiers_and_encounters(bench):
    def known_as(value):
        return {"identifier": [{"system": "urn:mrn", "value": value}]}

    def seen():
        return (
            bench.sql("SELECT resource_id, patient_id, encounter_id FROM ehr_silver.observations ORDER BY 1"),
            bench.column("SELECT code FROM ehr_silver.medications"),
            bench.sql("SELECT row_number, rule FROM audit.findings WHERE batch = 'n2' ORDER BY ALL"),
        )

    twins = (patient(id, **known_as("shared")) for id in ("t1", "t2"))
    night(bench, 0, patient("p", **known_as("7 b")), *twins, *(patient(f"x{n}") for n in range(3)))
    visit = of("Encounter", "e", period={"start": "2026-01-01"}, **known_as("v1"))
    night(bench, 1, visit, {"resourceType": "Medication", "id": "m", "code": coded((RXNORM, "111"))})
    night(
        bench,
        2,
        a1c("a", subject={"reference": "Patient?identifier=urn:mrn%7C7%20b"}, encounter={"reference": "Encounter/e"}),
        a1c("b", subject={"identifier": {"value": "7 b"}}, encounter={"identifier": known_as("v1")["identifier"][0]}),
        a1c("c", encounter={"reference": "Encounter/gone"}),
        a1c("d", subject={"reference": "Patient?identifier=urn:mrn|shared"}),
        of("MedicationRequest", "r", authoredOn="2026-01-01", medicationReference={"reference": "Medication/m"}),
    )
    faults = [(3, "unknown_encounter"), (4, "DQ2"), (4, "unknown_identifier")]
    assert seen() == ([("a", "p", "e"), ("b", "p", "e"), ("c", "p", "gone")], ["111"], faults)
    undo_batch(bench.home, "ehr", "n1", Signature())
    faults = [(1, "unknown_encounter"), (2, "unknown_identifier"), *faults, (5, "unknown_medication")]
    assert seen() == ([("a", "p", "e"), ("b", "p", None), ("c", "p", "gone")], [None], faults)


def test_a_patient_or_a_medication_may_come_after_what_refers_to_it(bench):
    night(bench, 0, patient("p"), diabetes("p"))
    request = of("MedicationRequest", "r", authoredOn="2026-01-01", medicationReference={"reference": "Medication/m"})
    night(bench, 2, request, a1c("o", subject={"reference": "Patient?identifier=urn:mrn|7"}))
    drug = {"resourceType": "Medication", "id": "m", "code": coded((RXNORM, "111"))}
    night(bench, 1, patient("q", identifier=[{"system": "urn:mrn", "value": "7"}]), diabetes("q"), drug)
    gold = "SELECT patient_id, last_a1c_value, active_medication_count FROM ehr_gold.care_gap_a1c"
    assert (bench.sql(gold), bench.sql("FROM ehr_quarantine.observations")) == ([("p", None, 1), ("q", 7, 0)], [])
    undo_batch(bench.home, "ehr", "n2", Signature())
    assert bench.sql(gold) == [("p", None, 0), ("q", None, 0)]


def test_the_senders_merges_are_followed_along_a_chain_and_lose_nobody(bench):
    def link(kind, other):
        return {"link": [{"type": kind, "other": {"reference": f"Patient/{other}"}}], "name": [{"text": "Lee, Ann"}]}

    chain = [patient("old", **link("replaced-by", "mid")), patient("mid"), patient("new", **link("replaces", "mid"))]
    ring = [
        patient("r1", link=link("replaced-by", "r2")["link"]),
        patient("r2", link=link("replaced-by", "r1")["link"]),
    ]
    alone = patient("alone", link=link("replaced-by", "absent")["link"])
    result = a1c("o", subject={"reference": "Patient/mid"})
    run(bench, *chain, *ring, alone, *map(diabetes, ("old", "r1", "alone")), result)
    assert bench.sql(GOLD) == [("alone", None, True), ("new", date(2026, 6, 1), False), ("r1", None, True)]
    assert bench.sql("SELECT patient_id, other_patient_id FROM ehr_silver.identity_review") == [("old", "new")]
    assert bench.column("SELECT bool_or(identity_review_pending) FROM ehr_gold.care_gap_a1c") == [False]


def test_a_diagnosis_that_has_ended_and_a_result_without_a_value(bench):
    def status(code):
        return coded(("http://terminology.hl7.org/CodeSystem/condition-clinical", code))

    cases = {
        "ended-366": {"abatementDateTime": "2025-06-30"},
        "ended-365": {"abatementDateTime": "2025-07-01"},
        "resolved": {"clinicalStatus": status("resolved")},
        "resolves": {"clinicalStatus": status("resolved"), "abatementDateTime": "2026-07-02"},
        "remission": {"clinicalStatus": status("remission")},
    }
    empty = (a1c(id, subject={"reference": "Patient/remission"}, valueQuantity=None, status=id) for id in STATUSES)
    run(bench, *map(patient, cases), *(diabetes(id, **more) for id, more in cases.items()), *empty)
    assert bench.sql(GOLD) == [(id, None, True) for id in ("ended-365", "remission", "resolves")]
    assert bench.findings() == [(11, "DQ3", "warn")]


def test_every_form_of_a_conditions_end(bench):
    """Each patient was born on 1 January 1960, and so was 56 in 2016 and 65 in 2025."""

    def years(value):
        return {"value": value, "unit": "years", "code": "a"}

    remission = coded(("http://terminology.hl7.org/CodeSystem/condition-clinical", "remission"))
    over = {
        "age": {"abatementAge": years(56)},
        "months": {"abatementAge": {"value": 672, "code": "mo"}},
        "range": {"abatementRange": {"low": years(55), "high": years(57)}},
        "period": {"abatementPeriod": {"start": "2021-03-01"}},
        "text-year": {"abatementString": "2021"},
        "words": {"abatementString": "after surgery"},
    }
    listed = {
        "age-65": {"abatementAge": years(65)},
        "onset-range": {"onsetDateTime": None, "onsetRange": {"low": years(40), "high": years(45)}},
        "range-65": {"abatementRange": {"low": years(55), "high": years(65)}},
        "text-day": {"abatementString": "2026-01-05"},
        "words-remission": {"abatementString": "after surgery", "clinicalStatus": remission},
    }
    cases = over | listed
    run(bench, *map(patient, cases), *(diabetes(id, **more) for id, more in cases.items()))
    began = dict(bench.sql("SELECT patient_id, year(first_diagnosis_date) FROM ehr_gold.care_gap_a1c"))
    assert began == dict.fromkeys(listed, 2020) | {"onset-range": 2000}
    assert bench.column("SELECT count(*) FROM ehr_silver.conditions") == [len(cases)]


def test_codes_that_no_list_has_are_counted_and_a_list_of_ones_own_adds_them(bench):
    def local(code, display):
        return {"coding": [{"system": LOCAL, "code": code, "display": display}]}

    ids = ("a", "b", "c", "p")
    conditions = [diabetes(id, code=local("9001", "Diabète de type 2")) for id in "ab"]
    resources = [*map(patient, ids), *conditions, diabetes("c", code=local("9002", "Prediabetes"))]
    assert failing(run(bench, *resources)).keys() == {"unlisted_codes", "no_diabetics"}

    resources += [diabetes("p"), a1c("o", code=local("9003", "HbA1c, point of care"))]
    found = failing(run(bench, *resources, batch="b2"))
    added = [(row["list"], row["code"], row["patients_added"]) for row in found.pop("unlisted_codes")]
    assert (added, list(found)) == ([("a1c_codes", "9003", "1"), ("diabetes_codes", "9001", "2")], ["no_a1c"])

    (bench.home.root / "ours.csv").write_text("code,term\n9001,Diabetes\n44054006,Diabetes")
    bench.settings('[ehr]\ndiabetes_codes = "ours.csv"\na1c_codes = ["9003"]')
    assert failing(run(bench, *resources, batch="b3")) == {}
    assert bench.sql(GOLD) == [("a", None, True), ("b", None, True), ("p", date(2026, 6, 1), False)]


def test_the_shipped_list_is_the_measures():
    from pipeline.model.settings.resolving import resolve

    codes = resolve(source, {}, {}).parameters["diabetes_codes"][-369:]
    assert (sum(code.isdigit() for code in codes), len(set(codes))) == (89, 369)
    assert "102781000119107" in codes  # The one that the measure's test patients have.
