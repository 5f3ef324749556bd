"""Which elements of each resource are read, and the column that each one fills."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

Shape: TypeAlias = "str | list[Shape] | dict[str, Shape]"
"""JSON's own name for the type of an element; a list of one shape; or an object's elements."""

TEXT, NUMBER, BOOLEAN = "VARCHAR", "DOUBLE", "BOOLEAN"
DELETION = "healthpipe:deleted"
"""The element that marks a resource which stands for a Bundle's DELETE entry."""


def _texts(names: str) -> dict[str, Shape]:
    return dict.fromkeys(names.split(), TEXT)


CODING = _texts("system code display")
CONCEPT: Shape = {"coding": [CODING], "text": TEXT}
CODES: Shape = {"coding": [_texts("system code")]}
REFERENCE, PERIOD = _texts("reference"), _texts("start end")
LINK: Shape = {"reference": TEXT, "identifier": _texts("system value")}
AMOUNT: Shape = {"value": NUMBER, **_texts("comparator unit system code")}
BOUND: Shape = {"value": NUMBER, "unit": TEXT}
AGES: Shape = {"low": AMOUNT, "high": AMOUNT}
RESULT: dict[str, Shape] = {
    "code": CONCEPT,
    "valueQuantity": AMOUNT,
    "valueCodeableConcept": CONCEPT,
    "valueInteger": NUMBER,
    "valueBoolean": BOOLEAN,
    "valueRange": {"low": BOUND, "high": BOUND},
    "valueRatio": {"numerator": BOUND, "denominator": BOUND},
    "valueSampledData": _texts("data"),
    "valuePeriod": PERIOD,
    **_texts("valueString valueTime valueDateTime"),
}
EVENT: dict[str, Shape] = {"subject": LINK, "encounter": LINK, "status": TEXT}
OF_A_PATIENT = {
    "patient": "coalesce(referred_to(r.subject, 'Patient'), identifier_in(r.subject, 'Patient'))",
    "patient_identifier": "identifier_in(r.subject, 'Patient')",
    "status": "r.status",
}
OF_AN_EVENT = {
    **OF_A_PATIENT,
    "encounter": "referred_to(r.encounter, 'Encounter')",
    "encounter_identifier": "identifier_in(r.encounter, 'Encounter')",
}
REASON = {
    "reasoncode": "coding_in(r.reasonCode[1], snomed(), icd10()).code",
    "reasondescription": "label_of(r.reasonCode[1], coding_in(r.reasonCode[1], snomed(), icd10()))",
}
CODED = {"system": "coding.system", "code": "coding.code"}


@dataclass(frozen=True)
class Mapped:
    table: str
    elements: Mapping[str, Shape]
    columns: Mapping[str, str]
    """SQL over the resource `r`, by raw column."""
    dates: Mapping[str, str]
    """Likewise, for those that may be partial. The first says when it happened."""
    chosen: Sequence[str]
    """Select lists that give that SQL further names. Each sees those before it."""
    id_column: str = "resource_id"
    is_usual: str = "false"
    """The nested elements that matter were read, and so have the right types."""
    sheet: str = ""
    """What tells apart the rows of one resource."""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """By element, SQL for a date that serves where the first is absent."""

    @property
    def shape(self) -> dict[str, Shape]:
        return {"id": TEXT, "meta": _texts("lastUpdated"), DELETION: BOOLEAN, **self.elements}


def _identifier(type: str, system: str = "") -> str:
    is_it = f"'{type}' IN list_transform(id.type.coding, lambda coding: coding.code) OR id.system IN ('{system}')"
    return f"list_filter(r.identifier, lambda id: {is_it})[1].value"


