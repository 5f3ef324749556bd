"""Judges a file that updates records which are there, and names them by another system's id."""

from collections.abc import Iterator

from pipeline.engine.database import blaming
from pipeline.engine.judging.merging.lookups import Lookups
from pipeline.engine.judging.merging.merge import MergeJudge
from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.names import snake_case
from pipeline.model.rules.merging import UNKNOWN_RECORD, UPDATED_TWICE
from pipeline.sqltext import literal, name, names, parquet


def is_an_update(table: Table, file: FileFacts) -> bool:
    return table.updates is not None and snake_case(table.updates.header) in file["headers"]


class UpdateJudge(MergeJudge):
    """Each row takes its record's id, and keeps that record's values in the columns that the file lacks."""

    def __init__(self, task: Task, table: Table, file: FileFacts) -> None:
        super().__init__(task, table, file)
        assert table.updates
        (self._record,), self._id = map(name, table.merged_by), name(snake_case(table.updates.header))
        columns = names(column.name for column in table.columns if column.publish)
        earlier = f"UNION ALL BY NAME FROM {current}" if (current := task.before.current(self.kept)) else ""
        ways = (f"SELECT {at} AS way, * FROM ({way}) AS each(_row, target)" for at, way in enumerate(self._ways()))
        with blaming(f"Finding the records that {file['file']} updates"):
            self.db.execute(f"""
                CREATE TABLE sent AS SELECT typed.*, lower(trim({self._id})) AS _id
                FROM {self.typed} typed JOIN (SELECT _row, {self._id} FROM {self.raw}) USING (_row);
                CREATE TABLE known AS FROM (SELECT {columns} FROM sent WHERE false {earlier})
                QUALIFY count(*) OVER (PARTITION BY {self._record}) = 1;
                CREATE TABLE targets AS
                SELECT DISTINCT ON (_row) _row, target FROM ({" UNION ALL ".join(ways)}) ORDER BY _row, way
            """)
        absent = [c.name for c in table.file_columns if c.raw_name not in file["headers"] and c.publish]
        kept = "".join(f", known.{name(column)} AS {name(column)}" for column in absent)
        self.typed = f"""(
            SELECT sent.* EXCLUDE (_id) REPLACE (target AS {self._record}{kept})
            FROM sent LEFT JOIN targets USING (_row) LEFT JOIN known ON known.{self._record} = target
        )"""

    def _keep_what_the_file_lacks(self) -> None:
        """Nothing is kept yet, since each row's record has to be found first."""

    def _lookups(self) -> Lookups:
        lookups = super()._lookups()
        lookups.of_everything()
        return lookups

    def _ways(self) -> Iterator[str]:
        """Gives the queries that pair a row with its record, the surest first."""
        assert self.table.updates
        record, home = self._record, self.task.before.home
        yield f"SELECT sent._row, known.{record} FROM sent JOIN known ON _id = lower(known.{record})"
        merged_in = self.task.before.layout(self.kept).merged_in
        for edition in (edition for edition in reversed(self.task.around.earlier) if edition.batch in merged_in):
            read = edition.manifest_of(home, f"read.{self.table.name}")
            raw, kept = (edition.file_of(home, self.table.name, role) for role in ("raw", "kept"))
            if read and raw and kept and is_an_update(self.table, read.file):
                yield f"""SELECT sent._row, given.{record} FROM sent JOIN (
                    SELECT _id, {record} FROM {parquet(kept)} SEMI JOIN known USING ({record})
                    JOIN (SELECT _row, lower(trim({self._id})) AS _id FROM {parquet(raw)}) USING (_row)
                ) AS given USING (_id)"""
        for columns in self.table.updates.found_by:
            equal = " AND ".join(f"lower(sent.{name(c)}::VARCHAR) = lower(known.{name(c)}::VARCHAR)" for c in columns)
            yield f"""SELECT sent._row, min(known.{record}) FROM sent JOIN known ON {equal}
                      WHERE _id <> '' GROUP BY ALL HAVING count(*) = 1"""

    def _find_references(self) -> None:
        self.verbatim, position = {}, self.rules.index(UNKNOWN_RECORD)
        self._note(f"SELECT _row, {position} AS rule FROM sent ANTI JOIN targets USING (_row)")
        # Two rows for one record would both become it.
        self._note(f"""
            SELECT _row, {self.rules.index(UPDATED_TWICE)} AS rule, {literal(self.task.batch)} AS other_batch,
                   if(_row = min(_row) OVER record, max(_row) OVER record, min(_row) OVER record) AS other_row
            FROM targets WINDOW record AS (PARTITION BY target) QUALIFY count(*) OVER record > 1
        """)
        super()._find_references()
