"""`audit.open_findings`, and what is fair to say of a sender. Counts are worked out by hand from each delivery."""

from datetime import date

import openpyxl
import pytest

from pipeline.assessment.statuses import assessments_of, batch_statuses
from pipeline.deciding.batches import accept_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.errors import StepError
from pipeline.report.quality import Quality, write_quality_page
from pipeline.sources.tb import source as tb
from pipeline_tests.batches.test_periods import SOURCE, Feed, report
from pipeline_tests.kit import AS_OF
from pipeline_tests.workbooks import feedback_for, mend, rows_in

pytestmark = pytest.mark.usefixtures("tables_only")

FAMILY = """
    people = Table("people", key=["id"], columns=[Text("id"), Integer("age", required=True)])
    visits = Table("visits", key=["id"], sender="clinic", optional=True,
                   columns=[Text("id"), Text("person"), Text("clinic", safe=True), Integer("kg")],
                   rules=[References("orphan", "person", "people", among={among!r}),
                          Warn("heavy", "kg > 300", column="kg", urgent=True)])
    source = Source("own", mode={mode!r}, tables=[people, visits], hold_above=1)
"""
VISITS = "id,person,clinic,kg\n"


@pytest.fixture
def feed(bench):
    return Feed(bench)


def needs(bench, source, *senders):
    found = Quality(bench.home, source, senders).needs(assessments_of(bench.home, source.name))
    return {need.kind: need.sentence for need in found}


def first_sheet(path):
    return " ".join(str(cell) for row in openpyxl.load_workbook(path)["Read me first"].values for cell in row)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["append", "merge"])
def test_a_fault_stays_open_in_every_account_until_it_is_sent_again_or_decided(bench, mode):
    source = bench.declare(FAMILY.format(among="kept", mode=mode))
    bench.run(source, people="id,age\np,30\n", visits=VISITS + "1,p,Hill,x\n2,p,Hill,y\n3,p,Hill,400\n")
    for month in (8, 9, 10):
        files = {"people": f"id,age\nq{month},1\n", "visits": VISITS + f"{month},p,Hill,50\n"}
        bench.run(source, batch=f"m{month}", as_of=date(2026, month, 1), **files)

    def open_by_each_account():
        (last,) = bench.column("SELECT new + still_open FROM audit.senders ORDER BY as_of DESC LIMIT 1")
        (section,) = Quality(bench.home, source).sections
        listed = len(bench.sql("FROM audit.open_findings"))
        return {listed, last, section.flagged, len(rows_in(feedback_for(bench, source, "Hill")))}

    assert open_by_each_account() == {3}
    assert bench.sql("SELECT row_number, sender, is_urgent, is_quarantined FROM audit.open_findings ORDER BY 1") == [
        (2, "Hill", False, True),
        (3, "Hill", False, True),
        (4, "Hill", True, False),
    ]
    again = {"people": "id,age\nr,1\n", "visits": VISITS + "1,p,Hill,60\n"}
    bench.run(source, batch="m11", as_of=date(2026, 11, 1), **again)
    assert open_by_each_account() == {2}
    assert [batch["quarantined"] for batch in batch_statuses(bench.home) if batch["batch"] == "b1"] == [1]
    release_row(bench.home, "own", "b1", "visits", 4, {}, Signature(), "heavy")
    assert open_by_each_account() == {1} and "urgent" not in needs(bench, source)


def test_a_report_that_arrives_after_its_correction_is_settled_in_every_account(feed):
    feed.send("05-12", report("NSW", 4, 1, 2))
    feed.send("05-10", report("NSW", 4, 1, "x"))
    assert feed.bench.sql("FROM audit.open_findings") == []
    assert [batch["quarantined"] for batch in batch_statuses(feed.bench.home)] == [0, 0]


def test_a_record_that_is_sent_again_counts_once_in_a_share(bench):
    source = bench.declare(FAMILY.format(among="kept", mode="merge"))
    bench.run(source, people="id,age\np,30\n", visits=VISITS + "1,p,Hill,x\n2,p,Hill,5\n3,p,Lake,y\n")
    again = VISITS + "1,p,Hill,6\n2,p,Hill,5\n3,p,Lake,y\n4,p,Lake,7\n"
    bench.run(source, batch="b2", as_of=date(2026, 8, 1), people="id,age\np,31\n", visits=again)
    (section,) = Quality(bench.home, source).sections
    assert (section.flagged, section.rows) == (1, 5)
    assert {sender.name: sender.rows for sender in section.senders} == {"Hill": 2, "Lake": 2}


