"""What readers may lose, case by case. Each test is a few small deliveries, and what a data manager would expect."""

import shutil
from dataclasses import replace
from datetime import date, timedelta

import openpyxl
import pytest

from pipeline.batches.publishing.gate import proof
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.errors import UsageError
from pipeline.running.deliveries import run_delivery
from pipeline.sources import ehr, tb
from pipeline.sources.ehr.sample import write_export
from pipeline_tests.kit import AS_OF, ledger, moved, write_files
from pipeline_tests.sources.beneficiaries.office import SCHEMA, Office, person
from pipeline_tests.workbooks import feedback_for, mend

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]

PEOPLE = """
    people = Table("people", key=["id"], sender={sender!r}, deleted="op = 'D'", files=["*"], columns=[
        Code("id"), Text("clinic", optional=True), Text("op", optional=True, publish=False),
        Number("kg", optional=True), Text("phone", optional=True),
    ])
    source = Source("own", mode={mode!r}, tables=[people], hold_above=1)
"""
BEDS = """
    beds = Table("beds", key={key!r}, merge_by=["state", "month"], columns=[
        Text("state", safe=True), Text("month", safe=True), Code("hospital"), Integer("beds"), Integer("taken"),
    ])
    source = Source("own", mode="merge", tables=[beds], hold_above=1)
"""
MERGE, SNAPSHOT = {"mode": "merge"}, {"mode": "snapshot"}
REASONS = "SELECT change, reason, sum(row_count) FROM audit.changes WHERE revision = {} GROUP BY ALL ORDER BY ALL"


def declare(bench, mode, sender="clinic"):
    return bench.declare(PEOPLE.format(mode=mode, sender=sender))


def people(ids, clinic="Hill", kg=60, op=""):
    return "id,clinic,op,kg,phone\n" + "".join(f"p{id},{clinic},{op},{kg},55{id}\n" for id in ids)


def together(*files):
    return files[0] + "".join(file.partition("\n")[2] for file in files[1:])


def seen(bench, table="own_clean.people"):
    return bench.column(f"SELECT count(*) FROM {table}")[0]


def assert_held(outcome, *words):
    assert outcome["status"] == "held"
    assert all(each in " ".join(outcome["why"]) for each in words), outcome["why"]


def test_a_night_that_is_run_as_a_snapshot_after_a_merged_night_is_held(bench):
    source = declare(bench, "merge")
    bench.run(source, batch="full", people=people(range(40)))
    bench.run(source, batch="night1", people=people([1], kg=61))
    assert_held(bench.run(source, batch="night2", people=people([2]), set=SNAPSHOT), "lose 39 of the 40 rows")
    assert seen(bench) == 40


def test_a_small_ehr_snapshot_after_a_load_and_a_night_is_held(bench, small_export):
    bench.run(ehr.source, small_export, batch="full")
    ehr.source.sample.write_night(bench.root / "night", 20, 1, AS_OF, 1)
    night = bench.run(ehr.source, bench.root / "night", batch="night", as_of=AS_OF + timedelta(1), set=MERGE)
    before = seen(bench, "ehr_silver.patients")
    write_export(bench.root / "few", 3, 1, AS_OF)
    outcome = bench.run(ehr.source, bench.root / "few", batch="few", as_of=AS_OF + timedelta(2))
    assert_held(outcome, f"lose {before - 3} of the {before} rows of patients")
    assert (night["status"], seen(bench, "ehr_silver.patients")) == ("published", before)


def test_a_cut_off_snapshot_after_a_returned_workbook_is_held(bench):
    source = declare(bench, "snapshot")
    bench.run(source, batch="june", people=together(people(range(9)), people([9], kg="heavy")))
    bench.hand_in(source, mend(feedback_for(bench, source, "Hill"), {2: {"kg": "70"}}))
    assert_held(bench.run(source, batch="july", people=people(range(2))), "lose 8 of the 10 rows")


def april(hospitals, state="Kano", corrected=()):
    rows = (f"{state},April,h{at},{100 + at},{51 if at in corrected else 50}\n" for at in hospitals)
    return "state,month,hospital,beds,taken\n" + "".join(rows)


@pytest.fixture(params=[["state", "month", "hospital"], []], ids=["with a key", "without"])
def beds(bench, request):
    source = bench.declare(BEDS.format(key=request.param))
    bench.run(source, batch="first", beds=together(april(range(180)), april(range(400), "Lagos")))
    return source


