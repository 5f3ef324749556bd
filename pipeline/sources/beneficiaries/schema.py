"""A programme's JSON Schema, as openIMIS stores it."""

import json
import re
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from pipeline.errors import DeclarationError

# JSON Schema ignores words that it does not know. These it knows, so ignoring them would let bad rows in.
UNSUPPORTED = frozenset(
    """$ref $dynamicRef $recursiveRef allOf anyOf oneOf not if then else const multipleOf exclusiveMinimum
    exclusiveMaximum items prefixItems additionalItems contains minItems maxItems uniqueItems minContains
    maxContains properties required patternProperties additionalProperties unevaluatedProperties unevaluatedItems
    propertyNames minProperties maxProperties dependencies dependentRequired dependentSchemas enum pattern
    minimum maximum minLength maxLength format formatMinimum formatMaximum uniqueness validationCalculation""".split()  # noqa: SIM905
)
WRAPPERS = ("individual_schema", "beneficiary_data_schema", "beneficiaryDataSchema")
Type = Literal["string", "integer", "number", "decimal", "boolean", "date"]


def _without_null(types: object) -> object:
    if isinstance(types, list) and len(rest := [type for type in types if type != "null"]) == 1:
        return rest[0]
    return types


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_constraints(cls, given: Any) -> Any:
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for word in [word for word in given if word not in known] if isinstance(given, dict) else ():
            if word in UNSUPPORTED and (word, given[word]) != ("additionalProperties", True):
                raise ValueError(f"the keyword '{word}' is not supported here")
            if near := get_close_matches(word.replace("_", ""), known - {"title", "description"}, n=1, cutoff=0.74):
                raise ValueError(f"the keyword '{word}' is unknown; did you mean '{near[0]}'?")
        return given


class Strategy(_Part):
    name: Literal[
        "EmailValidationStrategy",
        "PhoneNumberValidationStrategy",
        "NumberInputValidationStrategy",
        "DeduplicationValidationStrategy",
        "DeduplicationIndividualValidationStrategy",
    ]


class _Aged(_Part):
    minimum_age: int | None = Field(default=None, ge=0, le=200)
    maximum_age: int | None = Field(default=None, ge=0, le=200)


class Property(_Aged):
    type: Annotated[Type, BeforeValidator(_without_null)] = "string"
    title: str = ""
    description: str = ""
    aliases: list[str] = []
    uniqueness: bool = False
    validation_calculation: Strategy | None = None
    pattern: str | None = None
    enum: Annotated[list[str | int | float | bool | None], Field(min_length=1)] | None = None
    minimum: int | float | None = None
    maximum: int | float | None = None
    min_length: int | None = Field(default=None, ge=0)
    max_length: int | None = Field(default=None, ge=0)
    format: Literal["date", "email"] | None = None

    @property
    def strategy(self) -> str:
        return (
            self.validation_calculation.name.removesuffix("ValidationStrategy") if self.validation_calculation else ""
        )

    @property
    def is_unique(self) -> bool:
        return self.uniqueness or self.strategy.startswith("Deduplication")


class LookAlikeFields(_Part):
    ids: list[str] | None = None
    address: list[str] | None = None


class Schema(_Aged):
    type: Literal["object"] = "object"
    title: str = ""
    properties: dict[str, Property] = {}
    required: list[str] = []
    unique_together: list[Annotated[list[str], Field(min_length=1)]] = []
    date_order: Literal["dmy", "mdy"] | None = None
    look_alikes: LookAlikeFields = LookAlikeFields()


def parse_schema(content: bytes) -> Schema:
    try:
        return Schema.model_validate(_unwrapped(json.loads(content, object_pairs_hook=_once_each)))
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "literal_error":
            reason = f"{problem['input']!r} is not supported; {reason[0].lower()}{reason[1:]}"
        where = ".".join(map(str, problem["loc"])) or "the top level"
        raise DeclarationError(f"At {where}: {reason}" + ("" if reason.endswith("?") else ".")) from None
    except (ValueError, RecursionError) as error:
        raise DeclarationError(f"It is not valid JSON: {error}.") from None


def _unwrapped(given: object) -> object:
    """openIMIS keeps a schema as JSON text, inside a module's configuration or a benefit plan."""
    if isinstance(given, str):
        return _unwrapped(json.loads(given, object_pairs_hook=_once_each))
    outer = given if isinstance(given, dict) and "properties" not in given else {}
    for word in (word for word in WRAPPERS if word in outer):
        return _unwrapped(outer[word])
    for word, inner in outer.items():
        if re.search(r"""["'](properties|type)\\*["']\s*:""", str(inner)):
            raise DeclarationError(
                f"It has no 'properties' at the top, so what is under '{word}' would not be checked."
            )
    return given


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"'{key}' is given twice")
        found[key] = value
    return found
