-- The end of a finding's message, where the text itself shows why it is no value.
UPDATE found SET why = CASE
    WHEN value = '#FORMULA!' THEN ': the cell has a formula with no stored result; open the workbook and save it'
    WHEN hp_is_error(value) THEN ': the cell holds a spreadsheet error'
    WHEN ends_with(value, ' (merged)') THEN ': one number is in merged cells; give each cell its own share'
    WHEN reads = 'VARCHAR' AND hp_is_made_a_date(value, true)
        THEN ': a spreadsheet has probably made a date of a code, or of a band such as 1-4'
    WHEN reads IN ('DOUBLE', 'BIGINT') AND regexp_matches(value, '^-?\d+ \(.+\)$')
        THEN ': it is a code with a label; if it means "no value", add it to the column''s missing='
    WHEN hp_is_rounded(value) THEN ': a spreadsheet keeps only 15 digits of a number'
    WHEN reads IN ('DOUBLE', 'BIGINT') AND hp_sign(value) IS NOT NULL AND hp_number_text(hp_without_sign(value), '.') IS NOT NULL
        THEN ': it is a bound, which only a column with comparator= reads'
    WHEN reads IN ('DOUBLE', 'BIGINT') AND regexp_matches(value, '^[<>≤≥=\s]*-?[\d.,]+\s*[\pL%°][\pL%°/\d. ]{0,15}$')
         AND hp_number_text(value, '.') IS NULL
        THEN ': it has a unit that the column does not declare with unit='
    WHEN reads IN ('DATE', 'TIMESTAMP') AND regexp_matches(value, '^\d{4}$') THEN ': it could be a year or a count of days'
    WHEN reads IN ('DATE', 'TIMESTAMP') AND regexp_matches(value, '^\d\d?[-/. ]+(\d\d?|\pL+)[-/. ]+\d\d($|[T ,])|^\pL{3,9}[-/ ]\d\d$')
        THEN ': the year has two digits, and neither the setting two_digit_years_from nor century= puts it among the column''s years='
    WHEN reads = 'TIMESTAMP' AND hp_has_slot(value) THEN ': it could be a span of time, or a time and its offset'
    WHEN reads = 'TIMESTAMP' AND hp_has_named_zone(value)
        THEN ': the name of its time zone could mean several; write the offset, as +03:00'
    WHEN reads NOT IN ('DATE', 'TIMESTAMP') THEN ''
    WHEN regexp_matches(value, '(^|\D)(9999|000[01]|1753|1899)|^1900\D?01\D?01|^0?1\D0?1\D1900')
        THEN ': it is probably a placeholder for "no date"; if so, add it to the column''s missing='
    WHEN regexp_matches(value, '(^|\D)2[45]\d\d(\D|$)')
        THEN ': the year is probably of the Thai calendar, which the setting calendar reads'
    WHEN regexp_matches(value, '(^|\D)20[6-9]\d(\D|$)')
        THEN ': the year is far ahead; the setting calendar reads the Nepali one, and years= widens what the column believes'
    WHEN regexp_matches(value, '^\d{4}[-/M]?(0[1-9]|1[0-2])$|^\pL+[-/., ]+\d{4}$|^\d{4}[-/., ]+\pL+$')
        THEN ': it is a month, which only a column with months=True reads'
    WHEN regexp_matches(value, '^\d{4}-?W\d') THEN ': it is a week'
    WHEN regexp_matches(value, '(^|[-/. ])(1[0-8]\d\d|2[1-9]\d\d|[3-9]\d{3})([-/. T]|$)')
        THEN ': the year is not among the column''s years='
    ELSE ''
END
FROM rules WHERE found.rule = rules.rule AND reads IS NOT NULL
