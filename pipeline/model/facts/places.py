"""Where a row is: its file, its sheet and its number there.

A table can have many parts, each with a row 2. So the lake stores a row's id, which is its number in a table of one
part, and `part * ROWS_PER_PART + number` otherwise, with parts counted from 1. People and their SQL see the number.
Where columns of the file become rows, the id has the column too, above the part.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any, Generic, TypeVar
from unicodedata import normalize

from pipeline.errors import UsageError
from pipeline.messages import some
from pipeline.model.facts.files import Part
from pipeline.model.names import loose, snake_case

MARK_OF_A_COPY = re.compile(r"(?i)(?:(?:^|(?<=/))copy of |(?: ?\(\d+\)|(?: -)? copy(?: \d+)?)+(?=(?:\.\w+)*$))")
"""A browser or a file manager adds this to the name of a copy."""
ROWS_PER_PART = 10**10
MOST_PARTS = 10**5
ROWS_PER_COLUMN = MOST_PARTS * ROWS_PER_PART
AnyPart = TypeVar("AnyPart", bound=Part, covariant=True)


def part_in(row: str) -> str:
    """Returns SQL for the part of a row's id."""
    return f"({row} // {ROWS_PER_PART} % {MOST_PARTS})"


PART_OF_ROW = part_in("_row")


def number_of(row: int) -> int:
    return row % ROWS_PER_PART


def part_of(row: int) -> int:
    return row // ROWS_PER_PART % MOST_PARTS


def letters_of(column: int) -> str:
    """Spells a column's number, from 1, as a spreadsheet heads its columns."""
    return letters_of((column - 1) // 26) + chr(ord("A") + (column - 1) % 26) if column else ""


def column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def part_name(file: str | None, sheet: str | None) -> str:
    return f"{file}, sheet {sheet}" if sheet else str(file)


def row_label(row: int, file: str | None, sheet: str | None) -> str:
    """Returns what follows the word "row" in a sentence. Only among several parts does it name one."""
    number = (
        f"{number_of(row)}, column {letters}" if (letters := letters_of(row // ROWS_PER_COLUMN)) else number_of(row)
    )
    return f"{number} of {part_name(file, sheet)}" if part_of(row) else str(number)


def own_row(finding: Mapping[str, Any]) -> str:
    return row_label(finding["row_number"], finding.get("file"), finding.get("sheet"))


def other_row(finding: Mapping[str, Any]) -> str:
    return row_label(finding["other_row"], finding.get("other_file"), finding.get("other_sheet"))


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def fits(pattern: str, name: str) -> bool:
    """Only * and ? are special, and letter case is ignored."""
    pattern, name = (normalize("NFC", text).casefold() for text in (pattern, name))
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def is_meant(given: str, file: str, sheet: str | None) -> bool:
    """Says whether a person means this part by a name or a pattern: its path, file name, stem or sheet."""
    base = PurePosixPath(file)
    names = filter(None, (file, base.name, base.stem, sheet, sheet and f"{base.stem} {sheet}"))
    return any(
        fits(given, name) if is_pattern(given) else loose(given) in (loose(name), loose(snake_case(name)))
        for name in names
    )


@dataclass(frozen=True)
class RowName:
    """Holds a row as a person names it. Where the table has one part, the number is enough."""

    number: int
    file: str = ""
    sheet: str = ""
    column: str = ""
    """Where columns of the file become rows, the column is named in letters."""


@dataclass(frozen=True)
class Parts(Generic[AnyPart]):
    """Holds the parts of one table in one batch."""

    parts: Sequence[AnyPart]

    def numbered(self) -> dict[int, AnyPart]:
        return dict(enumerate(self.parts, int(len(self.parts) > 1)))

    def of(self, row: int) -> Part:
        return self.parts[max(part_of(row) - 1, 0)] if self.parts else Part(file="", sheet=None)

    def label(self, row: int) -> str:
        return row_label(row, self.of(row)["file"], self.of(row)["sheet"])

    def find(self, named: RowName, table: str) -> int:
        """Returns the id of the row that a person has named."""
        found = self.numbered()
        if named.file:
            exact = {n: part for n, part in found.items() if part["file"] == named.file}
            found = exact or {n: part for n, part in found.items() if is_meant(named.file, part["file"], None)}
        if named.sheet:
            exact = {n: part for n, part in found.items() if part["sheet"] == named.sheet}
            found = exact or {n: part for n, part in found.items() if loose(part["sheet"] or "") == loose(named.sheet)}
        if len(found) == 1 or not self.parts:
            is_wide = any(part.get("is_wide") for part in found.values())
            if is_wide != bool(named.column) or not re.fullmatch("[A-Za-z]{0,3}", named.column):
                advice = "has a row for each column; name that too, as D" if is_wide else "needs no column"
                raise UsageError(f"Row {named.number} of {table} {advice}.")
            return column_number(named.column) * ROWS_PER_COLUMN + next(iter(found), 0) * ROWS_PER_PART + named.number
        names = [part_name(part["file"], part["sheet"]) for part in found.values() or self.parts]
        fault = f"has a row {named.number} in several parts" if found else "has no such part"
        raise UsageError(f"The table {table} {fault}; name the file or the sheet, from {some(names, '; ')}.")
