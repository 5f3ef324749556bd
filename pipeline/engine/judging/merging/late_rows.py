"""Rows that came before their parents. Each batch stores its own, typed and corrected already."""

from collections.abc import Sequence

from pipeline.engine.database import one_row
from pipeline.engine.judging.rules.look_ups import aliases_of, known_to
from pipeline.engine.judging.rules.references import breaks, find_strays
from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.steps import MOST_PARENTS_NOTED, Waiting
from pipeline.model.rules.declared import REMOVING, References, Rule, Unique
from pipeline.sqltext import literal, name, names
from pipeline.store.tables.sql import same


class LateRows:
    def __init__(self, task: Task, table: Table, rules: Sequence[Rule]) -> None:
        self._task, self._table, self._db = task, table, task.connection
        self._references = {
            position: rule
            for position, rule in enumerate(rules)
            if isinstance(rule, References) and rule.action == "quarantine" and not rule.is_foreign
            if all(table.column(column).publish for column in rule.named_columns)
        }
        self.references = list(self._references.values())
        self.turned_away = self.count = 0
        self.has_a_pool = False
        """Earlier batches had such rows, and those that still wait are in the table `pool`."""
        self.are_ready = False
        """Some of the waiting rows can enter now."""

    def note_who_waits(self) -> None:
        """Fills the table `waiting` with this batch's rows whose only fault is a parent that has not come."""
        query = f"""
            CREATE OR REPLACE TABLE waiting AS SELECT _row FROM found JOIN rules USING (rule)
            WHERE action IN {literal(REMOVING)} AND NOT overruled GROUP BY _row
            HAVING bool_and(rule IN {literal([-1, *self._references])} AND value IS NOT NULL)
        """
        (self.count,) = one_row(self._db, query)

    def gather(self, no_rows: str) -> None:
        """Fills the table `admitted` with the earlier batches' waiting rows whose parents are all here now."""
        if not self._task.before.count(f"waiting.{self._table.name}"):
            self._db.execute(f"CREATE TABLE admitted AS FROM {no_rows}")
            return
        rows = f"(FROM {no_rows} UNION ALL BY NAME FROM {self._task.before.waiting(self._table.name)})"
        in_turn = f"SELECT * EXCLUDE (_rank, _as_of) FROM {rows} JOIN ranks USING (_batch) ORDER BY _rank, _row"
        self.has_a_pool = True
        if not one_row(self._db, f"CREATE TABLE pool AS {in_turn}; CREATE TABLE admitted AS FROM pool")[0]:
            return
        for rule in self.references:
            for alias in aliases_of(self._table, rule):
                column, known = name(alias.take[0]), known_to(self._task, alias)
                self._db.execute(
                    f"UPDATE admitted SET {column} = _taken.{column} FROM {known} WHERE _sought = {column}"
                )
            turns = f"(SELECT rowid AS _row, {names(rule.named_columns)}, NULL AS _value FROM admitted)"
            find_strays(self._task, self._table, rule, "still_stray", turns)
            self._db.execute(f"DELETE FROM admitted WHERE rowid IN (SELECT _row FROM still_stray WHERE {breaks(rule)})")
        self.are_ready = bool(self._db.execute("FROM admitted LIMIT 1").fetchall())

    def turn_away(self, rules: Sequence[Unique], entering: str, earlier: str) -> int:
        """A row whose unique value another record has taken meanwhile goes on waiting. Returns how many do."""
        for rule in (rule for rule in rules if rule.action in REMOVING and self.are_ready):
            values = [
                f"lower({{0}}.{name(c)}::VARCHAR)" if rule.ignore_case else f"{{0}}.{name(c)}" for c in rule.columns
            ]
            equal = " AND ".join(f"{value.format('admitted')} = {value.format('other')}" for value in values)
            others = f"""(
                SELECT *, -1 AS _turn FROM {entering} UNION ALL BY NAME SELECT *, -1 AS _turn FROM {earlier}
                UNION ALL BY NAME SELECT *, rowid AS _turn FROM admitted
            )"""
            self.turned_away += one_row(
                self._db,
                f"""DELETE FROM admitted USING {others} AS other
                    WHERE {equal} AND other._turn < admitted.rowid
                      AND NOT ({same(self._table.merged_by, "admitted", "other")})""",
            )[0]
        return self.turned_away

    def summary(self) -> dict[str, Waiting]:
        """A row that lacks several parents counts for the first."""
        if not self.count:
            return {}
        parents = {position: rule.to for position, rule in self._references.items()}
        found = self._db.execute(f"""
            SELECT {literal(parents)}[rule] AS parent, count(*),
                   list_sort(list(DISTINCT md5_number_lower(value) >> 40))[:{MOST_PARENTS_NOTED}]
            FROM (SELECT min(rule) AS rule, arg_min(value, rule) AS value FROM found SEMI JOIN waiting USING (_row)
                  WHERE rule IN {literal(list(parents))} GROUP BY _row) GROUP BY ALL ORDER BY ALL
        """).fetchall()
        return {parent: Waiting(rows=rows, parents=hashes) for parent, rows, hashes in found}

    def who_waits(self, own: str) -> str | None:
        """`own` is this batch's rows, in the shape of the kept table."""
        return f"FROM {own} SEMI JOIN waiting USING (_row) ORDER BY _row" if self.count else None
