"""Stata, SPSS and SAS files. Rows are numbered from 1, as those programs number them.

A column that is declared a number or a code gets the stored value, and any other gets the value's label.
"""

import re
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from pipeline.engine.reading.chunks import Chunk, Header, Rows, as_text
from pipeline.engine.reading.formats.base import Reader, seekable, unreadable
from pipeline.errors import DeliveryError, Remedy
from pipeline.model.columns.types import Code, Column, Date, Quantity
from pipeline.model.declaration.feeds import File

CELLS_PER_CHUNK = 5_000_000
_KINDS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


class Statistical(Reader):
    suffixes = tuple(_KINDS)
    companions = (".sas7bcat",)
    is_preferred = False
    header_row = 0

    def __init__(self, file: File, encoding: str | None) -> None:
        super().__init__(file, encoding)
        try:
            self._library = import_module("pyreadstat")
        except ImportError:
            raise DeliveryError(f"{file.name} is a Stata, SPSS or SAS file", Remedy("install", value="stats")) from None
        self._content, self._kind = seekable(file), _KINDS[file.suffix]
        self._options: dict[str, object] = {"encoding": encoding} if encoding and self._kind != "por" else {}
        self._options |= {"user_missing": True} if self._kind not in ("por", "xport") else {}
        self._first, self._about = self._read(0, 100)
        self._labels = self._value_labels()

    def heads(self) -> dict[str, Rows]:
        rows = zip(*self._first.values(), strict=True)
        return {"": [list(self._first), *([_text(cell) for cell in row] for row in rows)]}

    def chunks(self, header: Header) -> Iterator[Chunk]:
        start, size = 0, CELLS_PER_CHUNK // len(self._first)
        while True:
            columns, _ = self._read(start, size)
            fields = [self._field(name, header.declared.get(at), columns[name]) for at, name in enumerate(self._first)]
            yield Chunk(fields, pa.nulls(len(fields[0]), pa.string()))
            if len(fields[0]) < size or (start := start + size) == self._about.number_rows:
                return

    def placeholders(self, header: str) -> list[str]:
        labels = self._labels.get(header, {})
        measured = [
            cell for cell in self._first.get(header, ()) if isinstance(cell, int | float) and cell not in labels
        ]
        worded = (
            _text(code) for code, label in labels.items() if not re.search(r"\d", label) and not isinstance(code, str)
        )
        return [code for code in worded if measured and re.fullmatch(r"-\d+|9+\d|8+[89]|77+", code)]

    def _field(self, name: str, column: Column | None, cells: list[Any]) -> pa.Array:
        labels: dict[object, str] = self._labels.get(name, {})
        if isinstance(column, Quantity | Date) or (isinstance(column, Code) and not column.values):
            # What the file itself calls missing, such as 99 for "refused", is no value.
            ranges = self._about.missing_ranges.get(name, ())
            tags = self._about.missing_user_values.get(name, ())
            filled = (cell for cell in set(cells) if cell is not None)
            labels = {cell: "" for cell in filled if cell in tags or any(_within(cell, each) for each in ranges)}
            if isinstance(column, Quantity):  # With its label it is no number, unless the column calls it missing.
                codes = (code for code in self.placeholders(name) if code not in column.missing)
                labels = {int(code): f"{code} ({self._labels[name][int(code)]})" for code in codes} | labels
        return pa.array([labels.get(cell, _text(cell)) or None for cell in cells], pa.string())

    def _read(self, start: int, rows: int) -> tuple[dict[str, list[Any]], Any]:
        if not isinstance(self._content, Path):
            self._content.seek(0)
        read = getattr(self._library, f"read_{self._kind}")
        with unreadable(self.file, self._library.ReadstatError, self._library.PyreadstatError, OverflowError):
            columns, about = read(
                self._content, row_offset=start, row_limit=rows, output_format="dict", **self._options
            )
        return {name: list(cells) for name, cells in columns.items()}, about

    def _value_labels(self) -> dict[str, dict[object, str]]:
        """SAS keeps them in a catalogue: the one with the file's own name, or else the only one beside it."""
        own = [each for each in self.file.companions if _stem(each) == _stem(self.file)] or self.file.companions
        if self._kind != "sas7bdat" or not own:
            return dict(self._about.variable_value_labels)
        if len(own) > 1:
            raise DeliveryError(f"{self.file.name} has several catalogues beside it; give its own the same name.")
        with unreadable(own[0], self._library.ReadstatError, self._library.PyreadstatError):
            formats = self._library.read_sas7bcat(seekable(own[0]), output_format="dict")[1].value_labels
        return {name: formats[label] for name, label in self._about.variable_to_label.items() if label in formats}


def _stem(file: File) -> str:
    return PurePosixPath(file.name).stem.lower()


def _text(cell: object) -> str:
    return "" if cell is None or cell != cell else as_text(cell)


def _within(cell: Any, bounds: Mapping[str, Any]) -> bool:
    return isinstance(cell, str) == isinstance(bounds["lo"], str) and bool(bounds["lo"] <= cell <= bounds["hi"])
