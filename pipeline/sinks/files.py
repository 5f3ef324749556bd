"""CSV and Parquet."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.errors import UsageError
from pipeline.sinks.selection import Selected
from pipeline.sqltext import literal
from pipeline.store.disk.files import replacing

# A spreadsheet would run text that starts like a formula. A signed number is harmless.
NOT_A_FORMULA = r"""CASE WHEN regexp_matches({}, '^[=+\-@\t\r]') AND NOT regexp_matches({}, '^[+-]\d+([.,]\d+)?$')
                    THEN '''' || {} ELSE {} END"""


def write(db: DuckDBPyConnection, tables: Sequence[Selected], path: Path, kind: str) -> None:
    is_file = path.suffix.lower() == f".{kind}"
    if is_file and len(tables) > 1:
        raise UsageError(f"{path.name} can hold one table, not {len(tables)}; name one, or export to a folder.")
    # No file is replaced until all are written.
    with ExitStack() as drafts:
        for table in tables:
            draft = drafts.enter_context(replacing(path if is_file else path / f"{table.name}.{kind}"))
            query = table.with_text(db, NOT_A_FORMULA).query if kind == "csv" else table.query
            db.execute(f"COPY ({query}) TO {literal(draft)} (FORMAT {kind})")
