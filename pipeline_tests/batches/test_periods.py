"""Mode periods and audit.reporting. The cases are those of the docs."""

import re
from collections import Counter
from datetime import date, timedelta
from itertools import chain
from random import Random

import pytest

from pipeline.assessment.findings import assess
from pipeline.deciding.batches import accept_batch, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.errors import DeclarationError, UsageError
from pipeline.model.facts.places import RowName
from pipeline.report.quality import write_quality_page
from pipeline.store.lake.batches import require_batch
from pipeline_tests.kit import Bench
from pipeline_tests.sinks.test_files import run_export
from pipeline_tests.workbooks import feedback_for, mend, rows_in

pytestmark = pytest.mark.usefixtures("tables_only")

SOURCE = """
    beds = Table("beds", sender="state", period="day", files=["*"],
                 columns=[Text("state", safe=True), Date("day"), Integer("beds")])
    source = Source("own", mode="periods", tables=[beds], hold_above=1)
"""


def report(state, month, *beds):
    return [f"{state},2026-{month:02}-{day:02},{count}" for day, count in enumerate(beds, 1)]


class Feed:
    def __init__(self, bench, source=SOURCE):
        self.bench, self.source, self.sent = bench, bench.declare(source), 0

    def send(self, day, *reports, **files):
        self.sent += 1
        files = {name: "\n".join(["state,day,beds", *rows]) for name, rows in (files or {"x": chain(*reports)}).items()}
        return self.bench.run(self.source, batch=f"b{self.sent}", as_of=date.fromisoformat(f"2026-{day}"), **files)

    def beds(self):
        query = "SELECT state || month(day), list(beds ORDER BY day) FROM own_clean.beds GROUP BY 1"
        return dict(self.bench.sql(query))

    def grid(self, *columns):
        query = f"SELECT sender || ' ' || period, {', '.join(columns)} FROM audit.reporting"
        return {cell: figures[0] if len(figures) == 1 else tuple(figures) for cell, *figures in self.bench.sql(query)}

    def warnings(self):
        batch = require_batch(self.bench.home, "own", f"b{self.sent}")
        return [
            p.sentence for p in assess(self.bench.home, self.source, batch).problems if p.severity.name == "WARNING"
        ]


@pytest.fixture
def feed(bench):
    return Feed(bench)


def test_a_corrected_month_replaces_that_senders_month_alone_until_it_is_undone(feed):
    feed.send("05-10", report("NSW", 3, 1, 2), report("NSW", 4, 3, 4, 5), report("VIC", 4, 6, 7))
    outcome = feed.send("05-20", report("nsw", 4, 3, 9))
    assert feed.beds() == {"NSW3": [1, 2], "nsw4": [3, 9], "VIC4": [6, 7]}
    assert sum(c["count"] * {"left": -1, "entered": 1}.get(c["change"], 0) for c in outcome["changes"]) == -1
    assert feed.grid("times_sent", "kept")["nsw 202604"] == (2, 2)
    then = feed.bench.cli("sql", "SELECT sum(beds) FROM own_clean.beds", "--as-of", "2026-05-19")
    assert then.stdout.split()[-1] == "28"
    undo_batch(feed.bench.home, "own", "b2", Signature())
    assert feed.beds()["NSW4"] == [3, 4, 5]
    assert feed.grid("times_sent", "kept")["NSW 202604"] == (1, 3)


def test_a_stray_row_that_would_wipe_a_month_is_held_and_so_is_a_correction_that_would(feed):
    feed.send("04-10", report("NSW", 3, 1, 2, 3))
    outcome = feed.send("05-10", report("NSW", 4, 4, 5), ["NSW,2026-03-30,6"])
    assert outcome["status"] == "held" and "rows with sender NSW and period 202603" in outcome["why"][0]
    feed.send("05-11", report("NSW", 4, 4, 5), ["NSW,30 Marsh,6"])
    with pytest.raises(UsageError, match="3 of the 3 rows with sender NSW and period 202603"):
        release_row(feed.bench.home, "own", "b3", "beds", RowName(4), {"day": "2026-03-30"}, Signature())
    assert feed.beds() == {"NSW3": [1, 2, 3], "NSW4": [4, 5]}


