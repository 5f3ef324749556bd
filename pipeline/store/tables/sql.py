"""Pieces of SQL for the rows of several batches."""

from collections.abc import Sequence

from pipeline.sqltext import literal, name
from pipeline.store.lake.published import Edition

NO_ROWS = "(SELECT NULL::VARCHAR AS _batch, NULL::BIGINT AS _row WHERE false)"


def ranked(editions: Sequence[Edition]) -> str:
    """Returns a scan of each batch's as-of date and rank. The rank decides where versions tie, or a table has none."""
    in_order = sorted(editions, key=lambda edition: (edition.as_of, edition.arrived, edition.batch))
    batches, days = literal([e.batch for e in in_order]), literal([e.as_of for e in in_order])
    return (
        f"(SELECT unnest({batches}) AS _batch, unnest({days})::DATE AS _as_of, unnest(range({len(editions)})) AS _rank)"
    )


def same(columns: Sequence[str], one: str, other: str) -> str:
    """Returns SQL that is true where two rows agree in these columns. Two blanks agree."""
    return " AND ".join(f"{one}.{name(column)} IS NOT DISTINCT FROM {other}.{name(column)}" for column in columns)


def union_of(scans: Sequence[str]) -> str:
    return f"({' UNION ALL BY NAME '.join(f'FROM {scan}' for scan in scans)})" if len(scans) > 1 else scans[0]
