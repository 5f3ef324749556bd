"""The second ledger, for one table: the rows that readers see + entered - left = the rows that they will see."""

from collections.abc import Iterator, Sequence

import duckdb

from pipeline.batches.history.differences import Pair, Side, comparable, find_touched, hashed, types_of, value_columns
from pipeline.batches.publishing.changes import Moved, Reason, What, by_part
from pipeline.batches.publishing.gate.pairing import pair_rows
from pipeline.engine.database import one_row
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.problems import Problem
from pipeline.sqltext import literal, name
from pipeline.store.deciding.decisions import hashes_of
from pipeline.store.lake.published import Edition

_DAMAGED = (duckdb.IOException, duckdb.InvalidInputException)
_NOTHING = """(SELECT NULL::BIGINT AS _id, NULL::VARCHAR AS _batch, NULL::BIGINT AS _row, false AS _deleted,
    '' AS _among, NULL::VARCHAR AS _key, []::VARCHAR[] AS _group, 0::UBIGINT AS _content,
    []::VARCHAR[] AS _kin, []::UBIGINT[] AS _cells WHERE false)"""


class Proof:
    """The two totals are counted in what readers query. The moves are found in the files that differ.

    It leaves its working tables, for the losses to be measured in: `gone` and `came`, the rows on one side only;
    `pairs`, those of them that are one record; and `moves`.
    """

    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        declared: Table | None,
        was: Side,
        becomes: Side,
        pairs: Sequence[Pair],
        by_person: Reason | None,
    ) -> None:
        self.db, self.declared, self.was, self.becomes, self.table = db, declared, was, becomes, was.table
        self.layout = becomes.layout if becomes.layout.by else was.layout
        self._by_person = by_person
        self.is_damaged = self.has_rows = False
        """`is_damaged` says that what readers had cannot be read, and `has_rows` that rows were compared one by one."""
        self.after = self._count(becomes)
        try:
            self.before = self._count(was)
            self.moved = self._moves(pairs)
        except _DAMAGED:  # It is being repaired or replaced, and only its ledgers say what it held.
            self.is_damaged, self.has_rows = True, False
            self.moved = [
                Moved(e.batch, self.table, "left", "replaced", e.kept(self.table), whole=True)
                for e in was.stack.editions
            ]
            self.before = sum(each.count for each in self.moved)
            self.moved += self._whole(becomes, list(becomes.by_batch), "entered")

    def imbalances(self) -> Iterator[Problem]:
        entered, left = (sum(each.count for each in self.moved if each.what == what) for what in ("entered", "left"))
        if self.before + entered - left != self.after:
            figures = {"before": self.before, "entered": entered, "left": left, "after": self.after}
            yield Problem("unbalanced", self.table, figures)

    def _count(self, side: Side) -> int:
        rows = side.stack.current(side.kept)
        return int(one_row(self.db, f"SELECT count(*) FROM {rows}")[0]) if rows else 0

    def _moves(self, pairs: Sequence[Pair]) -> list[Moved]:
        old, new = self.was.by_batch, self.becomes.by_batch
        staying = old.keys() & new.keys()
        if old.keys() != new.keys():  # A snapshot with new content takes the place of its nights too.
            staying -= {batch for batch in staying if new[batch].is_whole and new[batch].files != old[batch].files}
        left, entered = (
            [
                batch
                for batch in side.by_batch
                if not staying or not (batch in staying or batch in side.layout.merged_in)
            ]
            for side in (self.was, self.becomes)
        )
        moved = [*self._whole(self.was, left, "left"), *self._whole(self.becomes, entered, "entered")]
        if pairs := [pair for pair in pairs if any(e and e.batch not in (*left, *entered) for e in pair)]:
            self.has_rows = True
            self._find_rows(pairs, [*left, *entered])
            moved += self._row_by_row()
        return moved

    def _whole(self, side: Side, batches: Sequence[str], what: What) -> Iterator[Moved]:
        """A batch that comes or goes is one line."""
        counts = {batch: side.by_batch[batch].kept(self.table) for batch in batches}
        if batches and (table := side.stack.versioned.get(side.kept)):
            counts = dict.fromkeys(batches, 0) | dict(
                self.db.execute(f"""
                    SELECT _batch, count(*) FROM {table.versions()} ANTI JOIN {table.superseded()} USING (_batch, _row)
                    WHERE _deleted IS NOT TRUE AND _batch IN {literal(list(batches))} GROUP BY _batch
                """).fetchall()
            )
        reason = None if what == "entered" else self._by_person or "replaced"
        return (Moved(batch, self.table, what, reason, count, whole=True) for batch, count in counts.items() if count)

    def _find_rows(self, pairs: Sequence[Pair], whole: Sequence[str]) -> None:
        db, layout = self.db, self.layout
        find_touched(db, self.was, self.becomes, pairs, by_id=bool(layout.by))
        old, new = self.was.stack.current(self.was.kept), self.becomes.stack.live(self.becomes.kept)
        types = types_of(db, old), types_of(db, new)
        columns = layout.delivered(value_columns(*types))
        naming = self.declared.record_columns if self.declared else layout.key
        naming = naming if set(naming) <= set(columns) else ()
        has_key = bool(naming and self.declared and self.declared.key)
        by_group = bool(layout.by and not layout.within and not has_key)
        kin = layout.kin(self.declared.period if self.declared else None)

        def texts(chosen: Sequence[str], own: dict[str, str]) -> str:
            return ", ".join(f"{name(column) if column in own else 'NULL'}::VARCHAR" for column in chosen)

        for table, side, rows, own, other in (("gone", -1, old, *types), ("came", 1, new, *types[::-1])):
            values, key = comparable(columns, own, other), naming or layout.by
            query = f"""
                SELECT row_number() OVER (ORDER BY _batch, _row) AS _id, _batch, _row,
                       {"_deleted IS TRUE" if "_deleted" in own else "false"} AS _deleted,
                       {"''" if layout.by else "_batch"} AS _among,
                       {f"nullif(concat_ws('|', {texts(key, own)}), '')" if key else "NULL::VARCHAR"} AS _key,
                       [{texts(layout.by, own)}]::VARCHAR[] AS _group, {hashed(values)} AS _content,
                       [{texts(kin, own)}]::VARCHAR[] AS _kin,
                       [{", ".join(f"hash({value})" for value in values if by_group)}]::UBIGINT[] AS _cells
                FROM {rows} SEMI JOIN (FROM touched WHERE _side IN (0, {side})) USING (_batch, _row)
                WHERE _batch NOT IN {literal(["", *whole])}"""
            db.execute(f"CREATE OR REPLACE TABLE {table} AS {query if rows else f'FROM {_NOTHING}'}")
        db.execute("CREATE OR REPLACE TABLE pairs (old BIGINT, new BIGINT)")
        same_files = [
            batch
            for batch, edition in self.becomes.by_batch.items()
            if (before := self.was.by_batch.get(batch))
            and hashes_of(before.files).get(self.table) == hashes_of(edition.files).get(self.table)
        ]
        if one_row(db, "SELECT count(*) FROM gone")[0]:
            pair_rows(db, same_files, has_key=has_key, by_group=by_group)
        self._explain([new for _, new in pairs], same_files)

    def _explain(self, editions: Sequence[Edition | None], same_files: Sequence[str]) -> None:
        """Fills the table `moves`. A row that leaves is named as readers had it, and any other as they will have it."""
        no_findings = "(SELECT '' AS batch, 0 AS row_number, '' AS record_key, '' AS action, false AS is_reason)"
        findings = self.becomes.rows(f"findings.{self.table}", editions) or no_findings
        is_same_file = f"gone._batch IN {literal(['', *same_files])}"
        again, undo = literal(self._by_person or "judged_again"), "'undo'" if self._by_person == "undo" else "NULL"
        person = literal(self._by_person)
        has_own_keys = literal(bool(self.layout.within))
        self.db.execute(f"""
            CREATE OR REPLACE TABLE moves AS
            WITH removed AS (
                SELECT batch AS _batch, row_number AS _row, record_key AS _key,
                       if(action = 'exclude', 'excluded', 'quarantined') AS fate FROM {findings} WHERE is_reason
            ), deletions AS (
                SELECT _group, if({has_own_keys}, came._key, '') AS _key, min(coalesce(fate, 'deleted')) AS fate
                FROM came LEFT JOIN removed USING (_batch, _row) WHERE _deleted GROUP BY ALL
            )
            SELECT 'left' AS what, gone._batch, gone._row, gone._key, gone._group, coalesce(
                       {undo},
                       if({is_same_file} AND own.fate IS NOT NULL, coalesce({person}, own.fate), NULL),
                       if({is_same_file} AND came._id IS NOT NULL, {again}, NULL),
                       deletions.fate, namesake.fate, 'absent'
                   ) AS reason
            FROM (FROM gone ANTI JOIN pairs ON gone._id = pairs.old) AS gone
            LEFT JOIN removed AS own ON (own._batch, own._row) = (gone._batch, gone._row)
            LEFT JOIN came ON (came._batch, came._row) = (gone._batch, gone._row)
            LEFT JOIN deletions ON deletions._group IS NOT DISTINCT FROM gone._group
                AND deletions._key = if({has_own_keys}, gone._key, '')
            LEFT JOIN (SELECT _key, max(fate) AS fate FROM removed GROUP BY _key) AS namesake
                ON namesake._key = gone._key
            UNION ALL
            SELECT if(gone._id IS NULL, 'entered', 'changed'), came._batch, came._row, came._key, came._group,
                   CASE WHEN gone._id IS NULL THEN NULL
                        WHEN {is_same_file} AND (came._batch, came._row) = (gone._batch, gone._row) THEN {again}
                        ELSE {literal(self._by_person or "updated")} END
            FROM came LEFT JOIN pairs ON came._id = pairs.new LEFT JOIN gone ON gone._id = pairs.old
            WHERE NOT came._deleted AND came._content IS DISTINCT FROM gone._content
        """)

    def _row_by_row(self) -> Iterator[Moved]:
        found = self.db.sql("""
            SELECT _batch, what, reason, list(_row ORDER BY _row) AS ids, list(_key ORDER BY _row) AS keys
            FROM moves GROUP BY ALL ORDER BY _batch, what, reason
        """).to_arrow_table()
        for batch, what, reason, ids, keys in zip(*found.columns, strict=True):
            edition = (self.was if what.as_py() == "left" else self.becomes).by_batch[batch.as_py()]
            yield from by_part(edition, self.table, what.as_py(), reason.as_py(), ids.values, keys.values)
