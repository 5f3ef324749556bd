"""The files of a delivery, which may be one file, a folder or a zip."""

import hashlib
import io
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePath, PurePosixPath
from zipfile import ZipFile

from pipeline.engine.reading.formats import READABLE, unreadable
from pipeline.engine.reading.limits import MAX_FILES, MAX_HELD_BYTES, MAX_ZIP_BYTES, MAX_ZIP_DEPTH
from pipeline.errors import DeliveryError
from pipeline.hashing import digest
from pipeline.model.declaration.feeds import File
from pipeline.model.facts.files import FileRef

ZIP = ".zip"
DELIVERABLE = (*READABLE, ZIP)
# A file that changed more lately than this could change again, and keep its times.
COARSEST_CLOCK_SECONDS = 3


class PastALimit(DeliveryError):
    """Refuses the whole delivery, and not just one part."""


def is_litter(path: PurePath) -> bool:
    return path.name.startswith((".", "~$")) or path.name.lower() in ("thumbs.db", "desktop.ini", "__macosx")


def stem(path: PurePath) -> str:
    """Returns a file's name without its extensions, or a folder's name."""
    while not (isinstance(path, Path) and path.is_dir()) and path.suffix.lower() in DELIVERABLE:
        path = path.with_suffix("")
    return path.name


