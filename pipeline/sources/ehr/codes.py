"""What counts as diabetes and as an A1c, as SQL over a row of Silver."""

from pathlib import Path

from pipeline import CodeList

CODE_LISTS = {
    "a1c_codes": CodeList(
        # CMS122's value set HbA1c Laboratory Test, version 20170504, and then the IFCC's code.
        ("4548-4", "4549-2", "17855-8", "17856-6", "96595-4", "59261-8"),
        "LOINC codes of haemoglobin A1c",
    ),
    "diabetes_codes": CodeList(
        Path(__file__).with_name("diabetes_codes.csv"), "Codes that make a patient diabetic. Dots are ignored"
    ),
    "diabetes_icd10": CodeList(("E10", "E11", "E13", "E14"), "ICD-10 categories that do so, with their children"),
}
IN_MMOL_PER_MOL = "59261-8"


def _in_any_coding(condition: str) -> str:
    """Returns SQL that is true if any coding meets `condition`. That reads `each`, which is written system|code."""
    tested = f"list_bool_or(list_transform(string_split(codings, ' '), lambda each: {condition}))"
    return f"CASE WHEN codings IS NULL THEN false ELSE {tested} END"


def _plain(code: str) -> str:
    """Lists write E11.9 with its dot or without."""
    return f"upper(replace({code}, '.', ''))"


_CODE = "split_part(each, '|', -1)"
_ICD10 = r"'(?i)icd.?10|^urn:oid:2\.16\.840\.1\.113883\.6\.(3|90)(\||$)'"
_LISTED = f"list_transform($diabetes_codes, lambda listed: {_plain('listed')})"
_IS_LISTED_CODING = (
    f"{_plain(_CODE)} IN {_LISTED} OR (regexp_matches(each, {_ICD10}) AND upper(left({_CODE}, 3)) IN $diabetes_icd10)"
)

IS_A1C = f"(code IN $a1c_codes OR {_in_any_coding(f'{_CODE} IN $a1c_codes')})"
IS_FINAL = "coalesce(status, 'final') IN ('final', 'amended', 'corrected')"
IS_DIABETES = f"""(
    {_plain("code")} IN (SELECT unnest({_LISTED}))
    OR upper(left(coalesce(
        icd10_code, CASE WHEN code_system IS NULL OR regexp_matches(code_system, {_ICD10}) THEN code END
    ), 3)) IN $diabetes_icd10
    OR {_in_any_coding(_IS_LISTED_CODING)}
) IS TRUE"""
HAS_BEGUN = "coalesce(start_date <= $as_of, true)"
# One that ended at an age had ended by the next birthday.
_ENDED = """coalesce(end_date, CASE WHEN end_age BETWEEN 0 AND 150 THEN (
    (SELECT min(birth_date) FROM silver.patients AS born WHERE born.patient_id = conditions.patient_id)
    + to_years(floor(end_age)::INTEGER + 1)
)::DATE - 1 END)"""
IS_OVER = f"""(
    $as_of - {_ENDED} > $gap_days OR (clinical_status = 'resolved' AND coalesce(end_date <= $as_of, true))
    OR (ends_in_words AND coalesce(clinical_status, 'inactive') = 'inactive')
) IS TRUE"""
IS_ALIVE = "NOT coalesce(death_date <= $as_of, deceased, false)"


_DEFINITIONS = {"IS_A1C": IS_A1C, "IS_FINAL": IS_FINAL, "IS_DIABETES": IS_DIABETES, "HAS_BEGUN": HAS_BEGUN}
_DEFINITIONS |= {"IS_OVER": IS_OVER, "IS_ALIVE": IS_ALIVE}


def with_definitions(sql: str) -> str:
    for word, definition in _DEFINITIONS.items():
        sql = sql.replace(word, f"({definition})")
    return sql
