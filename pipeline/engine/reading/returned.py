"""Tells a workbook that healthpipe wrote from a delivery, and reads which of its cells were edited."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from unicodedata import normalize

from pipeline.engine.reading.chunks import Header
from pipeline.engine.reading.folders import Listing
from pipeline.engine.reading.formats import READERS, Reader, open_sheets, unreadable
from pipeline.errors import DeliveryError
from pipeline.messages import counted, some
from pipeline.model.declaration.feedback import FIRST_SHEET, PLACE, PROBLEMS, REFERENCE, STAMP_SHEET
from pipeline.model.declaration.feeds import File
from pipeline.store.exchanges.workbooks import Issued, ShownRow, reference

LONGEST_CELL = 32_767
_WORKBOOKS = {suffix for reader in READERS if reader.is_workbook for suffix in reader.suffixes}
_OWN_HEADERS = (PLACE, PROBLEMS, REFERENCE)


@dataclass(frozen=True)
class Edit:
    place: str
    """This says where the row is now, as in "workbook row 3". The delivery's rows have other numbers."""
    reference: str
    shown: ShownRow
    cells: dict[str, str]
    """Each edited raw column has its new text here."""


@dataclass
class Returned:
    edits: list[Edit] = field(default_factory=list)
    not_taken: list[str] = field(default_factory=list)
    """Each sentence tells of something else that was done to the workbook. None holds a value."""


def is_returned(listing: Listing) -> bool:
    """Says whether the first file is a returned workbook. One among a delivery's files is refused when it is read."""
    with suppress(DeliveryError):
        first = listing.files[:1] if listing.path.exists() else []
        return any(file.suffix in _WORKBOOKS and _is_ours(open_sheets(file, None)) for file in first)
    return False


def _is_ours(sheets: Sequence[Reader]) -> bool:
    if any(sheet.sheet == STAMP_SHEET for sheet in sheets):
        return True
    # Without its stamp, it must still not pass for a delivery of whole rows.
    notes = (sheet for sheet in sheets if sheet.sheet == FIRST_SHEET)
    return any(re.fullmatch(r"(?s)For .*: rows to correct", _first_row(sheet)[0]) for sheet in notes)


def stamps_of(file: File) -> list[str]:
    """Returns a workbook's stamps, one for each batch whose rows it has."""
    sheets = open_sheets(file, None) if file.suffix in _WORKBOOKS else []
    if not _is_ours(sheets):
        raise DeliveryError(f"{file.name} is a delivery, and lies among returned workbooks; hand them in apart.")
    return next((_first_row(sheet) for sheet in sheets if sheet.sheet == STAMP_SHEET), [""])


def _first_row(sheet: Reader) -> list[str]:
    with unreadable(sheet.file):
        rows = ([cell.strip() for cell in row if cell] for rows in sheet.heads().values() for row in rows)
        return next(filter(None, rows), [""])


def as_compared(text: str | None) -> str:
    """Returns a cell's text without what a spreadsheet program changes by itself."""
    plain = re.sub(r"(?:_x005F)?_x00[01][0-9A-F]_|[\x00-\x08\x0b-\x1f]", "", (text or "")[:LONGEST_CELL])
    return re.sub(r"[\s\u200b\ufeff]+", " ", normalize("NFC", plain)).strip()


