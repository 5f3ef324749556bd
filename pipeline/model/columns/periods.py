"""Reporting periods as SQL. It uses no macro, since `audit.reporting` must open in any DuckDB client.

Whichever day a week starts on, it belongs to the year of its fourth day. ISO, DHIS2 and CDC's MMWR all count so.
"""

from typing import Literal

from pipeline.model.columns.types import Column, Date
from pipeline.sqltext import literal, name

PeriodType = Literal[
    "daily",
    "weekly",
    "weekly_wednesday",
    "weekly_thursday",
    "weekly_friday",
    "weekly_saturday",
    "weekly_sunday",
    "monthly",
    "quarterly",
    "yearly",
]
REPORT = ("_sender", "_period")
"""These columns of a kept row say whose report for which period it is in."""
WEEKS = {
    "weekly": (0, ""),
    "weekly_wednesday": (2, "Wed"),
    "weekly_thursday": (3, "Thu"),
    "weekly_friday": (4, "Fri"),
    "weekly_saturday": (5, "Sat"),
    "weekly_sunday": (6, "Sun"),
}
"""Each kind of week starts so many days after Monday, and DHIS2 writes this before its W."""
_UNITS = {"daily": "day", "monthly": "month", "quarterly": "quarter", "yearly": "year"} | dict.fromkeys(WEEKS, "week")
_YEAR = r"(19\d\d|20[0-5]\d)"


def first_day(column: Column, type: PeriodType) -> str:
    """Returns SQL for the start of the period that a date lies in, or that a text spells.

    Null if it spells no such period.
    """
    if not isinstance(column, Date):
        return _first_day_spelt(f"upper({name(column.name)}::VARCHAR)", type)
    if type in WEEKS:
        return _start_of_week(name(column.name), WEEKS[type][0])
    return f"date_trunc('{_UNITS[type]}', {name(column.name)})::DATE"


def _start_of_week(day: str, days_after_monday: int | str) -> str:
    return f"(date_trunc('week', {day}::DATE - {days_after_monday})::DATE + {days_after_monday})"


def _first_day_spelt(text: str, type: PeriodType) -> str:
    def numbers(after_the_year: str) -> list[str]:
        pattern = f"^{_YEAR}{after_the_year}$"
        return [f"try_cast(regexp_extract({text}, '{pattern}', {group}) AS INTEGER)" for group in (1, 2)]

    if type in WEEKS:
        days_after_monday, prefix = WEEKS[type]
        year, week = numbers(rf"(?:[- ]?(?:{prefix.upper()})?W0?)?(\d\d?)")
        start = f"({_start_of_week(f'make_date({year}, 1, 4)', days_after_monday)} + 7 * ({week} - 1))"
        is_whole = f"(contains({text}, 'W') OR length({text}) = 6)"
        return f"CASE WHEN {is_whole} AND year({start} + 3) = {year} THEN {start} END"
    if type == "daily":
        digits = rf"replace(regexp_extract({text}, '^{_YEAR}-?\d\d-?\d\d$'), '-', '')"
        return f"try_strptime({digits}, '%Y%m%d')::DATE"
    if type == "monthly":
        year, month = numbers("-?(0[1-9]|1[0-2])")
        return f"make_date({year}, {month}, 1)"
    if type == "quarterly":
        year, quarter = numbers("[- ]?Q([1-4])")
        return f"make_date({year}, 3 * {quarter} - 2, 1)"
    return f"make_date({numbers('()')[0]}, 1, 1)"


def spelt(day: str, type: str) -> str:
    """Returns SQL for a day's period as DHIS2 spells it. `type` is SQL too."""
    start = f"list_position({literal(list(WEEKS))}, {type})"
    days_after_monday, prefix = (f"{literal(list(each))}[{start}]" for each in zip(*WEEKS.values(), strict=True))
    fourth_day = f"({_start_of_week(day, days_after_monday)} + 3)"
    return f"""CASE WHEN {start} > 0 THEN year({fourth_day}) || {prefix} || 'W' || ((dayofyear({fourth_day}) + 6) // 7)
        WHEN {type} = 'daily' THEN strftime({day}, '%Y%m%d') WHEN {type} = 'monthly' THEN strftime({day}, '%Y%m')
        WHEN {type} = 'quarterly' THEN year({day}) || 'Q' || quarter({day})
        WHEN {type} = 'yearly' THEN year({day})::VARCHAR ELSE error('a period is one of {", ".join(_UNITS)}') END"""


def length_of(type: str) -> str:
    lengths = " ".join(f"WHEN {literal(each)} THEN INTERVAL 1 {unit}" for each, unit in _UNITS.items())
    return f"CASE {type} {lengths} END"
