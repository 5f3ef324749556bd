"""No code list is ever complete, so these look for signs that the care-gap list misses people."""

from pipeline import Check
from pipeline.sources.ehr.codes import HAS_BEGUN, IS_A1C, IS_ALIVE, IS_DIABETES, IS_FINAL, IS_OVER

_SAYS_DIABETES = r"(?i)diab[eéè]t"
_BUT_IS_NOT = r"(?i)(pr[eéä]|non|no|not)[- ]?diab|insipid|gestation|famil|risk|screen|mother|suspect|rule.?out"
_SAYS_A1C = r"(?i)a1c|glyc(at|osyl)\w* h(a|ä)?emoglobin|glycoh(a)?emoglobin|h[eé]moglobin\w* (glyqu|glic)"
_LISTED = "(SELECT patient_id FROM gold.care_gap_a1c)"
_MEND_THE_LIST = "If they are right, give the setting a list that has them too"

CHECKS = [
    Check(
        "unlisted_codes",
        f"""SELECT 'diabetes_codes' AS list, code, min(description) AS description,
                   count(DISTINCT patient_id) AS patients_added
            FROM silver.conditions
            WHERE regexp_matches(description, '{_SAYS_DIABETES}') AND NOT regexp_matches(description, '{_BUT_IS_NOT}')
              AND NOT ({IS_DIABETES}) AND {HAS_BEGUN} AND NOT ({IS_OVER}) AND patient_id NOT IN {_LISTED}
              AND patient_id IN (SELECT patient_id FROM silver.patients WHERE {IS_ALIVE} AND replaced_by IS NULL)
            GROUP BY code
            UNION ALL
            SELECT 'a1c_codes', code, min(description), count(DISTINCT patient_id)
            FROM silver.observations
            WHERE regexp_matches(description, '{_SAYS_A1C}') AND {IS_A1C} IS NOT TRUE AND {IS_FINAL}
              AND value_number IS NOT NULL AND NOT regexp_matches(description, '(?i)glucose|goal|target')
              AND patient_id IN {_LISTED}
            GROUP BY code""",
        says="Some codes are described as diabetes or as an A1c, and are in no code list",
        cause="The sender uses local codes, or newer ones than the lists have",
        fix=f"Look at the codes. {_MEND_THE_LIST}",
    ),
    Check(
        "no_diabetics",
        f"SELECT count(*) AS conditions FROM silver.conditions HAVING conditions > 0 AND NOT EXISTS {_LISTED}",
        says="There are conditions, and no patient counts as diabetic",
        cause="The sender codes diagnoses in a terminology that diabetes_codes does not have",
        fix=f"Ask the sender for its codes of diabetes. {_MEND_THE_LIST}",
    ),
    Check(
        "no_a1c",
        "SELECT count(*) AS diabetics FROM gold.care_gap_a1c HAVING diabetics > 0 AND count(last_a1c_date) = 0",
        says="No diabetic patient has an A1c result, so all of them are listed as overdue",
        cause="The export lacks the laboratory's results, or they have codes that a1c_codes does not have",
        fix=f"Ask the sender for the results and their codes. {_MEND_THE_LIST}",
    ),
]
