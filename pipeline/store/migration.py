"""From format 1 to format 2. Each file is replaced whole and can be done twice, so a kill loses nothing.

Format 2 adds row ids that name a part, `_sheet`, and the editions of mode `merge`. A table of format 1 is a table
of one part, whose ids are its row numbers, so no table is rewritten and every recorded hash still holds.
"""

from contextlib import suppress
from pathlib import Path

from pipeline.store import audit
from pipeline.store.files import replacing


def migrate(lake: Path) -> None:
    """The records of changes get the new columns, since they are read as one table without being opened."""
    for path in sorted(lake.glob("*/changes/[0-9]*.parquet")):
        import pyarrow as pa  # Slow to import, and most homes never need it here.
        import pyarrow.parquet as pq

        with suppress(pa.ArrowInvalid):  # It was damaged before, and stays as it is.
            rows = pq.ParquetFile(path).read()
            if absent := [column for column in audit.CHANGES if column not in rows.column_names]:
                for column in absent:
                    rows = rows.append_column(column, pa.nulls(len(rows), pa.string()))
                with replacing(path) as draft:
                    pq.write_table(rows, draft)
