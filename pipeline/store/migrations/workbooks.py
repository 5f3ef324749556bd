"""Format 2 made a batch of each returned workbook, and format 3 marked it `mended`. It becomes an ordinary one."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

Stored = dict[str, Any]
_OF_SOME_SENDERS = {"of_some_senders": True}


def manifest(stored: Stored, path: Path) -> Stored:
    """Converts a step of a batch that format 2 made from a workbook.

    Its rows replace single records whatever `merge_by` says, and those that were published already are excluded.
    """
    kind = stored["step"].partition(".")[0]
    if kind not in ("read", "judge") or not _is_of_a_workbook(stored, path.parents[2]):
        return stored
    if kind == "judge":
        return stored | {"facts": stored["facts"] | {"ledger": stored["facts"]["ledger"] | _OF_SOME_SENDERS}}
    facts = stored["facts"] | {"merges_by_key": True}
    raw = next(path.parent.glob("*.parquet"), None)
    if raw and "already_published" in facts["headers"]:
        rows = pq.ParquetFile(raw).read(["_row", "already_published"]).filter(pc.field("already_published").is_valid())
        facts["oddities"] = facts.get("oddities", {}) | {"published": rows["_row"].to_pylist()}
    return stored | {"facts": facts}


def batch(stored: Stored, path: Path) -> Stored:
    """Every row had a fault once, so no share of them that still has one holds the batch."""
    if not stored.get("mended"):
        return stored
    rest = {field: value for field, value in stored.items() if field != "mended"}
    return rest | {"overrides": stored.get("overrides", {}) | {"hold_above": "1"}}


def editions(stored: list[Stored], path: Path) -> list[Stored]:
    def converted(edition: Stored) -> Stored:
        if edition.get("displaced"):
            edition = edition | {"displaced": converted(edition["displaced"])}
        if edition.get("mended"):
            edition = edition | {"ledger": [line | _OF_SOME_SENDERS for line in edition["ledger"]]}
        return batch(edition, path)

    return list(map(converted, stored))


def _is_of_a_workbook(step: Stored, folder: Path) -> bool:
    records = (folder.parents[1] / "published.json", folder / "batch.json")
    runs = (steps for path in records if path.exists() for steps in _marked_runs(path, path.stat().st_mtime_ns))
    return any(steps.get(step["step"]) == step["fingerprint"] for steps in runs)


@lru_cache(8)
def _marked_runs(path: Path, modified: int) -> list[dict[str, str]]:
    """Returns the steps of each marked run in a record.

    After a year of nights, a source's list is too long to read often.
    """
    stored = json.loads(path.read_bytes())
    return [run["steps"] for run in (stored if isinstance(stored, list) else [stored]) if run.get("mended")]
