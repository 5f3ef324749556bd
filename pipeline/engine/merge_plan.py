"""The plan of a batch in mode merge: the same steps, and for each table the files that `store.tables.layouts` reads."""

from contextlib import suppress
from dataclasses import replace

from pipeline.engine.plan import Field, Output, Plan, Step
from pipeline.errors import DeclarationError
from pipeline.model.columns.types import Date
from pipeline.model.declaration.modes import MODES, Mode
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.steps import MERGED
from pipeline.store.lake.published import Edition, Merging

_ROW = [Field("_batch", "VARCHAR", nullable=False), Field("_row", "BIGINT", nullable=False)]
_DELETED = Field("_deleted", "BOOLEAN", nullable=False)


class MergePlan(Plan):
    def __init__(self, source: Source, mode: Mode) -> None:
        self.merged: list[Merging] = []
        super().__init__(MODES[mode].declared(source), mode)

    def laid_out(self, edition: Edition) -> Edition:
        return replace(edition, merged=self.merged)

    def _read(self, table: Table) -> Step:
        """A file of deletions may have no other columns."""
        return _with_optional_cells(super()._read(table))

    def _judge(self, table: Table) -> Step:
        step = _with_optional_cells(super()._judge(table))
        kept = step.output("kept")
        checkpoints = list(filter(None, (table.text_as, table.typed_as)))
        content = [
            c.name for c in table.columns if c.publish and not (c.name == table.version and table.may_be_undated)
        ]
        by, key = list(table.merged_by), [name for name in table.record_columns if table.column(name).publish]
        merging = Merging(table.name, kept.name, by, table.version, content, table.typed_as, checkpoints, key)
        is_timed = bool(table.version and isinstance(table.column(table.version), Date))
        self.merged.append(replace(merging, version_is_a_time=is_timed))
        # Two versions of one record share its keys.
        keys = [[*key, *table.merged_by, *filter(None, [table.version])] for key in kept.keys]
        versions = replace(kept, fields=[*kept.fields, _DELETED], keys=[list(dict.fromkeys(key)) for key in keys])
        versions = replace(versions, shown_as=kept.fields)
        bookkeeping = [
            replace(versions, name=f"admitted.{table.name}", role="admitted", keys=(), implied=True),
            replace(versions, name=f"waiting.{table.name}", role="waiting", keys=(), implied=True),
            Output(f"superseded.{table.name}", "superseded", _ROW, implied=True),
        ]
        outputs = [versions if output is kept else output for output in step.outputs]
        return replace(step, outputs=[*outputs, *bookkeeping, _history(table, kept)])


def _with_optional_cells(step: Step) -> Step:
    assert isinstance(step.subject, Table)
    cells = {column.raw_name for column in step.subject.file_columns} if step.subject.deleted else ()

    def relaxed(output: Output) -> Output:
        return replace(output, fields=[replace(f, optional=True) if f.name in cells else f for f in output.fields])

    return replace(step, outputs=[relaxed(output) if output.as_delivered else output for output in step.outputs])


def _history(table: Table, kept: Output) -> Output:
    """A batch stores what each of its versions did. Their values are in its kept table, under that one's contract."""
    stored = [*_ROW, Field("_outcome", "VARCHAR", nullable=False, values=MERGED)]
    time = table.column(table.version).sql_type if table.version else "DATE"
    shown = [
        *(replace(field, nullable=True) for field in kept.fields),
        Field("_change", "VARCHAR", nullable=False, about="insert, update or delete."),
        Field("_valid_from", time, nullable=False, about="Its version, or else its batch's as-of date."),
        Field("_valid_to", time, about="That of the next version. Empty in the latest."),
        Field("_version", "BIGINT", nullable=False, about="Its place among the record's versions, from 1."),
    ]
    about = f"Every version of each record of {table.name}."
    return Output(f"history.{table.name}", "history", stored, about=about, shown_as=shown)


def plan_of(source: Source, mode: Mode) -> Plan:
    return MergePlan(source, mode) if MODES[mode].merges else Plan(source, mode)


def fullest_plan(source: Source) -> Plan:
    """Returns the plan with the most tables, among the modes in which the source can run."""
    modes: list[Mode] = ["merge", "periods"]
    for mode in modes:
        with suppress(DeclarationError):
            return MergePlan(source, mode)
    return Plan(source, "append")
