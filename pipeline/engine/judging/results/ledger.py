"""Proves, from the files that a step wrote, that every row is accounted for."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import pyarrow.parquet as pq

from pipeline.engine.database import one_row
from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import PartFacts
from pipeline.model.facts.places import PART_OF_ROW, number_of
from pipeline.model.facts.steps import COUNTS, PLACES, LedgerLine, PartLine
from pipeline.sqltext import literal, parquet

FLAGS = dict(zip(("correct", "warn", "review"), COUNTS[4:], strict=True))


def check_raw(task: Task, rows_read: int) -> list[str]:
    written = pq.read_metadata(task.target("raw")).num_rows
    if written == rows_read:
        return []
    return [f"the file has {rows_read:,} rows and the raw layer {written:,}"]


def count_ledger(task: Task, table: Table, parts: Mapping[int, PartFacts]) -> tuple[LedgerLine, str, list[str]]:
    """Returns the ledger's line for a table, a checksum of its kept rows, and the ways in which it does not add up."""
    paths: dict[str, Path] = {PLACES[o.role]: task.target(o.role) for o in task.step.outputs if o.role in PLACES}
    paths |= {"rows_in": task.inputs[task.plan.raw_name(table)], "reasons": task.target("findings")}
    scans = {what: _named_rows(what, parquet(path)) for what, path in paths.items()}
    part = PART_OF_ROW if len(parts) > 1 else 0
    # Equal counts would miss one row lost and another doubled; equal sums of hashes do not.
    figures = f"{part}, count(*), sum(hash(_row)), sum(if(_rule IS NULL, 0, hash(_row, _rule)))"
    filled = [what for what, path in paths.items() if pq.read_metadata(path).num_rows]
    tallies = [f"SELECT '{what}', {figures} FROM {scans[what]} GROUP BY ALL" for what in filled]
    if "reasons" in filled:
        tallies.append(f"""
            SELECT {literal(FLAGS)}[action], {part}, count(*), 0, 0
            FROM (SELECT DISTINCT row_number AS _row, action FROM {parquet(paths["reasons"])})
            ANTI JOIN {scans["reasons"]} USING (_row) WHERE list_contains({literal(list(FLAGS))}, action) GROUP BY ALL
        """)
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    of_rows, of_reasons = Counter[str](), Counter[str]()
    found = task.connection.execute(" UNION ALL ".join(tallies)).fetchall() if tallies else []
    for what, number, rows, hashed_rows, hashed_reasons in (each for each in found if each[2]):
        counts[number][what] = rows
        of_rows[what] += hashed_rows
        of_reasons[what] += hashed_reasons
    totals = {count: sum(each[count] for each in counts.values()) for count in COUNTS}
    line = cast(LedgerLine, {"table": table.name, **totals, "open_reviews": _open_reviews(task)})
    line["parts"] = [
        cast(
            PartLine, {key: part.get(key) for key in ("file", "sheet", "is_inner", "problem", "remedy") if key in part}
        )
        | cast(PartLine, {count: counts[number][count] for count in COUNTS})
        for number, part in parts.items()
    ]

    imbalances, places = [], [place for place in PLACES.values() if place in paths]
    if (sum(totals[p] for p in places), sum(of_rows[p] for p in places)) != (totals["rows_in"], of_rows["rows_in"]):
        placed = " UNION ALL ".join(f"SELECT _row FROM {scans[place]}" for place in places)
        delivered = f"SELECT _row FROM {scans['rows_in']}"
        imbalances += _rows(task, f"{delivered} EXCEPT ALL ({placed})", "in no table")
        imbalances += _rows(task, f"({placed}) EXCEPT ALL {delivered}", "written twice or never delivered")
    if imbalances or sum(of_reasons[place] for place in places) != of_reasons["reasons"]:
        removed = " UNION ALL ".join(f"FROM {scans[place]}" for place in places if place != "kept")
        mismatched = f"(({removed}) EXCEPT ALL {scans['reasons']}) UNION ({scans['reasons']} EXCEPT ALL ({removed}))"
        imbalances += _rows(task, mismatched, "whose place and reason disagree")
    return line, str(of_rows["kept"]), imbalances


def _named_rows(what: str, scan: str) -> str:
    """Returns each row's id, and the rule that removed it."""
    if what == "reasons":
        return f"(SELECT row_number AS _row, rule AS _rule FROM {scan} WHERE is_reason)"
    return f"(SELECT _row, {'NULL' if what in ('rows_in', 'kept') else '_rule'} AS _rule FROM {scan})"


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
