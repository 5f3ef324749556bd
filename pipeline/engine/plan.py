"""A source's steps, and the tables that each one writes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from pipeline.engine.sql_structure import tables_in
from pipeline.errors import DeclarationError, suggest
from pipeline.model.columns.types import Column, Text
from pipeline.model.declaration.modes import MODES, Mode
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Derived, Relation, Table
from pipeline.model.names import snake_case
from pipeline.model.rules.declared import Check, LookUp, References
from pipeline.store import audit
from pipeline.store.lake.published import Edition

Role = Literal[
    "raw",
    "text",
    "typed",
    "kept",
    "quarantine",
    "excluded",
    "findings",
    "reviews",
    "derived",
    "failing",
    "history",
    "superseded",
    "admitted",
    "waiting",
    "senders",
    "sent_by",
    "periods",
    "held_back",
    "sought",
]


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    nullable: bool = True
    values: Sequence[str] = ()
    optional: bool = False
    about: str = ""


@dataclass(frozen=True)
class Output:
    name: str
    """`layer.table`"""
    role: Role
    fields: Sequence[Field]
    keys: Sequence[Sequence[str]] = ()
    about: str = ""
    implied: bool = False
    """No declared rule asks for it, so it is no asset of its own."""
    shown_as: Sequence[Field] = ()
    """Readers see these columns, where they are worked out from the stored ones."""

    @property
    def layer(self) -> str:
        return self.name.partition(".")[0]

    @property
    def as_delivered(self) -> bool:
        """Such a table also holds whatever further text columns the file had."""
        return self.role in ("raw", "text", "quarantine", "excluded")


@dataclass(frozen=True)
class Step:
    kind: Literal["read", "judge", "derive", "check"]
    name: str
    subject: Table | Derived
    reads: Sequence[str]
    outputs: Sequence[Output]
    check: Check | None = None
    foreign: Sequence[str] = ()
    """The step reads these tables of other sources, each named as `source.layer.table`."""

    @property
    def result(self) -> Output:
        """Returns the table that readers use."""
        return self.output("kept" if self.kind == "judge" else "derived")

    def output(self, role: Role) -> Output:
        return next(output for output in self.outputs if output.role == role)


class Plan:
    def __init__(self, source: Source, mode: Mode = "snapshot") -> None:
        self.source = source
        self.mode, self.load_mode = mode, MODES[mode]
        steps = [self._read(table) for table in source.tables]
        steps += [self._judge(table) for table in source.tables]
        steps += [derived_step(derived) for derived in source.derived]
        self.writer: dict[str, Step] = {}
        for step in steps:
            for output in step.outputs:
                if self.writer.setdefault(output.name, step) is not step:
                    raise DeclarationError(f"Source '{source.name}' declares the table {output.name} twice.")
        owners = [step for step in steps if step.kind != "read"]
        checks = [self._check(step, check) for step in owners for check in step.subject.checks]
        for step in checks:
            if self.writer.setdefault(step.outputs[0].name, step) is not step:
                raise DeclarationError(f"Source '{source.name}' has two checks named {step.outputs[0].name}.")
        self.steps = self._in_order([*steps, *checks])

    def laid_out(self, edition: Edition) -> Edition:
        """Adds to an edition whatever readers must know to read its tables without the declaration."""
        return edition

    def checks_on(self, step: Step) -> list[Step]:
        """Returns the checks of the table that a step makes."""
        return [] if step.kind in ("read", "check") else [s for s in self.of_kind("check") if s.subject is step.subject]

    def needs(self, step: Step) -> list[Step]:
        return list({self.writer[name].name: self.writer[name] for name in step.reads}.values())

    def of_kind(self, kind: str) -> list[Step]:
        return [step for step in self.steps.values() if step.kind == kind]

    def raw_name(self, table: Table) -> str:
        return table.raw_as or f"{self.source.raw_layer}.{table.name}"

    def kept_name(self, table: Table) -> str:
        return table.kept_as or f"{self.source.kept_layer}.{table.name}"

    def _in_order(self, steps: list[Step]) -> dict[str, Step]:
        for step in steps:
            if name := min(set(step.reads) - self.writer.keys(), default=None):
                raise DeclarationError(f"Table '{step.subject.name}' reads '{name}'; {suggest(name, self.writer)}")
        by_name = {step.name: step for step in steps}
        try:
            order = list(TopologicalSorter({s.name: [n.name for n in self.needs(s)] for s in steps}).static_order())
        except CycleError as error:
            raise DeclarationError(f"These steps need each other: {' > '.join(error.args[1])}.") from None
        return {name: by_name[name] for name in order}

    def _check(self, owner: Step, check: Check) -> Step:
        named = tables_in(check.sql) if check.sql else []
        own = [name for name in named if name in self.writer]
        foreign = [name for name in named if name.count(".") == 2 and name.rpartition(".")[0] not in self.writer]
        output = Output(failing_table(owner.subject, check), "failing", (), implied=True)
        reads = list(dict.fromkeys([owner.result.name, *own]))
        return Step("check", check_step(owner.subject, check), owner.subject, reads, [output], check, foreign)

    def _read(self, table: Table) -> Step:
        about = f"Every delivered row of {table.name}, as text."
        raw = Output(self.raw_name(table), "raw", _delivered_fields(table), about=about)
        return Step("read", f"read.{table.name}", table, (), [raw])

    def _judge(self, table: Table) -> Step:
        foreign = [name for name in table.consults if name.count(".") == 2]
        foreign += [rule.to for rule in table.rules if isinstance(rule, References) and rule.is_foreign]
        reads = [self.raw_name(table), *(name for name in table.consults if name not in foreign)]
        for parent in (link.parent for link in self.source.links(table)):
            reads += [self.kept_name(parent), f"findings.{parent.name}", f"quarantine.{parent.name}"]
        reads += dict.fromkeys(self.kept_name(self.source.table(r.to)) for r in table.rules if isinstance(r, LookUp))
        reads = list(dict.fromkeys(reads))
        rules = table.all_rules(self.mode)
        ids = {a: list(dict.fromkeys(r.id for r in rules if r.action == a)) for a in ("quarantine", "exclude")}
        outputs = [
            *_checkpoints(table),
            Output(self.kept_name(table), "kept", _kept_fields(table), table.keys, table.about),
            _removed("quarantine", table, ids["quarantine"], "quarantined"),
            Output(f"findings.{table.name}", "findings", _audit_fields(audit.FINDINGS, "row_number", "rule")),
        ]
        excluded = _removed("excluded", table, ids["exclude"], "excluded as not being data")
        outputs.append(replace(excluded, implied=set(ids["exclude"]) <= self.load_mode.rare_exclusions))
        if any(rule.opens_reviews for rule in rules):
            fields = _audit_fields(audit.REVIEWS, "review_id", "status")
            outputs.append(Output(f"reviews.{table.name}", "reviews", fields))
        if table.sender:
            outputs.append(Output(f"senders.{table.name}", "senders", (), implied=True))
        if table.sender or table.period:
            outputs.append(Output(f"sent_by.{table.name}", "sent_by", (), implied=True))
        if table.period:
            outputs.append(Output(f"periods.{table.name}", "periods", (), implied=True))
        if self.source.headlines or self.source.indicators:
            outputs.append(Output(f"held_back.{table.name}", "held_back", (), implied=True))
        outputs += [Output(f"{role}.{table.name}", role, (), implied=True) for role in self.load_mode.bookkeeping]
        return Step("judge", f"judge.{table.name}", table, reads, outputs, foreign=list(dict.fromkeys(foreign)))


def derived_step(derived: Derived) -> Step:
    fields = [_field(column) for column in derived.columns]
    output = Output(f"{derived.layer}.{derived.name}", "derived", fields, derived.keys, derived.about)
    own, foreign = ([name for name in derived.reads if (name.count(".") > 1) == other] for other in (False, True))
    return Step("derive", f"derive.{output.name}", derived, own, [output], foreign=foreign)


def failing_table(subject: Relation, check: Check) -> str:
    return f"failing.{subject.name}_{snake_case(check.id)}"


def check_step(subject: Relation, check: Check) -> str:
    return f"check.{failing_table(subject, check)}"


_ORIGIN = [
    Field("_batch", "VARCHAR", nullable=False, about="The batch that delivered the row."),
    Field("_file", "VARCHAR", nullable=False, about="The file that it came from."),
    Field("_row", "BIGINT", nullable=False, about="Its row number when that file is opened in a spreadsheet."),
]
_SHEET = Field("_sheet", "VARCHAR", optional=True, about="Its sheet, if that file is a workbook.")


def _field(column: Column) -> Field:
    values = sorted(set(column.spellings.values())) if isinstance(column, Text) else []
    return Field(column.name, column.sql_type, not column.required, values, about=column.about)


def _kept_fields(table: Table) -> list[Field]:
    fields = [_field(column) for column in table.columns if column.publish]
    for name in table.corrected_columns:
        fields.append(Field(f"{name}_original", "VARCHAR", about=f"{name} as delivered, where it was corrected."))
    if table.corrected_columns:
        fields.append(Field("_corrected_by", "VARCHAR", about="The rules that corrected the row, if any."))
    if table.period:
        fields.append(Field("_sender", "VARCHAR", about="Who sent the row, in capitals."))
        fields.append(Field("_period", "VARCHAR", about="The period that it reports on, as DHIS2 spells it."))
    return [*fields, *_ORIGIN, _SHEET]


def _delivered_fields(table: Table) -> list[Field]:
    texts = {c.raw_name: Field(c.raw_name, "VARCHAR", optional=bool(c.optional)) for c in table.file_columns}
    texts |= {
        column.name: Field(column.name, "VARCHAR", about=column.about) for column in table.columns if column.in_raw
    }
    return [
        *texts.values(),
        *_ORIGIN,
        Field("_loaded_at", "TIMESTAMP", nullable=False),
        Field("_line", "VARCHAR", about="The whole line, where it could not be split into columns."),
        _SHEET,
    ]


def _checkpoints(table: Table) -> Iterator[Output]:
    if table.text_as:
        keys = [Field(name, "VARCHAR") for name in computed_keys(table)]
        about = f"The rows of {table.name} that are not excluded, still as text."
        yield Output(table.text_as, "text", [*_delivered_fields(table), *keys], about=about)
    if table.typed_as:
        fields = [replace(field, nullable=True) for field in _kept_fields(table)]
        yield Output(table.typed_as, "typed", fields, about=f"The rows of {table.name} that are not excluded, typed.")


def computed_keys(table: Table) -> list[str]:
    return [c.name for c in table.columns if c.name in table.key and c.sql and not c.in_raw]


def _removed(role: Literal["quarantine", "excluded"], table: Table, rules: list[str], what: str) -> Output:
    fields = [
        *_delivered_fields(table),
        Field("_rule", "VARCHAR", nullable=False, values=rules, about="The first rule that removed the row."),
        Field("_reason", "VARCHAR", nullable=False),
        Field("_amended", "VARCHAR", about="The values that people corrected, as JSON."),
        Field("_stage", "VARCHAR", nullable=False),
        Field("_run_id", "VARCHAR", nullable=False),
        Field(removed_at(role), "TIMESTAMP", nullable=False),
    ]
    return Output(f"{role}.{table.name}", role, fields, about=f"Rows of {table.name} {what}: as they arrived, and why.")


def removed_at(role: str) -> str:
    return "_quarantined_at" if role == "quarantine" else "_excluded_at"


def _audit_fields(columns: Mapping[str, str], *required: str) -> list[Field]:
    return [Field(name, type, nullable=name not in required) for name, type in columns.items()]
