"""What readers would see if only the batches up to some day had come."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date

from pipeline.batches.building.terms import Keep
from pipeline.batches.history.outdated import outdated_in
from pipeline.batches.history.restating import with_batches_rebuilt
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.proposals import Editions, carry_out, trial
from pipeline.engine.steps.build import Runtime
from pipeline.errors import UsageError
from pipeline.sources import find_source
from pipeline.sqltext import words_in
from pipeline.store.disk.home import Home
from pipeline.store.lake.graph import Graph
from pipeline.store.lake.published import Edition, read_published, shown


@contextmanager
def editions_as_of(home: Home, day: date, query: str) -> Iterator[dict[str, list[Edition]]]:
    """Yields each source's editions of that day.

    A batch is judged again in a trial if a later-dated one went into it.
    """
    words = words_in(query)
    found = {n: [e for e in read_published(home, n) if e.as_of <= day.isoformat()] for n in home.stored_sources()}
    asked = [name for name in found if found[name] and any(w == "audit" or w.startswith(f"{name}_") for w in words)]
    # A list that was first loaded after that day is all that its readers can have read.
    foreseen = {name: editions or read_published(home, name)[:1] for name, editions in found.items()}
    with ExitStack() as scratch:
        for name in Graph(home).with_inputs(asked):
            _refuse_if_pruned(name, found.get(name, []))
            timeline = Timeline.read(Runtime(home, "as-of", foreseen=dict(foreseen)), find_source(home, name))
            if _stale(timeline) or any(timeline.is_behind(e) for e in timeline.shown.values() if not e.is_whole):
                runtime = replace(scratch.enter_context(trial(home)), foreseen=dict(foreseen))
                as_then = Editions(lambda then: with_batches_rebuilt(then, _stale(then), Keep.ALL))
                foreseen[name] = list(carry_out(runtime, timeline.source, as_then).timeline.editions)
        yield {name: foreseen[name] if editions else [] for name, editions in found.items()}


def _stale(timeline: Timeline) -> set[str]:
    is_a_reader = any(edition.foreign for edition in timeline.shown.values())
    return outdated_in(timeline.runtime.published, timeline.source).stale_batches if is_a_reader else set()


def _refuse_if_pruned(source: str, editions: list[Edition]) -> None:
    pruned = {edition.batch for edition in editions if edition.pruned}
    for edition in shown([replace(edition, pruned=False) for edition in editions]):
        if edition.batch in pruned:
            raise UsageError(f"Batch '{edition.batch}' of {source} held that day's tables, and was pruned.")
