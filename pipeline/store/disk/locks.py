"""Locks that the system releases when their process dies."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.store.disk.files import make_folder
from pipeline.store.disk.home import Home


def lock_path(home: Home, *name: str) -> Path:
    return home.lake / ".locks" / hashlib.sha256("/".join(name).encode()).hexdigest()[:24]


@contextmanager
def locked(home: Home, *name: str, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    from filelock import FileLock, Timeout  # Slow to import, and a query takes no lock.

    path = lock_path(home, *name)
    make_folder(path.parent)
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        waiting()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_locked(home: Home, *name: str) -> bool:
    from filelock import FileLock, Timeout

    try:
        with FileLock(lock_path(home, *name), blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # Nothing runs in a home that cannot be written to.
        return False
