"""The view `audit.senders`. It compares batches as they are read, so it is right after an undo too."""

from collections.abc import Iterator, Sequence

from pipeline.sqltext import literal, parquet
from pipeline.store.home import Home
from pipeline.store.published import Edition, shown

BATCHES_EXPECTED = 3
"""A sender is expected for this many batches after it last sent a row."""


def sender_scans(home: Home, source: str, published: Sequence[Edition]) -> Iterator[str]:
    current = [edition.batch for edition in shown(published)]
    series: dict[tuple[str, str], list[Edition]] = {}
    for edition in sorted((e for e in published if not e.pruned), key=lambda e: (e.as_of, e.arrived)):
        for name in (name for name, table in edition.tables.items() if table.role == "senders"):
            series.setdefault((name, edition.scope), []).append(edition)
    for (name, _), editions in series.items():
        yield _of_a_table(home, source, name, editions, current)


def _of_a_table(home: Home, source: str, name: str, editions: Sequence[Edition], current: Sequence[str]) -> str:
    table = name.partition(".")[2]

    def expects_all(edition: Edition) -> bool:
        """Nobody is missing from one sender's mended rows, or from a table that a night of changes leaves out."""
        return not edition.mended and (table in edition.files or not edition.merged)

    traits = {
        "batch": [edition.batch for edition in editions],
        "as_of": [edition.as_of for edition in editions],
        "is_current": [edition.batch in current for edition in editions],
        "is_whole": [edition.is_whole for edition in editions],
        "expects_all": list(map(expects_all, editions)),
        "place": list(range(len(editions))),
    }
    counts = ("rows_in", "kept", "quarantined", "excluded", "warned")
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
            SELECT batches.*, expected.sender, {", ".join(f"coalesce(now.{c}, 0) AS {c}" for c in counts)},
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
               sender, {", ".join(counts)}, len(marks) - repeated AS new,
               len(earlier) - greatest(seen_again - repeated, 0) AS still_open,
               greatest(seen_again - repeated, 0) AS fixed
        FROM marked
    )"""
