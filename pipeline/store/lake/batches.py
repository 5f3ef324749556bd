"""What is known about each batch: where it came from, how it is to be run, and what state it is in.

A published batch's `Provenance` is stored once, as its edition in `published.json`, and reading the batch fills it in
from there. `batch.json` has the provenance only of a run that is in any other state.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from pipeline.errors import Damaged, Remedy, UsageError, suggest
from pipeline.model.facts.problems import Problem
from pipeline.model.facts.steps import LedgerLine
from pipeline.store.disk.files import make_folder, write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.records import find_record
from pipeline.store.lake.published import Edition, Provenance, editions_by_batch, published_file
from pipeline.store.lake.steps import Manifest, read_manifest, step_folder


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


@dataclass
class Batch(Provenance):
    """`batches.meaning` alone writes its mode, scope and date, and `Timeline.update_state` derives its state."""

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


def was_stored(folder: Path) -> bool:
    """A batch's record is saved before its first step, so steps without one mean that it is lost."""
    return (folder / "batch.json").exists() or (folder / "steps").exists()


def batch_folders(home: Home, source: str) -> list[Path]:
    return list(filter(was_stored, (home.lake / source).glob("batches/[!.]*")))


def set_aside(folder: Path) -> Path:
    """Gives up a batch whose record is lost. Its tables stay for a person to look at, until the next erasure."""
    aside = make_folder(folder / f"{os.urandom(4).hex()}.damaged")
    for path in filter(Path.exists, (folder / "steps", folder / "batch.json")):
        path.rename(aside / path.name)
    return aside


def find_batch(home: Home, source: str, name: str) -> Batch | None:
    path = batch_file(home, source, name)
    return _read(home, path) if was_stored(path.parent) else None


def _read(home: Home, path: Path) -> Batch:
    if not (record := find_record(path, Batch)):
        raise Damaged(f"{path} is missing or damaged", Remedy("verify"))
    if record.state is not State.PUBLISHED:
        return record
    if edition := editions_by_batch(home, record.source).get(record.name):
        return edition.as_batch(record)
    raise Damaged(f"{published_file(home, record.source)} does not list batch '{record.name}'", Remedy("verify"))


def require_batch(home: Home, source: str, name: str) -> Batch:
    if batch := find_batch(home, source, name):
        return batch
    known = (batch.name for batch in list_batches(home, source))
    raise UsageError(f"Source '{source}' has no batch '{name}'; {suggest(name, known)}")


def batch_of(home: Home, source: str, edition: Edition) -> Batch:
    """Returns the batch as that edition has it, whatever a later run of it did."""
    return edition.as_batch(require_batch(home, source, edition.batch))


def save_batch(home: Home, batch: Batch) -> None:
    write_json(batch_file(home, batch.source, batch.name), as_stored(vars(batch)))


def as_stored(record: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what a published batch's edition says. Its path stays, since a delivery can move."""
    in_edition = {each.name for each in fields(Provenance)} - {"path"} if record["state"] == State.PUBLISHED else ()
    return {name: value for name, value in record.items() if name not in in_edition}


def list_batches(home: Home, source: str) -> list[Batch]:
    batches = (_read(home, folder / "batch.json") for folder in batch_folders(home, source))
    return sorted(batches, key=lambda batch: batch.arrived)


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
