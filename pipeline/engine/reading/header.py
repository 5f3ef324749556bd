"""Finds the header among a sheet's first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile, zip_longest

from pipeline.engine.reading.chunks import Header, Rows
from pipeline.engine.reading.formats import Reader, unreadable
from pipeline.engine.reading.formats.base import not_read
from pipeline.engine.reading.limits import MAX_COLUMNS, MAX_HEADER_ROW, MOST_HEADER_ROWS
from pipeline.engine.reading.naming import name_columns, spellings_of
from pipeline.engine.reading.titles import is_a_record, is_a_rule, labels_in, likeness, titles_among
from pipeline.engine.reading.wide import headers_read
from pipeline.errors import DeliveryError
from pipeline.model.declaration.tables import Table
from pipeline.model.names import loose
from pipeline.model.privacy.masking import looks_like_a_label
from pipeline.model.settings.resolving import Settings


class Head:
    """Holds a sheet's first rows, and finds the one most like the table's header.

    Without a table, the shape decides.
    """

    def __init__(self, reader: Reader, table: Table | None, settings: Settings) -> None:
        self.reader, self._table, self._settings = reader, table, settings
        with unreadable(reader.file):
            heads = reader.heads()
        spellings = spellings_of(table, settings) if table else {}
        self._known = {loose(spelling) for options in spellings.values() for spelling in options}
        self.is_empty = not any(cell.strip() for rows in heads.values() for row in rows for cell in row)
        self.score, self._separator, self._at, self._height = 0, next(iter(heads)), 0, 1
        places = range(1 if reader.header_row is not None else MAX_HEADER_ROW)
        for separator, at in ((separator, at) for separator, rows in heads.items() for at in places[: len(rows)]):
            for height in range(1, MOST_HEADER_ROWS + 1 if reader.header_row is None else 2):
                rows, below = heads[separator][at : at + height], heads[separator][at + height : at + height + 10]
                if len(rows) == height and (score := self._score(rows, below)) > self.score:
                    self.score, self._separator, self._at, self._height = score, separator, at, height
            if table and self.score >= len({loose(options[0]) for options in spellings.values()}) > 1:
                break
        self._rows = heads[self._separator]

    def _score(self, rows: Rows, below: Rows) -> int:
        if any(len(row) > 2 * MAX_COLUMNS for row in rows[1:]):
            return 0
        cells = joined([row[: MAX_COLUMNS + 1] for row in rows])
        if not self._table:
            may_be_better = len(cells) > self.score and (len(rows) == 1 or _are_one_header(rows, below))
            return _header_likeness(cells, below) if may_be_better else 0
        known = len(self._known.intersection(map(loose, cells)))
        return known and known + len(list(headers_read(self._table, cells, strictly=True)))

    @property
    def width(self) -> int:
        return max((sum(map(bool, row)) for row in self._rows), default=0)

    @property
    def cells(self) -> Sequence[str]:
        return joined(self._rows[self._at : self._at + self._height]) if self.score else ()

    @property
    def has_rows(self) -> bool:
        return any(cell.strip() for row in self._rows[self._at + self._height :] for cell in row)

    def header(self, name: str) -> Header:
        """Raises unless the sheet can be read as the table. `name` is what an error calls it."""
        table, reader = self._table, self.reader
        if self.is_empty:
            raise DeliveryError(f"{name} is empty; it needs at least its header line.")
        if self.score <= 1 and len(self.cells) <= 1 and reader.is_fixed_width():
            raise not_read(reader.file, "text in columns of fixed width")
        above, below = self._rows[: self._at], self._rows[self._at + self._height :]
        is_found_by_shape = not table and reader.header_row is None and self._height == 1
        if (is_found_by_shape and is_a_record(self.cells, below[:10])) or (
            not self.score and (reader.header_row is None or not table)
        ):
            wanted = ", ".join(column.header or column.name for column in table.file_columns[:4]) if table else ""
            raise DeliveryError(
                f"{name} has no header in its first {MAX_HEADER_ROW} rows; add the line that names the columns"
                + (f" ({wanted}, ...)." if wanted else ".")
            )
        if self._separator and self.cells and all(re.fullmatch("'.+'", cell.strip()) for cell in self.cells):
            raise DeliveryError(
                f"{name} has its cells in single quotes, which would become part of each value; "
                "open it with ' as the text qualifier and save it again, or export it with double quotes."
            )
        cells, used = _fit(name, self.cells or self._rows[0], below)
        row = self._at + self._height if reader.header_row is None else reader.header_row
        found = Header(
            self._separator, row, cells, cells[:used], own_rows=self._rows[self._at : self._at + self._height]
        )
        header = name_columns(name, found, table, self._settings, _labels(cells, below, table))
        declared = self._settings.of_part(table, reader.file.name, reader.sheet).title_rows
        return replace(header, titles=titles_among(name, above, header, below, declared or 0))


def _labels(cells: Sequence[str], below: Rows, table: Table | None) -> set[str]:
    """Returns the cells that cannot be a row of data. One that has lost its line end has no values beneath it."""
    rows = [row for row in below if len(row) == len(cells)]
    is_bare = not any(map(any, below)) and (not table or len(cells) <= len(table.file_columns))
    filled = (cell for at, cell in enumerate(cells) if is_bare or any(row[at].strip() for row in rows))
    return set(filter(looks_like_a_label, filled))


def joined(rows: Rows) -> Sequence[str]:
    """Joins a header of several rows into one.

    A group's label also heads the blank cells to its right, as if merged.
    """
    if len(rows) == 1:
        return rows[0]
    cells, groups = [], [""] * len(rows)
    for column in zip_longest(*rows, fillvalue=""):
        own = [cell.strip() for cell in column]
        top = next((at for at, cell in enumerate(own) if cell), 0)
        groups = [*groups[:top], *own[top:]]
        cells.append(" ".join(dict.fromkeys(filter(None, groups))))
    return cells


def _are_one_header(rows: Rows, below: Rows) -> bool:
    """Says, without a table to go by, whether the rows are labels under groups that span several of them."""
    *upper, lowest = ([cell.strip() for cell in row] for row in rows)
    filled = {at: cell for at, cell in enumerate(lowest) if cell}
    if len(labels_in(lowest, below)) < len(filled) or not likeness(filled, below):
        return False

    def has_groups(row: Sequence[str]) -> bool:
        spans = (at and row[at] and row[at + 1 : at + 2] in ([], [""], [row[at]]) for at in range(len(row)))
        is_spanned = any(does and at + 1 in filled and at in filled for at, does in enumerate(spans))
        return is_spanned and not any(cell.endswith(":") for cell in row)

    # One label above the whole table, or above columns that need none, is a title.
    is_needed = len(set(filled.values())) < len(filled) or any(
        cell and at not in filled for at, cell in enumerate(upper[-1])
    )
    is_needed = is_needed or any(cell and cell == lowest[at] for at, cell in enumerate(upper[-1][: len(lowest)]))
    return is_needed and all(map(has_groups, upper))


def _header_likeness(cells: Sequence[str], below: Rows) -> int:
    if len(cells) == 1 and not any(map(str.isalpha, cells[0])):
        return 0  # It is a row of numbers that another separator divides.
    labels = set(labels_in(cells, below))
    # R and pandas leave the header of their row names blank.
    labels |= {""} if len(labels) == len(cells) - 1 > 0 and not cells[0].strip() else set()
    widths = Counter(len(row) for row in takewhile(lambda row: not is_a_rule(row), below) if any(row))
    spare = widths.most_common(1)[0][0] - len(cells) if widths else 0
    fits = abs(spare) <= (len(cells) > 2) or (spare > 0 and len(widths) == 1 and len(labels) == len(cells) > 1)
    return len(labels) if fits else 0


def _fit(file: str, header: Sequence[str], below: Rows) -> tuple[list[str], int]:
    """Some writers end only the header, or only the rows, with separators. The rows' usual width wins."""
    rows = [row for row in below if "".join(row).strip()]
    cells = [cell.strip() for cell in header]
    named = max(at + 1 for at, cell in enumerate(cells) if cell)
    if rows:
        width, count = Counter(map(len, rows)).most_common(1)[0]
        # One long row alone is more likely two that were fused.
        may_be_wider = count > 1 or not "".join(next(row for row in rows if len(row) == width)[len(cells) :]).strip()
        if width >= named and count >= 0.9 * len(rows) and may_be_wider:
            cells = (cells + [""] * width)[:width]
    filled = (at + 1 for row in rows if len(row) == len(cells) for at in range(named, len(row)) if row[at].strip())
    used = max(filled, default=named)
    if used > MAX_COLUMNS:
        raise DeliveryError(f"{file} has {used:,} columns, and the limit is {MAX_COLUMNS:,}.")
    return cells, used
