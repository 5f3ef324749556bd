-- Silver as long-format rows. The table `measures` maps LOINC codes to signals and their units.
CREATE MACRO coded(system, code, otherwise) AS CASE
    WHEN regexp_matches(lower(system), 'icd\W?10') THEN 'ICD10_CODE:' || upper(replace(code, '.', ''))
    WHEN regexp_matches(lower(system), 'icd\W?9') THEN 'ICD9_CODE:' || upper(replace(code, '.', ''))
    ELSE otherwise || code
END;

CREATE VIEW results AS
SELECT patient_id, signal, channel, observed_at, _batch, _file, _row,
       coalesce(observed_at_day, observed_at::DATE) AS observed_at_day,
       -- A bound goes on with its sign, so that it is not loaded as if it were exact.
       if(hp_sign(value) IS NULL, coalesce(value_number::VARCHAR, value), value) AS value,
       CASE WHEN units IS NOT NULL AND lower(regexp_replace(units, '[\s\[\]]', '', 'g')) NOT IN spellings
            THEN 'wrong_unit' END AS fate
FROM observations JOIN measures USING (code);

CREATE VIEW pressures AS
SELECT *, row_number() OVER (PARTITION BY patient_id, observed_at, channel ORDER BY _batch, _file, _row) AS nth
FROM results WHERE signal = 'BP';

CREATE VIEW long AS
SELECT pid, signal, time_0::DATE::VARCHAR AS time_0, value_0, value_1,
       _file AS _origin_file, _row::VARCHAR AS _origin_row, fate AS _fate
FROM (
    SELECT patient_id AS pid, 'BDATE' AS signal, birth_date::VARCHAR AS value_0, _batch, _file, _row FROM patients
    UNION ALL BY NAME
    SELECT patient_id AS pid, 'GENDER' AS signal, gender AS value_0, _batch, _file, _row FROM patients
    UNION ALL BY NAME
    SELECT patient_id AS pid, 'DEATH' AS signal, death_date::VARCHAR AS value_0, _batch, _file, _row
    FROM patients WHERE death_date IS NOT NULL
    UNION ALL BY NAME
    SELECT patient_id AS pid, signal, observed_at_day AS time_0, value AS value_0, fate, _batch, _file, _row
    FROM results WHERE signal <> 'BP'
    UNION ALL BY NAME
    SELECT patient_id AS pid, 'BP' AS signal, min(observed_at_day) AS time_0, max(value) FILTER (channel = 0) AS value_0,
           max(value) FILTER (channel = 1) AS value_1, max(fate) AS fate, _batch, min(_file) AS _file, min(_row) AS _row
    FROM pressures GROUP BY patient_id, observed_at, nth, _batch
    UNION ALL BY NAME
    SELECT patient_id AS pid, 'DIAGNOSIS' AS signal, start_date AS time_0,
           coded(code_system, code, 'SNOMED_CODE:') AS value_0, _batch, _file, _row FROM conditions
    UNION ALL BY NAME
    SELECT patient_id AS pid, 'Drug' AS signal, coalesce(started_at_day, started_at) AS time_0,
           'RX_CODE:' || code AS value_0, _batch, _file, _row
    FROM medications
    UNION ALL BY NAME
    SELECT patient_id AS pid, 'PROCEDURE' AS signal, coalesce(started_at_day, started_at) AS time_0,
           coded(code_system, code, 'SNOMED_CODE:') AS value_0, _batch, _file, _row FROM procedures
)
ORDER BY signal, _batch, _file, _row;
