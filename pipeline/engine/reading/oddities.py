"""Finds the rows that are no records: totals, footers, and the header or title again."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, takewhile
from math import isclose

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.engine.reading.chunks import Bytes, Chunk, Header
from pipeline.engine.reading.limits import MOST_HEADER_ROWS
from pipeline.engine.reading.titles import is_a_rule, is_a_subheader
from pipeline.errors import DeliveryError
from pipeline.model.facts.files import Oddity
from pipeline.model.names import loose

ROWS_SUMMED = 100_000
"""People add totals to tables that they can look at. In a longer part, sums are not worked out."""
FIRST_ROWS = 12
LAST_ROWS = 100
SMALLEST_CERTAIN_TOTAL = 10
LABEL_COLUMNS = 4
FEWEST_SUMMED = 3
_TOTAL = r"(sub|sous|grand)?[ -]?(totals?|totaux|totales?|totais|totaal|totalt)|sum|somme|suma|soma|gesamt|summe|jumla"
_LABEL = rf"(?i)^\s*((\S+ ){{0,3}}({_TOTAL})|({_TOTAL})[ :(].{{0,40}})[\s:]*$"
TOTAL = re.compile(rf"(?i)\b({_TOTAL})\b")
ONLY_TOTAL = re.compile(rf"(?i)\W*({_TOTAL})( g[eé](n[eé])?ral)?\W*")
"""Unlike `Total cholesterol`, such a label can name nothing else."""
_NOTE = re.compile(r"[#*(]|([^\W\d_]+ ?){1,3}:( |$)")
_REMARK = re.compile(r"^[#*(]|[^\W\d_]{2} ?: |(\S+ +){3}\S")
_WORDS = re.compile(r"[^\W\d_]{2}.*[ :]")


@dataclass(frozen=True)
class _Row:
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class Oddities:
    """Watches one part's chunks go by."""

    def __init__(self, name: str, header: Header) -> None:
        self._name, self._header = name, header
        self._found: dict[int, Oddity] = {}
        self._labelled: list[_Row] = []
        self._kept: list[Chunk] | None = []
        self._last: list[tuple[int, Chunk, list[int]]] = []
        self._own = [loose(cell) for cell in header.cells[: len(header.names)]]
        self._titles = [[cell.strip() for cell in title if cell.strip()] for title in header.titles]
        self._titles += [list(filter(None, map(str.strip, row))) for row in header.own_rows if "".join(row).strip()]
        firsts = {*filter(None, header.cells), *(title[0] for title in self._titles)}
        self._openers = pa.array(
            {form for cell in firsts for form in (cell, cell.lower(), cell.upper(), f"\ufeff{cell}", f'\ufeff"{cell}"')}
        )

    def watch(self, first_row: int, chunk: Chunk, content: pa.Array | None) -> None:
        if self._kept is not None:
            self._kept = [*self._kept, chunk] if first_row + len(chunk) <= ROWS_SUMMED else None
        places = range(len(chunk)) if content is None else np.flatnonzero(content.to_numpy(False))
        if len(places):
            self._last = [*self._last[-1:], (first_row, chunk, [int(at) for at in places[-LAST_ROWS:]])]
        if len(self._own) < 2:
            return
        if first_row == self._header.row + 1:
            self._find_subheaders([self._row(first_row, chunk, int(at)) for at in places[:FIRST_ROWS]])
        for at in self._candidates(chunk):
            row = self._row(first_row, chunk, at)
            if self._repeats_the_head(row):
                self._found[row.number] = "header"
            elif re.match(_LABEL, row.filled[0]) and all(_figures(c) or c[0] in "#-" for c in row.filled[1:]):
                self._labelled.append(row)

    def found(self) -> dict[int, Oddity]:
        last = [(first, chunk, at) for first, chunk, places in self._last for at in places][-LAST_ROWS:]
        if len(self._own) > 1 and last:
            if len((final := self._row(*last[-1])).filled) < len(self._own) or _NOTE.match(final.filled[0]):
                rows = [self._row(*each) for each in last]
                final = rows[-1 - len(remarks := self._remarks(rows))]
            else:
                remarks = []
            self._find_totals([final] if not final.cells[0] and final not in self._labelled else [])
            above = [self._row(*each) for each in last[-len(remarks) - 1 - FEWEST_SUMMED : -len(remarks) - 1]]
            if final.number not in self._found and self._adds_up(final, above):
                self._found[final.number] = "likely_total"
            self._find_footers(final, remarks)
        return self._found

    def _find_subheaders(self, first: list[_Row]) -> None:
        skipped = MOST_HEADER_ROWS if len(first) > 2 * MOST_HEADER_ROWS else 0  # The next may be one too.
        for at, row in enumerate(first[:MOST_HEADER_ROWS]):
            if not is_a_subheader(row.cells, [each.cells for each in first[max(at + 1, skipped) :]]):
                return
            self._found[row.number] = "subheader"

    def _candidates(self, chunk: Chunk) -> Iterator[int]:
        """Yields the rows whose first filled cell could open a header, a title or a total."""
        first = chunk.fields[0]
        if first.null_count:
            line = pc.replace_substring_regex(chunk.malformed, r'^"?([^,;|\t"]*)(?s:.*)', r"\1")
            first = pc.coalesce(*chunk.fields[:LABEL_COLUMNS], line)
        text = Bytes(first)
        is_worded = (text.first > ord("9")) | (text.first < ord("0"))
        places = np.flatnonzero(text.filled)[is_worded]
        if len(places):
            cells = first.take(places)
            distinct = cells.unique() if len(cells) > 1000 else cells
            labels = distinct.filter(pc.match_substring_regex(distinct, _LABEL))
            hits = pc.is_in(cells, pa.concat_arrays([self._openers, labels]))
            yield from map(int, places[hits.to_numpy(False)])

    def _row(self, first_row: int, chunk: Chunk, at: int) -> _Row:
        if (line := chunk.malformed[at].as_py()) is not None:
            cells = next(csv.reader([line.replace("\r", " ")], delimiter=self._header.separator or ","), [line])
        else:
            cells = [field[at].as_py() or "" for field in chunk.fields]
        return _Row(first_row + at, [cell.strip() for cell in cells] if "".join(cells).strip() else [line or "?"])

    def _repeats_the_head(self, row: _Row) -> bool:
        cells = list(map(loose, row.cells))
        same = sum(bool(cell) and cell == own for cell, own in zip(cells, self._own, strict=False))
        named = sum(cell in self._own for cell in cells if cell)
        is_a_header = named >= max(2, 0.6 * len(row.filled))
        if is_a_header and same < named:
            raise DeliveryError(
                f"{self._name} has another header on row {row.number}, with the columns in another order; "
                "deliver the two tables as two files."
            )
        return is_a_header or row.filled in self._titles

    def _find_totals(self, unlabelled: list[_Row]) -> None:
        figured = [row for row in unlabelled if all(map(_figures, row.filled))]
        if not self._labelled and not figured:
            return
        start, kept = self._header.row + 1, self._kept or []
        apart = {row.number - start for row in (*self._labelled, *figured)} | {number - start for number in self._found}

        @cache
        def column(at: int) -> list[str]:
            cells = (cell for chunk in kept for cell in chunk.fields[at].to_pylist())
            return ["" if place in apart else (cell or "").strip() for place, cell in enumerate(cells)]

        @cache
        def running(at: int, mark: int) -> list[float]:
            return [0, *accumulate((_figures(cell) or (0, 0))[mark] if cell else 0 for cell in column(at))]

        @cache
        def counted() -> list[float]:
            rows = zip(*map(column, range(min(len(self._own), LABEL_COLUMNS))), strict=True)
            return [0, *accumulate(map(any, rows))]

        @cache
        def is_always_filled(at: int) -> bool:
            return sum(map(bool, column(at))) >= max(0.9 * counted()[-1], 2)

        def sums(row: _Row, since: int, *, or_counts: bool) -> dict[int, float]:
            """Returns, by place, a row's figures that sum the rows above, or those since the last total."""
            end, figures = row.number - start, enumerate(map(_figures, row.cells[: len(self._own)]))
            return {
                at: figure[mark]
                for at, figure in figures
                if figure and kept
                for mark in (0, 1)
                for totals in ([running(at, mark), counted()] if or_counts else [running(at, mark)])
                for top in (0, since)
                if counted()[end] - counted()[top] >= (1 if row in self._labelled[:1] or since else 2)
                and (figure[mark] or row in figured)
                and isclose(figure[mark], totals[end] - totals[top], rel_tol=1e-3)
            }

        since = 0
        for row in self._labelled:
            blank = (at for at, cell in enumerate(row.cells[: len(self._own)]) if not cell)
            has_gaps = len(row.filled) > 1 and any(map(is_always_filled, blank))
            is_bare = bool(ONLY_TOTAL.fullmatch(row.filled[0]))
            added = sums(row, since, or_counts=is_bare or has_gaps)
            if is_bare:
                is_total = bool(added) or has_gaps or any(cell.startswith("#") for cell in row.filled)
            else:  # One small figure among several is a sum by chance.
                is_total = bool(added) and (
                    len(added) == len(row.filled) - 1 or max(added.values()) >= SMALLEST_CERTAIN_TOTAL
                )
            if is_total or len(row.cells) != len(self._own):
                self._found[row.number], since = "total", row.number - start
            elif len(row.filled) > 1 or len(self._own) > 2:
                self._found[row.number] = "likely_total" if is_bare and not kept else "possible_total"
        for row in figured:
            # Small figures add up by chance, and a row with a blank id is no rarity.
            largest = max(abs(figure[0]) for figure in map(_figures, row.filled) if figure)
            if largest and len(sums(row, 0, or_counts=True)) == len(row.filled) and is_always_filled(0):
                self._found[row.number] = "total" if largest >= SMALLEST_CERTAIN_TOTAL else "likely_total"

    def _adds_up(self, final: _Row, above: list[_Row]) -> bool:
        """A total may have any label, in any language. Two of its figures are exact sums, or the only one is."""
        if len(above) < FEWEST_SUMMED or not self._kept or any(len(r.cells) != len(final.cells) for r in above):
            return False
        start, figures = self._header.row + 1, {at: f for at, cell in enumerate(final.cells) if (f := _figures(cell))}

        def column(at: int) -> Iterator[str]:
            cells = enumerate((cell for chunk in self._kept or () for cell in chunk.fields[at].to_pylist()), start)
            return (cell or "" for number, cell in cells if number < final.number and number not in self._found)

        def terms(cells: Iterable[str], mark: int, most: float) -> list[float]:
            """Returns the terms of a sum, or none once they exceed the figure, as an ordinary record's soon do."""
            found, total = [], 0.0
            for term in filter(None, ((_figures(cell) or (0, 0))[mark] for cell in cells)):
                if (total := total + term) > most + 1e-6:
                    return []
                found.append(term)
            return found

        def is_a_sum(at: int, mark: int) -> bool:
            figure = figures[at][mark]
            if figure < SMALLEST_CERTAIN_TOTAL or not terms((row.cells[at] for row in above), mark, figure):
                return False
            return len(added := terms(column(at), mark, figure)) >= FEWEST_SUMMED and isclose(sum(added), figure)

        sums = sum(is_a_sum(at, 0) or is_a_sum(at, 1) for at in figures if at < len(self._own))
        return sums >= 2 or sums == len(figures) == 1

    def _remarks(self, last: list[_Row]) -> list[_Row]:
        """Returns the short or worded rows at the end, below one that is neither."""
        most = 1 if len(self._own) < 4 else 2

        def is_a_remark(row: _Row) -> bool:
            if row.number in self._found or row in self._labelled:
                return False
            if len(row.filled) > most:
                return bool(_NOTE.match(row.filled[0])) and not any(map(_figures, row.filled[1:]))
            return bool(_WORDS.search(" ".join(row.filled)) or _REMARK.search(row.filled[0]))

        lone = list(takewhile(lambda row: len(row.filled) == 1, reversed(last)))
        below_a_rule = max((at for at, row in enumerate(lone, 1) if is_a_rule(row.cells)), default=0)
        count = max(len(list(takewhile(is_a_remark, reversed(last)))), below_a_rule)
        before = last[-count - 1] if count < len(last) else None
        is_a_row = before and (len(before.filled) > most or before.number in self._found or before in self._labelled)
        return last[len(last) - count :] if is_a_row or (before and not before.cells[0]) else []

    def _find_footers(self, final: _Row, remarks: list[_Row]) -> None:
        """Below a gap, a total or another footer, a few words are enough to tell."""
        before, is_below, has_begun = final.number, self._found.get(final.number) == "total", False
        for row in remarks:
            is_short = len(row.filled) <= (1 if len(self._own) < 4 else 2)
            is_below = is_below or row.number > before + 1 or (is_short and bool(_REMARK.search(" ".join(row.filled))))
            is_below = is_below or is_a_rule(row.cells)
            is_prose = len(row.filled) == 1 or row.filled[0].endswith(":") or " " in row.filled[0]
            if has_begun := has_begun or (is_below and is_prose):
                self._found[row.number] = "footer"
            before = row.number


def _figures(cell: str) -> tuple[float, float] | None:
    """Reads a cell as a number with a decimal point, and as one with a decimal comma."""
    text = re.sub(r"[\s'%]", "", cell)
    if not re.fullmatch(r"-?\d+([.,]\d+)*", text):
        return None
    readings = (text.replace(",", ""), text.replace(".", "").replace(",", "."))
    point, comma = (float(each) if each.count(".") < 2 else 0.0 for each in readings)
    return point, comma
