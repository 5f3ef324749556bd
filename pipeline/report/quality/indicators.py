"""A source's indicators by facility and period, each with what it would be if the quarantined rows were kept."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import get_args

import duckdb

from pipeline.assessment.labels import masked
from pipeline.batches.history.differences import types_of
from pipeline.batches.view import BatchView
from pipeline.engine.database import Row
from pipeline.errors import StepError
from pipeline.model.columns.periods import PeriodType, first_day, length_of
from pipeline.model.columns.types import Text
from pipeline.report.headlines import differing
from pipeline.report.quality.sections import PERIODS_SHOWN
from pipeline.report.with_quarantined import WithQuarantined
from pipeline.sqltext import literal, name, names
from pipeline.store.lake.published import read_shown
from pipeline.store.tables.scans import Scans

FACILITIES_SHOWN = 100


@dataclass(frozen=True)
class Facility:
    name: str
    figures: dict[str, Row]
    with_quarantined: dict[str, Row]
    """Both by period. This has only the figures that would be different."""


@dataclass(frozen=True)
class IndicatorTables:
    figures: list[str]
    periods: list[str]
    facilities: list[Facility]
    in_all: int
    table: str
    shares: Sequence[str]
    unended: dict[str, list[str]]
    """By figure, the periods whose cohort cannot have ended."""


def indicators_of(view: BatchView, senders: Sequence[str]) -> IndicatorTables | None:
    declared, scans = (
        view.source.indicators,
        Scans(view.home, view.source.name, read_shown(view.home, view.source.name)),
    )
    if not declared or declared.table not in scans.roles:
        return None
    types, traits = types_of(view.db, scans[declared.table]), view.traits.of(declared.table)
    place = [column for column in (declared.facility, declared.org_unit) if column]
    numbers = (c for c, type in types.items() if type in ("BIGINT", "DOUBLE") and c not in (*place, declared.period))
    figures = [c for c in numbers if c in traits and not (traits[c].identifying or traits[c].may_be_an_id)]
    if not figures or not {*place, declared.period} <= types.keys() or traits[declared.period].identifying:
        return None
    period, facility = name(declared.period), name(declared.facility)
    if types[declared.period] in ("DATE", "TIMESTAMP"):
        period = f"hp_period({period}, {literal(declared.period_type)})"
    # A figure is a sender's own only where the facility is that sender.
    own = f"{facility}::VARCHAR IN {literal(list(senders))}" if senders else "true"
    sql = f"""FROM (SELECT {names([*place, *figures])}, {period}::VARCHAR AS _period FROM {declared.table} WHERE {own})
              WHERE regexp_full_match(_period, '[0-9]{{4}}-?[A-Za-z]{{0,2}}[0-9]{{0,2}}') ORDER BY ALL"""
    view.show_tables(scans, sql)
    rows, other = view.rows(sql), list[Row]()
    # The source's SQL may not cope with rows that its rules refuse.
    with suppress(duckdb.Error, StepError), WithQuarantined.of([view], scans, scans) as with_quarantined:
        other = with_quarantined.rows(sql) or []
    found: dict[tuple[object, ...], tuple[dict[str, Row], dict[str, Row]]] = {}
    for side, each in enumerate((rows, other)):
        for row in each:
            found.setdefault(tuple(row[c] for c in place), ({}, {}))[side][row["_period"]] = {
                c: row[c] for c in figures
            }
    if not found:
        return None
    periods = sorted({row["_period"] for row in (*rows, *other)}, key=_in_time)[-PERIODS_SHOWN:]
    labels = [{declared.facility: key[0]} for key in list(found)[:FACILITIES_SHOWN]]
    labels = labels if senders else masked(view, scans, f"SELECT {facility} FROM {declared.table}", labels)
    facilities = [
        Facility(
            str(label[declared.facility] or "(no facility)"),
            real,
            {period: differing(real.get(period, {}), row) for period, row in would_be.items()},
        )
        for label, (real, would_be) in zip(labels, found.values(), strict=False)
    ]
    today = date.fromisoformat(max(e.as_of for stack in scans.stacks.values() for e in stack.editions))
    ends = _ends_of(view, periods) if declared.follow_up_days else {}
    unended = {
        figure: [period for period, end in ends.items() if (today - end).days < days]
        for figure, days in declared.follow_up_days.items()
    }
    return IndicatorTables(figures, periods, facilities, len(found), declared.table, declared.shares, unended)


def _ends_of(view: BatchView, periods: Sequence[str]) -> dict[str, date]:
    """The day after each period. Its spelling says how long it is."""
    ends = (f"{first_day(Text('period'), type)} + {length_of(literal(type))}" for type in get_args(PeriodType)[::-1])
    query = f"SELECT period, coalesce({', '.join(ends)})::DATE FROM (SELECT unnest({literal(list(periods))}) AS period)"
    return {period: end for period, end in view.db.execute(query).fetchall() if end}


def _in_time(period: str) -> list[int]:
    """2026W9 is before 2026W10."""
    return [int(period[:4]), *map(int, re.findall(r"\d+", period[4:]))]
