"""Folders for work that leaves nothing behind. They may hold patients' rows, so they lie in the home."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.store.disk.files import make_folder
from pipeline.store.disk.home import Home

_PREFIX = ".scratch-"


class NoScratchSpace(UsageError):
    """The home is read-only, or its disk is full."""


@contextmanager
def scratch_folder(home: Home) -> Iterator[Path]:
    """The folder is in use for as long as the file beside it is locked, and a lock dies with its process."""
    from filelock import FileLock  # Slow to import.

    folder = home.root / f"{_PREFIX}{os.urandom(6).hex()}"
    lock = FileLock(folder.with_suffix(".lock"), thread_local=False)
    try:
        make_folder(home.root)
        lock.acquire()
    except OSError as error:
        raise NoScratchSpace(
            f"This needs scratch space in {home.root}, and cannot write there: {error.strerror}."
        ) from None
    try:
        yield make_folder(folder)
    finally:
        _remove(folder)
        lock.release()


def clear_scratch_folders(home: Home) -> None:
    """Removes those of processes that were killed."""
    for folder in home.root.glob(f"{_PREFIX}*/"):
        from filelock import FileLock

        with suppress(OSError), FileLock(folder.with_suffix(".lock"), blocking=False):  # Its Timeout is an OSError.
            _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)
