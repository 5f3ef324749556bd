"""FHIR R4 into `ehr`. The as-of date is 2026-07-01."""

import gzip
import json
from datetime import date, datetime, timedelta

import pytest

from pipeline.deciding.batches import accept_batch, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.errors import DeliveryError
from pipeline.model.facts.places import RowName
from pipeline.sources import find_source
from pipeline.sources.ehr import source
from pipeline_tests.engine.reading.test_parts import write_zip
from pipeline_tests.kit import AS_OF, SHARED, Bench, ledger, needs_shared

pytestmark = pytest.mark.slow
SNOMED, LOINC, ICD = "http://snomed.info/sct", "http://loinc.org", "http://hl7.org/fhir/sid/icd-10-cm"
RXNORM, LOCAL = "http://www.nlm.nih.gov/research/umls/rxnorm", "urn:oid:1.2.3"
GOLD = "SELECT patient_id, last_a1c_date, gap_flag FROM ehr_gold.care_gap_a1c ORDER BY 1"
TABLES = ("patients", "encounters", "conditions", "observations", "medications", "procedures")


def coded(*pairs):
    return {"coding": [{"system": system, "code": code} for system, code in pairs]}


def patient(id, **more):
    return {"resourceType": "Patient", "id": id, "birthDate": "1960-01-01", "name": [{"family": id}]} | more


def of(type, id, whose="p", **more):
    return {"resourceType": type, "id": id, "subject": {"reference": f"Patient/{whose}"}} | more


def diabetes(whose, **more):
    return of("Condition", f"c{whose}", whose, code=coded((SNOMED, "44054006")), onsetDateTime="2020-01-01") | more


def a1c(id, value=7.0, **more):
    code = coded((LOCAL, "A1C"), (LOINC, "4548-4"))
    return of("Observation", id, code=code, effectiveDateTime="2026-06-01", valueQuantity={"value": value}) | more


def lines(*resources):
    return "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in resources)


def run(bench, *resources, batch="b1", files=(), as_of=AS_OF, **settings):
    (folder := bench.root / batch).mkdir(exist_ok=True)
    for name, content in ({"all.ndjson": lines(*resources)} | dict(files)).items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return bench.run(source, folder, batch=batch, as_of=as_of, set={"hold_above": 1} | settings)


@needs_shared
def test_six_patients_give_the_same_as_bundles_and_as_csv(bench):
    counts = dict(zip(TABLES, ((rows, rows, 0, 0) for rows in (6, 219, 193, 1339, 279, 224)), strict=True))
    found = []
    for folder in ("bundles", "same-as-csv"):
        outcome = bench.run(source, SHARED / "fhir" / folder, batch=folder, as_of=date(2024, 12, 1),
                            set={"hold_if_shrunk_by": 1})  # fmt: skip
        assert ledger(outcome).items() >= counts.items()
        found.append([
            # Synthea's CSV has one decimal, and its days are those of UTC.
            bench.sql("SELECT patient_id, round(last_a1c_value, 1), gap_flag FROM ehr_gold.care_gap_a1c ORDER BY 1"),
            bench.sql("SELECT patient_id, birth_date, ssn, first_name, gender FROM ehr_silver.patients ORDER BY 1"),
            bench.sql("SELECT patient_id, observed_at, code FROM ehr_silver.observations ORDER BY ALL"),
            bench.sql("SELECT patient_id, start_date, end_date, code FROM ehr_silver.conditions ORDER BY ALL"),
        ])  # fmt: skip
    assert found[0] == found[1] and found[0][0]


@needs_shared
def test_a_bulk_export_gzipped_or_zipped(bench):
    folder = SHARED / "fhir" / "bulk"
    zipped = write_zip(
        bench.root / "x.zip", {f"out/{n}": gzip.decompress(p.read_bytes()) for n, p in enumerate(folder.iterdir())}
    )
    for path in (folder, zipped):
        outcome = bench.run(source, path)
        assert [line["kept"] for line in outcome["tables"]] == [13, 1215, 555, 0, 1745, 2056, 0, 0]
        assert "Immunization 161" in outcome["notes"][0]


