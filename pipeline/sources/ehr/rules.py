from pipeline import Correct, LookAlike, Quarantine, References, SamePerson, Unique, Warn
from pipeline.sources.ehr.codes import IN_MMOL_PER_MOL, IS_A1C, IS_FINAL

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

_UNIT = "coalesce(replace(lower(raw.units), ' ', ''), '')"
_IN_MMOL = f"""(contains({_UNIT}, 'mmol/mol')
    OR ({_UNIT} = '' AND code = '{IN_MMOL_PER_MOL}' AND codings IS NULL AND value_number > $a1c_max) IS TRUE)"""
_COULD_BE_GLUCOSE = (
    f"NOT {_IN_MMOL} AND value_comparator IS NULL AND value_number BETWEEN $glucose_min AND $glucose_max"
    " AND value_number NOT BETWEEN $a1c_min AND $a1c_max"
)
_COULD_BE_EITHER = f"{_COULD_BE_GLUCOSE} AND value_number <= $a1c_mmol_max AND {_UNIT} <> 'mg/dl'"
_FROM_MMOL, _FROM_GLUCOSE = "0.09148 * value_number + 2.152", "(value_number + 46.7) / 28.7"
_BOTH_READINGS = "{}: {:.1f}% if in mmol/mol, {:.1f}% if glucose"
_HAS_NO_RESULT = "raw.value IS NULL AND resource_id IS NOT NULL AND wrong_type IS NULL"


def _a1c_correction(when: str, percent: str, says: str) -> Correct:
    value = f"round({percent}, 1)"
    return Correct(
        "DQ3",
        f"{IS_A1C} AND {when}",
        set={"value": f"concat(value_comparator, {value})", "value_number": value, "units": "'%'"},
        says=says,
        cause="Glucose typed into the A1c field, or a lab that reports in other units",
        fix="Check the results with the lab; the column _corrected_by marks them",
    )


DQ3 = [
    _a1c_correction(
        f"{_IN_MMOL} AND value_number IS NOT NULL",
        _FROM_MMOL,
        "The A1c is in mmol/mol, and was converted to percent",
    ),
    _a1c_correction(
        f"{_COULD_BE_GLUCOSE} AND NOT ({_COULD_BE_EITHER})",
        _FROM_GLUCOSE,
        "The A1c looks like glucose in mg/dL, and was replaced by the A1c that it implies",
    ),
    Quarantine(
        "DQ3",
        f"{IS_A1C} AND {IS_FINAL} AND {_COULD_BE_EITHER}",
        column="value",
        value=f"format('{_BOTH_READINGS}', raw.value, {_FROM_MMOL}, {_FROM_GLUCOSE})",
        says="The A1c could be in mmol/mol, or glucose in mg/dL, and its unit does not say which",
        cause="The lab left out the unit, or glucose was typed into the A1c field",
        fix="Ask the lab, and correct the unit to mmol/mol or mg/dL. The finding's value has both readings",
    ),
    Quarantine(
        "DQ3",
        f"{IS_A1C} AND {IS_FINAL} AND value_number BETWEEN $a1c_min AND $a1c_max"
        " AND regexp_matches(units, '(?i)/ ?d?l')",
        column="units",
        says="The A1c has the unit of a concentration, so it may be another test's result",
        cause="Glucose in mmol/L, or haemoglobin in g/dL, under the code of A1c",
        fix="Ask the lab. If it is an A1c, correct the unit to %",
    ),
    Warn(
        "DQ3",
        f"{IS_A1C} AND {IS_FINAL} AND {_HAS_NO_RESULT}",
        column="value",
        says="The A1c has no result, and does not count as a test",
        cause="The sample could not be measured, or the export leaves out the value",
        fix="Ask the lab for the number",
    ),
    Quarantine(
        "DQ3",
        f"{IS_A1C} AND {IS_FINAL} AND (value_number IS NULL OR value_number NOT BETWEEN $a1c_min AND $a1c_max)"
        f" AND ({_COULD_BE_EITHER} OR {_HAS_NO_RESULT}) IS NOT TRUE",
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
