"""Errors written for the user. Their messages never hold an identifying value."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from pipeline.messages import text


class Remedy(NamedTuple):
    """What to do about an error, where a person without a terminal needs other words than an engineer."""

    code: str
    setting: str = ""
    value: str = ""


def with_remedy(what: str, remedy: Remedy | None, *, to_a_steward: bool = False) -> str:
    if not remedy:
        return what
    return f"{what}; {text('remedy', remedy.code, 'steward' if to_a_steward else 'engineer', remedy._asdict())}."


class HealthpipeError(Exception):
    exit_status = 2

    def __init__(self, what: str = "", remedy: Remedy | None = None) -> None:
        """With a remedy, `what` is a clause without a full stop."""
        super().__init__(with_remedy(what, remedy))
        self.what, self.remedy = what, remedy


class UsageError(HealthpipeError):
    """A wrong call: an unknown source, batch or setting."""


class DeliveryError(HealthpipeError):
    """A delivery that cannot be read without guessing."""


class DeclarationError(HealthpipeError):
    """A mistake in a source's declaration."""


class StepError(HealthpipeError):
    """A step that could not finish."""

    exit_status = 1


class Damaged(StepError):
    """A stored record that cannot be read."""


class Held(StepError):
    """A batch that a check keeps from being published."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown name: the nearest known one, or else all of them."""
    choices = sorted(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"choose from {', '.join(choices)}." if choices else "there are none yet."
