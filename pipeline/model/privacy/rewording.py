"""Replaces words wherever they stand in a record."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

Value = TypeVar("Value")
_NAMING = {"file", "files", "sheet", "other_file", "other_sheet", "hidden_names", "public_names", "path"}
_NAMING |= {"_file", "_sheet", "problem", "notes", "why", "figures", "sentence"}
_WORD = re.compile(r"[^\W_]+")


def reworded(value: Value, change: Callable[[str], str], *, keys: bool = True) -> Value:
    """Rewords each text in a record, however deep in lists and dicts."""
    new: Any = value
    if type(new) is str:
        new = change(new)
    elif isinstance(value, dict):
        new = {reworded(key, change) if keys else key: reworded(each, change, keys=keys) for key, each in value.items()}
    elif type(value) in (list, tuple):
        new = cast(Any, type(value))(reworded(each, change, keys=keys) for each in cast(Any, value))
    return cast(Value, new)


def renamed(record: Value, names: Mapping[str, str]) -> Value:
    """Replaces names only where a record can name a file or sheet. Elsewhere, the same word may be somebody's value."""
    change = replacing_words(names, any_case=False)

    def of(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: reworded(each, change) if key in _NAMING else of(each) for key, each in value.items()}
        return list(map(of, value)) if type(value) is list else value

    return cast(Value, of(record)) if names else record


def replacing_words(new: Mapping[str, str], *, any_case: bool = True) -> Callable[[str], str]:
    """Replaces each word where no letter or digit touches it. Thousands of words take no longer than a few."""
    fold = str.lower if any_case else str
    words, places = {fold(old): text for old, text in new.items()}, defaultdict[str, set[tuple[int, int]]](set)
    for old in new:
        if first := _WORD.search(old):
            places[fold(first[0])].add((-len(old), first.start()))

    def change(text: str) -> str:
        pieces, done = [], 0
        for word in _WORD.finditer(text) if places else ():
            for length, lead in sorted(places.get(fold(word[0]), ())):
                end = (start := word.start() - lead) - length
                if start >= done and fold(text[start:end]) in words and not _WORD.match(text[end : end + 1]):
                    pieces += [text[done:start], words[fold(text[start:end])]]
                    done = end
                    break
        return "".join([*pieces, text[done:]])

    return change
