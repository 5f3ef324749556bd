"""How many rows of each derived table move, where a batch is judged again or taken back."""

from collections.abc import Iterator
from contextlib import suppress

import duckdb

from pipeline.batches.history.differences import comparable, hashed, types_of
from pipeline.batches.publishing.changes import Moved, Reason, What
from pipeline.engine.database import one_row
from pipeline.model.source import Source
from pipeline.store.stack import Stack

_KINDS: tuple[What, ...] = ("entered", "left", "changed")


def derived_moves(
    db: duckdb.DuckDBPyConnection, source: Source, was: Stack, becomes: Stack, reason: Reason
) -> Iterator[Moved]:
    """A new batch brings its derived tables with it, so nothing is counted then."""
    if not (was.editions and becomes.editions):
        return
    old, new = was.editions[-1], becomes.editions[-1]
    is_taken_back = (was.merged or becomes.merged) and any(edition.batch == new.batch for edition in was.editions)
    for derived in source.derived if old.batch == new.batch or is_taken_back else ():
        table = f"{derived.layer}.{derived.name}"
        if table not in old.tables or table not in new.tables or old.hashes[table] == new.hashes[table]:
            continue
        with suppress(duckdb.IOException, duckdb.InvalidInputException):  # The old one is being repaired.
            rows = str(was.latest(table)), str(becomes.latest(table))
            types = types_of(db, rows[0]), types_of(db, rows[1])
            columns = list(types[0] | types[1])
            sides = (
                f"""SELECT {hashed(comparable(columns, own, other))} AS content, {sign} AS sign,
                           {hashed(comparable(derived.key or columns, own, other))} AS record FROM {scan}"""
                for scan, own, other, sign in ((rows[0], *types, -1), (rows[1], *types[::-1], 1))
            )
            counts = one_row(
                db,
                f"""SELECT sum(came - least(came, gone)), sum(gone - least(came, gone)), sum(least(came, gone)) FROM (
                        SELECT sum(greatest(surplus, 0)) AS came, sum(greatest(-surplus, 0)) AS gone FROM (
                            SELECT record, sum(sign) AS surplus FROM ({" UNION ALL ".join(sides)})
                            GROUP BY record, content
                        ) GROUP BY record
                    )""",
            )
            for what, count in zip(_KINDS, counts, strict=True):
                if count:
                    yield Moved(new.batch, table, what, None if what == "entered" else reason, int(count))
