"""The view `audit.senders`. It compares batches as they are read, so it is right after an undo too."""

from collections.abc import Iterator, Sequence

from pipeline.sqltext import literal, parquet
from pipeline.store.home import Home
from pipeline.store.published import Edition, shown
from pipeline.store.stack import Stack, ranked
from pipeline.store.standing import IS_A_FAULT, findings_of, sent_again, sent_by

COUNTS = ("rows_in", "kept", "quarantined", "excluded", "warned")
BATCHES_EXPECTED = 3
"""A sender is expected for this many batches after it last sent a row."""


def sender_scans(home: Home, source: str, published: Sequence[Edition]) -> Iterator[str]:
    current = [edition.batch for edition in shown(published)]
    series: dict[tuple[str, str], list[Edition]] = {}
    for edition in sorted((e for e in published if not e.pruned), key=lambda e: (e.as_of, e.arrived)):
        for name in (name for name, table in edition.tables.items() if table.role == "senders"):
            series.setdefault((name, edition.scope), []).append(edition)
    for (name, scope), editions in series.items():
        stack, table = Stack(home, source, [e for e in shown(published) if e.scope == scope]), name.partition(".")[2]
        if any(merging.table == table and merging.is_by_period for merging in stack.merged.values()):
            yield _by_period(stack, table)
            editions = [edition for edition in editions if edition.batch not in current]
        if editions:
            yield _of_a_table(home, source, name, editions, current)


def _by_period(stack: Stack, table: str) -> str:
    """A batch is of some senders' periods, so a finding stays open until its own period comes again."""
    return f"""(
        WITH faults AS (FROM {findings_of(stack, table)} WHERE {IS_A_FAULT}), marked AS (
            SELECT _batch, _by, upper(sender) AS whose, (period_start, record_key, rule, column_name, value) AS mark
            FROM faults LEFT JOIN {sent_again(stack, table, "faults")} USING (_batch, _row)
            LEFT JOIN (SELECT _batch, _row, period_start FROM {sent_by(stack, table)}) USING (_batch, _row)
        ), moves AS (
            SELECT _batch, whose, sum(greatest(net, 0)) AS new, sum(greatest(-net, 0)) AS fixed FROM (
                SELECT _batch, whose, mark, sum(step) AS net FROM (
                    SELECT _batch, whose, mark, 1 AS step FROM marked
                    UNION ALL SELECT _by, whose, mark, -1 FROM marked WHERE _by IS NOT NULL
                ) GROUP BY ALL
            ) GROUP BY ALL
        ), counted AS (
            SELECT batch AS _batch, upper(sender) AS whose, min(sender) AS sender,
                   {", ".join(f"sum({count})::BIGINT AS {count}" for count in COUNTS)}
            FROM {stack.rows(f"senders.{table}")} WHERE rows_in > 0 GROUP BY 1, 2
        )
        SELECT {literal(stack.source)} AS source, _batch AS batch, _as_of AS as_of, true AS is_current,
               {literal(table)} AS table_name, sender, {", ".join(f"coalesce({c}, 0) AS {c}" for c in COUNTS)}, new,
               (sum(new - fixed) OVER (PARTITION BY whose ORDER BY _rank) - new)::BIGINT AS still_open, fixed
        FROM (
            SELECT coalesce(counted._batch, moves._batch) AS _batch, coalesce(counted.whose, moves.whose) AS whose,
                   sender, {", ".join(COUNTS)}, coalesce(new, 0)::BIGINT AS new, coalesce(fixed, 0)::BIGINT AS fixed
            FROM counted FULL JOIN moves
                ON counted._batch = moves._batch AND counted.whose IS NOT DISTINCT FROM moves.whose
        ) JOIN {ranked(stack.editions)} USING (_batch)
    )"""


def _of_a_table(home: Home, source: str, name: str, editions: Sequence[Edition], current: Sequence[str]) -> str:
    table = name.partition(".")[2]

    def expects_all(edition: Edition) -> bool:
        """Nobody is missing from a batch of some senders, or from a table that a night of changes leaves out."""
        return not any(line.get("of_some_senders") for line in edition.ledger) and (
            table in edition.files or not edition.merged
        )

    traits = {
        "batch": [edition.batch for edition in editions],
        "as_of": [edition.as_of for edition in editions],
        "is_current": [edition.batch in current for edition in editions],
        "is_whole": [edition.is_whole for edition in editions],
        "expects_all": list(map(expects_all, editions)),
        "place": list(range(len(editions))),
    }
    return f"""(
        WITH batches AS (
            SELECT {", ".join(f"unnest({literal(values)}) AS {trait}" for trait, values in traits.items())}
        ), stored AS (
            FROM {parquet(*(home.root / edition.tables[name].path for edition in editions), alike=True)}
            JOIN batches USING (batch)
        ), expected AS (
            SELECT place, sender FROM stored WHERE rows_in > 0 OR expects_all
            UNION SELECT batches.place, sender FROM stored JOIN batches
                ON batches.place - stored.place BETWEEN 1 AND {BATCHES_EXPECTED}
            WHERE rows_in > 0 AND sender IS NOT NULL AND batches.expects_all
        ), compared AS (
            SELECT batches.*, expected.sender, {", ".join(f"coalesce(now.{c}, 0) AS {c}" for c in COUNTS)},
                   coalesce(now.marks, []) AS marks, coalesce(before.marks, []) AS earlier, came.again
            FROM expected JOIN batches USING (place)
            LEFT JOIN stored now ON now.place = expected.place AND now.sender IS NOT DISTINCT FROM expected.sender
            LEFT JOIN stored before ON before.place = expected.place - 1
                AND before.sender IS NOT DISTINCT FROM expected.sender
            LEFT JOIN (SELECT place, again FROM stored WHERE again IS NOT NULL) came ON came.place = expected.place
        ), marked AS (
            SELECT *, len(list_intersect(marks, earlier)) AS repeated,
                   CASE WHEN rows_in = 0 THEN 0 WHEN is_whole THEN len(earlier)
                        ELSE len(list_intersect(earlier, again)) END AS seen_again
            FROM compared
        )
        SELECT {literal(source)} AS source, batch, as_of::DATE AS as_of, is_current, {literal(table)} AS table_name,
               sender, {", ".join(COUNTS)}, len(marks) - repeated AS new,
               len(earlier) - greatest(seen_again - repeated, 0) AS still_open,
               greatest(seen_again - repeated, 0) AS fixed
        FROM marked
    )"""
