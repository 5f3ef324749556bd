"""Which rows enter, leave or change between two states of what readers see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.batches.merged_changes import merged_moves
from pipeline.batches.moves import Moved, What, by_part
from pipeline.engine.database import blaming, connect_in_memory, workspace
from pipeline.engine.parquet_files import ARROW_TYPES
from pipeline.engine.steps.build import Runtime
from pipeline.model.places import part_name
from pipeline.model.settings import Settings, resolve
from pipeline.model.source import Source
from pipeline.sqltext import name, parquet
from pipeline.store import audit
from pipeline.store.files import now, replacing, temporary_beside
from pipeline.store.home import Home
from pipeline.store.published import Edition, shown
from pipeline.store.stack import Stack

ROWS_LISTED = 1000
ROWS_IN_WORDS = 10
_SCHEMA = pa.schema({column: ARROW_TYPES[type] for column, type in audit.CHANGES.items()})


class Change(TypedDict):
    source: str
    batch: str
    table: str
    change: What
    count: int
    rows: list[int]
    """The first of them. A derived table's rows have no numbers, and a whole batch's need none."""
    whole: bool
    """The batch itself came or went."""
    file: NotRequired[str]
    sheet: NotRequired[str | None]
    """Where the table has several parts, each has a change of its own."""


@dataclass
class Changes:
    source: str
    moved: list[Moved] = field(default_factory=list)

    def summary(self) -> list[Change]:
        return [
            Change(
                source=self.source,
                batch=each.batch,
                table=each.table,
                change=each.what,
                count=each.count,
                rows=[] if each.rows is None else each.numbers[:ROWS_LISTED].to_pylist(),
                whole=each.whole,
            )
            | cast(Change, each.part or {})
            for each in self.moved
        ]

    def write(self, path: Path, revision: int, run_id: str, decisions: Sequence[str]) -> None:
        """In the shape of `audit.changes`. Also where no row moved, so that a lost file shows."""
        shared = (self.source, revision, datetime.fromisoformat(now()), run_id, ", ".join(decisions) or None)
        with replacing(path) as draft, pq.ParquetWriter(draft, _SCHEMA) as writer:
            for each in self.moved:
                rows, count = each.numbers, each.count if each.rows is None else 1
                place = (each.part["file"], each.part["sheet"]) if each.part else (None, None)
                cells = (*shared, each.batch, each.table, each.what, rows, count, *place)
                columns = [
                    cell if cell is rows else pa.repeat(pa.scalar(cell, column.type), len(rows))
                    for cell, column in zip(cells, _SCHEMA, strict=True)
                ]
                writer.write_table(pa.Table.from_arrays(columns, schema=_SCHEMA))


def give_up_on(path: Path) -> None:
    """A lost record of changes cannot be made again, so an empty one takes its place."""
    if path.exists():
        path.rename(path.with_name(f".{path.name}.damaged"))
    with replacing(path) as draft:
        pq.write_table(_SCHEMA.empty_table(), draft)


def in_words(change: Change, *, expected: bool = False) -> str:
    count, rows = change["count"], change["rows"]
    verb = {"entered": "would enter", "left": "would leave", "changed": "would change"} if expected else {}
    listed = ", ".join(map(str, rows[:ROWS_IN_WORDS])) + (", ..." if count > ROWS_IN_WORDS else "")
    listed += f" of {part_name(change['file'], change['sheet'])}" if "file" in change else ""
    place = f"{change['table']} in {change['source']} batch {change['batch']}"
    what = verb.get(change["change"], change["change"])
    return f"{count:,} {'row' if count == 1 else 'rows'} of {place} {what}{f' (row {listed})' if rows else ''}."


def compare(runtime: Runtime, source: Source, before: Sequence[Edition], after: Sequence[Edition]) -> Changes:
    old, new = ({edition.batch: edition for edition in shown(editions)} for editions in (before, after))
    changes = Changes(source.name)
    for scope in {edition.scope for edition in (*old.values(), *new.values()) if edition.merged}:
        chains = ([side.pop(name) for name, e in list(side.items()) if e.scope == scope] for side in (old, new))
        changes.moved += _in_merged_tables(runtime, source, *(Stack(runtime.home, source.name, c) for c in chains))
    changes.moved += [m for edition in old.values() if edition.batch not in new for m in _whole(edition, "left")]
    changes.moved += [m for edition in new.values() if edition.batch not in old for m in _whole(edition, "entered")]
    pairs = [(old[batch], new[batch]) for batch in new if batch in old and old[batch].steps != new[batch].steps]
    if not pairs:
        return changes
    # Readers have the derived tables of each scope's last batch alone.
    last = [{edition.scope: edition.batch for edition in editions.values()} for editions in (old, new)]
    with _comparing(runtime.scratch or runtime.home, resolve(source, runtime.home.settings(), {})) as db:
        for was, becomes in pairs:
            changes.moved += _in_kept_tables(db, runtime.home, source, was, becomes)
            if last[0].get(becomes.scope) == last[1][becomes.scope] == becomes.batch:
                changes.moved += _in_derived_tables(db, runtime.home, source, was, becomes)
    return changes


def _in_merged_tables(runtime: Runtime, source: Source, was: Stack, becomes: Stack) -> Iterator[Moved]:
    if (
        becomes.editions
        and becomes.editions[0].is_whole
        and becomes.editions[0].batch not in {e.batch for e in was.editions}
    ):
        # A new snapshot takes the place of everything.
        yield from (move for edition in was.editions for move in _whole(edition, "left"))
        yield from (move for edition in becomes.editions for move in _whole(edition, "entered"))
        return
    with _comparing(runtime.scratch or runtime.home, resolve(source, runtime.home.settings(), {})) as db:
        try:
            yield from list(merged_moves(db, was, becomes))
        except (duckdb.IOException, duckdb.InvalidInputException):
            # What readers had is damaged, and is being repaired.
            yield from (move for edition in becomes.editions for move in _whole(edition, "entered"))
            return
        if was.editions and becomes.editions and len(was.editions) >= len(becomes.editions):
            yield from _in_derived_tables(db, runtime.home, source, was.editions[-1], becomes.editions[-1])


def records_missing(home: Home, settings: Settings, key: Sequence[str], old: Path | None, new: Path) -> int:
    """How many records of one file of kept rows another lacks."""
    with _comparing(home, settings) as db:
        found = _differences(db, old, new, key)
    return len(found.get("left", ())) if found else 0


@contextmanager
def _comparing(home: Home, settings: Settings) -> Iterator[duckdb.DuckDBPyConnection]:
    spill = temporary_beside(home.lake / "spill")
    with blaming("Comparing with what is published"), workspace(connect_in_memory, settings, spill) as db:
        yield db


def _whole(edition: Edition, what: What, table: str | None = None) -> list[Moved]:
    lines = (line for line in edition.ledger if line["kept"] and table in (None, line["table"]))
    return [Moved(edition.batch, line["table"], what, line["kept"], whole=table is None) for line in lines]


def _in_kept_tables(
    db: duckdb.DuckDBPyConnection, home: Home, source: Source, was: Edition, becomes: Edition
) -> Iterator[Moved]:
    keys = {table.name: table.record_columns for table in source.tables}
    for table in dict.fromkeys(line["table"] for line in (*was.ledger, *becomes.ledger)):
        old, new = (edition.file_of(home, table, "kept") for edition in (was, becomes))
        if old and new and was.hashes[old.stem] == becomes.hashes[new.stem]:
            continue
        same_rows = was.files.get(table) == becomes.files.get(table)
        found = _differences(db, old, new, ["_row"] if same_rows else keys.get(table, ()))
        if found is None:
            yield from (*_whole(was, "left", table), *_whole(becomes, "entered", table))
        for what, rows in (found or {}).items():
            yield from by_part(was if what == "left" else becomes, table, what, rows)


def _in_derived_tables(
    db: duckdb.DuckDBPyConnection, home: Home, source: Source, was: Edition, becomes: Edition
) -> Iterator[Moved]:
    for derived in source.derived:
        table = f"{derived.layer}.{derived.name}"
        if table in was.tables and table in becomes.tables and was.hashes[table] != becomes.hashes[table]:
            found = _differences(
                db, home.root / was.tables[table].path, home.root / becomes.tables[table].path, derived.key
            )
            yield from (Moved(becomes.batch, table, what, len(rows)) for what, rows in (found or {}).items())


def _differences(
    db: duckdb.DuckDBPyConnection, old: Path | None, new: Path | None, key: Sequence[str]
) -> dict[What, pa.Array] | None:
    """Row numbers, of the old file for rows that left. None if a file is absent or damaged.

    A row that differs has changed if its key is on both sides. Without a key, it has left and another has entered.
    """
    if not old or not new:
        return None
    try:
        types = [{c[0]: c[1] for c in db.execute(f"DESCRIBE FROM {parquet(path)}").fetchall()} for path in (old, new)]
    except duckdb.Error:
        return None
    columns = [c for c in {**types[0], **types[1]} if c not in ("_batch", "_file", "_sheet", "_row") or c in key]

    def side(path: Path, own: dict[str, str], is_new: bool) -> str:
        def hashed(chosen: Sequence[str]) -> str:
            cast = ("" if types[0].get(c) == types[1].get(c) else "::VARCHAR" for c in chosen)
            values = (f"{name(c) if c in own else 'NULL'}{to}" for c, to in zip(chosen, cast, strict=True))
            return f"hash(row({', '.join(values)}))"

        record = hashed(key if key and set(key) <= set(columns) else columns)
        number = "_row" if "_row" in own else "0::BIGINT"
        selected = f"{is_new} AS is_new, {number} AS n, {hashed(columns)} AS content, {record} AS record"
        return f"SELECT {selected} FROM {parquet(path)}"

    found = db.sql(f"""
        WITH sides AS NOT MATERIALIZED ({side(old, types[0], False)} UNION ALL {side(new, types[1], True)}),
        uneven AS (SELECT content, sum(if(is_new, 1, -1)) AS surplus FROM sides GROUP BY content HAVING surplus <> 0),
        odd AS MATERIALIZED (
            SELECT is_new, n, record, row_number() OVER (PARTITION BY is_new, record ORDER BY n) AS nth FROM (
                FROM sides JOIN uneven USING (content) WHERE is_new = (surplus > 0)
                QUALIFY row_number() OVER (PARTITION BY content ORDER BY n DESC) <= abs(surplus)
            )
        )
        SELECT CASE WHEN was.n IS NULL THEN 'entered' WHEN now.n IS NULL THEN 'left' ELSE 'changed' END AS what,
               coalesce(now.n, was.n) AS n
        FROM (FROM odd WHERE NOT is_new) was FULL JOIN (FROM odd WHERE is_new) now USING (record, nth) ORDER BY n
    """).to_arrow_table()
    kinds: tuple[What, ...] = ("entered", "left", "changed")
    by_kind = {what: found.filter(pc.field("what") == what)["n"].combine_chunks() for what in kinds}
    return {what: rows for what, rows in by_kind.items() if len(rows)}
