"""A text file as UTF-8, in blocks of whole lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from pipeline.engine.reading.formats.base import streamed
from pipeline.engine.reading.limits import MAX_LINE_BYTES
from pipeline.errors import DeliveryError, Remedy
from pipeline.model.feeds import File

GUESSED = "cp1252"
"""Any bytes pass for it. Other code pages are not guessed, since a few names cannot tell them apart."""
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", GUESSED]
RUNS_LOOKED_AT = 2_000
_OUTSIDE_ASCII = re.compile(r"[^\x00-\x7f]+")
_HIGH = r"[^\x00-\x7f\xa0]"
_SYMBOL = "[\x80-\x9f¢-©«¬®¯±¶\u00b8¹»-¿\u00d7÷ƒ\u02c6\u02dc\u201a„†‡‰•]"
_NOT_WESTERN = re.compile(
    rf"{_HIGH}{{4}}|(?<![A-Za-z]){_HIGH}{{3}}(?![A-Za-z])"
    rf"|[À-ÿ][¡-¿][À-ÿ]|[ÂÃ][\xa0-\xbf]|â€|[ðþýÐÞÝ]|[A-Za-z][À-ÞŠŒŽŸ][a-z]"
    rf"|[^\W\d_]{_SYMBOL}[^\W\d_]|[a-z][¢¤¦¨¬¯¶\u00b8\u201aƒ\u02c6]|[a-z]³[a-z]|[¤¦¨¬¯¶\u00b8\u201aƒ\u02c6][^\W\d_]"
)
"""What no word of a Western language has, and other alphabets and code pages do when they are read as one."""


def encoding_of(file: File, megabytes: int | None = None) -> str:
    """The library takes bytes in memory, so it gets the first megabyte that has anything to tell."""
    with streamed(file) as stream:
        pieces = iter(lambda: stream.read(MAX_LINE_BYTES) + stream.readline(MAX_LINE_BYTES), b"")
        # An endless line is refused when it is read, and must not be searched to its end here.
        telling = (
            p for p in islice(pieces, megabytes) if not p.isascii() or b"\0" in p or len(p) == 2 * MAX_LINE_BYTES
        )
        text = next(telling, b"")
    if not text:
        return "utf-8"
    import chardet  # Slow to import, and most files are ASCII.

    found = chardet.detect(text, max_bytes=len(text) + 1, include_encodings=ENCODINGS, compat_names=False)
    return codecs.lookup(found["encoding"] or "utf-8").name.removesuffix("-sig")


def _refuse_if_garbled(file: File, block: bytes) -> None:
    """For a block that was read as Windows-1252 on a guess."""
    text = block.decode()
    runs = islice(_OUTSIDE_ASCII.finditer(text), RUNS_LOOKED_AT)
    words = {text[max(run.start() - 1, 0) : run.end() + 1] for run in runs}
    if 10 * sum(bool(_NOT_WESTERN.search(word)) for word in words) >= len(words) > 0:
        what = f"{file.name} is not UTF-8 throughout, and its letters come out garbled as Windows-1252"
        raise DeliveryError(what, Remedy("encoding"))


def blocks(
    file: File, encoding: str, size: int, longest: int = MAX_LINE_BYTES, *, is_a_guess: bool = False
) -> Iterator[bytes]:
    for block in _blocks(file, encoding, size, longest):
        if is_a_guess and encoding == GUESSED and not block.isascii():
            _refuse_if_garbled(file, block)
        yield block


def _blocks(file: File, encoding: str, size: int, longest: int) -> Iterator[bytes]:
    with streamed(file) as stream:
        # Arrow would copy each block twice, even with nothing to convert.
        text = (
            stream
            if codecs.lookup(encoding).name == "utf-8"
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
