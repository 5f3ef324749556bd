"""What each rule found in a table, with samples that are safe to show outside the lake."""

from collections.abc import Collection, Mapping, Sequence

from pipeline.engine.privacy.masker import Masker
from pipeline.engine.task import Task
from pipeline.model.facts import RuleFacts, SampleRow
from pipeline.model.rules import Rule
from pipeline.model.tables import Table
from pipeline.sqltext import literal, names, parquet

SAMPLE_ROWS = 10
SAMPLE_COLUMNS = 8
Amended = Mapping[str, Mapping[int, str]]


def summarise(task: Task, table: Table, present: Collection[str], amended: Amended) -> dict[str, RuleFacts]:
    """By rule id, for the rules that fired. `amended` holds the text that people gave, by column and row."""
    findings = parquet(task.target("findings"))
    counts = task.connection.execute(
        f"""SELECT rule, action, message, count(DISTINCT row_number) AS rows, count(*) FILTER (is_reason),
                   count(*) FILTER (is_reason AND action = 'quarantine'),
                   list(DISTINCT rule_part ORDER BY rule_part)
            FROM {findings} GROUP BY GROUPING SETS ((rule), (rule, action), (rule, action, message))
            ORDER BY rule, action IS NOT NULL, rows DESC, action, message"""
    ).fetchall()
    summary: dict[str, RuleFacts] = {}
    for rule, action, message, rows, removed, held, parts in counts:
        if action is None:
            samples = _samples(task, table, table.parts_of(rule, parts), present, amended)
            summary[rule] = RuleFacts(
                rows=rows, removed=removed, held=held, actions={}, messages=[], samples=samples, parts=parts
            )
        elif message is None:
            summary[rule]["actions"][action] = rows
        else:
            summary[rule]["messages"].append({"message": message, "action": action, "rows": rows})
    return summary


def as_corrected(new: str, delivered: str) -> str:
    """A cell that a person corrected, wherever it is shown as text."""
    return f"{new or 'empty'} (corrected from {delivered or 'empty'})"


def _samples(
    task: Task, table: Table, parts: Sequence[Rule], present: Collection[str], amended: Amended
) -> list[SampleRow]:
    """Only the key and the columns that the rule reads: any other could be free text about a person."""
    involved = set(table.key).union(*(rule.reads() for rule in parts))
    raw = parquet(task.inputs[task.plan.raw_name(table)])
    columns = {c.raw_name: c for c in table.file_columns if c.name in involved and c.raw_name in present}
    shown = list(columns.values())[:SAMPLE_COLUMNS]
    rows = task.connection.execute(
        f"""WITH first AS MATERIALIZED (
                SELECT DISTINCT ON (row_number) row_number AS _row, action AS _action,
                       other_batch AS _other_batch, other_row AS _other_row,
                       [file, sheet, other_file, other_sheet] AS _places
                FROM {parquet(task.target("findings"))} WHERE rule = {literal(parts[0].id)}
                ORDER BY row_number, is_reason DESC, action LIMIT {SAMPLE_ROWS}
            )
            SELECT _places, _row, _action, _other_batch, _other_row, [{names(column.raw_name for column in shown)}]
            FROM first JOIN {raw} USING (_row) ORDER BY _row"""
    ).fetchall()

    masker = Masker(task.connection, task.plan.source, table, raw, present)
    samples = [
        SampleRow(
            file=file,
            sheet=sheet,
            row=row,
            action=action,
            other_batch=other_batch,
            other_file=other_file,
            other_sheet=other_sheet,
            other_row=other_row,
            cells={},
        )
        for (file, sheet, other_file, other_sheet), row, action, other_batch, other_row, _ in rows
    ]
    for at, column in enumerate(shown):
        delivered = masker.shown(column, [row[-1][at] for row in rows])
        for sample, text in zip(samples, delivered, strict=True):
            new = amended.get(column.name, {}).get(sample["row"])
            cell = text if new is None else as_corrected(masker.shown(column, [new])[0], text)
            sample["cells"][column.header or column.name] = cell
    return samples
