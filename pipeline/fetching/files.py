"""Files in a folder that fsspec can list. Nothing there is ever written."""

import re
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from pipeline.batches.arrival.inbox import STILL_COPYING
from pipeline.batches.arrival.meaning import date_named
from pipeline.engine.reading.delivery import names_of
from pipeline.engine.reading.folders import DELIVERABLE, ZIP, hash_of, is_litter, stem
from pipeline.engine.reading.formats import READERS
from pipeline.errors import UsageError
from pipeline.fetching.base import Brought, FetchError, Job
from pipeline.hashing import digest
from pipeline.messages import counted
from pipeline.model.declaration.feeds import File
from pipeline.model.facts.places import fits, is_pattern
from pipeline.model.names import loose
from pipeline.store.disk.files import make_folder
from pipeline.store.exchanges.fetches import Place

SECONDS_WATCHED = 5
"""The server's clock may be wrong, and a copy may keep its time, so new files are also watched for a moment."""
DEEPEST = 20
WHOLE_FOLDER = ""


@dataclass(frozen=True)
class Remote:
    path: str
    size: int
    modified: float
    stamp: str
    """It changes whenever the file is written to."""


RemoteFiles = dict[str, Remote]
"""Each file is listed by its path within the folder."""


class Files:
    """The place has each file's stamp and the hash of its content, under a hash of its path."""

    where: str
    root: str

    def __init__(self, job: Job) -> None:
        self.job = job

    def connect(self) -> AbstractContextManager[AbstractFileSystem]:
        raise NotImplementedError

    def fetch(self, place: Place) -> Generator[Brought, None, None]:
        with self.connect() as remote:
            try:
                yield from self._fetch(remote, place)
            except FileNotFoundError:
                raise FetchError(
                    f"The folder {self.where}, of the setting 'fetch.from', does not exist, or lost a file."
                ) from None
            except PermissionError:
                raise FetchError(f"The folder {self.where}, or a file in it, may not be read by this user.") from None

    def _fetch(self, remote: AbstractFileSystem, place: Place) -> Iterator[Brought]:
        listed = self._list(remote)
        is_one = self._is_one_delivery(listed)
        new = {
            name: files
            for name, files in self._deliveries(listed, is_one).items()
            if any(not place.get(self._key(path), "").startswith(file.stamp) for path, file in files.items())
        }
        settled = {name: files for name, files in new.items() if self._has_settled(files)}
        if settled:
            time.sleep(min(self.job.settings.settle_seconds, SECONDS_WATCHED))
        waiting = len(new) - len(settled)
        for name in sorted(settled, key=lambda name: (max(file.modified for file in new[name].values()), name)):
            brought = self._copy(remote, name, new[name], place)
            if self._list(remote, name) != new[name]:
                waiting += 1
                continue
            yield brought
            place = brought.place
        if waiting:
            self.job.notes.append(f"Still being written, and left for the next fetch: {waiting:,} of the deliveries.")

    def _copy(self, remote: AbstractFileSystem, name: str, files: RemoteFiles, place: Place) -> Brought:
        folder, after = self.job.empty_folder(), dict(place)
        targets = {path: folder / path.removeprefix(f"{name}/") for path in files}

        def copy(path: str) -> None:
            make_folder(targets[path].parent)
            remote.get_file(files[path].path, str(targets[path]))
            if targets[path].stat().st_size != files[path].size and self._list(remote, name) == files:
                raise FetchError("A file came cut short.")
            after[self._key(path)] = f"{files[path].stamp} {hash_of(File.at(targets[path]))}"

        touched = [path for path in files if not place.get(self._key(path), "").startswith(files[path].stamp)]
        self.job.say(f"fetch {counted(len(touched), 'file')}")
        for path in touched:
            copy(path)
        keys = {path: self._key(path) for path in touched}
        changed = {path for path, key in keys.items() if after[key].split()[1:] != place.get(key, "").split()[1:]}
        if not changed:
            return Brought(after)
        wanted = set(files) if name else self._with_their_company(changed, files)
        for path in set(touched) - wanted:
            targets[path].unlink()
        for path in wanted.difference(touched):
            copy(path)
        was_seen = any(key in place for key in keys.values())
        return Brought(after, folder, date_named(stem(PurePosixPath(name))) or (date.today() if was_seen else None))

    def _with_their_company(self, changed: set[str], files: RemoteFiles) -> set[str]:
        """Returns the changed files, and the unchanged ones without which they would be no whole delivery."""
        source = self.job.source
        is_enough = self.job.mode.takes_single_files(source.tables)
        if not is_enough or source.intake or any(PurePosixPath(path).name == "manifest.json" for path in files):
            return set(files)
        tables = {loose(name) for table in source.tables for name in names_of(table, self.job.settings)}
        split = {path: loose(re.sub(r"-\d+$", "", stem(PurePosixPath(path)))) for path in files}
        in_parts = tables.intersection(split[path] for path in changed)
        helpers = tuple(suffix for reader in READERS for suffix in reader.companions)
        return changed | {path for path in files if split[path] in in_parts or path.lower().endswith(helpers)}

    def _key(self, path: str) -> str:
        return digest(self.where, path)

    def _has_settled(self, files: RemoteFiles) -> bool:
        age = min(abs(time.time() - file.modified) for file in files.values())
        return age >= self.job.settings.settle_seconds and not any(p.lower().endswith(STILL_COPYING) for p in files)

    def _is_one_delivery(self, listed: RemoteFiles) -> bool:
        if self.job.options.one_delivery is not None:
            return self.job.options.one_delivery
        source = self.job.source
        names = [name for table in source.tables for name in names_of(table, self.job.settings)]
        for path in (PurePosixPath(path) for path in listed if "/" not in path and not path.lower().endswith(ZIP)):
            forms = (path.name, stem(path), re.sub(r"-0*1$", "", stem(path)))
            if any(
                fits(name, form) if is_pattern(name) else loose(name) == loose(form) for name in names for form in forms
            ):
                return True
            if source.forms and path.name.lower().removesuffix(".gz").endswith((".json", ".ndjson")):
                return True
        return False

    def _deliveries(self, listed: RemoteFiles, is_one: bool) -> dict[str, RemoteFiles]:
        found: dict[str, RemoteFiles] = {}
        ignored = 0
        for path, file in listed.items():
            if is_one or "/" in path or path.lower().endswith((*DELIVERABLE, *STILL_COPYING)):
                found.setdefault(WHOLE_FOLDER if is_one else path.partition("/")[0], {})[path] = file
            else:
                ignored += 1
        if ignored:
            self.job.notes.append(f"Left there, in a format that is not read: {counted(ignored, 'file')}.")
        return found

    def _list(self, remote: AbstractFileSystem, name: str = WHOLE_FOLDER) -> RemoteFiles:
        """Returns the files of one delivery, or of all. fsspec's own walk passes over a folder that it cannot read."""
        found: RemoteFiles = {}

        def add(path: str, name: str, info: Mapping[str, Any]) -> None:
            if info["type"] == "link" or info.get("islink"):
                try:
                    info = remote.info(path)
                except FileNotFoundError:  # The link leads nowhere, so there is nothing to fetch.
                    return
            if info["type"] == "file":
                found[name] = described(path, info)
            elif name.count("/") > DEEPEST:
                raise FetchError(f"The folders there are over {DEEPEST} deep, or a link leads in a circle.")
            for entry in remote.ls(path, detail=True) if info["type"] == "directory" else ():
                own = entry["name"].rpartition("/")[2]
                if is_visible(own) and entry["name"] != path:
                    add(f"{path.rstrip('/')}/{own}", f"{name}/{own}".lstrip("/"), entry)

        top = f"{self.root.rstrip('/')}/{name}" if name else self.root
        add(top, name, remote.info(top))
        if WHOLE_FOLDER in found:
            raise UsageError("Setting 'fetch.from' names a file; give the folder that it is in.")
        return found


def is_visible(name: str) -> bool:
    return bool(name) and not name.startswith(".") and not is_litter(PurePosixPath(name))


def described(path: str, info: Mapping[str, Any]) -> Remote:
    modified = info.get("mtime", info.get("LastModified"))
    seconds = modified.timestamp() if isinstance(modified, datetime) else float(modified)
    return Remote(path, info["size"], seconds, digest(info["size"], seconds, info.get("ETag"), info.get("created")))


class SharedFolder(Files):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        given = unquote(job.address.removeprefix("file://")) if job.address.startswith("file://") else job.address
        folder = (job.home / Path(given).expanduser()).resolve()
        if job.scratch.is_relative_to(folder):
            raise UsageError("Setting 'fetch.from' cannot be a folder that holds the home or the source's inbox.")
        self.root = str(folder)
        self.where = given  # As it was written, so that the home can move.

    def connect(self) -> AbstractContextManager[AbstractFileSystem]:
        return nullcontext(LocalFileSystem())
