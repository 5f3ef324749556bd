"""A reason that a batch may not be published."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

Loss = Literal["shrunk", "dropped", "restated", "group", "sender", "column", "others"]
"""What the gate holds a batch for: readers would lose too much, or rows that its uploader may not touch."""
LOSSES: tuple[Loss, ...] = get_args(Loss)
HoldKind = Literal["threshold", "test", "part", "unreplaced", "contract", "ledger", "unbalanced"] | Loss


@dataclass(frozen=True)
class Hold:
    kind: HoldKind
    table: str
    sentence: str
    rule: str | None = None

    @property
    def acceptable(self) -> bool:
        """Whether a person may publish the batch all the same."""
        return self.kind not in ("contract", "ledger", "unbalanced")

    @property
    def topic(self) -> str:
        return f"{self.kind} {self.table}"


def hold_from_sentence(stored: str) -> Hold:
    """Homes written by 0.1 hold the sentence alone. These patterns are those sentences, and never change."""
    if shrunk := re.match(r"The snapshot of (\w+) keeps ", stored):
        return Hold("shrunk", shrunk[1], stored)
    if over := re.match(r"[\d,]+ of [\d,]+ rows of (\w+) are quarantined ", stored):
        return Hold("threshold", over[1], stored)
    return Hold("test", "", stored)


StoredHold = Annotated[Hold, BeforeValidator(lambda hold: hold_from_sentence(hold) if isinstance(hold, str) else hold)]
