"""Replaces words wherever they stand in a record."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

Value = TypeVar("Value")


def reworded(value: Value, change: Callable[[str], str]) -> Value:
    """Each text in it, keys included, however deep in lists and dicts."""
    new: Any = value
    if type(new) is str:
        new = change(new)
    elif isinstance(value, dict):
        new = {reworded(key, change): reworded(each, change) for key, each in value.items()}
    elif type(value) in (list, tuple):
        new = cast(Any, type(value))(reworded(each, change) for each in cast(Any, value))
    return cast(Value, new)


def replacing_words(new: Mapping[str, str]) -> Callable[[str], str]:
    """Each where no letter or digit touches it, in any letter case."""
    if not new:
        return lambda text: text
    words = "|".join(map(re.escape, sorted(new, key=len, reverse=True)))
    pattern, lower = re.compile(rf"(?i)(?<![^\W_])(?:{words})(?![^\W_])"), {k.lower(): v for k, v in new.items()}
    return lambda text: pattern.sub(lambda found: lower.get(found[0].lower(), "•••"), text)
