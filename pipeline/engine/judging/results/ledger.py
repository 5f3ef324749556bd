"""Proves, from the files that a step wrote, that every row is accounted for."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, cast

from pipeline.engine.database import one_row
from pipeline.engine.task import Task
from pipeline.model.facts import COUNTS, PLACES, Count, LedgerLine, PartLine
from pipeline.model.file_facts import PartFacts
from pipeline.model.places import PART_OF_ROW, number_of
from pipeline.model.tables import Table
from pipeline.sqltext import parquet


def check_raw(task: Task, rows_read: int) -> list[str]:
    (written,) = one_row(task.connection, f"SELECT count(*) FROM {parquet(task.target('raw'))}")
    if written == rows_read:
        return []
    return [f"the file has {rows_read:,} rows and the raw layer {written:,}"]


def count_ledger(task: Task, table: Table, parts: Mapping[int, PartFacts]) -> tuple[LedgerLine, str, list[str]]:
    """The ledger's line for a table, a checksum of its kept rows, and the ways in which it does not add up."""
    raw = parquet(task.inputs[task.plan.raw_name(table)])
    findings = parquet(task.target("findings"))
    places = {PLACES[o.role]: parquet(task.target(o.role)) for o in task.step.outputs if o.role in PLACES}

    counts: dict[int, Counter[Count]] = defaultdict(Counter)

    def by_part(figures: str, rows: str) -> list[tuple[Any, ...]]:
        query = f"SELECT {PART_OF_ROW if len(parts) > 1 else 0} AS part, {figures} FROM {rows} GROUP BY ALL"
        return task.connection.execute(query).fetchall()

    def tally(count: Count, scan: str) -> tuple[int, int]:
        # Equal counts would miss one row lost and another doubled; equal sums of hashes do not.
        found = by_part("count(*), coalesce(sum(hash(_row)), 0)", scan)
        for part, rows, _ in found:
            counts[part][count] = rows
        return sum(each[1] for each in found), sum(each[2] for each in found)

    rows_in, checksum = tally("rows_in", raw)
    tallies = {place: tally(place, scan) for place, scan in places.items()}
    for part, *figures in by_part(
        ", ".join(f"count(*) FILTER ('{action}' IN actions)" for action in ("correct", "warn", "review")),
        f"""(SELECT row_number AS _row, list(action) AS actions FROM {findings}
             GROUP BY row_number HAVING NOT bool_or(is_reason))""",
    ):
        counts[part].update(dict(zip(COUNTS[4:], figures, strict=True)))
    totals = {count: sum(each[count] for each in counts.values()) for count in COUNTS}
    line = cast(LedgerLine, {"table": table.name, **totals, "open_reviews": _open_reviews(task)})
    line["parts"] = [
        cast(
            PartLine, {key: part.get(key) for key in ("file", "sheet", "is_inner", "problem", "remedy") if key in part}
        )
        | cast(PartLine, {count: counts[number][count] for count in COUNTS})
        for number, part in parts.items()
    ]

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
    listed = ", ".join(str(number_of(row)) for row in first) + (", ..." if count > len(first) else "")
    return [f"{count:,} {'row' if count == 1 else 'rows'} {fault} (row {listed})"]
