"""Each cell of a derived table that differs between what readers have and what they would have."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from duckdb import DuckDBPyConnection

from pipeline.batches.history.differences import comparable, types_of
from pipeline.engine.database import one_row
from pipeline.engine.plan import Plan
from pipeline.engine.privacy.masker import shown_as
from pipeline.engine.privacy.traits import Trait, Traits
from pipeline.model.columns.types import Integer, Number
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Derived
from pipeline.sqltext import literal
from pipeline.store.tables.stack import Stack

FIGURES_LISTED = 1000


class Figure(TypedDict):
    row: dict[str, str | None]
    """These values name the figure's row."""
    column: str
    before: str | None
    after: str | None


class DerivedFigures(TypedDict):
    table: str
    rows_before: int
    rows_after: int
    count: int
    figures: list[Figure]
    """Only the first figures are listed."""


def figures_in(
    db: DuckDBPyConnection, source: Source, was: Stack, becomes: Stack, *, identifying: bool
) -> Iterator[DerivedFigures]:
    declared = {f"{derived.layer}.{derived.name}": derived for derived in source.derived}
    sides = [stack.editions[-1] for stack in (was, becomes) if stack.editions]
    for table in dict.fromkeys(name for e in sides for name, stored in e.tables.items() if stored.role == "derived"):
        old, new = (s.latest(table) if s.editions and table in s.editions[-1].tables else None for s in (was, becomes))
        if old != new:
            found = _compared(db, table, declared.get(table), old, new)
            if not identifying:
                _mask(db, source, becomes, found)
            if found["count"]:
                yield found


def _compared(
    db: DuckDBPyConnection, table: str, derived: Derived | None, old: str | None, new: str | None
) -> DerivedFigures:
    types = types_of(db, old), types_of(db, new)
    naming = _naming(derived)
    figures = [column for column in types[1] | types[0] if column not in naming] or naming[-1:]

    def cells(rows: str | None, own: dict[str, str], other: dict[str, str]) -> str:
        """Rows with one name are paired in the order of their values, once those that are alike are set aside."""
        row, values = (", ".join(f"{c}::VARCHAR" for c in comparable(each, own, other)) for each in (naming, figures))
        return f"SELECT [{row}]::VARCHAR[] AS label, [{values}] AS cells FROM {rows or '(SELECT 1 WHERE false)'}"

    before, after = cells(old, *types), cells(new, *types[::-1])
    turn = "row_number() OVER (PARTITION BY label ORDER BY cells) AS turn"
    db.execute(f"""
        CREATE OR REPLACE TABLE figures AS FROM (
            SELECT label, turn, place, old.cells[place] AS before, new.cells[place] AS after
            FROM (SELECT *, {turn} FROM ({before} EXCEPT ALL {after})) AS old
            FULL JOIN (SELECT *, {turn} FROM ({after} EXCEPT ALL {before})) AS new USING (label, turn),
                 unnest({literal(list(range(1, len(figures) + 1)))}) AS places(place)
        ) WHERE before IS DISTINCT FROM after
    """)
    counts = one_row(
        db, "SELECT " + ", ".join(f"(SELECT count(*) FROM ({q}))" for q in (before, after, "FROM figures"))
    )
    first = db.execute(
        f"SELECT label, place, before, after FROM figures ORDER BY label, turn, place LIMIT {FIGURES_LISTED}"
    )
    listed = [
        Figure(row=dict(zip(naming, label, strict=True)), column=figures[place - 1], before=was, after=becomes)
        for label, place, was, becomes in first.fetchall()
    ]
    return DerivedFigures(table=table, rows_before=counts[0], rows_after=counts[1], count=counts[2], figures=listed)


def _naming(derived: Derived | None) -> Sequence[str]:
    """Without a key, a row goes by its columns that are no numbers."""
    if not derived:
        return []
    return list(derived.key) or [c.name for c in derived.columns if not isinstance(c, Integer | Number)]


def _mask(db: DuckDBPyConnection, source: Source, becomes: Stack, found: DerivedFigures) -> None:
    traits, plan, figures = Traits(source).of(found["table"]), Plan(source), found["figures"]
    texts: dict[str, set[str | None]] = {}
    for figure in figures:
        for column, text in (*figure["row"].items(), *((figure["column"], figure[at]) for at in ("before", "after"))):
            texts.setdefault(column, set()).add(text)
    shown: dict[str, dict[str | None, str | None]] = {}
    for column, own in ((column, list(own)) for column, own in texts.items()):
        trait = traits.get(column, Trait(identifying=True))  # Nothing is known of one that is no longer declared.
        shown[column] = dict(zip(own, shown_as(trait, own, db, plan, becomes.current), strict=True))
        shown[column][None] = None
    for figure in figures:
        figure["row"] = {column: shown[column][text] for column, text in figure["row"].items()}
        figure["before"], figure["after"] = (shown[figure["column"]][figure[at]] for at in ("before", "after"))
