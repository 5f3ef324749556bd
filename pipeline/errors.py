"""Errors written for the user. Their messages never hold an identifying value."""

from collections.abc import Iterable
from difflib import get_close_matches


class HealthpipeError(Exception):
    exit_status = 2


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
