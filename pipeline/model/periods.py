"""Reporting periods as SQL. It uses no macro, since `audit.reporting` must open in any DuckDB client."""

from typing import Literal

from pipeline.model.columns import Column, Date
from pipeline.sqltext import literal, name

PeriodType = Literal["weekly", "monthly", "quarterly", "yearly"]
REPORT = ("_sender", "_period")
"""The columns of a kept row that say whose report for which period it is in."""
_UNITS = {"weekly": "week", "monthly": "month", "quarterly": "quarter", "yearly": "year"}
_YEAR = r"(19\d\d|20[0-5]\d)"
_SPELLINGS = {
    "weekly": rf"{_YEAR}[- ]?W0?([1-9]|[1-4]\d|5[0-3])",
    "monthly": rf"{_YEAR}-?(0[1-9]|1[0-2])",
    "quarterly": rf"{_YEAR}[- ]?Q([1-4])",
    "yearly": f"{_YEAR}()",
}


def first_day(column: Column, type: PeriodType) -> str:
    """Of the period that a date lies in, or that a text spells. Empty if it spells none of this length."""
    if isinstance(column, Date):
        return f"date_trunc('{_UNITS[type]}', {name(column.name)})::DATE"
    year, number = (
        f"try_cast(regexp_extract(upper({name(column.name)}::VARCHAR), '^{_SPELLINGS[type]}$', {at}) AS INTEGER)"
        for at in (1, 2)
    )
    monday = f"(date_trunc('week', make_date({year}, 1, 4))::DATE + 7 * ({number} - 1))"
    return {
        "weekly": f"CASE WHEN isoyear({monday}) = {year} THEN {monday} END",
        "monthly": f"make_date({year}, {number}, 1)",
        "quarterly": f"make_date({year}, 3 * {number} - 2, 1)",
        "yearly": f"make_date({year}, 1, 1)",
    }[type]


def spelt(day: str, type: str) -> str:
    """As DHIS2 does, with ISO's weeks. `type` is SQL too."""
    return f"""CASE {type} WHEN 'weekly' THEN isoyear({day}) || 'W' || week({day})
        WHEN 'monthly' THEN strftime({day}, '%Y%m') WHEN 'quarterly' THEN year({day}) || 'Q' || quarter({day})
        WHEN 'yearly' THEN year({day})::VARCHAR ELSE error('a period is weekly, monthly, quarterly or yearly') END"""


def length_of(type: str) -> str:
    lengths = " ".join(f"WHEN {literal(each)} THEN INTERVAL 1 {unit}" for each, unit in _UNITS.items())
    return f"CASE {type} {lengths} END"
