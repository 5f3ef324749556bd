from pipeline import Correct, Exclude, LookAlike, Quarantine, References, SamePerson, Unique, Warn

DQ1 = Unique(
    "DQ1",
    ["patient_id", "encounter_id"],
    keep="first",
    says="The encounter was delivered more than once",
    cause="A message was sent again",
    fix="The first copy is kept, so nothing is missing; if the count grows, tell the sender's interface team",
)

DQ2 = References(
    "DQ2",
    "patient_id",
    to="patients",
    among="delivered",
    says="The patient id is blank or not among the delivered patients",
    cause="An id that the sender could not resolve, or a patients file cut from a different extract",
    fix="Send the ids to the sender, and ask for an export whose patients file covers them",
)

_IS_A1C = "code IN $a1c_codes"
_IN_MMOL = "coalesce(contains(replace(lower(raw.units), ' ', ''), 'mmol/mol'), false)"


def _a1c_correction(when: str, percent: str, says: str) -> Correct:
    value = f"round({percent}, 1)"
    return Correct(
        "DQ3",
        f"{_IS_A1C} AND {when}",
        set={"value": f"concat(value_comparator, {value})", "value_number": value, "units": "'%'"},
        says=says,
        cause="Glucose typed into the A1c field, or a lab that reports in other units",
        fix="Check the results with the lab; the column _corrected_by marks them",
    )


DQ3 = [
    _a1c_correction(
        f"{_IN_MMOL} AND value_number IS NOT NULL",
        "0.09148 * value_number + 2.152",
        "The A1c is in mmol/mol, and was converted to percent",
    ),
    _a1c_correction(
        f"NOT {_IN_MMOL} AND value_comparator IS NULL AND value_number BETWEEN $glucose_min AND $glucose_max"
        " AND value_number NOT BETWEEN $a1c_min AND $a1c_max",
        "(value_number + 46.7) / 28.7",
        "The A1c looks like glucose in mg/dL, and was replaced by the A1c that it implies",
    ),
    Quarantine(
        "DQ3",
        f"{_IS_A1C} AND (value_number IS NULL OR value_number NOT BETWEEN $a1c_min AND $a1c_max)",
        column="value",
        says="The A1c is not a number in the believable range",
        cause="A word or comment in the result field, or a typing mistake",
        fix="Ask the lab for the number. Until it is corrected, the result does not count as a test",
    ),
]

DQ4 = Quarantine(
    "DQ4",
    "birth_date > $as_of OR date_sub('year', birth_date, least(death_date, $as_of)) > $max_age"
    " AND (death_date IS NOT NULL OR deceased IS NOT TRUE)",
    column="birth_date",
    says="The birth date is in the future, or gives an impossible age",
    cause="A mistyped year, or a batch whose as-of date is earlier than its export",
    fix="Have registration correct the birth date; until then the patient is left out of Gold",
)

DQ5 = Quarantine(
    "DQ5",
    "ended_at < started_at",
    column="ended_at",
    says="The encounter ends before it starts",
    cause="Two systems' clocks or time zones disagree",
    fix="Ask the sender to compare the clocks of the admitting and discharging systems, and to export again",
)

DQ6 = SamePerson(
    "DQ6",
    on=["first_name", "last_name", "birth_date"],
    compare=["ssn", "address"],
    says="Another patient has the same name and birth date",
    cause="One person registered twice",
    fix="Compare the two under Reviews; both are kept, and they are never merged",
)

LOOK_ALIKE = LookAlike(
    "look_alike",
    "first_name",
    "last_name",
    "birth_date",
    ids=["ssn", "drivers_license", "passport"],
    address=["address", "zip", "city"],
    says="Another patient is probably the same person",
    cause="One person registered twice, with a typing mistake or a changed name; or twins",
    fix="Compare the two under Reviews; both are kept, and they are never merged",
)

REPEATED_PATIENT = Unique(
    "repeated_patient_id",
    ["patient_id"],
    says="The patient id was delivered more than once",
    cause="Two extracts were joined into one file",
    fix="The first copy is kept; ask the sender which is current if they differ",
)

IS_VOID = "status IN ('entered-in-error', 'refuted', 'not-done')"
VOID = Exclude(
    "void",
    IS_VOID,
    column="status",
    says="The sender says that it was entered in error, refuted or not done",
    cause="A clinician withdrew the entry",
    fix="Nothing",
)

OF_FHIR = [
    Quarantine(
        "wrong_type",
        "wrong_type IS NOT NULL",
        says="An element of the resource is not of the type that FHIR R4 gives it",
        cause="Another version of FHIR, or an export that was edited by hand",
        fix="Ask for an R4 export; the finding's value names the element",
    ),
    Warn(
        "partial_date",
        "partial_date IS NOT NULL",
        says="A date has no day or no month, and was taken as the first",
        cause="The sender knows no more",
        fix="Nothing, but ages and intervals from that date are rough",
    ),
]

UNKNOWN_MEDICATION = Warn(
    "unknown_medication",
    "medication IS NOT NULL AND code IS NULL",
    column="medication",
    says="The request refers to a Medication that the delivery lacks, or that has no code",
    cause="The export left out the type Medication",
    fix="Ask for that type in every export; until then the drug is not counted in Gold",
)


def repeated_resource(*also: str) -> Unique:
    return Unique(
        "repeated_resource",
        ["resource_id", *also],
        prefer="last_updated DESC NULLS LAST",
        says="The resource was delivered more than once",
        cause="Two exports were joined, or two Bundles share it",
        fix="Nothing: its newest copy is kept",
    )
