WITH checks AS (
    SELECT
        finding.batch,
        finding.row_number,
        record_identifier,
        book_number,
        page_number,
        column_name AS field,
        value AS raw_value,
        if(action = 'quarantine', 'Error', 'Warning') AS severity,
        rule AS tag,
        message
    FROM findings.tb_reg AS finding
    LEFT JOIN pre_clean.tb_reg AS record ON record._batch = finding.batch AND record._row = finding.row_number
        AND record._file = finding.file AND record._sheet IS NOT DISTINCT FROM finding.sheet
    WHERE action <> 'exclude' AND rule <> 'unknown_sender'
)

SELECT
    *,
    tag = 'duplicate-record-check' OR EXISTS (
        FROM clean.form_issues AS issue
        WHERE (issue.tag IS NULL OR lower(issue.tag) = lower(checks.tag))
          AND (issue.field IS NULL OR lower(issue.field) = checks.field)
          AND (issue.book_number IS NULL OR issue.book_number = checks.book_number)
          AND (issue.page_number IS NULL OR issue.page_number = checks.page_number)
    ) AS implementation_error
FROM checks
ORDER BY batch, row_number, tag, field
