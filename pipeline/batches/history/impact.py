"""Which tables of a later batch must be judged again because the batches before it have changed."""

from collections.abc import Sequence
from dataclasses import replace

import duckdb

from pipeline.batches.history.differences import Side, differing, find_touched, types_of
from pipeline.engine.judging.merging.lookups import EVERYTHING, Lookup
from pipeline.model.facts.files import hashes_by_file
from pipeline.sqltext import names
from pipeline.store.lake.published import Edition
from pipeline.store.tables.sql import union_of
from pipeline.store.tables.stack import Stack


class Impact:
    """Compares what each batch looked up with how the batches before it differ. What it cannot tell is affected.

    A batch that is not affected changes none of the rows that differ, so one comparison serves all that follow it.
    """

    def __init__(self, db: duckdb.DuckDBPyConnection, chain: Stack) -> None:
        self._db, self._chain = db, chain
        self._compared: object = None
        self._hit: set[tuple[str, str]] | None = None

    def affected(self, edition: Edition, was: Sequence[Edition], becomes: Sequence[Edition]) -> set[str]:
        """Names the tables to judge again, now that the batches before the edition are `becomes` and not `was`."""
        tables = {line["table"] for line in edition.ledger}
        old, new = ({e.batch: e for e in side} for side in (was, becomes))
        unlike = [b for b in old | new if _state(old.get(b)) != _state(new.get(b))]
        changed = [each for batch in unlike for each in (old.get(batch), new.get(batch)) if each]
        if not changed:
            return set()
        if (compared := list(map(_state, changed))) != self._compared:
            before, after = (replace(self._chain, editions=editions) for editions in (was, becomes))
            self._compared, self._hit = compared, self._looked_up(before, after, since=edition)
        if self._hit is None or any(each.shape != edition.shape for each in changed):
            return tables
        return {
            table
            for table in tables
            if (edition.batch, table) in self._hit
            or f"sought.{table}" not in edition.tables
            or any(
                _shared_files(edition, old.get(b), table) != _shared_files(edition, new.get(b), table) for b in unlike
            )
            or _tries_rows_again(edition, becomes, table)
        }

    def _looked_up(self, was: Stack, becomes: Stack, since: Edition) -> set[tuple[str, str]] | None:
        """Returns each batch and table, from that edition on, that looked up a changed row.

        None means a damaged file.
        """
        batches = [edition.batch for edition in self._chain.editions]
        later = replace(self._chain, editions=self._chain.editions[batches.index(since.batch) :])
        tables = dict.fromkeys(line["table"] for edition in later.editions for line in edition.ledger)
        if not (scans := list(filter(None, (later.rows(f"sought.{table}") for table in tables)))):
            return None
        try:
            lookups = self._db.execute(f"SELECT DISTINCT lookup FROM {union_of(scans)} ORDER BY 1").fetchall()
            differences = _Differences(self._db, was, becomes)
            answers = [EVERYTHING.hashes("(SELECT 1)"), *(differences.of(Lookup.parse(text)) for (text,) in lookups)]
            query = f"""SELECT DISTINCT _batch, _table FROM {union_of(scans)} AS sought
                        SEMI JOIN ({" UNION ALL ".join(filter(None, answers))}) AS answer
                        ON sought.lookup = answer.lookup AND sought.value = answer.value"""
            hit = set(self._db.execute(query).fetchall())
        except duckdb.Error:
            return None
        return None if differences.cannot_tell else hit