def test_one_late_row_does_not_wipe_its_month_and_can_be_added_to_it(bench, beds):
    outcome = bench.run(beds, batch="late", beds=april([180]))
    assert_held(outcome, "of the 180 rows with state Kano and month April")
    assert [(each["code"], each["actions"]) for each in outcome["problems"] if each["severity"] == "error"] == [
        ("group", ["rerun", "accept_loss", "drop"])
    ]
    assert seen(bench, "own_clean.beds") == 580
    assert (
        bench.run(beds, bench.root / "deliveries" / "late", batch="late", set={"mode": "append"})["status"]
        == "published"
    )
    assert seen(bench, "own_clean.beds") == 581
    bench.run(beds, batch="whole", beds=april(range(181), corrected=[180]))
    assert (seen(bench, "own_clean.beds"), bench.sql(REASONS.format(3))) == (581, [("changed", "updated", 1)])


def test_or_it_replaces_its_month_once_that_is_accepted(bench, beds):
    bench.run(beds, batch="late", beds=april([180]))
    accepted = accept_batch(bench.home, "own", "late", Signature())
    assert seen(bench, "own_clean.beds") == 401
    assert reverse_decision(bench.home, accepted.decisions[0], Signature()).status == "held"
    assert seen(bench, "own_clean.beds") == 580


def test_a_release_cannot_wipe_a_month_either(bench, beds):
    bench.run(beds, batch="late", beds=april([]) + "Kano,April,h180,many,1\n")
    with pytest.raises(UsageError, match=r"Nothing was recorded.*of the 180 rows with state Kano"):
        release_row(bench.home, "own", "late", "beds", 2, {"beds": "9"}, Signature())


def test_a_month_that_is_sent_again_names_the_rows_that_changed_and_left(bench, beds):
    withdrawn = [3, 40, 41, 99, 179]
    sent = [at for at in range(180) if at not in withdrawn]
    outcome = bench.run(beds, batch="again", beds=april(sent, corrected=range(100, 130)))
    assert moved(outcome["changes"]) == {
        ("again", "beds", "changed"): [sent.index(at) + 2 for at in range(100, 130)],
        ("first", "beds", "left"): [at + 2 for at in withdrawn],
    }
    assert bench.sql(REASONS.format(2)) == [("changed", "updated", 30), ("left", "absent", 5)]
    assert (outcome["tables"][0]["updated"], outcome["tables"][0]["unchanged"]) == (30, 145)
    assert bench.sql("SELECT _batch, count(*) FROM own_history.beds WHERE _change = 'delete' GROUP BY 1") == [
        ("again", 5)
    ]


def test_a_key_cannot_be_live_in_two_groups(bench):
    source = bench.declare(BEDS.format(key=["hospital"]))
    bench.run(source, beds=april([1, 2]))
    assert ledger(bench.run(source, batch="b2", beds=april([2, 3], "Lagos")))["beds"] == (2, 1, 1, 0)
    assert bench.column("SELECT hospital FROM own_clean.beds ORDER BY 1") == ["h1", "h2", "h3"]


def test_a_night_that_deletes_38_of_40_records_is_held(bench):
    source = declare(bench, "merge")
    bench.run(source, people=people(range(40)))
    assert_held(bench.run(source, batch="b2", people=people(range(38), op="D")), "lose 38 of the 40 rows")
    bench.run(source, batch="b3", people=people([7], op="D"))
    left = bench.sql("SELECT batch, row_number, record_key, reason FROM audit.changes WHERE change = 'left'")
    assert left == [("b1", 9, "p7", "deleted")]


def scan(bench, batch, *lines):
    header = "Page_ID,Record_number,tb_reg_date,tb_reg_number,discard_row\n"
    return bench.run(
        tb.source, batch=batch, set=MERGE, register=header + "".join(f"A00001007,{each}\n" for each in lines)
    )


