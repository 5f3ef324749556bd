"""What to run, and which batch a delivery belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import count
from pathlib import Path

from pipeline.batches.arrival.inbox import deliveries_in
from pipeline.batches.arrival.meaning import decide_mode, decide_scope, give_date
from pipeline.batches.kinds import kind_of
from pipeline.engine.reading.folders import Listing
from pipeline.errors import DeliveryError, UsageError
from pipeline.model.declaration.source import Source
from pipeline.store.deciding.decisions import read_decisions
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, find_batch
from pipeline.store.lake.published import read_shown


@dataclass(frozen=True)
class Request:
    """Says which batch to run, and how. Whatever is left out stays as the batch has it."""

    batch: str
    path: Path | None = None
    """The path is given only when a person names the delivery."""
    as_of: date | None = None
    overrides: Mapping[str, str] | None = None
    force: bool = False
    drill_seed: int | None = None
    senders: Sequence[str] = ()
    """The person who names the delivery is limited to these senders."""
    listing: Listing | None = None
    """A caller that has listed the files at `path` already passes them on here."""


def requested_batch(home: Home, source: Source, request: Request) -> Batch:
    """Returns the stored batch with the request's changes, or a new one. Nothing is saved."""
    batch = find_batch(home, source.name, request.batch)
    if batch is None:
        inbox = home.inbox(source.name)
        path = request.path or deliveries_in(inbox).get(request.batch, inbox / request.batch)
        if not path.exists():
            raise DeliveryError(f"{path} does not exist; give the folder or file that was delivered.")
        as_of = date.today().isoformat()  # Until its files are read.
        batch = Batch(source.name, request.batch, path=home.portable(path), as_of=as_of, arrived=now())
        batch.drill_seed = request.drill_seed
    kind_of(source, batch).refuse_runs(batch)
    if request.path:
        if (batch.drill_seed is None) != (request.drill_seed is None):
            raise UsageError(f"The batch name '{batch.name}' is taken; choose another with --batch.")
        batch.path, batch.drill_seed = home.portable(request.path), request.drill_seed
        batch.senders = list(request.senders)
    if request.as_of:
        give_date(batch, request.as_of)
    batch.overrides = dict(batch.overrides if request.overrides is None else request.overrides)
    decide_scope(home, source, batch)
    if request.path or not batch.steps:
        decide_mode(home, source, batch)
    batch.generation += request.force
    return batch


def batch_for(
    home: Home, source: Source, name: str, path: Path, overrides: Mapping[str, str], *, replace: bool = False
) -> str:
    """Returns `name`, or else `name-2` and so on. The caller holds the naming lock until the batch is saved.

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
    """Returns, by path, the last batch that came from it. Only that one has a claim to what lies there now."""
    return {batch.path: batch for batch in batches if kind_of(source, batch).is_real}


def latest_to_follow(home: Home, source: Source) -> Path | None:
    """Returns the delivery of a source that follows another: the folder of that one's newest published batch."""
    if not (source.follows and (current := read_shown(home, source.follows.source))):
        return None
    return home.batch_folder(source.follows.source, current[-1].batch)


def path_meant(home: Home, source: Source, given: Path) -> Path:
    """`ehr` stands for that source's newest published batch, and `ehr:NAME` for one by name."""
    upstream, _, name = str(given).partition(":")
    if not source.follows or upstream != source.follows.source:
        return given.expanduser().resolve()
    if not (path := home.batch_folder(upstream, name) if name else latest_to_follow(home, source)):
        raise DeliveryError(f"Nothing of {upstream} is published; run an export through it first.")
    return path
