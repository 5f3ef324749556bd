"""A generated CSV export as the bulk export of a certified EHR."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import date
from hashlib import md5
from pathlib import Path
from uuid import UUID

Row = dict[str, str]
Element = dict[str, object]
SNOMED, LOINC, RXNORM = "http://snomed.info/sct", "http://loinc.org", "http://www.nlm.nih.gov/research/umls/rxnorm"
HL7 = "http://terminology.hl7.org/CodeSystem"
CLASSES = {"emergency": "EMER", "inpatient": "IMP"}


def as_bulk_export(folder: Path, day: date) -> None:
    updated, deletions = f"{day}T00:00:00Z", []
    for table, (type, elements) in _TYPES.items():
        if not (path := folder / f"{table}.csv").exists():
            continue
        seen, patient = Counter[str](), ""
        with (
            path.open(encoding="utf-8", newline="") as rows,
            (folder / f"{type}.000.ndjson").open("w", encoding="utf-8") as out,
        ):
            for row in csv.DictReader(rows):
                if patient != (patient := row.get("PATIENT", "")):
                    seen.clear()
                seen[key := " ".join(row.get(c, "") for c in ("PATIENT", "ENCOUNTER", "CODE", "START", "DATE"))] += 1
                id = row.get("Id") or str(UUID(md5(f"{key} {seen[key]}".encode(), usedforsecurity=False).hexdigest()))
                if row.get("DELETED"):
                    deletions.append({"request": {"method": "DELETE", "url": f"{type}/{id}"}})
                    continue
                profile = f"http://hl7.org/fhir/us/core/StructureDefinition/us-core-{type.lower()}"
                head = {"resourceType": type, "id": id, "meta": {"lastUpdated": updated, "profile": [profile]}}
                out.write(_line(head | elements(row)))
        path.unlink()
    if deletions:
        bundle = {"resourceType": "Bundle", "meta": {"lastUpdated": updated}, "type": "transaction", "entry": deletions}
        (folder / "deleted.ndjson").write_text(_line(bundle), encoding="utf-8")


def _line(resource: Mapping[str, object]) -> str:
    return json.dumps(_filled(resource), separators=(",", ":")) + "\n"


def _filled(element: Mapping[str, object]) -> Element:
    return {name: value for name, value in element.items() if value}


def _concept(system: str, code: str, display: str) -> Element:
    return {"coding": [{"system": system, "code": code, "display": display}], "text": display}


def _whose(row: Row) -> Element:
    encounter = row.get("ENCOUNTER") and {"reference": f"Encounter/{row['ENCOUNTER']}"}
    return {"subject": {"reference": f"Patient/{row['PATIENT']}"}, "encounter": encounter}


def _period(row: Row) -> Element:
    return _filled({"start": row["START"], "end": row["STOP"]})


def _patient(row: Row) -> Element:
    ssn = {"type": _concept(f"{HL7}/v2-0203", "SS", "Social Security Number"), "value": row["SSN"]}
    home = {"line": [row["ADDRESS"]], "city": row["CITY"], "state": row["STATE"], "postalCode": row["ZIP"]}
    return {
        "identifier": [ssn],
        "name": [{"use": "official", "family": row["LAST"], "given": [row["FIRST"]]}],
        "gender": {"F": "female", "M": "male"}[row["GENDER"]],
        "birthDate": row["BIRTHDATE"],
        "deceasedDateTime": row["DEATHDATE"],
        "address": [_filled(home)],
    }


def _encounter(row: Row) -> Element:
    return _whose(row) | {
        "status": "finished",
        "class": {"system": f"{HL7}/v3-ActCode", "code": CLASSES.get(row["ENCOUNTERCLASS"], "AMB")},
        "type": [_concept(SNOMED, row["CODE"], row["DESCRIPTION"])],
        "period": _period(row),
        "participant": [{"individual": {"reference": f"Practitioner/{row['PROVIDER']}"}}],
        "serviceProvider": {"reference": f"Organization/{row['ORGANIZATION']}"},
    }


def _condition(row: Row) -> Element:
    return _whose(row) | {
        "verificationStatus": _concept(f"{HL7}/condition-ver-status", "confirmed", "Confirmed"),
        "code": _concept(SNOMED, row["CODE"], row["DESCRIPTION"]),
        "onsetDateTime": row["START"],
        "abatementDateTime": row["STOP"],
    }


def _observation(row: Row) -> Element:
    units, category = row["UNITS"], row["CATEGORY"]
    result: Element = {"valueCodeableConcept": {"text": row["VALUE"]}}
    if row["TYPE"] == "numeric":
        amount = {"value": float(row["VALUE"]), "unit": units, "system": "http://unitsofmeasure.org", "code": units}
        result = {"valueQuantity": amount}
    return _whose(row) | {
        "status": "final",
        "category": category and [_concept(f"{HL7}/observation-category", category, category)],
        "code": _concept(LOINC, row["CODE"], row["DESCRIPTION"]),
        "effectiveDateTime": row["DATE"],
        "issued": row["DATE"],
        **result,
    }


def _request(row: Row) -> Element:
    return _whose(row) | {
        "status": "stopped" if row["STOP"] else "active",
        "intent": "order",
        "medicationCodeableConcept": _concept(RXNORM, row["CODE"], row["DESCRIPTION"]),
        "authoredOn": row["START"],
        "dosageInstruction": [{"timing": {"repeat": {"boundsPeriod": _period(row)}}}],
    }


def _procedure(row: Row) -> Element:
    code = _concept(SNOMED, row["CODE"], row["DESCRIPTION"])
    return _whose(row) | {"status": "completed", "code": code, "performedPeriod": _period(row)}


_TYPES: dict[str, tuple[str, Callable[[Row], Element]]] = {
    "patients": ("Patient", _patient),
    "encounters": ("Encounter", _encounter),
    "conditions": ("Condition", _condition),
    "observations": ("Observation", _observation),
    "medications": ("MedicationRequest", _request),
    "procedures": ("Procedure", _procedure),
    "organizations": ("Organization", lambda row: {"name": row["NAME"]}),
}
