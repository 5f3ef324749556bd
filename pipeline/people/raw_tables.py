"""Every raw table that a batch has stored, published or not, with what judging made of it; and one row of those."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pipeline.engine.judging.values.typed import NOT_A_VALUE
from pipeline.engine.steps.marked_rows import whole_row
from pipeline.model.declaration.people import name_columns
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.store.deciding.erasures import folded, text_of
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch
from pipeline.store.lake.published import Edition, runs_in_use
from pipeline.store.lake.steps import Manifest, read_manifest, step_folder, table_file

_NOTHING = {"", *map(folded, NOT_A_VALUE)}


@dataclass(frozen=True, eq=False)
class RawTable:
    batch: str
    table: str
    path: Path
    file: FileFacts
    is_current: bool
    """It is of its batch's latest run."""
    is_published: bool
    judge_folder: Path

    @cached_property
    def judged(self) -> Manifest | None:
        return read_manifest(self.judge_folder) if self.file["rows_read"] else None

    @property
    def columns(self) -> Collection[str]:
        return self.file["headers"]

    @cached_property
    def kept(self) -> Path | None:
        return self.made("kept")

    @property
    def kept_columns(self) -> dict[str, str]:
        return self.judged.tables[str(self.judged.table_in("kept"))].columns if self.judged and self.kept else {}

    def made(self, role: str) -> Path | None:
        return _file_in(self.judge_folder, self.judged, role) if self.judged else None

    def may_have(self, rule: str) -> bool:
        """Whether that rule fired on any row, or could yet."""
        return rule in self.judged.judged["rules"] if self.judged else bool(self.file["rows_read"])

    def decimal_marks(self, column: str) -> str:
        spelling = self.judged.judged["spellings"].get(column) if self.judged else None
        return spelling["decimal_marks"] if spelling else "."


def raw_tables_of(home: Home, batch: Batch, edition: Edition | None) -> Iterator[RawTable]:
    root, runs = home.batch_folder(batch.source, batch.name), runs_in_use(batch, edition)
    for folder in sorted(root.glob("steps/read.*")):
        if not (read := read_manifest(folder)) or not (path := _file_in(folder, read, "raw")):
            continue
        table = read.step.removeprefix("read.")
        judgings = (run.get(f"judge.{table}", "") for run in runs if run.get(read.step) == read.fingerprint)
        folders = [step_folder(root, f"judge.{table}", fingerprint) for fingerprint in judgings]
        judge_folder = next((each for each in folders if each.exists()), root)
        yield RawTable(
            batch.name,
            table,
            path,
            read.file,
            is_current=batch.steps.get(read.step) == read.fingerprint,
            is_published=bool(edition and edition.steps.get(read.step) == read.fingerprint),
            judge_folder=judge_folder,
        )


def _file_in(folder: Path, manifest: Manifest, role: str) -> Path | None:
    path = table_file(folder, str(manifest.table_in(role)))
    return path if path.exists() else None


@dataclass(eq=False)
class Row:
    among: RawTable
    table: Table
    number: int
    cells: dict[str, str | None]
    """By raw column."""
    read: dict[str, str | None]
    """Its whole numbers and listed values as the source reads them, by declared column."""
    typed: dict[str, str | None] = field(default_factory=dict)
    """Its row of the kept table, if it has one."""
    amended: dict[str, str | None] = field(default_factory=dict)
    """The text that a steward gave in place of the delivered."""
    key: str | None = None
    """As its findings name it."""

    def value(self, column: str) -> str:
        """The column's value after every correction."""
        for known in (self.typed, self.amended):
            if column in known:
                return known[column] or ""
        if self.key and list(self.table.record_columns) == [column]:
            return self.key
        return self.delivered(column)

    def delivered(self, column: str) -> str:
        declared = self.table.column(column)
        text = "" if declared.sql else (self.read.get(column) or self.cells.get(declared.raw_name) or "").strip()
        return "" if folded(text) in _NOTHING or text in declared.missing else text

    def values(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Folded, so that they can be compared."""
        return tuple(folded(self.value(column)) for column in columns)

    @property
    def full_name(self) -> str:
        return " ".join(filter(None, map(self.value, name_columns(self.table))))

    @property
    def name_words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", folded(self.full_name)))

    def text(self, columns: Sequence[str] | None = None) -> str:
        """What a mark on these raw columns hashes. By default, on the whole row."""
        marked = whole_row(self.table, self.among.columns) if columns is None else columns
        return text_of({column: self.cells.get(column) for column in marked})
