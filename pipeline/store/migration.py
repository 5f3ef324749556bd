"""From formats 1 and 2 to format 3. Each file is replaced whole and can be done twice, so a kill loses nothing.

Format 2 added row ids that name a part, `_sheet`, and the editions of mode `merge`. A table of format 1 is a table
of one part, whose ids are its row numbers. Format 3 adds a key and a reason to each change, and stores what a batch
means. No table is rewritten, so every recorded hash still holds.
"""

import json
from contextlib import suppress
from pathlib import Path

from pipeline.store import audit
from pipeline.store.files import replacing, write_json


def migrate(lake: Path) -> None:
    for path in sorted(lake.glob("*/changes/[0-9]*.parquet")):
        _add_columns_of_changes(path)
    for path in sorted(lake.glob("*/batches/*/batch.json")):
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # It was damaged before, and stays as it is.
            _mark_if_mended(path)


def _add_columns_of_changes(path: Path) -> None:
    """The records of changes are read as one table, without being opened."""
    import pyarrow as pa  # Slow to import, and most homes never need it here.
    import pyarrow.parquet as pq

    with suppress(pa.ArrowInvalid):
        rows = pq.ParquetFile(path).read()
        if absent := [column for column in audit.CHANGES if column not in rows.column_names]:
            for column in absent:
                rows = rows.append_column(column, pa.nulls(len(rows), pa.string()))
            with replacing(path) as draft:
                pq.write_table(rows, draft)


def _mark_if_mended(path: Path) -> None:
    """Format 2 told a returned workbook by its headers each time, and noted that only in the ledger."""
    batch = json.loads(path.read_bytes())
    judged = (f"{step}@{mark}" for step, mark in batch["steps"].items() if step.startswith("judge."))
    manifests = filter(Path.exists, (path.parent / "steps" / folder / "manifest.json" for folder in judged))
    if any(json.loads(manifest.read_bytes())["facts"]["ledger"].get("mended") for manifest in manifests):
        write_json(path, batch | {"mended": True})
