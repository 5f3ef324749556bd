"""The day of a timestamp is the day that was written, and not its day in UTC.

Each timestamp has a column with that day beside it. A source's SQL is made to read that where it asks for the day.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeGuard

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

from pipeline.engine.sql_structure.facts import Edit
from pipeline.sqltext import name

Days = Mapping[str, str]
"""This maps each timestamp column to its day column."""
_OF_THE_DAY = {"year", "isoyear", "quarter", "month", "week", "day", "dayofmonth", "dayofweek", "dayofyear"}
_OF_THE_DAY |= {"isodow", "weekday", "weekofyear", "dayname", "monthname", "yearweek", "dow", "doy", "hp_period"}
_ORDERINGS = {exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}


def in_a_row(sql: str, days: Days, dates: Collection[str]) -> list[Edit]:
    """In SQL over one row, a timestamp that was written without a time is also compared by its day."""

    def is_own(node: exp.Expr) -> bool:
        is_a_timestamp = isinstance(node, exp.Column) and not node.table and node.name.lower() in days
        return is_a_timestamp and not node.find_ancestor(exp.Select)

    def edits(parsed: exp.Expr) -> Iterator[Edit]:
        for column in filter(is_own, parsed.find_all(exp.Column)):
            if _asks_for_the_day(column, dates):
                yield (*_span(column), name(days[column.name.lower()]))
        for comparison in parsed.find_all(*_ORDERINGS):
            if is_own(left := comparison.this) and is_own(right := comparison.expression):
                one, other, sign = left.name.lower(), right.name.lower(), _ORDERINGS[type(comparison)]
                by_day = f"{name(days[one])} {sign} {name(days[other])}"
                is_a_day = f"hp_is_a_day({name(one)}, raw.{one}) OR hp_is_a_day({name(other)}, raw.{other})"
                yield _span(left)[0], _span(right)[1], f"if({is_a_day}, {by_day}, {name(one)} {sign} {name(other)})"

    return _edits_to(sql, edits)


def in_a_query(sql: str, known: Mapping[str, Days], dates: Collection[str]) -> list[Edit]:
    def day_of(column: str, alias: str, scope: Scope) -> str | None:
        """Finds the day of a timestamp that comes unchanged from its table, with all of the other columns."""
        for own_alias, (_, source) in scope.selected_sources.items():
            if alias and alias.lower() != own_alias.lower():
                continue
            if isinstance(source, exp.Table):
                found = known.get(f"{source.db}.{source.name}".lower(), {}).get(column)
            else:
                found = day_of(column, "", source) if _is_plain_star(source.expression) else None
            if found:
                return found
        return None

    def edits(parsed: exp.Expr) -> Iterator[Edit]:
        for scope in traverse_scope(parsed):
            groups = scope.expression.args.get("group")
            grouped = (
                {each.name.lower() for each in groups.expressions if isinstance(each, exp.Column)} if groups else ()
            )
            for column in (each for each in scope.find_all(exp.Column) if _asks_for_the_day(each, dates)):
                if column.name.lower() not in grouped and (day := day_of(column.name.lower(), column.table, scope)):
                    yield (*_span(column), name(day))

    return _edits_to(sql, edits)


def _edits_to(sql: str, edits: Callable[[exp.Expr], Iterator[Edit]]) -> list[Edit]:
    try:
        return list(edits(sqlglot.parse_one(sql, read="duckdb")))
    except SqlglotError:  # DuckDB says what is wrong with it.
        return []


def _is_plain_star(query: exp.Expr) -> bool:
    return isinstance(query, exp.Select) and any(
        isinstance(each, exp.Star) and not any(each.args.values()) for each in query.expressions
    )


def _asks_for_the_day(column: exp.Expr, dates: Collection[str]) -> bool:
    """Says whether SQL asks only for the day, as `x::DATE`, `year(x)`, `date_diff('day', y, x)` and `x > $as_of` do."""
    value = column
    while _passes_it_on(user := value.parent):
        value = user
    if isinstance(user, exp.Cast):
        return user.is_type("date")
    if isinstance(user, exp.TimeToStr):
        return not any(f"%{letter}" in user.text("format").replace("%-", "%") for letter in "HIMSfgnpTXczZ")
    if isinstance(user, exp.LT | exp.LTE | exp.GT | exp.GTE | exp.EQ | exp.NEQ | exp.Between | exp.In):
        others = [each for each in user.iter_expressions() if each is not value]
        return all(_is_a_date(each, dates) for each in others)
    if isinstance(user, exp.TimestampTrunc | exp.DateTrunc | exp.DateDiff):
        return _is_days(user.text("unit"))
    if isinstance(user, exp.DateBin | exp.Extract):
        return _is_days(user.this.text("unit") or user.name)
    if isinstance(user, exp.Anonymous) and user.name.lower() in ("date_part", "datepart"):
        return _is_days(user.expressions[0].name)
    is_named_so = isinstance(user, exp.Func) and _is_days(user.sql("duckdb").partition("(")[0])
    return is_named_so or isinstance(user, exp.Date | exp.LastDay)


def _passes_it_on(node: exp.Expr | None) -> TypeGuard[exp.Expr]:
    if isinstance(node, exp.Add | exp.Sub):
        return isinstance(node.expression, exp.Interval) and _is_days(node.expression.text("unit"))
    choosing = exp.Min | exp.Max | exp.Coalesce | exp.Greatest | exp.Least | exp.If | exp.Case
    return isinstance(node, choosing | exp.Paren | exp.Window | exp.TsOrDsToDate)


def _is_days(unit: str) -> bool:
    return unit.lower().removesuffix("s") in _OF_THE_DAY


def _is_a_date(node: exp.Expr, dates: Collection[str]) -> bool:
    if isinstance(node, exp.Add | exp.Sub):
        step = node.expression
        is_whole = _is_days(step.text("unit")) if isinstance(step, exp.Interval) else not isinstance(step, exp.Column)
        return is_whole and _is_a_date(node.this, dates)
    if isinstance(node, exp.Paren):
        return _is_a_date(node.this, dates)
    if isinstance(node, exp.Literal):
        return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", node.name))
    if isinstance(node, exp.Column | exp.Placeholder):
        return node.name.lower() in (dates if isinstance(node, exp.Column) else ["as_of"])
    return isinstance(node, exp.CurrentDate) or (isinstance(node, exp.Cast) and node.is_type("date"))


def _span(column: exp.Expr) -> tuple[int, int]:
    return column.this.meta["start"], column.this.meta["end"] + 1