def read_returned(file: File, stamped: Mapping[str, Issued]) -> Returned:
    found, issued = Returned(), next(iter(stamped.values()))  # All have the same headers.
    own = {reference(stamp, at): row for stamp, each in stamped.items() for at, row in enumerate(each.rows)}
    copies: dict[str, list[Edit]] = defaultdict(list)
    added: list[str] = []
    sheets = [sheet for sheet in open_sheets(file, None) if sheet.sheet not in (FIRST_SHEET, STAMP_SHEET)]
    known = {
        as_compared(header)
        for headers in (*map(dict.values, issued.headers.values()), _OWN_HEADERS)
        for header in headers
    }
    for sheet in sheets:
        strange: set[str] = set()
        for number, cells in _rows_of(sheet, found):
            place = f"workbook row {number}" + (f" of sheet {sheet.sheet}" if len(sheets) > 1 else "")
            strange.update(header for header, text in cells.items() if text and header not in known)
            if row := own.get(cited := cells[REFERENCE].lower()):
                copies[cited].append(Edit(place, cited, row, _edited(row, issued.headers[row.table], cells)))
            elif any(cells.values()):
                added.append(place)
        if strange:
            found.not_taken.append(
                f"Sheet {sheet.sheet} has {counted(len(strange), 'added column')}, which is not read."
            )
    if not copies:
        raise DeliveryError(f"{file.name} has none of its rows, or has lost the column '{REFERENCE}'; get it again.")
    for edits in copies.values():
        # Of a row and its copies, the unedited one is the row. Otherwise nothing tells which is.
        meant = edits[0] if len(edits) == 1 else next((edit for edit in edits if not edit.cells), None)
        added += [edit.place for edit in edits if edit is not meant]
        found.edits += [meant] if meant and meant.cells else []
    _refuse_if_sorted_in_part(file, issued, found.edits)
    if added:
        found.not_taken.append(f"Added or copied rows are not taken: {some(added)}. Send new records in a delivery.")
    if removed := [f"row {at}" for at, cited in _as_written(own) if cited not in copies]:
        # The rows of several batches are interleaved, so their places are not known.
        which = f"what was {some(removed)}" if len(stamped) == 1 else counted(len(removed), "row")
        found.not_taken.append(f"Rows were removed, and their records stay as they are: {which}.")
    return found


def _as_written(own: Mapping[str, ShownRow]) -> Iterator[tuple[str, str]]:
    several, last = len({row.table for row in own.values()}) > 1, defaultdict[str, int](lambda: 1)
    for cited, row in own.items():
        last[row.table] += 1
        yield f"{last[row.table]} of {row.table}" if several else str(last[row.table]), cited


def _rows_of(sheet: Reader, found: Returned) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's number, and its cells by their headers."""
    with unreadable(sheet.file):
        rows = sheet.heads()[""]
        at = next((at for at, row in enumerate(rows) if REFERENCE in map(as_compared, row)), None)
        if at is None:
            if any(map(any, rows)):
                found.not_taken.append(f"Sheet {sheet.sheet} is not read: it has no column '{REFERENCE}'.")
            return
        headers = [as_compared(cell) for cell in rows[at]]
        if len(set(named := list(filter(None, headers)))) < len(named):
            raise DeliveryError(f"Two columns of {sheet.file.name} have one header; remove the one that was added.")
        number = at + 1
        for chunk in sheet.chunks(Header("", number, headers, headers)):
            for cells in zip(*(column.to_pylist() for column in chunk.fields), strict=True):
                number += 1
                yield number, {header: (cell or "").strip() for header, cell in zip(headers, cells, strict=True)}


def _edited(row: ShownRow, headers: Mapping[str, str], cells: Mapping[str, str]) -> dict[str, str]:
    present = {raw: cells[as_compared(header)] for raw, header in headers.items() if as_compared(header) in cells}
    return {raw: text for raw, text in present.items() if as_compared(text) != as_compared(row.shown(raw))}


def _refuse_if_sorted_in_part(file: File, issued: Issued, edits: Sequence[Edit]) -> None:
    """If the last column stays behind when the others are sorted, each row would overwrite another record."""

    def cells(row: ShownRow, edited: Mapping[str, str]) -> tuple[str, ...]:
        return row.table, *(as_compared(edited.get(raw, row.shown(raw))) for raw in issued.headers[row.table])

    before = {cells(edit.shown, {}) for edit in edits}
    if moved := [edit.place for edit in edits if cells(edit.shown, edit.cells) in before]:
        raise DeliveryError(
            f"In {file.name}, {some(moved)} now hold what another row held, so some columns were sorted without the "
            f"column '{REFERENCE}'. Nothing was taken; get the workbook again, and sort all of its columns together."
        )
