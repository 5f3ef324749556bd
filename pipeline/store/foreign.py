"""What another source has published, for a derived table or a check that reads it."""

from dataclasses import dataclass

from pipeline.hashing import digest
from pipeline.store.home import Home
from pipeline.store.published import read_shown
from pipeline.store.scans import Scans


@dataclass(frozen=True)
class Foreign:
    scan: str
    content: str
    """Changes with its rows."""


def published_table(home: Home, qualified: str) -> Foreign | None:
    source, table = qualified.split(".", 1)
    editions = read_shown(home, source)
    scans = Scans(home, source, editions)
    hashes = [edition.hashes if edition.merged else edition.hashes.get(table) for edition in editions]
    return Foreign(scans[table], digest(hashes)) if table in scans.roles else None
