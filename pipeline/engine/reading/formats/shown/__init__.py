"""What a workbook shows, and the library for its values leaves out: errors, formulas, formats and hidden rows."""

from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from pipeline.engine.reading.formats.base import not_read
from pipeline.engine.reading.formats.shown import ods, xls, xlsx
from pipeline.engine.reading.formats.shown.cells import Shown
from pipeline.engine.reading.limits import MAX_WORKBOOK_BYTES
from pipeline.errors import DeliveryError
from pipeline.model.declaration.feeds import File

__all__ = ["Shown", "inspect"]


def inspect(file: File, content: Path | BytesIO) -> Callable[[str], Shown]:
    """Refuses a workbook that is past a limit. Returns a function of a sheet's name."""
    if not is_zipfile(content):
        return xls.inspect(file, content.read_bytes() if isinstance(content, Path) else content.getvalue())
    archive = ZipFile(content)
    if (size := sum(member.file_size for member in archive.infolist())) > MAX_WORKBOOK_BYTES:
        raise DeliveryError(
            f"{file.name} unpacks to {size:,} bytes, and the limit is {MAX_WORKBOOK_BYTES:,}; save it as CSV."
        )
    names = set(archive.namelist())
    if "xl/workbook.xml" in names:
        return xlsx.inspect(file, archive)
    if {"content.xml", "mimetype"} <= names and b"spreadsheet" in archive.read("mimetype"):
        return ods.inspect(archive)
    raise not_read(file, "a binary workbook" if "xl/workbook.bin" in names else "a document other than a workbook")
