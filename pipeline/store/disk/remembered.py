"""Keeps what depends on a declaration alone in the user's cache, as Python keeps its bytecode. It holds no data."""

from collections.abc import Callable
from contextlib import suppress

from platformdirs import user_cache_path

from pipeline.store.disk.files import write_json
from pipeline.store.disk.records import Record, find_record


def remembered(key: str, kind: type[Record], work_out: Callable[[], Record]) -> Record:
    """The `key` is a hash of all that the answer depends on. An answer that cannot be kept is worked out again."""
    path = user_cache_path("healthpipe") / f"{key}.json"
    with suppress(OSError):
        if (known := find_record(path, kind)) is not None:
            return known
    answer = work_out()
    with suppress(OSError):
        write_json(path, answer)
    return answer
