"""What each kind of step does: it writes its tables, and returns its facts and its ledger's imbalances."""

from pipeline.engine.database import write_parquet
from pipeline.engine.judging import ledger
from pipeline.engine.judging.judge import Judge
from pipeline.engine.judging.profile import profile_of
from pipeline.engine.judging.summary import summarise
from pipeline.engine.judging.typed import with_raw_extras
from pipeline.engine.steps.raw_tables import RawTables
from pipeline.engine.task import Task
from pipeline.model.facts import FileFacts, JudgeFacts
from pipeline.model.rules import TableTest
from pipeline.model.tables import Table
from pipeline.sqltext import parquet


def read(task: Task, table: Table, raw: RawTables) -> tuple[FileFacts, list[str]]:
    file = raw.write(task, table)
    if any(column.in_raw for column in table.columns):
        plain = task.target("raw").rename(task.folder / "plain.parquet")
        write_parquet(
            task.connection, with_raw_extras(table, parquet(plain), file, task.parameters), task.target("raw")
        )
        plain.unlink()
    return file, ledger.check_raw(task, file["rows_read"])


def judge(task: Task, table: Table, file: FileFacts, raw: RawTables) -> tuple[JudgeFacts, list[str]]:
    loaded_by = _already_loaded_by(task, table, raw) if file["rows_read"] else None
    judge = Judge(task, table, file)
    judge.find(loaded_by)
    judge.write()
    line, kept_rows, imbalances = ledger.count_ledger(task, table)
    tests = [rule for rule in table.rules if isinstance(rule, TableTest)]
    facts = JudgeFacts(
        ledger=line,
        rules=summarise(task, table, file["headers"], judge.rulings.new_texts()),
        already_loaded_by=loaded_by,
        spellings={column: spelling.as_facts() for column, spelling in judge.spellings.items()},
        tests={test.id: test.run(task.connection, parquet(task.target("kept"))) for test in tests},
        profile=profile_of(task, table, judge.empty_cells),
        kept_rows=kept_rows,
    )
    return facts, imbalances


def _already_loaded_by(task: Task, table: Table, raw: RawTables) -> str | None:
    content = raw.files[table.name]["sha256"]
    having = (edition for edition in task.around.earlier if table.name in edition.files)
    return next((edition.batch for edition in having if edition.files[table.name]["sha256"] == content), None)
