"""The home folder, which holds everything that healthpipe stores.

healthpipe.toml                  settings
sources/*.py                     the user's own sources
inbox/<source>/<batch>           deliveries, which are never modified
lake/format.json                 the format's version; a newer one is refused untouched
lake/<source>/published.json     what readers see, with a backup beside it
lake/<source>/changes/           the rows that each revision moved
lake/<source>/compacted/         copies of merged tables, for speed
lake/<source>/workbooks/         what each workbook of flagged rows showed
lake/<source>/sinks/, exported/  what each sink was last given, and where each export went
lake/<source>/fetched/           where each fetched delivery came from, and how far fetching has got
lake/<source>/decisions/         a second copy of each decision
lake/<source>/batches/<batch>/   batch.json, a folder for each step, and an entry for each run
decisions/<source>/              one file per decision; only an erasure changes one
erasures/                        the receipt of each erasure
programmes/, signals/            the schemas of beneficiaries, and the code folder of signals
keys/                            the secret of each de-identified export, and that of erasures
accounts/                        the console's accounts, and the log of unmasked looks
uploads/, exports/               what the console received, and what default sinks wrote
reports/<source>/                the page of quality, and each batch's logs and reports
.scratch-*/                      the tables of a trial; the next command clears what a kill left
warehouse.duckdb                 views over what is published
dagster/                         the Dagster instance, unless DAGSTER_HOME is set
"""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import UsageError
from pipeline.store.disk.files import make_folder, write_json
from pipeline.store.disk.records import read_record

FORMAT = 4
OUTDATED = ".outdated"
"""Marks the reports of a home that was upgraded, until they are written again."""


class Toml(dict[str, Any]):
    """What healthpipe.toml says, and the folder from which its paths start."""

    def __init__(self, folder: Path, values: dict[str, Any]) -> None:
        super().__init__(values)
        self.folder = folder


@dataclass(frozen=True)
class _Format:
    format: int


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def locate(cls, given: Path | None = None) -> "Home":
        """Finds the home, and brings it up to date if an older release wrote it. A new one is not made."""
        home = cls(Path(given or os.environ.get("HEALTHPIPE_HOME") or "data").expanduser().resolve())
        if home.root.is_file():
            raise UsageError(f"The home {home.root} is a file; --home takes a folder.")
        if (found := home.format) > FORMAT:
            raise UsageError(
                f"{home.root} is in format {found} and this healthpipe reads up to {FORMAT}; upgrade healthpipe."
            )
        return home.create() if found < FORMAT else home

    def create(self) -> "Home":
        """Called before anything is written."""
        if self.format < FORMAT:
            self._migrate()
        elif not self._format_file.exists():
            write_json(self._format_file, _Format(FORMAT))
        return self

    def _migrate(self) -> None:
        from filelock import FileLock  # These are slow to import, and a home needs them once.

        from pipeline.store.migrations import migrate

        try:
            with FileLock(make_folder(self.lake / ".locks") / "format"):
                for reached in migrate(self.root, self.format):
                    write_json(self._format_file, _Format(reached))
        except OSError as error:
            raise UsageError(
                f"{self.root} is in format {self.format}, and cannot be brought up to date ({error.strerror}); "
                "run any command on it, or on a copy, as a user who may write there."
            ) from None

    @property
    def format(self) -> int:
        return read_record(self._format_file, _Format).format if self._format_file.exists() else FORMAT

    @property
    def lake(self) -> Path:
        return self.root / "lake"

    @property
    def warehouse(self) -> Path:
        return self.root / "warehouse.duckdb"

    @property
    def keys(self) -> Path:
        return self.root / "keys"

    @property
    def journal(self) -> Path:
        """This file exists while an erasure is unfinished."""
        return self.lake / "erasing.json"

    @property
    def dagster(self) -> Path:
        return Path(os.environ.get("DAGSTER_HOME") or self.root / "dagster")

    @property
    def _format_file(self) -> Path:
        return self.lake / "format.json"

    def inbox(self, source: str) -> Path:
        return self.root / "inbox" / source

    def batch_folder(self, source: str, batch: str) -> Path:
        return self.lake / source / "batches" / batch

    def reports(self, source: str, batch: str) -> Path:
        return self.root / "reports" / source / batch

    def dagster_folder(self) -> Path:
        return make_folder(self.dagster)

    def stored_sources(self) -> list[str]:
        return sorted(folder.parent.name for folder in self.lake.glob("*/batches"))

    def settings(self) -> Toml:
        path = self.root / "healthpipe.toml"
        try:
            return Toml(self.root, tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {})
        except ValueError as error:
            raise UsageError(f"{path} is not valid TOML: {error}.") from None

    def portable(self, path: Path) -> str:
        """A path as it is stored: relative where it is inside the home, so that the home can move."""
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)
