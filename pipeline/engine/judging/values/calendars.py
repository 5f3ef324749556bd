"""When each month of another calendar starts, from ICU and, for the Nepali one, which ICU lacks, nepali-datetime."""

from collections.abc import Mapping
from datetime import date
from functools import cache
from importlib import import_module

import duckdb

from pipeline.errors import DeliveryError, Remedy
from pipeline.sqltext import literal

_IN_ICU = {"thai": "buddhist", "ethiopian": "ethiopic"}
_EPOCH = date(1970, 1, 1)
Starts = Mapping[tuple[int, int], int]
"""The start of each month is counted in days from 1970, by year and month."""


def in_gregorian(calendar: str, text: str, month_first: str) -> str:
    """Returns SQL for the text, with its date converted."""
    return f"hp_gregorian({text}, {month_first}, {_table_of(calendar)})"


@cache
def _table_of(calendar: str) -> str:
    """A month that a year lacks starts with the next, and so has no days."""
    starts = _from_icu(_IN_ICU[calendar]) if calendar in _IN_ICU else _nepali()
    years = sorted(year for year, month in starts if month == 1)
    days = [starts.get((year, month), starts[year + 1, 1]) for year in years[:-1] for month in range(1, 14)]
    return f"{literal(str([*days, starts[years[-1], 1]]))}::INTEGER[], {years[0]}"


def _from_icu(calendar: str) -> Starts:
    with duckdb.connect() as db:
        db.execute(f"SET TimeZone = 'UTC'; SET Calendar = {literal(calendar)}")
        query = """SELECT year(t), month(t), n
                   FROM (SELECT n, to_timestamp(n * 86400) AS t FROM range(-26000, 48000) r(n)) WHERE day(t) = 1"""
        return {(year, month): days for year, month, days in db.execute(query).fetchall()}


def _nepali() -> Starts:
    try:
        library = import_module("nepali_datetime")
    except ImportError:
        raise DeliveryError("The dates are of the Nepali calendar", Remedy("install", value="calendars")) from None
    months = ((year, month) for year in range(library.MINYEAR, library.MAXYEAR + 1) for month in range(1, 13))
    return {each: (library.date(*each, 1).to_datetime_date() - _EPOCH).days for each in months}
