"""The six files. A column is optional if some Synthea release lacks it, or nothing here depends on it."""

from dataclasses import replace

from pipeline import Boolean, Code, Date, Integer, Number, Table, Text, Timestamp
from pipeline.model.privacy.masking import NUMBER
from pipeline.sources.ehr.fhir_rules import (
    EXACT_COPY,
    OF_FHIR,
    UNKNOWN_ENCOUNTER,
    UNKNOWN_MEDICATION,
    VOID,
    by_identifier,
    dated_by,
    repeated_resource,
)
from pipeline.sources.ehr.rules import DQ1, DQ2, DQ3, DQ4, DQ5, DQ6, LOOK_ALIKE, REPEATED_PATIENT
from pipeline.sqltext import literal


def _amount(name: str, header: str | None = None, *, identifying: bool = False) -> Number:
    """An unreadable cost is no reason to lose the clinical record around it."""
    return Number(name, header=header, optional=True, if_invalid="warn", identifying=identifying)


def _personal(name: str, header: str | None = None) -> Text:
    return Text(name, header=header, optional=True, identifying=True)


def _one_of(words: str) -> str:
    return f"(?i:{words.replace(' ', '|')})"


# An id of another form may be a medical record number.
UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# SNOMED CT and RxNorm, LOINC, ICD, and Synthea's three indices.
TERM = r"[0-9]{3,18}|[A-Z]{0,2}[0-9]{1,6}-[0-9]|[A-Z][0-9]{2,4}(\.[0-9A-Z]{1,4})?|QALY|DALY|QOLS"
_ATOM = r"[kdcmunpf]?(g|L|l|m|mol|U|IU|eq|Eq|s)|min|h|d|wk|mo|a|Cel|pH|10\*[0-9]+|m2|mm\[Hg\]|m?\[(IU|pH|HPF|LPF)\]|%"
UCUM = rf"/?({_ATOM}|\{{(score|count|nominal|presence|#|INR|SG|T-score)\}})(/({_ATOM}|\{{1\.73_m2\}}))*|n/a"
# LOINC codes whose result is an address, a town, a postcode, a name, a birth date, an SSN, a record or insurance
# number, a phone number or an e-mail address; and those whose result is an age.
_PERSONAL = "56799-0 68997-6 45401-7 54125-0 45392-8 45394-4 21112-8 45396-9 45397-7 46106-1 42077-8 65651-2 76458-9"
_AGES = "30525-0 29553-5 21612-7 63932-8"
_ASKED = "lower(replace(concat_ws(' ', code, description), '_', ' '))"
# A local code says nothing, so a postcode is also known by its look: a long whole number without a unit.
ABOUT_THE_PERSON = rf"""code IN {literal(_PERSONAL.split())}
    OR regexp_matches({_ASKED}, '\b(address|zip ?(code)?|post(al)? ?code|city|town|village|county|(tele)?phone|e-?mail'
        '|(first|last|full|maiden|patient) name|ssn|mrn|record number|birth ?date|date of birth|latitude|longitude)\b')
    OR (regexp_full_match(value, '0[0-9]+|[0-9]{{4,}}(\.0)?') AND coalesce(units, 'n/a') IN ('n/a', '{{nominal}}'))
    OR (try_cast(value AS DOUBLE) > 89 AND (code IN {literal(_AGES.split())} OR lower(units) IN ('a', 'yr', 'years')
        OR (regexp_matches({_ASKED}, '\bage\b') AND units IS NULL)))"""

PATIENT = Code("patient_id", header="PATIENT", safe=UUID, deidentify="person")
ENCOUNTER = Code("encounter_id", header="ENCOUNTER", optional=True, safe=UUID)
SYSTEM = Text(
    "code_system",
    header="SYSTEM",
    optional=True,
    safe=r"(?i:SNOMED(-CT)?|LOINC|ICD-?[0-9]+(-?CM)?|CDT|http://(snomed\.info|loinc\.org|hl7\.org|www\.ada\.org)\S*)",
)
CODE = Code("code", header="CODE", safe=TERM)
DESCRIPTION = Text("description", header="DESCRIPTION", optional=True)
REASON = [
    Code("reason_code", header="REASONCODE", optional=True, safe=TERM),
    Text("reason_description", header="REASONDESCRIPTION", optional=True),
]
RESOURCE = Code("resource_id", optional="unreported", safe=UUID, about="Its id in FHIR.")
STATUS = Text(
    "status",
    optional="unreported",
    safe=_one_of(
        "active amended arrived cancelled completed confirmed corrected differential draft entered-in-error final "
        "finished in-progress not-done on-hold onleave planned preliminary preparation provisional refuted registered "
        "stopped triaged unconfirmed unknown"
    ),
    about="As FHIR gives it. For a condition, whether it is verified.",
)

