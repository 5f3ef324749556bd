from pathlib import Path

from pipeline import Boolean, Date, Derived, Headline, Integer, Number, Text
from pipeline.sources.ehr.checks import CHECKS
from pipeline.sources.ehr.codes import HAS_BEGUN, IS_ALIVE, IS_DIABETES, IS_OVER, with_definitions

identity_review = Derived(
    "identity_review",
    layer="silver",
    about="Pairs of patients who may be one person. Both stay in Silver.",
    reads=["reviews.patients"],
    sql="""SELECT *, other_key AS patient_id, record_key AS other_patient_id
           FROM reviews.patients WHERE other_key IS NOT NULL""",
    key=["review_id", "rule"],
    partial=True,
    columns=[
        Text("review_id", required=True),
        Text("rule", required=True),
        Text("patient_id", required=True, about="The record that came first."),
        Text("other_patient_id", required=True),
        Text("agrees", about="The fields that are the same."),
        Text("differs", about="The fields that both records have, with different values."),
        Number("confidence", required=True, about="From 0 to 1."),
        Text("status", required=True, about="pending, or the verdict: same or different."),
    ],
)

_PATIENT = "FROM silver.patients WHERE patient_id = $key"
_DIABETES = f"FROM silver.conditions WHERE patient_id = $key AND {IS_DIABETES}"
_HELD_DIABETES = """FROM quarantine.conditions WHERE trim(patient) = $key
    AND (trim(code) IN $diabetes_codes OR upper(left(trim(code), 3)) IN $diabetes_icd10)"""
_DUE_OR_NOT = """concat(
    CASE WHEN last_a1c_date IS NULL THEN 'Overdue: no A1c is on record'
         WHEN gap_flag THEN 'Overdue by ' || days_overdue || ' days' ELSE 'Not due' END,
    ': last A1c on ' || strftime(last_a1c_date, '%-d %B %Y'),
    if(last_a1c_corrected, ', a result that counts only because it was corrected', NULL),
    if(gap_flag AND EXISTS (FROM quarantine.observations WHERE trim(patient) = $key AND trim(code) IN $a1c_codes),
       '. An A1c result of this patient is quarantined, and does not count', NULL)
)"""

care_gap_a1c = Derived(
    "care_gap_a1c",
    layer="gold",
    about="One row per living diabetic patient, and whether an A1c test is overdue.",
    reads=[
        "silver.patients",
        "silver.conditions",
        "silver.observations",
        "silver.medications",
        "silver.medication_codes",
        "silver.encounters",
        "silver.identity_review",
    ],
    sql=with_definitions(Path(__file__).with_name("care_gap_a1c.sql").read_text(encoding="utf-8")),
    rules=CHECKS,
    key=["patient_id"],
    explains=_DUE_OR_NOT,
    left_out={
        "the patient is not in Silver": "$key NOT IN (SELECT patient_id FROM silver.patients)",
        "the patient has died": f"EXISTS ({_PATIENT} AND NOT ({IS_ALIVE}))",
        "the sender has merged this record into another, which stands for the patient": (
            f"EXISTS ({_PATIENT} AND replaced_by IN (SELECT patient_id FROM silver.patients))"
            " OR $key IN (SELECT unnest(string_split(replaces, ' ')) FROM silver.patients)"
        ),
        "the patient's diabetes diagnosis is quarantined": f"NOT EXISTS ({_DIABETES}) AND EXISTS ({_HELD_DIABETES})",
        "the patient has no diabetes code in Silver": f"NOT EXISTS ({_DIABETES})",
        "the diabetes diagnosis is dated after the as-of date": f"NOT EXISTS ({_DIABETES} AND {HAS_BEGUN})",
        "the diabetes is resolved, or ended long ago": f"NOT EXISTS ({_DIABETES} AND {HAS_BEGUN} AND NOT ({IS_OVER}))",
    },
    columns=[
        Text("patient_id", required=True),
        Integer("age", safe=True, about="In completed years. Empty if the birth date is not known."),
        Date("first_diagnosis_date", safe=True, deidentify="shift", about="From an age alone: 1 January of that year."),
        Date("last_a1c_date"),
        Number("last_a1c_value", about="In percent."),
        Boolean("last_a1c_corrected", required=True, about="DQ3 changed that result."),
        Integer("days_since_a1c"),
        Boolean("gap_flag", required=True, about="Never tested, or last tested more than gap_days ago."),
        Integer("days_overdue", about="Days past gap_days; 0 if not overdue, and empty if never tested."),
        Integer("active_medication_count", required=True, about="Distinct drugs begun and not stopped."),
        Date("last_encounter_date"),
        Boolean("identity_review_pending", required=True),
        Date("as_of", required=True),
        Text("last_a1c_comparator", values=["<", "<=", ">", ">="], about="Where last_a1c_value is a bound: its sign."),
    ],
)

HEADLINES = [
    Headline(
        "Diabetes care gaps",
        """SELECT count(*) AS "diabetic patients", count(*) FILTER (gap_flag) AS "due an A1c test",
                  round(100 * avg(gap_flag::INTEGER)) AS "percent due",
                      count(*) FILTER (last_a1c_date IS NULL) AS "never tested"
           FROM gold.care_gap_a1c""",
    ),
    Headline(
        "Time since the last A1c test",
        """SELECT ['Up to date', 'Overdue up to 90 days', 'Overdue 91 to 365 days', 'Overdue longer',
            'Never tested'][band]
                  AS "last test", count(*) AS patients
           FROM (SELECT CASE WHEN NOT gap_flag THEN 1 WHEN days_overdue <= 90 THEN 2 WHEN days_overdue <= 365 THEN 3
                             WHEN days_overdue > 365 THEN 4 ELSE 5 END AS band
                 FROM gold.care_gap_a1c)
           GROUP BY band ORDER BY band""",
        bars=True,
    ),
]
