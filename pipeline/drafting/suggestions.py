"""Likely rules. They rest on the sample alone, and so only warn."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

import duckdb
from duckdb import DuckDBPyConnection

from pipeline.drafting.profile import TableProfile, rule_id
from pipeline.drafting.relations import suggest_relations
from pipeline.engine.database import one_row
from pipeline.model.columns.types import Column, Date, Integer, Number, Text
from pipeline.model.columns.wide import named_in
from pipeline.model.rules.declared import Rule, Warn
from pipeline.sqltext import name

NEARLY_ALL = 0.9
MOST = 0.6
ENOUGH_ROWS = 10
FEWEST_VALUES = 4
"""A number with fewer is a flag or a grade."""
MOST_UNUSUAL = 0.02
NO_MEASURE = re.compile(r"id$|(^|_)(seq|rank|line|num)(_|$)")
LOOKS_AHEAD = re.compile("expir|due|next|until|planned|scheduled")
PLACE = re.compile(
    r"(^|_)(facility|clinic|hospital|site|org_?unit|district|distrito|county|state|province|region|area|location|place"
    r"|jurisdiction|country)(_?name)?$"
)


def suggest_rules(db: DuckDBPyConnection, tables: Sequence[TableProfile]) -> None:
    tables = [table for table in tables if not table.is_from_a_dictionary]
    suggest_relations(db, tables)
    for table in tables:
        table.rules += [*_future_dates(db, table), *_date_orders(db, table)]
        table.rules += (rule for column in table.columns for rule in _unusual(db, table, column))
        table.offers += _reporting(db, table)


def _label(prefix: str, *columns: Column) -> str:
    return rule_id(prefix, *(column.name for column in columns))


@cache
def _keywords() -> set[str]:
    with duckdb.connect() as db:
        query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"
        return {word for (word,) in db.execute(query).fetchall()}


def in_sql(column: Column) -> str:
    return (
        name(column.name)
        if column.name in _keywords() or not re.fullmatch(r"[a-z][a-z0-9_]*", column.name)
        else column.name
    )


def _reporting(db: DuckDBPyConnection, table: TableProfile) -> Iterator[str]:
    """A table with a place and a date may be that place's report for a period."""
    shown = [column for column in table.columns if not column.identifying]
    sender = next((c for c in shown if isinstance(c, Text) and PLACE.search(c.name)), None)
    period = next((c for c in shown if isinstance(c, Date) or (isinstance(c, Integer) and c.name == "year")), None)
    if not (sender and period):
        return
    period_type = "monthly" if isinstance(period, Date) else "yearly"
    if isinstance(period, Date):
        days = f"(SELECT DISTINCT {name(period.name)}::DATE AS _day FROM {name(table.name)} WHERE _day IS NOT NULL)"
        count, weekdays = one_row(db, f"SELECT count(*), list(DISTINCT dayname(_day)) FROM {days}")
        if count > 2 and len(weekdays) == 1:  # CDC names a week by its Saturday.
            period_type = "weekly_sunday" if weekdays[0] in ("Saturday", "Sunday") else "weekly"
    yield f'sender="{sender.name}", period="{period.name}", period_type="{period_type}",'
    yield 'With those, give the Source mode="periods", and each report replaces only that sender\'s period.'


def _future_dates(db: DuckDBPyConnection, table: TableProfile) -> Iterator[Rule]:
    """Yields one warning for all the columns whose dates are mostly past."""
    past = []
    for column in (c for c in table.columns if isinstance(c, Date) and not LOOKS_AHEAD.search(c.name)):
        query = f"SELECT avg(({name(column.name)}::DATE <= current_date)::INTEGER) FROM {name(table.name)}"
        past += [column] if (one_row(db, query)[0] or 0) >= MOST else []
    if past:
        days = (in_sql(column) if column.sql_type == "DATE" else f"{in_sql(column)}::DATE" for column in past)
        label, what = ("future_date", "A date") if past[1:] else (_label("future", *past), past[0].name)
        yield Warn(label, " OR ".join(f"{day} > $as_of" for day in days), says=f"{what} is in the future")


def _date_orders(db: DuckDBPyConnection, table: TableProfile) -> Iterator[Rule]:
    """A start and its end stand side by side, so only neighbours are compared, and each date once."""
    neighbours = list(pairwise(column for column in table.columns if isinstance(column, Date)))
    used: set[str] = set()
    for first, second in (*neighbours, *((b, a) for a, b in neighbours)):
        a, b = in_sql(first), in_sql(second)
        later, earlier, same = one_row(
            db, f"SELECT {', '.join(f'count(*) FILTER ({b} {sign} {a})' for sign in '><=')} FROM {name(table.name)}"
        )
        is_a_copy = same >= NEARLY_ALL * (later + earlier + same)
        if used.isdisjoint((a, b)) and not is_a_copy and later >= NEARLY_ALL * (later + earlier):
            used |= {a, b}
            yield Warn(_label("order", first, second), f"{b} < {a}", says=f"{second.name} is before {first.name}")


def _unusual(db: DuckDBPyConnection, table: TableProfile, column: Column) -> Iterator[Rule]:
    if not isinstance(column, Integer | Number) or column.identifying or NO_MEASURE.search(column.name):
        return
    values = f"(SELECT {name(column.name)} AS v FROM {name(table.name)})"
    query = f"SELECT count(v), count(DISTINCT v), quantile_cont(v, 0.1), quantile_cont(v, 0.9) FROM {values}"
    count, distinct, low, high = one_row(db, query)
    if count < ENOUGH_ROWS or distinct < FEWEST_VALUES or high <= low or column.name in named_in(table.wide):
        return
    margin = 2 * (high - low)
    least, most = (
        float(f"{limit:.2g}") for limit in (max(low - margin, 0) if low >= 0 else low - margin, high + margin)
    )
    outside = f"NOT BETWEEN {least:.12g} AND {most:.12g}"
    # With many values outside, the column mixes measures or units, and has no one range.
    (hits,) = one_row(db, f"SELECT count(*) FROM {values} WHERE v {outside}")
    if least <= low and high <= most and hits <= max(1, MOST_UNUSUAL * count):
        says = f"{column.name} is far from its usual range"
        yield Warn(_label("unusual", column), f"{in_sql(column)} {outside}", says=says)
