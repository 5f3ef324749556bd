"""Stored tables as people and their SQL see them: with row numbers in place of ids, in any format."""

from collections.abc import Sequence

from pipeline.model.places import ROWS_PER_PART
from pipeline.sqltext import parquet, with_column
from pipeline.store import audit
from pipeline.store.home import Home
from pipeline.store.published import Edition, scope_files, table_files

_AUDIT = {"findings": audit.FINDINGS, "reviews": audit.REVIEWS}


def as_seen(scan: str, role: str) -> str:
    if role == "derived":
        return scan
    if role not in _AUDIT:
        return f"(SELECT * REPLACE (_row % {ROWS_PER_PART} AS _row) FROM {with_column(scan, '_sheet')})"
    declared = ", ".join(f"NULL::{type} AS {column}" for column, type in _AUDIT[role].items())
    numbers = ", ".join(f"{column} % {ROWS_PER_PART} AS {column}" for column in ("row_number", "other_row"))
    parts = f", row_number // {ROWS_PER_PART} AS part, other_row // {ROWS_PER_PART} AS other_part"
    rows = f"(SELECT {declared} WHERE false UNION ALL BY NAME FROM {scan})"
    return f"(SELECT * REPLACE ({numbers}){parts * (role == 'reviews')} FROM {rows})"


def table_scans(home: Home, editions: Sequence[Edition]) -> dict[str, str]:
    """By `layer.table`, for editions that are shown together."""
    roles = {name: table.role for edition in editions for name, table in edition.tables.items()}
    return {name: as_seen(parquet(*files), roles[name]) for name, files in table_files(home, editions).items()}


def scope_scans(home: Home, editions: Sequence[Edition]) -> dict[str, str]:
    return {name: as_seen(parquet(*files), "kept") for name, files in scope_files(home, editions).items()}
