"""Something to know about a batch, as a code and its figures. `messages/en.toml` has the words.

To add one, yield a `Problem` and give its code an entry there.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

from pipeline.errors import HealthpipeError, Remedy, with_remedy
from pipeline.messages import text

LOSSES = ("shrunk", "dropped", "restated", "group", "sender", "column", "others")
"""The gate holds a batch for these: readers would lose too much, or rows that its uploader may not touch."""
BREAKAGES = ("contract", "ledger", "unbalanced")
"""Nobody can accept a batch that one of these holds."""
HOLDS = ("threshold", "test", "part", "unreplaced", *LOSSES, *BREAKAGES)


class Severity(IntEnum):
    NOTE = 0
    FINDING = 1
    """A rule fired, as rules do."""
    WARNING = 2
    GRAVE = 3
    """The batch is published, and a table of it is of no use."""
    ERROR = 4
    """Somebody must act."""


class Action(StrEnum):
    ACCEPT = "accept"
    ACCEPT_LOSS = "accept_loss"
    CLOSE_REVIEWS = "close_reviews"
    DROP = "drop"
    UNDO = "undo"
    RESTORE = "restore"
    RERUN = "rerun"
    RENAME = "rename"


@dataclass(frozen=True)
class Problem:
    code: str
    table: str = ""
    figures: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """JSON values. `form` picks one of the code's sentences, and `words` quotes an error or a user's own test."""
    rule: str | None = None
    severity: Severity = Severity.ERROR
    remedy: Remedy | None = None
    actions: tuple[Action, ...] = ()
    """These actions would deal with the problem, and are possible now. The assessment fills them in."""

    @classmethod
    def of_error(cls, code: str, error: HealthpipeError) -> "Problem":
        return cls(code, figures={"words": error.what}, remedy=error.remedy)

    @property
    def sentence(self) -> str:
        return self.said()

    def said(self, *, to_a_steward: bool = False) -> str:
        what = self.figures.get("words") or self._text(self.figures.get("form", "says"))
        return with_remedy(what, self.remedy, to_a_steward=to_a_steward)

    @property
    def cause(self) -> str:
        """Says why the problem usually happens. A declared rule has its own words for that."""
        return self._advice("cause")

    @property
    def fix(self) -> str:
        return self._advice("fix")

    @property
    def holds(self) -> bool:
        return self.code in HOLDS and self.severity is Severity.ERROR

    @property
    def acceptable(self) -> bool:
        """Says whether a person may publish the batch all the same."""
        return self.code not in BREAKAGES

    @property
    def topic(self) -> str:
        return f"{self.code} {self.table}"

    def _advice(self, part: str) -> str:
        return str(self.figures.get(part) or self._text(f"{self.figures.get('form')}_{part}") or self._text(part))

    def _text(self, part: str) -> str:
        return text("problem", self.code, part, {"table": self.table, "rule": self.rule, **self.figures})


def note(code: str, table: str = "", **figures: Any) -> Problem:
    return Problem(code, table, figures, severity=Severity.NOTE)


def warning(code: str, table: str = "", **figures: Any) -> Problem:
    return Problem(code, table, figures, severity=Severity.WARNING)
