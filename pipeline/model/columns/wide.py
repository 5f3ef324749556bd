"""Headers that hold a value of their own, such as `2019` or `Tested Male`, and whose columns become rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.errors import DeclarationError, suggest
from pipeline.model.columns.types import Column, Date, Quantity, Text

_PLACE = re.compile(r"\{([^{}]*)\}")


def named_in(wide: Mapping[str, str]) -> list[str]:
    """The columns that take their value from a header."""
    return list(dict.fromkeys(name for template in wide.values() for name in _PLACE.findall(template)))


def check_wide(table: str, wide: Mapping[str, str], columns: Sequence[Column]) -> None:
    known = [column.name for column in columns if not column.sql]
    if unknown := next((name for name in (*wide, *named_in(wide)) if name not in known), None):
        raise DeclarationError(f"Table '{table}': wide names the column '{unknown}'; {suggest(unknown, known)}")
    names = sorted(named_in(wide))
    if any(not names or sorted(_PLACE.findall(each)) != names or value in names for value, each in wide.items()):
        raise DeclarationError(
            f"Table '{table}': wide maps each column of figures to its headers, which all name the same other "
            'columns in braces, as in wide={"tested": "Tested {sex}", "positive": "Positive {sex}"}.'
        )


@dataclass(frozen=True)
class Template:
    """Matches the headers of one column of figures."""

    text: str
    columns: Mapping[str, Column]

    def read(self, header: str, *, strictly: bool) -> dict[str, str] | None:
        """Returns, by column, its text in the header.

        Unless `strictly`, that need not be a value, and is then a finding.
        """
        names = _PLACE.findall(self.text)
        is_bare = bool(_PLACE.fullmatch(self.text.strip()))
        found = self._patterns[strictly or is_bare].fullmatch(" ".join(header.split()))
        if not found:
            return None
        texts = zip(names, map(str.strip, found.groups()), strict=True)
        return {name: _month_first(text) if isinstance(self.columns[name], Date) else text for name, text in texts}

    @cached_property
    def _patterns(self) -> dict[bool, re.Pattern[str]]:
        def pattern(strictly: bool) -> str:
            pieces = _PLACE.split(self.text.strip())
            return "".join(
                f"({_form(self.columns[piece]) if strictly else '.+?'})" if at % 2 else _between(piece)
                for at, piece in enumerate(pieces)
            )

        return {strictly: re.compile(pattern(strictly), re.IGNORECASE) for strictly in (True, False)}


def _month_first(text: str) -> str:
    """`2023/Fev` as `Fev 2023`, since a month's name in another language is looked for before its year."""
    return re.sub(r"^(\d{4})\W+([^\W\d]+)\.?$", r"\2 \1", text)


def _between(words: str) -> str:
    return re.sub(r"(\\?[ _])+", "[ _]+", re.escape(words))


def _form(column: Column) -> str:
    if isinstance(column, Text) and column.values:
        return "|".join(map(re.escape, sorted(column.spellings, key=len, reverse=True)))
    if isinstance(column, Date):
        return r".*\d\d.*"
    # With whatever follows the number, so that "2021*" is a finding and not an unknown column.
    return r"-?\d.*?" if isinstance(column, Quantity) else ".+?"
