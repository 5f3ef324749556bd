import re

import pytest

from pipeline import Derived, Parameter, References, Source, Table, Text, Unique, Warn
from pipeline.engine.plan import Plan
from pipeline.errors import HealthpipeError
from pipeline.model.settings.resolving import resolve
from pipeline.sources.ehr import source as ehr

COLUMNS = [Text("name")]


def source_with(*rules, **more):
    return Source("s", tables=[Table("t", columns=COLUMNS, rules=rules)], **more)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (
            lambda: source_with(Unique("u", ["nmae"])),
            "rule u names column 'nmae', which 't' lacks; did you mean 'name'?",
        ),
        (lambda: source_with(Warn("w", "name = $limit")), "Rule w reads $limit"),
        (lambda: source_with(References("r", "name", to="other")), "Rule r refers to table 'other'"),
        (lambda: source_with(Warn("ledger", "true")), "taken by a built-in check"),
        (lambda: Text("First Name"), "write the file's spelling as header="),
        (lambda: Table("t", columns=COLUMNS, key="name"), "key is a list"),
        (lambda: resolve(source_with(parameters={"mode": Parameter(1)}), {}, {}), "built-in setting"),
        (
            lambda: Plan(source_with(derived=[Derived("d", layer="g", columns=COLUMNS, sql="", reads=["clean.x"])])),
            "Table 'd' reads 'clean.x'",
        ),
    ],
)
def test_a_mistake_is_reported_by_name(declare, message):
    with pytest.raises(HealthpipeError, match=re.escape(message)):
        declare()


def test_set_beats_the_sources_section_which_beats_the_top_level():
    stored = {"hold_above": 0.2, "threads": 1, "ehr": {"hold_above": 0.3, "a1c_min": 2.5, "a1c_max": 15}}
    settings = resolve(ehr, stored, {"a1c_min": "3", "diabetes_codes": "01, 02", "tables.patients.hold_above": "0"})
    assert (settings.threads, settings.a1c_min, settings.a1c_max, settings.diabetes_codes) == (1, 3, 15, ["01", "02"])
    assert [settings.threshold(ehr.table(name)) for name in ("patients", "encounters")] == [0, 0.3]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("a1c_mni", "3", "did you mean 'a1c_min'?"),
        ("a1c_min", "low", "Setting 'a1c_min' cannot be 'low'"),
        ("hold_above", "10", "less than or equal to 1"),
        ("tables.patient.file", "x", "did you mean 'patients'?"),
        ("encoding", "klingon", "not a known text encoding"),
    ],
)
def test_a_wrong_setting_is_refused(key, value, message):
    with pytest.raises(HealthpipeError, match=re.escape(message)):
        resolve(ehr, {}, {key: value})
