"""Puts a batch's rows in their places among the versions of their records.

A unit is one version: a record's rows with one version number from one batch. In a table with a key it is one row.
Whatever is live of a record before this batch is one unit, though its rows may be of several batches.
"""

from pipeline.engine.task import Task
from pipeline.sqltext import literal, name, names
from pipeline.store.lake.published import Merging
from pipeline.store.tables.sql import ranked, same

SUPERSEDED = "(SELECT _batch, _row FROM placed WHERE NOT _is_live)"


class Versions:
    """Works with narrow rows: the columns that name the record, the version, and a hash of the content."""

    def __init__(self, task: Task, merging: Merging) -> None:
        self._task, self._merging, self._db = task, merging, task.connection
        self._by = names(merging.by)
        order = "_rank, _version NULLS FIRST" if task.stack.follows_its_origin else "_version NULLS FIRST, _rank"
        self._in_order = f"PARTITION BY {self._by} ORDER BY {order}, _last"
        self._key = f"to_json(row({names(merging.within)}))::VARCHAR" if merging.within else "''"
        self._db.execute(f"CREATE TABLE ranks AS FROM {ranked(task.stack.editions)}")

    def look_up(self, live: str, sought: str) -> None:
        """Fills the table `prior` with the latest earlier version of each record that is sought."""
        rows = f"(FROM {live} AS own SEMI JOIN {sought} AS sought ON {self._of_same_group('own', 'sought')})"
        self._db.execute(f"""
            CREATE TABLE prior AS
            SELECT * EXCLUDE (_as_of, _rank) REPLACE (first(_version) OVER newest AS _version),
                   first(_batch) OVER newest AS _unit
            FROM {self._narrow(rows)} JOIN ranks USING (_batch)
            WINDOW newest AS (PARTITION BY {self._by} ORDER BY _version DESC NULLS LAST, _rank DESC)
        """)

    def place(self, arrivals: str, quarantined: str, *, may_repeat: bool) -> None:
        """Fills the table `placed` for the records that have more than one version or a deletion.

        Any other arrival is simply inserted, and a full load has hardly anything else.
        """
        contested = f"SELECT {self._by} FROM prior"
        if may_repeat:
            contested += f""" UNION SELECT {self._by} FROM {arrivals} GROUP BY ALL
                HAVING bool_or(_deleted) OR min(_batch) <> max(_batch)"""
            if version := self._merging.version:
                contested += f" OR min({name(version)}) <> max({name(version)})"
                contested += f" OR count({name(version)}) NOT IN (0, count(*))"
        rows = f"(FROM {arrivals} AS own SEMI JOIN contested ON {self._of_same_group('own', 'contested')})"
        self._db.execute(f"CREATE OR REPLACE TABLE contested AS {contested}")
        is_needed = self._db.execute("FROM contested LIMIT 1").fetchall()
        # Among records with keys of their own, one's deletion is part of its group's new version.
        apart = "false" if self._merging.within else "_deleted"
        self._db.execute(f"""
            CREATE OR REPLACE TABLE placed AS
            WITH units AS (
                SELECT {self._by}, _version, _unit, {apart} AND _is_new AS _apart, bool_and(_deleted) AS _is_deletion,
                       sum(_content) AS _content, max(_row) AS _last, bool_or(NOT _is_new) AS _is_prior,
                       list(struct_pack(_batch, _row, _is_new, _deleted, _key, _own := _content)) AS _rows
                FROM (
                    SELECT *, false AS _is_new FROM prior UNION ALL BY NAME
                    SELECT *, _batch AS _unit, true AS _is_new FROM {self._narrow(rows)}
                    WHERE {literal(bool(is_needed))}
                ) GROUP BY ALL
            ), ordered AS (
                SELECT *, lead(_last) OVER versions IS NULL AS _is_latest, lag(_content) OVER versions AS _before,
                       lag(_is_deletion) OVER versions AS _was_deleted,
                       max(_content) FILTER (_is_prior) OVER later AS _newer,
                       bool_or(_is_prior OR NOT _is_deletion) OVER (PARTITION BY {self._by}) AS _is_known
                FROM units JOIN (SELECT _batch AS _unit, _rank FROM ranks) USING (_unit)
                WINDOW versions AS ({self._in_order}),
                       later AS ({self._in_order} ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
            )
            SELECT {self._by}, _version, _rank, _each.*, _is_latest, _is_latest AS _is_live, _is_known,
                   CASE WHEN _content = coalesce(_newer, _before) THEN 'unchanged'
                        WHEN _newer IS NOT NULL THEN 'stale'
                        WHEN _each._deleted THEN 'deleted'
                        WHEN NOT _was_deleted THEN 'updated'
                        ELSE 'inserted' END AS _outcome
            FROM (SELECT *, unnest(_rows) AS _each FROM ordered)
        """)
        if is_needed:
            self._count_row_by_row()
        if is_needed and self._merging.within:
            self._spare(quarantined)

    def held_back(self, quarantined: str) -> int:
        """Counts the live rows that have a newer version among the quarantined ones."""
        version = name(self._merging.version) if self._merging.version else "0"
        ((count,),) = self._db.execute(f"""
            SELECT count(*) FROM placed AS seen SEMI JOIN (
                SELECT {self._by}, {self._key} AS _key, {version} AS _version, _rank
                FROM {quarantined} JOIN ranks USING (_batch)
            ) AS held ON {self._of_same_record("seen", "held")}
                AND (held._version IS NULL OR (held._version, held._rank) > (seen._version, seen._rank))
            WHERE _is_live AND NOT _deleted
        """).fetchall()
        return int(count)

    def _count_row_by_row(self) -> None:
        """A group that differs as a whole may still have rows that are as they were, or that are new."""
        record = f"{self._by}, _key"
        self._db.execute(f"""
            UPDATE placed SET _outcome = counted._outcome FROM (
                SELECT _batch, _row, CASE WHEN _nth <= coalesce(_contents[_own], 0) THEN 'unchanged'
                                          WHEN _contents IS NULL THEN 'inserted' ELSE 'updated' END AS _outcome
                FROM (
                    SELECT *, row_number() OVER (PARTITION BY {record}, _own ORDER BY _row) AS _nth
                    FROM placed WHERE _is_new
                    QUALIFY _outcome = 'updated' AND bool_and(_is_latest) OVER (PARTITION BY {self._by})
                ) AS new LEFT JOIN (
                    SELECT {record}, histogram(_content) AS _contents FROM prior WHERE NOT _deleted GROUP BY ALL
                ) AS old ON {self._of_same_record("new", "old")}
            ) AS counted WHERE placed._batch = counted._batch AND placed._row = counted._row
        """)

    def _spare(self, quarantined: str) -> None:
        """A record whose new version is quarantined stays, though the rest of its group is replaced."""
        held = f"FROM (SELECT {self._by}, {self._key} AS _key FROM {quarantined}) AS held"
        self._db.execute(f"""
            UPDATE placed SET _is_live = (_is_latest OR EXISTS ({held} WHERE {self._of_same_record("held", "placed")}))
                AND NOT EXISTS (
                    FROM placed AS new WHERE new._is_new AND new._is_latest AND NOT new._deleted
                    AND {self._of_same_record("new", "placed")}
                )
            WHERE NOT _is_new AND NOT _deleted
        """)

    def _narrow(self, rows: str) -> str:
        merging = self._merging
        return f"""(
            SELECT {self._by}, {self._key} AS _key, {name(merging.version) if merging.version else 0} AS _version,
                   _batch, _row, _deleted IS TRUE AS _deleted,
                   hash({names(merging.content)}, _deleted IS TRUE) AS _content
            FROM {rows}
        )"""

    def _of_same_group(self, one: str, other: str) -> str:
        return same(self._merging.by, one, other)

    def _of_same_record(self, one: str, other: str) -> str:
        return same([*self._merging.by, "_key"], one, other)
