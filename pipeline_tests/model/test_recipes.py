"""Whatever can change a row is in a fingerprint. A field that is added fails here until it has a case or is listed."""

from dataclasses import fields, replace
from datetime import date

import pytest

import pipeline
from pipeline import Check, Derived, Number, Quarantine, Source, Table, Text
from pipeline.engine.plan import Plan
from pipeline.engine.steps.fingerprints import whole_recipe
from pipeline.model.columns.types import Column
from pipeline.model.declaration.recipes import CHANGE_NO_ROW, recipe_of
from pipeline.model.declaration.tables import Relation
from pipeline.model.rules.declared import Rule
from pipeline.model.settings.resolving import Settings, TableSettings, resolve

DECLARATIONS = [
    kind
    for name in pipeline.__all__
    if name[0].isupper() and issubclass(kind := getattr(pipeline, name), Column | Rule | Relation)
]
SOURCE = Source(
    "own",
    tables=[
        Table(
            "t",
            key=["id"],
            period="born",
            columns=[Text("id"), Text("first"), Text("last"), pipeline.Date("born"), Number("kg")],
            rules=[pipeline.LookAlike("alike", "first", "last", "born")],
        )
    ],
    derived=[Derived("d", layer="gold", reads=["clean.t"], sql="SELECT 1 AS n", columns=[Number("n")])],
)
SETTINGS = {
    "encoding": "latin-1",
    "date_order": "mdy",
    "decimal_mark": ",",
    "swapped_dates": False,
    "title_rows": 0,
    "calendar": "thai",
    "due_after_days": 5,
    "two_digit_years_from": 1930,
    "mode": "append",
    "hold_above": 0.5,
    "hold_if_shrunk_by": 1,
    "look_alikes": False,
    "look_alike_threshold": 0.9,
}
OF_A_TABLE = {
    "file": "x",
    "sheet": "x",
    "parts": {"a": {"date_order": "mdy"}},
    "hold_above": 0.5,
    "aliases": {"id": ["x"]},
    "senders": ["x"],
}
SETTINGS_THAT_CHANGE_NO_ROW = {
    *("due_every_days", "alerts", "ui_url", "console_url", "keep_superseded", "schedule", "timezone", "follow"),
    *("built_in_sources", "settle_seconds", "memory_limit", "threads", "sinks", "dhis2", "fetch"),
}


def with_field(declared, name, value):
    """Past the declaration's own checks, which most values would not pass."""
    copy = object.__new__(type(declared))
    vars(copy).update({each.name: getattr(declared, each.name, None) for each in fields(declared)}, **{name: value})
    return copy


@pytest.mark.parametrize("kind", DECLARATIONS)
def test_every_field_is_in_the_recipe_or_is_listed_as_not_mattering(kind):
    listed = set().union(*(names for base, names in CHANGE_NO_ROW.items() if issubclass(kind, base)))
    for name in (each.name for each in fields(kind)):
        one, other = (recipe_of(with_field(object.__new__(kind), name, value)) for value in ("one", "other"))
        assert (one == other) == (name in listed), name


def test_only_real_fields_are_listed():
    assert {kind: names - {each.name for each in fields(kind)} for kind, names in CHANGE_NO_ROW.items()} == {
        kind: set() for kind in CHANGE_NO_ROW
    }


def signature(source=SOURCE, **stored):
    return whole_recipe(Plan(source), resolve(source, {"own": stored}, {}), {"as_of": date(2026, 7, 1)})


def test_every_setting_is_in_the_recipe_or_is_listed_as_not_mattering():
    assert {*SETTINGS, *SETTINGS_THAT_CHANGE_NO_ROW, "tables"} == Settings.model_fields.keys()
    assert OF_A_TABLE.keys() == TableSettings.model_fields.keys()
    changed = [signature(**{name: value}) for name, value in SETTINGS.items()]
    changed += [signature(tables={"t": {name: value}}) for name, value in OF_A_TABLE.items()]
    assert signature() not in changed and signature(threads=1, schedule="0 3 * * *") == signature()


@pytest.mark.parametrize(
    ("change", "matters"),
    [
        ({"sender": "first"}, True),
        ({"sheets": ["*"]}, True),
        ({"version": "kg"}, True),
        ({"optional": True}, True),
        ({"hold_above": 0.9}, True),
        ({"rules": [*SOURCE.tables[0].rules, Quarantine("heavy", "kg > 9")]}, True),
        ({"rules": [*SOURCE.tables[0].rules, Check("none", "FROM clean.t")]}, True),
        ({"rules": [replace(SOURCE.tables[0].rules[0], cause="A twin")]}, False),
        ({"about": "People"}, False),
        ({"key": ("id",)}, False),
    ],
)
def test_a_source_is_run_again_only_for_what_matters(change, matters):
    assert (signature(replace(SOURCE, tables=[replace(SOURCE.tables[0], **change)])) != signature()) == matters
