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
        find_strays(task, table, rule, strays, f"(SELECT *, {raw_name(rule.column)} AS _value FROM judged)")
    condition = "was_delivered" if isinstance(rule, ParentRemoved) else breaks(rule)
    return f"SELECT _row, {position} AS rule, value FROM {strays} WHERE {condition}"


def breaks(rule: References) -> str:
    """Which of the strays the rule fires on."""
    return ("NOT was_delivered" if rule.among == "delivered" else "true") + (
        " AND id IS NOT NULL" if rule.allow_blank else ""
    )


def joined_on(table: Table, rule: References, parent: Table) -> tuple[str, str]:
    """The child's column and the parent's key, in one type."""
    cast = "::VARCHAR" if table.column(rule.column).sql_type != parent.column(parent.key[0]).sql_type else ""
    return name(rule.column) + cast, name(parent.key[0]) + cast


def find_strays(task: Task, table: Table, rule: References, strays: str, rows: str) -> None:
    """Those of the rows whose parent is not kept, and whether it was delivered at all. A deleted one counts as kept."""
    parent = task.plan.source.table(rule.to)
    column, key = joined_on(table, rule, parent)
    # A malformed line costs that line alone, so an id that stands in one counts as delivered.
    # Where two lines were fused, the second id ends a field.
    task.connection.execute(f"""
        CREATE OR REPLACE TABLE {strays} AS
        WITH stray AS MATERIALIZED (
            SELECT _row, {column}::VARCHAR AS id, _value AS value FROM {rows}
            ANTI JOIN (SELECT {key} AS _key FROM {task.stack.live(task.plan.kept_name(parent))}) ON {column} = _key
        ), fields AS (
            SELECT trim(unnest(regexp_split_to_array(_line, '[,;|\\t"]'))) AS field
            FROM {task.stack.rows(f"quarantine.{parent.name}")} WHERE _line IS NOT NULL
        ), lengths AS (
            SELECT DISTINCT length(id) AS size FROM stray WHERE length(id) >= {DISTINCTIVE_LENGTH}
        ), delivered AS (
            SELECT record_key AS id FROM {task.stack.rows(f"findings.{parent.name}")} WHERE is_reason
            UNION SELECT field FROM fields
            UNION SELECT right(field, size) FROM fields, lengths
        )
        SELECT *, (id IN (SELECT id FROM delivered)) IS TRUE AS was_delivered FROM stray
    """)
