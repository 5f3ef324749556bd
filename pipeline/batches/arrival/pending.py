"""Which batches are waiting for a run."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pipeline.batches.arrival.inbox import NotRun, deliveries_in, entries_of, unready
from pipeline.batches.arrival.naming import NEUTRAL, names_a_person
from pipeline.batches.arrival.requests import Request, batch_for, latest_to_follow, owners, requested_batch
from pipeline.batches.history.outdated import outdated
from pipeline.batches.history.signatures import recipe_signature
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.kinds import kind_of
from pipeline.batches.states import current_state
from pipeline.engine.reading.folders import Listing, signature, stem
from pipeline.engine.reading.returned import is_returned
from pipeline.engine.steps.build import Runtime
from pipeline.errors import HealthpipeError, UsageError
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import resolve
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.disk.records import find_record
from pipeline.store.exchanges.workbooks import Receipt, receipt_file
from pipeline.store.lake.batches import UNSETTLED, Batch, State, find_batch, list_batches, save_batch
from pipeline.store.lake.published import is_damaged


def register_inbox(home: Home, source: Source) -> None:
    """Makes a batch of each new delivery that has stopped changing. `not_run` says why any is passed over."""
    settle = resolve(source, home.settings(), {}).settle_seconds
    latest = owners(source, list_batches(home, source.name))
    for name, path, overrides in _inbox(home, source):
        known = latest.get(home.portable(path))
        if known and (not kind_of(source, known).is_closed(known) or signature(path) == known.delivery_signature):
            continue
        if unready(path, settle) or is_returned(listing := Listing(path)):
            continue
        with suppress(UsageError), locked(home.create(), "naming", source.name):
            if not known and not kind_of(source).is_known_by_content and find_batch(home, source.name, name):
                name = path.name
            name = NEUTRAL if names_a_person(home, source, name, listing, overrides) else name
            name = batch_for(home, source, name, path, overrides)
            stored = find_batch(home, source.name, name)
            if not stored or (not known and not (home.root / stored.path).exists()):
                request = Request(name, path, overrides=None if stored else overrides)
                save_batch(home, requested_batch(home, source, request))


def returned_to_the_inbox(home: Home, source: Source) -> Iterator[tuple[Path, Path]]:
    """Yields each returned workbook that has stopped changing, and where its receipt is kept."""
    settle = resolve(source, home.settings(), {}).settle_seconds
    seen = {(batch.path, batch.delivery_signature) for batch in list_batches(home, source.name)}
    for _, path, _ in _inbox(home, source):
        receipt = receipt_file(home, source.name, path, mark := signature(path))
        is_new = path.is_relative_to(home.inbox(source.name)) and (home.portable(path), mark) not in seen
        if is_new and (receipt.exists() or (not unready(path, settle) and is_returned(Listing(path)))):
            yield path, receipt


def not_run(home: Home, source: Source) -> Iterator[NotRun]:
    """Yields everything in the inbox that is no batch, with the reason."""
    inbox, settle = home.inbox(source.name), resolve(source, home.settings(), {}).settle_seconds
    known = {batch.path for batch in list_batches(home, source.name)}
    folders = _inbox_folders(home, source)
    for folder in folders:
        for path in entries_of(folder):
            if home.portable(path) in known or path in folders:
                continue
            if receipt := find_record(receipt_file(home, source.name, path, signature(path)), Receipt):
                said = f"it is a returned workbook, and can be removed. {receipt.sentence}"
                yield NotRun(source.name, str(path.relative_to(inbox)), said, receipt.needs_a_person)
                continue
            if not (why := unready(path, settle)):
                why = "it waits for the inbox sensor, which works while `healthpipe ui` is running.", False
                try:
                    name = batch_for(home, source, stem(path), path, folders[folder])
                    if kind_of(source).is_known_by_content and find_batch(home, source.name, name):
                        why = f"it is the same file as batch {name}.", False
                except HealthpipeError as error:
                    why = str(error), True
            yield NotRun(source.name, str(path.relative_to(inbox)), *why)


def newly_delivered(home: Home, source: Source) -> Iterator[tuple[Batch, str]]:
    """Yields each changed batch with a key. Dagster runs a key once, so a delivery that is put back gets a new one."""
    batches = list_batches(home, source.name)
    latest = owners(source, batches)
    for batch in batches:
        path = home.root / batch.path
        watched = path.is_relative_to(home.inbox(source.name)) or batch.followed
        if watched and _changed(home, source, batch, latest):
            yield batch, f"{batch.name}/{signature(path)}/{batch.last_run}"


def due_for_a_run(home: Home, source: Source) -> Iterator[tuple[Batch, str]]:
    """Yields the batches that are new, changed or unfinished, with the reason."""
    timeline, batches = Timeline.read(Runtime(home, ""), source), list_batches(home, source.name)
    as_decided, latest = timeline.with_withdrawals(), owners(source, batches)
    stale = outdated(home, source).stale_batches
    for batch in batches:
        state, edition = current_state(home, batch), timeline.shown.get(batch.name)
        if not kind_of(source, batch).is_managed or state is State.RUNNING:
            continue
        if timeline.edition(batch.name) != as_decided.edition(batch.name):
            yield batch, "decision unfinished"
        elif timeline.is_undone(batch) or _left_behind(home, source, batch):
            continue
        elif state in UNSETTLED:
            if batch.steps or (home.root / batch.path).exists():
                yield batch, str(state)
        elif _changed(home, source, batch, latest):
            yield batch, "delivery changed"
        elif edition and is_damaged(home, edition):
            yield batch, "files damaged"
        elif _reads_outdated_tables(timeline, batch, stale) and (state is State.HELD or edition):
            yield batch, "another source's table changed"
        elif state is State.HELD or edition:
            try:
                if recipe_signature(timeline, batch) != batch.recipe_signature:
                    yield batch, "settings, rules or decisions changed"
            except HealthpipeError:
                yield batch, "settings or rules are wrong"  # The run fails, and says how.


def _reads_outdated_tables(timeline: Timeline, batch: Batch, stale: set[str]) -> bool:
    if batch.name in timeline.shown:
        return batch.name in stale
    now = ((timeline.runtime.published.table(table), content) for table, content in batch.foreign.items())
    return any(other and other.content != content for other, content in now)


def _inbox(home: Home, source: Source) -> Iterator[tuple[str, Path, dict[str, str]]]:
    """Yields each delivery's name and path, and the settings that its folder stands for."""
    if (followed := latest_to_follow(home, source)) and resolve(source, home.settings(), {}).follow:
        yield followed.name, followed, {}
    folders = _inbox_folders(home, source)
    for folder, overrides in folders.items():
        yield from ((name, path, overrides) for name, path in deliveries_in(folder).items() if path not in folders)


def _inbox_folders(home: Home, source: Source) -> dict[Path, dict[str, str]]:
    inbox, variants = home.inbox(source.name), source.variants
    return {inbox: {}} | (
        {inbox / name: {variants.setting: name} for name in variants.names(home.root)} if variants else {}
    )


def _left_behind(home: Home, source: Source, batch: Batch) -> bool:
    """Says whether it follows a batch that is no longer the newest."""
    return bool(batch.followed) and home.root / batch.path != latest_to_follow(home, source)


def _changed(home: Home, source: Source, batch: Batch, latest: Mapping[str, Batch]) -> bool:
    kind, path = kind_of(source, batch), home.root / batch.path
    if not kind.is_managed or kind.is_closed(batch) or _left_behind(home, source, batch):
        return False
    if (batch.steps and latest[batch.path] is not batch) or signature(path) in ("", batch.delivery_signature):
        return False
    return not unready(path, resolve(source, home.settings(), {}).settle_seconds) and not is_returned(Listing(path))
