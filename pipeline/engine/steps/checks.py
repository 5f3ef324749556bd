"""Runs a check's query, stores what it returns, and masks the first rows for reports and Dagster."""

from collections.abc import Sequence

from pipeline.engine.database import blaming, one_row, write_parquet
from pipeline.engine.privacy.masker import Masker
from pipeline.engine.privacy.traits import Trait, Traits
from pipeline.engine.steps.derive import as_query, show_inputs
from pipeline.engine.task import Task
from pipeline.model.facts import CheckFacts
from pipeline.model.rules import Check
from pipeline.sqltext import parquet

SAMPLE_ROWS = 10
SAMPLE_COLUMNS = 12


def run_check(task: Task, check: Check) -> CheckFacts:
    db, stored = task.connection, parquet(task.target("failing"))
    show_inputs(task)
    with blaming(f"Check {check.id} on {task.step.subject.name}"):
        write_parquet(db, f"FROM ({as_query(task, check.sql)})", task.target("failing"))
    types = dict(column[:2] for column in db.execute(f"DESCRIBE FROM {stored}").fetchall()[:SAMPLE_COLUMNS])
    rows = db.execute(f"SELECT COLUMNS(*)::VARCHAR FROM (FROM {stored} ORDER BY ALL LIMIT {SAMPLE_ROWS})").fetchall()
    traits = Traits(task.plan.source).of_query(check.sql, list(types.values())) if rows else []
    shown = [_shown(task, trait, [row[at] for row in rows]) for at, trait in enumerate(traits)]
    return CheckFacts(
        failing=one_row(db, f"SELECT count(*) FROM {stored}")[0],
        first_rows=[dict(zip(types, row, strict=True)) for row in zip(*shown, strict=True)],
    )


def _shown(task: Task, trait: Trait, texts: Sequence[str | None]) -> list[str]:
    """A copy of a delivered column is shown as that column would be."""
    origin, source = trait.origin, task.plan.source
    for table in source.tables if origin and origin.table in task.step.reads and not trait.identifying else ():
        assert origin
        if task.plan.kept_name(table) == origin.table and origin.column in (column.name for column in table.columns):
            masker = Masker(task.connection, source, table, task.as_seen(origin.table))
            return masker.shown(table.column(origin.column), texts)
    return [trait.safety.shown(text) for text in texts]
