"""A decision of format 1 could name a record by a blank or faulty key, which other records share."""

import json
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from pipeline.sqltext import BLANK

Stored = dict[str, Any]


def with_whole_records(decision: Stored, lake: Path) -> Stored:
    """Adds the rest of its record to an old decision, from the row that it was about. If that is gone, it lapses."""
    if decision.get("scope") is not None or not decision.get("row"):
        return decision
    effects = (
        each if _names_a_record(decision, each) else _whole(decision, each, lake) for each in decision["effects"]
    )
    return decision | {"effects": list(filter(None, effects))}


def _names_a_record(decision: Stored, effect: Stored) -> bool:
    """Says whether every part of its key was delivered, and none is corrected.

    What cannot be told is taken as faulty.
    """
    cells = {column: text for column, text in effect["match"].items() if column != "_line"}
    if not decision["record_key"] or None in cells.values() or not effect["values"].keys() <= cells.keys():
        return False
    untouched = {text for column, text in cells.items() if column not in effect["values"] and text[0] != "#"}
    return set(decision["record_key"].split("|")) <= untouched


def _whole(decision: Stored, effect: Stored, lake: Path) -> Stored | None:
    folder, step = lake / decision["source"] / "batches" / effect["batch"], f"read.{decision['table']}"
    steps = json.loads(record.read_bytes())["steps"] if (record := folder / "batch.json").exists() else {}
    read = folder / "steps" / f"{step}@{steps.get(step)}"
    if not (raw := next(read.glob("*.parquet"), None)):
        return None
    file = json.loads((read / "manifest.json").read_bytes())["facts"]
    declared = [column for column, header in file["headers"].items() if header not in file.get("unknown_columns", ())]
    columns = sorted({*effect["match"], *declared})
    if len(columns) == len(effect["match"]):
        return effect

    def cells(row: Stored) -> dict[str, str | None]:
        return {column: (row.get(column) or "").strip(BLANK) or None for column in columns}

    own = [
        cells(row)
        for row in pq.read_table(raw, filters=[("_row", "=", decision["row"])], partitioning=None).to_pylist()
    ]
    if not own or not effect["match"].items() <= own[0].items():
        return None
    before = (row for rows in pq.ParquetFile(raw).iter_batches() for row in rows.to_pylist())
    nth = sum(row["_row"] <= decision["row"] and cells(row) == own[0] for row in before)
    return effect | {"match": own[0], "nth": nth}
