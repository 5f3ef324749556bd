"""Runs a check's query, stores what it returns, and masks the first rows for reports and Dagster."""

from pipeline.engine.database import blaming, one_row, write_parquet
from pipeline.engine.privacy.masker import shown_as
from pipeline.engine.privacy.traits import Traits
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
    read = {table: task.as_seen(table) for table in task.step.reads}
    shown = [shown_as(trait, [row[at] for row in rows], db, task.plan, read.get) for at, trait in enumerate(traits)]
    return CheckFacts(
        failing=one_row(db, f"SELECT count(*) FROM {stored}")[0],
        first_rows=[dict(zip(types, row, strict=True)) for row in zip(*shown, strict=True)],
    )
