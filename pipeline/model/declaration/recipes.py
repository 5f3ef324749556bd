"""What of a declaration can change a row. Fingerprints hash that, so a step is made anew whenever it could differ."""

from collections.abc import Collection, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from typing import Any, cast

from pipeline.model.columns.types import Column
from pipeline.model.declaration.tables import Derived, Relation, Table
from pipeline.model.rules.declared import PanderaCheck, Rule, TableTest

CHANGE_NO_ROW: dict[type, set[str]] = {
    Column: {"about", "safe", "identifying_where", "deidentify"},
    Rule: {"cause", "fix", "asks", "urgent"},
    TableTest: {"run"},  # Its `version` stands for it.
    PanderaCheck: {"schema"},  # It is hashed apart, with its code.
    Relation: {"about"},
    Table: {"feedback", "origin", "erase_by", "sender_names"},
    Derived: {
        "function",
        "rules",
        "as_json",
        "left_out",
        "explains",
        "partial",
    },  # Its code and checks are hashed apart.
}
"""Every other field is in the recipe, so one that is added counts unless it is listed here."""


def recipe_of(declared: object, without: Collection[str] = ()) -> object:
    """Returns a declaration as plain values.

    A field that has its default is left out, so adding one changes no hash.
    """
    if declared is MISSING or isinstance(declared, str | int | float | None):
        return declared
    if is_dataclass(declared):
        defaults = _defaults_of(cast(Any, type(declared)))
        given = [name for name, default in defaults.items() if getattr(declared, name) is not default]
        recipes = ((name, recipe_of(getattr(declared, name))) for name in sorted(given) if name not in without)
        return [type(declared).__name__, [(name, each) for name, each in recipes if each != recipe_of(defaults[name])]]
    if isinstance(declared, Mapping):
        return [(key, recipe_of(value)) for key, value in declared.items()]
    if isinstance(declared, list | tuple):
        return [recipe_of(each) for each in declared]
    raise TypeError(f"A {type(declared).__name__} has no recipe.")


@cache
def _defaults_of(kind: type) -> dict[str, object]:
    idle = set[str]().union(*(names for base, names in CHANGE_NO_ROW.items() if issubclass(kind, base)))
    return {each.name: default_of(each) for each in fields(kind) if each.name not in idle}


def default_of(field: Field[Any]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()