def test_a_row_without_a_period_or_sender_replaces_nothing_and_is_open_until_its_report_comes_again(feed):
    feed.send("05-10", report("NSW", 4, 1, 2), report("VIC", 4, 3))
    feed.send("06-10", report("NSW", 5, 4), ["NSW,soon,5", "NSW,,6", ",2026-04-03,7"])
    assert feed.bench.findings("b2") == [(3, "invalid_value", "quarantine")] + [
        (row, "missing_value", "quarantine") for row in (4, 5)
    ]
    assert feed.beds() == {"NSW4": [1, 2], "VIC4": [3], "NSW5": [4]}
    assert run_export(feed.bench, feed.source, to="out", format="feedback").rows["flagged rows"] == 3
    feed.send("06-11", report("NSW", 5, 4, 5, 6))
    assert run_export(feed.bench, feed.source, to="out", format="feedback").rows["flagged rows"] == 1


def test_an_older_month_that_arrives_later_changes_nothing(feed):
    feed.send("05-20", report("NSW", 4, 1, 2))
    feed.send("05-10", report("NSW", 4, 8, "x"))
    assert feed.beds() == {"NSW4": [1, 2]}
    assert feed.grid("status", "first_received", "open_findings")["NSW 202604"] == ("on_time", date(2026, 5, 10), 0)


def test_a_whole_report_is_held_where_a_stray_row_of_a_later_date_would_stand_for_it(feed):
    feed.send("05-10", report("NSW", 4, 1, 2), ["NSW,2026-03-09,3"])
    outcome = feed.send("04-10", report("NSW", 3, 4, 5, 6, 7))
    assert outcome["status"] == "held" and "would not get 3 of the 4 rows with sender NSW" in outcome["why"][0]


def test_a_day_that_is_withdrawn_is_not_reported_as_changed_into_another(feed):
    feed.send("05-10", report("NSW", 4, 1, 2, 3))
    feed.send("05-11", report("NSW", 4, 1, 9), ["NSW,2026-04-20,3"])
    changes = "SELECT change, batch, row_number FROM audit.changes WHERE revision = 2 ORDER BY 1"
    assert feed.bench.sql(changes) == [("changed", "b2", 3), ("entered", "b2", 4), ("left", "b1", 4)]


def test_a_mistyped_year_is_named_and_stays_off_the_page(feed):
    feed.send("05-10", report("NSW", 4, 1, 2), ["NSW,2016-04-03,3", "NSW,2027-04-04,4"])
    assert [sentence[:26] for sentence in feed.warnings()] == [
        "NSW sent 1 row for 201604,",
        "NSW sent 1 row for 202704,",
    ]
    needs, _, figures = write_quality_page(feed.bench.home, feed.source).read_text().partition("<section")
    assert "201604" in needs and "Apr 2026" in figures and "2016" not in figures


def test_a_correction_with_a_point_is_not_read_as_thousands_in_a_file_with_decimal_commas(bench):
    source = bench.declare(SOURCE.replace("Integer", "Number"))
    bench.run(source, x="state;day;beds\nNSW;2026-04-01;267,2\nNSW;2026-04-02;x")
    workbook = feedback_for(bench, source, "NSW")
    assert "could mean thousands" in bench.hand_in(source, mend(workbook, {2: {"beds": 66.125}}))["not_taken"][0]
    bench.hand_in(source, mend(workbook, {2: {"beds": "66,125"}}))
    assert bench.column("SELECT beds FROM own_clean.beds ORDER BY day") == [267.2, 66.125]


