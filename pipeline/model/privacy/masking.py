"""What may be shown of a delivered value outside the lake. A value is shown only where there is a reason to.

Forms are regular expressions that Python and DuckDB read alike, so that reports and exports follow one rule.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.model.columns.types import Boolean, Column, Date, Text
from pipeline.model.declaration.ids import is_id
from pipeline.model.declaration.tables import Table
from pipeline.sqltext import words_in

MASK = "•••"
MANY_PEOPLE = 10
"""A text that this many people share names none of them."""
LONGEST_VALUE = 80
LONGEST_SHAPE = 20
ANYTHING = "(?s:.)*"

# An underscore is an empty box on a form. Seven digits or more could be a national id or a phone number.
NUMBER = r"[<>≤≥=~]{0,2} ?[-+]?(?:[0-9_]{1,6}|[0-9]{1,3}[,. ][0-9]{3})?(?:[.,][0-9]+)? ?%?"
_PART = "(?:[0-9_]{1,2}|[0-9_]{4})"
_MONTH = "(?i:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?)"
_DAY = rf"{_PART}[-/. ](?:[0-9_]{{1,2}}|{_MONTH})[-/. ]{_PART}|{_MONTH} {_PART},? {_PART}|[12][0-9]{{3}}[01][0-9]{{3}}"
DATE = rf"(?:{_DAY})(?:[T ][0-9]{{1,2}}:[0-9:.]{{2,15}}(?: ?[AP]M)?(?:Z|[-+][0-9:]{{2,5}})?)?"
HAS_A_DATE = (
    rf"(^|[^0-9])([0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}|[0-9]{{1,2}}[-/.][0-9]{{1,2}}[-/.][0-9]{{2,4}}"
    rf"|(19|20)[0-9]{{2}}[01][0-9][0-3][0-9]([0-9]{{4,6}})?|\b{_MONTH}[-/., ]+([0-9]{{1,2}},? )?[0-9]{{4}}"
    rf"|[0-9]{{1,2}}[-/. ]?{_MONTH}[-/., ]*[0-9]{{2,4}}|^(19|20)[0-9]{{2}}[-/][01][0-9]$)($|[^0-9])"
)
LEAST_ID = 10**6
_BOOLEAN = r"(?i:true|false|yes|no|[tfyn]|[01](?:\.0)?)"


@dataclass(frozen=True)
class Safety:
    identifying: bool = False
    form: str = ""
    """Values of this form name nobody."""

    def vouches_for(self, text: str) -> bool:
        return not self.identifying and bool(self.form and re.fullmatch(self.form, text[: LONGEST_VALUE + 1]))

    def shown(self, text: str | None, *, common: bool = False) -> str:
        """`common` says that many people share the text."""
        if not text or not (text := text.strip()):
            return ""
        if self.identifying:
            return MASK
        return text[:LONGEST_VALUE] if common or self.vouches_for(text) else shape_of(text)


def safety_of(table: Table, column: Column, *, delivered: bool) -> Safety:
    """Says what may be shown of the column's text as it was `delivered`, or else of its value in the kept table."""
    readers = [column]
    if delivered and not column.sql:
        readers = [each for each in table.file_columns if each.raw_name == column.raw_name]
    # What a source says of a value that it parses, it does not say of the text.
    forms = (f for c in readers for f in _forms(c, is_an_id=is_id(table, c), trusting=not (delivered and c.parse)))
    return Safety(any(each.name in table.identifying for each in readers), "|".join(f"(?:{form})" for form in forms))


def safety_of_senders(table: Table) -> Safety:
    """A sender that is an expression is what it is made from."""
    if column := next((column for column in table.columns if column.name == table.sender), None):
        return safety_of(table, column, delivered=False)
    read = [column for column in table.columns if column.name in words_in(table.sender or "")]
    is_vouched_for = all(column.safe or not isinstance(column, Text) or column.values for column in read)
    return Safety(any(column.name in table.identifying for column in read), ANYTHING if is_vouched_for else "")


def shape_of(text: str) -> str:
    if len(text) > LONGEST_SHAPE:
        return f"text of {len(text):,} characters"
    return "shape " + "".join("9" if c.isnumeric() else "A" if c.isupper() else "a" if c.isalpha() else c for c in text)


def looks_like_a_label(header: str) -> bool:
    """Says whether a text is unlike a date, an id or an address. A name passes, so a header needs values beneath it."""
    return len(header) <= LONGEST_VALUE and header.lstrip("_#%")[:1].isalpha() and not re.search(r"\d{3}|@", header)


def _forms(column: Column, *, is_an_id: bool, trusting: bool) -> Iterator[str]:
    """Returns patterns for the column's readable values, and for near misses of them."""
    if isinstance(column.safe, str):
        yield column.safe
    if is_an_id and column.safe is not True:
        return
    if not isinstance(column, Text):
        yield DATE if isinstance(column, Date) else _BOOLEAN if isinstance(column, Boolean) else NUMBER
    elif column.safe is True and trusting:
        yield ANYTHING
    if listed := [*column.missing, *(column.spellings if isinstance(column, Text) else ())]:
        yield f"(?i:{'|'.join(map(re.escape, listed))})"
