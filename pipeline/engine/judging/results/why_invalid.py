"""The end of a finding's message, where the text itself shows why it is no value."""

from collections.abc import Collection

from pipeline.sqltext import literal

TEXT, NUMBERS, TIMESTAMPS, DATES = ("VARCHAR",), ("DOUBLE", "BIGINT"), ("TIMESTAMP",), ("DATE", "TIMESTAMP")
ANY = (*TEXT, *NUMBERS, *DATES, "BOOLEAN")
_LETTERS = r"A-Za-z\x{aa}-\x{1fff}\x{3040}-\x{d7ff}"
r"""Each \pL would take DuckDB longer to compile than a whole query takes."""
_LETTER = f"[{_LETTERS}]"


def _like(pattern: str) -> str:
    return f"regexp_matches(value, {literal(pattern)})"


def _is_a_number(text: str) -> str:
    return f"(hp_has_decimal_point({text}) OR hp_has_decimal_comma({text}))"


# The types of column that each is about, a condition on the text, and the words. The first that fits is taken.
CAUSES = [
    (ANY, "value = '#FORMULA!'", "the cell has a formula with no stored result; open the workbook and save it"),
    (ANY, "hp_is_error(value)", "the cell holds a spreadsheet error"),
    (ANY, "ends_with(value, ' (merged)')", "one number is in merged cells; give each cell its own share"),
    (
        TEXT,
        "hp_is_made_a_date(value, true)",
        "a spreadsheet has probably made a date of a code, or of a band such as 1-4",
    ),
    (
        NUMBERS,
        _like(r"^-?\d[\d., ]*(\((\d\d?|[a-z]|\*+)\)|\[(\d\d?|[a-z])\]|[*†‡]+|[¹²³⁰⁴-⁹]+)$"),
        "the number seems to end in a footnote mark; read the note, and take the mark out of the cell",
    ),
    (
        NUMBERS,
        _like(r"^-?\d+ \(.+\)$"),
        'it is a code with a label; if it means "no value", add it to the column\'s missing=',
    ),
    (ANY, "hp_is_rounded(value)", "a spreadsheet keeps only 15 digits of a number"),
    (
        NUMBERS,
        f"hp_sign(value) IS NOT NULL AND {_is_a_number('hp_without_sign(value)')}",
        "it is a bound, which only a column with comparator= reads",
    ),
    (
        NUMBERS,
        _like(rf"^[<>≤≥=\s]*-?[\d.,]+\s*[{_LETTERS}%][{_LETTERS}%/\d. ]{{0,15}}$")
        + f" AND NOT {_is_a_number('value')}",
        "it has a unit that the column does not declare with unit=",
    ),
    (DATES, _like(r"^\d{4}$"), "it could be a year or a count of days"),
    (
        DATES,
        _like(rf"^\d\d?[-/. ]+(\d\d?|{_LETTER}+)[-/. ]+\d\d($|[T ,])|^{_LETTER}{{3,9}}[-/ ]\d\d$"),
        "the year has two digits, and neither the setting two_digit_years_from nor century= puts it among the "
        "column's years=",
    ),
    (TIMESTAMPS, "hp_has_slot(value)", "it could be a span of time, or a time and its offset"),
    (
        TIMESTAMPS,
        "hp_has_named_zone(value)",
        "the name of its time zone could mean several; write the offset, as +03:00",
    ),
    (
        DATES,
        _like(r"(^|\D)(9999|000[01]|1753|1899)|^1900\D?01\D?01|^0?1\D0?1\D1900"),
        'it is probably a placeholder for "no date"; if so, add it to the column\'s missing=',
    ),
    (
        DATES,
        _like(r"(^|\D)2[45]\d\d(\D|$)"),
        "the year is probably of the Thai calendar, which the setting calendar reads",
    ),
    (
        DATES,
        _like(r"(^|\D)20[6-9]\d(\D|$)"),
        "the year is far ahead; the setting calendar reads the Nepali one, and years= widens what the column believes",
    ),
    (
        DATES,
        _like(rf"^\d{{4}}[-/M]?(0[1-9]|1[0-2])$|^{_LETTER}+[-/., ]+\d{{4}}$|^\d{{4}}[-/., ]+{_LETTER}+$"),
        "it is a month, which only a column with months=True reads",
    ),
    (DATES, _like(r"^\d{4}-?W\d"), "it is a week"),
    (
        DATES,
        _like(r"(^|[-/. ])(1[0-8]\d\d|2[1-9]\d\d|[3-9]\d{3})([-/. T]|$)"),
        "the year is not among the column's years=",
    ),
]


def why_invalid(types: Collection[str]) -> str:
    """Returns SQL over a `value` and the type that `reads` it. Only the causes for these `types` are planned."""
    cases = [
        f"WHEN list_contains({literal(about)}, reads) AND {condition} THEN {literal(f': {words}')}"
        for about, condition, words in CAUSES
        if any(type in about for type in types)
    ]
    return f"CASE {' '.join(cases)} END" if cases else "NULL"
