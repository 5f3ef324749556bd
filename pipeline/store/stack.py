"""The editions of one scope that are shown together, read as one set of tables.

A merged batch rewrites nothing. Its kept table holds the versions that it brought, deletions included, and
`superseded.<table>` names the rows that it outdates, whichever batch they are in. `admitted.<table>` holds the rows of
earlier batches that it let in. So what is current is every version that no batch has superseded.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pipeline.sqltext import literal, name, names, parquet
from pipeline.store.fetches import compared_batches
from pipeline.store.home import Home
from pipeline.store.published import Edition, Merging

NO_ROWS = "(SELECT NULL::VARCHAR AS _batch, NULL::BIGINT AS _row WHERE false)"


def compacted_folder(home: Home, source: str) -> Path:
    """Copies of the versions that were live after some batch. They only save time, and can be deleted."""
    return home.lake / source / "compacted"


def ranked(editions: Sequence[Edition]) -> str:
    """Each batch with its as-of date, and its rank where versions tie or a table has none."""
    in_order = sorted(editions, key=lambda edition: (edition.as_of, edition.arrived, edition.batch))
    batches, days = literal([e.batch for e in in_order]), literal([e.as_of for e in in_order])
    return (
        f"(SELECT unnest({batches}) AS _batch, unnest({days})::DATE AS _as_of, unnest(range({len(editions)})) AS _rank)"
    )


def same(columns: Sequence[str], one: str, other: str) -> str:
    """In a table without a key, a blank is a value like any other."""
    return " AND ".join(f"{one}.{name(column)} IS NOT DISTINCT FROM {other}.{name(column)}" for column in columns)


@dataclass(frozen=True)
class Stack:
    home: Home
    source: str
    editions: Sequence[Edition]

    @cached_property
    def merged(self) -> dict[str, Merging]:
        """By the name of the kept table."""
        return {merging.kept: merging for edition in self.editions for merging in edition.merged}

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

    def versions(self, kept: str, start: int = 0, base: Path | None = None) -> str:
        table = self.merged[kept].table
        scans = [base and parquet(base), self.rows(kept, start), self.rows(f"admitted.{table}", start)]
        return union_of([scan for scan in scans if scan])

    def live(self, kept: str) -> str | None:
        """Each record's latest version. In a merged table that may be a deletion, which `_deleted` marks."""
        if kept not in self.merged:
            return self.rows(kept)
        start, base = self.compacted(kept)
        versions, superseded = self.versions(kept, start, base), f"superseded.{self.merged[kept].table}"
        if not self.count(superseded, start):
            return versions
        return f"(FROM {versions} ANTI JOIN {self.rows(superseded, start)} USING (_batch, _row))"

    def current(self, kept: str) -> str | None:
        live = self.live(kept)
        return f"(SELECT * EXCLUDE (_deleted) FROM {live} WHERE _deleted IS NOT TRUE)" if kept in self.merged else live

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

    def outdated(self, merging: Merging) -> str:
        """The rows that no longer stand for their record, kept or not."""
        rows = self.rows(f"superseded.{merging.table}") or NO_ROWS
        if not merging.typed:
            return rows
        order = "_rank"
        if merging.version:
            order = ("(_rank, {})" if self.follows_its_origin else "({}, _rank)").format(name(merging.version))
        # A batch of mended rows replaces single records, where the others replace whole groups.
        ways: dict[str, list[str]] = {}
        for edition, own in ((e, each) for e in self.editions for each in e.merged if each.kept == merging.kept):
            ways.setdefault(names(own.by), []).append(edition.batch)
        is_outdated = " OR ".join(
            f"{order} < max({order}) FILTER (_batch IN {literal(batches)}) OVER (PARTITION BY {by})"
            for by, batches in ways.items()
        )
        return f"""(FROM {rows} UNION ALL SELECT _batch, _row FROM (
            FROM {self.rows(merging.typed)} JOIN {ranked(self.editions)} USING (_batch) QUALIFY {is_outdated}
        ))"""

    def states(self, kept: str) -> Iterator[str]:
        """After each stored edition, a name for the table's content. It does not depend on the other tables."""
        table, state = self.merged[kept].table, hashlib.sha256()
        for edition in self.editions:
            if not edition.hashes:
                return
            state.update(
                repr([edition.hashes.get(t) for t in (kept, f"admitted.{table}", f"superseded.{table}")]).encode()
            )
            yield f"{table}@{state.hexdigest()[:20]}"

    def compacted(self, kept: str) -> tuple[int, Path | None]:
        """How many of the editions the latest copy stands for, and the copy."""
        copies = {path.name.partition("-")[0]: path for path in self._copies}
        usable = [
            (at, copies[state]) for at, state in enumerate(self.states(kept) if copies else (), 1) if state in copies
        ]
        return usable[-1] if usable else (0, None)

    @cached_property
    def _copies(self) -> list[Path]:
        return sorted(compacted_folder(self.home, self.source).glob("[!.]*.parquet"))


def union_of(scans: Sequence[str]) -> str:
    return f"({' UNION ALL BY NAME '.join(f'FROM {scan}' for scan in scans)})" if len(scans) > 1 else scans[0]
