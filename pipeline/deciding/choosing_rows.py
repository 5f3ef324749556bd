"""Which rows of a batch a decision is about. They are looked up under the locks."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from pipeline.batches.view import BatchView
from pipeline.engine.database import blaming
from pipeline.engine.judging.rules.rulings import delivered_text
from pipeline.engine.sql_structure import conjuncts_of
from pipeline.errors import StepError, UsageError
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import ROWS_PER_PART, RowName, part_of
from pipeline.sqltext import literal, name
from pipeline.store.audit import Finding


@dataclass(frozen=True)
class OneRow:
    named: int | RowName
    """An id, or what a person calls it."""

    def query(self, view: BatchView, table: Table) -> str:
        """Returns SQL for its id."""
        return f"SELECT {self._id(view, table)}"

    def none_that(self, view: BatchView, table: Table, wanted: str) -> str:
        """Says that it is not as `wanted`, which is such as "is quarantined"."""
        row, lacks = self._id(view, table), wanted.replace("is ", "is not ", 1).replace("has a ", "has no ", 1)
        return f"Row {view.parts(table).label(row)}{'' if part_of(row) else f' of {table.name}'} {lacks}"

    def _id(self, view: BatchView, table: Table) -> int:
        parts, named = view.parts(table), self.named
        if isinstance(named, int) and named > ROWS_PER_PART and part_of(named) <= len(parts.parts):
            return named
        return parts.find(RowName(named) if isinstance(named, int) else named, table.name)


@dataclass(frozen=True)
class Matching:
    where: str = ""
    """SQL over the cells as they were delivered, which are text. Without it, every row matches."""
    ids: Collection[int] | None = None

    def query(self, view: BatchView, table: Table) -> str:
        """A row that a later batch has let in or sent again is left out."""
        present = view.file(table)["headers"]
        cells = {column: column for column in present} | {c.name: c.raw_name for c in table.file_columns}
        texts = ", ".join(f"{delivered_text(raw, present)} AS {name(column)}" for column, raw in cells.items())
        conditions = [f"({self._condition()}\n)"] if self.where else []
        conditions += [f"_row IN (SELECT unnest({literal(list(self.ids))}))"] if self.ids is not None else []
        return f"""SELECT _row FROM (SELECT _row, _file, _sheet, {texts} FROM {view.scan("raw", table)})
                   WHERE {" AND ".join([*conditions, view.is_still_out(table, "_row")])}"""

    def none_that(self, view: BatchView, table: Table, wanted: str) -> str:
        return f"No row of {table.name}{' that matches' if self.where else ''} {wanted}"

    def _condition(self) -> str:
        from sqlglot.errors import SqlglotError  # It is slow to import.

        try:
            conjuncts_of(self.where)
        except SqlglotError:
            raise UsageError("""--where takes one SQL condition, such as "sample_date = '2025-02-30'".""") from None
        return self.where


@dataclass(frozen=True)
class Chosen:
    batch: str
    table: str
    rows: OneRow | Matching
    at_issue: Callable[[list[Finding]], list[Finding]]
    """Those of a row's findings that the decision is about. A row without any is left out."""
    wanted: str
    """What is true of a row that has any."""

    def findings_in(self, view: BatchView, table: Table) -> dict[int, list[Finding]]:
        """All the findings of each chosen row."""
        found = defaultdict(list)
        try:
            with blaming("Choosing the rows"):
                for finding in view.findings(table, f"row_number IN ({self.rows.query(view, table)})"):
                    found[finding["row_number"]].append(finding)
        except StepError as error:
            raise UsageError(f"{error.what} Every cell is text here, so put values in single quotes.") from None
        if not (chosen := {row: findings for row, findings in found.items() if self.at_issue(findings)}):
            raise UsageError(f"{self.rows.none_that(view, table, self.wanted)} in batch '{view.batch.name}'.")
        return chosen
