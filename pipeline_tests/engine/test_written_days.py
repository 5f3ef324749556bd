"""The day of a timestamp is the day that was written. The as-of date is 2026-07-01."""

from datetime import date, datetime

import pytest

from pipeline import Correct, Date, Derived, Source, Table, Text, Timestamp, Warn, testing
from pipeline.engine.sql_structure import in_a_query
from pipeline.errors import DeclarationError
from pipeline_tests.kit import AS_OF

VISITS = Table("t", columns=[Timestamp("seen"), Timestamp("left_at")])
EVENING = "2026-07-01T18:30:00-07:00"


def test_a_timestamp_is_in_utc_with_its_written_day_beside_it():
    written = [EVENING, "2026-07-01 06:00 +1000", "1 July 2026 11:30 PM -05", "2026-07-01", "2026-07-01T23:59:59Z"]
    kept = testing.run(Source("own", tables=[VISITS]), t="seen\n" + "\n".join(written)).kept("t")
    assert [row["seen_day"] for row in kept] == [AS_OF] * 5
    assert [row["seen"] for row in kept[:2]] == [datetime(2026, 7, 2, 1, 30), datetime(2026, 6, 30, 20)]


def test_a_century_that_gives_no_believable_year_is_refused():
    with pytest.raises(DeclarationError, match="widen years="):
        Date("born", century=2100)


def test_rules_computed_columns_and_derived_tables_get_that_day():
    table = Table(
        "t",
        columns=[
            Timestamp("seen"),
            Timestamp("left_at", years=(1900, 2099)),
            Text("month", sql="strftime(seen, '%Y-%m-%d')"),
        ],
        rules=[
            Warn("future", "seen > $as_of"),
            Warn("backwards", "left_at < seen"),
            Correct("year", "year(left_at) = 2062", set={"left_at": "left_at - INTERVAL 36 YEAR"}),
        ],
    )
    last = Derived("last", layer="gold", reads=["clean.t"], columns=[Date("day")],
                   sql="SELECT max(left_at)::DATE AS day FROM clean.t")  # fmt: skip
    rows = [
        f"{EVENING},2026-07-01",  # A day covers all of its hours.
        "2026-04-02,2026-04-02T09:00:00+10:00",
        "2025-11-02T01:30:00-07:00,2025-11-02T01:10:00-08:00",  # The clocks went back.
        "2026-04-02,2026-04-01T22:00:00-05:00",
        "2026-04-02T00:00:00Z,2026-04-02T09:00:00+10:00",
        f"2026-07-02T06:00:00+10:00,{EVENING.replace('2026-07-01', '2062-07-05')}",
    ]
    source = Source("own", tables=[table], derived=[last])
    result = testing.run(source, as_of=AS_OF, t="seen,left_at\n" + "\n".join(rows))
    assert [(f.row, f.rule) for f in result.findings] == [
        (5, "backwards"),
        (6, "backwards"),
        (7, "future"),
        (7, "year"),
    ]
    assert (result.kept("t")[0]["month"], result.derived("last")) == ("2026-07-01", [{"day": date(2026, 7, 5)}])


@pytest.mark.parametrize(
    ("sql", "reads_the_day"),
    [
        ("SELECT CAST(v.seen AS DATE) FROM clean.t v", True),
        ("SELECT date(seen), count(*) FROM clean.t GROUP BY 1", True),
        ("WITH a AS (FROM clean.t) SELECT date_trunc('month', seen) FROM a", True),
        ("SELECT extract(month FROM seen) FROM (SELECT * FROM clean.t)", True),
        ("SELECT hp_period(seen, 'monthly') FROM clean.t", True),
        ("SELECT dayofweek(seen) FROM clean.t", True),
        ("SELECT date_part('day', seen), date_diff('day', booked, seen), last_day(seen) FROM clean.t", True),
        ("SELECT greatest(seen, seen)::DATE, (CASE WHEN true THEN seen END)::DATE FROM clean.t", True),
        ("SELECT (max(seen) OVER ())::DATE, (seen + INTERVAL 1 DAY)::DATE FROM clean.t", True),
        ("SELECT time_bucket(INTERVAL 1 DAY, seen) FROM clean.t", True),
        ("FROM clean.t WHERE seen > $as_of - 3 OR seen NOT BETWEEN DATE '2026-06-01' AND '2026-07-31'", True),
        ("FROM clean.t WHERE seen > '2026-07-31 10:00' OR seen < $as_of + INTERVAL 6 HOUR OR seen = left_at", False),
        ("SELECT (seen + INTERVAL 6 HOUR)::DATE, date_diff('hour', left_at, seen) FROM clean.t", False),
        ("SELECT (max(n) OVER (ORDER BY seen))::DATE FROM clean.t", False),
        ("SELECT seen, date_trunc('hour', seen), strftime(seen, '%H'), hour(seen) FROM clean.t", False),
        ("SELECT seen::DATE FROM (SELECT * REPLACE (seen + INTERVAL 9 DAY AS seen) FROM clean.t)", False),
        ("SELECT seen::DATE FROM raw.t", False),
    ],
)
def test_only_what_asks_for_the_day_is_given_it(sql, reads_the_day):
    assert in_a_query(sql, {"clean.t": VISITS}) == (sql.replace("seen", '"seen_day"') if reads_the_day else sql)
