"""What each kind of step does: it writes its tables, and returns its facts and its ledger's imbalances."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from pipeline.engine.judging.judge import TYPED, Judge
from pipeline.engine.judging.merging.merge import MergeJudge
from pipeline.engine.judging.merging.periods import PeriodJudge
from pipeline.engine.judging.merging.updates import UpdateJudge, is_an_update
from pipeline.engine.judging.results import ledger
from pipeline.engine.judging.results.profile import profile_of
from pipeline.engine.judging.results.senders import named_senders, sender_facts
from pipeline.engine.judging.results.summary import summarise
from pipeline.engine.judging.results.writer import Writer
from pipeline.engine.judging.values.typed import with_raw_extras
from pipeline.engine.parquet_files import stream_to_parquet
from pipeline.engine.privacy.part_names import public_names
from pipeline.engine.reading.parts import has_no_rows
from pipeline.engine.steps.raw_tables import RawTables
from pipeline.engine.task import Task
from pipeline.messages import some
from pipeline.model.columns.periods import REPORT
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, PartFacts, hashes_by_file, parts_of
from pipeline.model.facts.places import MARK_OF_A_COPY, ROWS_PER_PART, Parts
from pipeline.model.facts.steps import JudgeFacts, with_problem
from pipeline.model.rules.declared import TableTest
from pipeline.sqltext import parquet


def read(task: Task, table: Table, raw: RawTables) -> tuple[FileFacts, list[str]]:
    file = raw.write(task, table)
    if task.plan.source.uploads and file["file"] and not file["rows_read"] and raw.delivery.files:
        raise has_no_rows(file["file"])
    if any(column.in_raw for column in table.columns):
        plain = task.target("raw").rename(task.folder / "plain.parquet")
        query = with_raw_extras(table, parquet(plain), file, task.parameters)
        stream_to_parquet(task.connection, query, task.target("raw"), file.get("row_bytes", 100))
        plain.unlink()
    if public := public_names(task.connection, task.plan.source, table, file, parquet(task.target("raw"))):
        file = file | {"public_names": public}
    return file, ledger.check_raw(task, file["rows_read"])


def judge(task: Task, table: Table, file: FileFacts, raw: RawTables) -> tuple[JudgeFacts, list[str]]:
    parts = Parts(parts_of(file)).numbered()
    if len(parts) > 1 or table.wide:
        task = replace(task, parameters={**task.parameters, "_row": ROWS_PER_PART})
    delivered = hashes_by_file(raw.files[table.name]) if file["rows_read"] else {}
    judge = judge_of(task, table, file)(task, table, file)
    loaded = _repeated_parts(task, table, delivered, parts)
    loaded |= _already_loaded(task, table, delivered, parts) if judge.reads_a_file_once() else {}
    judge.find(loaded)
    (writer := Writer(judge)).write()
    for number, doubt in judge.spellings.doubts.items():
        parts[number] = with_problem(parts[number], doubt) if number not in loaded else parts[number]
    line, kept_rows, imbalances = ledger.count_ledger(task, table, parts)
    judge.complete(line)
    imbalances += judge.imbalances(line)
    tests = [rule for rule in table.rules if isinstance(rule, TableTest)]
    is_all_loaded = loaded and all(number in loaded for number, part in parts.items() if part["rows_read"])
    facts = JudgeFacts(
        ledger=line,
        rules=summarise(task, table, file["headers"], judge.rulings.new_texts()),
        already_loaded_by=next(iter(loaded.values())) if is_all_loaded else None,
        spellings={column: spelling.as_facts() for column, spelling in judge.spellings.columns.items()},
        tests={test.id: test.run(task.connection, judge.records()) for test in tests},
        profile=profile_of(task, table, writer.empty_cells, judge.kept_deletions),
        kept_rows=kept_rows,
        could_not_replace=judge.could_not_replace(),
        notes=[*judge.spellings.notes, *_repeats(task, table, parts, {} if is_all_loaded else loaded)],
    )
    facts["notes"] += judge.notes_on_the_origin()
    for copy in task.folder.glob(f"*{TYPED}"):
        copy.unlink()
    if waiting := judge.waiting():
        facts["waiting"] = waiting
    if table.sender:
        facts["senders"] = sender_facts(task)
        facts["named_senders"] = named_senders(task, table)
        facts["names_nobody"] = not task.plan.source.people.counted_by(table)
    return facts, imbalances


def judge_of(task: Task, table: Table, file: FileFacts) -> type[Judge]:
    """Returns the judge for what the table's rows replace: nothing, whole reports, or records."""
    if not (by := task.plan.load_mode.replaces_by(table)):
        return Judge
    return PeriodJudge if by == REPORT else UpdateJudge if is_an_update(table, file) else MergeJudge


def _repeated_parts(
    task: Task, table: Table, delivered: Mapping[str, str], parts: Mapping[int, PartFacts]
) -> dict[int, str]:
    """Returns the parts that repeat another of this delivery. Where names say whose rows they are, those count too."""
    first: dict[tuple[str, str, str | None], int] = {}
    readable = [number for number, part in parts.items() if part["rows_read"] and part["file"] in delivered]
    for number in sorted(readable, key=lambda number: bool(MARK_OF_A_COPY.search(parts[number]["file"]))):
        file = parts[number]["file"]
        whose = MARK_OF_A_COPY.sub("", file) if "_file" in table.reads_its_place else ""
        first.setdefault((whose, delivered[file], parts[number]["sheet"]), number)
    return dict.fromkeys(sorted(set(readable) - set(first.values())), task.batch)


def _already_loaded(
    task: Task, table: Table, delivered: Mapping[str, str], parts: Mapping[int, PartFacts]
) -> dict[int, str]:
    """Returns, by part, the earlier batch that has read the same file.

    Where names say whose rows they are, those count too.
    """

    def identity(name: str, sha256: str) -> tuple[str, str]:
        return MARK_OF_A_COPY.sub("", PurePosixPath(name).name) if "_file" in table.reads_its_place else "", sha256

    having: dict[tuple[tuple[str, str], str | None], str] = {}
    for edition in (edition for edition in task.around.earlier if delivered and table.name in edition.files):
        hashes = hashes_by_file(edition.files[table.name])
        for part in (part for part in edition.parts_of(table.name) if "problem" not in part):
            having.setdefault((identity(part["file"], hashes.get(part["file"], "")), part["sheet"]), edition.batch)
    own = {n: identity(part["file"], delivered[part["file"]]) for n, part in parts.items() if part["file"] in delivered}
    found = {n: having.get((file, parts[n]["sheet"])) for n, file in own.items()}
    return {number: batch for number, batch in found.items() if batch and parts[number]["rows_read"]}


def _repeats(task: Task, table: Table, parts: Mapping[int, PartFacts], loaded: Mapping[int, str]) -> Iterator[str]:
    places = {n: "this delivery" if batch == task.batch else f"batch '{batch}'" for n, batch in loaded.items()}
    if names := dict.fromkeys(f"{parts[number]['file']} in {place}" for number, place in places.items()):
        yield f"These files of {table.name} are already loaded: {some(list(names), '; ')}."
