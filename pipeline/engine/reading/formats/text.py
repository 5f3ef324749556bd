"""A text file as UTF-8, in blocks of whole lines."""

from collections.abc import Iterator
from itertools import islice

import charset_normalizer
import pyarrow as pa

from pipeline.engine.reading.formats.base import streamed
from pipeline.engine.reading.limits import MAX_LINE_BYTES
from pipeline.errors import DeliveryError, Remedy
from pipeline.model.feeds import File

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def encoding_of(file: File, megabytes: int | None = None) -> str:
    """The library takes bytes in memory, so it gets the first megabyte that has anything to tell."""
    with streamed(file) as stream:
        pieces = iter(lambda: stream.read(MAX_LINE_BYTES) + stream.readline(MAX_LINE_BYTES), b"")
        # An endless line is refused when it is read, and must not be searched to its end here.
        text = next(
            (piece for piece in islice(pieces, megabytes) if not piece.isascii() or len(piece) == 2 * MAX_LINE_BYTES),
            b"",
        )
    # With chunks of one character, the library asks only what decodes, and not what looks most like prose.
    found = charset_normalizer.from_bytes(
        text + bytes(len(text) % 2), steps=1, chunk_size=1, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if found is None:
        raise DeliveryError(f"{file.name} is not UTF-8, UTF-16 or Windows-1252 text", Remedy("encoding"))
    return found.encoding


def blocks(file: File, encoding: str, size: int, longest: int = MAX_LINE_BYTES) -> Iterator[bytes]:
    with streamed(file) as stream:
        # Arrow would copy each block twice, even with nothing to convert.
        text = (
            stream
            if encoding == "utf_8"
            else pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
        )
        rest = text.read(3).removeprefix(b"\xef\xbb\xbf")
        while piece := text.read(size):
            # A last CR waits for the LF that may follow it.
            end = piece.rfind(b"\n") + 1
            end = max(end, piece.rfind(b"\r", end, -1) + 1)
            block, rest = (b"".join([rest, memoryview(piece)[:end]]), piece[end:]) if end else (b"", rest + piece)
            if len(rest) > longest or _has_long_line(block, longest):
                raise DeliveryError(
                    f"{file.name} has a line longer than {longest:,} bytes, which is the limit; "
                    "check that it is a table."
                )
            if block:
                yield block
        if rest:
            yield rest + b"\n"


def _has_long_line(block: bytes, longest: int) -> bool:
    start = 0
    while len(block) - start > longest:
        window = (start, start + longest + 1)
        end = block.rfind(b"\n", *window)
        if (end := end if end >= 0 else block.rfind(b"\r", *window)) < 0:
            return True
        start = end + 1
    return False
