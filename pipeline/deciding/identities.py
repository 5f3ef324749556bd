"""What finds a row again in any delivery: its key and the cells at issue, or where the key cannot, every cell."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pipeline.batches.view import BatchView
from pipeline.engine.judging.rules.rulings import delivered_text, names_a_record, naming_cells
from pipeline.model.declaration.tables import Table
from pipeline.sqltext import literal
from pipeline.store.deciding.decisions import Match


@dataclass(frozen=True)
class Identity:
    table: Table
    cells: Match
    """As delivered."""
    nth: int
    """Which of the rows with just these cells it is."""
    has_its_key_alone: bool

    def is_named_by_key(self, involved: Collection[str] | None) -> bool:
        if involved is None or any(column.sql and column.name in involved for column in self.table.columns):
            return False
        return self.has_its_key_alone and names_a_record(self.table, self.cells, involved)

    def match(self, involved: Collection[str] | None, also: Collection[str] = ()) -> tuple[Match, int]:
        """Returns the cells by which a decision finds this row again, and which of several such rows it is.

        `involved` are the columns at issue, or None for all of them. `also` are further raw columns.
        """
        if not self.is_named_by_key(involved):
            return self.cells, self.nth
        at_issue = (column.raw_name for column in self.table.file_columns if column.name in (involved or ()))
        chosen = {*naming_cells(self.table), *also, *at_issue, "_line"}
        return {column: text for column, text in self.cells.items() if column in chosen}, 1


def every_cell(table: Table) -> list[str]:
    return [*sorted({*(column.raw_name for column in table.file_columns), *table.reads_its_place}), "_line"]


def texts_of(view: BatchView, table: Table, columns: Sequence[str]) -> str:
    """SQL over a raw row for a list of its cells."""
    return f"[{', '.join(delivered_text(column, view.file(table)['headers']) for column in columns)}]::VARCHAR[]"


def identities(view: BatchView, table: Table, rows: Collection[int]) -> dict[int, Identity]:
    columns, key = every_cell(table), naming_cells(table)
    sought = f"(SELECT unnest({literal(list(rows))}::BIGINT[]) AS _row)"
    # Rows that are alike in every cell share their key too.
    found = view.rows(f"""
        WITH delivered AS NOT MATERIALIZED (
            SELECT _row, {texts_of(view, table, columns)} AS texts, {texts_of(view, table, key or columns)} AS key
            FROM {view.scan("raw", table)}
        ), alike AS (
            SELECT _row, texts, row_number() OVER (PARTITION BY texts ORDER BY _row) AS nth,
                   count(*) OVER (PARTITION BY key) = 1 AS is_alone
            FROM delivered SEMI JOIN (SELECT key FROM delivered SEMI JOIN {sought} USING (_row)) AS own
            ON own.key IS NOT DISTINCT FROM delivered.key
        )
        FROM alike SEMI JOIN {sought} USING (_row)
    """)
    return {
        row["_row"]: Identity(table, dict(zip(columns, row["texts"], strict=True)), row["nth"], row["is_alone"])
        for row in found
    }
