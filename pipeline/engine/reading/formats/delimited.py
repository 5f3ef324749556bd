"""Delimited text. Arrow parses each block in which every line is a whole row; others go line by line."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from pipeline.engine.ahead import one_ahead
from pipeline.engine.reading.chunks import Chunk, Header, Rows, chunk_of
from pipeline.engine.reading.formats.base import Reader
from pipeline.engine.reading.formats.text import blocks, encoding_of
from pipeline.engine.reading.limits import MAX_HEADER_ROW, MAX_LINE_BYTES, MAX_LINES_PER_ROW
from pipeline.model.declaration.feeds import File

SEPARATORS = ",;\t|"
BLOCK_BYTES = 8 * 2**20
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))


class Delimited(Reader):
    suffixes = (".csv", ".tsv", ".txt", ".psv", ".gz")
    is_fallback = True
    encoding: str

    def __init__(self, file: File, encoding: str | None) -> None:
        super().__init__(file, encoding)
        self.encoding = encoding or encoding_of(file)
        first = next(blocks(file, self.encoding, 2 * MAX_LINE_BYTES), b"")
        self._head = [line.decode(errors="replace") for line in first.splitlines(True)[: 2 * MAX_HEADER_ROW]]

    def heads(self) -> dict[str, Rows]:
        text = "".join(self._head)
        # Splitting by a separator that is absent reads the file as one column, which is worth one try.
        absent = [separator for separator in SEPARATORS if separator not in text]
        return {s: list(csv.reader(self._head, delimiter=s)) for s in SEPARATORS if s not in absent[1:]}

    def is_fixed_width(self) -> bool:
        lines = [line.rstrip() for line in self._head[:20] if line.strip()]
        starts = Counter(gap.end() for line in lines for gap in re.finditer(r"(?<=\S)  +", line))
        ends = Counter(gap.start() for line in lines for gap in re.finditer(r"(?<=\S)(  +|$)", line) if starts)
        return bool(starts) and max((*starts.values(), *ends.values())) >= max(0.8 * len(lines), 2)

    def chunks(self, header: Header) -> Iterator[Chunk]:
        return one_ahead(self._chunks(header)) if self.file.size > MAX_LINE_BYTES else self._chunks(header)

    def _chunks(self, header: Header) -> Iterator[Chunk]:
        above = csv.reader(self._head, delimiter=header.separator)
        list(islice(above, header.row))
        to_skip = above.line_num
        waiting: list[bytes] = []
        for block in blocks(self.file, self.encoding, BLOCK_BYTES):
            if to_skip:
                block = _without_first_lines(block, to_skip)
                to_skip = 0
            if not waiting and (chunk := _parse_whole(block, header)):
                yield chunk
            else:
                rows, waiting = _parse_lines(waiting + block.splitlines(), header, final=False)
                yield chunk_of(rows, header)
        if waiting:
            yield chunk_of(_parse_lines(waiting, header, final=True)[0], header)


def _without_first_lines(block: bytes, count: int) -> bytes:
    return block[sum(map(len, block[: 2 * MAX_LINE_BYTES + 3].splitlines(True)[:count])) :]


def _parse_whole(block: bytes, header: Header) -> Chunk | None:
    if b"\\" in block and b'\\"' in block:
        return None
    names = [str(at) for at in range(len(header.cells))]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=not block.isascii(),
            ),
        )
    except pa.ArrowInvalid:
        return None
    used, surplus = table.columns[: len(header.names)], table.columns[len(header.names) :]
    if b'"' in block:
        last = table.columns[-1][-1].as_py() or ""
        if len(table) != block.count(b"\n") or last.endswith(("\n", "\r")):
            return None  # A quoted line break, or a quote that is never closed.
    if any(column.null_count != len(table) for column in surplus):
        return None
    return Chunk([column.chunk(0) for column in used], pa.nulls(len(table), pa.string()))


def _parse_lines(lines: list[bytes], header: Header, *, final: bool) -> tuple[list[Sequence[str] | str], list[bytes]]:
    """Returns the rows, and the last lines if their quote may yet be closed by the next block."""
    rows: list[Sequence[str] | str] = []
    at = 0
    while at < len(lines):
        try:
            line = lines[at].decode()
        except UnicodeDecodeError:
            rows.append(lines[at].decode(errors="backslashreplace"))
            at += 1
            continue
        span, line = 1, _with_doubled_quotes(line, header) if '\\"' in line else line
        cells = (
            next(csv.reader([line + "\n"], delimiter=header.separator)) if '"' in line else line.split(header.separator)
        )
        if cells[-1].endswith("\n"):
            if not final and len(lines) - at < MAX_LINES_PER_ROW:
                return rows, lines[at:]
            cells, span = _spanning_row(lines[at : at + MAX_LINES_PER_ROW], header) or ([line], 0)
        if span and len(cells) == len(header.cells) and not "".join(cells[len(header.names) :]).strip():
            rows.append(cells)
        else:
            rows.append(line if "".join(cells).strip() else [])
        at += span or 1
    return rows, []


def _with_doubled_quotes(line: str, header: Header) -> str:
    """MySQL puts a backslash before a quote. A line is read so if it makes a row only that way."""

    def is_a_row(text: str) -> bool:
        try:
            return len(next(csv.reader([text], delimiter=header.separator, strict=True))) == len(header.cells)
        except csv.Error:
            return False

    doubled = re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else "\\", line)
    return doubled if not is_a_row(line) and is_a_row(doubled) else line


def _spanning_row(lines: list[bytes], header: Header) -> tuple[list[str], int] | None:
    """Returns a row with quoted line breaks, or None if the first line's quote was simply never closed."""
    reader = csv.reader(
        io.TextIOWrapper(io.BytesIO(b"\n".join(lines)), "utf-8", "backslashreplace"),
        delimiter=header.separator,
        strict=True,
    )
    try:
        cells = next(reader)
    except csv.Error:
        return None
    width = len(header.cells)
    # A stray quote further down can close it by chance. Text that is itself a whole row gives that away.
    swallowed = width > 3 and any(
        line.count(header.separator) == width - 1 for cell in cells for line in cell.split("\n")[1:]
    )
    return (cells, reader.line_num) if len(cells) == width and not swallowed else None