CODINGS = Text("codings", optional="unreported", about="In FHIR, where it has several: each as system|code.")
IDENTIFIERS = Text("identifiers", optional="unreported", identifying=True, about="In FHIR, for references by one.")
OF_A_PATIENT = [Text("patient_identifier", optional="unreported", publish=False, identifying=True)]
OF_A_VISIT = [*OF_A_PATIENT, Text("encounter_identifier", optional="unreported", publish=False, identifying=True)]
IN_A_VISIT = [by_identifier("patient"), by_identifier("encounter"), UNKNOWN_ENCOUNTER]

patients = Table(
    "patients",
    about="One row per patient.",
    key=["patient_id"],
    columns=[
        Code("patient_id", header="Id", required=True, safe=UUID, deidentify="person"),
        Date("birth_date", header="BIRTHDATE", identifying=True, years=(1000, 9999)),  # DQ4 judges the year.
        Date("death_date", header="DEATHDATE", identifying=True, deidentify="shift"),
        _personal("ssn"),
        _personal("drivers_license", "DRIVERS"),
        _personal("passport"),
        _personal("prefix"),
        Text("first_name", header="FIRST", identifying=True),
        _personal("middle_name", "MIDDLE"),
        Text("last_name", header="LAST", identifying=True),
        _personal("suffix"),
        _personal("maiden_name", "MAIDEN"),
        Text("marital_status", header="MARITAL", optional=True, safe="[A-Z]"),
        Text("race", optional=True, safe=_one_of("white black asian native hawaiian other")),
        Text("ethnicity", optional=True, safe=_one_of("hispanic nonhispanic")),
        Text("gender", optional=True, safe=_one_of("m f o u male female other unknown")),
        _personal("birthplace"),
        _personal("address"),
        _personal("city"),
        Text("state", optional=True, safe="[A-Z]{2}"),
        _personal("county"),
        _personal("fips"),
        _personal("zip"),
        _amount("latitude", "LAT", identifying=True),
        _amount("longitude", "LON", identifying=True),
        _amount("healthcare_expenses"),
        _amount("healthcare_coverage"),
        _amount("income"),
        Boolean("deceased", optional="unreported", about="In FHIR, a patient may be dead without a date."),
        IDENTIFIERS,
        Code(
            "replaced_by", optional="unreported", safe=UUID, deidentify="omit", about="The sender's surviving record."
        ),
        Text("replaces", optional="unreported", deidentify="omit", about="The records that the sender merged into it."),
    ],
    rules=[DQ4, REPEATED_PATIENT, DQ6, LOOK_ALIKE],
    measures={},
)

encounters = Table(
    "encounters",
    about="One row per visit or stay.",
    key=["patient_id", "encounter_id"],
    sender="organization_id",
    sender_names="SELECT organization_id, min(name) FROM silver.organizations GROUP BY organization_id",
    columns=[
        Code("encounter_id", header="Id", required=True, safe=UUID),
        Timestamp("started_at", header="START", aliases=["DATE"]),
        Timestamp("ended_at", header="STOP", optional=True),
        PATIENT,
        Text("organization_id", header="ORGANIZATION", optional=True),
        Text("provider_id", header="PROVIDER", optional=True),
        Text("payer_id", header="PAYER", optional=True),
        Text(
            "encounter_class",
            header="ENCOUNTERCLASS",
            optional=True,
            safe=_one_of("ambulatory emergency inpatient outpatient wellness urgentcare home hospice snf virtual"),
        ),
        CODE,
        DESCRIPTION,
        _amount("base_encounter_cost"),
        _amount("total_claim_cost"),
        _amount("payer_coverage"),
        *REASON,
        STATUS,
        IDENTIFIERS,
        *OF_A_PATIENT,
    ],
    rules=[VOID, by_identifier("patient"), DQ2, DQ5, DQ1],
    measures={},
)

conditions = Table(
    "conditions",
    about="One row per diagnosis or finding.",
    merge_by=["patient_id", "encounter_id", "code", "start_date"],
    columns=[
        Date("start_date", header="START"),
        Date("end_date", header="STOP", optional=True),
        PATIENT,
        ENCOUNTER,
        SYSTEM,
        CODE,
        DESCRIPTION,
        Code("icd10_code", optional="unreported", safe=TERM, about="In FHIR, whichever coding `code` is from."),
        RESOURCE,
        STATUS,
        CODINGS,
        Text(
            "clinical_status",
            optional="unreported",
            safe=_one_of("active recurrence relapse inactive remission resolved unknown"),
        ),
        Number("onset_age", optional="unreported", if_invalid="warn", deidentify="age", about="In FHIR, in years."),
        Number("end_age", optional="unreported", if_invalid="warn", deidentify="age", about="In FHIR, in years."),
        Boolean("ends_in_words", optional="unreported", about="In FHIR, a text says that it ended, and no date."),
        *OF_A_VISIT,
    ],
    measures={},
    rules=[VOID, *IN_A_VISIT, DQ2, repeated_resource()],
)

