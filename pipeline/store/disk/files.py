"""Writes that either happen whole or not at all, and that other users cannot read."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

TEMPORARY = ".tmp-"


def now() -> str:
    return datetime.now(UTC).replace(tzinfo=None).isoformat(timespec="microseconds")


def make_folder(path: Path) -> Path:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o770, exist_ok=True)
    return path


def seal(path: Path) -> None:
    """Takes away the world's access, and waits until the content is on disk."""
    path.chmod(path.stat().st_mode & 0o770)
    sync(path)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def temporary_beside(path: Path) -> Path:
    return make_folder(path.parent) / f"{TEMPORARY}{os.urandom(6).hex()}-{path.name}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which becomes `path` if the block ends well."""
    temporary = temporary_beside(path)
    try:
        yield temporary
        seal(temporary)
        temporary.replace(path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, default=vars))