@pytest.mark.parametrize("among", ["kept", "delivered"])
def test_a_finding_that_only_follows_from_another_rows_is_counted_under_that_row(bench, among):
    source = bench.declare(FAMILY.format(among=among, mode="snapshot"))
    bench.run(source, people="id,age\np,x\nq,30\n", visits=VISITS + "1,p,Hill,\n2,p,Hill,\n3,nobody,Lake,\n4,q,Lake,\n")
    assert bench.sql("SELECT table_name, record_key, dependent_rows FROM audit.open_findings ORDER BY 1") == [
        ("people", "p", 2),
        ("visits", "3", 0),
    ]
    assert [sender.name for sender in Quality(bench.home, source).sections[0].ranking] == ["Lake"]


def test_a_row_that_stays_out_after_its_parent_came_is_open_in_its_own_right(bench):
    source = bench.declare(FAMILY.format(among="kept", mode="append"))
    bench.run(source, people="id,age\np,x\n", visits=VISITS + "1,p,Hill,\n")
    release_row(bench.home, "own", "b1", "people", 2, {"id": "other", "age": "3"}, Signature())
    assert bench.sql("SELECT table_name, rule FROM audit.open_findings") == [("visits", "orphan")]


@pytest.mark.slow
def test_history_is_not_late_and_a_held_report_is_not_missing(feed):
    bench = feed.bench
    feed.send("03-10", report("NSW", 1, 1), report("NSW", 2, 1), report("VIC", 2, 1))
    bench.settings("[own]\nhold_above = 0.1")
    assert feed.send("04-10", report("VIC", 3, "x", 2))["status"] == "held"
    feed.send("04-20", report("NSW", 3, 1))
    assert {cell: status for cell, status in feed.grid("status").items() if status != "not_due"} == {
        "NSW 202601": "before_start",
        "NSW 202602": "on_time",
        "VIC 202602": "on_time",
        "NSW 202603": "late",
        "VIC 202603": "held",
    }
    assert feed.warnings() == [] and "missing" not in needs(bench, feed.source)
    assert "You need not send it again" in needs(bench, feed.source, "VIC")["held"]
    page = write_quality_page(bench.home, feed.source).read_text()
    assert "5 of 5 reports due" in page and "2 of 3 received" in page
    accept_batch(bench.home, "own", "b2", Signature())
    assert feed.grid("status")["VIC 202603"] == "on_time"


def test_a_sender_that_is_not_listed_is_a_finding_and_is_not_expected(feed):
    feed.bench.settings('[own.tables.beds]\nsenders = ["nsw"]')
    feed.send("02-10", report("NSW", 1, *[1] * 9, "x"), report("NWS", 1, 1))
    feed.send("04-20", report("NSW", 2, 1), report("NSW", 3, 1))
    assert {cell: status for cell, status in feed.grid("status").items() if "NWS" in cell} == {"NWS 202601": "unlisted"}
    assert feed.bench.sql("SELECT rule, period FROM audit.open_findings WHERE sender = 'NWS'") == [
        ("unknown_sender", "202601")
    ]
    (section,) = Quality(feed.bench.home, feed.source).sections
    assert [sender.name.upper() for sender in section.grid] == ["NSW"]
    assert [sender.name.upper() for sender in section.ranking] == ["NSW", "NWS"]  # One row of one is not ranked.


@pytest.mark.slow
def test_a_tb_line_in_an_unknown_book_invents_no_facility(bench):
    tb.sample.write(scans := bench.root / "scans", 60, 0, AS_OF)
    register = next(scans.glob("mat_pip*"))
    book = (scans / "books.csv").read_text().splitlines()[1].partition(",")[0]
    lines = register.read_text().splitlines()
    at = next(at for at, line in enumerate(lines) if book in line)
    lines[at] = lines[at].replace(book, "98765", 1)
    register.write_text("\n".join(lines))
    bench.run(tb, scans)
    assert bench.column("SELECT sender FROM audit.open_findings WHERE rule = 'unknown_sender'") == ["Book 98765"]
    assert bench.column("SELECT status FROM audit.reporting WHERE sender = 'Book 98765'") == ["unlisted"]
    page = write_quality_page(bench.home, tb).read_text()
    success = page[page.index('data-indicator="treatment_success"') :].partition("</table>")[0]
    assert "%</td>" in success and "<th>2026Q1*</th>" in success and "<th>2025Q3*</th>" not in success


