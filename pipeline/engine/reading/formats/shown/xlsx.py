"""Parsing a sheet's XML is slow, so it is first searched for any sign of such a cell."""

import re
from collections.abc import Callable, Iterator
from posixpath import join, normpath
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from pipeline.engine.reading.formats.shown.cells import UNCALCULATED, Shown, is_percent, pads
from pipeline.engine.reading.limits import MAX_SHEET_CELLS
from pipeline.errors import DeliveryError
from pipeline.model.declaration.feeds import File
from pipeline.model.facts.places import column_number

_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
_TRUE = ("1", "true")
_HIDDEN = rb""" hidden=["'][1t]"""
_ERROR = rb""" t=["']e["']"""
_FORMULA_WITHOUT_RESULT = rb"[/:]f>(?!<(?:\w+:)?v>[^<])|f(?: [^<>]*)?/>(?!<(?:\w+:)?v>[^<])"
_FORMULA_WITH_ZERO = rb"f>\s*<(?:\w+:)?v>0<"


def inspect(file: File, archive: ZipFile) -> Callable[[str], Shown]:
    for sheet in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
        _refuse_if_vast(file, archive, sheet)
    book, relations = _xml(archive, "xl/workbook.xml"), _xml(archive, "xl/_rels/workbook.xml.rels")
    targets = {each.get("Id"): normpath(join("/xl", each.get("Target", "")))[1:] for each in relations}
    members = {
        sheet.get("name"): targets.get(next((id for key, id in sheet.items() if key.endswith("}id")), None))
        for sheet in book.iterfind(".//{*}sheet")
    }
    # A program that cannot calculate stores 0, and asks the spreadsheet to work the formula out.
    zero_is_unset = any(each.get("fullCalcOnLoad") in _TRUE for each in book.iterfind("{*}calcPr"))
    from_1904 = any(each.get("date1904") in _TRUE for each in book.iterfind("{*}workbookPr"))
    formats, struck = _formats_that_matter(styles := _xml(archive, "xl/styles.xml")), _struck_styles(styles)
    signs = [_ERROR, _HIDDEN, _FORMULA_WITHOUT_RESULT, *([_FORMULA_WITH_ZERO] if zero_is_unset else [])]
    if formats or struck:
        signs.append(f""" s=["'](?:{"|".join([*formats, *struck])})["']""".encode())

    def shown_in(sheet: str) -> Shown:
        member = members.get(sheet) or ""
        shown = Shown(counts_from_1904=from_1904)
        if member in archive.namelist() and any(re.search(s, b) for b in _blocks(archive, member) for s in signs):
            _parse(archive, member, shown, formats, struck, zero_is_unset=zero_is_unset)
        return shown

    return shown_in


def _xml(archive: ZipFile, member: str) -> Element:
    return fromstring(archive.read(member)) if member in archive.namelist() else Element("absent")


def _formats_that_matter(styles: Element) -> dict[str, str]:
    """Returns the formats that change what a cell shows, by the number with which a cell names its style."""
    own = {each.get("numFmtId", ""): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    codes = ((_BUILT_IN_FORMATS | own).get(xf.get("numFmtId", ""), "") for xf in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(at): code for at, code in enumerate(codes) if pads(code) or is_percent(code)}


def _struck_styles(styles: Element) -> set[str]:
    fonts = enumerate(font.find("{*}strike") for font in styles.iterfind("{*}fonts/{*}font"))
    struck = {str(at) for at, strike in fonts if strike is not None and strike.get("val", "1") in _TRUE}
    return {str(at) for at, xf in enumerate(styles.iterfind("{*}cellXfs/{*}xf")) if xf.get("fontId") in struck}


def _parse(
    archive: ZipFile, member: str, shown: Shown, formats: dict[str, str], struck: set[str], *, zero_is_unset: bool
) -> None:
    row = -1
    with archive.open(member) as stream:
        for _, element in iterparse(stream):
            if not element.tag.endswith("}row"):
                continue
            row, column, prefix = int(element.get("r") or row + 2) - 1, -1, element.tag.removesuffix("row")
            if element.get("hidden") in _TRUE:
                shown.hidden.add(row)
            for cell in element:
                if len(cell) and cell.get("s") in struck:
                    shown.struck.add(row)
                column = column_number(place.rstrip("0123456789")) - 1 if (place := cell.get("r")) else column + 1
                kind, value = cell.get("t", "n"), cell.findtext(f"{prefix}v")
                unset = value is None or (kind == "n" and (not value or (zero_is_unset and value == "0")))
                if kind == "e":
                    shown.texts[row, column] = value or UNCALCULATED
                elif unset and kind != "inlineStr" and cell.find(f"{prefix}f") is not None:
                    shown.texts[row, column] = UNCALCULATED
                elif kind == "n" and value and (number_format := formats.get(cell.get("s", "0"))):
                    shown.note_number((row, column), float(value), number_format)
            element.clear()


def _refuse_if_vast(file: File, archive: ZipFile, sheet: str) -> None:
    """One stray cell in the far corner would make the reader allocate every cell up to it."""

    def in_filled_cells(reference: bytes) -> Iterator[bytes]:
        pattern = re.compile(rb' r="' + reference + rb'"[^>/]{0,200}>')
        return (found for block in _blocks(archive, sheet) for found in set(pattern.findall(block)))

    # A sheet that ends by column Z is within the limit, however long.
    if wide := max(in_filled_cells(rb"([A-Z]{2,3})\d+"), key=lambda c: (len(c), c), default=b"").decode():
        rows = max(map(int, in_filled_cells(rb"[A-Z]+(\d{1,10})")), default=0)
        if rows * column_number(wide) > MAX_SHEET_CELLS:
            raise DeliveryError(
                f"{file.name} has a sheet that is filled as far as column {wide} and row {rows:,}, "
                f"and the limit is {MAX_SHEET_CELLS:,} cells; delete any stray cells, or save it as CSV."
            )


def _blocks(archive: ZipFile, member: str) -> Iterator[bytes]:
    """They overlap, so that no tag is lost between two."""
    block = b""
    with archive.open(member) as stream:
        while piece := stream.read(2**22):
            yield (block := block[-256:] + piece)
