"""The editions of one scope that are shown together, read as one set of tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pipeline.sqltext import parquet
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.fetches import compared_batches
from pipeline.store.lake.published import Edition, Merging
from pipeline.store.tables.layouts import Layout, Reports, Versioned
from pipeline.store.tables.sql import union_of


def compacted_folder(home: Home, source: str) -> Path:
    """Copies of the versions that were live after some batch. They only save time, and can be deleted."""
    return home.lake / source / "compacted"


@dataclass(frozen=True)
class Stack:
    home: Home
    source: str
    editions: Sequence[Edition]

    @cached_property
    def merged(self) -> dict[str, Merging]:
        """Says how each merged table is merged, by the name of its kept table."""
        return {merging.kept: merging for edition in self.editions for merging in edition.merged}

    @cached_property
    def versioned(self) -> dict[str, Versioned]:
        """The layout of each table into which a batch was merged, by the name of its kept table."""
        merged_in: dict[str, dict[str, Merging]] = {}
        for edition in self.editions:
            for merging in edition.merged:
                merged_in.setdefault(merging.kept, {})[edition.batch] = merging
        kinds = {kept: Reports if merging.is_by_period else Versioned for kept, merging in self.merged.items()}
        return {kept: kind(self, merged_in[kept]) for kept, kind in kinds.items()}

    def layout(self, kept: str) -> Layout:
        return self.versioned.get(kept) or Layout(self, kept)

    def layout_beside(self, table: str, role: str) -> Layout:
        """Returns the layout of the kept table that another `layer.table`, such as its findings, belongs to."""
        short = "" if role == "raw" else table.partition(".")[2]
        beside = (kept for kept, each in self.merged.items() if table in each.checkpoints or each.table == short)
        return self.layout(next(beside, ""))

    @cached_property
    def follows_its_origin(self) -> bool:
        """A fetch has compared the tables with their origin. A later batch then wins, whatever its versions say."""
        return not compared_batches(self.home, self.source).isdisjoint(edition.batch for edition in self.editions)

    def rows(self, table: str, start: int = 0) -> str | None:
        """Every batch's rows of a `layer.table`. Files without rows are left out, but for one that has the columns."""
        having = [edition for edition in self.editions[start:] if table in edition.tables]
        alike: dict[str, list[Path]] = {}
        for edition in having:
            rows, columns = edition.contents.get(table, (1, ""))
            if rows or columns not in alike:
                alike.setdefault(columns, []).append(self.home.root / edition.tables[table].path)
        return union_of([parquet(*files, alike=bool(columns)) for columns, files in alike.items()]) if alike else None

    def latest(self, table: str) -> str | None:
        having = (edition.tables[table].path for edition in reversed(self.editions) if table in edition.tables)
        return next((parquet(self.home.root / path) for path in having), None)

    def live(self, kept: str) -> str | None:
        return self.layout(kept).live()

    def current(self, kept: str) -> str | None:
        return self.layout(kept).current()

    def waiting(self, table: str) -> str | None:
        """The rows that still wait for a parent. A batch may repeat those of the batches before it."""
        if not (rows := self.rows(f"waiting.{table}")):
            return None
        admitted = self.rows(f"admitted.{table}")
        return f"(SELECT DISTINCT ON (_batch, _row) * FROM {rows} ANTI JOIN {admitted} USING (_batch, _row))"

    def kept_name(self, table: str) -> str | None:
        return next(filter(None, (edition.kept_name(table) for edition in reversed(self.editions))), None)

    def count(self, table: str, start: int = 0) -> int:
        return sum(e.contents.get(table, (1, ""))[0] for e in self.editions[start:] if table in e.tables)

    @cached_property
    def copies(self) -> list[Path]:
        return sorted(compacted_folder(self.home, self.source).glob("[!.]*.parquet"))
