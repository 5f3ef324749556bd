WITH RECURSIVE replacement AS (
    SELECT patient_id AS old_id, replaced_by AS new_id FROM silver.patients
    WHERE replaced_by IN (SELECT patient_id FROM silver.patients)
    UNION SELECT unnest(string_split(replaces, ' ')), patient_id FROM silver.patients WHERE replaces IS NOT NULL
),

chain AS (
    SELECT old_id, new_id FROM replacement
    UNION SELECT chain.old_id, replacement.new_id FROM chain JOIN replacement ON replacement.old_id = chain.new_id
),

-- The sender's own merges. Records that replace each other in a ring stand for themselves.
survivor AS (
    SELECT old_id AS patient_id, min(new_id) AS survivor_id FROM chain
    WHERE new_id NOT IN (SELECT old_id FROM replacement) GROUP BY old_id
),

diagnosis AS (
    SELECT coalesce(survivor_id, patient_id) AS person, start_date, onset_age
    FROM silver.conditions LEFT JOIN survivor USING (patient_id)
    WHERE IS_DIABETES AND HAS_BEGUN AND NOT IS_OVER
),

diabetic AS (
    -- An age gives only the year, since the day would give the birthday away.
    SELECT patient_id, birth_date, min(coalesce(
        CASE WHEN onset_age BETWEEN 0 AND date_diff('year', birth_date, $as_of)
             THEN make_date(year(birth_date) + floor(onset_age)::INTEGER, 1, 1) END,
        start_date
    )) AS first_diagnosis_date
    FROM silver.patients JOIN diagnosis ON person = patient_id
    WHERE IS_ALIVE
    GROUP BY patient_id, birth_date
),

last_a1c AS (
    SELECT DISTINCT ON (person)
        coalesce(survivor_id, patient_id) AS person,
        observed_at_day AS last_a1c_date,
        value_number AS last_a1c_value,
        value_comparator AS last_a1c_comparator,
        _corrected_by IS NOT NULL AS corrected
    FROM silver.observations LEFT JOIN survivor USING (patient_id)
    WHERE IS_A1C AND IS_FINAL AND value_number IS NOT NULL AND observed_at_day <= $as_of
    -- Of two results at one moment, a measured one beats a corrected one.
    ORDER BY person, observed_at_day DESC, observed_at DESC, corrected, _batch DESC, _file DESC, _sheet DESC, _row DESC
),

active_medications AS (
    SELECT coalesce(survivor_id, patient_id) AS person,
           count(DISTINCT coalesce(present_code, code, lower(description))) AS drugs
    FROM silver.medications LEFT JOIN survivor USING (patient_id)
    -- A Medication may have come or changed since its request.
    LEFT JOIN (SELECT resource_id AS medication_id, code AS present_code FROM silver.medication_codes) drug
        USING (medication_id)
    WHERE coalesce(started_at_day <= $as_of, true) AND coalesce(ended_at_day > $as_of, true)
      AND coalesce(status, 'active') = 'active' AND do_not_perform IS NOT TRUE
      AND coalesce(intent, 'order') NOT IN ('proposal', 'option')
    GROUP BY ALL
),

last_encounter AS (
    SELECT coalesce(survivor_id, patient_id) AS person, max(started_at_day) AS last_encounter_date
    FROM silver.encounters LEFT JOIN survivor USING (patient_id)
    WHERE started_at_day <= $as_of AND coalesce(status, '') NOT IN ('planned', 'cancelled')
    GROUP BY ALL
),

in_review AS (
    SELECT unnest([coalesce(one.survivor_id, review.patient_id), coalesce(other.survivor_id, other_patient_id)]) AS person
    FROM silver.identity_review review
    LEFT JOIN survivor one ON one.patient_id = review.patient_id
    LEFT JOIN survivor other ON other.patient_id = other_patient_id
    WHERE status = 'pending'
      AND coalesce(one.survivor_id, review.patient_id) <> coalesce(other.survivor_id, other_patient_id)
)

SELECT
    patient_id,
    date_sub('year', birth_date, $as_of) AS age,
    first_diagnosis_date,
    last_a1c_date,
    last_a1c_value,
    coalesce(corrected, false) AS last_a1c_corrected,
    $as_of - last_a1c_date AS days_since_a1c,
    coalesce(days_since_a1c > $gap_days, true) AS gap_flag,
    CASE WHEN last_a1c_date IS NOT NULL THEN greatest(days_since_a1c - $gap_days, 0) END AS days_overdue,
    coalesce(drugs, 0) AS active_medication_count,
    last_encounter_date,
    EXISTS (SELECT 1 FROM in_review WHERE in_review.person = diabetic.patient_id) AS identity_review_pending,
    $as_of AS as_of,
    last_a1c_comparator
FROM diabetic
LEFT JOIN last_a1c ON last_a1c.person = patient_id
LEFT JOIN active_medications ON active_medications.person = patient_id
LEFT JOIN last_encounter ON last_encounter.person = patient_id
ORDER BY patient_id
