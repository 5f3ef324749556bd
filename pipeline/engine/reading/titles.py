"""Tells labels from data: a title from rows that a sort has put above the header, and a header from a record."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from statistics import median

from pipeline.engine.reading.chunks import Header, Rows
from pipeline.errors import DeliveryError, Remedy
from pipeline.messages import some
from pipeline.model.columns.types import Date, Quantity
from pipeline.model.names import loose

ROWS_COMPARED = 50
YEAR = re.compile(r"(19|20)\d\d")
DAY_OR_MONTH = re.compile(
    r"(19|20)\d\d([-/M]?\d\d|[-/]\d\d?[-/]\d\d?)|(\d\d?[-/.]){1,2}(19|20)\d\d|\d\d?/\d\d?/\d\d"
    r"|[^\W\d_]{3,9}\.?[-/ ](19|20)?\d\d|(19|20)\d\d[-/ ][^\W\d_]{3,9}"
)
_NUMBER = re.compile(r"[-+]?[\d.,]+")


def titles_among(file: str, above: Rows, header: Header, below: Rows, declared: int) -> Rows:
    """Returns the filled rows above the header. The first `declared` rows are titles, whatever they look like."""
    filled = {number: row for number, row in enumerate(above, 1) if "".join(row).strip()}
    if not filled:
        return ()
    rows = [row for row in below if len(row) == len(header.cells) and "".join(row).strip()][:ROWS_COMPARED]
    if data := [str(n) for n, row in filled.items() if n > declared and _is_like_data(row, header, rows)]:
        raise DeliveryError(
            f"{file} has data above its header, which is on row {len(above) + 1}: row {some(data)}",
            Remedy("title_rows", value=str(len(above))),
        )
    return list(filled.values())


def _kind(cell: str) -> str:
    if not re.search(r"\d", cell):
        return "words"
    return "figure" if len(re.findall(r"[^\W\d]", cell)) <= 1 and not cell[0].isalpha() else "mixed"


def likeness(cells: Mapping[int, str], below: Rows, typed: Collection[int] = ()) -> dict[int, bool]:
    """Returns, for each cell above a column with digits throughout, whether it is like that column's values."""
    telling = {}
    for at, cell in cells.items():
        kinds = {_kind(each[at].strip()) for each in below if at < len(each) and each[at].strip()}
        if at in typed:
            kinds = kinds - {"words"} | {"figure"}
        if kinds and "words" not in kinds:
            telling[at] = _kind(cell) in kinds
    return telling


def _is_like_data(row: Sequence[str], header: Header, below: Rows) -> bool:
    width = len(header.names)
    cells = {at: cell.strip() for at, cell in enumerate(row[:width]) if cell.strip()}
    usual = median([sum(map(bool, each)) for each in below] or [width])
    is_label = (cell.endswith(":") or loose(cell) == loose(header.cells[at]) for at, cell in cells.items())
    if len(cells) < max(min(2, width), usual / 2) or any(is_label):
        return False
    typed = [at for at, column in header.declared.items() if isinstance(column, Date | Quantity)]
    telling = [is_like and (width > 1 or " " not in cells[at]) for at, is_like in likeness(cells, below, typed).items()]
    # Where every column holds words, only a full row gives itself away.
    return 2 * sum(telling) >= len(telling) if telling else width > 1 and len(cells) >= usual


def labels_in(row: Sequence[str], below: Rows) -> list[str]:
    """Returns the cells that could head a column.

    A number or a date can if it is one of a series, or unlike those beneath.
    """
    cells = {at: cell.strip() for at, cell in enumerate(row) if cell.strip()}
    whole = [int(cell) for cell in cells.values() if cell.isascii() and cell.isdigit() and len(cell) < 9]
    is_a_series = len(whole) > 2 and whole[0] in (0, 1) and all(b - a == 1 for a, b in pairwise(whole))

    def is_a_label(at: int, cell: str) -> bool:
        beneath = [each[at].strip() for each in below if at < len(each) and each[at].strip()]
        for form in (YEAR, DAY_OR_MONTH):
            if form.fullmatch(cell):
                return not beneath or 2 * sum(bool(form.match(each)) for each in beneath) < len(beneath) + (
                    len(whole) > 2
                )
        return is_a_series and cell.isdigit() if _NUMBER.fullmatch(cell) else any(map(str.isalnum, cell)) or cell == "%"

    return [cell for at, cell in cells.items() if is_a_label(at, cell)]


def is_a_record(row: Sequence[str], below: Rows) -> bool:
    """Says whether a row that would be the header is like those beneath it, as in a file that has none."""
    labels = labels_in(row, below)
    alike = likeness({at: cell.strip() for at, cell in enumerate(row) if cell.strip()}, below)
    figures = [at for at, is_like in alike.items() if is_like and row[at].strip() not in labels]
    return bool(figures) and 2 * len(figures) >= sum(_kind(row[at].strip()) != "mixed" for at in alike)


def is_a_rule(row: Sequence[str]) -> bool:
    """Says whether the row is one cell of dashes, as CDC WONDER draws between a table and its notes."""
    return bool(row and re.fullmatch(r"-{3,}", row[0]) and not any(row[1:]))


def is_a_subheader(row: Sequence[str], below: Rows) -> bool:
    """Says whether a row has HXL tags, a line of dashes, or words of its own above every column of figures."""
    cells = {at: cell.strip() for at, cell in enumerate(row) if cell.strip()}
    if all(re.fullmatch(r"#[a-z]\S*( +\+\S+)*", cell) for cell in cells.values()):
        return 2 * len(cells) >= len(row)
    if all(re.fullmatch(r"[-=_+:| ]{2,}", cell) for cell in cells.values()):
        return True
    alike = likeness(cells, below) if len(below) > 1 else {}
    words = {cells[at] for at in alike if not re.match(r"(?i)#|(n/?a|null|nan|\W+)$", cells[at])}
    is_own = not any(at < len(each) and each[at].strip() == cell for at, cell in cells.items() for each in below)
    return len(words) > 1 and is_own and not any(alike.values())
