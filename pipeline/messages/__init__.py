"""The catalogue of sentences, by code. Records hold a code and its figures, and are put into words here."""

import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Any

MOST_NAMED = 8


@cache
def catalogue() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("en.toml").read_text(encoding="utf-8"))


def text(section: str, code: str, part: str = "", figures: Mapping[str, Any] | None = None) -> str:
    """Empty if the entry has no such part."""
    entry = catalogue()[section][code]
    return _Figures().vformat(entry.get(part, "") if part else entry, (), figures or {})


def percent(part: float, whole: float = 1) -> str:
    share = 100 * part / whole if whole else 0
    return text("item", "tiny_share") if 0 < share < 0.01 else f"{round(share, 2):g}%"


def some(names: Sequence[str], separator: str = ", ") -> str:
    named = separator.join(names[:MOST_NAMED])
    more = len(names) - MOST_NAMED
    return text("item", "and_more", figures={"named": named, "more": more}) if more > 0 else named


def first_of(sentences: Sequence[str], most: int) -> list[str]:
    distinct = list(dict.fromkeys(filter(None, sentences)))
    more = len(distinct) - most
    return [*distinct[:most], text("item", "more_of_a_kind", figures={"more": more})] if more > 0 else distinct


def joined(sentences: Sequence[str], most: int = 20) -> str:
    return " ".join(first_of([each if each[-1] in ".?" else f"{each}." for each in sentences if each], most))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else f'{noun}s'}"


class _Figures(Formatter):
    """The head of en.toml explains the formats."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if "|" in format_spec:
            one, many = format_spec.removeprefix("?").split("|")
            word = one if (len(value) if isinstance(value, list) else value) == 1 else many
            return word if format_spec.startswith("?") else f"{value:,} {word}"
        if format_spec == "%":
            return percent(value)
        if format_spec.startswith("#"):
            return str(catalogue()[format_spec[1:]].get(value, ""))
        if format_spec.startswith("@"):
            return some([text("item", format_spec[1:], figures=each) for each in value], "; ")
        if isinstance(value, list):
            return some(list(map(str, value)), format_spec or ", ")
        return f"{value:,}" if type(value) is int else format(value, format_spec)
