"""A table that was not delivered has no rows to judge, so its empty files are written from the plan."""

from pipeline.engine.database import write_parquet
from pipeline.engine.judging.judge import Judge
from pipeline.engine.judging.merging.lookups import of_new_parents, sought_query
from pipeline.engine.judging.results.ledger import count_ledger
from pipeline.engine.judging.results.profile import profile_of
from pipeline.engine.judging.results.writer import write_no_rows
from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, parts_of
from pipeline.model.facts.places import Parts
from pipeline.model.facts.steps import JudgeFacts
from pipeline.model.rules.declared import TableTest


def is_idle(task: Task, table: Table, file: FileFacts) -> bool:
    """Without rows there is still work if senders are silent, earlier rows wait, or a test is to be run."""
    has_tests = any(isinstance(rule, TableTest) for rule in table.rules)
    has_work = table.sender or table.period or has_tests or task.before.count(f"waiting.{table.name}")
    return not (file["file"] or file["rows_read"] or has_work or task.step.foreign)


def write(task: Task, table: Table, file: FileFacts, judge: type[Judge]) -> tuple[JudgeFacts, list[str]]:
    awaited = judge.awaited_without_rows(task, table, file)
    for output in task.step.outputs:
        if output.role == "sought":
            query = sought_query(task, table, list(of_new_parents(task, table, awaited)))
            write_parquet(task.connection, query, task.target("sought"))
        else:
            write_no_rows(task, output)
    line, kept_rows, imbalances = count_ledger(task, table, Parts(parts_of(file)).numbered())
    judge.complete_without_rows(line)
    facts = JudgeFacts(
        ledger=line,
        rules={},
        already_loaded_by=None,
        spellings={},
        tests={},
        profile=profile_of(task, table, {}, 0),
        kept_rows=kept_rows,
        could_not_replace={},
        notes=[],
    )
    return facts, imbalances