observations = Table(
    "observations",
    about="One row per measurement or answer. Rows may repeat exactly, and may have no encounter.",
    merge_by=["patient_id", "encounter_id", "code", "observed_at"],
    columns=[
        Timestamp("observed_at", header="DATE"),
        PATIENT,
        ENCOUNTER,
        Text(
            "category",
            optional=True,
            safe=_one_of("exam imaging laboratory procedure social-history survey therapy vital-signs"),
        ),
        CODE,
        DESCRIPTION,
        Text(
            "value",
            header="VALUE",
            safe=NUMBER,
            identifying_where=ABOUT_THE_PERSON,
            about="The result, which may be text.",
        ),
        Number(
            "value_number",
            header="VALUE",
            if_invalid="ignore",
            comparator="value_comparator",
            unit="%",
            about="The result where it is a number, or the bound of one such as >14.0.",
        ),
        Text("units", header="UNITS", safe=UCUM),
        Text("value_type", header="TYPE", optional=True, safe="numeric|text"),
        RESOURCE,
        Integer("component", optional="unreported", about="Its place among the resource's components, or 0."),
        STATUS,
        CODINGS,
        *OF_A_VISIT,
    ],
    rules=[VOID, *IN_A_VISIT, DQ2, *DQ3, repeated_resource("component")],
    measures={"value_number": ["code"]},
    measure_names="description",
)

medications = Table(
    "medications",
    about="One row per prescription.",
    merge_by=["patient_id", "encounter_id", "code", "started_at"],
    columns=[
        Timestamp("started_at", header="START"),
        Timestamp("ended_at", header="STOP"),
        PATIENT,
        Text("payer_id", header="PAYER", optional=True),
        ENCOUNTER,
        CODE,
        DESCRIPTION,
        _amount("base_cost"),
        _amount("payer_coverage"),
        Integer("dispenses", optional=True, if_invalid="warn"),
        _amount("total_cost", "TOTALCOST"),
        *REASON,
        RESOURCE,
        STATUS,
        Code(
            "medication_id",
            header="medication",
            optional="unreported",
            safe=UUID,
            about="The Medication that it refers to.",
        ),
        Text("intent", optional="unreported", safe=_one_of(r"proposal plan option (\w+-)?order")),
        Boolean("do_not_perform", optional="unreported", about="The request is not to give the drug."),
        *OF_A_VISIT,
    ],
    rules=[VOID, *IN_A_VISIT, DQ2, UNKNOWN_MEDICATION, repeated_resource()],
    measures={},
)

procedures = Table(
    "procedures",
    about="One row per procedure.",
    merge_by=["patient_id", "encounter_id", "code", "started_at"],
    columns=[
        Timestamp("started_at", header="START", aliases=["DATE"]),
        Timestamp("ended_at", header="STOP", optional=True),
        PATIENT,
        ENCOUNTER,
        SYSTEM,
        CODE,
        DESCRIPTION,
        _amount("base_cost"),
        *REASON,
        RESOURCE,
        STATUS,
        *OF_A_VISIT,
    ],
    rules=[VOID, *IN_A_VISIT, DQ2, repeated_resource()],
    measures={},
)

medication_codes = Table(
    "medication_codes",
    about="FHIR's Medication resources, which requests refer to. A CSV export has none.",
    optional=True,
    merge_by=["resource_id"],
    columns=[RESOURCE, CODE, DESCRIPTION],
    rules=[repeated_resource()],
)

organizations = Table(
    "organizations",
    about="The names of the organisations at which encounters took place.",
    optional=True,
    merge_by=["organization_id"],
    columns=[
        Code("organization_id", header="Id", required=True, safe=UUID),
        Text("name", optional=True, safe=True, deidentify="omit"),
    ],
    hold_above=1,  # They only label senders.
)

IN_EVERY_TABLE = [
    Timestamp("last_updated", optional="unreported", day=False, about="FHIR's meta.lastUpdated."),
    Boolean("deleted", optional="unreported", publish=False, about="Marks the deletion of a record."),
    Text("wrong_type", optional="unreported", publish=False, safe=r"([a-z][A-Za-z]+(\.|, )?)+"),
    Text("partial_date", optional="unreported", publish=False, identifying=True),
    Text("dated_by", optional="unreported", publish=False, safe="nothing|issued|assertedDate|onsetAge"),
    Boolean("is_copy", optional="unreported", publish=False),
]


def _with_fhir(table: Table, date: str = "") -> Table:
    """Adds the columns and rules that FHIR needs to a table. `date` is the column that says when it happened."""
    excluding, others = ([r for r in table.rules if (r is VOID) == is_void] for is_void in (True, False))
    rules = [EXACT_COPY, *excluding, *(dated_by(table.column(date)) if date else ()), *others, *OF_FHIR]
    declared = [column for column in table.columns if column.name not in table.days.values()]
    return replace(table, columns=[*declared, *IN_EVERY_TABLE], rules=rules, deleted="deleted")


TABLES = [
    _with_fhir(patients, "birth_date"),
    _with_fhir(encounters, "started_at"),
    _with_fhir(conditions, "start_date"),
    _with_fhir(observations, "observed_at"),
    _with_fhir(medications, "started_at"),
    _with_fhir(procedures, "started_at"),
    _with_fhir(medication_codes),
    _with_fhir(organizations),
]
