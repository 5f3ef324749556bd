import re
from dataclasses import dataclass, field

Cell = tuple[int, int]
"""A cell is a row and a column, counted from 0."""
UNCALCULATED = "#FORMULA!"
"""A formula that has no stored result is read as this."""


@dataclass
class Shown:
    texts: dict[Cell, str] = field(default_factory=dict)
    """These texts are read in place of their cells' values."""
    percent: set[Cell] = field(default_factory=set)
    merged: list[tuple[Cell, Cell]] = field(default_factory=list)
    hidden: set[int] = field(default_factory=set)
    struck: set[int] = field(default_factory=set)
    """Rows, both."""
    counts_from_1904: bool = False

    def note_number(self, cell: Cell, value: float, number_format: str) -> None:
        if is_percent(number_format):
            self.percent.add(cell)
        elif pads(number_format) and value.is_integer() and 0 <= value < 10**15:
            picture = _picture(number_format)
            if len(digits := str(int(value))) < picture.count("0"):
                padded = iter(digits.zfill(picture.count("0")))
                self.texts[cell] = "".join(next(padded) if each == "0" else each for each in picture)


def pads(number_format: str) -> bool:
    """Says whether a number format pads with zeros, as 00000 does for a postcode."""
    return bool(re.fullmatch(r"0[0 -]*0", _picture(number_format)))


def is_percent(number_format: str) -> bool:
    return "%" in re.sub(r'"[^"]*"|\\.', "", number_format)


def _picture(number_format: str) -> str:
    return re.sub(r'[\\"]', "", number_format.partition(";")[0])