def test_names_identifiers_deaths_codings_and_statuses(bench):
    names = [{"use": "maiden", "family": "Old"}, {"use": "official", "family": "New", "given": ["Ada", "B", "C"]}]
    ids = [{"type": coded((LOCAL, kind)), "value": kind * 2} for kind in ("MR", "PPN", "SS", "DL")]
    run(
        bench,
        patient("p", name=names, identifier=ids, birthDate="1980-05"),
        patient("dead", deceasedBoolean=True, birthDate="1890"),
        *(patient(id, deceasedBoolean=False) for id in ("icd", "both", "refuted", "local")),
        diabetes("p", onsetDateTime=None, recordedDate="2021-03-04T23:00:00-05:00"),
        diabetes("dead"),
        diabetes("icd", code=coded((LOCAL, "7"), (ICD, "E11.65"))),
        diabetes("both", code=coded((ICD, "E13.9"), (SNOMED, "123456"))),
        diabetes("refuted", verificationStatus=coded((LOCAL, "refuted"))),
        diabetes("local", code=coded((LOCAL, "E11"))),
        a1c("o1", effectiveDateTime=None, effectivePeriod={"start": "2026-05-31T22:00:00.5-05:00"}),
        a1c("o2", effectiveDateTime="2026-06-20", status="entered-in-error"),
    )
    assert bench.sql(GOLD) == [("both", None, True), ("icd", None, True), ("p", date(2026, 5, 31), False)]
    columns = "first_name, middle_name, last_name, maiden_name, ssn, drivers_license, passport, birth_date"
    assert bench.sql(f"SELECT {columns} FROM ehr_silver.patients WHERE patient_id = 'p'") == [
        ("Ada", "B C", "New", "Old", "SSSS", "DLDL", "PPNPPN", date(1980, 5, 1))
    ]
    assert bench.column("SELECT start_date FROM ehr_silver.conditions WHERE patient_id = 'p'") == [date(2021, 3, 4)]
    assert bench.column("SELECT observed_at FROM ehr_silver.observations") == [datetime(2026, 6, 1, 3, 0, 0, 500000)]
    assert bench.findings() == [
        (11, "void", "exclude"),
        (14, "void", "exclude"),
        *((n, "partial_date", "warn") for n in (1, 2)),
    ]


VALUES = [
    ({"valueQuantity": {"value": 1.234, "unit": "mg"}}, ("1.234", 1.234, None, "mg")),
    ({"valueQuantity": {"value": 14, "comparator": ">", "code": "%"}}, (">14", 14, ">", "%")),
    ({"valueString": "trace"}, ("trace", None, None, None)),
    ({"valueBoolean": False}, ("false", None, None, None)),
    ({"valueInteger": 0}, ("0", 0, None, None)),
    ({"valueCodeableConcept": coded((LOCAL, "x"), (SNOMED, "260385009"))}, (f"{SNOMED}|260385009", None, None, None)),
    ({"valueRange": {"low": {"value": 1, "unit": "d"}, "high": {"value": 2}}}, ("1 to 2", None, None, "d")),
    ({"valueRatio": {"numerator": {"value": 1}, "denominator": {"value": 128}}}, ("1:128", None, None, None)),
    ({"valueTime": "08:00:00"}, ("08:00:00", None, None, None)),
    ({"valueDateTime": "2020-01-01"}, ("2020-01-01", None, None, None)),
    ({"valuePeriod": {"start": "2020-01-01", "end": "2021-01-01"}}, ("2020-01-01 to 2021-01-01", None, None, None)),
    ({"valueSampledData": {"data": "1 2 E"}}, ("1 2 E", None, None, None)),
    ({"dataAbsentReason": {"text": "lost"}}, (None, None, None, None)),
]


def test_every_kind_of_value_and_a_row_per_component(bench):
    parts = [{"code": coded((LOINC, "1-1")), **given} for given, _ in VALUES]
    when = {"effectiveInstant": "2026-01-01T00:00:00Z"}
    plain = (of("Observation", f"o{n}", **when, **part) for n, part in enumerate(parts))
    run(bench, patient("p"), *plain, of("Observation", "z", **when, component=parts), decimal_mark=",")
    query = "SELECT value, value_number, value_comparator, units FROM ehr_silver.observations ORDER BY component, _row"
    assert (bench.sql(query), bench.findings()) == ([expected for _, expected in VALUES] * 2, [])


