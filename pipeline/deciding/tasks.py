"""Review items, gathered into one task per id. Nothing here imports the engine."""

from typing import Literal, TypedDict, cast

from pipeline.errors import Remedy, UsageError
from pipeline.model.facts.places import ROWS_PER_PART, number_of
from pipeline.sqltext import literal
from pipeline.store.disk.home import Home
from pipeline.store.views.queries import run_query

Place = tuple[str, int]
"""A batch and a row's id."""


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
    names: list[str]
    """What a person calls each member: `BATCH:ROW`, or among several parts, `BATCH:FILE[:SHEET]:ROW`."""


TASKS = f"""
    SELECT review_id, any_value(source) AS source, any_value(table_name) AS "table", any_value(kind) AS kind,
           arg_min(batch, (status <> 'pending', batch)) AS batch, list(DISTINCT batch ORDER BY batch) AS batches,
           string_agg(DISTINCT rule, ', ' ORDER BY rule) AS rule,
           if(bool_or(status = 'pending'), 'pending', min(status)) AS status,
           arg_min(record_key, id) AS record_key, arg_min(other_key, id) AS other_key,
           arg_max(agrees, length(agrees)) AS agrees, arg_max(differs, length(differs)) AS differs,
           max(confidence) AS confidence, list(DISTINCT (batch, id, name)) AS flagged,
           list(DISTINCT (other_batch, other_id, other_name)) FILTER (other_row IS NOT NULL) AS others
    FROM (
        SELECT *, part * {ROWS_PER_PART} + row_number AS id, other_part * {ROWS_PER_PART} + other_row AS other_id,
               concat_ws(':', batch, if(part > 0, concat_ws(':', file, sheet), NULL), row_number) AS name,
               concat_ws(':', other_batch, if(other_part > 0, concat_ws(':', other_file, other_sheet), NULL), other_row)
                   AS other_name
        FROM audit.reviews
    ) WHERE {{where}} GROUP BY review_id HAVING {{having}}
    ORDER BY source, confidence DESC NULLS FIRST, batch, min(id), review_id {{page}}
"""


def list_tasks(home: Home, source: str | None = None, *, settled: bool = False, limit: int = 0) -> list[ReviewTask]:
    where = f"source = {literal(source)}" if source else "true"
    return tasks_where(home, where, "true" if settled else "bool_or(status = 'pending')", f"LIMIT {limit or 'ALL'}")


def find_task(home: Home, review_id: str) -> ReviewTask:
    if tasks := tasks_where(home, f"review_id = {literal(review_id)}"):
        return tasks[0]
    raise UsageError(f"There is no review '{review_id}' in what is published", Remedy("list_reviews"))


def with_row_numbers(task: ReviewTask) -> ReviewTask:
    """Returns the task with row numbers in place of ids, for output. Its `names` say which part each row is in."""
    flagged, members = ([(b, number_of(row)) for b, row in places] for places in (task["flagged"], task["members"]))
    return task | {"flagged": flagged, "members": members}


def tasks_where(home: Home, where: str, having: str = "true", page: str = "") -> list[ReviewTask]:
    with run_query(home, TASKS.format(where=where, having=having, page=page)) as (columns, rows):
        tasks = [dict(zip(columns, row, strict=True)) for row in rows]
    for task in tasks:
        members = {each[:2]: each[2] for each in (*sorted(task.pop("others") or ()), *sorted(task["flagged"]))}
        task["flagged"] = sorted(each[:2] for each in task["flagged"])
        task["members"], task["names"] = list(members), list(members.values())
    return cast(list[ReviewTask], tasks)
