-- The end of a finding's message, where the text itself shows why it is no value.
UPDATE found SET why = CASE
    WHEN value = '#FORMULA!' THEN ': the cell has a formula with no stored result; open the workbook and save it'
    WHEN hp_is_error(value) THEN ': the cell holds a spreadsheet error'
    WHEN hp_is_rounded(value) THEN ': a spreadsheet keeps only 15 digits of a number'
    WHEN reads IN ('DOUBLE', 'BIGINT') AND hp_sign(value) IS NOT NULL AND hp_number_text(hp_without_sign(value), '.') IS NOT NULL
        THEN ': it is a bound, which only a column with comparator= reads'
    WHEN reads IN ('DOUBLE', 'BIGINT') AND regexp_matches(value, '^[<>≤≥=\s]*-?[\d.,]+\s*[\pL%°][\pL%°/\d. ]{0,15}$')
         AND hp_number_text(value, '.') IS NULL
        THEN ': it has a unit that the column does not declare with unit='
    WHEN reads IN ('DATE', 'TIMESTAMP') AND regexp_matches(value, '^\d{4}$') THEN ': it could be a year or a count of days'
    WHEN reads IN ('DATE', 'TIMESTAMP') AND regexp_matches(value, '^\d\d?[-/. ]+(\d\d?|\pL+)[-/. ]+\d\d($|[T ,])')
        THEN ': the year has two digits, and the setting two_digit_years_from says how to read those'
    ELSE ''
END
FROM rules WHERE found.rule = rules.rule AND reads IS NOT NULL
