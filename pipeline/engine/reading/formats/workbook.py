"""Excel and OpenDocument workbooks."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import chain, islice, repeat
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from pipeline.engine.reading.chunks import Chunk, Header, Rows, as_text, chunk_of
from pipeline.engine.reading.formats.base import Reader, seekable, unreadable
from pipeline.engine.reading.formats.shown import Shown, inspect
from pipeline.engine.reading.limits import MAX_COLUMNS, MAX_HEADER_ROW, MAX_SHEET_CELLS
from pipeline.errors import DeliveryError
from pipeline.model.columns.types import Date
from pipeline.model.declaration.feeds import File
from pipeline.model.facts.files import Oddity

ROWS_PER_CHUNK = 50_000
DIGITS_KEPT = 15
DAYS_TO_1904 = 1462
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")
_DAY_COUNT = re.compile(r"\d{5}(\.\d+)?")


class _Book:
    def __init__(self, file: File) -> None:
        content = seekable(file)
        with unreadable(file, CalamineError, ParseError):
            self.shown_in = inspect(file, content)
            # From an open file, the library goes by the content and not by the name.
            with io.BytesIO(content.getvalue()) if isinstance(content, io.BytesIO) else content.open("rb") as stream:
                self.values = CalamineWorkbook.from_filelike(stream)


class Worksheet(Reader):
    suffixes = (".xlsx", ".xlsm", ".xls", ".ods")
    signature = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
    is_workbook = True
    sheet: str

    def __init__(self, file: File, book: _Book, name: str, *, is_visible: bool) -> None:
        super().__init__(file, None)
        self._book, self.sheet, self.is_visible = book, name, is_visible

    @classmethod
    def sheets_of(cls, file: File, encoding: str | None) -> Sequence[Reader]:
        book = _Book(file)
        sheets = (sheet for sheet in book.values.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet)
        return [cls(file, book, sheet.name, is_visible=sheet.visible == SheetVisibleEnum.Visible) for sheet in sheets]

    def heads(self) -> dict[str, Rows]:
        return {"": list(islice(self._rows(), 2 * MAX_HEADER_ROW))}

    def chunks(self, header: Header) -> Iterator[Chunk]:
        dates = [at for at, column in header.declared.items() if isinstance(column, Date)]
        rows = islice(self._rows(header.amounts, dates if self._shown.counts_from_1904 else ()), header.row, None)
        width = len(header.names)
        while batch := list(islice(rows, ROWS_PER_CHUNK)):
            yield chunk_of((_as_line(row) if "".join(row[width:]).strip() else row for row in batch), header)

    def marked_rows(self) -> dict[int, Oddity]:
        marks: list[tuple[Oddity, set[int]]] = [("hidden", self._shown.hidden), ("struck", self._shown.struck)]
        return {row + 1: mark for mark, rows in marks for row in rows}

    def filled_rows(self) -> int:
        return sum(any(cell != "" for cell in row) for row in self._values.iter_rows()) if self._values.start else 0

    def release(self) -> None:
        for held in ("_values", "_shown"):
            vars(self).pop(held, None)

    @cached_property
    def _values(self) -> CalamineSheet:
        with unreadable(self.file, CalamineError):
            return self._book.values.get_sheet_by_name(self.sheet)

    @cached_property
    def _shown(self) -> Shown:
        with unreadable(self.file, ParseError, ValueError):
            return self._book.shown_in(self.sheet)

    @property
    def left(self) -> int:
        start = [self._values.start[1]] if self._values.start else []
        return min(chain(start, (column for _, column in self._shown.texts)), default=0)

    def _rows(self, amounts: Collection[int] = (), from_1904: Collection[int] = ()) -> Iterator[list[str]]:
        values, shown, left = self._values, self._shown, self.left
        if values.start is None or values.end is None:
            return
        bottom, right = (max(cell[axis] for cell in (values.end, *shown.texts)) for axis in (0, 1))
        if (bottom + 1) * min(right + 1 - left, MAX_COLUMNS) > 2 * MAX_SHEET_CELLS:
            raise DeliveryError(f"{self.file.name} has a stray formula far from its table; delete it.")
        texts, scaled, merged = (defaultdict[int, dict[int, object]](dict) for _ in range(3))
        for (row, column), text in shown.texts.items():
            texts[row][column - left] = text
        for row, column in shown.percent:
            scaled[row][column - left] = True
        for (top, column), (last, _) in chain(values.merged_cell_ranges or [], shown.merged):
            for row in range(top, min(last, bottom) + 1) if left <= column <= right else ():
                merged[row][column - left] = row > top
        before, after, above = [""] * (values.start[1] - left), [""] * (right - values.end[1]), list[str]()
        stored: Iterator[Sequence[object]] = chain(values.iter_rows(), repeat([""] * values.width))
        for number, cells in zip(range(bottom + 1), stored, strict=False):
            line = [*before, *(cell if type(cell) is str else _cell_text(cell) for cell in cells), *after]
            for at, replacement in texts.get(number, {}).items():
                line[at] = str(replacement)
            for at in (at for at in scaled.get(number, ()) if _NUMBER.fullmatch(line[at])):
                line[at] = f"{Decimal(line[at]).scaleb(2):f}%"
            for at in (at for at in from_1904 if at < len(line) and _DAY_COUNT.fullmatch(line[at])):
                line[at] = str(Decimal(line[at]) + DAYS_TO_1904)
            for at, is_covered in merged.get(number, {}).items():
                line[at] = line[at] or (above[at] if is_covered else "")
                # A label holds for each row. An amount would be counted for each, or for just one of its columns.
                line[at] += " (merged)" if at in amounts and _NUMBER.fullmatch(line[at]) else ""
            yield (above := line)


def _cell_text(cell: object) -> str:
    """A spreadsheet has rounded any longer number, so it is written as one that has lost digits."""
    is_rounded = isinstance(cell, int | float) and abs(cell) >= 10**DIGITS_KEPT
    return f"{cell:.14E}" if is_rounded else as_text(cell)


def _as_line(cells: Sequence[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(cells)
    return line.getvalue()
