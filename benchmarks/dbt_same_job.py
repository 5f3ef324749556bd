"""The second dbt peer does our job: DQ1 to DQ6 as stored tests, a reason on each held row, and the care-gap list."""

from pathlib import Path

import dbt_project
from bare_duckdb import TYPES

from pipeline.model.settings.resolving import configure
from pipeline.sources.ehr import source
from pipeline.sqltext import literal

REASONS = {
    "DQ1": "The encounter was delivered more than once",
    "DQ2": "The patient id is blank or not among the delivered patients",
    "DQ3": "The A1c is not a number in the believable range",
    "DQ4": "The birth date is in the future, or gives an impossible age",
    "DQ5": "The encounter ends before it starts",
}
JUDGES = {
    "DQ1": ["encounters"],
    "DQ2": [table for table in TYPES if table != "patients"],
    "DQ3": ["observations"],
    "DQ4": ["patients"],
    "DQ5": ["encounters"],
}
SAME_PERSON = """SELECT one.Id AS patient_id, other.Id AS other_patient_id, one.SSN = other.SSN AS same_ssn
    FROM {{ ref('kept_patients') }} one JOIN {{ ref('kept_patients') }} other
    ON lower(one.FIRST) = lower(other.FIRST) AND lower(one.LAST) = lower(other.LAST)
        AND one.BIRTHDATE = other.BIRTHDATE AND one.Id < other.Id"""
CARE_GAPS = """WITH diabetic AS (
        SELECT PATIENT, min(START) AS first_diagnosis_date FROM {{ ref('kept_conditions') }}
        WHERE CODE IN DIABETES AND START <= AS_OF AND coalesce(STOP > AS_OF, true) GROUP BY ALL
    ), a1c AS (
        SELECT PATIENT, max(DATE)::DATE AS last_a1c_date, arg_max(number, DATE) AS last_a1c_value
        FROM {{ ref('kept_observations') }} WHERE CODE = '4548-4' AND DATE::DATE <= AS_OF GROUP BY ALL
    ), drugs AS (
        SELECT PATIENT, count(DISTINCT CODE) AS drugs FROM {{ ref('kept_medications') }}
        WHERE START::DATE <= AS_OF AND coalesce(STOP::DATE > AS_OF, true) GROUP BY ALL
    ), seen AS (
        SELECT PATIENT, max(START)::DATE AS last_encounter_date FROM {{ ref('kept_encounters') }}
        WHERE START::DATE <= AS_OF GROUP BY ALL
    )
    SELECT Id AS patient_id, date_sub('year', BIRTHDATE, AS_OF) AS age, first_diagnosis_date, last_a1c_date,
           last_a1c_value, coalesce(AS_OF - last_a1c_date > GAP_DAYS, true) AS gap_flag,
           coalesce(drugs, 0) AS active_medication_count, last_encounter_date,
           Id IN (SELECT unnest([patient_id, other_patient_id]) FROM {{ ref('identity_review') }}) AS in_review
    FROM diabetic JOIN {{ ref('kept_patients') }} ON Id = PATIENT LEFT JOIN a1c USING (PATIENT)
    LEFT JOIN drugs USING (PATIENT) LEFT JOIN seen USING (PATIENT) WHERE coalesce(DEATHDATE > AS_OF, true)"""
STORED = "{{ config(store_failures=true, severity='warn') }}"


def write_project(folder: Path, export: Path, as_of: object) -> list[object]:
    """The lighter peer's project, and more. A rule's test reads the held rows, so no table is judged a third time."""
    arguments = dbt_project.write_project(folder, export, as_of)
    models, tests, parameters = folder / "models", folder / "tests", configure(source, folder, {}, {})[1].parameters
    tests.mkdir()
    for table in TYPES:
        held = f"FROM {{{{ ref('judged_{table}') }}}} WHERE rule IS NOT NULL"
        (models / f"quarantine_{table}.sql").write_text(f"SELECT *, {literal(REASONS)}[rule] AS reason {held}")
    for rule, table in ((rule, table) for rule, tables in JUDGES.items() for table in tables):
        held = f"FROM {{{{ ref('quarantine_{table}') }}}} WHERE rule = '{rule}'"
        (tests / f"{rule}_{table}.sql").write_text(f"{STORED} SELECT * {held}")
    (models / "identity_review.sql").write_text(SAME_PERSON)
    (tests / "DQ6_patients.sql").write_text(f"{STORED} SELECT * FROM {{{{ ref('identity_review') }}}}")
    care_gaps = CARE_GAPS.replace("AS_OF", f"DATE '{as_of}'").replace("GAP_DAYS", str(parameters["gap_days"]))
    (models / "care_gap_a1c.sql").write_text(care_gaps.replace("DIABETES", literal(parameters["diabetes_codes"])))
    return arguments
