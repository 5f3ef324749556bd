"""An OpenDocument cell holds the text that it shows, beside its value."""

import re
from collections.abc import Callable
from functools import cache
from itertools import product
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile

from pipeline.engine.reading.formats.shown.cells import UNCALCULATED, Shown
from pipeline.engine.reading.limits import MAX_COLUMNS

_TABLE, _OFFICE, _STYLE = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office", "style")
)
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
MOST_REPEATS = 100_000


def inspect(archive: ZipFile) -> Callable[[str], Shown]:
    @cache
    def sheets() -> dict[str, Shown]:
        found, shown, row, struck, from_1904 = {}, Shown(), 0, set[str | None](), False
        with archive.open("content.xml") as stream:
            for _, element in iterparse(stream):
                if element.tag == f"{_STYLE}style":
                    lines = (each.get(f"{_STYLE}text-line-through-style", "none") for each in element)
                    struck |= {element.get(f"{_STYLE}name")} if set(lines) - {"none"} else set()
                elif element.tag == f"{_TABLE}null-date":
                    from_1904 = element.get(f"{_TABLE}date-value", "").startswith("1904")
                elif element.tag == f"{_TABLE}table":
                    shown.counts_from_1904 = from_1904
                    found[element.get(f"{_TABLE}name", "")], shown, row = shown, Shown(), 0
                elif element.tag == f"{_TABLE}table-row":
                    rows = range(row, row := row + _count(element, "rows-repeated"))
                    _note_row(shown, rows[:MOST_REPEATS], element, struck)
                    element.clear()
        return found

    return lambda name: sheets().get(name, Shown())


def _count(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _note_row(shown: Shown, rows: range, element: Element, struck: set[str | None]) -> None:
    column = 0
    if element.get(f"{_TABLE}visibility", "visible") != "visible":
        shown.hidden.update(rows)
    for cell in element:
        columns = range(column, column := column + _count(cell, "columns-repeated"))[:MAX_COLUMNS]
        kind, text = cell.get(f"{_OFFICE}value-type"), "".join(t for p in cell.iterfind("{*}p") for t in p.itertext())
        if cell.get(f"{_CALC}value-type") == "error" or (cell.get(f"{_TABLE}formula") and not kind):
            shown.texts |= dict.fromkeys(product(rows, columns), text or UNCALCULATED)
        elif kind == "float" and re.fullmatch(r"0[\d -]*\d", text):
            shown.texts |= dict.fromkeys(product(rows, columns), text)
        elif kind == "percentage":
            shown.percent.update(product(rows, columns))
        if text and cell.get(f"{_TABLE}style-name") in struck:
            shown.struck.update(rows)
        if (span := _count(cell, "rows-spanned")) > 1 or _count(cell, "columns-spanned") > 1:
            shown.merged.append(((rows[0], columns[0]), (rows[0] + span - 1, columns[0])))
