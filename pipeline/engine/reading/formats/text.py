"""A text file as UTF-8, in blocks of whole lines."""

import codecs
from collections.abc import Iterator

import pyarrow as pa

from pipeline.engine.reading.formats.base import streamed
from pipeline.engine.reading.limits import MAX_DETECTED_BYTES, MAX_LINE_BYTES
from pipeline.errors import DeliveryError
from pipeline.model.declaration.feeds import File

ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp1250", "cp1254", "cp1251", "cp1253", "cp1255", "cp1256", "cp874"),
    *("gb18030", "big5", "cp932", "cp949"),
]
"""Each one more is also one more wrong answer for a short file. docs/reference/files.md has the measurement."""
NO_EVIDENCE, WEAK_EVIDENCE = 0.02, 0.05
"""Levels of chardet's confidence. A unit such as `10³/µL` is no evidence of any language, and one name is weak."""


def encoding_of(file: File) -> str:
    with streamed(file) as stream:
        text = stream.read(MAX_DETECTED_BYTES + 1)
    if text.isascii() and b"\0" not in text:
        return "utf-8"
    import chardet  # Slow to import, and most files are ASCII.

    found = chardet.detect(text, max_bytes=MAX_DETECTED_BYTES, include_encodings=ENCODINGS, compat_names=False)
    encoding = codecs.lookup(found["encoding"] or "utf-8").name.removesuffix("-sig")
    if not found["encoding"] or found["confidence"] >= WEAK_EVIDENCE:
        return encoding
    if found["confidence"] < NO_EVIDENCE or text.decode(encoding, "replace") == text.decode("cp1252", "replace"):
        return "cp1252"
    raise DeliveryError(
        f"{file.name} is not UTF-8, and has too few letters to tell {encoding} from cp1252; "
        "save it as UTF-8, or give the setting encoding."
    )


def blocks(file: File, encoding: str, size: int, longest: int = MAX_LINE_BYTES) -> Iterator[bytes]:
    with streamed(file) as stream:
        # Arrow would copy each block twice, even with nothing to convert.
        text = (
            stream
            if codecs.lookup(encoding).name == "utf-8"
            else pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
        )
        # One line in Windows-1252 makes that the whole file's encoding, and so that of UTF-8's mark.
        rest = text.read(6).removeprefix(codecs.BOM_UTF8).removeprefix(codecs.BOM_UTF8.decode("cp1252").encode())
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
