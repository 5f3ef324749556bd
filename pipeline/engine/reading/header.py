"""Finds the header among a file's first rows, and maps it to a table's columns."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from pipeline.engine.reading.limits import MAX_COLUMNS, MAX_HEADER_ROW
from pipeline.errors import DeliveryError
from pipeline.model.masking import looks_like_a_label
from pipeline.model.names import loose, snake_case
from pipeline.model.settings import Settings
from pipeline.model.tables import ADDED_TO_A_MARKED_WORKBOOK, Table

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Header:
    part: str
    """The separator or sheet under which it was found."""
    row: int
    cells: list[str]
    """One per field of a data row."""
    names: list[str]
    """Raw-layer names. Fewer than `cells` where a row ends in fields that hold nothing."""
    unknown: list[str]
    absent: list[str]


def find_header(file: str, heads: Mapping[str, Rows], table: Table | None, settings: Settings) -> Header:
    """`heads` holds the first rows under each way of splitting the file. Without a table, the shape decides."""
    spellings = _spellings(table, settings) if table else {}
    known = {spelling for options in spellings.values() for spelling in options}

    def score(part: str, index: int) -> int:
        cells = heads[part][index]
        if table:
            return len(known.intersection(map(loose, cells[: MAX_COLUMNS + 1])))
        return _header_likeness(cells, heads[part][index + 1 : index + 11])

    scores = {(p, i): score(p, i) for p, rows in heads.items() for i in range(min(len(rows), MAX_HEADER_ROW))}
    if not any(cell.strip() for rows in heads.values() for row in rows for cell in row):
        raise DeliveryError(f"{file} is empty; it needs at least its header line.")
    part, index = max(scores, key=scores.__getitem__)
    if not scores[part, index]:
        wanted = ", ".join(column.header or column.name for column in table.file_columns[:4]) if table else ""
        raise DeliveryError(
            f"{file} has no header in its first {MAX_HEADER_ROW} rows; add the line that names the columns"
            + (f" ({wanted}, ...)." if wanted else ".")
        )
    cells, used = _fit(file, heads[part][index], heads[part][index + 1 :])
    labels = _labels(cells, heads[part][index + 1 :], table)
    return name_columns(file, Header(part, index + 1, cells, cells[:used], [], []), table, settings, labels)


def name_columns(file: str, found: Header, table: Table | None, settings: Settings, labels: Collection[str]) -> Header:
    """Gives the header's cells their raw-layer names, and raises if the table needs one that is not there.

    Of the cells that the table does not know, an error quotes only `labels`.
    """
    spellings, cells = _spellings(table, settings) if table else {}, found.cells
    matched = _match(file, cells, spellings, labels)
    absent = [column for column in (table.file_columns if table else ()) if column.raw_name not in matched]
    unknown = [cell for at, cell in enumerate(cells) if cell and at not in matched.values()]
    unknown = [cell for cell in unknown if snake_case(cell) not in ADDED_TO_A_MARKED_WORKBOOK]
    for column in absent:
        if table and (column.required or not column.optional):
            raise DeliveryError(
                _lacks(file, found.row, table, column.name, [cell for cell in unknown if cell in labels])
            )
    absent_headers = [column.header or column.name for column in absent if column.optional is True]
    computed = [column.name for column in (table.columns if table else ()) if column.sql]
    names = _raw_names(cells[: len(found.names)], matched, [*spellings, *computed])
    return Header(found.part, found.row, cells, names, unknown, absent_headers)


def refuse_rival_sheets(file: str, heads: Mapping[str, Rows], header: Header, table: Table) -> None:
    """Reading one of two sheets with the same columns would lose the other's rows unseen."""
    needed = {column.raw_name for column in table.file_columns if not column.optional}
    wanted = {loose(cell) for cell, name in zip(header.cells, header.names, strict=False) if name in needed}
    for sheet, rows in heads.items():
        filled = [row for row in rows if any(cell.strip() for cell in row)]
        if sheet != header.part and wanted and any(wanted <= set(map(loose, row)) for row in filled[:-1]):
            raise DeliveryError(
                f"The sheets '{header.part}' and '{sheet}' of {file} could each be the {table.name} table; "
                f"put the rows on one sheet, or choose with the setting tables.{table.name}.sheet."
            )