PATIENT = Mapped(
    "patients",
    {
        "name": [{"given": [TEXT], "prefix": [TEXT], "suffix": [TEXT], **_texts("use family text")}],
        "link": [{"other": LINK, "type": TEXT}],
        "identifier": [{"type": CODES, **_texts("system value")}],
        "address": [
            {
                "line": [TEXT],
                "extension": [{"extension": [{"url": TEXT, "valueDecimal": NUMBER}]}],
                **_texts("use city district state postalCode"),
            }
        ],
        "extension": [
            {"url": TEXT, "extension": [{"valueCoding": _texts("code")}], "valueAddress": _texts("city state country")}
        ],
        "maritalStatus": CODES,
        "deceasedBoolean": BOOLEAN,
        **_texts("birthDate deceasedDateTime gender"),
    },
    {
        "deceased": "if(r.deceasedDateTime IS NULL, r.deceasedBoolean, 'true')",
        "ssn": _identifier("SS", "http://hl7.org/fhir/sid/us-ssn', 'urn:oid:2.16.840.1.113883.4.1"),
        "drivers": _identifier("DL"),
        "passport": _identifier("PPN"),
        "prefix": "joined(called.prefix, ' ')",
        "first": "given[1]",
        "middle": "joined(given[2:], ' ')",
        "last": "coalesce(called.family, words[-1])",
        "suffix": "joined(called.suffix, ' ')",
        "maiden": "list_filter(r.name, lambda name: name.use = 'maiden')[1].family",
        "marital": "r.maritalStatus.coding[1].code",
        "race": "race_of(extended(r.extension, 'us-core-race').extension)",
        "ethnicity": "ethnicity_of(extended(r.extension, 'us-core-ethnicity').extension)",
        "gender": "CASE r.gender WHEN 'male' THEN 'M' WHEN 'female' THEN 'F' ELSE r.gender END",
        "birthplace": "joined([born.city, born.state, born.country], ' ')",
        "address": "joined(home.line, ', ')",
        "city": "home.city",
        "state": "home.state",
        "county": "home.district",
        "zip": "home.postalCode",
        "lat": "extended(located, 'latitude').valueDecimal",
        "lon": "extended(located, 'longitude').valueDecimal",
        "identifiers": "identifiers_of(r.identifier)",
        "replaced_by": "linked(r.link, 'replaced-by')[1]",
        "replaces": "joined(linked(r.link, 'replaces'), ' ')",
    },
    {"birthdate": "r.birthDate", "deathdate": "r.deceasedDateTime"},
    [
        "in_use(r.name, 'official') AS called, in_use(r.address, 'home') AS home",
        "CASE WHEN called.family IS NULL AND called.given IS NULL THEN words_of_name(called.text) END AS words",
        "coalesce(list_filter(called.given, lambda each: each IS NOT NULL), words[:-2]) AS given",
        "flatten(list_transform(home.extension, lambda each: each.extension)) AS located",
        "extended(r.extension, 'patient-birthPlace').valueAddress AS born",
    ],
    id_column="id",
)

ENCOUNTER = Mapped(
    "encounters",
    {
        "subject": LINK,
        "identifier": [_texts("system value")],
        "status": TEXT,
        "class": _texts("code"),
        "type": [CONCEPT],
        "period": PERIOD,
        "reasonCode": [CONCEPT],
        "serviceProvider": REFERENCE,
        "participant": [{"individual": REFERENCE}],
    },
    {
        **OF_A_PATIENT,
        "identifiers": "identifiers_of(r.identifier)",
        "organization": "id_in(r.serviceProvider.reference, 'Organization')",
        "provider": "id_in(r.participant[1].individual.reference, 'Practitioner')",
        "encounterclass": "class_of(r.class.code)",
        "code": "coding.code",
        "description": "label_of(r.type[1], coding)",
        **REASON,
    },
    {"start": "r.period.start", "stop": "r.period.end"},
    ["coding_in(r.type[1], snomed(), snomed()) AS coding"],
    is_usual="r.type[1].coding[1].code IS NOT NULL",
    id_column="id",
)

CONDITION = Mapped(
    "conditions",
    {
        "subject": LINK,
        "encounter": LINK,
        "clinicalStatus": CODES,
        "onsetAge": AMOUNT,
        "abatementAge": AMOUNT,
        "onsetRange": AGES,
        "abatementRange": AGES,
        "extension": [_texts("url valueDateTime")],
        "code": CONCEPT,
        "verificationStatus": CODES,
        "onsetPeriod": PERIOD,
        "abatementPeriod": PERIOD,
        **_texts("onsetDateTime onsetString recordedDate abatementDateTime abatementString"),
    },
    {
        **OF_AN_EVENT,
        **CODED,
        "status": "coding_in(r.verificationStatus, verification(), verification()).code",
        "description": "label_of(r.code, coding)",
        "icd10_code": "list_filter(r.code.coding, lambda each: is_icd10(each.system))[1].code",
        "codings": "codings_of(r.code)",
        "clinical_status": "coding_in(r.clinicalStatus, clinical(), clinical()).code",
        "onset_age": "round(years_of(coalesce(r.onsetAge, r.onsetRange.low, r.onsetRange.high)), 2)::VARCHAR",
        "end_age": "round(years_of(coalesce(r.abatementAge, r.abatementRange.high, r.abatementRange.low)), 2)::VARCHAR",
        "ends_in_words": "if(r.abatementString IS NOT NULL AND date_in(r.abatementString) IS NULL, 'true', NULL)",
    },
    {
        "start": "coalesce(r.onsetDateTime, r.onsetPeriod.start, date_in(r.onsetString), r.recordedDate)",
        "stop": """coalesce(
            r.abatementDateTime, r.abatementPeriod.end, r.abatementPeriod.start, date_in(r.abatementString)
        )""",
    },
    ["coding_in(r.code, snomed(), icd10()) AS coding"],
    stand_ins={"assertedDate": "extended(r.extension, '/condition-assertedDate').valueDateTime"},
)

