"""What openIMIS's own configuration and uploads look like."""

import json

import pytest

from pipeline.errors import DeclarationError
from pipeline.sources.beneficiaries.schema import parse_schema
from pipeline_tests.sources.beneficiaries.office import HEADER, Office, person


def test_households_are_published_and_checked_across_uploads(tmp_path):
    def upload(name, *members):
        header = [*HEADER, "group_code", "recipient_info", "individual_role", "location_name", "location_code"]
        rows = ([*person(f"{name}{n}", f"{name}{n}"), *member, "Hill", "007"] for n, member in enumerate(members))
        outcome = office.upload(f"{name}.csv", *rows, header=header)
        return {check["check"]: check["failing"] for check in outcome["checks"] if check["failing"]}

    office = Office(tmp_path)
    first = upload(
        "a", (1, 1, "head"), (1, 0, "SON"), (2, 1, "SPOUSE"), (3, 1, "HEAD"), (3, "1.0", "Head"), ("", "", "")
    )
    assert first == {"no_head": 1, "several_heads": 1, "several_primary_recipients": 1}
    assert upload("b", (2, 2, "HEAD"), (1, 0, "HEAD")) == {"several_heads": 2, "several_primary_recipients": 1}
    households = (
        "SELECT group_code, members, heads, primary_recipients, location_code FROM beneficiaries_registry.households"
    )
    assert office.sql(households) == [("1", 3, 2, 1, "007"), ("2", 2, 1, 1, "007"), ("3", 2, 2, 2, "007")]


def test_the_modules_configuration_and_its_strategies(tmp_path):
    strategies = {"phone": "PhoneNumber", "plots": "NumberInput", "card": "Deduplication"}
    fields = {
        name: {"validationCalculation": {"name": f"{each}ValidationStrategy"}} for name, each in strategies.items()
    }
    office = Office(
        tmp_path, {"individual_schema": json.dumps({"properties": fields}), "enable_python_workflows": True}
    )
    cells = [
        ("+265991234567", "-3", "a"),
        ("0991234567", "3", "b"),
        ("+26 5", "2.5", "c"),
        ("", "", "d"),
        ("", "", "d"),
    ]
    rows = ([f"P{n}", "T", "1980-01-01", *each] for n, each in enumerate(cells))
    office.upload("a.csv", *rows, header=[*HEADER[:3], *strategies])
    found = [(row, rule) for row, rule, _ in office.findings("a")]
    assert found == [(3, "phone"), (4, "number"), (4, "phone"), (5, "duplicate"), (6, "duplicate")]


@pytest.mark.parametrize("inner", [{"properties": {}}, '{"properties": {}}', {"type": "string"}])
def test_a_schema_under_any_other_key_is_not_taken_for_an_empty_one(inner):
    with pytest.raises(DeclarationError, match="under 'wrapped' would not be checked"):
        parse_schema(json.dumps({"wrapped": inner}).encode())