def test_a_rescanned_tb_page_keeps_a_line_that_is_misread_and_drops_one_that_is_struck_out(bench):
    def of_the_register(outcome):  # The misread date also adds a row to the derived tables of checks.
        return [change for change in outcome["changes"] if change["table"] == "tb_reg"]

    patients = "SELECT tb_reg_number, day(tb_reg_date), _batch FROM tb_refinery.tb_reg ORDER BY 1"
    scan(bench, "first", "1,01/02/2026,a,", "2,02/02/2026,b,", "3,03/02/2026,c,")
    outcome = scan(bench, "misread", "1,01/02/2026,a,", "2,32/02/2026,b,", "3,03/02/2026,c,")
    assert bench.sql(patients.replace("refinery", "clean")) == [
        ("a", 1, "misread"),
        ("b", 2, "first"),
        ("c", 3, "misread"),
    ]
    assert (outcome["tables"][0]["held_back"], seen(bench, "tb_refinery.tb_reg")) == (1, 3)
    assert of_the_register(outcome) == []
    assert bench.sql("FROM tb_history.tb_reg WHERE _change <> 'insert'") == []

    outcome = scan(bench, "struck", "1,01/02/2026,a,", "2,12/02/2026,b,", "3,03/02/2026,c,true")
    assert bench.sql(patients.replace("refinery", "clean")) == [("a", 1, "struck"), ("b", 12, "struck")]
    assert moved(of_the_register(outcome)) == {("struck", "tb_reg", "changed"): [3], ("misread", "tb_reg", "left"): [4]}
    left = bench.sql("SELECT record_key, reason FROM audit.changes WHERE change = 'left' AND table_name = 'tb_reg'")
    assert left == [("A00001007-3", "excluded")]


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_a_nights_bytes_that_come_again_are_already_loaded(bench, mode):
    source = declare(bench, mode)
    bench.run(source, batch="n1", people=people(range(4)))
    bench.run(source, batch="n2", people=people([0], op="D"))
    before = seen(bench)
    assert ledger(bench.run(source, batch="again", people=people(range(4))))["people"] == (4, 0, 0, 4)
    assert (seen(bench), before) == (before, {"append": 4, "merge": 3}[mode])


@pytest.mark.parametrize("sender", ["clinic", "_file"])
@pytest.mark.parametrize("mode", ["snapshot", "append", "merge"])
def test_a_file_that_is_in_one_delivery_twice_is_counted_once(bench, mode, sender):
    source = bench.declare(PEOPLE.format(mode=mode, sender=sender).replace('key=["id"]', 'identity=["id"]'))
    bench.run(source, **{"Lake": people([1, 2]), "Lake (1)": people([1, 2])})
    assert bench.sql("SELECT _file, count(*) FROM own_clean.people GROUP BY 1") == [("Lake.csv", 2)]
    assert bench.sql("SELECT DISTINCT _file, _rule FROM own_excluded.people") == [("Lake (1).csv", "already_loaded")]


@pytest.mark.parametrize("mode", ["snapshot", "append", "merge"])
def test_a_row_that_is_put_in_at_the_top_is_the_only_change(bench, mode):
    source = declare(bench, mode)
    bench.run(source, people=people([1, 2, 3]))
    assert moved(bench.run(source, people=people([0, 1, 2, 3]))["changes"]) == {("b1", "people", "entered"): [2]}
    assert moved(bench.run(source, people=people([1, 2, 3]))["changes"]) == {("b1", "people", "left"): [2]}


def test_two_senders_may_report_the_same_figures(bench):
    source = bench.declare(PEOPLE.format(mode="snapshot", sender="_file").replace('key=["id"], ', ""))
    bench.run(source, Hill=people([1]), Lake=people([1]))
    assert seen(bench) == 2


@pytest.mark.parametrize("naming", ['key=["id"]', 'identity=["id"]', 'merge_by=["clinic"]'])
def test_a_night_that_lacks_a_column_keeps_its_values_and_an_empty_cell_blanks_one(bench, naming):
    source = bench.declare(PEOPLE.format(mode="merge", sender="clinic").replace('key=["id"]', naming))
    bench.run(source, people=people([1, 2]))
    assert bench.run(source, batch="b2", people="id,clinic,kg\np1,Hill,60\np2,Hill,60\n")["changes"] == []
    bench.run(source, batch="b3", people="id,clinic,phone\np1,Hill,\np2,Hill,552\n")
    assert bench.sql("SELECT id, kg, phone FROM own_clean.people ORDER BY 1") == [("p1", 60, None), ("p2", 60, "552")]


def test_a_value_that_stays_is_not_corrected_a_second_time(bench):
    source = bench.declare("""
        pounds = Correct("pounds", "unit = 'lb'", set={"weight": "weight / 2", "unit": "'kg'"})
        source = Source("own", mode="merge", tables=[Table("t", key=["id"], rules=[pounds], columns=[
            Code("id"), Text("unit"), Number("weight", optional=True),
        ])])
    """)
    bench.run(source, t="id,unit,weight\na,lb,120\n")
    assert bench.run(source, batch="b2", t="id,unit\na,lb\n")["status"] == "published"
    assert bench.sql("SELECT weight, unit FROM own_clean.t") == [(60, "kg")]


def test_only_the_file_that_lacks_a_column_keeps_its_values(bench):
    source = declare(bench, "merge")
    bench.run(source, people=people([1, 2]))
    bench.run(source, batch="b2", Hill="id,kg\np1,61\n", Lake="id,kg,phone\np2,62,\n")
    assert bench.sql("SELECT id, kg, phone FROM own_clean.people ORDER BY 1") == [("p1", 61, "551"), ("p2", 62, None)]


