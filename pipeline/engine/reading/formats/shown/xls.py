import io
import struct
from collections.abc import Callable

import xlrd
from xlrd.compdoc import CompDocError

from pipeline.engine.reading.formats.base import not_read, unreadable
from pipeline.engine.reading.formats.shown.cells import Shown
from pipeline.errors import DeliveryError
from pipeline.model.declaration.feeds import File

_FAULTS = (xlrd.XLRDError, CompDocError, struct.error, IndexError, KeyError, AssertionError, ValueError)


def inspect(file: File, content: bytes) -> Callable[[str], Shown]:
    if not content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DeliveryError(f"{file.name} cannot be read (it is cut short, or is no workbook); ask for the file again.")
    if "EncryptedPackage".encode("utf-16-le") in content:
        raise DeliveryError(f"{file.name} has a password; save it without one.")
    if file.suffix in (".doc", ".ppt", ".msg"):
        raise not_read(file, "a document other than a workbook")
    with unreadable(file, *_FAULTS):
        book = xlrd.open_workbook(file_contents=content, formatting_info=True, on_demand=True, logfile=io.StringIO())

    def shown_in(name: str) -> Shown:
        shown = Shown(counts_from_1904=bool(book.datemode))
        with unreadable(file, *_FAULTS):
            sheet = book.sheet_by_name(name)
            for row, cells in enumerate(sheet.get_rows()):
                if any(
                    cell.value != "" and book.font_list[book.xf_list[cell.xf_index].font_index].struck_out
                    for cell in cells
                ):
                    shown.struck.add(row)
                for column, cell in enumerate(cells):
                    if cell.ctype == xlrd.XL_CELL_ERROR:
                        shown.texts[row, column] = xlrd.error_text_from_code.get(cell.value, "#VALUE!")
                    elif cell.ctype == xlrd.XL_CELL_NUMBER:
                        number_format = book.format_map[book.xf_list[cell.xf_index].format_key].format_str
                        shown.note_number((row, column), cell.value, number_format or "")
            shown.hidden = {row for row, about in sheet.rowinfo_map.items() if about.hidden}
            book.unload_sheet(name)
        return shown

    return shown_in
