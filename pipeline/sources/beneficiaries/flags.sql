WITH pairs AS (
    SELECT batch, file, sheet, row_number, record_key, rule, other_batch, other_file, other_sheet, other_row
    FROM findings.individuals WHERE other_row IS NOT NULL AND rule <> 'replaced_by_upload'
), sides AS (
    SELECT batch, file, sheet, row_number, rule, other_batch, other_file, other_sheet, other_row,
           any_value(record_key) AS record_key
    FROM (
        FROM pairs
        UNION ALL SELECT other_batch, other_file, other_sheet, other_row, NULL, rule, batch, file, sheet, row_number
        FROM pairs
    ) GROUP BY ALL
)
SELECT sides.*, coalesce(record_id, record_key) AS record_id, record_id IS NOT NULL AS in_registry
FROM sides LEFT JOIN (SELECT _batch, _file, _sheet, _row, record_id FROM registry.individuals)
    ON _batch = batch AND _row = row_number AND coalesce(_file = file, true) AND coalesce(_sheet = sheet, true)
ORDER BY batch, sheet, row_number, rule, other_batch, other_row
