"""A programme's schema as the engine's columns and rules."""

import re
from collections.abc import Iterator
from typing import Any

import duckdb

from pipeline import Boolean, Code, Date, Integer, LookAlike, Number, Quarantine, Table, Text, Unique
from pipeline.errors import DeclarationError, suggest
from pipeline.model.columns.types import BELIEVABLE_YEARS, Column
from pipeline.model.names import loose, snake_case
from pipeline.model.rules.declared import Rule
from pipeline.model.rules.merging import Updates
from pipeline.sources.beneficiaries.households import OF_HOUSEHOLDS
from pipeline.sources.beneficiaries.in_words import between, pattern_in_words
from pipeline.sources.beneficiaries.schema import Property, Schema
from pipeline.sqltext import literal, name

ALWAYS = {
    "first_name": ("First name", "Given name"),
    "last_name": ("Last name", "Surname", "Family name"),
    "dob": ("Date of birth", "Birth date"),
}
EMAIL = r"^[\pL\pN!#$%&'*+/=?^_`{|}~-]+(\.[\pL\pN!#$%&'*+/=?^_`{|}~-]+)*@([\pL\pN]([\pL\pN-]*[\pL\pN])?\.)+\pL{2,}$"
ADDRESS_WORDS = ("address", "street", "village", "postcode", "zip", "suburb", "town", "city", "ward", "location")
TYPO: dict[str, Any] = {"cause": "A typing mistake", "fix": "Mend the red cell in flagged.xlsx, and upload that file"}


def individuals(programme: str, schema: Schema) -> Table:
    fields = _fields(schema)

    def known(given: list[str], keyword: str) -> list[str]:
        if unknown := next((word for word in given if snake_case(word) not in fields), None):
            raise DeclarationError(f"{keyword} names '{unknown}', which is no property; {suggest(unknown, fields)}")
        return [snake_case(word) for word in given]

    required = {*ALWAYS, *known(schema.required, "required")}
    columns = [_column(column, field, column in required) for column, field in fields.items()]
    _check_headers(columns)
    unique = [column for column, field in fields.items() if field.is_unique and column not in ALWAYS]
    keys = [[c] for c, field in fields.items() if field.is_unique] + [
        known(k, "uniqueTogether") for k in schema.unique_together
    ]
    ids, address = schema.look_alikes.ids, schema.look_alikes.address
    rules: list[Rule] = [
        Quarantine("future_birth", "dob > $as_of", says="dob is in the future", asks="Not in the future", **TYPO),
        *(rule for column in columns for rule in _rules(column, fields[column.name])),
        *map(_duplicate, dict.fromkeys(map(tuple, keys))),
        LookAlike(
            "look_alike",
            *ALWAYS,
            ids=unique if ids is None else known(ids, "lookAlikes.ids"),
            address=_address_like(fields) if address is None else known(address, "lookAlikes.address"),
            cause="One person listed twice, with a typing mistake or under another id; or twins",
            fix="Compare the two under Reviews; both are in the registry",
        ),
    ]
    # Empty fields are left out, so that adding one to the schema renames nobody.
    parts = ", ".join(f"{literal(column + '=')} || lower({name(column)}::VARCHAR)" for column in sorted(fields))
    record_id = f"left(md5(concat_ws(chr(31), {literal(programme)}, {parts})), 16)"
    headers = {loose(header) for column in columns for header in (column.name, *column.aliases)}
    return Table(
        "individuals",
        about="One row per person inserted. A programme's own fields are columns too.",
        identity=["record_id"],
        # A programme with a field of that name has its own use for the header.
        updates=None if "id" in headers else Updates("ID", [*keys, list(ALWAYS)]),
        columns=[
            *columns,
            *(column for column in OF_HOUSEHOLDS if loose(column.name) not in headers),
            Text("programme", sql=literal(programme)),
            Text("record_id", sql=record_id, about="A hash of the record's values."),
        ],
        rules=rules,
    )


def _fields(schema: Schema) -> dict[str, Property]:
    given: dict[str, Property] = {}
    for word, field in schema.properties.items():
        column = snake_case(word)
        if not column or column in given or column in ("programme", "record_id"):
            raise DeclarationError(f"The property name '{word}' is empty or taken; rename it.")
        given[column] = field
    fields = {column: Property() for column in ALWAYS} | given
    ages = {age: getattr(schema, age) for age in ("minimum_age", "maximum_age") if getattr(schema, age) is not None}
    fields["dob"] = fields["dob"].model_copy(update={"type": "date", **ages})
    claimed = {loose(word) for column, field in fields.items() for word in (column, field.title, *field.aliases)}
    for column, usual in ALWAYS.items():
        free = [header for header in usual if loose(header) not in claimed - {loose(column)}]
        fields[column] = fields[column].model_copy(update={"aliases": [*fields[column].aliases, *free]})
    return fields


