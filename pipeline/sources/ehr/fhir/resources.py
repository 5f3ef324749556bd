"""The resources in a delivery's files, as blocks of JSON text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from pipeline.engine.reading.formats.base import streamed, unreadable
from pipeline.engine.reading.formats.text import blocks
from pipeline.errors import DeliveryError
from pipeline.model.declaration.feeds import File

MAX_JSON_BYTES = 2**28
"""Of one line or one Bundle, which is parsed in memory."""
BLOCK_BYTES = 2**25
START_BYTES = 2**16
WHOLE_FILE = 0
"""The number of a resource that is a file of its own, and no line."""
_LINES = (".ndjson", ".jsonl")


def _suffix(file: File) -> str:
    return PurePosixPath(file.name.lower().removesuffix(".gz")).suffix


def _start(file: File) -> bytes:
    with suppress(DeliveryError), unreadable(file), streamed(file) as stream:
        return stream.read(START_BYTES)
    return b""


def fhir_files(present: Sequence[File]) -> list[File]:
    """Returns a delivery's FHIR files.

    If any begins like a resource, every JSON file counts, so that a damaged one is not passed over.
    """

    def begins_like_one(file: File) -> bool:
        return not file.problem and bool(re.match(rb'[^\w{]*{.*"resourceType"', _start(file).replace(b"\0", b""), re.S))

    named = {file.name for file in present if _suffix(file) in (".json", *_LINES) or file.problem}
    others = {file.name for file in present if file.name not in named and begins_like_one(file)}
    is_fhir = others or any(begins_like_one(file) for file in present if file.name in named)
    return [file for file in present if file.name in named or file.name in others] if is_fhir else []


def transaction_day(files: Sequence[File]) -> date | None:
    """Reads the day of a bulk export from its manifest, or else from the log in which its client repeats that."""
    others = (file for file in files if _suffix(file) == ".json" or PurePosixPath(file.name).name == "log.ndjson")
    for start in (_start(file).replace(b"\0", b"") for file in others):
        if found := re.search(rb'"transactionTime"\s*:\s*"(\d{4}-\d\d-\d\d)', start):
            with suppress(ValueError):
                return date.fromisoformat(found[1].decode())
    return None


def is_by_line(file: File) -> bool:
    return _suffix(file) in _LINES or bool(re.match(rb"[^\n{]*{[^\n]*}\s*\n\s*{", _start(file)))


def texts_of(file: File, encoding: str) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Line numbers and lines. Raises a DeliveryError if the file cannot be read to its end."""
    if file.problem:
        raise DeliveryError(file.problem)
    with unreadable(file):
        if is_by_line(file):
            first = 1
            for block in blocks(file, encoding, BLOCK_BYTES, MAX_JSON_BYTES):
                ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
                yield np.arange(first, first + len(ends)), _cut(block, ends)
                first += len(ends)
            return
        whole = bytearray()
        for block in blocks(file, encoding, BLOCK_BYTES, MAX_JSON_BYTES):
            whole += block
            if len(whole) > MAX_JSON_BYTES:
                raise DeliveryError(f"{file.name} is over {MAX_JSON_BYTES:,} bytes, a Bundle's limit; ask for ndjson.")
        yield np.array([WHOLE_FILE]), _cut(bytes(whole), np.array([len(whole)]))


def _cut(block: bytes, ends: np.ndarray) -> pa.Array:
    """Cuts a block into lines without a copy.

    A byte that is not UTF-8 becomes an escape that JSON lacks, which costs its line alone.
    """
    offsets = pa.py_buffer(np.insert(ends, 0, 0).astype(np.int32))
    texts = pa.Array.from_buffers(pa.binary(), len(ends), [None, offsets, pa.py_buffer(block)])
    try:
        return texts.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([text.decode(errors="backslashreplace") for text in texts.to_pylist()])