def test_a_snapshot_that_lacks_a_filled_column_is_held(bench):
    source = declare(bench, "snapshot")
    bench.run(source, people=people(range(10)))
    without = "id,clinic,kg\n" + "".join(f"p{at},Hill,60\n" for at in range(10))
    assert_held(bench.run(source, batch="b2", people=without), "lose 10 of the 10 values of phone")


@pytest.mark.parametrize("sender", ["clinic", "_file", "upper(clinic)"])
@pytest.mark.parametrize("lake", [{}, {"Lake": people(range(50, 62), "Lake", kg="heavy")}], ids=["missing", "faulty"])
def test_a_snapshot_that_loses_a_facility_is_held(bench, sender, lake):
    source = declare(bench, "snapshot", sender)
    bench.run(source, Hill=people(range(50)), Lake=people(range(50, 62), "Lake"))
    bench.run(source, batch="night", set=MERGE, Hill=people([99]))
    outcome = bench.run(source, batch="b2", Hill=people(range(51)), **lake)
    assert_held(outcome, f"lose 12 of the 12 from {'LAKE' if '(' in sender else 'Lake'}")


def test_a_facility_of_nine_rows_may_go(bench):
    source = declare(bench, "snapshot")
    bench.run(source, people=together(people(range(50)), people(range(50, 59), "Lake")))
    assert bench.run(source, batch="b2", people=people(range(50)))["status"] == "published"


def test_accepting_a_batch_does_not_cover_a_loss_that_came_about_since(bench):
    source = declare(bench, "snapshot")
    held = bench.run(source, batch="july", set={"hold_above": 0}, people=together(people([1]), people([2], kg="x")))
    bench.run(source, batch="june", as_of=date(2026, 6, 1), people=people(range(40)))
    first = accept_batch(bench.home, "own", "july", Signature())
    assert ("lose" in " ".join(held["why"]), first.status, seen(bench)) == (False, "held", 40)
    assert "lose 39 of the 40 rows" in " ".join(first.notes)
    assert (accept_batch(bench.home, "own", "july", Signature()).status, seen(bench)) == ("published", 1)


def test_an_export_that_is_overwritten_is_of_today_and_replaces_the_nights_before_it(bench):
    source, long_ago = declare(bench, "snapshot"), date.today() - timedelta(200)
    bench.run(source, batch="export", as_of=long_ago, people=people(range(4)))
    bench.run(source, batch="night", as_of=long_ago + timedelta(1), set=MERGE, people=people([1], kg=61))
    assert bench.run(source, batch="export", as_of=None, people=people(range(4)))["as_of"] == str(long_ago)
    outcome = bench.run(source, batch="export", as_of=None, people=people(range(4), kg=62))
    assert (outcome["as_of"], bench.column("SELECT DISTINCT kg FROM own_clean.people")) == (str(date.today()), [62])
    bench.run(source, batch="next", as_of=None, set=MERGE, people=people([1], kg=63))
    assert bench.column("SELECT kg FROM own_clean.people ORDER BY id") == [62, 63, 62, 62]


def test_a_date_is_given_or_named_or_that_of_the_same_bytes(bench):
    source = declare(bench, "snapshot")
    assert bench.run(source, batch="2026-06-01", as_of=None, people=people([1]))["as_of"] == "2026-06-01"
    assert bench.run(source, batch="2026-06-02", as_of=AS_OF, people=people([2]))["as_of"] == str(AS_OF)
    assert bench.run(source, batch="2026-13-45", as_of=None, people=people([3]))["as_of"] == str(date.today())
    copy = bench.run(source, batch="found-on-a-stick", as_of=None, people=people([1]))
    assert (copy["as_of"], copy["hidden_by"]) == ("2026-06-01", "2026-13-45")


def test_a_file_that_is_put_back_has_the_date_that_it_had(bench):
    source = declare(bench, "snapshot")
    bench.run(source, people=people(range(4)))
    assert_held(bench.run(source, as_of=None, people=people([1])), "lose 3 of the 4")
    outcome = bench.run(source, as_of=None, people=people(range(4)))
    assert (outcome["status"], outcome["as_of"], outcome["changes"]) == ("published", str(AS_OF), [])


