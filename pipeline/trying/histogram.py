"""Describes the rows that a trial hits, beside those that it does not."""

from collections.abc import Collection, Sequence
from math import floor, log10
from typing import TypedDict

from duckdb import DuckDBPyConnection

from pipeline.engine.database import Row, one_row, records
from pipeline.engine.judging.results.summary import SAMPLE_COLUMNS, SAMPLE_ROWS
from pipeline.engine.privacy.masker import Masker
from pipeline.model.columns.types import Column, Date
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import ROWS_PER_PART
from pipeline.sqltext import name, names

BINS = 16


class Bin(TypedDict):
    bin: str
    rows: int
    hits: int


class Hits(TypedDict):
    table: str
    rows: int
    hits: int
    share: float
    among: str | None
    """This condition chose the rows to compare with."""
    samples: list[Row]
    column: str | None
    histogram: list[Bin]


def hits_of(
    db: DuckDBPyConnection,
    table: Table,
    rows: str,
    read: Collection[str],
    measure: str | None,
    scope: str,
    masker: Masker | None,
) -> Hits:
    """Counts and samples the `rows` whose column `_hit` is true. `read` names the columns at issue."""
    read = {word.removeprefix("_raw_") for word in read}
    columns = [c for c in table.columns if c.publish and (c.name in read or c.name in table.record_columns)][
        :SAMPLE_COLUMNS
    ]
    kept = dict.fromkeys(
        ["_batch", "_file", "_sheet", "_row", "_hit", *(c.name for c in columns), *filter(None, [measure])]
    )
    db.execute(f"CREATE OR REPLACE TABLE tried AS SELECT {names(kept)} FROM {rows}")
    total, hits = one_row(db, "SELECT count(*), count(*) FILTER (_hit) FROM tried")
    cells = "".join(f", {name(c.name)}::VARCHAR AS {name(c.name)}" for c in columns)
    first = f"FROM tried WHERE _hit ORDER BY _batch, _row LIMIT {SAMPLE_ROWS}"
    place = "concat(_file, ', sheet ' || _sheet)"
    samples = records(db, f'SELECT {place} AS "in file", _row % {ROWS_PER_PART} AS "at row"{cells} {first}')
    for column in columns:
        for sample, text in zip(samples, _shown(masker, column, [each[column.name] for each in samples]), strict=True):
            sample[column.name] = sample[column.name] and text
    masked = table.identifying if masker else set()
    # Years of birth may be counted. The range of an identifying number could be somebody's id or place.
    if measure and measure in masked and not isinstance(table.column(measure), Date):
        measure = None
    category = next((c for c in columns if c.name in read and c.name not in masked), None)
    return {
        "table": table.name,
        "rows": total,
        "hits": hits,
        "share": hits / total if total else 0,
        "among": None if scope == "true" else scope,
        "samples": samples,
        "column": measure or (category.name if category else None),
        "histogram": _numbers(db, table, measure) if measure else _categories(db, category, masker) if category else [],
    }


def _shown(masker: Masker | None, column: Column, texts: Sequence[str | None]) -> Sequence[str | None]:
    return masker.shown(column, texts) if masker else texts


def _categories(db: DuckDBPyConnection, column: Column, masker: Masker | None) -> list[Bin]:
    counts = f"{name(column.name)}::VARCHAR AS bin, count(*) AS rows, count(*) FILTER (_hit) AS hits"
    found = db.execute(f"SELECT {counts} FROM tried GROUP BY ALL ORDER BY 3 DESC, 2 DESC, 1 LIMIT {BINS}").fetchall()
    labels = _shown(masker, column, [text for text, _, _ in found])
    return [
        Bin(bin=label or "empty", rows=rows, hits=hits) for label, (_, rows, hits) in zip(labels, found, strict=True)
    ]


def _numbers(db: DuckDBPyConnection, table: Table, column: str) -> list[Bin]:
    """Dates go by year. The outer bins are open, so that one wild value does not flatten the rest."""
    whole = table.column(column).sql_type != "DOUBLE"
    value = name(column) if table.column(column).sql_type in ("DOUBLE", "BIGINT") else f"year({name(column)})"
    (ends,) = one_row(db, f"SELECT quantile_disc({value}::DOUBLE, [0.005, 0.995]) FROM tried")
    low, high = ends or (0, 0)
    rough = (high - low) / BINS or 1
    unit = 10 ** floor(log10(rough))
    width = max(next(step * unit for step in (1, 2, 5, 10) if step * unit >= rough), 1 if whole else 0)
    first, last = floor(low / width + 1e-9), floor(high / width + 1e-9)
    found = db.execute(f"""
        SELECT CASE WHEN {value} IS NOT NULL THEN least(greatest(floor({value} / {width} + 1e-9), {first - 1}),
            {last + 1}) END,
               count(*), count(*) FILTER (_hit) FROM tried GROUP BY ALL""").fetchall()
    counts = {bin: (rows, hits) for bin, rows, hits in found}
    labels: dict[int | None, str] = {first - 1: f"under {first * width:g}"}
    labels |= {bin: f"{bin * width:g} to under {(bin + 1) * width:g}" for bin in range(first, last + 1)}
    labels |= {last + 1: f"{(last + 1) * width:g} or more", None: "empty"}
    shown = (bin for bin in labels if bin in counts or (bin is not None and first <= bin <= last and ends))
    return [Bin(bin=labels[bin], rows=rows, hits=hits) for bin in shown for rows, hits in [counts.get(bin, (0, 0))]]
