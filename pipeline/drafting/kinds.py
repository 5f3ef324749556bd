"""Proposes each column's type from the look of its values. The engine then says whether it reads them all."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from duckdb import DuckDBPyConnection

from pipeline.engine.database import records
from pipeline.engine.judging.values.typed import NOT_A_VALUE
from pipeline.model.columns.types import Boolean, Code, Column, Date, Integer, Number, Text, Timestamp
from pipeline.model.names import snake_case
from pipeline.model.settings.resolving import Settings
from pipeline.sqltext import BLANKS, literal, name

Counts = Mapping[str, Any]
"""Of one column: how many of its values have each look, and the lists `words` and `no_values`."""

TYPICAL_SHARE = 0.7
SHIFTED_YEARS = [1800, 2299]
ID_LIKE = re.compile(
    r"(?!number_of|no_of)(.*_)?(id|[a-z]*code|no|nr|number|key|zip|phone|mrn|ssn|uuid)(_\d+)?$|(id|cod(e|igo)?|zip|phone)_"
)
CODE_LIKE = re.compile(r"icd|fips|(^|_)(dx|diagnosis)\d*$")
AMOUNT_LIKE = re.compile("amount|cost|income|total|price|population")
DATE_LIKE = re.compile(r"(^|_|birth|death)date|(^|_)dob($|_)|^born$|_on$")
NO_VALUE = r"not (available|applicable|reported|recorded|known)|unreliable|suppressed|unknown|missing|n\.a\.|[-.*]+"
"""Any other word among numbers, such as `Trace` or `Not detected`, may be a result."""
ANSWERS = [{"yes", "no"}, {"true", "false"}, {"y", "n"}, {"t", "f"}]

# Unicode's class of all letters takes longer to compile than a sample takes to read.
_LETTER, _DIGIT = r"[A-Za-z\x{c0}-\x{17f}]", r"\p{Nd}"
_MONTH, _WEEKDAY = f"{_LETTER}{{3,10}}", f"({_LETTER}+,? )?"
_DAYS = [
    rf"{_DIGIT}+[-/.]{_DIGIT}{_DIGIT}?[-/.]{_DIGIT}{_DIGIT}?",
    rf"{_DIGIT}{_DIGIT}?[-/. ] ?{_DIGIT}{_DIGIT}?[-/. ] ?{_DIGIT}{{2,4}}",
    rf"\d{{4}}\W{_MONTH}\W\d\d?",
    rf"{_WEEKDAY}\d\d?\D{{0,6}}{_MONTH}\D{{0,5}}(\d\d|\d{{4}})",
    rf"{_WEEKDAY}{_MONTH}\W+\d\d?\D{{1,4}}(\d\d:.*)?\d{{4}}",
]
_LOOKS = {
    "number": r"[<>=≤≥ ]*[-+\x{2212}]?[\p{Nd}.,'\x{2019} \x{66b}\x{66c}]*\p{Nd}([eE][-+]?\d+)? ?%?",
    "integer": r"[<>=≤≥ ]*[-+]?\p{Nd}+ ?%?",
    "code": r"-?[0\x{660}\x{6f0}]\p{Nd}.*|\+\d[\d ]{6,}|-?\d{12,}|\d{16}.*",
    "long": r"\+?\d{7,}",
    "bound": r"[<>=≤≥].*",
    "percent": r".*%",
    "date": rf"({'|'.join(_DAYS)})\.?([T ,:].*\d[:.]\d\d.*)?",
    "compact": r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])",
    "month": rf"\d{{4}}[-/M](0[1-9]|1[0-2])|\d\d?[-/]\d{{4}}|{_MONTH}\W{{1,2}}\d{{4}}|\d{{4}}\W{_MONTH}",
    "shifted": r"(.*[-/. ])?2[12]\d\d([-/. ].*)?",
    "short_year": rf"\D*(\d\d?\D+){{1,2}}\d\d([ T]\d\d?:.*)?|{_MONTH}\W+\d\d",
}
_TIME, _MIDNIGHT = r"\d:\d\d|^\d{5}[.,]|\d \d\d?\.\d\d", r"[T ]0?0:00(:00(\.0+)?)? ?(Z|[+-][\d:]+)?$"
_IN_SQL = {
    "filled": "true",
    "day_count": "hp_is_day_count(t)",
    "day_and_month": "hp_date_part(t, 1) IS NOT NULL",
    "time": f"regexp_matches(t, '{_TIME}') AND NOT regexp_matches(t, '{_MIDNIGHT}')",
}


def count_kinds(db: DuckDBPyConnection, scan: str, columns: Sequence[Column]) -> dict[str, Counts]:
    """Counts what each column's values look like.

    One query serves the table, since planning costs more than running.
    """
    texts = ", ".join(f"trim({name(column.raw_name)}, {BLANKS})" for column in columns)
    looks = {look: f"regexp_full_match(t, {literal(pattern)})" for look, pattern in _LOOKS.items()} | _IN_SQL
    sums = "".join(f'coalesce(sum(n) FILTER (is_a_value AND {sql}), 0) AS "{look}", ' for look, sql in looks.items())
    found = records(
        db,
        rf"""WITH cells AS (
                SELECT unnest({literal([column.name for column in columns])}) AS owner, unnest([{texts}]) AS t
                FROM {scan}
            ), texts AS (
                SELECT owner, t, count(*) AS n, regexp_full_match(lower(t), '{NO_VALUE}') AS says_none,
                       t IN {literal(NOT_A_VALUE)} AS is_null,
                       NOT (says_none OR is_null OR hp_is_error(t)) AS is_a_value,
                       try_cast(regexp_extract(t, '^\d+\.\d+$') AS DOUBLE) AS decimal
                FROM cells WHERE t <> '' GROUP BY owner, t
            )
            SELECT owner, {sums} sum(n) AS cells, count(*) FILTER (t = 'NULL') AS nulls,
                   count(decimal) - count(DISTINCT decimal) AS merged,
                   max(length(t)) FILTER (is_a_value) - min(length(t)) FILTER (is_a_value) AS spread,
                   list(t ORDER BY t) FILTER (says_none AND NOT is_null) AS no_values,
                   min(lower(t), 9) FILTER (is_a_value) AS words
            FROM texts GROUP BY owner""",
    )
    return defaultdict(lambda: defaultdict(int), {each["owner"]: each for each in found})


def typed_as(text: Column, counts: Counts, placeholders: list[str], settings: Settings) -> Column:
    """The column with the type that most of its values look like.

    `placeholders` are the codes that the file itself labels as no number.
    """
    own_name = snake_case((text.header or text.name).rpartition("/")[2])  # Without the survey's groups.
    filled, missing = counts["filled"], placeholders or counts["no_values"] or ()
    is_an_amount = AMOUNT_LIKE.search(own_name)

    def as_a(kind: type[Column], **options: Any) -> Column:
        return kind(text.name, header=text.header, optional=text.optional, identifying=text.identifying, **options)

    def is_typical(count: int) -> bool:
        return bool(count >= TYPICAL_SHARE * filled > 0)

    if ID_LIKE.match(own_name) and not is_typical(counts["date"]):
        return as_a(Code)
    as_numbers = counts["compact"] + counts["day_count"] if counts["date"] or DATE_LIKE.search(own_name) else 0
    if is_typical(counts["date"] + as_numbers) or (0 < counts["compact"] == filled and not is_an_amount):
        is_late = counts["short_year"] and (settings.two_digit_years_from or 0) > 2000
        years = {"years": SHIFTED_YEARS} if is_late or counts["shifted"] > filled / 2 else {}
        # A sample's times may all be midnight, and next week's need not be.
        has_times = counts["time"] or re.search("time(stamp)?$|_at$", own_name)
        return as_a(Timestamp if has_times else Date, missing=missing, **years)
    if is_typical(counts["month"]):
        return as_a(Date, missing=missing, months=True)
    # Reports take a number of seven digits for an id or a phone number, and so does this, if all are that long.
    if 0 < counts["long"] == filled and counts["spread"] <= 1 and not is_an_amount:
        text = replace(text, identifying=True)
    if is_typical(counts["number"]) or placeholders:
        # As numbers, 007 would lose its zeros, and 345.10 and 345.1 would be one.
        if counts["code"] or counts["merged"] or CODE_LIKE.search(own_name):
            return as_a(Code if counts["number"] == filled else Text)
        unit = "%" if counts["percent"] == counts["number"] > 0 else None
        comparator = f"{text.name}_comparator" if counts["bound"] else None
        kind = Integer if counts["integer"] == counts["number"] else Number
        return as_a(kind, missing=missing, unit=unit, comparator=comparator)
    # One letter alone is no answer: F may be a sex.
    words = set(counts["words"] or ())
    if not missing and any(words <= pair and len("".join(words)) > 1 for pair in ANSWERS):
        return as_a(Boolean)
    return as_a(Text, missing=["NULL"] if counts["nulls"] else ())
