"""What to run, and which batch a delivery belongs to."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import count
from pathlib import Path

from pipeline.batches.following import followed_batch
from pipeline.batches.inbox import deliveries_in
from pipeline.batches.kinds import kind_of
from pipeline.engine.reading.delivery import find_files, is_feedback
from pipeline.engine.reading.folders import signature
from pipeline.engine.reading.parts import has_updates
from pipeline.errors import DeliveryError, HealthpipeError, UsageError
from pipeline.model.settings import configure, variant_chosen
from pipeline.model.source import Source
from pipeline.store.batches import Batch, find_batch, require_batch
from pipeline.store.decisions import read_decisions
from pipeline.store.files import now
from pipeline.store.home import Home

_has_the_header: dict[tuple[object, ...], bool] = {}
"""A run asks several times, and a workbook is slow to open."""


@dataclass(frozen=True)
class Request:
    """Whatever is left out stays as the batch has it."""

    batch: str
    path: Path | None = None
    """Given only when a person names the delivery."""
    as_of: date | None = None
    overrides: Mapping[str, str] | None = None
    force: bool = False
    drill_seed: int | None = None
    as_it_stands: bool = False
    """Use the raw tables and the settings that the batch has, so that only decisions can change it."""


def requested_batch(home: Home, source: Source, request: Request) -> Batch:
    """The stored batch with the request's changes, or a new one. Nothing is saved."""
    batch = find_batch(home, source.name, request.batch)
    if batch is None:
        inbox = home.inbox(source.name)
        path = request.path or deliveries_in(inbox).get(request.batch, inbox / request.batch)
        if not path.exists():
            raise DeliveryError(f"{path} does not exist; give the folder or file that was delivered.")
        as_of = date.today().isoformat()
        if source.follows and (followed := followed_batch(home, source, path)):
            as_of = require_batch(home, source.follows.source, followed).as_of
        batch = Batch(source.name, request.batch, home.portable(path), as_of, now(), drill_seed=request.drill_seed)
    kind_of(source, batch).refuse_runs(batch)
    if request.path:
        if (batch.drill_seed is None) != (request.drill_seed is None):
            raise UsageError(f"The batch name '{batch.name}' is taken; choose another with --batch.")
        batch.path, batch.drill_seed = home.portable(request.path), request.drill_seed
    batch.as_of = request.as_of.isoformat() if request.as_of else batch.as_of
    batch.overrides = dict(batch.overrides if request.overrides is None else request.overrides)
    # The choice is stored, since a default changes when a second variant is added.
    chosen = variant_chosen(source, home.root, home.settings(), batch.overrides)
    batch.overrides |= {setting: name for setting, name in chosen.items() if name}
    if _holds_updates(home, source, batch):
        batch.overrides["mode"] = "merge"
    elif any(table.sender for table in source.tables) and not source.uploads and is_feedback(home.root / batch.path):
        # Mended rows join what is published, and must not replace it.
        batch.overrides["mode"] = "merge" if all(table.merged_by for table in source.tables) else "append"
    batch.scope = source.scope(batch.overrides)
    batch.generation += request.force
    return batch


def _holds_updates(home: Home, source: Source, batch: Batch) -> bool:
    """A file that names records by another system's id is merged, whatever the source's mode."""
    path = home.root / batch.path
    if not any(table.updates for table in source.tables):
        return False
    if not path.exists() or (batch.steps and signature(path) == batch.delivery_signature):
        return batch.mode == "merge"
    with suppress(HealthpipeError):  # The run says what is wrong.
        variant, settings = configure(source, home.root, home.settings(), batch.overrides)
        settings = settings.model_copy(update={"mode": "append"})
        tables = {table.name: table for table in variant.tables if table.updates}
        if (seen := (path, signature(path), *map(repr, tables.values()))) not in _has_the_header:
            files = find_files(variant, settings, path).files.items()
            _has_the_header[seen] = any(has_updates(own, tables[t], settings) for t, own in files if t in tables)
        return _has_the_header[seen]
    return False


def batch_for(
    home: Home, source: Source, name: str, path: Path, overrides: Mapping[str, str], *, replace: bool = False
) -> str:
    """`name`, or else `name-2` and so on. The caller holds the source's naming lock until the batch is saved.

    An undone batch stays undone, and a delivery takes the place of another only if told to.
    """
    decisions = read_decisions(home, source.name)
    for candidate in (name if number == 1 else f"{name}-{number}" for number in count(1)):
        if not (batch := find_batch(home, source.name, candidate)):
            break
        same = replace or kind_of(source, batch).is_delivered_again(home, batch, path, source.scope(overrides))
        if same and not decisions.undoing(candidate):
            break
    return candidate


def owners(source: Source, batches: Sequence[Batch]) -> dict[str, Batch]:
    """By path. Of the batches that came from one place, only the last has a claim to what lies there now."""
    return {batch.path: batch for batch in batches if kind_of(source, batch).is_real}
