"""What is not up to date in a home, for `status`, the console, `verify` and `export`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from pipeline.batches.history.outdated import Outdated, outdated
from pipeline.errors import DeclarationError, HealthpipeError, UsageError
from pipeline.messages import text
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import resolve
from pipeline.sources import find_source
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.sinks import not_given_what_readers_see
from pipeline.store.lake.graph import Graph
from pipeline.store.lake.published import read_shown


def outdated_sources(home: Home, names: Iterable[str]) -> Iterator[Outdated]:
    for name in (name for name in names if read_shown(home, name)):
        try:
            found = outdated(home, find_source(home, name, rehearsed=False))
        except DeclarationError as error:
            found = Outdated(name, error=str(error))
        except HealthpipeError:  # The home does not declare it, so it has no rules of today.
            continue
        if found.sentence:
            yield found


def stale_sources(home: Home) -> Iterator[Outdated]:
    """Only a source that reads another can be stale, so no other is loaded."""
    readers = (name for name, read in Graph(home).reads.items() if read)
    return (each for each in outdated_sources(home, readers) if each.is_stale)


def refuse_if_stale(home: Home, source: Source) -> None:
    """Raises if the source is stale, or is made from one that is."""
    graph = Graph(home)
    for each in outdated_sources(home, (name for name in graph.with_inputs([source.name]) if graph.reads.get(name))):
        if each.is_stale or each.error:
            raise UsageError(text("outdated", "not_exported", figures={"why": each.sentence}))


def unfed_sinks(home: Home, names: Iterable[str]) -> Iterator[str]:
    """Yields a sentence for each sink that lacks what readers see."""
    for name in (name for name in names if read_shown(home, name)):
        with suppress(HealthpipeError):  # What is wrong with the source is said elsewhere.
            source = find_source(home, name, rehearsed=False)
            for sink in not_given_what_readers_see(home, name, resolve(source, home.settings(), {})):
                yield text("outdated", "sink", figures={"source": name, "sink": sink})
