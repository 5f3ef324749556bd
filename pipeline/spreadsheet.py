"""Writes workbooks in which text stays text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

from pipeline.errors import UsageError
from pipeline.store.disk.files import replacing

MAX_ROWS = 1_048_576
MAX_CELL_LENGTH = 32_767


@contextmanager
def new_workbook(path: Path) -> Iterator[Any]:
    """Rows go to disk as they are written, so each sheet must be written from top to bottom."""
    import xlsxwriter  # Slow to import, and most runs write no workbook.

    with replacing(path) as draft:
        options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd", "nan_inf_to_errors": True}
        try:
            with xlsxwriter.Workbook(draft, options | {"use_zip64": True}) as book:
                yield book
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def write_row(sheet: Any, row: int, values: Sequence[object], formats: Sequence[Any]) -> None:
    for column, (value, style) in enumerate(zip(values, formats, strict=True)):
        # A cell holds 15 digits, and no date before March 1900.
        too_long = isinstance(value, int) and abs(value) >= 10**15
        too_early = isinstance(value, date) and (value.year, value.month) < (1900, 3)
        if isinstance(value, str) or too_long or too_early:
            if len(text := str(value)) > MAX_CELL_LENGTH:
                raise UsageError(f"Row {row + 1} of {sheet.name} has a text too long for a cell; use CSV or Parquet.")
            sheet.write_string(row, column, text, style)
        else:
            sheet.write(row, column, value, style)
