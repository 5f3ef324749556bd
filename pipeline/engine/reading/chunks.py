"""The shape in which every file format hands over its rows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.model.columns.types import Column
from pipeline.sqltext import NO_BREAK

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Spread:
    """Describes the columns of a wide file that give one row for each of the file's rows."""

    texts: dict[str, str]
    """Their headers give this text to each raw column."""
    figures: dict[str, int]
    """Each raw column of figures is read from the field at this position."""


@dataclass(frozen=True)
class Header:
    separator: str
    """The separator is empty where the format has none."""
    row: int
    cells: list[str]
    """There is one cell for each field of a data row."""
    names: list[str]
    """These name the raw columns. They are fewer than `cells` where a row ends in fields that hold nothing."""
    unknown: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    declared: dict[int, Column] = field(default_factory=dict)
    """Each position is listed with the first column that reads its field."""
    amounts: set[int] = field(default_factory=set)
    """The fields at these positions are numbers, and no part of the key."""
    spreads: list[Spread] = field(default_factory=list)
    own_rows: Rows = ()
    """These are the header's rows as the file has them."""
    titles: Rows = ()
    only_deletions: bool = False
    lacks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Chunk:
    """Holds consecutive rows below the header, blank ones included."""

    fields: list[pa.Array]
    """There is one array for each raw column. All are null in a malformed row."""
    malformed: pa.Array
    """This has the whole line where a row is malformed, and null elsewhere."""

    def __len__(self) -> int:
        return len(self.malformed)

    def has_content(self) -> pa.Array | None:
        """Says which rows are not blank, or returns None if all of them have content."""
        content = pc.is_valid(self.malformed)
        for cells in self.fields:
            filled = pc.fill_null(pc.invert(pc.utf8_is_space(cells)), False)
            content = pc.or_(content, filled)
            if pc.all(content).as_py():
                return None
        return content


class Bytes:
    """Holds a column's text as NumPy sees it, for quick tests that spare nearly every value a dearer one."""

    def __init__(self, cells: pa.Array) -> None:
        _, offsets, data = cells.buffers()
        self.text = np.frombuffer(data or b"", np.uint8)
        bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset) if len(cells) else np.zeros(1, int)
        self.filled = bounds[1:] > bounds[:-1]
        self.starts, self.ends = bounds[:-1][self.filled], bounds[1:][self.filled]
        self.first, self.last = self.text[self.starts], self.text[self.ends - 1]

    def may_be_padded(self) -> bool:
        """Says whether some value starts or ends with anything but a visible ASCII character."""
        return any((edge.view(np.int8) <= ord(" ")).any() for edge in (self.first, self.last))

    def may_be_decomposed(self) -> bool:
        """Says whether some value has an accent apart from its letter, as macOS may write it."""
        return bool(len(self.text) and self.text.max() >= 0xCC and (self.text >> 1 == 0xCC >> 1).any())

    def has(self, pattern: bytes) -> bool:
        """Says whether the values, run together, have this pattern of characters outside ASCII."""
        return self._is_wide and bool(re.search(pattern, self.text.data))

    @cached_property
    def _is_wide(self) -> bool:
        return bool(len(self.text) and self.text.max() >= 0x80)

    def may_be_disguised(self) -> bool:
        is_marked = (self.first == ord("=")) | (self.first == ord("'")) | (self.first == ord("\\"))
        return bool(is_marked.any()) or self.has(rb"\xc2\xa0|\xe2\x80[\x87\xaf]")

    def may_be_garbled(self) -> bool:
        return self.has(rb"\xc3[\x82-\xa9][\xc2\xc5\xc6\xcb\xe2]|(?:[\xc2\xc3][\x80-\xbf]){4}|\xef\xbf\xbd")

    def may_hold_null(self) -> bool:
        starts = self.starts[(self.first == ord("N")) & (self.last == ord("L"))]
        return bool((self.text[starts + 1] == ord("U")).any())

    def may_hold_dates(self) -> bool:
        """Says whether some value could be like 2024-04-01, 1-Apr or Oct-14."""
        sizes, dash = self.ends - self.starts, ord("-")
        iso, short = self.starts[sizes == 10], (sizes == 5) | (sizes == 6)
        return bool(
            ((self.text[iso + 4] == dash) & (self.text[iso + 7] == dash)).any()
            or ((self.text[self.ends[short] - 4] == dash) | (self.text[self.starts[short] + 3] == dash)).any()
        )

    def may_hold_errors(self) -> bool:
        """Says whether some value could be like #N/A, Err:502 or 1.19908001234567E+15."""
        if (self.first == ord("#")).any():
            return True
        ends = self.ends[self.ends - self.starts >= len("Err:502")]
        fourth_last = self.text[ends - 4]
        rounded, office = ends[fourth_last == ord("E")], ends[fourth_last == ord(":")]
        return bool((self.text[rounded - 3] == ord("+")).any() or (self.text[office - 5] == ord("r")).any())


def undisguised(cells: pa.Array) -> pa.Array:
    r"""Removes what is the file's way of writing, and no part of the value.

    That is MySQL's \N, the guards in ="007" and '007 that keep a spreadsheet off a number, and no-break spaces.
    """
    cells = pc.replace_substring_regex(cells, r"""^="([^"]*)"$|^'([-+]?\d[\d ./-]*)$|^\\N$""", r"\1\2")
    cells = pc.replace_substring_regex(cells, f"[{NO_BREAK}]", " ")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def as_text(cell: object) -> str:
    if isinstance(cell, float):
        if abs(cell) >= 2**53:  # Past this, the cell cannot have kept every digit.
            return f"{cell:.14E}"
        return str(int(cell)) if cell.is_integer() else repr(cell)
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, datetime):
        return (cell.date() if cell.time() == time() and not cell.tzinfo else cell).isoformat()
    return str(cell)


def chunk_of(rows: Iterable[Sequence[str] | str], header: Header) -> Chunk:
    """A row is its cells, or one string if it is malformed."""
    given = list(rows)
    width = len(header.names)
    blank = [""] * width
    cells = (blank if isinstance(row, str) or not row else row[:width] for row in given)
    columns = zip(*cells, strict=True) if given else [()] * width
    return Chunk(
        [pa.array([cell or None for cell in column], pa.string()) for column in columns],
        pa.array([row if isinstance(row, str) else None for row in given], pa.string()),
    )
