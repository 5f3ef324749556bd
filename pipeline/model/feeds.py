"""How a source takes in something other than one file per table, and writes a format of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.model.facts import FileFacts
from pipeline.model.progress import Say

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from pipeline.model.settings import Settings


@dataclass(frozen=True)
class Feed:
    """Stands in for a table's file."""

    name: str
    digest: str
    """Changes whenever its rows could."""
    write: Callable[[Path, Say], FileFacts]
    """Writes the raw table to the path, and returns what a reader would note about a file."""
    code: str = ""
    """Changes with the source's code that writes it. Unlike `digest`, that makes it no other delivery."""


@dataclass(frozen=True)
class Delivery:
    files: dict[str, Path]
    """By table. An optional table may have none."""
    ignored: list[str]
    feeds: dict[str, Feed] = field(default_factory=dict)


@dataclass(frozen=True)
class Arrival:
    """What an intake is asked to make a delivery of."""

    home: Path
    batch: str
    path: Path
    settings: "Settings"
    upstream: Mapping[str, Sequence[Path]] | None = None
    """The tables of the batch that this one follows, by `layer.table`."""


Intake = Callable[[Arrival], Delivery]
Exporter = Callable[["DuckDBPyConnection", Mapping[str, str], Path], tuple[dict[str, int], list[str]]]
"""Given a query per `layer.table` and a folder, returns the rows written and any warnings."""
