"""The settings that say how a file or sheet is written."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pipeline.model.columns.types import Calendar
from pipeline.model.declaration.source import DateOrder
from pipeline.model.settings.strict import Strict

SPELLING = ("date_order", "decimal_mark", "swapped_dates", "two_digit_years_from", "calendar")
"""These settings say how dates and numbers are written."""


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("not a known text encoding") from None
    return name


class PartSettings(Strict):
    """Says how a file or sheet is written."""

    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    date_order: DateOrder | None = None
    decimal_mark: Literal[".", ","] | None = None
    swapped_dates: bool | None = None
    calendar: Calendar | None = None
    title_rows: int | None = Field(default=None, ge=0)
