"""What each rule found in a table, with samples that are safe to show outside the lake."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.engine.database import Row, records
from pipeline.engine.privacy.masker import Masker
from pipeline.engine.task import Task
from pipeline.model.columns.types import Column
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.steps import RuleFacts, SampleRow
from pipeline.sqltext import names, parquet

SAMPLE_ROWS = 10
SAMPLE_COLUMNS = 8
FINDINGS_AT_ONCE = 2**17
Amended = Mapping[str, Mapping[int, str]]
_PLACE = ("file", "sheet", "other_batch", "other_file", "other_sheet", "other_row")
_TALLIED = (("rule",), ("rule", "action"), ("rule", "action", "message"), ("rule", "rule_part"))


def summarise(task: Task, table: Table, present: Collection[str], amended: Amended) -> dict[str, RuleFacts]:
    """Summarises each rule that fired, by its id. `amended` holds the text that people gave, by column and row."""
    tallies: list[Counter[tuple[Any, ...]]] = [Counter() for _ in _TALLIED]
    reasons: Counter[tuple[Any, ...]] = Counter()
    first: dict[str, dict[int, Row]] = defaultdict(dict)
    for findings in _in_whole_rows(task.target("findings")):
        for tally, columns in zip(tallies, _TALLIED, strict=True):
            tally.update(_rows_by(findings, columns))
        reasons.update(_rows_by(findings.filter(findings["is_reason"]), ("rule", "action")))
        for (rule,) in (each for each in tallies[0] if len(first[each[0]]) < SAMPLE_ROWS):
            _note_first_rows(findings.filter(pc.equal(findings["rule"], rule)), first[rule])

    by_rule, by_action, by_message, by_part = (sorted(t.items(), key=lambda each: (-each[1], each[0])) for t in tallies)
    summary = {
        rule: RuleFacts(
            rows=rows,
            removed=reasons[rule, "quarantine"] + reasons[rule, "exclude"],
            held=reasons[rule, "quarantine"],
            actions={action: count for (own, action), count in by_action if own == rule},
            messages=[{"message": m, "action": a, "rows": count} for (own, a, m), count in by_message if own == rule],
            samples=[],
            parts=sorted(part for (own, part), _ in by_part if own == rule),
        )
        for (rule,), rows in sorted(by_rule)
    }
    if summary:
        _add_samples(task, table, summary, first, present, amended)
    return summary


def _in_whole_rows(path: Path) -> Iterator[pa.Table]:
    """Yields the findings in pieces. They are in the order of their rows, and no row is in two pieces."""
    read = ["row_number", "rule", "action", "message", "rule_part", "is_reason", *_PLACE]
    with pq.ParquetFile(path) as file:
        unread, rest = file.metadata.num_rows, file.schema_arrow.empty_table().select(read)
        for batch in file.iter_batches(FINDINGS_AT_ONCE, columns=read, use_threads=False) if unread else ():
            findings, unread = pa.concat_tables([rest, pa.Table.from_batches([batch])]), unread - len(batch)
            rows = findings["row_number"].to_numpy()
            end = rows.searchsorted(rows[-1]) if unread else len(rows)
            yield findings[:end]
            rest = findings[end:]


def _rows_by(findings: pa.Table, columns: tuple[str, ...]) -> dict[tuple[Any, ...], int]:
    counted = findings.group_by(columns, use_threads=False).aggregate([("row_number", "count_distinct")])
    return {tuple(row[c] for c in columns): row["row_number_count_distinct"] for row in counted.to_pylist()}


def _note_first_rows(findings: pa.Table, first: dict[int, Row]) -> None:
    """A row is shown by its reason, if this rule is that."""
    rows = pc.unique(findings["row_number"])[: SAMPLE_ROWS - len(first)]
    shown = findings.filter(pc.is_in(findings["row_number"], rows)).to_pylist()
    for finding in sorted(shown, key=lambda each: (each["row_number"], not each["is_reason"], each["action"])):
        first.setdefault(finding["row_number"], finding)


def as_corrected(new: str, delivered: str) -> str:
    """Writes a cell that a person corrected, for wherever it is shown as text."""
    return f"{new or 'empty'} (corrected from {delivered or 'empty'})"


def _add_samples(
    task: Task,
    table: Table,
    summary: Mapping[str, RuleFacts],
    first: Mapping[str, Mapping[int, Row]],
    present: Collection[str],
    amended: Amended,
) -> None:
    """The cells of all rules are read together, and each column is masked once."""
    columns = {rule: _involved(table, rule, facts["parts"], present) for rule, facts in summary.items()}
    every = {column.name: column for shown in columns.values() for column in shown}
    raw = parquet(task.inputs[task.plan.raw_name(table)])
    selected = names(dict.fromkeys(["_row", *(column.raw_name for column in every.values())]))
    sought = ", ".join({str(row) for rows in first.values() for row in rows})
    cells = {
        row["_row"]: row for row in records(task.connection, f"SELECT {selected} FROM {raw} WHERE _row IN ({sought})")
    }

    masker, masked = Masker(task.connection, task.plan.source, table, raw, present), {}
    for column in every.values():
        rows = [row for rule in summary if column in columns[rule] for row in first[rule] if row in cells]
        given = amended.get(column.name, {})
        texts = [*(cells[row][column.raw_name] for row in rows), *(given[row] for row in rows if row in given)]
        shown = dict(zip(texts, masker.shown(column, texts), strict=True))
        for row in rows:
            text = shown[cells[row][column.raw_name]]
            masked[column.name, row] = as_corrected(shown[given[row]], text) if row in given else text

    for rule, facts in summary.items():
        for row, finding in ((row, finding) for row, finding in first[rule].items() if row in cells):
            own = {column.header or column.name: masked[column.name, row] for column in columns[rule]}
            sample = {key: finding[key] for key in ("action", *_PLACE)} | {"row": row, "cells": own}
            facts["samples"].append(cast(SampleRow, sample))


def _involved(table: Table, rule_id: str, parts: Collection[str], present: Collection[str]) -> list[Column]:
    """Returns only the key and the columns that the rule reads: any other could be free text about a person."""
    involved = set(table.key).union(*(rule.reads() for rule in table.parts_of(rule_id, parts)))
    columns = {c.raw_name: c for c in table.file_columns if c.name in involved and c.raw_name in present}
    return list(columns.values())[:SAMPLE_COLUMNS]
