from typing import Any

from pipeline import Code, Date, Number, Quarantine, References, Table, Text, Unique, Warn

NA = ["NA"]
CURATED = "validate_curated"


def _listed(name: str, code_list: str, **options: Any) -> Text:
    """Standardised by a code list in the settings. Anything else becomes null, with a warning."""
    options.setdefault("optional", True)
    options.setdefault("if_invalid", "warn")
    return Text(name, parse=f"hp_lookup(raw.{name}, {code_list})", missing=NA, safe=True, **options)


PATIENT = [
    Code("patient_id", upper=True, missing=NA, identifying=True, deidentify="person"),
    Text(
        "patient_sk", sql="left(sha256(patient_id), 32)", deidentify="pseudonym", about="A join key, not anonymisation."
    ),
]
MISSING_PATIENT = Quarantine(
    "missing_patient_id", "patient_id IS NULL", says="The patient id is missing", cause="It was not entered"
)
UNKNOWN_PATIENT = References(
    "unknown_patient",
    "patient_id",
    to="patients",
    allow_blank=True,
    stage=CURATED,
    says="The patient is not in dim_patient",
    cause="The files were extracted at different times, or with different filters",
)


def _invalid_date(column: str) -> Quarantine:
    says = f"{column} is missing or not a date"
    return Quarantine(f"invalid_{column}", f"{column} IS NULL", says=says, cause="It was skipped or mistyped")


patients = Table(
    "patients",
    kept_as="warehouse.dim_patient",
    stage="transform_patients",
    about="One row per patient.",
    key=["patient_id"],
    columns=[
        *PATIENT,
        _listed("sex", "hp_spellings($sexes)"),
        Date("dob", optional=True, if_invalid="warn", identifying=True),
        _listed("region", "hp_as_is($regions)"),
    ],
    also_unique=[["patient_sk"]],
    rules=[
        MISSING_PATIENT,
        Unique(
            "duplicate_patient",
            ["patient_id"],
            prefer="(sex IS NULL)::INTEGER + (dob IS NULL)::INTEGER + (region IS NULL)::INTEGER,"
            " dob IS NULL, sex IS NULL, region IS NULL",
            says="Another row for this patient is more complete, or as complete and earlier",
            cause="The extract has a row for each registration",
        ),
    ],
)

visits = Table(
    "visits",
    kept_as="warehouse.fact_visit",
    stage="transform_visits",
    about="One row per visit.",
    sender="clinic_code",
    columns=[
        *PATIENT,
        Date("visit_date", if_invalid="ignore"),
        _listed("clinic_code", "hp_as_is($clinic_codes)"),
        _listed("visit_type", "hp_spellings($visit_types)"),
    ],
    rules=[MISSING_PATIENT, _invalid_date("visit_date"), UNKNOWN_PATIENT],
)

labs = Table(
    "labs",
    kept_as="warehouse.fact_lab",
    stage="transform_labs",
    about="One row per result.",
    measures={"value": ["test", "unit"]},
    columns=[
        *PATIENT,
        Date("sample_date", if_invalid="ignore"),
        _listed("test", "hp_spellings($tests)", optional=False, if_invalid="ignore"),
        Number("value", if_invalid="ignore", comparator="value_comparator"),
        _listed("unit", "hp_as_is(map_keys($units))", if_invalid="ignore"),
    ],
    rules=[
        MISSING_PATIENT,
        _invalid_date("sample_date"),
        Quarantine("unknown_test", "test IS NULL", says="The test is not a known one", cause="A new or renamed test"),
        Quarantine(
            "wrong_unit",
            "test IS NOT NULL AND $units[unit] IS DISTINCT FROM test",
            column="unit",
            says="The unit is blank, or not one that this test is measured in",
            cause="The lab changed its units, or the columns were shifted",
        ),
        Quarantine(
            "invalid_value",
            "value IS NULL",
            says="The value is missing or not a number",
            cause="A comment in the result field",
        ),
        UNKNOWN_PATIENT,
        Quarantine(
            "hba1c_out_of_range",
            """test = 'hba1c' AND CASE unit
                WHEN 'mmol/mol' THEN value NOT BETWEEN $hba1c_mmol_min AND $hba1c_mmol_max
                WHEN '%' THEN value NOT BETWEEN $hba1c_percent_min AND $hba1c_percent_max END""",
            column="value",
            stage=CURATED,
            says="The HbA1c is outside the believable range for its unit",
            cause="A result in mmol/mol labelled as percent, or the reverse",
        ),
        Warn(
            "negative_value",
            "test IN ('creatinine', 'egfr') AND value < 0",
            column="value",
            stage=CURATED,
            says="The creatinine or eGFR is negative",
            cause="A placeholder such as -1 for a failed test",
        ),
    ],
)
