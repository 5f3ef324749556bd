"""Puts a batch's rows in their places among the versions of their records.

A unit is one version: a record's rows with one version number from one batch. In a table with a key it is one row.
"""

from pipeline.engine.task import Task
from pipeline.sqltext import literal, name, names
from pipeline.store.published import Merging
from pipeline.store.stack import ranked, same


class Versions:
    """Works with narrow rows: the columns that name the record, the version, and a hash of the content."""

    def __init__(self, task: Task, merging: Merging) -> None:
        self._task, self._merging, self._db = task, merging, task.connection
        self._by = names(merging.by)
        self._db.execute(f"CREATE TABLE ranks AS FROM {ranked(task.stack.editions)}")

    def narrow(self, rows: str) -> str:
        merging = self._merging
        return f"""(
            SELECT {self._by}, {name(merging.version) if merging.version else 0} AS _version, _batch, _row,
                   _deleted IS TRUE AS _deleted, hash({names(merging.content)}, _deleted IS TRUE) AS _content
            FROM {rows}
        )"""

    def of_same_record(self, one: str, other: str) -> str:
        return same(self._merging.by, one, other)

    def look_up(self, live: str, sought: str) -> None:
        """The table `prior`: the latest earlier version of each record that is sought."""
        rows = f"(FROM {live} AS own SEMI JOIN {sought} AS sought ON {self.of_same_record('own', 'sought')})"
        self._db.execute(f"CREATE TABLE prior AS FROM {self.narrow(rows)}")

    def place(self, arrivals: str, *, may_repeat: bool) -> None:
        """The table `placed`, for the records that have more than one version or a deletion.

        Any other arrival is simply inserted, and a full load has hardly anything else.
        """
        contested = f"SELECT {self._by} FROM prior"
        if may_repeat:
            contested += f""" UNION SELECT {self._by} FROM {arrivals} GROUP BY ALL
                HAVING bool_or(_deleted) OR min(_batch) <> max(_batch)"""
            if version := self._merging.version:
                contested += f" OR min({name(version)}) <> max({name(version)})"
        rows = f"(FROM {arrivals} AS own SEMI JOIN contested ON {self.of_same_record('own', 'contested')})"
        self._db.execute(f"CREATE OR REPLACE TABLE contested AS {contested}")
        is_needed = self._db.execute("FROM contested LIMIT 1").fetchall()
        self._db.execute(f"""
            CREATE OR REPLACE TABLE placed AS
            WITH units AS (
                SELECT {self._by}, _version, _batch, _deleted, sum(_content) AS _content, max(_row) AS _last,
                       bool_or(NOT _is_new) AS _is_prior, list({{'row': _row, 'is_new': _is_new}}) AS _rows
                FROM (
                    SELECT *, false AS _is_new FROM prior
                    UNION ALL SELECT *, true FROM {self.narrow(rows)} WHERE {literal(bool(is_needed))}
                ) GROUP BY ALL
            ), ordered AS (
                SELECT *, lead(_last) OVER versions IS NULL AS _is_latest,
                       lag(_content) OVER versions AS _before, lag(_deleted) OVER versions AS _was_deleted,
                       max(_content) FILTER (_is_prior) OVER later AS _newer,
                       max(_content) FILTER (_is_prior AND NOT _deleted) OVER record AS _seen,
                       bool_or(_is_prior OR NOT _deleted) OVER record AS _is_known
                FROM units JOIN ranks USING (_batch)
                WINDOW record AS (PARTITION BY {self._by}),
                       versions AS (PARTITION BY {self._by} ORDER BY _version, _rank, _last),
                       later AS (
                           PARTITION BY {self._by} ORDER BY _version, _rank, _last
                           ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING
                       )
            )
            SELECT {self._by}, _version, _rank, _batch, _each.row AS _row, _each.is_new AS _is_new, _deleted,
                   _is_latest, _is_known,
                   CASE WHEN _content = coalesce(_newer, _before) THEN 'unchanged'
                        WHEN _newer IS NOT NULL THEN 'stale'
                        WHEN _deleted THEN 'deleted'
                        WHEN NOT _was_deleted THEN 'updated'
                        ELSE 'inserted' END AS _outcome,
                   CASE WHEN NOT _is_latest THEN NULL
                        WHEN _deleted THEN if(_seen IS NULL, NULL, 'left')
                        WHEN _seen IS NULL THEN 'entered'
                        WHEN _seen <> _content THEN 'changed' END AS _for_readers
            FROM (SELECT *, unnest(_rows) AS _each FROM ordered)
        """)


SUPERSEDED = "(SELECT _batch, _row FROM placed WHERE NOT _is_latest)"