def test_references_and_medications_in_a_bundle(bench):
    def request(id, reference, status="active", **more):
        return of(
            "MedicationRequest", id, subject={"reference": reference}, status=status, authoredOn="2025-01-01", **more
        )

    drug = {"resourceType": "Medication", "id": "m", "code": coded((LOCAL, "x"), (RXNORM, "111"))}
    inline = {"medicationCodeableConcept": coded((RXNORM, "333"))}
    resources = [
        patient("p"),
        drug,
        diabetes("p", subject={"reference": "urn:uuid:0"}),
        request("a", "https://ehr.example/fhir/Patient/p", medicationReference={"reference": "urn:uuid:1"}),
        request("b", "Patient/p/_history/2", medicationReference={"reference": "#own"},
                contained=[{"id": "who", "code": [{}]}, {"id": "own", "code": coded((RXNORM, "222"))}]),
        request("c", "Patient/p", "stopped", **inline),
        request("d", "Patient/p", medicationReference={"reference": "Medication/gone"}),
        request("e", "Group/p", **inline),
        of("Encounter", "e", period={"start": "2026-05-10T22:00:00-05:00", "end": "2026-05-10"}),
    ]  # fmt: skip
    entries = [{"fullUrl": f"urn:uuid:{n}", "resource": resource} for n, resource in enumerate(resources)]
    run(bench, files={"one.json": "\ufeff" + json.dumps({"entry": entries, "resourceType": "Bundle"}, indent=1)})
    assert bench.column("SELECT code FROM ehr_silver.medications ORDER BY resource_id") == ["111", "222", "333", None]
    assert bench.column("SELECT active_medication_count FROM ehr_gold.care_gap_a1c") == [2]
    found = bench.sql("SELECT file, row_number, rule FROM audit.findings ORDER BY 2")
    assert found == [("one.json", 7, "unknown_medication"), ("one.json", 8, "DQ2")]


def test_bad_input_costs_its_own_resource_or_file(bench):
    results = lines(
        a1c("long", note=[{"text": "x" * 5_000_000}]),
        json.dumps(a1c("cut"))[:90],
        "",
        "not JSON",
        a1c("text", valueQuantity="7"),
        a1c("list", code={"coding": {"code": "4548-4"}}),
        a1c("day", effectiveDateTime="01/02/2026"),
        a1c("lost", subject={"reference": "Patient/nobody"}),
        a1c("long", 8),
        a1c("byte", note="BYTE"),
        a1c("last"),
    )
    files = {
        "results.ndjson": results.replace("\n", "\r\n").encode().replace(b"BYTE", b"\xff"),
        "broken.json": '{"resourceType": "Bundle", "entry": [{"resou',
        "cut.ndjson.gz": gzip.compress(lines(*(patient(f"x{n}") for n in range(3000))).encode())[:-200],
        "manifest.json": '{"output": []}',
    }
    outcome = run(bench, patient("p"), files=files)
    assert outcome["status"] == "held"
    assert [problem.split()[0] for problem in outcome["missing_parts"]] == ["broken.json", "cut.ndjson.gz"]
    accept_batch(bench.home, "ehr", "b1", Signature())
    assert bench.sql("SELECT _row, _rule FROM ehr_quarantine.observations ORDER BY 1") == [
        (2, "malformed_row"), (4, "malformed_row"), (5, "DQ3"), (6, "wrong_type"), (7, "invalid_value"), (8, "DQ2"),
        (9, "repeated_resource"), (10, "malformed_row"),
    ]  # fmt: skip
    wrong = bench.column("SELECT value FROM audit.findings WHERE rule = 'wrong_type' ORDER BY row_number")
    assert (wrong, bench.column("SELECT patient_id FROM ehr_silver.patients")) == (
        ["valueQuantity", "code.coding"],
        ["p"],
    )
    release_row(bench.home, "ehr", "b1", "observations", RowName(7), {"observed_at": "1 Feb 2026"}, Signature())
    assert bench.column("SELECT resource_id FROM ehr_silver.observations ORDER BY 1") == ["day", "last", "long"]
    with pytest.raises(DeliveryError, match=r"broken\.json is not a whole FHIR Bundle"):
        run(bench, batch="b2", files={"broken.json": files["broken.json"]})


