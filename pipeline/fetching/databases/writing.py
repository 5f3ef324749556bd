"""Writes a table's rows into a delivery, as a Parquet file of text."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.engine.reading.formats.columnar import FETCHED, NUMBERS
from pipeline.fetching.base import FetchError, Job
from pipeline.fetching.databases.dialects import Rows
from pipeline.messages import counted
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.progress import RowCount
from pipeline.model.rules.merging import GONE
from pipeline.store.disk.files import now


def write_rows(job: Job, table: Table, rows: Rows, target: Path, deletions: pa.Table | None = None) -> int:
    """Returns how many rows. The deletions come first, so that a record whose key is only spelt another way stays."""
    if not rows.names:
        raise FetchError(f"The query for {table.name} returns no columns.")
    added = [] if deletions is None else [GONE]
    # With the time, rows that change and then change back are not taken for a file that was sent twice.
    schema, count = pa.schema([(name, pa.string()) for name in (*rows.names, *added)], {FETCHED: now()}), 0
    with pq.ParquetWriter(target, schema, use_dictionary=False, write_statistics=False) as writer:
        if deletions:
            blank, keys = pa.nulls(len(deletions), pa.string()), deletions.column_names
            cells = [deletions[name] if name in keys else blank for name in rows.names]
            writer.write_table(pa.Table.from_arrays([*cells, pa.repeat("true", len(deletions))], schema=schema))
        for block in rows.blocks:
            unmarked = [pa.nulls(len(block[0]), pa.string()) for _ in added]
            writer.write_table(pa.Table.from_arrays([*block, *unmarked], schema=schema))
            job.say(RowCount(f"fetch {table.name}: {counted(count := count + len(block[0]), 'row')}"))
        writer.add_key_value_metadata({NUMBERS: json.dumps(sorted(rows.numbers))})
    return count
