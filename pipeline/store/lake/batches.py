"""What is known about each batch: where it came from, how it is to be run, and what state it is in.

A batch's record and its edition in `published.json` both have its `Provenance`. They differ while a later run of the
batch is held or has failed. Where they agree, `verify --repair` can make either again from the other.
"""

import re
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from pipeline.errors import UsageError, suggest
from pipeline.model.declaration.modes import MODES, LoadMode
from pipeline.model.facts.files import FileRef
from pipeline.model.facts.problems import Problem
from pipeline.model.facts.steps import LedgerLine
from pipeline.store.disk.files import write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import find_record, read_record
from pipeline.store.lake.steps import Manifest, read_manifest, step_folder

Terms = dict[str, bool | int | float | str | list[str] | dict[str, str] | None]
"""A batch's terms are the settings that decide how rows are judged, as they were for one run."""


class State(StrEnum):
    NEW = "new"
    RUNNING = "running"
    UNFINISHED = "unfinished"
    FAILED = "failed"
    HELD = "held"
    PUBLISHED = "published"
    UNDONE = "undone"
    DRILL = "drill"
    # These two are shown and never stored.
    INTERRUPTED = "interrupted"
    PRUNED = "pruned"


UNSETTLED = (State.NEW, State.INTERRUPTED, State.UNFINISHED, State.FAILED)
"""A batch is in one of these states if its run has not begun, or did not come to its end."""


@dataclass(kw_only=True)
class Provenance:
    """Says what a batch's tables are made from.

    `Batch` has this of its latest run, and `Edition` of a published one.
    """

    path: str = ""
    as_of: str
    arrived: str
    mode: str = "snapshot"
    scope: str = ""
    """The scope names the source's variant, such as a programme."""
    overrides: dict[str, str] = field(default_factory=dict)
    terms: Terms = field(default_factory=dict)
    generation: int = 0
    """Part of every fingerprint; `--force` raises it."""
    files: dict[str, FileRef] = field(default_factory=dict)
    """Each table has its file's name and hash here, which identify the delivery once that is gone."""
    made_from: list[str] = field(default_factory=list)
    """The batch was given the rows of these batches of another source."""
    foreign: dict[str, str] = field(default_factory=dict)
    """Each table of another source has a hash here, as the batch's rules, derived tables and checks read it."""
    steps: dict[str, str] = field(default_factory=dict)
    """Each step has its fingerprint here."""
    pruned: bool = False
    """Its tables are deleted, and only its manifests remain."""

    @property
    def load_mode(self) -> LoadMode:
        return MODES[self.mode]

    def provenance(self, **but: object) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Provenance)} | but


@dataclass
class Batch(Provenance):
    """`batches.meaning` alone writes its mode, scope and date, and `batches.states` its state and problems."""

    source: str
    name: str
    as_of_given: bool = False
    """A person gave the as-of date."""
    state: State = State.NEW
    problems: list[Problem] = field(default_factory=list)
    """These problems hold the batch, or went wrong in its last run."""
    changes: list[Problem] = field(default_factory=list)
    """These notes say what readers lost by the batch, or what last happened to its published rows."""
    drill_seed: int | None = None
    """Only a drill has a seed, and a drill is never published."""
    driver: str = ""
    """This program of the user's makes the batch, and alone may change it."""
    senders: list[str] = field(default_factory=list)
    """If the uploader is limited to senders, the batch may bring or take only the rows of these."""
    known_hashes: dict[str, str] = field(default_factory=dict)
    """Each file's hash is kept under a stamp that any change to the file changes."""
    hidden_names: dict[str, str] = field(default_factory=dict)
    """These names of files and sheets could be a person's, so each goes by a number."""
    delivery_signature: str = ""
    read_signature: str = ""
    """These are the delivery's signatures when it was last seen, and when `files` was last read from it."""
    recipe_signature: str = ""
    restated_by: str = ""
    """This decision, or other batch's run, has changed the batch since its own last run."""
    last_run: str = ""

    def follow(self, edition: Provenance) -> None:
        """Takes over what judging its published tables again has changed."""
        self.steps, self.files, self.terms, self.foreign = edition.steps, edition.files, edition.terms, edition.foreign

    @property
    def holds(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.holds]


class RunEntry(TypedDict):
    """Describes a run, as a row of `audit.runs`."""

    run_id: str
    source: str
    batch: str
    status: str
    started_at: str
    finished_at: str
    steps_run: int
    steps_reused: int
    row_counts: dict[str, int]
    why: str | None


def refuse_if_pruned(batch: Batch) -> None:
    if batch.pruned:
        raise UsageError(f"The tables of batch '{batch.name}' were pruned; run its delivery again to have them back.")


def check_batch_name(name: str) -> str:
    if not name or name.startswith(".") or "..." in name or re.search(r"[/\\\x00-\x1f]", name):
        raise UsageError(f"{name!r} cannot name a batch; give a plain name with --batch.")
    if len(name.encode(errors="replace")) > 200 or not name.isprintable():
        raise UsageError("A batch name is printable text of at most 200 bytes; give one with --batch.")
    return name


def batch_file(home: Home, source: str, name: str) -> Path:
    return home.batch_folder(source, check_batch_name(name)) / "batch.json"


def find_batch(home: Home, source: str, name: str) -> Batch | None:
    path = batch_file(home, source, name)
    return read_record(path, Batch) if path.exists() else None


def require_batch(home: Home, source: str, name: str) -> Batch:
    if batch := find_batch(home, source, name):
        return batch
    known = (batch.name for batch in list_batches(home, source))
    raise UsageError(f"Source '{source}' has no batch '{name}'; {suggest(name, known)}")


def save_batch(home: Home, batch: Batch) -> None:
    write_json(batch_file(home, batch.source, batch.name), batch)


def list_batches(home: Home, source: str) -> list[Batch]:
    paths = (home.lake / source).glob("batches/*/batch.json")
    return sorted((read_record(path, Batch) for path in paths), key=lambda batch: batch.arrived)


def finished_steps(home: Home, batch: Batch) -> dict[Path, Manifest]:
    root = home.batch_folder(batch.source, batch.name)
    folders = (step_folder(root, step, fingerprint) for step, fingerprint in batch.steps.items())
    return {folder: manifest for folder in folders if (manifest := read_manifest(folder))}


def manifest_of(home: Home, batch: Batch, step: str) -> Manifest | None:
    return read_manifest(step_folder(home.batch_folder(batch.source, batch.name), step, batch.steps.get(step, "")))


def stored_ledger(home: Home, batch: Batch) -> list[LedgerLine]:
    return [m.judged["ledger"] for m in finished_steps(home, batch).values() if m.kind == "judge"]


def has_raw_tables(home: Home, batch: Batch) -> bool:
    done = {manifest.step for manifest in finished_steps(home, batch).values()}
    return bool(done) and all(step in done for step in batch.steps if step.startswith("read."))


def log_run(home: Home, entry: RunEntry) -> None:
    write_json(home.batch_folder(entry["source"], entry["batch"]) / "runs" / f"{entry['run_id']}.json", entry)


def logged_runs(home: Home) -> list[RunEntry]:
    return list(filter(None, (find_record(path, RunEntry) for path in home.lake.glob("*/batches/*/runs/[!.]*.json"))))