class Listing:
    """Lists a delivery's files when they are first asked for, so that its folders and zips are opened only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Taken before anything is listed, so that a file which comes later always shows as a change.
        self.signature = signature(path)

    def refreshed(self) -> "Listing":
        """Returns this listing, or a new one if the delivery has changed since."""
        now = Listing(self.path)
        return self if now.signature == self.signature else now

    @cached_property
    def files_at_the_top(self) -> list[File]:
        if not self.path.is_dir():
            return [File.at(self.path)]
        return [File.at(file) for file in sorted(self.path.iterdir()) if file.is_file() and not is_litter(file)]

    @cached_property
    def folders_at_the_top(self) -> list[Path]:
        return sorted(folder for folder in self.path.glob("*/") if folder.is_dir())

    @cached_property
    def files(self) -> list[File]:
        """Lists every file, in nested folders and zips too, in the order in which people sort them: 2 before 10."""
        path, found, unpacking = self.path, list[File](), _Unpacking()
        for each in paths_in(path):
            file = File(each.relative_to(path).as_posix(), each) if each != path else File.at(each)
            found += unpacking.members(file, "" if each == path else f"{file.name}/")
            _refuse_too_many(path.name, len(found))
        if not path.is_dir() and found and found[0].problem and not found[0].member:
            raise DeliveryError(found[0].problem)
        return sorted(found, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.name.casefold()))


def paths_in(path: Path) -> list[Path]:
    """Returns the files on disk, in nested folders too. It stops at one more than the limit."""
    return sorted(islice(_walk(path), MAX_FILES + 1)) if path.is_dir() else [path]


def _walk(path: Path) -> Iterator[Path]:
    seen = set()
    for name, folders, files in os.walk(path, followlinks=True):
        folder = Path(name)
        # A home may lie inside the folder that is delivered, and a link may lead back up.
        if (real := folder.resolve()) in seen or (folder != path and (folder / "lake" / "format.json").exists()):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(each for each in folders if not is_litter(Path(each)))
        yield from (file for each in files if not is_litter(file := folder / each) and file.is_file())


def _refuse_too_many(name: str, count: int) -> None:
    if count > MAX_FILES:
        raise PastALimit(f"{name} holds over {MAX_FILES:,} files, which is the limit; deliver them in several batches.")


class _Unpacking:
    def __init__(self) -> None:
        self._bytes = self._held = self._files = 0

    def members(self, file: File, prefix: str, depth: int = 1) -> list[File]:
        """A zip that cannot be opened stays one file, with its problem."""
        if file.suffix != ZIP or file.problem:
            return [file]
        try:
            archive = self._open(file, depth)
        except PastALimit:
            raise
        except DeliveryError as error:
            return [File(file.name, file.path, file.member, str(error))]
        found: dict[str, File] = {}
        for member in archive.infolist():
            # A member's name is only ever a label.
            steps = [step for step in re.split(r"[/\\]", member.filename) if step not in ("", ".", "..")]
            if member.is_dir() or not steps or any(is_litter(PurePosixPath(step)) for step in steps):
                continue
            name = prefix + "/".join(steps)
            locked = f"{name} has a password; zip it without one." if member.flag_bits & 1 else ""
            twice = f"{file.name} holds {name} twice; zip it again." if name in found else ""
            found[name] = File(name, file.path, (archive, member), locked or twice)
        return [each for member in found.values() for each in self.members(member, f"{member.name}/", depth + 1)]

    def _open(self, file: File, depth: int) -> ZipFile:
        self._held += file.size if file.member else 0
        if depth > MAX_ZIP_DEPTH or self._held > MAX_HELD_BYTES:
            raise PastALimit(
                f"{file.name} is past the limit for zips inside zips, which is {MAX_ZIP_DEPTH} deep and "
                f"{MAX_HELD_BYTES:,} bytes in all; unpack the outer one."
            )
        with unreadable(file, ValueError), file.open() as stream:
            archive = ZipFile(io.BytesIO(stream.read()) if file.member else file.path)
        self._files += len(archive.infolist())
        self._bytes += sum(member.file_size for member in archive.infolist())
        _refuse_too_many(file.name, self._files)
        if self._bytes > MAX_ZIP_BYTES:
            raise PastALimit(
                f"{file.name} unpacks to {self._bytes:,} bytes, and the limit is {MAX_ZIP_BYTES:,}; "
                "deliver it as a folder."
            )
        return archive


def signature(path: Path) -> str:
    """Returns a hash that changes whenever a file is added, removed or written. It is empty if the delivery is gone."""
    try:
        names = ((str(file.relative_to(path)) if file != path else file.name, file) for file in paths_in(path))
        stats = [(name, (stat := file.stat()).st_size, stat.st_mtime_ns) for name, file in names]
    except OSError:
        return ""
    return hashlib.sha256(repr(stats).encode()).hexdigest()[:16]


def hash_of(file: File) -> str:
    """Hashes a file's content. A zip's member that cannot be read is known by what the zip says of it."""
    if not file.problem or not file.member:
        tolerated = [DeliveryError] if file.member or file.problem else []
        with suppress(*tolerated), unreadable(file), file.open() as stream:
            own = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
            return digest(own, list(map(hash_of, file.companions))) if file.companions else own
    return digest(file.name, file.member and file.member[1].CRC)


def hash_files(files: Mapping[str, Sequence[File]], known: dict[str, str]) -> dict[str, FileRef]:
    """Returns each table's file name and hash. `known` spares unchanged files a reading, and is brought up to date."""
    before, started = dict(known), time.time()
    known.clear()

    def hashed(file: File, *, is_alone: bool) -> str:
        try:
            with unreadable(file):
                stat = file.path.stat()
            stamp = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            if file.member:
                stamp += f" {digest(file.name)}"
            sha256 = before.get(stamp) or hash_of(file)
        except DeliveryError:
            if is_alone:
                raise
            return digest(file.name)  # Reading it will say what is wrong.
        if stat.st_ctime < started - COARSEST_CLOCK_SECONDS and not file.companions:
            known[stamp] = sha256
        return sha256

    def describe(parts: Sequence[File]) -> FileRef:
        hashes = {file.name: found[file.name] for file in parts}
        if len(parts) == 1:
            return FileRef(name=parts[0].name, sha256=hashes[parts[0].name])
        return FileRef(name=f"{len(parts):,} files", sha256=digest(hashes), files=hashes)

    # Several tables may read one file.
    each = {file.name: (file, len(parts) == 1) for parts in files.values() for file in parts}
    with ThreadPoolExecutor(4) as pool:
        found = dict(zip(each, pool.map(lambda one: hashed(one[0], is_alone=one[1]), each.values()), strict=True))
    return {table: describe(parts) for table, parts in files.items()}