def test_two_spaces_make_no_other_sender_and_a_near_miss_is_a_warning(feed):
    feed.send("05-10", report("Hill Clinic", 4, 4, 6), report("Clinic 11", 4, 1))
    feed.send("05-12", report("Hill  Clinic", 4, 5, 6))
    assert feed.bench.column("SELECT sum(beds) FROM own_clean.beds WHERE _sender = 'HILL CLINIC'") == [11]
    assert feed.warnings() == []
    feed.send("05-14", report("Hil Clinic", 4, 5, 6), report("Clinic 12", 4, 1))
    assert feed.warnings() == ["Hil Clinic is a new sender, and is nearly Hill Clinic."]


def test_a_period_that_comes_again_with_half_its_count_is_a_warning(feed):
    feed.send("05-10", report("NSW", 4, 40, 60), report("VIC", 4, 0, 0, 0, 0), report("ACT", 4, 10))
    outcome = feed.send("05-12", report("NSW", 4, 40, 10), report("VIC", 4, 0, 0), report("ACT", 4, 9))
    assert [each["sentence"] for each in outcome["senders"]] == [
        "NSW sent 202604 again, and its beds fell from 100 to 50.",
        "VIC sent 202604 again, and its rows fell from 4 to 2.",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["snapshot", "merge"])
def test_a_sender_that_stops_while_the_others_go_on_is_named(bench, mode):
    source, sent = bench.declare(FAMILY.format(among="kept", mode=mode)), ""
    for month, clinics in enumerate(["Hill Lake Ford", "Hill Lake Ford", "Lake Ford", "Lake Ford"], 1):
        new = "".join(f"{clinic}{month}-{at},p,{clinic},\n" for clinic in clinics.split() for at in range(12))
        sent = new if mode == "merge" else sent + new
        bench.run(source, batch=f"m{month}", as_of=date(2026, month, 1), people="id,age\np,1\n", visits=VISITS + sent)
        assert needs(bench, source).get("silent") == (
            "No new rows have come from Hill since 2026-02-01." if month == 4 else None
        )


def test_a_workbook_says_where_readers_have_the_earlier_report(feed):
    feed.send("05-10", report("NSW", 3, 1, 2))
    feed.send("05-12", report("NSW", 3, "x", "y"), report("NSW", 4, 1, "z"))
    said = first_sheet(feedback_for(feed.bench, feed.source, "NSW"))
    assert "1 is missing from the figures until corrected. For 2 more, the figures have what you sent earlier" in said


def test_a_returned_workbook_is_one_decision_and_says_which_cells_are_still_wrong(bench):
    column = 'Integer("beds"), Date("seen", aliases=["Day seen"], if_invalid="warn")'
    source = bench.declare(SOURCE.replace('Integer("beds")', column))
    bench.run(source, x="state,day,beds,seen\nNSW,2026-03-01,1,soon\nNSW,2026-03-02,x,\nNSW,2026-03-03,y,\n")
    edits = {2: {"Day seen": "47/04/2025"}, 3: {"beds": "2"}, 4: {"beds": "3"}}
    done = bench.hand_in(source, mend(feedback_for(bench, source, "NSW"), edits))
    assert done["summary"] == "3 cells changed in 3 rows, of which 3 are kept now. 1 cell is still wrong."
    assert len(done["decisions"]) == 1 and len(done["still_wrong"]) == 1
    assert "row 2" in done["still_wrong"][0] and "Day seen is not a believable date" in done["still_wrong"][0]


@pytest.mark.parametrize(
    "declared",
    [
        'tables=[Table("t", columns=[Text("n")], rules=[Warn("w", "n::INTEGER > 1")])]',
        'tables=[Table("t", columns=[Text("n")])], derived=[Derived("d", layer="gold", reads=["clean.t"], '
        'sql="SELECT n FROM clean.t", columns=[Integer("n")])]',
    ],
)
def test_failing_sql_names_the_cell_and_a_command_that_shows_it(bench, declared):
    with pytest.raises(StepError, match=r"column n of \w+\.t, first in row 3") as raised:
        bench.run(bench.declare(f'source = Source("own", {declared})'), t="n\n1\nZodwa\n")
    assert "Zodwa" not in str(raised.value)
    assert bench.column(str(raised.value).split("--batch b1 '")[1].partition("'`")[0], "b1") == ["Zodwa"]
