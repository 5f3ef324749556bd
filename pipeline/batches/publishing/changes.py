"""The record of the rows that enter, leave or change for readers: `audit.changes`, and the same in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Literal, NotRequired, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from typing_extensions import TypedDict

from pipeline.engine.parquet_files import ARROW_TYPES
from pipeline.model.facts.files import Part
from pipeline.model.facts.places import ROWS_PER_PART, Parts, part_name, part_of
from pipeline.model.facts.problems import Problem, note
from pipeline.store import audit
from pipeline.store.deciding.decisions import Decision, ids_of
from pipeline.store.disk.files import now, replacing
from pipeline.store.lake.published import Edition

ROWS_LISTED = 1000
ROWS_IN_WORDS = 10
DECISIONS_NAMED = 10
_SCHEMA = pa.schema({column: ARROW_TYPES[type] for column, type in audit.CHANGES.items()})

What = Literal["entered", "left", "changed"]
Reason = Literal[
    "deleted", "absent", "quarantined", "excluded", "replaced", "updated", "judged_again", "decision", "undo"
]
_EXPECTED = {"entered": "would_enter", "left": "would_leave", "changed": "would_change"}


class Change(TypedDict):
    source: str
    batch: str
    table: str
    change: What
    reason: Reason | None
    """This says why the rows left or changed."""
    count: int
    rows: list[int]
    """Only the first rows are listed. A derived table's rows have no numbers, and a whole batch's need none."""
    whole: bool
    """The batch itself came or went."""
    file: NotRequired[str]
    sheet: NotRequired[str | None]
    """Where the table has several parts, each has a change of its own."""


@dataclass(frozen=True)
class Moved:
    """Holds the rows of one table and batch that entered, left or changed for one reason."""

    batch: str
    table: str
    what: What
    reason: Reason | None
    count: int
    rows: pa.Array | None = None
    keys: pa.Array | None = None
    whole: bool = False
    part: Part | None = None

    @property
    def numbers(self) -> pa.Array:
        """Returns a row number for each line of `audit.changes`.

        A derived row has its own line only if it has a key.
        """
        if self.rows is None:
            return pa.nulls(1 if self.keys is None else len(self.keys), pa.int64())
        return pa.array(self.rows.to_numpy() % ROWS_PER_PART)

    def summary(self, source: str) -> Change:
        """Describes the move without its keys, which may identify people."""
        return Change(
            source=source,
            batch=self.batch,
            table=self.table,
            change=self.what,
            reason=self.reason,
            count=self.count,
            rows=[] if self.rows is None else self.numbers[:ROWS_LISTED].to_pylist(),
            whole=self.whole,
        ) | cast(Change, self.part or {})


def by_part(
    edition: Edition, table: str, what: What, reason: Reason | None, rows: pa.Array, keys: pa.Array
) -> Iterator[Moved]:
    """Splits moved rows by the part that they are in. `rows` are ids, in order."""
    parts, ids = Parts(edition.parts_of(table)), rows.to_numpy()
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(ids // ROWS_PER_PART)) + 1).tolist(), len(ids)]):
        own = parts.of(ids[start])
        part = Part(file=own["file"], sheet=own["sheet"]) if part_of(ids[start]) else None
        yield Moved(edition.batch, table, what, reason, end - start, rows[start:end], keys[start:end], part=part)


def write_changes(
    path: Path, moved: Sequence[Moved], source: str, revision: int, run_id: str, decisions: Sequence[Decision]
) -> None:
    """Writes a revision's rows of `audit.changes`. The file is written even if no row moved, so that its loss shows."""
    shared = (source, revision, datetime.fromisoformat(now()), run_id)
    together = ", ".join(ids_of(decisions)[:DECISIONS_NAMED]) or None
    with replacing(path) as draft, pq.ParquetWriter(draft, _SCHEMA) as writer:
        for each in moved:
            rows, count = each.numbers, each.count if each.rows is None and each.keys is None else 1
            place = (each.part["file"], each.part["sheet"]) if each.part else (None, None)
            cells = (*shared, together, each.batch, each.table, each.what, rows, count, *place, each.keys, each.reason)
            columns = [
                cell if isinstance(cell, pa.Array) else pa.repeat(pa.scalar(cell, column.type), len(rows))
                for cell, column in zip(cells, _SCHEMA, strict=True)
            ]
            writer.write_table(pa.Table.from_arrays(columns, schema=_SCHEMA))


def give_up_on(path: Path) -> None:
    """A lost record of changes cannot be made again, so an empty one takes its place."""
    if path.exists():
        path.rename(path.with_name(f".{path.name}.damaged"))
    with replacing(path) as draft:
        pq.write_table(_SCHEMA.empty_table(), draft)


def as_note(change: Change, **more: str) -> Problem:
    rows = ", ".join(map(str, change["rows"][:ROWS_IN_WORDS])) + (", ..." if change["count"] > ROWS_IN_WORDS else "")
    rows += f" of {part_name(change['file'], change['sheet'])}" if "file" in change else ""
    figures: dict[str, object] = {"source": change["source"], "batch": change["batch"], "count": change["count"]}
    figures |= {"verb": change["change"], "reason": change["reason"]}
    return note("change", change["table"], **figures | more, places=[{"rows": rows}] if change["rows"] else [])


def in_words(change: Change, *, expected: bool = False) -> str:
    return as_note(change, verb=_EXPECTED[change["change"]] if expected else change["change"]).sentence
