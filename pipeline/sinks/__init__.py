"""Writes published tables to places outside the lake."""

from dataclasses import replace
from pathlib import Path

from pipeline.errors import StepError
from pipeline.model.declaration.source import Source
from pipeline.model.settings.environment import from_environment, looked_up
from pipeline.model.settings.resolving import Settings, check_format, resolve
from pipeline.model.settings.sinks import SinkSettings
from pipeline.sinks.base import Exported, Job, Sink
from pipeline.sinks.formats import sink_for
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.exchanges.sinks import (
    Fed,
    Left,
    last_fed,
    not_given_what_readers_see,
    note_export,
    note_fed,
    state_of,
)
from pipeline.store.lake.published import read_shown

__all__ = ["Exported", "batch_to_feed_sinks", "export", "feed", "sinks_behind", "takes_back"]


def export(
    home: Home, source: Source, settings: Settings, sink: SinkSettings, base: Path, writer: Sink | None = None
) -> Exported:
    check_format(source, sink.format)
    job = Job(home, source, settings, sink, from_environment(sink.to, "The export's address"), base)
    try:
        exported = (writer or sink_for(source, sink.format, job.to)).write(job)
    except OSError as error:
        place = error.filename if "://" in job.to else job.path
        raise StepError(f"Cannot write {place}: {error.strerror or error}.") from None
    note_export(home, source.name, Left(exported.place, now(), sink.deidentify))
    return replace(exported, notes=job.notes)


def feed(home: Home, source: Source, settings: Settings, name: str) -> Exported:
    """Runs a configured sink, and remembers what it was given."""
    with locked(home, "sink", source.name, name):
        state = state_of(read_shown(home, source.name), settings, name)
        sink = settings.sinks[name]
        sink = sink.model_copy(update={"recipient": name}) if sink.deidentify and not sink.recipient else sink
        exported = export(home, source, settings, sink, home.root)
        fed = Fed("refused" if exported.is_refused else state, exported.warnings, now(), exported.place)
        note_fed(home, source.name, name, fed)
    return exported


def sinks_behind(home: Home, source: Source, settings: Settings) -> list[str]:
    """Returns the sinks that lack what readers see.

    If nothing is published any more, only those count that can take back what they were given.
    """
    behind = not_given_what_readers_see(home, source.name, settings)
    if read_shown(home, source.name):
        return behind
    fed = (name for name in behind if last_fed(home, source.name, name).state)
    return [name for name in fed if takes_back(source, settings.sinks[name])]


def takes_back(source: Source, sink: SinkSettings) -> bool:
    return sink_for(source, sink.format, looked_up(sink.to)).takes_back


def batch_to_feed_sinks(home: Home, source: Source) -> str | None:
    """Returns a batch whose run would bring the sinks up to date, if one of them is behind."""
    behind = sinks_behind(home, source, resolve(source, home.settings(), {}))
    return next((edition.batch for edition in reversed(read_shown(home, source.name)) if behind), None)
