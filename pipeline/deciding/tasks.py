"""Review items, gathered into one task per id. Nothing here imports the engine."""

from typing import Literal, TypedDict, cast

from pipeline.errors import UsageError
from pipeline.sqltext import literal
from pipeline.store.home import Home
from pipeline.store.queries import run_query

Place = tuple[str, int]
"""A batch and a row."""


class ReviewTask(TypedDict):
    review_id: str
    source: str
    table: str
    kind: Literal["pair", "copies", "row"]
    batch: str
    batches: list[str]
    rule: str
    status: str
    record_key: str | None
    other_key: str | None
    agrees: str | None
    differs: str | None
    confidence: float | None
    flagged: list[Place]
    members: list[Place]


TASKS = """
    SELECT review_id, any_value(source) AS source, any_value(table_name) AS "table", any_value(kind) AS kind,
           arg_min(batch, (status <> 'pending', batch)) AS batch, list(DISTINCT batch ORDER BY batch) AS batches,
           string_agg(DISTINCT rule, ', ' ORDER BY rule) AS rule,
           if(bool_or(status = 'pending'), 'pending', min(status)) AS status,
           arg_min(record_key, row_number) AS record_key, arg_min(other_key, row_number) AS other_key,
           arg_max(agrees, length(agrees)) AS agrees, arg_max(differs, length(differs)) AS differs,
           max(confidence) AS confidence, list(DISTINCT (batch, row_number)) AS flagged,
           list(DISTINCT (other_batch, other_row)) FILTER (other_row IS NOT NULL) AS others
    FROM audit.reviews WHERE {where} GROUP BY review_id HAVING {having}
    ORDER BY source, confidence DESC NULLS FIRST, batch, min(row_number), review_id {page}
"""


def list_tasks(
    home: Home, source: str | None = None, *, settled: bool = False, limit: int | None = None, offset: int = 0
) -> list[ReviewTask]:
    where = f"source = {literal(source)}" if source else "true"
    page = f"LIMIT {limit} OFFSET {offset}" if limit else ""
    return _tasks(
        home, TASKS.format(where=where, having="true" if settled else "bool_or(status = 'pending')", page=page)
    )


def find_task(home: Home, review_id: str) -> ReviewTask:
    if tasks := _tasks(home, TASKS.format(where=f"review_id = {literal(review_id)}", having="true", page="")):
        return tasks[0]
    raise UsageError(f"There is no review '{review_id}' in what is published; `healthpipe review` lists them.")


def _tasks(home: Home, query: str) -> list[ReviewTask]:
    with run_query(home, query) as (columns, rows):
        tasks = [dict(zip(columns, row, strict=True)) for row in rows]
    for task in tasks:
        task["flagged"] = sorted(task["flagged"])
        task["members"] = list(dict.fromkeys([*sorted(task.pop("others") or ()), *task["flagged"]]))
    return cast(list[ReviewTask], tasks)