def test_a_report_in_two_files_stays_whole_when_only_one_is_corrected(feed):
    feed.send("05-10", one=report("NSW", 4, 1), two=report("NSW", 4, 2, 3)[1:])
    feed.send("05-11", one=report("NSW", 4, 1), two=report("NSW", 4, 2, 4)[1:])
    assert feed.beds() == {"NSW4": [1, 4]}


def test_who_is_expected_and_when_a_period_is_due(feed):
    feed.bench.settings('[own]\ndue_after_days = 10\ntables.beds.senders = ["NSW", "VIC", "WA"]')
    feed.send("04-10", report("NSW", 3, 1), ["NSW,1926-03-01,2"])
    feed.send("05-11", report("VIC", 4, 1))
    assert feed.warnings() == [
        *(f"{sender} has not reported for 202604, which was due on 2026-05-10." for sender in ("NSW", "WA")),
        *(f"{sender} has not reported for 202603, which was due on 2026-04-10." for sender in ("VIC", "WA")),
    ]
    assert feed.grid("status") == {
        "NSW 192603": "before_start",
        **{"NSW 202603": "on_time", "NSW 202604": "missing", "NSW 202605": "not_due"},
        **{"VIC 202603": "missing", "VIC 202604": "late", "VIC 202605": "not_due"},
        **{"WA 202603": "missing", "WA 202604": "missing", "WA 202605": "not_due"},
    }


@pytest.mark.parametrize(
    ("type", "written", "period", "due"),
    [
        ("weekly", "2026-W01", "2026W1", date(2026, 1, 19)),
        ("monthly", "2026-02", "202602", date(2026, 3, 15)),
        ("quarterly", "2026q1", "2026Q1", date(2026, 4, 15)),
        ("yearly", "2025", "2025", date(2026, 1, 15)),
    ],
)
def test_a_column_may_hold_periods_of_the_declared_length(bench, type, written, period, due):
    feed = Feed(bench, SOURCE.replace('Date("day")', 'Text("day")').replace("files=", f"period_type={type!r}, files="))
    feed.send("05-01", [f"NSW,{written},1", "NSW,2025W53,2", "NSW,202654,3"])
    assert bench.sql("SELECT period, due, kept FROM audit.reporting WHERE times_sent > 0") == [(period, due, 1)]
    assert bench.column("SELECT count(*) FROM own_quarantine.beds") == [2]


def test_one_senders_resend_silences_nobody_and_keeps_the_others_findings_and_workbooks(feed):
    bench, out = feed.bench, feed.bench.root / "out"
    feed.send("04-10", report("NSW", 3, 1, "x"), report("VIC", 3, 1, "y"))
    feed.send("05-10", report("NSW", 4, 1, "x"), report("VIC", 4, "z", 2))
    run_export(bench, feed.source, to="out", format="feedback")
    feed.send("05-12", report("NSW", 3, 1, 2), report("NSW", 4, 1, 2))
    assert feed.warnings() == []
    assert {cell: n for cell, n in feed.grid("open_findings").items() if n} == {"VIC 202603": 1, "VIC 202604": 1}
    assert bench.sql("SELECT batch, sender, new, still_open, fixed FROM audit.senders ORDER BY ALL") == [
        *[("b1", "NSW", 1, 0, 0), ("b1", "VIC", 1, 0, 0), ("b2", "NSW", 1, 1, 0), ("b2", "VIC", 1, 1, 0)],
        ("b3", "NSW", 0, 0, 2),
    ]
    run_export(
        bench,
        feed.source,
        to="out",
        format="feedback",
    )
    assert [path.name for path in out.glob("*.xlsx")] == ["VIC.xlsx"]
    assert [(row["Row in upload"], row["beds"]) for row in rows_in(out / "VIC.xlsx").values()] == [
        ("b1: 5", "y"),
        ("b2: 4", "z"),
    ]
    moved = bench.hand_in(feed.source, mend(out / "VIC.xlsx", {3: {"beds": "5", "day": "2026-03-09"}}))
    assert not moved["cells"] and moved["not_taken"]
    assert bench.hand_in(feed.source, mend(out / "VIC.xlsx", {2: {"beds": "7"}, 3: {"beds": "8"}}))["kept"] == 2
    assert (feed.beds()["VIC3"], feed.beds()["VIC4"]) == ([1, 7], [8, 2])
    run_export(bench, feed.source, to="out", format="feedback")
    assert not list(out.glob("*.xlsx"))


