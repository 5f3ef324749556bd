"""A finished step is a folder of Parquet files and a manifest, named by the step's fingerprint."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, cast

from pydantic import BeforeValidator

from pipeline.model.facts.files import FileFacts
from pipeline.model.facts.steps import CheckFacts, Facts, JudgeFacts
from pipeline.store.disk.files import TEMPORARY, seal, sync, temporary_beside
from pipeline.store.disk.records import find_record


@dataclass
class StoredTable:
    role: str
    rows: int
    bytes: int
    sha256: str
    columns: dict[str, str]
    breaches: list[str]
    """How the table breaks its contract."""


@dataclass
class Manifest:
    step: str
    fingerprint: str
    run_id: str
    finished_at: str
    seconds: float
    tables: dict[str, StoredTable]
    """By `layer.table`."""
    facts: Annotated[Facts, BeforeValidator(lambda facts: facts or None)] = None
    imbalances: list[str] = field(default_factory=list)
    """How the step's ledger fails to add up."""

    @property
    def kind(self) -> str:
        return self.step.partition(".")[0]

    @property
    def file(self) -> FileFacts:
        assert self.kind == "read"
        return cast(FileFacts, self.facts)

    @property
    def judged(self) -> JudgeFacts:
        assert self.kind == "judge"
        return cast(JudgeFacts, self.facts)

    @property
    def checked(self) -> CheckFacts:
        assert self.kind == "check"
        return cast(CheckFacts, self.facts)

    def table_in(self, role: str) -> str | None:
        """The `layer.table` name of its table in that role."""
        return next((name for name, table in self.tables.items() if table.role == role), None)

    @property
    def sound(self) -> bool:
        return not self.imbalances and not any(table.breaches for table in self.tables.values())


Steps = Mapping[Path, Manifest]
"""Finished steps, by folder."""


def step_folder(batch_folder: Path, step: str, fingerprint: str) -> Path:
    return batch_folder / "steps" / f"{step}@{fingerprint}"


def table_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.parquet"


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_manifest(folder: Path) -> Manifest | None:
    return find_record(folder / "manifest.json", Manifest)


def altered_tables(folder: Path, manifest: Manifest) -> list[str]:
    """The tables whose files are not the ones that the step wrote."""
    return [
        name
        for name, table in manifest.tables.items()
        if not (path := table_file(folder, name)).exists() or sha256_of(path) != table.sha256
    ]


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yields an empty folder, which becomes `folder` if the block ends well."""
    draft = temporary_beside(folder)
    draft.mkdir(mode=0o770)
    try:
        yield draft
        for file in draft.iterdir():
            seal(file)
        sync(draft)
        if folder.exists():  # Only a damaged or unsound step is ever made twice.
            folder.rename(temporary_beside(folder))
        draft.rename(folder)
        sync(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_manifest(draft: Path, manifest: Manifest) -> None:
    (draft / "manifest.json").write_text(json.dumps(manifest, default=vars), encoding="utf-8")


def clear_drafts(batch_folder: Path) -> None:
    """Removes what a killed run left behind. The caller holds the batch's lock."""
    for pattern in (f"{TEMPORARY}*", f"*/{TEMPORARY}*"):
        for path in list(batch_folder.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
