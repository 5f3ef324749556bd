"""A source's own figures for a page, masked, each with what it would be if the quarantined rows were kept."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from math import isclose
from typing import TypedDict

import duckdb

from pipeline.assessment.labels import masked
from pipeline.batches.view import BatchView, own_tables, tables_after
from pipeline.engine.database import Row, without_values
from pipeline.errors import StepError
from pipeline.model.declaration.source import Headline
from pipeline.model.privacy.masking import MASK
from pipeline.report.with_quarantined import WithQuarantined
from pipeline.sqltext import fill

BARS_SHOWN = 40


class HeadlineReport(TypedDict):
    title: str
    rows: list[Row]
    with_quarantined: list[Row]
    """For each row, those of its figures that would be different."""
    bars: bool
    problem: str


def headlines_of(
    views: Sequence[BatchView], *, identifying: bool = False, in_all: bool = False
) -> Iterator[HeadlineReport]:
    """Yields a source's own figures.

    With `in_all`, they cover all that readers had after the batch, and not only its rows.
    """
    first = views[0]
    if not (first.source.headlines and first.manifests and first.batch.steps.keys() <= first.manifests.keys()):
        return
    # A night's changes alone would make no sense as figures.
    after = tables_after(first) if in_all or any(map(first.mode.replaces_by, first.source.tables)) else None
    files: Mapping[str, str] = after or own_tables(views)
    with WithQuarantined.of(views, files, after) as other:
        for headline in first.source.headlines:
            try:
                first.show_tables(files, headline.sql)
                rows = first.rows(f"FROM ({fill(headline.sql, first.parameters, raw=False)}) LIMIT {BARS_SHOWN + 1}")
            except duckdb.Error as error:
                problem = f"Its query failed: {without_values(error)}."
                yield HeadlineReport(title=headline.title, rows=[], with_quarantined=[], bars=False, problem=problem)
                continue
            if not rows:
                continue
            cut = f"These are the first {BARS_SHOWN}." if len(rows) > BARS_SHOWN else ""
            costs = _costs(headline, rows[:BARS_SHOWN], other)
            if not identifying:
                rows = masked(first, files, headline.sql, rows)
            costs = [{c: n for c, n in cost.items() if row[c] != MASK} for cost, row in zip(costs, rows, strict=False)]
            yield HeadlineReport(
                title=headline.title, rows=rows[:BARS_SHOWN], with_quarantined=costs, bars=headline.bars, problem=cut
            )


def _costs(headline: Headline, rows: Sequence[Row], other: WithQuarantined) -> list[Row]:
    """A bar is found again by its label."""

    def label(row: Row) -> str:
        return str(next(iter(row.values()))) if headline.bars else ""

    found: dict[str, Row] = {}
    with suppress(duckdb.Error, StepError):  # The source's SQL may not cope with rows that its rules refuse.
        found = {label(row): row for row in reversed(other.rows(headline.sql) or ())}
    return [differing(row, found.get(label(row), {})) for row in rows]


def differing(row: Row, other: Row) -> Row:
    numbers = {c: n for c, n in other.items() if isinstance(n, int | float | Decimal) and not isinstance(n, bool)}
    return {c: n for c, n in numbers.items() if row.get(c) is None or not isclose(n, row[c], rel_tol=1e-9)}
