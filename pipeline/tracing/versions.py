"""A merged record's versions in order, and what they add up to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict, cast

from pipeline.batches.view import BatchView
from pipeline.sqltext import literal, names
from pipeline.store.tables.layouts import Versioned
from pipeline.store.tables.scans import as_seen
from pipeline.store.tables.sql import union_of

VERSIONS_LISTED = 100


class Version(TypedDict):
    table: str
    change: str
    valid_from: str
    valid_to: str | None
    batch: str
    file: str
    sheet: str | None
    row: int


def versions_of(view: BatchView, table: Versioned, rows: Sequence[tuple[str, int]]) -> list[Version]:
    """Returns every version of the records that these rows belong to. Each row is a batch and an id."""
    merging = table.merging
    batches, ids = (literal([row[at] for row in rows]) for at in (0, 1))
    sought = f"(SELECT unnest({batches}) AS _batch, unnest({ids}) AS _row)"
    # Only the files that can hold the rows are opened: their own batches', and those of rows that were let in later.
    own = {batch for batch, _ in rows}
    having = replace(table.stack, editions=[each for each in table.stack.editions if each.batch in own])
    versions = union_of([having.rows(table.kept) or table.versions(), table.admitted()])
    records = f"(SELECT {names(merging.record)} FROM {versions} SEMI JOIN {sought} USING (_batch, _row))"
    found = view.rows(f"""
        SELECT {literal(merging.table)} AS "table", _change AS change, _valid_from::VARCHAR AS valid_from,
               _valid_to::VARCHAR AS valid_to, _batch AS batch, _file AS file, _sheet AS sheet, _row AS row
        FROM {as_seen(table.history(records), "history")}
        ORDER BY _version DESC, {names(merging.by)}, _row DESC LIMIT {VERSIONS_LISTED}
    """)
    return cast(list[Version], found[::-1])


def deletion_among(versions: Sequence[Version]) -> Version | None:
    """Returns the record's latest version, if that is a deletion."""
    latest = [version for version in versions if version["valid_to"] is None]
    return latest[-1] if all(version["change"] == "delete" for version in latest) and latest else None
