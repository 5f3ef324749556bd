"""What a step depends on, as a hash. A step whose fingerprint is already stored is not run again.

It covers the file's content, the declaration, the settings that the step reads, the decisions and batches that bear on
it, the fingerprints upstream, the engine's own code, and the libraries that do the work. `--force` changes every
fingerprint, so published files are never rewritten.
"""

from collections.abc import Mapping

from pipeline.engine.plan import Plan, Step
from pipeline.engine.steps.own_code import code_of, parameters_of
from pipeline.hashing import code_digest, digest
from pipeline.model.declaration.recipes import recipe_of
from pipeline.model.declaration.tables import Derived, Table
from pipeline.model.rules.declared import LookAlike, PanderaCheck
from pipeline.model.settings.parts import SPELLING
from pipeline.model.settings.resolving import Settings
from pipeline.sqltext import parameters_in

_ONLY_FOR_JUDGING = ("rules", "key", "also_unique", "identity", "measures", "measure_names", "stage", "consults")
_APPLIED_LATER = ("hold_above",)
"""A threshold changes no step. It is applied to what the steps found."""


def engine_code() -> str:
    """Returns a hash of all the code that could make a step's tables come out differently."""
    libraries = ("duckdb", "pyarrow", "pandera", "python-calamine", "chardet", "splink", "babel", "xlrd")
    queries = ("store/tables", "store/deciding/erasures.py")
    return code_digest(("engine", "model", "sqltext.py", *queries), (*libraries, "sqlglot", "pandas", "numpy"))


def recipe(step: Step, settings: Settings, parameters: Mapping[str, object]) -> str:
    """Returns the part of the declaration and of the settings that this step uses."""
    subject = step.subject
    if isinstance(step.check, PanderaCheck):
        from pipeline.engine.steps.own_pandera import recipe_of_schema  # pandera is slow to import.

        return digest(recipe_of(step.check), recipe_of_schema(step.check))
    if step.check:
        return digest(recipe_of(step.check), _used(parameters, step.check.sql.replace("$batch", "")))
    if isinstance(subject, Derived) and subject.function:
        asked = [(name, parameters[name]) for name in parameters_of(subject, parameters)]
        return digest(recipe_of(subject), code_of(subject.function), asked)
    if isinstance(subject, Derived):
        return digest(recipe_of(subject), _used(parameters, subject.sql))
    written = [output.name for output in step.outputs if not output.implied]
    chosen = settings.model_dump(include={"encoding", "title_rows"}, exclude_none=True)
    chosen |= settings.of(subject).model_dump(exclude=set(_APPLIED_LATER), exclude_defaults=True)
    if step.kind == "read":
        used = _used(parameters, *(sql for column in subject.columns if column.in_raw for sql in column.expressions))
        declared = recipe_of(subject, without=(*_ONLY_FOR_JUDGING, *_APPLIED_LATER))
        return digest(written, declared, used, chosen, settings.load_mode.merges)
    chosen |= settings.model_dump(include=set(SPELLING), exclude_none=True)
    if any(isinstance(rule, LookAlike) for rule in subject.rules):
        chosen["look_alikes"] = settings.look_alikes and settings.look_alike_threshold
    if subject.period:
        chosen["due_after_days"] = settings.due_after_days
    used = _used(parameters, *_expressions(subject))
    return digest(written, recipe_of(subject, without=_APPLIED_LATER), used, chosen, settings.mode)


def masking(step: Step) -> str:
    """Returns what the step's stored samples depend on. It is no part of the recipe, since it changes no row."""
    columns = step.subject.columns if step.kind in ("judge", "check") else ()
    return digest([(column.safe, column.identifying_where, column.deidentify) for column in columns])


def whole_recipe(plan: Plan, settings: Settings, parameters: Mapping[str, object]) -> str:
    """Returns a hash that changes whenever a new run of an unchanged delivery could end differently."""
    recipes = [recipe(step, settings, parameters) for step in plan.steps.values()]
    return digest(recipes, list(map(settings.threshold, plan.source.tables)), settings.hold_if_shrunk_by)


def rules_of(plan: Plan, settings: Settings) -> dict[str, str]:
    """Hashes the declaration and settings for each kind of step. It is alike for all batches that are judged alike."""
    parameters, kinds = settings.parameters | {"as_of": None}, ("judge", "derive", "check")
    return {kind: digest(sorted(recipe(step, settings, parameters) for step in plan.of_kind(kind))) for kind in kinds}


def shape(plan: Plan) -> str:
    """Returns a hash of the declared columns and keys, which batches that are read together must share."""
    aside = ("header", "aliases", "optional", "identifying", "raw_as")
    tables = {plan.kept_name(table): table for table in plan.source.tables}
    return digest([
        (name, recipe_of(table.keys), [recipe_of(column, without=aside) for column in table.columns],
         *([table.period, table.period_type, table.sender and table.sender_sql] if table.period else ()))
        for name, table in sorted(tables.items())
    ])  # fmt: skip


def _expressions(table: Table) -> list[str]:
    of_rules = (sql for rule in table.rules for sql in rule.expressions)
    return [
        *of_rules,
        *(sql for column in table.columns for sql in column.expressions),
        table.deleted or "",
        table.sender or "",
    ]


def _used(parameters: Mapping[str, object], *expressions: str) -> list[tuple[str, object]]:
    return [(name, parameters[name]) for name in sorted(set().union(*map(parameters_in, expressions)))]