def _labels(cells: Sequence[str], below: Rows, table: Table | None) -> set[str]:
    """The cells that cannot be a row of data. One that has lost its line end has no values beneath it."""
    rows = [row for row in below if len(row) == len(cells)]
    is_bare = not any(map(any, below)) and (not table or len(cells) <= len(table.file_columns))
    filled = (cell for at, cell in enumerate(cells) if is_bare or any(row[at].strip() for row in rows))
    return set(filter(looks_like_a_label, filled))


def _header_likeness(cells: Sequence[str], below: Rows) -> int:
    labels = {cell for cell in cells if any(map(str.isalpha, cell))}
    widths = Counter(len(row) for row in below if any(row))
    fits = not widths or abs(widths.most_common(1)[0][0] - len(cells)) <= (len(cells) > 2)
    return len(labels) if fits else 0


def _spellings(table: Table, settings: Settings) -> dict[str, list[str]]:
    """For each raw column, the headers that may feed it, best first."""
    spellings: dict[str, list[str]] = {}
    for column in table.file_columns:
        chosen = settings.of(table).aliases.get(column.name, [])
        options = (*chosen, column.header or column.name, *column.aliases, column.name)
        spellings.setdefault(column.raw_name, []).extend(filter(None, map(loose, options)))
    return spellings


def _fit(file: str, header: Sequence[str], below: Rows) -> tuple[list[str], int]:
    """Some writers end only the header, or only the rows, with separators. The rows' usual width wins."""
    rows = [row for row in below if any(cell.strip() for cell in row)]
    cells = [cell.strip() for cell in header]
    named = max(at + 1 for at, cell in enumerate(cells) if cell)
    if rows:
        width, count = Counter(map(len, rows)).most_common(1)[0]
        surplus_is_blank = not any("".join(row[len(cells) :]).strip() for row in rows if len(row) == width)
        if width >= named and count >= 0.9 * len(rows) and surplus_is_blank:
            cells = (cells + [""] * width)[:width]
    filled = (at + 1 for row in rows if len(row) == len(cells) for at in range(named, len(row)) if row[at].strip())
    used = max(filled, default=named)
    if used > MAX_COLUMNS:
        raise DeliveryError(f"{file} has {used:,} columns, and the limit is {MAX_COLUMNS:,}.")
    return cells, used


def _match(file: str, cells: list[str], spellings: Mapping[str, list[str]], labels: Collection[str]) -> dict[str, int]:
    known = {spelling for options in spellings.values() for spelling in options}
    positions: dict[str, int] = {}
    for at, cell in enumerate(cells):
        form = loose(cell) if loose(cell) in known else cell.casefold()
        if form and positions.setdefault(form, at) != at:
            where = f"(columns {positions[form] + 1} and {at + 1})"
            if form in known or cell in labels:
                raise DeliveryError(f"{file} has two columns named '{cell}' {where}; rename or remove one.")
            raise DeliveryError(
                f"{file} has two columns with one header {where}; see whether the header runs on into a row of "
                "data, or else rename or remove one."
            )
    matched: dict[str, int] = {}
    for rank in range(max(map(len, spellings.values()), default=0)):
        for raw_name, options in spellings.items():
            if raw_name not in matched and rank < len(options) and options[rank] in positions:
                matched[raw_name] = positions.pop(options[rank])
    return matched


def _raw_names(cells: list[str], matched: Mapping[str, int], reserved: Sequence[str]) -> list[str]:
    names = {at: raw_name for raw_name, at in matched.items()}
    taken = set(reserved)
    for at, cell in enumerate(cells):
        if at not in names:
            name = snake_case(cell) or f"column_{at + 1}"
            while name in taken:
                name += f"_{at + 1}"
            names[at] = name
            taken.add(name)
    return [names[at] for at in range(len(cells))]


def _lacks(file: str, row: int, table: Table, column: str, unknown: list[str]) -> str:
    header = table.column(column).header or column
    nearest = get_close_matches(loose(header), {loose(cell): cell for cell in unknown}, n=1, cutoff=0.5)
    found = next((cell for cell in unknown if loose(cell) in nearest), None)
    hint = f" (the nearest header is '{found}')" if found else ""
    return (
        f"{file} has no column {header} in its header on row {row}{hint}; add it, or name its header "
        f"with the setting tables.{table.name}.aliases.{column}."
    )
