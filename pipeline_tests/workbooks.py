"""Gets and edits workbooks as a facility would, with another library than the one that wrote them."""

import tempfile
from pathlib import Path

import openpyxl

from pipeline.report.feedback import feedback_on


def feedback_for(bench, source, sender, batch=None):
    path = Path(tempfile.mkdtemp(dir=bench.root)) / "feedback.xlsx"
    with feedback_on(bench.home, source, batch) as feedback:
        feedback.write_one(sender, path)
    return path


def rows_sheet(book):
    return next(sheet for sheet in book if sheet.title != "Read me first")


def rows_in(path):
    """By row number, each row's cells by header."""
    header, *rows = rows_sheet(openpyxl.load_workbook(path)).values
    return {number: dict(zip(header, row, strict=True)) for number, row in enumerate(rows, 2)}


def mend(path, cells=None, then=lambda sheet: None):
    """`cells` are by row number and header. Returns a copy under another name."""
    sheet = rows_sheet(book := openpyxl.load_workbook(path))
    header = [cell.value for cell in sheet[1]]
    for number, row in (cells or {}).items():
        for column, value in row.items():
            sheet.cell(number, header.index(column) + 1).value = value
    then(sheet)
    book.save(copy := Path(tempfile.mkdtemp(dir=path.parent)) / "mended (2).xlsx")
    return copy
