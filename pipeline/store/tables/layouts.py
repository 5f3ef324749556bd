"""How a kept table lies in the files of a stack, which follows from the modes of its batches.

A merged batch rewrites nothing. Its kept table holds the versions that it brought, deletions included, and
`superseded.<table>` names the rows that it outdates, whichever batch they are in. `admitted.<table>` holds the rows of
earlier batches that it let in. So what is current is every version that no batch has superseded.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.sqltext import literal, name, names, parquet
from pipeline.store.lake.published import Merging
from pipeline.store.tables.history import history_of
from pipeline.store.tables.sql import NO_ROWS, ranked, union_of

if TYPE_CHECKING:
    from pipeline.store.tables.stack import Stack


class Layout:
    """How a kept table's rows lie in its batches' files. Here, each batch adds its rows to those before it."""

    by: Sequence[str] = ()
    """The columns by which a later batch's rows replace earlier ones."""
    within: Sequence[str] = ()
    key: Sequence[str] = ()
    """As in `Merging`."""
    merged_in: Mapping[str, Merging] = {}
    """By batch, how each that can replace earlier rows did so."""

    def __init__(self, stack: "Stack", kept: str) -> None:
        self.stack, self.kept = stack, kept

    def live(self) -> str | None:
        """Returns a scan of each record's latest version. In a merged table that may be a deletion."""
        return self.stack.rows(self.kept)

    def current(self) -> str | None:
        """The rows that readers see."""
        return self.live()

    def is_deleted(self, row: str) -> str:
        """SQL over a live row of that name."""
        return "false"

    def superseded(self, start: int = 0) -> str:
        """The ids of the rows that the editions from `start` on have outdated."""
        return NO_ROWS

    def admitted(self, start: int = 0) -> str:
        """The rows of earlier batches that the editions from `start` on have let in."""
        return NO_ROWS

    def as_read(self, table: str, role: str, *, of_current_rows: bool) -> str:
        """The rows of one of the tables that lie beside the kept one, such as its quarantine."""
        return str(self.stack.rows(table))

    def delivered(self, columns: Sequence[str]) -> Sequence[str]:
        """Returns the columns in which a difference is a change to the record."""
        return columns

    def kin(self, period: str | None) -> Sequence[str]:
        """The columns in which a row must agree with an earlier one to be taken for its new version."""
        return self.by


class Versioned(Layout):
    """The layout of a merged table, in which each row is a version of a record, or its deletion."""

    def __init__(self, stack: "Stack", merged_in: Mapping[str, Merging]) -> None:
        *_, self.merging = merged_in.values()
        super().__init__(stack, self.merging.kept)
        self.table, self.merged_in = self.merging.table, merged_in
        self.by, self.within, self.key = self.merging.by, self.merging.within, self.merging.key or ()

    def versions(self, start: int = 0, base: Path | None = None) -> str:
        own, admitted = self.stack.rows(self.kept, start), self.stack.rows(f"admitted.{self.table}", start)
        return union_of([scan for scan in (base and parquet(base), own, admitted) if scan])

    def history(self, among: str | None = None) -> str:
        return history_of(self, among)

    def live(self) -> str:
        start, base = self.compacted()
        if not self.stack.count(f"superseded.{self.table}", start):
            return self.versions(start, base)
        return f"(FROM {self.versions(start, base)} ANTI JOIN {self.superseded(start)} USING (_batch, _row))"

    def current(self) -> str:
        return f"(SELECT * EXCLUDE (_deleted) FROM {self.live()} WHERE _deleted IS NOT TRUE)"

    def is_deleted(self, row: str) -> str:
        return f"{row}._deleted"

    def superseded(self, start: int = 0) -> str:
        return self.stack.rows(f"superseded.{self.table}", start) or NO_ROWS

    def admitted(self, start: int = 0) -> str:
        return self.stack.rows(f"admitted.{self.table}", start) or NO_ROWS

    def as_read(self, table: str, role: str, *, of_current_rows: bool) -> str:
        rows = super().as_read(table, role, of_current_rows=of_current_rows)
        if role == "history":
            return self.history()
        if role == "quarantine" and self.stack.count(f"admitted.{self.table}"):
            return f"(FROM {rows} ANTI JOIN {self.admitted()} USING (_batch, _row))"
        if table in self.merging.checkpoints:
            return f"(FROM {rows} ANTI JOIN {self._outdated()} USING (_batch, _row))"
        if role == "reviews" or (role == "findings" and of_current_rows):
            rows = f"(FROM {rows} ANTI JOIN {self._outdated()} ON _batch = batch AND _row = row_number)"
        if role == "reviews":
            rows = f"(FROM {rows} ANTI JOIN {self._outdated()} ON _batch = other_batch AND _row = other_row)"
        return rows

    def delivered(self, columns: Sequence[str]) -> Sequence[str]:
        """A version that is no part of the content was filled in with the batch's date."""
        return [column for column in columns if column != self.merging.version or column in self.merging.content]

    def _outdated(self) -> str:
        """The rows that no longer stand for their record, kept or not."""
        stack, merging = self.stack, self.merging
        if not merging.typed:
            return self.superseded()
        order = "_rank"
        if merging.version:
            order = ("(_rank, {})" if stack.follows_its_origin else "({}, _rank)").format(name(merging.version))
        # A batch of mended rows replaces single records, where the others replace whole groups.
        ways: dict[str, list[str]] = {}
        for batch, own in self.merged_in.items():
            ways.setdefault(names(own.by), []).append(batch)
        is_outdated = " OR ".join(
            f"{order} < max({order}) FILTER (_batch IN {literal(batches)}) OVER (PARTITION BY {by})"
            for by, batches in ways.items()
        )
        return f"""(FROM {self.superseded()} UNION ALL SELECT _batch, _row FROM (
            FROM {stack.rows(merging.typed)} JOIN {ranked(stack.editions)} USING (_batch) QUALIFY {is_outdated}
        ))"""

    def states(self) -> Iterator[str]:
        """Yields a name for the table's content after each published batch. It does not depend on the other tables."""
        state, tables = hashlib.sha256(), (self.kept, f"admitted.{self.table}", f"superseded.{self.table}")
        for edition in self.stack.editions:
            if not edition.hashes:
                return
            state.update(repr([edition.hashes.get(table) for table in tables]).encode())
            yield f"{self.table}@{state.hexdigest()[:20]}"

    def compacted(self) -> tuple[int, Path | None]:
        """How many of the editions the latest copy stands for, and the copy."""
        copies = {path.name.partition("-")[0]: path for path in self.stack.copies}
        usable = [(at, copies[state]) for at, state in enumerate(self.states() if copies else (), 1) if state in copies]
        return usable[-1] if usable else (0, None)


class Reports(Versioned):
    """The layout of mode periods, in which each record is a sender's whole report for a period."""

    def kin(self, period: str | None) -> Sequence[str]:
        """Returns the columns that match a row with its earlier version. One day's row is no version of another's."""
        return [*self.by, str(period)] if period else self.by
