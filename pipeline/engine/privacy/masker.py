"""Applies `model.privacy.masking` to one table's values, asking its rows which texts are common."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from pipeline.engine.plan import Plan
from pipeline.engine.privacy.traits import Trait
from pipeline.model.columns.types import Column
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.privacy.masking import MANY_PEOPLE, MASK, safety_of
from pipeline.sqltext import literal, name, with_columns_as


@dataclass(frozen=True)
class Masker:
    db: DuckDBPyConnection
    source: Source
    table: Table
    rows: str
    raw_columns: Collection[str] | None = None
    """If `rows` is the raw table and not the kept one, these are its columns."""

    def shown(self, column: Column, texts: Sequence[str | None]) -> list[str]:
        safety = safety_of(self.table, column, delivered=self.raw_columns is not None)
        distinct = {text.strip() for text in texts if text} if not safety.identifying else set()
        common = self._common(column, [text for text in distinct if not safety.vouches_for(text)])
        personal = self._personal(column, list(distinct))
        return [
            MASK if text and text.strip() in personal else safety.shown(text, common=(text or "").strip() in common)
            for text in texts
        ]

    def _common(self, column: Column, texts: list[str]) -> set[str]:
        person = self.source.people.counted_by(self.table)
        if person == column.name:
            return set()
        who = self._text(self.table.column(person)) if person else None
        return self._among(column, texts, "true", f"count({f'DISTINCT {who}' if who else '*'}) >= {MANY_PEOPLE}")

    def _personal(self, column: Column, texts: list[str]) -> set[str]:
        texts_of = {each.name: f"nullif({self._text(each) or 'NULL::VARCHAR'}, '')" for each in self.table.columns}
        where = with_columns_as(self.table.identifying_rows(column), texts_of)
        return self._among(column, texts, where, "true") if where else set()

    def _among(self, column: Column, texts: list[str], where: str, having: str) -> set[str]:
        if not texts or not (text := self._text(column)):
            return set()
        query = f"SELECT {text} FROM {self.rows} WHERE ({where}) AND {text} IN {literal(texts)} GROUP BY 1"
        return {found for (found,) in self.db.execute(f"{query} HAVING {having}").fetchall()}

    def _text(self, column: Column) -> str | None:
        if self.raw_columns is None:
            return f"{name(column.name)}::VARCHAR" if column.publish else None
        return f"trim({name(column.raw_name)})" if not column.sql and column.raw_name in self.raw_columns else None


def shown_as(
    trait: Trait, texts: Sequence[str | None], db: DuckDBPyConnection, plan: Plan, rows_of: Callable[[str], str | None]
) -> list[str]:
    """Masks the texts of a query's column. A copy of a delivered column is masked like that, if `rows_of` has it."""
    origin = None if trait.identifying else trait.origin
    for table in (table for table in plan.source.tables if origin and plan.kept_name(table) == origin.table):
        assert origin
        if origin.column in (column.name for column in table.columns) and (rows := rows_of(origin.table)):
            return Masker(db, plan.source, table, rows).shown(table.column(origin.column), texts)
    return [trait.safety.shown(text) for text in texts]