def test_in_mode_merge_a_record_is_a_resource(bench):
    bench.settings("hold_if_shrunk_by = 1")

    def night(number, *resources):
        return run(bench, *resources, batch=f"n{number}", as_of=AS_OF + timedelta(number), mode="merge")

    def at(day):
        return {"meta": {"lastUpdated": f"2026-07-{day:02}T10:00:00Z"}}

    def deleting(*urls, **more):
        return {
            "resourceType": "Bundle",
            "entry": [{"request": {"method": "DELETE", "url": url}} for url in urls],
        } | more

    def seen():
        return bench.sql("SELECT resource_id, value_number FROM ehr_silver.observations ORDER BY ALL")

    pressure = a1c("bp", valueQuantity=None, component=[{"valueInteger": 120}, {"valueInteger": 80}])
    visit = of("Encounter", "e", period={"start": "2026-01-01"})
    night(0, patient("p"), diabetes("p"), visit, pressure, a1c("a", **at(1)), a1c("b", **at(1)), a1c("c", **at(2)))
    outcome = night(
        1,
        patient("p"),
        a1c("a", 8, effectiveDateTime="2026-06-09", **at(3)),
        pressure | {"component": [{"valueInteger": 90}]},
    )
    assert (outcome["tables"][0]["unchanged"], seen()) == (1, [("a", 8), ("b", 7), ("bp", 90), ("c", 7)])
    night(
        2, a1c("a", 9, **at(2)), a1c("b", status="entered-in-error", **at(2)), deleting("Observation/c", "Encounter/e")
    )
    assert (seen(), bench.sql("FROM ehr_silver.encounters")) == ([("a", 8), ("bp", 90)], [])
    night(
        3,
        deleting("Observation/a", **at(2)),
        a1c("c", 6, **at(4)),
        a1c("d", 5, **at(10)),
        diabetes("p", verificationStatus=coded((LOCAL, "refuted"))),
    )
    assert (seen(), bench.sql(GOLD)) == ([("a", 8), ("bp", 90), ("c", 6)], [])
    assert bench.sql("SELECT rule, action FROM audit.findings WHERE is_reason AND action = 'quarantine'") == [
        ("future_version", "quarantine")
    ]
    undo_batch(bench.home, "ehr", "n1", Signature())
    assert seen() == [("bp", 80), ("bp", 120), ("c", 6)]
    with pytest.raises(DeliveryError, match="came as FHIR and this one as tables"):
        bench.run(
            source, batch="csv", set={"mode": "merge"}, observations="DATE,PATIENT,CODE,VALUE,UNITS\n2026-01-01,p,1,1,"
        )


def test_a_generated_export_gives_the_same_in_both_forms_with_its_nights_drill_and_signals(tmp_path):
    found = []
    for form in ("csv", "fhir"):
        (bench := Bench(tmp_path / form)).root.mkdir()
        bench.cli("generate", "ehr", "feed", "--size", 21, "--nights", 1, "--as-of", AS_OF, "--format", form)
        for folder, mode in zip(sorted((bench.root / "feed").iterdir()), ("snapshot", "merge"), strict=True):
            bench.run(
                source,
                folder,
                batch=folder.name,
                as_of=date.fromisoformat(folder.name),
                set={"mode": mode, "hold_above": 1},
            )
        bench.run(find_source(bench.home, "signals"), bench.home.batch_folder("ehr", folder.name))
        found.append([bench.sql("FROM ehr_gold.care_gap_a1c ORDER BY 1"), bench.sql("FROM signals_final.hba1c")])
    assert found[0] == found[1] and all(found[0])
    score = bench.json("drill", "ehr", f"feed/{AS_OF}", "--as-of", AS_OF)
    assert (score["missed"], score["false_alarms"], score["caught"] > 200) == (0, 0, True)
