"""Ways to read a client's files in chunks."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from inspect import isgeneratorfunction
from itertools import count, islice
from pathlib import Path
from typing import cast

import pandas as pd

from pipeline.errors import UsageError

Parser = Callable[[str, int | None, int], pd.DataFrame | Iterable[pd.DataFrame]]
PIECE_ROWS = 1_000_000


def list_directory_files(base_path: str | Path, file_regex: str) -> list[str]:
    """Returns the files whose names match anywhere, sorted so that chunks are the same in every run."""
    if not Path(base_path).is_dir():
        raise UsageError(f"{base_path} is not a folder.")
    return sorted(
        str(path) for path in Path(base_path).iterdir() if path.is_file() and re.search(file_regex, path.name)
    )


def files_fetcher(
    files: Sequence[str], batch_size: int, file_parser: Callable[[str], pd.DataFrame], start_batch: int = 0
) -> Iterator[pd.DataFrame]:
    """A chunk is `batch_size` files, or with 0 all of them."""
    size = int(batch_size) if batch_size > 0 else max(len(files), 1)
    for first in range(start_batch * size, len(files), size):
        yield pd.concat(map(file_parser, files[first : first + size]), ignore_index=True)


def big_files_fetcher(
    files: Sequence[str], batch_size: int, file_parser: Parser, has_header: bool = True, start_batch: int = 0
) -> Iterator[pd.DataFrame]:
    """A chunk is about `batch_size` rows, or with 0 all of them.

    `file_parser(path, rows, rows_to_skip)` yields the file in pieces of that size, or returns just the one piece.
    """
    return islice(_chunks(files, int(batch_size), file_parser, has_header), start_batch, None)


def _chunks(files: Sequence[str], size: int, parser: Parser, has_header: bool) -> Iterator[pd.DataFrame]:
    waiting: list[pd.DataFrame] = []
    for path in files:
        with suppress(pd.errors.EmptyDataError):
            parsed = parser(path, size if size > 0 else PIECE_ROWS if isgeneratorfunction(parser) else None, 0)
            if isinstance(parsed, pd.DataFrame):
                yield from _piece_by_piece(path, parsed, size, parser, has_header)
                continue
            for piece in parsed:
                waiting.append(piece)
                if 0 < size <= sum(map(len, waiting)):
                    yield pd.concat(waiting, ignore_index=True)
                    waiting = []
    if waiting:
        yield pd.concat(waiting, ignore_index=True)


def _piece_by_piece(
    path: str, frame: pd.DataFrame, size: int, parser: Parser, has_header: bool
) -> Iterator[pd.DataFrame]:
    columns = frame.columns
    for skip in count(size, size):
        if len(frame):
            yield frame
        if size <= 0 or len(frame) < size:
            return
        frame = cast(pd.DataFrame, parser(path, size, skip))
        # After a skip, the parser takes the last row of the chunk before for the header.
        if has_header and len(frame.columns) == len(columns):
            frame.columns = columns
