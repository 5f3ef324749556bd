"""Turns the columns of a wide file into rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.engine.reading.chunks import Header, Spread
from pipeline.engine.reading.oddities import TOTAL
from pipeline.errors import DeliveryError
from pipeline.model.columns.wide import Template, named_in
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import ROWS_PER_COLUMN


def is_wide(table: Table, matched: Collection[str]) -> bool:
    """A file may have the rows already, as a template or an export has."""
    return any(table.column(name).raw_name not in matched for name in named_in(table.wide))


def headers_read(table: Table, cells: Sequence[str], *, strictly: bool) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Yields, for each header that becomes rows: its position, its column of figures, and the texts in it."""
    columns = {column.name: column for column in table.file_columns}
    templates = {figures: Template(text, columns) for figures, text in table.wide.items()}
    for at, cell in enumerate(cells if templates else ()):
        tries = ((f, t.read(cell, strictly=s)) for s in dict.fromkeys((True, strictly)) for f, t in templates.items())
        figures, texts = next((each for each in tries if each[1]), ("", None))
        # A column of totals would count everything twice.
        if texts and not any(
            TOTAL.search(text) and text.lower() not in getattr(columns[name], "spellings", ())
            for name, text in texts.items()
        ):
            yield at, figures, texts


def spreads_in(file: str, cells: Sequence[str], table: Table, taken: Collection[int]) -> list[Spread]:
    spreads: dict[tuple[str, ...], Spread] = {}
    for at, figures, texts in (each for each in headers_read(table, cells, strictly=False) if each[0] not in taken):
        raw = {table.column(name).raw_name: texts[name] for name in named_in(table.wide)}
        spread = spreads.setdefault(tuple(map(str.lower, raw.values())), Spread(raw, {}))
        if (first := spread.figures.setdefault(table.column(figures).raw_name, at)) != at:
            raise DeliveryError(f"Columns {first + 1} and {at + 1} of {file} hold the same figures; remove one.")
    return list(spreads.values())


class Lengthener:
    """An empty cell gives no row. A row of the file that gives none stands for itself, and so stays in the ledger."""

    def __init__(self, header: Header, left: int) -> None:
        self._header, self._left = header, left
        self._spread = {header.names[at] for each in header.spreads for at in each.figures.values()}
        added = [raw for each in header.spreads for raw in (*each.texts, *each.figures)]
        labels = {column.raw_name: column.header or column.name for column in header.declared.values()}
        own = {name: cell for name, cell in zip(header.names, header.cells, strict=False) if name not in self._spread}
        self.headers = own | {raw: labels.get(raw, raw) for raw in added}
        self.without_figures: list[int] = []
        self._ids: list[np.ndarray] = []

    def lengthened(self, rows: pa.Table, schema: pa.Schema) -> pa.Table:
        names, pieces, gave = self._header.names, [], np.zeros(len(rows), bool)

        def piece(chosen: pa.Table, given: Mapping[str, pa.Array]) -> pa.Table:
            cells = dict(zip(chosen.column_names, chosen.columns, strict=True)) | dict(given)
            return pa.table([cells.get(f.name, pa.nulls(len(chosen), f.type)) for f in schema], schema)

        for spread in self._header.spreads:
            blank = (pc.utf8_is_space(rows[names[at]]).fill_null(True) for at in spread.figures.values())
            chosen = rows.filter(filled := pc.invert(reduce(pc.and_, blank)))
            gave |= filled.to_numpy()
            given = {raw: pa.repeat(text, len(chosen)) for raw, text in spread.texts.items()}
            given |= {raw: chosen[names[at]] for raw, at in spread.figures.items()}
            given["_row"] = pc.add(chosen["_row"], self._column(spread))
            pieces.append(piece(chosen, given))
        rest = rows.filter(~gave)
        self.without_figures += rest.filter(pc.is_null(rest["_line"]))["_row"].to_pylist()
        pieces.append(piece(rest, {"_row": pc.add(rest["_row"], self._column(self._header.spreads[0]))}))
        long = pa.concat_tables(pieces)
        self._ids.append(long["_row"].to_numpy())
        return long

    def made_of(self, rows: Sequence[int]) -> list[int]:
        """Returns the ids of the rows that these of the file gave."""
        return [int(each) for ids in self._ids for each in ids[np.isin(ids % ROWS_PER_COLUMN, rows)]]

    def _column(self, spread: Spread) -> int:
        return (self._left + min(spread.figures.values()) + 1) * ROWS_PER_COLUMN
