"""The view `audit.reporting`: each sender's period that was expected or received."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb

from pipeline.model.columns.periods import length_of, spelt
from pipeline.sqltext import literal, parquet
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import State, finished_steps, list_batches
from pipeline.store.lake.published import Edition, shown
from pipeline.store.lake.steps import table_file
from pipeline.store.tables.sql import ranked, union_of
from pipeline.store.tables.stack import Stack
from pipeline.store.views.open_findings import open_findings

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
    alike: dict[str, list[Path]] = {}
    for edition in editions:
        if path := _file(home, edition, table):
            alike.setdefault(edition.contents.get(f"periods.{table}", (0, edition.batch))[1], []).append(path)
    if not alike:
        return None
    stored = ["(SELECT false AS is_unlisted WHERE false)", *(parquet(*files, alike=True) for files in alike.values())]
    return f"(FROM {union_of(stored)} JOIN {ranked(editions)} ON batch = _batch)"


def _held_reports(home: Home, source: str, scope: str, table: str) -> str:
    """The reports in batches that are held. They are spelt out, since a new run of such a batch deletes its files."""
    reports, stored = [], f"periods.{table}"
    for batch in list_batches(home, source):
        if batch.state is State.HELD and batch.scope == scope:
            for folder in (folder for folder, step in finished_steps(home, batch).items() if stored in step.tables):
                with duckdb.connect() as db:
                    rows = db.execute(f"SELECT _sender, period_start FROM {parquet(table_file(folder, stored))}")
                    reports += [[sender, str(start), batch.as_of] for sender, start in rows.fetchall() if start]
    return f"""(
        SELECT report[1] AS _sender, report[2]::DATE AS period_start, min(report[3]::DATE) AS held_since
        FROM (SELECT unnest({literal(reports)}::VARCHAR[][]) AS report) GROUP BY 1, 2
    )"""


def _file(home: Home, edition: Edition, table: str) -> Path | None:
    stored = edition.tables.get(f"periods.{table}")
    return home.root / stored.path if stored and (not edition.pruned or (home.root / stored.path).exists()) else None


def grid_of(home: Home, source: str, editions: Sequence[Edition], table: str) -> str | None:
    """Who has reported, and when. The settings are those with which the last batch to arrive was judged."""
    if not (reports := reports_in(home, editions, table)):
        return None
    last = max((edition for edition in editions if _file(home, edition, table)), key=lambda edition: edition.arrived)
    first_day, today = (f"{literal(end(edition.as_of for edition in editions))}::DATE" for end in (min, max))
    return f"""(
        WITH reports AS (FROM {reports}), terms AS (
            SELECT period_type, {length_of("period_type")} AS length, due_after_days, listed FROM reports
            WHERE batch = {literal(last.batch)} AND period_start IS NULL
        ), listed AS (
            SELECT upper(spelling) AS _sender, spelling FROM (SELECT unnest(listed) AS spelling FROM terms)
        ), received AS (
            SELECT _sender, period_start, min(_as_of) AS first_received, count(*) AS times_sent,
                   arg_max(spelling, _rank) AS spelling, max(_rank) AS _rank,
                   arg_max(is_unlisted IS TRUE, _rank) AS is_unlisted
            FROM reports SEMI JOIN terms USING (period_type) WHERE period_start IS NOT NULL GROUP BY 1, 2
        ), began AS (
            SELECT max(period_start) AS began FROM (
                SELECT period_start, period_start - lag(period_start) OVER (ORDER BY period_start) AS gap
                FROM (SELECT DISTINCT period_start FROM received WHERE period_start <= {today})
            ) WHERE coalesce(gap > {LONGEST_GAP}, true)
        ), senders AS (
            SELECT _sender, arg_max(spelling, (_rank, spelling)) AS sender, min(since) AS since,
                   CASE WHEN EXISTS (FROM listed) AND _sender <> '' THEN _sender IN (SELECT _sender FROM listed)
                        ELSE NOT arg_max(is_unlisted, (_rank, is_unlisted)) END AS is_expected
            FROM (
                SELECT _sender, spelling, _rank, is_unlisted,
                       CASE WHEN period_start >= began THEN period_start END AS since
                FROM received, began
                UNION ALL SELECT _sender, spelling, {len(editions)}, false, began FROM listed, began
            ) GROUP BY 1
        ), expected AS (
            SELECT _sender, unnest(generate_series(since::TIMESTAMP, {today}::TIMESTAMP, length))::DATE AS period_start
            FROM senders, terms WHERE since IS NOT NULL AND is_expected
        )
        SELECT _sender, nullif(sender, '') AS sender, {spelt("period_start", "period_type")} AS period, period_start,
               (period_start + length)::DATE - 1 + due_after_days AS due,
               CASE WHEN NOT is_expected THEN 'unlisted'
                    WHEN received.first_received IS NOT NULL AND due < {first_day} THEN 'before_start'
                    WHEN received.first_received <= due THEN 'on_time' WHEN received.first_received > due THEN 'late'
                    WHEN held_since IS NOT NULL THEN 'held'
                    WHEN {today} > due THEN 'missing' ELSE 'not_due' END AS status,
               coalesce(received.first_received, held_since) AS first_received, coalesce(times_sent, 0) AS times_sent
        FROM expected FULL JOIN received USING (_sender, period_start) JOIN senders USING (_sender)
        LEFT JOIN {_held_reports(home, source, last.scope, table)} USING (_sender, period_start) CROSS JOIN terms
    )"""


def reporting_of(stack: Stack, editions: Sequence[Edition], table: str) -> str | None:
    """The grid, with the counts as they stand now in the `stack` that readers see."""
    if not stack.editions or f"periods.{table}" not in stack.editions[-1].tables:
        return None
    return f"""(
        SELECT {literal(stack.source)} AS source, {literal(table)} AS table_name, sender, period, period_start, due,
               status, first_received, times_sent, coalesce(kept, 0) AS kept, coalesce(quarantined, 0) AS quarantined,
               coalesce(open_findings, 0) AS open_findings
        FROM {grid_of(stack.home, stack.source, editions, table)} LEFT JOIN (
            SELECT _sender, _period AS period, count(*) AS kept
            FROM {stack.current(str(stack.kept_name(table)))} GROUP BY 1, 2
        ) USING (_sender, period) LEFT JOIN (
            SELECT upper(coalesce(sender, '')) AS _sender, period_start, count(*) AS open_findings,
                   count(*) FILTER (is_reason AND action = 'quarantine') AS quarantined
            FROM {open_findings(stack, table)} GROUP BY 1, 2
        ) USING (_sender, period_start)
    )"""
