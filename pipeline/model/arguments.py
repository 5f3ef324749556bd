"""Tells whoever declares a source, in a sentence, that an argument is of the wrong kind."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pipeline.errors import DeclarationError

_WORDS = {str: "text", bool: "True or False", int: "a whole number", float: "a number", NoneType: "None"}


def check_arguments(declared: Any, owner: str) -> None:
    for field in fields(declared):
        value = getattr(declared, field.name)
        if value is not field.default and not _fits(value, field.type):
            example = (
                f", as in {field.name}=[{value!r}]"
                if get_origin(field.type) is Sequence and isinstance(value, str)
                else ""
            )
            if isinstance(value, list | tuple) and str in (field.type, *get_args(field.type)):
                example = f", as in {field.name}={', '.join(map(str, value))!r}"
            raise DeclarationError(f"{owner}: {field.name} is {_in_words(field.type)}{example}.")


def _fits(value: object, kind: Any) -> bool:
    if type(value) is kind:
        return True
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is Sequence:
        is_listed = isinstance(value, Sequence | Set) and not isinstance(value, str)
        return is_listed and all(_fits(each, parts[0]) for each in value)  # type: ignore[attr-defined]
    if origin is Mapping:
        return isinstance(value, Mapping) and all(_fits(each, parts[1]) for each in value.values())
    if origin is Callable:
        return callable(value)
    if kind in (bool, float):
        return isinstance(value, int | float)
    return isinstance(value, kind) if kind in _WORDS or is_dataclass(kind) else True


def _in_words(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return ", or ".join(_in_words(part) for part in parts if part is not NoneType)
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin in (Sequence, Mapping):
        return f"a {'list' if origin is Sequence else 'dict'}, in which each value is {_in_words(parts[-1])}"
    return "a function" if origin is Callable else _WORDS.get(kind) or f"a {kind.__name__}"
