"""What a sink is given, and what it gives back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from duckdb import DuckDBPyConnection

from pipeline.engine.database import database_for
from pipeline.errors import UsageError
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import Settings
from pipeline.model.settings.sinks import SinkSettings
from pipeline.sinks.disclosure import disclosure_of
from pipeline.sinks.selection import Published, Selected
from pipeline.store.disk.home import Home


@dataclass
class Exported:
    place: str
    """Where it went, without any password."""
    rows: dict[str, int]
    warnings: list[str] = field(default_factory=list)
    """What the receiver lacks, and should have."""
    notes: list[str] = field(default_factory=list)
    """What was held back on purpose."""
    is_refused: bool = False
    """The receiver turned part of it down, so it is to be tried again."""


@dataclass
class Job:
    home: Home
    source: Source
    settings: Settings
    sink: SinkSettings
    to: str
    """The path or URL to write to."""
    base: Path
    """A relative path starts from this folder."""
    notes: list[str] = field(default_factory=list)

    @cached_property
    def published(self) -> Published:
        return Published(self.home, self.source)

    @cached_property
    def path(self) -> Path:
        if "://" in self.to:
            raise UsageError("An export goes to a file, a folder, a postgresql:// URL or a DHIS2 server.")
        path = (self.base / Path(self.to).expanduser()).resolve()
        if any(map(path.is_relative_to, (self.home.lake, self.home.root / "inbox", self.home.keys))):
            raise UsageError(f"{path} is inside the lake, the inbox or the keys; export somewhere else.")
        return path

    def require_everything(self, format: str) -> None:
        if self.sink.tables or not self.sink.identifying or self.sink.deidentify:
            raise UsageError(
                f"The format {format} takes the whole of the source {self.source.name}, identifying columns included."
            )

    @contextmanager
    def tables(self, patterns: Sequence[str], path: Path | None) -> Iterator[tuple[DuckDBPyConnection, list[Selected]]]:
        """Opens the chosen tables, with as much as the sink may disclose. `path` is None for a server."""
        disclosure, chosen = disclosure_of(self.published, self.sink, path), self.published.select(patterns)
        with database_for("The export", self.home, self.settings) as db:
            if not (tables := disclosure.apply(db, chosen, path)):
                raise UsageError(" ".join(["Nothing is left to export.", *disclosure.notes]))
            yield db, tables
            disclosure.finish(path)
        self.notes += disclosure.notes


class Sink(Protocol):
    @property
    def takes_back(self) -> bool:
        """Says whether the sink has work to do even when nothing is published any more."""

    def write(self, job: Job) -> Exported:
        """Sends the tables that `job.tables` gives, and returns where they went and how many rows each had."""


def counts(db: DuckDBPyConnection, tables: Sequence[Selected]) -> dict[str, int]:
    return {table.name: table.count(db) for table in tables}
