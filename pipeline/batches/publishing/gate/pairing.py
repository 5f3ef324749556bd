"""Pairs the rows that readers lose with those that take their place: the tables `gone` and `came`, into `pairs`."""

from collections.abc import Sequence

from duckdb import DuckDBPyConnection

from pipeline.sqltext import literal

MOST_COMPARISONS = 250_000
"""A group whose rows have no key is paired by likeness up to this many comparisons, and beyond that by order."""

_FREE_GONE = "(FROM gone ANTI JOIN pairs ON gone._id = pairs.old)"
_FREE_CAME = "(FROM came ANTI JOIN pairs ON came._id = pairs.new WHERE NOT _deleted)"


def pair_rows(db: DuckDBPyConnection, same_files: Sequence[str], *, has_key: bool, by_group: bool) -> None:
    """Fills the table `pairs`. In the batches `same_files`, a row's number means what it meant."""

    def pair(on: str, where: str = "true") -> None:
        old, new = (
            f"(SELECT _id, {on}, row_number() OVER (PARTITION BY {on} ORDER BY _id) AS nth FROM {rows} WHERE {where})"
            for rows in (_FREE_GONE, _FREE_CAME)
        )
        db.execute(f"INSERT INTO pairs SELECT old._id, new._id FROM {old} old JOIN {new} new USING ({on}, nth)")

    if has_key:
        pair("_among, _key", "_key IS NOT NULL")
    if not db.execute(f"SELECT 1 FROM {_FREE_GONE} WHERE _key IS NULL OR NOT {literal(has_key)} LIMIT 1").fetchall():
        return
    pair("_batch, _row, _content")
    pair("_among, _content")
    pair("_batch, _row", f"_batch IN {literal(['', *same_files])} AND (_key IS NULL OR NOT {literal(has_key)})")
    if by_group:
        _pair_the_most_alike(db)
    pair(*(["_kin"] if by_group else ["_among, _key", "_key IS NOT NULL"]))


def _pair_the_most_alike(db: DuckDBPyConnection) -> None:
    """Two rows are one record if each is the other's nearest among their kin: their group, or their day in it."""
    old, new = (
        f"(SELECT *, count(*) OVER (PARTITION BY _kin) AS size FROM {rows})" for rows in (_FREE_GONE, _FREE_CAME)
    )
    most = int(MOST_COMPARISONS**0.5)
    db.execute(f"""
        INSERT INTO pairs SELECT old, new FROM (
            SELECT old._id AS old, new._id AS new,
                   len(list_filter(list_zip(old._cells, new._cells), lambda cells: cells[1] = cells[2])) AS alike
            FROM (FROM {old} WHERE size <= {most}) old JOIN (FROM {new} WHERE size <= {most}) new USING (_kin)
        ) QUALIFY row_number() OVER (PARTITION BY old ORDER BY alike DESC, new) = 1
              AND row_number() OVER (PARTITION BY new ORDER BY alike DESC, old) = 1
    """)
