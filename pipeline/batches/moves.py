"""Rows of one table and batch that entered, left or changed together."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from pipeline.model.facts import Part
from pipeline.model.places import ROWS_PER_PART, Parts, part_of
from pipeline.store.published import Edition

What = Literal["entered", "left", "changed"]


@dataclass(frozen=True)
class Moved:
    batch: str
    table: str
    what: What
    count: int
    rows: pa.Array | None = None
    whole: bool = False
    part: Part | None = None

    @property
    def numbers(self) -> pa.Array:
        return pa.nulls(1, pa.int64()) if self.rows is None else pa.array(self.rows.to_numpy() % ROWS_PER_PART)


def by_part(edition: Edition, table: str, what: What, rows: pa.Array) -> Iterator[Moved]:
    """`rows` are ids, in order."""
    parts, ids = Parts(edition.parts_of(table)), rows.to_numpy()
    for own in np.split(ids, np.flatnonzero(np.diff(ids // ROWS_PER_PART)) + 1):
        part = Part(file=parts.of(own[0])["file"], sheet=parts.of(own[0])["sheet"]) if part_of(own[0]) else None
        yield Moved(edition.batch, table, what, len(own), pa.array(own), part=part)
