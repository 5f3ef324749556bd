"""A dictionary's field, in the terms that both kinds of dictionary share."""

import html
import re
from dataclasses import dataclass, field

from pipeline.model.columns.types import Column, Text

LONGEST_LABEL = 100


@dataclass
class Question:
    name: str
    label: str = ""
    kind: type[Column] = Text
    headers: list[str] = field(default_factory=list)
    """What an export may call it, the likeliest first."""
    choices: dict[str, str] = field(default_factory=dict)
    """Labels by code."""
    option_headers: dict[str, list[str]] | None = None
    """Where several choices can be ticked: by code, what an export may call that choice's own column."""
    identifying: bool = False
    required: str = ""
    """An expression, as are the next two."""
    constraint: str = ""
    relevant: list[str] = field(default_factory=list)
    when_broken: str = "breaks its constraint"
    form: str = ""
    options_of_column: dict[str, object] = field(default_factory=dict)

    column: Column | None = None
    options: dict[str, Column] = field(default_factory=dict)
    """Both are filled in once it is found in a sample."""

    @property
    def is_delivered(self) -> bool:
        return bool(self.column or self.options)

    @property
    def values(self) -> dict[str, str]:
        """What is published for each code: its label, unless the labels cannot be told apart."""
        labels = [label.lower() for label in self.choices.values()]
        return self.choices if all(labels) and len(set(labels)) == len(labels) else {c: c for c in self.choices}


def plain(label: object) -> str:
    """Returns a label on one line and without markup. Of several languages, it takes the first."""
    text = next(iter(label.values()), "") if isinstance(label, dict) else label or ""
    return " ".join(html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", " ", str(text))).split())[:LONGEST_LABEL]
