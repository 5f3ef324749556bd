"""How a source takes in something other than one file per table, and writes a format of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Protocol
from zipfile import ZipFile, ZipInfo

from pipeline.model.facts.files import FileFacts
from pipeline.model.facts.progress import Say

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from pipeline.model.declaration.tables import Table
    from pipeline.model.settings.resolving import Settings


@dataclass(frozen=True)
class Feed:
    """Writes a table's raw rows where no file has them."""

    name: str
    digest: str
    """Changes whenever its rows could."""
    write: Callable[[Path, Say], FileFacts]
    """Writes the raw table to the path, and returns what a reader would note about a file."""
    code: str = ""
    """Changes with the source's code that writes it. Unlike `digest`, that makes it no other delivery."""


@dataclass(frozen=True)
class File:
    """Names a delivered file. One in a zip is read from there, and never unpacked to disk."""

    name: str
    """A file goes by its path within the delivery."""
    path: Path
    """This is the file's own path, or that of the zip that holds it."""
    member: tuple[ZipFile, ZipInfo] | None = None
    problem: str = ""
    """It is known already that it cannot be read."""
    companions: Sequence["File"] = ()
    """Files beside it that its format needs, such as a catalogue of labels."""

    @classmethod
    def at(cls, path: Path) -> "File":
        return cls(path.name, path)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @property
    def size(self) -> int:
        return self.member[1].file_size if self.member else self.path.stat().st_size

    def open(self) -> IO[bytes]:
        return self.member[0].open(self.member[1]) if self.member else self.path.open("rb")


class Splitter(Protocol):
    """Reads files that each hold rows of several tables."""

    def write(self, table: "Table", target: Path, batch: str, loaded_at: datetime, say: Say) -> FileFacts:
        """Writes one table's rows to the raw layer."""


class Form(Protocol):
    """Describes another way in which a source's delivery can come than as a file per table."""

    name: str

    def own_files(self, present: Sequence[File]) -> list[File]:
        """Returns the files that are in this form. There are none if the delivery is not."""

    def splitter(self, files: Sequence[File], settings: "Settings", scratch: Path) -> Splitter: ...

    def made_on(self, files: Sequence[File]) -> date | None:
        """Returns the day on which the delivery says that it was made."""

    def merged(self, table: "Table") -> "Table":
        """Returns the table as mode merge takes it from this form."""


@dataclass(frozen=True)
class Delivery:
    files: dict[str, list[File]]
    """Each table is listed with its files. An optional table may have none."""
    ignored: list[str]
    feeds: dict[str, Feed] = field(default_factory=dict)
    splitter: Splitter | None = None
    """Reads the files in place of the usual readers."""
    made_on: date | None = None


@dataclass(frozen=True)
class Arrival:
    """Describes what an intake is asked to make a delivery of."""

    home: Path
    batch: str
    path: Path
    settings: "Settings"
    upstream: Mapping[str, Sequence[Path]] | None = None
    """These are the tables of the batch that this one follows, by `layer.table`."""
    upstream_rows: Mapping[str, str] = field(default_factory=dict)
    """This has SQL for each of those tables, as readers saw it."""


Intake = Callable[[Arrival], Delivery]
Exporter = Callable[["DuckDBPyConnection", Mapping[str, str], Path], tuple[dict[str, int], list[str]]]
"""An exporter takes a query per `layer.table` and a folder, and returns the rows written and any warnings."""
