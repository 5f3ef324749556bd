"""Sources whose deliveries are another source's published batches. Such a batch's path is that batch's folder."""

from pathlib import Path

from pipeline.errors import DeliveryError
from pipeline.model.declaration.source import Source
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import read_shown


def latest_to_follow(home: Home, source: Source) -> Path | None:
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
