"""What a step depends on, as a hash. A step whose fingerprint is already stored is not run again."""

from collections.abc import Mapping
from dataclasses import replace

from pipeline.engine.plan import Plan, Step
from pipeline.engine.steps.derive import code_of, parameters_of
from pipeline.hashing import code_digest, digest
from pipeline.model.columns import Column, Quantity
from pipeline.model.rules import LookAlike
from pipeline.model.settings import Settings
from pipeline.model.tables import Derived, Table
from pipeline.sqltext import parameters_in

# Homes store the hash of a source's recipes, and the nightly run redoes their batches if it differs. So this
# stays as it is in every release, and an upgrade alone redoes nothing that is published.
_RECIPE_FORMAT = "0.1.0"


def engine_code() -> str:
    """Changes with any code that could make a step's tables come out differently."""
    libraries = ("duckdb", "pyarrow", "pandera", "python-calamine", "charset-normalizer", "splink", "babel", "xlrd")
    return code_digest(("engine", "model", "sqltext.py", "store/stack.py", "store/scans.py"), libraries)


def recipe(step: Step, settings: Settings, parameters: Mapping[str, object]) -> str:
    """The part of the declaration and of the settings that this step uses."""
    subject = step.subject
    written = [output.name for output in step.outputs if not output.implied]
    if step.check:
        return digest(_RECIPE_FORMAT, step.check, _used(parameters, step.check.sql.replace("$batch", "")))
    if isinstance(subject, Derived) and subject.function:
        asked = [(name, parameters[name]) for name in parameters_of(subject, parameters)]
        return digest(_RECIPE_FORMAT, subject, code_of(subject.function), asked)
    if isinstance(subject, Derived):
        return digest(_RECIPE_FORMAT, subject, _used(parameters, subject.sql))
    if step.kind == "read":
        headers = [(c.name, c.header, c.aliases, c.optional, c.required) for c in subject.file_columns]
        own = settings.of(subject)
        extras = [(c.name, c.sql, _used(parameters, *c.expressions)) for c in subject.columns if c.in_raw]
        added = _if_set(subject.sheets, own.parts, settings.title_rows, _markings(subject))
        added += _if_set(subject.deleted if settings.load_mode.merges else None)
        return digest(_RECIPE_FORMAT, written, headers, extras, settings.encoding, own.sheet, own.aliases, *added)
    expressions = [sql for rule in subject.rules for sql in rule.expressions] + [
        subject.deleted or "",
        subject.sender or "",
    ]
    used = _used(parameters, *expressions, *(sql for column in subject.columns for sql in column.expressions))
    chosen: list[object] = [settings.date_order, settings.decimal_mark, settings.mode]
    if any(isinstance(rule, LookAlike) for rule in subject.rules):
        chosen.append(settings.look_alikes and settings.look_alike_threshold)
    chosen += _if_set(
        settings.swapped_dates, settings.two_digit_years_from, settings.of(subject).parts, _markings(subject)
    )
    chosen += _if_set(
        subject.version, subject.deleted, subject.merge_by, subject.updates if settings.load_mode.merges else None
    )
    chosen += _if_set(subject.sender, settings.of(subject).senders)
    declared = (subject.columns, subject.keys, subject.identity, subject.rules, subject.stage, subject.measured)
    return digest(_RECIPE_FORMAT, written, declared, used, chosen)


def _if_set(*options: object) -> list[object]:
    """Options that later releases added change the recipe only of those who use them."""
    return [options] if any(option or option is False for option in options) else []


def _markings(table: Table) -> list[object]:
    return [
        (c.name, c.comparator, c.unit) for c in table.columns if isinstance(c, Quantity) and (c.comparator or c.unit)
    ]


def masking(step: Step) -> str:
    """What the step's stored samples depend on. It is no part of the recipe, since it changes no row."""
    columns = step.subject.columns if step.kind in ("judge", "check") else ()
    return digest([(column.safe, column.identifying_where, column.deidentify) for column in columns])


def whole_recipe(plan: Plan, settings: Settings, parameters: Mapping[str, object]) -> str:
    """Changes whenever a new run of an unchanged delivery could end differently."""
    thresholds = [(settings.threshold(table), settings.of(table).file) for table in plan.source.tables]
    return digest(
        [recipe(step, settings, parameters) for step in plan.steps.values()], thresholds, settings.hold_if_shrunk_by
    )


def shape(plan: Plan) -> str:
    """Changes with whatever makes one batch's kept rows unfit to stand beside another's."""

    def essentials(column: Column) -> object:
        return replace(column, header=None, aliases=(), optional=False, identifying=False, about="")

    tables = ((plan.kept_name(t), t.keys, list(map(essentials, t.columns))) for t in plan.source.tables)
    return digest(sorted(map(repr, tables)))


def _used(parameters: Mapping[str, object], *expressions: str) -> list[tuple[str, object]]:
    return [(name, parameters[name]) for name in sorted(set().union(*map(parameters_in, expressions)))]
