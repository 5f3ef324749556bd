WITH diabetic AS (
    SELECT patient_id, birth_date, min(start_date) AS first_diagnosis_date
    FROM silver.conditions
    JOIN silver.patients USING (patient_id)
    WHERE IS_DIABETES
      AND start_date <= $as_of
      AND NOT coalesce(death_date <= $as_of, deceased, false)
    GROUP BY ALL
),

last_a1c AS (
    SELECT DISTINCT ON (patient_id)
        patient_id,
        observed_at::DATE AS last_a1c_date,
        value_number AS last_a1c_value,
        value_comparator AS last_a1c_comparator,
        _corrected_by IS NOT NULL AS corrected
    FROM silver.observations
    WHERE code IN $a1c_codes AND value_number IS NOT NULL AND observed_at::DATE <= $as_of
    -- Of two results at one moment, a measured one beats a corrected one.
    ORDER BY patient_id, observed_at DESC, corrected, _batch DESC, _file DESC, _sheet DESC, _row DESC
),

active_medications AS (
    SELECT patient_id, count(DISTINCT code) AS drugs
    FROM silver.medications
    WHERE started_at::DATE <= $as_of AND (ended_at IS NULL OR ended_at::DATE > $as_of)
      AND coalesce(status, '') NOT IN ('stopped', 'completed', 'cancelled')
    GROUP BY ALL
),

last_encounter AS (
    SELECT patient_id, max(started_at)::DATE AS last_encounter_date
    FROM silver.encounters
    WHERE started_at::DATE <= $as_of AND coalesce(status, '') NOT IN ('planned', 'cancelled')
    GROUP BY ALL
),

in_review AS (
    SELECT unnest([patient_id, other_patient_id]) AS patient_id
    FROM silver.identity_review
    WHERE status = 'pending'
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
    patient_id IN (SELECT patient_id FROM in_review) AS identity_review_pending,
    $as_of AS as_of,
    last_a1c_comparator
FROM diabetic
LEFT JOIN last_a1c USING (patient_id)
LEFT JOIN active_medications USING (patient_id)
LEFT JOIN last_encounter USING (patient_id)
ORDER BY patient_id
