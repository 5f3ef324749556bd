"""The view `audit.reporting`: each sender's period that was expected or received."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.model.periods import length_of, spelt
from pipeline.sqltext import literal, parquet
from pipeline.store.home import Home
from pipeline.store.published import Edition, shown
from pipeline.store.stack import Stack, ranked
from pipeline.store.standing import open_findings

LONGEST_GAP = 400
"""In days. A period that no other follows for so long is a mistyped date, from which nobody is expected to report."""


def reporting_scans(home: Home, source: str, published: Sequence[Edition]) -> Iterator[str]:
    for scope in dict.fromkeys(edition.scope for edition in published):
        editions = [edition for edition in published if edition.scope == scope]
        stack = Stack(home, source, shown(editions))
        for table in dict.fromkeys(name.partition(".")[2] for e in stack.editions[-1:] for name in e.tables):
            if rows := reporting_of(stack, editions, table):
                yield rows


def reports_in(home: Home, editions: Sequence[Edition], table: str) -> str | None:
    """What each of the batches held of each sender's period, with its `_as_of` and `_rank`."""
    files = [path for edition in editions if (path := _file(home, edition, table))]
    return f"(FROM {parquet(*files, alike=True)} JOIN {ranked(editions)} ON batch = _batch)" if files else None


def _file(home: Home, edition: Edition, table: str) -> Path | None:
    stored = edition.tables.get(f"periods.{table}")
    return home.root / stored.path if stored and (not edition.pruned or (home.root / stored.path).exists()) else None


def grid_of(home: Home, editions: Sequence[Edition], table: str) -> str | None:
    """Who has reported, and when. The settings are those with which the last batch to arrive was judged."""
    if not (reports := reports_in(home, editions, table)):
        return None
    last = max((edition for edition in editions if _file(home, edition, table)), key=lambda edition: edition.arrived)
    today = f"{literal(max(edition.as_of for edition in editions))}::DATE"
    return f"""(
        WITH reports AS (FROM {reports}), terms AS (
            SELECT period_type, {length_of("period_type")} AS length, due_after_days, listed FROM reports
            WHERE batch = {literal(last.batch)} AND period_start IS NULL
        ), received AS (
            SELECT _sender, period_start, min(_as_of) AS first_received, count(*) AS times_sent,
                   arg_max(spelling, _rank) AS spelling, max(_rank) AS _rank
            FROM reports SEMI JOIN terms USING (period_type) WHERE period_start IS NOT NULL GROUP BY 1, 2
        ), began AS (
            SELECT max(period_start) AS began FROM (
                SELECT period_start, period_start - lag(period_start) OVER (ORDER BY period_start) AS gap
                FROM (SELECT DISTINCT period_start FROM received WHERE period_start <= {today})
            ) WHERE coalesce(gap > {LONGEST_GAP}, true)
        ), senders AS (
            SELECT _sender, arg_max(spelling, (_rank, spelling)) AS sender, min(since) AS since FROM (
                SELECT _sender, spelling, _rank, CASE WHEN period_start >= began THEN period_start END AS since
                FROM received, began
                UNION ALL SELECT upper(spelling), spelling, {len(editions)}, began
                FROM (SELECT unnest(listed) AS spelling FROM terms), began
            ) GROUP BY 1
        ), expected AS (
            SELECT _sender, unnest(generate_series(since::TIMESTAMP, {today}::TIMESTAMP, length))::DATE AS period_start
            FROM senders, terms WHERE since IS NOT NULL
        )
        SELECT _sender, nullif(sender, '') AS sender, {spelt("period_start", "period_type")} AS period, period_start,
               (period_start + length)::DATE - 1 + due_after_days AS due, first_received,
               CASE WHEN first_received <= due THEN 'on_time' WHEN first_received > due THEN 'late'
                    WHEN {today} > due THEN 'missing' ELSE 'not_due' END AS status,
               coalesce(times_sent, 0) AS times_sent
        FROM expected FULL JOIN received USING (_sender, period_start) JOIN senders USING (_sender) CROSS JOIN terms
    )"""


def reporting_of(stack: Stack, editions: Sequence[Edition], table: str) -> str | None:
    """The grid, with the counts as they stand now in the `stack` that readers see."""
    if not stack.editions or f"periods.{table}" not in stack.editions[-1].tables:
        return None
    return f"""(
        SELECT {literal(stack.source)} AS source, {literal(table)} AS table_name, sender, period, period_start, due,
               status, first_received, times_sent, coalesce(kept, 0) AS kept, coalesce(quarantined, 0) AS quarantined,
               coalesce(open_findings, 0) AS open_findings
        FROM {grid_of(stack.home, editions, table)} LEFT JOIN (
            SELECT _sender, _period AS period, count(*) AS kept
            FROM {stack.current(str(stack.kept_name(table)))} GROUP BY 1, 2
        ) USING (_sender, period) LEFT JOIN (
            SELECT upper(coalesce(sender, '')) AS _sender, period_start, count(*) AS open_findings,
                   count(*) FILTER (is_reason) AS quarantined
            FROM {open_findings(stack, table)} GROUP BY 1, 2
        ) USING (_sender, period_start)
    )"""
