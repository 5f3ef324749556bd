"""What a receiver lacks that was given a merged source's tables some batches ago."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from pipeline.hashing import digest
from pipeline.sinks.selection import Published, Selected
from pipeline.sqltext import literal, names
from pipeline.store.tables.scans import Scans, as_seen
from pipeline.store.tables.sql import union_of
from pipeline.store.tables.stack import Stack

PLACE = ("_batch", "_file", "_sheet", "_row")


@dataclass(frozen=True)
class Delta:
    key: Sequence[str]
    gone: Selected
    """The keys of the rows to take out."""
    new: Selected


@dataclass(frozen=True)
class Deltas:
    published: Published

    @cached_property
    def states(self) -> list[str]:
        """A name for what readers had after each of the batches that they see now."""
        hashes = (digest(edition.batch, edition.hashes) for edition in self.published.editions)
        return list(accumulate(hashes, digest))

    def since(self, state: str, table: str) -> Delta | None:
        """Returns what has changed in a table, or None if it must be sent whole.

        It must after an undo or a decision, or if its rows have no names.
        """
        if state not in self.states:
            return None
        published, count = self.published, self.states.index(state) + 1
        old, new = Scans(published.home, published.source.name, published.editions[:count]), published.scans
        if table not in old or old.stacks.keys() != new.stacks.keys():
            return None
        if new.roles[table] == "kept":
            gone, added = zip(*(_of_versions(old.stacks[s], new.stacks[s], table) for s in new.stacks), strict=True)
            return _delta(table, PLACE, union_of(gone), union_of(added))
        declared = next((each for each in published.source.derived if f"{each.layer}.{each.name}" == table), None)
        columns = {edition.contents.get(table, (0, ""))[1] for edition in published.editions[count - 1 :]}
        if declared and declared.key and all(declared.column(c).required for c in declared.key) and len(columns) == 1:
            sides = (old[table], new[table])
            gone_rows, new_rows = (f"(FROM {one} EXCEPT ALL FROM {other})" for one, other in (sides, sides[::-1]))
            return _delta(table, declared.key, gone_rows, new_rows)
        return None


def _delta(table: str, key: Sequence[str], gone: str, new: str) -> Delta:
    return Delta(key, Selected(table, f"SELECT {names(key)} FROM {gone}"), Selected(table, f"SELECT * FROM {new}"))


def _of_versions(old: Stack, new: Stack, kept: str) -> tuple[str, str]:
    start, layout = len(old.editions), new.layout(kept)
    superseded, admitted = layout.superseded(start), layout.admitted(start)
    batches = literal(["", *(edition.batch for edition in new.editions[start:])])
    gone = f"(FROM {old.current(kept)} SEMI JOIN {superseded} USING (_batch, _row))"
    added = f"""(
        FROM {new.current(kept)} WHERE _batch IN {batches} UNION ALL BY NAME
        FROM {new.current(kept)} SEMI JOIN {admitted} USING (_batch, _row) WHERE _batch NOT IN {batches}
    )"""
    return as_seen(gone, "kept"), as_seen(added, "kept")
