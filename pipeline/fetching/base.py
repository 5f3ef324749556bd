"""What a fetcher is given, and what it gives back."""

import shutil
from collections.abc import Generator
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path, PurePosixPath
from typing import Protocol

from pipeline.engine.reading.delivery import names_of
from pipeline.engine.reading.folders import hash_of, paths_in
from pipeline.engine.reading.formats import READABLE
from pipeline.errors import StepError, UsageError
from pipeline.hashing import digest
from pipeline.model.declaration.feeds import File
from pipeline.model.declaration.modes import LoadMode
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.progress import Say
from pipeline.model.settings.environment import from_environment
from pipeline.model.settings.fetch import FetchSettings
from pipeline.model.settings.resolving import Settings
from pipeline.store.disk.files import make_folder
from pipeline.store.exchanges.fetches import Counts, Place


class FetchError(StepError):
    """It never quotes a server or a library, whose words may hold a password or a patient's value."""


@dataclass(frozen=True)
class Job:
    address: str = field(repr=False)
    source: Source
    settings: Settings
    options: FetchSettings
    home: Path
    scratch: Path
    say: Say
    notes: list[str] = field(default_factory=list)
    """These notes are for whoever asked, and name no file."""
    starts_anew: bool = False
    """Every row is brought, whatever was fetched before."""

    def empty_folder(self) -> Path:
        shutil.rmtree(folder := self.scratch / "delivery", ignore_errors=True)
        return make_folder(folder)

    def needed(self, setting: str) -> str:
        if not (given := getattr(self.options, setting)):
            raise UsageError(f"Setting 'fetch.{setting}' is needed.")
        return from_environment(given, f"Setting 'fetch.{setting}'")

    def given(self, setting: str) -> str | None:
        return self.needed(setting) if getattr(self.options, setting) else None

    def path(self, setting: str) -> Path:
        if not (path := self.home / Path(self.needed(setting)).expanduser()).is_file():
            raise UsageError(f"The file that the setting 'fetch.{setting}' names does not exist.")
        return path

    def file_name(self, table: Table, suffix: str) -> str:
        """Returns a name under which a run finds the table.

        A reader goes by a file's content more than by its suffix.
        """
        name = PurePosixPath(names_of(table, self.settings)[0]).name.replace("*", "_").replace("?", "_")
        return name if name.lower().endswith(tuple(READABLE)) else name + suffix

    @property
    def mode(self) -> LoadMode:
        return self.settings.load_mode


@dataclass(frozen=True)
class Brought:
    place: Place
    """It is stored together with the delivery, or not at all."""
    folder: Path | None = None
    """The folder holds a whole delivery. There is none if only the place has moved."""
    as_of: date | None = None
    """Default: as for any delivery."""
    counts: dict[str, Counts] | None = None
    """Each table has its counts here, if the origin was compared with what was fetched before."""


class Fetcher(Protocol):
    def __init__(self, job: Job) -> None: ...

    @property
    def where(self) -> str:
        """Names the origin for the record, and so without a user or a password."""

    def fetch(self, place: Place) -> Generator[Brought, None, None]:
        """Whatever is new since `place`, which is empty the first time."""


def content_of(folder: Path) -> str:
    return digest([(str(path.relative_to(folder)), hash_of(File.at(path))) for path in paths_in(folder)])
