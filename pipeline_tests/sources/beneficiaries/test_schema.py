import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import DeclarationError
from pipeline.sources.beneficiaries.compile import individuals
from pipeline.sources.beneficiaries.schema import parse_schema
from pipeline_tests.sources.beneficiaries.office import BORN, HEADER, Office

EMAIL = {"type": "string", "validationCalculation": {"name": "EmailValidationStrategy"}}


# A field, values that it takes, values that it refuses, and by which rule.
KEYWORDS = [
    (EMAIL, ["a.b+c@example.org"], ["a@b", "a b@example.org", "a@@example.org"], "email"),
    ({"format": "email"}, ["å@example.org"], ["example.org"], "email"),
    ({"pattern": "^\\u0041\\d$"}, ["A1"], ["A12", "a1"], "pattern"),
    ({"pattern": "^(a+)+$"}, ["aa"], ["a" * 5000 + "!"], "pattern"),
    ({"enum": ["Female", "Male"]}, ["female", "Male"], ["F"], "invalid_value"),
    ({"type": "integer", "enum": [1, 2]}, ["1", "2.0"], ["3"], "range"),
    ({"type": "integer"}, ["3"], ["3.5", "three"], "invalid_value"),
    ({"type": ["number", "null"], "minimum": 0, "maximum": 1.5}, ["0", "1.5"], ["-0.1", "1.6"], "range"),
    ({"minLength": 2, "maxLength": 3}, ["ab", "åäö"], ["a", "abcd"], "length"),
    ({"type": "boolean"}, ["TRUE", "no"], ["perhaps"], "invalid_value"),
    ({"format": "date"}, ["2020-02-29"], ["2021-02-29"], "invalid_value"),
    (
        {"format": "date", "minimumAge": 18, "maximumAge": 60},
        ["2008-07-01", "1965-07-02"],
        ["2008-07-02", "1965-07-01"],
        "age",
    ),
    ({"type": "string"}, ["0012"], ["9.07811E+13"], "invalid_value"),
]


def test_keywords(tmp_path):
    """Each row has a value for one field at most, and the last row for none."""
    fields = {f"x{at}": field for at, (field, *_) in enumerate(KEYWORDS)}
    cases = [
        (name, value, rule if value in bad else None)
        for name, (_, good, bad, rule) in zip(fields, KEYWORDS, strict=True)
        for value in [*good, *bad]
    ]
    rows = [[value if each == name else None for each in fields] for name, value, _ in cases]
    office = Office(tmp_path, {"properties": fields})
    office.upload("a.csv", *(["Ann", "Tester", BORN, *row] for row in [*rows, [None] * len(fields)]),
                  header=[*HEADER[:3], *map(str.upper, fields)])  # fmt: skip
    assert office.findings("a") == [(row, rule, "quarantine") for row, (*_, rule) in enumerate(cases, 2) if rule]


def test_an_openimis_schema_works_as_stored_and_every_problem_of_a_row_is_reported(tmp_path):
    schema = {
        "$id": "https://example.com/beneficiares.schema.json",
        "$schema": "http://json-schema.org/draft-04/schema#",
        "title": "Programme",
        "type": "object",
        "properties": {"email": EMAIL | {"description": "Contact"}, "able_bodied": {"type": "boolean"}},
    }
    office = Office(tmp_path, json.dumps(schema))
    outcome = office.upload("a.csv", ["", "Tester", "2999-01-01", "x"], header=[*HEADER[:3], "E-mail"])
    assert [rule for _, rule, _ in office.findings("a")] == ["email", "future_birth", "missing_value"]
    assert "No exact de-duplication was possible: no field is declared unique." in outcome["notes"]


def test_uniqueness_over_several_fields_and_the_order_of_day_and_month(tmp_path):
    office = Office(tmp_path, {"uniqueTogether": [["first_name", "dob"]], "dateOrder": "mdy"})
    rows = [("Ann", "01/02/1975"), ("ANN", "1975-01-02"), ("Ann", "1975-02-01")]
    office.upload("a.csv", *([name, "Tester", born] for name, born in rows), header=HEADER[:3])
    assert office.findings("a") == [(2, "duplicate", "quarantine"), (3, "duplicate", "quarantine")]


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"properties": {"x": {"validationCalculation": {"name": "Luhn"}}}}, "'Luhn' is not supported"),
        ({"properties": {"x": {"multipleOf": 2}}}, "'multipleOf' is not supported"),
        ({"oneOf": []}, "'oneOf' is not supported"),
        ({"additionalProperties": False}, "'additionalProperties' is not supported"),
        ({"properties": {"x": {"uniquness": True}}}, "did you mean 'uniqueness'"),
        ({"properties": {"x": {"unique": True}}}, "did you mean 'uniqueness'"),
        ({"properties": {"x": {"format": "uri"}}}, "'uri' is not supported"),
        ({"properties": {"x": {"pattern": "(?=a)"}}}, "pattern of x"),
        ({"properties": {"x": {"minimum": 1}}}, "not a number"),
        ({"properties": {"x": {"title": "Y"}, "y": {}}}, "could mean x or y"),
        ({"required": ["nationalid"], "properties": {"national_id": {}}}, "did you mean 'national_id'"),
    ],
)
def test_a_schema_that_cannot_be_honoured_is_refused_by_name(schema, words):
    with pytest.raises(DeclarationError, match=words):
        individuals("p", parse_schema(json.dumps(schema).encode()))


WORDS = st.sampled_from(
    ["type", "enum", "pattern", "minimum", "title", "aliases", "required", "format", "dob", "uniqueness"]
)
LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.sampled_from(["date", "integer"])
)
VALUES = LEAVES | st.lists(LEAVES | WORDS, max_size=2)


@given(
    st.dictionaries(WORDS | st.text(max_size=3), st.dictionaries(WORDS, VALUES, max_size=2), max_size=2),
    st.dictionaries(WORDS, VALUES, max_size=1),
)
def test_any_schema_gives_a_table_or_a_clear_error(properties, rest):
    try:
        table = individuals("p", parse_schema(json.dumps({"properties": properties} | rest).encode()))
    except DeclarationError as error:
        assert str(error).endswith((".", "?"))
    else:
        assert table.column("dob").sql_type == "DATE"
