"""Finds each table's file in a delivery."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pipeline.errors import DeliveryError
from pipeline.model.facts import FileRef
from pipeline.model.feeds import Delivery
from pipeline.model.names import loose
from pipeline.model.settings import Settings
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.store.steps import sha256_of

# A file that changed more lately than this could change again, and keep its times.
COARSEST_CLOCK_SECONDS = 3
TEXT = (".csv", ".tsv", ".txt", ".psv")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
READABLE = (*TEXT, *WORKBOOKS, ".parquet", ".gz")


def is_litter(path: Path) -> bool:
    return path.name.startswith((".", "~$")) or path.name.lower() in ("thumbs.db", "desktop.ini", "__macosx")


def stem(path: Path) -> str:
    """A file's name without its extensions, or a folder's name."""
    while not path.is_dir() and path.suffix.lower() in READABLE:
        path = path.with_suffix("")
    return path.name


def listing(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.is_file() and not is_litter(file))


def signature(path: Path) -> str:
    """Changes whenever a file is added, removed or written to. Empty if the delivery is gone."""
    try:
        stats = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in listing(path)]
    except OSError:
        return ""
    return hashlib.sha256(repr(stats).encode()).hexdigest()[:16]


def hash_files(files: Mapping[str, Path], known: dict[str, str]) -> dict[str, FileRef]:
    """Each table's file name and hash. `known` spares unchanged files a reading, and is brought up to date."""
    before, started = dict(known), time.time()
    known.clear()

    def describe(path: Path) -> FileRef:
        stat = path.stat()
        stamp = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        sha256 = before.get(stamp) or sha256_of(path)
        if stat.st_ctime < started - COARSEST_CLOCK_SECONDS:
            known[stamp] = sha256
        return {"name": path.name, "sha256": sha256}

    try:
        with ThreadPoolExecutor(4) as pool:
            return dict(zip(files, pool.map(describe, files.values()), strict=True))
    except OSError as error:
        raise DeliveryError(f"{error.filename} cannot be read: {error.strerror}.") from None


def find_files(source: Source, settings: Settings, path: Path) -> Delivery:
    if not path.exists():
        raise DeliveryError(f"{path} does not exist; give the folder or file that was delivered.")
    present = listing(path)
    readable = [file for file in present if file.suffix.lower() in READABLE or file == path]
    files = {table.name: file for table in source.tables if (file := _file_of(table, settings, readable))}
    required = [table for table in source.tables if not table.optional]
    unclaimed = [file for file in readable if file not in files.values()]
    if len(required) == 1 and len(unclaimed) == 1:
        files.setdefault(required[0].name, unclaimed[0])
    if missing := [f"{table.name}.csv" for table in required if table.name not in files]:
        found = _some(file.name for file in present if file not in files.values())
        hint = f" (other files there: {found})" if found and path.is_dir() else ""
        raise DeliveryError(
            f"{path} lacks {', '.join(missing)}{hint}; deliver every file, or name one with the "
            f"setting tables.{missing[0].removesuffix('.csv')}.file."
        )
    folders = [f"{each.name}/" for each in sorted(path.glob("*/")) if each.is_dir() and not is_litter(each)]
    return Delivery(files, [*(file.name for file in present if file not in files.values()), *folders])


def _file_of(table: Table, settings: Settings, files: list[Path]) -> Path | None:
    if chosen := settings.of(table).file:
        matches = [file for file in files if loose(chosen) in (loose(file.name), loose(stem(file)))]
    else:
        matches = [file for file in files if loose(stem(file)) in map(loose, (table.name, *table.files))]
    if len(matches) > 1:
        raise DeliveryError(
            f"{' and '.join(file.name for file in matches)} could each be the {table.name} table; "
            f"remove one, or choose with the setting tables.{table.name}.file."
        )
    return matches[0] if matches else None


def _some(names: Iterable[str]) -> str:
    found = list(names)
    return ", ".join(found[:8]) + (f" and {len(found) - 8} more" if len(found) > 8 else "")