def test_a_senders_period_is_compared_with_its_own_earlier_periods(feed):
    feed.send("04-10", *(report(s, m, *[beds] * 28) for m in (1, 2, 3) for s, beds in (("NSW", 900), ("ACT", 9))))
    feed.send("05-08", report("ACT", 4, *[9] * 28))
    assert feed.warnings() == []
    feed.send("05-09", report("NSW", 4, *[90] * 28))
    assert feed.warnings() == ["In beds of NSW for 202604, beds has fallen, from about 900 to 90."]
    feed.send("06-10", report("NSW", 5, 900, 900), report("ACT", 5, *[9] * 28))
    assert feed.warnings() == ["NSW sent 2 rows for 202605, against about 28 for earlier periods."]


def test_the_mode_needs_a_table_with_periods(bench):
    with pytest.raises(DeclarationError, match="which period a row reports on"):
        Feed(bench, SOURCE.replace('period="day", ', "")).send("05-10", report("NSW", 4, 1))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_history_gives_each_report_as_it_was_last_sent(tmp_path, seed):
    """The model is a list of deliveries. Each report is that of the latest with a row of it that can be kept."""
    chance, feed, live, serial = Random(seed), Feed(Bench(tmp_path)), {}, iter(range(1, 999))
    for _ in range(8):
        if len(live) > 1 and chance.random() < 0.25:
            undo_batch(feed.bench.home, "own", batch := chance.choice(list(live)), Signature())
            del live[batch]
        else:
            cells = chance.sample(
                [(state, month) for state in ("NSW", "VIC") for month in (3, 4)], chance.randint(1, 3)
            )
            sent = {
                cell: [next(serial), *chance.choices([next(serial), "x"], k=chance.randint(0, 3))] for cell in cells
            }
            day = date(2026, 5, 1) + timedelta(chance.randint(0, 30))
            if feed.send(f"{day:%m-%d}", *(report(*cell, *beds) for cell, beds in sent.items()))["status"] == "held":
                accept_batch(feed.bench.home, "own", f"b{feed.sent}", Signature())
            live[f"b{feed.sent}"] = (day, feed.sent, sent)
        latest, times, first = {}, Counter(), {}
        for day, _, sent in sorted(live.values()):
            latest |= sent
            times.update(sent.keys())
            first = dict.fromkeys(sent, day) | first
        assert feed.beds() == {f"{s}{m}": [n for n in beds if n != "x"] for (s, m), beds in latest.items()}
        received = {cell: f for cell, f in feed.grid("times_sent", "first_received", "quarantined").items() if f[0]}
        assert received == {
            f"{s} 20260{m}": (times[s, m], first[s, m], beds.count("x")) for (s, m), beds in latest.items()
        }


def test_a_tightened_rule_is_applied_to_every_period_as_try_said(feed):
    feed.send("04-10", report("NSW", 3, 1, 2, 90))
    feed.send("05-10", report("NSW", 4, 3, 4, 80), report("VIC", 4, 5))
    feed.send("05-11", report("NSW", 3, 6, 7, 70))
    feed.bench.declare(SOURCE.replace("files=", 'rules=[Quarantine("many", "beds > 50")], files='))
    assert re.search(r"beds +left +many +NSW +2\n", feed.bench.cli("try", "own").stdout)
    feed.bench.cli("apply", "own", "--yes")
    assert feed.beds() == {"NSW3": [6, 7], "NSW4": [3, 4], "VIC4": [5]}
    assert {cell: n for cell, n in feed.grid("quarantined").items() if n} == {"NSW 202603": 1, "NSW 202604": 1}