def _column(column: str, field: Property, required: bool) -> Column:
    options: dict[str, Any] = {
        "aliases": [header for header in (field.title, *field.aliases) if loose(header)],
        "required": required,
        "optional": not required,
        "about": field.description,
        # Nothing says which of a programme's fields are harmless, so only choices and counts pass for that.
        "identifying": field.is_unique or not (field.enum or field.type == "boolean"),
    }
    if field.type == "date" or field.format == "date":
        # The rule future_birth tells an officer more than a limit on years would.
        return Date(column, years=(BELIEVABLE_YEARS[0], 9999) if column == "dob" else BELIEVABLE_YEARS, **options)
    if field.type != "string":
        kinds: dict[str, type[Column]] = {"integer": Integer, "boolean": Boolean}
        return kinds.get(field.type, Number)(column, **options)
    if field.enum:
        values = [str(value) for value in field.enum if value is not None]
        if not values or len(set(map(str.lower, values))) < len(set(values)):
            raise DeclarationError(f"The enum of {column} is empty, or has values that differ only in letter case.")
        return Text(column, values=values, **options)
    return (Text if column in ALWAYS else Code)(column, **options)


def _check_headers(columns: list[Column]) -> None:
    owners: dict[str, str] = {}
    for column in columns:
        for header in (column.name, *column.aliases):
            if (owner := owners.setdefault(loose(header), column.name)) != column.name:
                raise DeclarationError(f"The header '{header}' could mean {owner} or {column.name}; change one.")


def _rules(column: Column, field: Property) -> Iterator[Rule]:
    value = name(column.name)
    text = value if isinstance(column, Text) else f"raw.{value}"

    def rule(id: str, when: str, says: str, asks: str = "") -> Rule:
        asks = asks or says.removeprefix("is not ")
        return Quarantine(id, when, column=column.name, says=f"{column.name} {says}", asks=asks, **TYPO)

    def require(kind: Any, *keywords: object) -> None:
        if any(keyword is not None for keyword in keywords) and not isinstance(column, kind):
            what = "an age limit, but is not a date" if kind is Date else "a minimum or maximum, but is not a number"
            raise DeclarationError(f"The property {column.name} has {what}.")

    require(Integer | Number, field.minimum, field.maximum)
    require(Date, field.minimum_age, field.maximum_age)
    if field.pattern is not None:
        pattern = _pattern(column.name, field.pattern)
        form = pattern_in_words(field.pattern) or "in the form that the programme asks for"
        yield rule("pattern", f"NOT regexp_matches({text}, {pattern})", f"is not {form}")
    if field.strategy == "PhoneNumber":
        yield rule("phone", f"NOT regexp_full_match({text}, '\\+[0-9]{{3,}}')", "is not a + and then only digits")
    if field.strategy == "NumberInput":
        yield rule("number", f"NOT regexp_full_match({text}, '[+-]?[0-9]+(\\.0+)?')", "is not a whole number")
    if field.strategy == "Email" or field.format == "email":
        yield rule("email", f"NOT regexp_matches({text}, {literal(EMAIL)})", "is not an e-mail address")
    if field.enum and not isinstance(column, Text):
        allowed = [value for value in field.enum if value is not None]
        among = f"list_transform({literal(list(map(str, allowed)))}, lambda v: try_cast(v AS {column.sql_type}))"
        yield rule("range", f"NOT list_contains({among}, {value})", f"is not one of {', '.join(map(str, allowed))}")
    age = f"date_sub('year', {value}, $as_of)"
    for id, measure, low, high, unit, asks in (
        ("range", value, field.minimum, field.maximum, "is {} {}", "{}"),
        ("length", f"length({text})", field.min_length, field.max_length, "has a length {} {}", "{} characters"),
        ("age", age, field.minimum_age, field.maximum_age, "gives an age {} {}", "aged {}"),
    ):
        if low is not None:
            yield rule(id, f"{measure} < {literal(low)}", unit.format("below", low), asks.format(between(low, high)))
        if high is not None:
            yield rule(id, f"{measure} > {literal(high)}", unit.format("above", high), asks.format(between(low, high)))


def _pattern(column: str, pattern: str) -> str:
    """DuckDB's RE2 takes time in proportion to the text, so no pattern can hang a run."""
    translated = literal(re.sub(r"\\(?:u([0-9a-fA-F]{4})|.)", lambda m: rf"\x{{{m[1]}}}" if m[1] else m[0], pattern))
    try:
        with duckdb.connect() as db:
            db.execute(f"SELECT regexp_matches('', {translated})")
    except (duckdb.Error, UnicodeError) as error:
        reason = str(error).splitlines()[0].removeprefix("Invalid Input Error: ")
        raise DeclarationError(
            f"The pattern of {column} cannot be used ({reason}); look-arounds and back-references are not supported."
        ) from None
    return translated


def _duplicate(key: tuple[str, ...]) -> Rule:
    return Unique(
        "duplicate",
        list(key),
        keep="none",
        among="delivered",
        ignore_case=True,
        review=True,
        says=f"Another record has the same {' and '.join(key)}",
        cause="The person is listed twice or is already registered, or an id was mistyped",
        fix="Choose the copy to keep under Reviews, or mend the id and upload flagged.xlsx",
    )


def _address_like(fields: dict[str, Property]) -> list[str]:
    texts = [c for c, field in fields.items() if field.type == "string" and not {"email", "mail"} & set(c.split("_"))]
    return list(dict.fromkeys(column for word in ADDRESS_WORDS for column in texts if word in column.split("_")))
