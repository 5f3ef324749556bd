"""Tells a title above the header from rows of data that a sort has put there."""

import re
from collections.abc import Sequence
from statistics import median

from pipeline.engine.reading.chunks import Header, Rows
from pipeline.errors import DeliveryError, Remedy
from pipeline.messages import some
from pipeline.model.columns import Date, Quantity
from pipeline.model.names import loose

ROWS_COMPARED = 50


def titles_among(file: str, above: Rows, header: Header, below: Rows, declared: int) -> Rows:
    """The filled rows above the header. The first `declared` rows are titles, whatever they look like."""
    filled = {number: row for number, row in enumerate(above, 1) if "".join(row).strip()}
    if not filled:
        return ()
    rows = [row for row in below if len(row) == len(header.cells) and "".join(row).strip()][:ROWS_COMPARED]
    if data := [str(n) for n, row in filled.items() if n > declared and _is_like_data(row, header, rows)]:
        raise DeliveryError(
            f"{file} has data above its header, which is on row {header.row}: row {some(data)}",
            Remedy("title_rows", value=str(header.row - 1)),
        )
    return list(filled.values())


def _kind(cell: str) -> str:
    if not re.search(r"\d", cell):
        return "words"
    return "figure" if len(re.findall(r"[^\W\d]", cell)) <= 1 and not cell[0].isalpha() else "mixed"


def _is_like_data(row: Sequence[str], header: Header, below: Rows) -> bool:
    width = len(header.names)
    cells = {at: cell.strip() for at, cell in enumerate(row[:width]) if cell.strip()}
    usual = median([sum(map(bool, each)) for each in below] or [width])
    is_label = (cell.endswith(":") or loose(cell) == loose(header.cells[at]) for at, cell in cells.items())
    if len(cells) < max(min(2, width), usual / 2) or any(is_label):
        return False
    telling = []
    for at, cell in cells.items():
        kinds = {_kind(each[at].strip()) for each in below if each[at].strip()}
        if isinstance(header.declared.get(at), Date | Quantity):
            kinds = kinds - {"words"} | {"figure"}
        if kinds and "words" not in kinds:
            telling.append(_kind(cell) in kinds and (width > 1 or " " not in cell))
    # Where every column holds words, only a full row gives itself away.
    return 2 * sum(telling) >= len(telling) if telling else width > 1 and len(cells) >= usual