def test_a_bulk_export_is_of_its_transaction_time(bench):
    (folder := bench.root / "export").mkdir()
    (folder / "Patient.ndjson").write_text('{"resourceType": "Patient", "id": "a", "birthDate": "1950-01-01"}\n')
    (folder / "manifest.json").write_text('{"transactionTime": "2026-05-02T23:10:00-05:00", "output": []}')
    assert bench.run(ehr.source, folder, as_of=None)["as_of"] == "2026-05-02"


def test_a_snapshot_for_one_programme_replaces_only_its_own(tmp_path):
    office = Office(tmp_path)
    office.programme("school", SCHEMA)
    office.upload("a.csv", person("Ann", "1"), programme="cash")
    office.upload("b.csv", person("Bo", "2"), programme="school")
    office.upload("c.csv", person("Cy", "3"), programme="school", mode="snapshot")
    assert office.registry() == ["Ann", "Cy"]


def test_no_header_or_sheet_name_changes_what_a_delivery_means(bench):
    source = declare(bench, "snapshot")
    bench.run(source, people=people([1, 2]))
    book = openpyxl.Workbook()
    book.active.title, book.active["A1"] = "Read me first", "Monthly return"
    sheet = book.create_sheet("people")
    for row in (["id", "clinic", "kg", "Problems found"], ["p3", "Hill", 1, "no"], ["p4", "Hill", "x", "yes"]):
        sheet.append(row)
    book.save(path := bench.root / "july.xlsx")
    assert_held(bench.run(source, path, batch="july", set={"hold_above": 0.1}), "over the limit of 10%")
    bench.run(source, path, batch="july")
    assert bench.column("SELECT id FROM own_clean.people") == ["p3"]


@pytest.mark.parametrize("mode", ["snapshot", "append", "merge"])
def test_with_a_proof_that_is_wrong_nothing_is_published(bench, monkeypatch, mode):
    source = declare(bench, mode)
    bench.run(source, people=people(range(4)))
    bench.run(source, batch="b2", people=people(range(2, 8), kg=61))
    before, moves = bench.everything(), proof.Proof._moves

    def one_short(self, pairs):
        first, *others = moves(self, pairs)
        return [replace(first, what="left" if first.what == "changed" else "changed"), *others]

    monkeypatch.setattr(proof.Proof, "_moves", one_short)
    assert_held(bench.run(source, batch="b3", people=people(range(5, 12))), "The changes to people do not add up")
    with pytest.raises(UsageError, match="cannot be accepted"):
        accept_batch(bench.home, "own", "b3", Signature())
    with pytest.raises(UsageError, match=r"Nothing was recorded.*do not add up"):
        undo_batch(bench.home, "own", "b2", Signature())
    assert bench.everything() == before


def test_a_row_that_the_comparison_overlooks_unbalances_the_proof(bench, monkeypatch):
    source, find_touched = declare(bench, "merge"), proof.find_touched
    bench.run(source, people=people(range(4)))

    def overlooking(db, *given, **options):
        find_touched(db, *given, **options)
        db.execute("DELETE FROM touched WHERE _batch = 'b1'")

    monkeypatch.setattr(proof, "find_touched", overlooking)
    assert_held(
        bench.run(source, batch="b2", people=people([1], op="D")), "readers see 4 rows, 0 would enter and 0 leave"
    )


@pytest.mark.parametrize(("sender", "hill"), [("clinic", "Hill"), ("upper(clinic)", "HILL"), ("_file", "Hill")])
def test_a_limited_account_replaces_and_deletes_only_its_own_records(bench, sender, hill):
    source = declare(bench, "merge", sender)
    bench.run(source, Hill=people([1, 2, 3]), Lake=people([4, 5, 6], "Lake"))

    def deliver(**files):
        shutil.rmtree(bench.root / "upload", ignore_errors=True)
        return run_delivery(bench.home, source, write_files(bench.root / "upload", **files), senders=[hill])

    for rows in (people([4], kg=61), people([4], op="D"), people([4], kg="quarantined")):
        with pytest.raises(UsageError, match="records of people that are not known to be theirs"):
            deliver(Hill=rows)
    with pytest.raises(UsageError, match="1 of the rows name another sender"):
        deliver(Lake=people([8], "Lake"))
    assert list(bench.states()) == ["b1"]
    assert deliver(Hill=together(people([1, 7], kg=61), people([2], op="D")))["status"] == "published"


def test_the_limit_holds_a_batch_if_another_sender_took_the_record_meanwhile(bench):
    source = declare(bench, "merge")
    bench.register(source, write_files(bench.root / "hill", people=people([4])), senders=["Hill"])
    bench.run(source, batch="lake", as_of=date(2026, 6, 1), people=people([4], "Lake"))
    assert_held(bench.run_unattended(source, "hill"), "not known to be theirs")
