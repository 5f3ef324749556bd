"""Runs a check's query, stores what it returns, and masks the first rows for reports and Dagster."""

from pipeline.engine.database import blaming, one_row, write_parquet
from pipeline.engine.privacy.masker import shown_as
from pipeline.engine.privacy.traits import Traits
from pipeline.engine.steps.derive import as_query, show_inputs
from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.steps import CheckFacts
from pipeline.model.rules.declared import Check, PanderaCheck
from pipeline.sqltext import name, names, parquet

SAMPLE_ROWS = 10
SAMPLE_COLUMNS = 12


def run_check(task: Task, check: Check) -> CheckFacts:
    db, stored = task.connection, parquet(task.target("failing"))
    show_inputs(task)
    with blaming(f"Check {check.id} on {task.step.subject.name}"):
        query, traced = (
            _by_pandera(task, check) if isinstance(check, PanderaCheck) else (as_query(task, check.sql), check.sql)
        )
        write_parquet(db, f"FROM ({query})", task.target("failing"))
    types = dict(column[:2] for column in db.execute(f"DESCRIBE FROM {stored}").fetchall()[:SAMPLE_COLUMNS])
    rows = db.execute(f"SELECT COLUMNS(*)::VARCHAR FROM (FROM {stored} ORDER BY ALL LIMIT {SAMPLE_ROWS})").fetchall()
    traits = Traits(task.plan.source).of_query(traced, list(types.values())) if rows else []
    read = {table: task.as_seen(table) for table in task.step.reads}
    shown = [shown_as(trait, [row[at] for row in rows], db, task.plan, read.get) for at, trait in enumerate(traits)]
    return CheckFacts(
        failing=one_row(db, f"SELECT count(*) FROM {stored}")[0],
        first_rows=[dict(zip(types, row, strict=True)) for row in zip(*shown, strict=True)],
    )


def _by_pandera(task: Task, check: PanderaCheck) -> tuple[str, str]:
    """Returns a query for the failing rows, and one with the same columns by which masking can trace them."""
    from pipeline.engine.steps.own_pandera import failures_in  # pandera is slow to import.

    db, subject, table = task.connection, task.step.subject, ".".join(map(name, task.step.reads[0].split(".")))
    declared = [column.name for column in subject.columns if column.publish]
    place = ["_batch", "_file", "_sheet", "_row"] if isinstance(subject, Table) else []
    db.execute(f"CREATE TABLE checked AS FROM {table} ORDER BY {names(place) or 'ALL'}")
    failures, failed = failures_in(db.sql(f"SELECT {names(declared)} FROM checked ORDER BY rowid").df(), check)
    db.register("failures", failures)
    naming = subject.record_columns if isinstance(subject, Table) else subject.key
    shown = names(dict.fromkeys([*place, *(c for c in (*naming, *failed, *declared) if c in declared)]))
    rows = "failures LEFT JOIN checked ON checked.rowid = _place"
    return (
        f"SELECT _failed::VARCHAR AS _failed, {shown} FROM {rows} ORDER BY _place, _failed",
        f"SELECT '' AS _failed, {shown} FROM {table}",
    )
