"""What lies in a source's inbox."""

import time
from pathlib import Path

from pipeline.engine.reading.delivery import READABLE, is_litter, listing, stem

STILL_COPYING = (".part", ".partial", ".filepart", ".crdownload", ".tmp")


def deliveries_in(inbox: Path) -> dict[str, Path]:
    """By batch name. Of two files that differ only in extension, the second keeps its extension."""
    found: dict[str, Path] = {}
    for path in sorted(inbox.iterdir()) if inbox.is_dir() else ():
        if not is_litter(path) and (path.is_dir() or path.suffix.lower() in READABLE):
            found[path.name if stem(path) in found else stem(path)] = path
    return found


def has_settled(path: Path, seconds: float) -> bool:
    """Copying can preserve a file's modification time, but not its change time."""
    try:
        files = listing(path)
        touched = max(max(stat.st_mtime, stat.st_ctime) for stat in (p.stat() for p in (path, *files)))
    except OSError:
        return False
    copying = any(file.suffix.lower() in STILL_COPYING for file in files)
    return bool(files) and not copying and abs(time.time() - touched) >= seconds
