"""Proves, from the files that a step wrote, that every row is accounted for."""

from typing import Any

from pipeline.engine.database import one_row
from pipeline.engine.task import Task
from pipeline.model.facts import PLACES, LedgerLine
from pipeline.model.tables import Table
from pipeline.sqltext import parquet


def check_raw(task: Task, rows_read: int) -> list[str]:
    (written,) = one_row(task.connection, f"SELECT count(*) FROM {parquet(task.target('raw'))}")
    if written == rows_read:
        return []
    return [f"the file has {rows_read:,} rows and the raw layer {written:,}"]


def count_ledger(task: Task, table: Table) -> tuple[LedgerLine, str, list[str]]:
    """The ledger's line for a table, a checksum of its kept rows, and the ways in which it does not add up."""
    raw = parquet(task.inputs[task.plan.raw_name(table)])
    findings = parquet(task.target("findings"))
    places = {PLACES[o.role]: parquet(task.target(o.role)) for o in task.step.outputs if o.role in PLACES}

    def tally(scan: str) -> tuple[Any, ...]:
        # Equal counts would miss one row lost and another doubled; equal sums of hashes do not.
        return one_row(task.connection, f"SELECT count(*), coalesce(sum(hash(_row)), 0) FROM {scan}")

    rows_in, checksum = tally(raw)
    tallies = {place: tally(scan) for place, scan in places.items()}
    corrected, warned, in_review = one_row(
        task.connection,
        f"""SELECT count(*) FILTER ('correct' IN actions), count(*) FILTER ('warn' IN actions),
                   count(*) FILTER ('review' IN actions)
            FROM (SELECT list(action) AS actions FROM {findings} GROUP BY row_number HAVING NOT bool_or(is_reason))""",
    )
    line = LedgerLine(
        table=table.name,
        rows_in=rows_in,
        kept=tallies["kept"][0],
        quarantined=tallies["quarantined"][0],
        excluded=tallies["excluded"][0] if "excluded" in tallies else 0,
        corrected=corrected,
        warned=warned,
        in_review=in_review,
        open_reviews=_open_reviews(task),
    )

    imbalances = []
    if tuple(map(sum, zip(*tallies.values(), strict=True))) != (rows_in, checksum):
        placed = " UNION ALL ".join(f"SELECT _row FROM {scan}" for scan in places.values())
        delivered = f"SELECT _row FROM {raw}"
        imbalances += _rows(task, f"{delivered} EXCEPT ALL ({placed})", "in no table")
        imbalances += _rows(task, f"({placed}) EXCEPT ALL {delivered}", "written twice or never delivered")
    removed = " UNION ALL ".join(f"SELECT _row, _rule FROM {s}" for place, s in places.items() if place != "kept")
    reasons = f"SELECT row_number AS _row, rule FROM {findings} WHERE is_reason"
    mismatched = f"(({removed}) EXCEPT ALL {reasons}) UNION ({reasons} EXCEPT ALL ({removed}))"
    return line, str(tallies["kept"][1]), imbalances + _rows(task, mismatched, "whose place and reason disagree")


def _open_reviews(task: Task) -> int:
    if not any(output.role == "reviews" for output in task.step.outputs):
        return 0
    query = f"SELECT count(DISTINCT review_id) FROM {parquet(task.target('reviews'))} WHERE status = 'pending'"
    return int(one_row(task.connection, query)[0])


def _rows(task: Task, query: str, fault: str) -> list[str]:
    count, first = one_row(task.connection, f"SELECT count(*), min(_row, 10) FROM ({query})")
    if not count:
        return []
    listed = ", ".join(map(str, first)) + (", ..." if count > len(first) else "")
    return [f"{count:,} {'row' if count == 1 else 'rows'} {fault} (row {listed})"]
