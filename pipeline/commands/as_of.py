"""What readers would see if only the batches up to some day had come."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path

from pipeline.batches.history.restating import restated
from pipeline.batches.history.timeline import Timeline
from pipeline.engine.steps.build import Runtime
from pipeline.errors import UsageError
from pipeline.sources import find_source
from pipeline.sqltext import words_in
from pipeline.store.home import Home
from pipeline.store.published import Edition, read_editions, shown


@contextmanager
def editions_as_of(home: Home, day: date, query: str) -> Iterator[dict[str, list[Edition]]]:
    """By source. Where a later-dated batch came in between, those after it are judged again in a scratch folder."""
    words, found = words_in(query), {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in home.stored_sources():
            editions = [e for e in read_editions(home, name) if e.as_of <= day.isoformat() and not e.withdrawn]
            if editions and any(word == "audit" or word.startswith(f"{name}_") for word in words):
                for edition in shown([replace(edition, pruned=False) for edition in editions]):
                    if any(each.pruned and each.batch == edition.batch for each in editions):
                        raise UsageError(f"Batch '{edition.batch}' of {name} held that day's tables, and was pruned.")
                stored = Timeline.read(Runtime(home, "as-of", scratch=Home(Path(scratch))), find_source(home, name))
                timeline = replace(stored, editions=editions)
                if any(timeline.is_behind(e) for e in timeline.shown.values() if not e.is_whole):
                    editions = list(restated(timeline).editions)
            found[name] = editions
        yield found
