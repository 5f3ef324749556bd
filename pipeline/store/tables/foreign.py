"""What another source has published, for a derived table or a check that reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.hashing import digest
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import Edition, read_editions, shown
from pipeline.store.tables.scans import Scans


@dataclass(frozen=True)
class Foreign:
    scan: str
    content: str
    """Changes with its rows."""


@dataclass(frozen=True)
class Published:
    """What each source of a home has published, or would have after the changes of a trial."""

    home: Home
    foreseen: Mapping[str, Sequence[Edition]] = field(default_factory=dict)
    stand_ins: Mapping[str, Foreign] = field(default_factory=dict)

    def editions(self, source: str) -> Sequence[Edition]:
        return self.foreseen[source] if source in self.foreseen else read_editions(self.home, source)

    def table(self, qualified: str) -> Foreign | None:
        """Returns another source's table, given as `source.layer.table`."""
        if qualified in self.stand_ins:
            return self.stand_ins[qualified]
        source, table = qualified.split(".", 1)
        editions = shown(self.editions(source))
        scans = Scans(self.home, source, editions)
        hashes = [edition.hashes_behind(table) for edition in editions]
        return Foreign(scans[table], digest(hashes)) if table in scans.roles else None