class _Differences:
    def __init__(self, db: duckdb.DuckDBPyConnection, was: Stack, becomes: Stack) -> None:
        self._db, self._was, self._becomes = db, was, becomes
        self._live: dict[str, list[str]] = {}
        self.cannot_tell = False

    def of(self, lookup: Lookup) -> str | None:
        """Returns a query for the values whose answer differs."""
        was, becomes = Side(self._was, lookup.table), Side(self._becomes, lookup.table)
        match lookup.among:
            case "live":
                rows = union_of(sides) if (sides := self._live_rows(was, becomes)) else None
            case "exists":
                keys = [
                    f"(SELECT {names(lookup.columns)}, _deleted IS TRUE FROM {side})"
                    for side in self._live_rows(was, becomes)
                ]
                rows = _in_one_only(keys)
            case "removed":
                rows = self._removed(was, becomes)
            case "waiting":
                rows = _in_one_only([side.stack.waiting(lookup.table) for side in (was, becomes)])
            case _:
                rows = None
        return lookup.hashes(rows) if rows else None

    def _live_rows(self, was: Side, becomes: Side) -> list[str]:
        """Names a table of each side's live rows, among those that may differ."""
        if was.table not in self._live:
            self._live[was.table], pairs = [], differing(was, becomes, was.stored_in, becomes.stored_in)
            # A batch's date says which version is the later one.
            redated = [
                (old, new)
                for old in was.stack.editions
                if (new := becomes.by_batch.get(old.batch)) and (old.as_of, old.arrived) != (new.as_of, new.arrived)
            ]
            pairs += [pair for old, new in redated for pair in ((old, None), (None, new))]
            if pairs:
                find_touched(self._db, was, becomes, pairs, by_id=True)
            for label, side in (("was", was), ("becomes", becomes)) if pairs else ():
                if live := side.stack.live(side.kept):
                    rows = f"(FROM {live} SEMI JOIN touched USING (_batch, _row))"
                    marked = "*" if "_deleted" in types_of(self._db, live) else "*, false AS _deleted"
                    self._db.execute(f"CREATE OR REPLACE TABLE {label}_{was.table} AS SELECT {marked} FROM {rows}")
                    self._live[was.table].append(f"{label}_{was.table}")
        return self._live[was.table]

    def _removed(self, was: Side, becomes: Side) -> str | None:
        findings, quarantine = f"findings.{was.table}", f"quarantine.{was.table}"
        olds, news = zip(*differing(was, becomes, [findings], [findings]) or [(None, None)], strict=True)

        def in_one_only(table: str, query: str) -> str | None:
            sides = (was.rows(table, olds), becomes.rows(table, news))
            return _in_one_only([rows and query.format(rows) for rows in sides])

        # An id that stands anywhere in a malformed line counts as delivered.
        if lines := in_one_only(quarantine, "(SELECT _line FROM {} WHERE _line IS NOT NULL)"):
            self.cannot_tell |= bool(self._db.execute(f"FROM {lines} LIMIT 1").fetchall())
        return in_one_only(findings, "(SELECT record_key FROM {} WHERE is_reason)")


def _in_one_only(sides: Sequence[str | None]) -> str | None:
    present = list(filter(None, sides))
    if len(present) < 2:
        return next(iter(present), None)
    one, other = present
    return f"((FROM {one} EXCEPT FROM {other}) UNION ALL (FROM {other} EXCEPT FROM {one}))"


def _state(edition: Edition | None) -> object:
    """Returns all that a later batch's rules can read of an edition."""
    if not edition:
        return None
    hashes = {table: edition.hashes[table] for table, stored in edition.tables.items() if stored.role != "failing"}
    return edition.batch, edition.as_of, edition.arrived, edition.files, hashes


def _shared_files(later: Edition, earlier: Edition | None, table: str) -> dict[str, str]:
    """Returns the earlier batch's files that the later one excluded as already loaded."""
    if not earlier or table not in later.files or table not in earlier.files:
        return {}
    own = set(hashes_by_file(later.files[table]).values())
    return {name: sha256 for name, sha256 in hashes_by_file(earlier.files[table]).items() if sha256 in own}


def _tries_rows_again(edition: Edition, earlier: Sequence[Edition], table: str) -> bool:
    """Rows that could enter but for a unique value are tried again by every batch that lets rows wait."""
    if f"waiting.{table}" not in edition.tables:
        return False
    last = [each for each in earlier if f"waiting.{table}" in each.tables][-1:]
    return any(line.get("turned_away") for each in last for line in each.ledger if line["table"] == table)
