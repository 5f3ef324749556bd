"""Rules that look a value up in another table."""

from pipeline.engine.task import Task
from pipeline.model.implied import ParentRemoved
from pipeline.model.rules import References
from pipeline.model.tables import Table
from pipeline.sqltext import name, raw_name

# An id this long does not end some other field by chance.
DISTINCTIVE_LENGTH = 8


def reference_findings(task: Task, table: Table, rule: References | ParentRemoved, position: int) -> str:
    reference = rule.reference if isinstance(rule, ParentRemoved) else rule
    strays = name(f"strays_{reference.column}_{reference.to}")
    if isinstance(rule, References):
        _find_strays(task, table, rule, strays)
    if isinstance(rule, ParentRemoved):
        condition = "was_delivered"
    else:
        condition = "NOT was_delivered" if rule.among == "delivered" else "true"
        condition += " AND id IS NOT NULL" if rule.allow_blank else ""
    return f"SELECT _row, {position} AS rule, value FROM {strays} WHERE {condition}"


def _find_strays(task: Task, table: Table, rule: References, strays: str) -> None:
    """The rows whose parent is not kept, and whether that parent was delivered at all."""
    parent = task.plan.source.table(rule.to)
    column, key = name(rule.column), name(parent.key[0])
    if table.column(rule.column).sql_type != parent.column(parent.key[0]).sql_type:
        column, key = f"{column}::VARCHAR", f"{key}::VARCHAR"
    # A malformed line costs that line alone, so an id that stands in one counts as delivered.
    # Where two lines were fused, the second id ends a field.
    task.connection.execute(f"""
        CREATE OR REPLACE TABLE {strays} AS
        WITH stray AS MATERIALIZED (
            SELECT _row, {column}::VARCHAR AS id, {raw_name(rule.column)} AS value FROM judged
            ANTI JOIN (SELECT {key} AS _key FROM {task.with_earlier(task.plan.kept_name(parent))}) ON {column} = _key
        ), fields AS (
            SELECT trim(unnest(regexp_split_to_array(_line, '[,;|\\t"]'))) AS field
            FROM {task.with_earlier(f"quarantine.{parent.name}")} WHERE _line IS NOT NULL
        ), lengths AS (
            SELECT DISTINCT length(id) AS size FROM stray WHERE length(id) >= {DISTINCTIVE_LENGTH}
        ), delivered AS (
            SELECT record_key AS id FROM {task.with_earlier(f"findings.{parent.name}")} WHERE is_reason
            UNION SELECT field FROM fields
            UNION SELECT right(field, size) FROM fields, lengths
        )
        SELECT *, (id IN (SELECT id FROM delivered)) IS TRUE AS was_delivered FROM stray
    """)
