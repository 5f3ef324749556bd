"""Weeks from any day, reports that share no day, and versions that would order wrongly."""

from datetime import date, timedelta

import duckdb
import pytest

from pipeline import Code, Date, Integer, Source, Table, Text, Timestamp
from pipeline.engine.database import connect_in_memory
from pipeline.errors import DeclarationError
from pipeline.model.columns.periods import first_day, spelt
from pipeline.model.declaration.source import Indicators
from pipeline.model.settings.sinks import Dhis2Settings
from pipeline.sinks.dhis2.values import ended_among, figures_of
from pipeline_tests.kit import ledger

pytestmark = pytest.mark.usefixtures("tables_only")


def placed(column, type, values):
    rows = f"SELECT {first_day(column, type)} AS start FROM (SELECT unnest(?) AS p)"
    return duckdb.execute(f"SELECT start, {spelt('start', repr(type))} FROM ({rows})", [values]).fetchall()


@pytest.mark.parametrize(
    ("text", "saturday"),
    [
        ("2014SunW2", date(2014, 1, 11)),
        ("201440", date(2014, 10, 4)),
        ("201453", date(2015, 1, 3)),
        ("2020-W53", date(2021, 1, 2)),
        ("2022SUNW22", date(2022, 6, 4)),
        ("202303", date(2023, 1, 21)),
        ("2025SunW53", date(2026, 1, 3)),
    ],
)
def test_weeks_end_where_cdcs_calendar_ends_them(text, saturday):
    ((start, spelling),) = placed(Text("p"), "weekly_sunday", [text])
    assert (start + timedelta(6), spelling) == (saturday, f"{text[:4]}SunW{int(text[4:].upper().strip('-SUNW'))}")


@pytest.mark.parametrize(
    ("type", "weekday", "prefix"),
    [("weekly", 0, ""), ("weekly_wednesday", 2, "Wed"), ("weekly_thursday", 3, "Thu"), ("weekly_friday", 4, "Fri"),
     ("weekly_saturday", 5, "Sat"), ("weekly_sunday", 6, "Sun")],
)  # fmt: skip
def test_week_one_is_the_first_with_four_days_in_its_year(type, weekday, prefix):
    """That is DHIS2's rule for each starting day. Here the weeks are counted one by one, through every kind of year."""
    start, year, number, expected = date(1999, 12, 1), 1999, None, {}
    start += timedelta((weekday - start.weekday()) % 7)
    while year < 2030:
        days = [start + timedelta(n) for n in range(7)]
        if sum(day.year > year for day in days) >= 4:
            year, number = year + 1, 0
        if number is not None:
            number += 1
            expected |= dict.fromkeys(days, (start, f"{year}{prefix}W{number}"))
        start += timedelta(7)
    assert placed(Date("p"), type, list(expected)) == list(expected.values())
    assert placed(Text("p"), type, [text for _, text in expected.values()]) == list(expected.values())


@pytest.mark.parametrize(
    ("type", "texts"),
    [
        ("weekly", ["2025W53", "202553", "2024SunW1", "20243", "202400", "2024W0", "2024-03"]),
        ("weekly_sunday", ["2026SunW53", "201553", "2024WedW1", "2024W54"]),
        ("daily", ["20230229", "202403"]),
    ],
)
def test_a_text_that_spells_no_such_period(type, texts):
    assert placed(Text("p"), type, texts) == [(None, None)] * len(texts)


def test_days():
    assert placed(Text("p"), "daily", ["20240229", "2024-02-29"]) == [(date(2024, 2, 29), "20240229")] * 2


def test_dhis2_is_sent_its_own_spelling():
    class Counts:
        query = "SELECT 'Hill' AS facility, unnest(['202403', '2025-W53']) AS week, 1 AS n"

        def columns(self, db):
            return {"facility": "VARCHAR", "week": "VARCHAR", "n": "BIGINT"}

    indicators = Indicators("gold.counts", facility="facility", period="week", period_type="weekly_sunday")
    ids = Dhis2Settings(data_elements={"n": "Cases000001"}, org_units={"Hill": "Hill0000001"})
    with connect_in_memory() as db:
        values = figures_of(db, Counts(), indicators, ids).values
    assert [value["period"] for value in values] == ["2024SunW3", "2025SunW53"]


def test_which_periods_have_ended():
    over, others = {"2025SunW53", "20260103", "202512", "2025Q4", "2025"}, {"2026W1", "20260104", "202601", "2025S1"}
    assert ended_among(over | others, date(2026, 1, 4)) == over


def send(bench, type, first_day, days):
    table = Table("t", sender="place", period="day", period_type=type, columns=[Text("place"), Date("day")])
    rows = "".join(f"Hill,2024-01-{first_day + n:02}\n" for n in range(days))
    source = Source("s", mode="periods", tables=[table])
    return bench.run(source, batch=f"b{first_day}", as_of=date(2024, 2, 1), t=f"place,day\n{rows}")


@pytest.mark.parametrize(
    ("type", "days", "says"),
    [("weekly", 7, "weeks probably start on another day"), ("monthly", 1, "shares no day")],
)
def test_a_report_that_shares_no_day_with_the_one_it_would_replace_is_held(bench, type, days, says):
    send(bench, type, 14, days)
    late = send(bench, type, 7, days)
    assert (late["status"], says in str(late)) == ("held", True)
    assert bench.column("SELECT count(*) FROM s_clean.t") == [days]


def test_a_late_week_from_sunday_loses_no_day(bench):
    assert [send(bench, "weekly_sunday", first, 7)["status"] for first in (14, 7)] == ["published"] * 2
    assert bench.sql("SELECT period, kept, due FROM audit.reporting WHERE kept > 0 ORDER BY 1") == [
        ("2024SunW2", 7, date(2024, 1, 28)),
        ("2024SunW3", 7, date(2024, 2, 4)),
    ]


def test_a_version_that_is_text_is_refused():
    with pytest.raises(DeclarationError, match="would put 10 before 9"):
        Table("t", key=["id"], version="v", columns=[Code("id"), Code("v")])


def test_a_version_from_the_future_makes_no_correction_stale(bench):
    table = Table("t", key=["id"], version="v", deleted="n = 0", columns=[Code("id"), Timestamp("v"), Integer("n")])
    source = Source("s", mode="merge", tables=[table], hold_above=1)
    rows = "id,v,n\nA,2036-07-01,1\nB,2026-07-02T00:10:00,1\nC,2026-07-01T23:00:00-05:00,1\nD,2036-07-01,0\n"
    assert ledger(bench.run(source, t=rows)) == {"t": (4, 2, 2, 0)}
    assert bench.findings() == [
        (2, "future_version", "quarantine"), (3, "future_version", "warn"), (5, "future_version", "quarantine"),
    ]  # fmt: skip
    bench.run(source, batch="b2", as_of=date(2026, 7, 3), t="id,v,n\nA,2026-07-03,2\nD,2026-07-03,2\n")
    assert bench.column("SELECT id FROM s_clean.t WHERE n = 2 ORDER BY id") == ["A", "D"]