OBSERVATION = Mapped(
    "observations",
    {
        **EVENT,
        **RESULT,
        "category": [CODES],
        "component": [RESULT],
        "effectivePeriod": PERIOD,
        "effectiveTiming": {"event": [TEXT]},
        **_texts("effectiveDateTime effectiveInstant issued"),
    },
    {
        **OF_AN_EVENT,
        "category": "category_of(r.category)",
        "code": "item.coding.code",
        "description": "item.description",
        "value": "item.value",
        "units": "item.units",
        "type": "item.type",
        "component": "item.number::VARCHAR",
        "codings": "item.codings",
    },
    {
        "date": """coalesce(r.effectiveDateTime, r.effectiveInstant, r.effectivePeriod.start, r.effectivePeriod.end,
                            r.effectiveTiming.event[1])"""
    },
    [
        """unnest(list_filter(
            list_prepend(result_in(r, 0), list_transform(r.component, lambda each, number: result_in(each, number))),
            lambda each: each.number > 0 OR each.value IS NOT NULL OR coalesce(len(r.component), 0) = 0
        )) AS item"""
    ],
    is_usual="""r.code.coding[1].code IS NOT NULL AND r.component IS NULL AND coalesce(
        try_cast(r.valueQuantity.value AS DOUBLE) IS NOT NULL OR r.valueCodeableConcept.text <> '', false
    )""",
    sheet="'component ' || nullif(item.number, 0)",
    stand_ins={"issued": "r.issued"},
)

MEDICATION_REQUEST = Mapped(
    "medications",
    {
        **EVENT,
        "medicationCodeableConcept": CONCEPT,
        "medicationReference": _texts("reference display"),
        "contained": [{"id": TEXT, "code": CONCEPT}],
        "dispenseRequest": {"validityPeriod": PERIOD},
        "dosageInstruction": [{"timing": {"repeat": {"boundsPeriod": PERIOD}}}],
        "reasonCode": [CONCEPT],
        "doNotPerform": BOOLEAN,
        **_texts("authoredOn intent"),
    },
    {
        **OF_AN_EVENT,
        "code": "coding.code",
        "description": "coalesce(label_of(drug, coding), r.medicationReference.display)",
        "intent": "r.intent",
        "do_not_perform": "r.doNotPerform",
        "medication": "if(drug IS NULL, id_in(r.medicationReference.reference, 'Medication'), NULL)",
        **REASON,
    },
    {"start": "coalesce(r.authoredOn, taken.start, r.dispenseRequest.validityPeriod.start)", "stop": "taken.end"},
    [
        "list_filter(r.contained, lambda each: '#' || each.id = r.medicationReference.reference)[1] AS own",
        "coalesce(r.medicationCodeableConcept, own.code) AS drug",
        "coding_in(drug, rxnorm(), snomed()) AS coding, r.dosageInstruction[-1].timing.repeat.boundsPeriod AS taken",
    ],
    is_usual="r.medicationCodeableConcept.coding[1].code IS NOT NULL",
)

PROCEDURE = Mapped(
    "procedures",
    {**EVENT, "code": CONCEPT, "reasonCode": [CONCEPT], "performedDateTime": TEXT, "performedPeriod": PERIOD},
    {**OF_AN_EVENT, **CODED, "description": "label_of(r.code, coding)", **REASON},
    {"start": "coalesce(r.performedDateTime, r.performedPeriod.start)", "stop": "r.performedPeriod.end"},
    ["coding_in(r.code, snomed(), snomed()) AS coding"],
    is_usual="r.code.coding[1].code IS NOT NULL",
)

MEDICATION = Mapped(
    "medication_codes",
    {"code": CONCEPT},
    {"code": "coding.code", "description": "label_of(r.code, coding)"},
    {},
    ["coding_in(r.code, rxnorm(), snomed()) AS coding"],
)

ORGANIZATION = Mapped("organizations", {"name": TEXT}, {"name": "r.name"}, {}, [], id_column="id")

MAPPED = {
    "Patient": PATIENT,
    "Encounter": ENCOUNTER,
    "Condition": CONDITION,
    "Observation": OBSERVATION,
    "MedicationRequest": MEDICATION_REQUEST,
    "Procedure": PROCEDURE,
    "Medication": MEDICATION,
    "Organization": ORGANIZATION,
}


def as_text(shape: Shape) -> Shape:
    """The same shape with every value left as text, for the engine to type."""
    if isinstance(shape, dict):
        return {name: as_text(each) for name, each in shape.items()}
    return [as_text(shape[0])] if isinstance(shape, list) else TEXT


def misfits(found: object, shape: Shape, path: str = "") -> Iterator[str]:
    """The elements whose type is not FHIR's. `found` is what DuckDB's json_structure makes of a resource."""
    if isinstance(found, dict) and isinstance(shape, dict):
        for name in (name for name in shape if name in found):
            yield from misfits(found[name], shape[name], f"{path}.{name}".lstrip("."))
    elif isinstance(found, list) and isinstance(shape, list):
        # Resources of any type may be contained, and their elements of one name differ.
        yield from misfits(found[0], shape[0], path) if path != "contained" else ()
    elif found not in ("NULL", shape) and not (shape == NUMBER and found in ("BIGINT", "UBIGINT", "HUGEINT")):
        yield path
