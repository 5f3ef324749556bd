"""JSON Lines. A row's number is its line's, a nested key becomes `outer.inner`, and numbers keep their digits."""

import json
import re
from collections.abc import Iterator

from pipeline.engine.reading.chunks import Chunk, Header, Rows, chunk_of
from pipeline.engine.reading.formats.base import Reader, not_read
from pipeline.engine.reading.formats.text import blocks, encoding_of
from pipeline.engine.reading.limits import MAX_COLUMNS, MAX_LINE_BYTES
from pipeline.model.declaration.feeds import File

_EXACT = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


class JsonLines(Reader):
    suffixes = (".jsonl", ".ndjson")
    signature = rb'(\xef\xbb\xbf)?\s*{ *"[^"\n]*" *:'
    is_preferred = False
    header_row = 0
    encoding: str

    def __init__(self, file: File, encoding: str | None) -> None:
        super().__init__(file, encoding)
        self.encoding = encoding or encoding_of(file)

    def heads(self) -> dict[str, Rows]:
        """Any line may bring a new key, so all are looked at."""
        keys: dict[str, str] = {}
        first: list[dict[str, str]] = []
        for record in (record for lines in self._lines() for line in lines if (record := _record(line))):
            keys |= record
            if len(first) < 100:
                first.append(record)
            if len(keys) > MAX_COLUMNS:
                break
        if not keys:
            raise not_read(self.file, "text in which no line is a JSON object")
        return {"": [list(keys), *([record.get(key, "") for key in keys] for record in first)]}

    def chunks(self, header: Header) -> Iterator[Chunk]:
        def row(line: bytes) -> list[str] | str:
            if (record := _record(line)) is None:
                return line.decode(errors="backslashreplace") if line.strip() else []
            cells = {key.strip(): text for key, text in record.items()}
            return [cells.get(key, "") for key in header.cells]

        for lines in self._lines():
            yield chunk_of(map(row, lines), header)

    def _lines(self) -> Iterator[list[bytes]]:
        return map(bytes.splitlines, blocks(self.file, self.encoding, 4 * MAX_LINE_BYTES))


def _record(line: bytes) -> dict[str, str] | None:
    try:
        parsed = _EXACT.decode(line.decode())
        record = dict(_flat(parsed, "")) if isinstance(parsed, dict) else None
    except (ValueError, RecursionError):
        return None
    is_text = not (record and b"\\u" in line and _HALF_A_CHARACTER.search("".join([*record, *record.values()])))
    return record if is_text else None


def _flat(record: dict[str, object], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
            yield prefix + key, text
