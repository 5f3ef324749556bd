"""Brings a source's deliveries from where they are into its inbox, and makes a batch of each."""

import errno
import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pipeline.batches.states import current_state
from pipeline.errors import HealthpipeError, UsageError
from pipeline.fetching.base import FetchError, Job
from pipeline.fetching.choosing import fetcher_for
from pipeline.fetching.landing import clear_scratch, finish_landing, land, scratch_of
from pipeline.model.declaration.source import Source
from pipeline.model.facts.progress import Say
from pipeline.model.settings.environment import from_environment
from pipeline.model.settings.resolving import configure, resolve
from pipeline.store.deciding.decisions import read_decisions
from pipeline.store.disk.files import make_folder, now
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.exchanges.fetches import (
    KILLED,
    Fetched,
    FetchState,
    compared_batches,
    fetched_deliveries,
    forget_unused_hashes,
    read_state,
    save_state,
)
from pipeline.store.lake.batches import UNSETTLED, list_batches

if TYPE_CHECKING:
    from pipeline.drafting import Draft


@dataclass
class Haul:
    """Says what one fetch did. The deliveries that came before an error are whole, and stay."""

    deliveries: list[Fetched] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: HealthpipeError | None = None


def fetch(home: Home, source: Source, say: Say = lambda message: None, *, everything: bool = False) -> Haul:
    """Brings what is new. With `everything`, it forgets what was fetched before."""
    if not resolve(source, home.settings(), {}).fetch:
        raise UsageError(f"Source '{source.name}' has nowhere to fetch from; set `from` under [{source.name}.fetch].")
    with locked(home.create(), "fetch", source.name, waiting=lambda: say("waiting for another fetch")):
        state, haul = read_state(home, source.name), Haul()
        if state.is_running:
            state.failures, state.error = state.failures + 1, KILLED
        state.started, state.is_running = now(), True
        save_state(home, source.name, state)
        try:
            _bring(home, source, state, haul, say, everything=everything)
        except Exception as error:  # A library may raise anything, and its words and its trace may hold a secret.
            haul.error = _in_own_words(error)
        finally:
            clear_scratch(home, source.name)
        state.failures, state.error = (state.failures + 1, str(haul.error)) if haul.error else (0, "")
        state.is_running = False
        save_state(home, source.name, state)
        forget_unused_hashes(home, source.name, state)
    return haul


def draft_fetched_source(home: Home, name: str, origin: str, tables: str, overrides: Mapping[str, str]) -> "Draft":
    """Drafts a source from the database at `origin`. `tables` has commas between the names, and is empty for all."""
    try:
        from pipeline.fetching.databases.starting import draft_from_database

        return draft_from_database(home, name, origin, [t.strip() for t in tables.split(",") if t.strip()], overrides)
    except Exception as error:  # As in a fetch, a library's words may hold a secret.
        raise _in_own_words(error) from None


def not_yet_run(home: Home, source: Source) -> list[str]:
    """Returns the fetched batches, oldest first, whose run has not begun, or failed, or was killed."""
    fetched = fetched_deliveries(home, source.name)
    batches = (batch for batch in list_batches(home, source.name) if home.root / batch.path in fetched)
    return [batch.name for batch in batches if current_state(home, batch) in UNSETTLED]


def _bring(home: Home, source: Source, state: FetchState, haul: Haul, say: Say, *, everything: bool) -> None:
    with locked(home, "naming", source.name):
        finish_landing(home, source, state)
    undone = _undone_comparisons(home, source.name)
    # The place stands for the rows of the batches that count, so it is wrong after an undo, and after its reversal.
    if everything or undone != state.undone:
        state.place, state.undone = {}, undone
    clear_scratch(home, source.name)
    variant, settings = configure(source, home.root, home.settings(), {})
    assert settings.fetch
    address = from_environment(settings.fetch.origin, "Setting 'fetch.from'").strip()
    scratch = scratch_of(home, source.name)
    job = Job(
        address,
        variant,
        settings,
        settings.fetch,
        home.root,
        make_folder(scratch),
        say,
        haul.notes,
        starts_anew=not state.place,
    )
    fetcher = fetcher_for(job)
    with closing(fetcher.fetch(dict(state.place))) as coming:
        for brought in coming:
            if brought.folder:
                haul.deliveries.append(land(home, source, state, brought, fetcher.where))
            else:
                state.place = brought.place
                save_state(home, source.name, state)


def _undone_comparisons(home: Home, source: str) -> list[str]:
    decisions = read_decisions(home, source)
    return sorted(batch for batch in compared_batches(home, source) if decisions.undoing(batch))


def _in_own_words(error: Exception) -> HealthpipeError:
    """Returns a new error, so that nothing leads from it to a library's."""
    if isinstance(error, HealthpipeError):
        return UsageError(str(error)) if error.exit_status == UsageError.exit_status else FetchError(str(error))
    if isinstance(error, ModuleNotFoundError):
        return UsageError(f"This needs the package {error.name}; install it, or healthpipe's extra `fetch`.")
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        return FetchError(f"It stopped: {os.strerror(error.errno).lower()}.")
    return FetchError(f"It stopped with a {type(error).__name__}; check the setting 'fetch.from', and the server.")
