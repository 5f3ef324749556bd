"""A returned workbook is a set of cell corrections, case by case."""

import shutil
import subprocess
from datetime import date

import openpyxl
import pytest

from pipeline.batches.arrival.pending import not_run, register_inbox
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.workbooks import hand_in_the_inbox
from pipeline.errors import DeliveryError, UsageError
from pipeline.report.feedback import feedback_on
from pipeline_tests.kit import Bench, moved, program, write_workbook
from pipeline_tests.workbooks import feedback_for, mend, rows_in

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]

SOURCE = """
    births = Table("births", key={key!r}, sender={sender!r}, files=["*"], deleted={deleted!r}, columns=[
        Code("id"), Text("clinic"), Date("day"),
        Number("kg", header="grams", parse="try_cast(raw.kg AS DOUBLE) / 1000"), Text("note"),
    ], rules=[Exclude("struck", "note = 'struck'"), Warn("heavy", "kg > 6", column="kg")])
    source = Source("own", mode={mode!r}, tables=[births], hold_above=1, date_order="dmy")
"""
HEADER = "id,clinic,day,grams,note\n"
OTHERS = "3,Hill,03/06/2026,3000,\n4,Lake,soon,3100,\n5,Lake,05/06/2026,2900,\n"
JUNE = "1,Hill,31/06/2026,3200,\n2,Hill,02/06/2026,9000,\n" + OTHERS
MODES = ["snapshot", "append", "merge"]


class Clinic:
    """After June, Hill's workbook has birth 1 in row 2, with a day that is none, and birth 2 in row 3, too heavy."""

    def __init__(self, bench, mode="snapshot", key=("id",), sender="clinic"):
        self.bench = bench
        self.source = bench.declare(SOURCE.format(mode=mode, key=key, sender=sender, deleted="note = 'deleted'"))
        self.deliver("june", JUNE, 6)

    def deliver(self, batch, rows, month):
        return self.bench.run(self.source, batch=batch, as_of=date(2026, month, 28), births=HEADER + rows)

    def workbook(self, sender="Hill"):
        return feedback_for(self.bench, self.source, sender)

    def hand_in(self, path, **options):
        return self.bench.hand_in(self.source, path, **options)

    @property
    def births(self):
        return {id: (day and day.day, kg) for id, day, kg in self.bench.sql("SELECT id, day, kg FROM own_clean.births")}


@pytest.mark.parametrize("mode", MODES)
def test_only_the_edited_cells_change_and_the_row_leaves_every_count(bench, mode):
    clinic = Clinic(bench, mode)
    done = clinic.hand_in(mend(clinic.workbook(), {2: {"day": date(2026, 6, 30)}, 3: {"grams": 4000}}))
    assert (done["summary"], done["not_taken"]) == ("2 cells corrected in 2 rows, of which 2 are kept now.", [])
    assert clinic.births == {"1": (30, 3.2), "2": (2, 4.0), "3": (3, 3.0), "5": (5, 2.9)}
    assert moved(done["changes"]) == {("june", "births", "entered"): [2], ("june", "births", "changed"): [3]}
    assert (bench.states(), bench.column("SELECT id FROM own_quarantine.births")) == ({"june": "published"}, ["4"])
    assert bench.sql("SELECT sender FROM audit.findings WHERE decision_id IS NULL") == [("Lake",)]
    assert bench.sql("SELECT quarantined, warned FROM audit.ledger") == [(1, 0)]
    with feedback_on(bench.home, clinic.source) as feedback:
        assert feedback.senders == {"Lake": 1}

    ((decision, *said),) = bench.sql("SELECT DISTINCT decision_id, kind, who FROM audit.decisions")
    assert said == ["release", "Hill"]
    assert bench.column("SELECT decision_id FROM audit.changes WHERE revision = 2") == [decision] * 2
    reverse_decision(bench.home, decision, Signature())
    assert clinic.births == {"2": (2, 9.0), "3": (3, 3.0), "5": (5, 2.9)}


def test_returned_unedited_or_twice_it_changes_nothing_and_says_so(bench):
    clinic = Clinic(bench)
    assert clinic.hand_in(mend(clinic.workbook()))["summary"] == "Nothing changes: no cell was edited."
    mended = mend(clinic.workbook(), {2: {"day": "30/06/2026"}})
    clinic.hand_in(mended)
    again = clinic.hand_in(mended)
    assert (again["summary"], again["changes"]) == ("Nothing changes: its corrections are made already.", [])
    assert len(bench.sql("FROM audit.decisions")) == 1


def test_a_row_that_is_still_wrong_is_counted_once_and_can_be_corrected_again(bench):
    clinic = Clinic(bench)
    done = clinic.hand_in(mend(clinic.workbook(), {2: {"day": "32/06/2026"}}))
    assert (done["kept"], done["still_out"][0][:41]) == (0, "Workbook row 2 is quarantined: day is not")
    assert bench.sql("SELECT rows_in, quarantined FROM audit.ledger") == [(5, 2)]
    second = clinic.workbook()
    assert rows_in(second)[2]["day"] == "32/06/2026"
    clinic.hand_in(mend(second, {2: {"day": "30/06/2026"}}))
    assert clinic.births["1"] == (30, 3.2)


@pytest.mark.parametrize("mode", ["snapshot", "merge"])
def test_after_a_newer_delivery_a_cell_applies_only_where_the_record_still_has_its_value(bench, mode):
    clinic = Clinic(bench, mode)
    june = mend(clinic.workbook(), {2: {"day": "30/06/2026", "grams": "3300"}, 3: {"grams": "4000"}})
    clinic.deliver("july", OTHERS + "2,Hill,12/06/2026,9000,\n1,Hill,31/06/2026,3250,\n", 7)
    done = clinic.hand_in(june)
    assert (clinic.births["1"], clinic.births["2"]) == ((30, 3.25), (12, 4.0))
    (lapsed,) = done["not_taken"]
    assert "another value since" in lapsed and lapsed.endswith("grams in workbook row 2.")


@pytest.mark.parametrize(
    ("mode", "july"), [("snapshot", OTHERS), ("merge", "1,Hill,,,deleted\n2,Hill,02/06/2026,9000,deleted\n")]
)
def test_a_record_that_was_removed_stays_removed(bench, mode, july):
    clinic = Clinic(bench, mode)
    june = mend(clinic.workbook(), {2: {"day": "30/06/2026"}, 3: {"grams": "4000"}})
    clinic.deliver("july", july, 7)
    done = clinic.hand_in(june)
    assert (list(clinic.births), done["changes"]) == (["3", "5"], [])
    assert "removed or replaced since" in done["not_taken"][0]


def test_the_workbook_of_an_undone_batch_changes_nothing(bench):
    clinic = Clinic(bench, "append")
    mended = mend(clinic.workbook(), {2: {"day": "30/06/2026"}})
    undo_batch(bench.home, "own", "june", Signature())
    clinic.deliver("july", "9,Lake,01/07/2026,3000,\n", 7)
    done = clinic.hand_in(mended)
    assert (done["summary"], done["batch"]) == ("Nothing changes: no edit could be taken.", "june")


@pytest.mark.parametrize(("mode", "batch"), [("snapshot", "july"), ("merge", "july"), *((m, "june") for m in MODES)])
def test_a_correction_holds_while_the_fault_is_delivered_and_gives_way_to_another_value(bench, mode, batch):
    clinic = Clinic(bench, mode)
    clinic.hand_in(mend(clinic.workbook(), {2: {"day": "30/06/2026", "grams": "3300"}, 3: {"grams": "4000"}}))
    clinic.deliver(batch, "2,Hill,02/06/2026,4100,\n1,Hill,31/06/2026,3250,new\n" + OTHERS, 7)
    assert (clinic.births["1"], clinic.births["2"]) == ((30, 3.25), (2, 4.1))


@pytest.mark.parametrize("mode", MODES)
def test_an_edited_key_changes_that_row_and_never_lands_on_another_record(bench, mode):
    clinic = Clinic(bench, mode)
    before, workbook = clinic.births, clinic.workbook()
    refused = clinic.hand_in(mend(workbook, {3: {"id": "5"}}))
    assert (clinic.births, "another record's" in refused["not_taken"][0]) == (before, True)
    clinic.hand_in(mend(workbook, {3: {"id": "22"}}))
    assert clinic.births == {"22": before.pop("2"), **before}
    logged = bench.sql("SELECT change, record_key, reason FROM audit.changes WHERE revision = 2 ORDER BY 1")
    assert logged == [("entered", "22", None), ("left", "2", "decision")]


def test_an_edited_key_does_not_become_a_version_of_another_nights_record(bench):
    clinic = Clinic(bench, "merge")
    clinic.deliver("july", "6,Hill,01/07/2026,8000,\n", 7)
    before = clinic.births
    assert not clinic.hand_in(mend(clinic.workbook(), {2: {"id": "5"}}))["decisions"]
    assert clinic.births == before


def test_without_a_key_the_row_is_found_and_keeps_its_file_and_sender(bench):
    source = bench.declare(SOURCE.format(mode="append", key=[], sender="_file", deleted=None))
    twins = HEADER + "1,,never,3200,\n1,,never,3200,\n"
    bench.run(source, Hill=twins, Lake=twins)
    bench.hand_in(source, mend(feedback_for(bench, source, "Hill"), {3: {"day": "30/06/2026"}}))
    assert bench.sql("SELECT _file, _row, kg FROM own_clean.births") == [("Hill.csv", 3, 3.2)]
    assert bench.sql("SELECT sender, kept FROM audit.senders ORDER BY 1") == [("Hill", 1), ("Lake", 0)]


def test_a_malformed_line_comes_back_whole(bench):
    source = bench.declare(SOURCE.format(mode="snapshot", key=["id"], sender="_file", deleted=None))
    bench.run(source, Hill=HEADER + "1,Hill,01/06/2026,3200,a,b\n2,Hill,02/06/2026,3000,\n")
    bench.hand_in(source, mend(feedback_for(bench, source, "Hill"), {2: {"note": "a and b"}}))
    assert bench.sql("SELECT kg, note FROM own_clean.births WHERE id = '1'") == [(3.2, "a and b")]


@pytest.mark.parametrize("mode", MODES)
def test_an_edit_that_makes_an_exclude_rule_fire_takes_the_row_out(bench, mode):
    clinic = Clinic(bench, mode)
    done = clinic.hand_in(mend(clinic.workbook(), {3: {"note": "struck"}}))
    assert (list(clinic.births), moved(done["changes"])) == (["3", "5"], {("june", "births", "left"): [3]})
    assert done["still_out"][0].startswith("Workbook row 3 is excluded")


def test_a_correction_to_a_kept_row_does_not_lose_it_to_its_duplicate(bench):
    clinic = Clinic(bench, "append")
    mended = mend(clinic.workbook(), {3: {"grams": "4000"}})
    clinic.deliver("july", "2,Hill,20/07/2026,1000,\n", 7)
    clinic.hand_in(mended)
    assert clinic.births["2"] == (2, 4.0)


def test_a_typed_decimal_comma_does_not_change_how_the_other_rows_are_read(bench):
    source = bench.declare("""source = Source("own", hold_above=1, tables=[
        Table("t", sender="clinic", columns=[Text("clinic"), Number("kg")])])""")
    bench.run(source, t="clinic,kg\nHill,1.234\nHill,x\n")
    bench.hand_in(source, mend(feedback_for(bench, source, "Hill"), {2: {"kg": "3,5"}}))
    assert bench.column("SELECT kg FROM own_clean.t ORDER BY _row") == [1.234, 3.5]


def test_corrections_can_bring_a_held_batch_under_its_threshold(bench):
    source = bench.declare(SOURCE.format(mode="snapshot", key=["id"], sender="clinic", deleted=None))
    assert bench.run(source, set={"hold_above": 0.3}, births=HEADER + JUNE)["status"] == "held"
    assert (
        bench.hand_in(source, mend(feedback_for(bench, source, "Hill"), {2: {"day": "30/06/2026"}}))["status"]
        == "published"
    )
    with pytest.raises(UsageError, match="nothing to accept"):
        accept_batch(bench.home, "own", "b1", Signature())


def reversed_rows(sheet, columns=None):
    rows = [[cell.value for cell in row] for row in sheet.iter_rows(min_row=2)]
    for row, values in zip(sheet.iter_rows(min_row=2), reversed(rows), strict=True):
        for cell, value in list(zip(row, values, strict=True))[:columns]:
            cell.value = value


def test_sorting_changes_nothing_and_added_or_removed_rows_are_named(bench):
    clinic = Clinic(bench)
    before, workbook = clinic.births, clinic.workbook()
    assert clinic.hand_in(mend(workbook, then=reversed_rows))["summary"] == "Nothing changes: no cell was edited."
    with pytest.raises(DeliveryError, match="sorted without"):
        clinic.hand_in(mend(workbook, then=lambda sheet: reversed_rows(sheet, sheet.max_column - 1)))

    def add_and_remove(sheet):
        sheet.append(["", "", "9", "Hill", "09/06/2026", "3000"])
        sheet.append(["", "", "8", *(cell.value for cell in sheet[3][3:])])
        sheet.delete_rows(2)

    added, removed = clinic.hand_in(mend(workbook, then=add_and_remove))["not_taken"]
    assert "Added or copied rows are not taken: workbook row 3, workbook row 4." in added
    assert "what was row 2." in removed
    assert clinic.births == before


@pytest.mark.parametrize("ending", ["xlsx", "ods", "xls"])
def test_saving_with_libreoffice_changes_nothing(bench, ending):
    office, clinic = program("soffice"), Clinic(bench)
    clinic.deliver("june", JUNE + '007,Hill,never,3.20,"=1+1\r\n  TRUE_x000D_é"\n', 6)
    mended = mend(clinic.workbook(), {2: {"day": "30/06/2026"}})
    profile = f"-env:UserInstallation={(bench.root / 'office').as_uri()}"
    subprocess.run([office, profile, "--headless", "--convert-to", ending, "--outdir", bench.root, mended], check=True)
    done = clinic.hand_in(bench.root / f"{mended.stem}.{ending}")
    assert (done["cells"], done["not_taken"], clinic.births["1"]) == (1, [], (30, 3.2))


def test_a_workbook_without_this_homes_stamp_is_refused_and_is_never_a_delivery(bench, tmp_path_factory):
    clinic = Clinic(bench)
    workbook = clinic.workbook()
    elsewhere = Clinic(Bench(tmp_path_factory.mktemp("elsewhere"))).workbook()
    unstamped = mend(workbook, then=lambda sheet: sheet.parent.remove(sheet.parent.worksheets[-1]))
    for path in (elsewhere, unstamped):
        with pytest.raises(DeliveryError, match="stamp is missing or is not one that this home made"):
            clinic.hand_in(path)
    as_text = write_workbook(bench.root / "saved.csv", openpyxl.load_workbook(workbook).worksheets[1].values)
    with pytest.raises(DeliveryError, match="is no delivery; hand in that workbook itself"):
        clinic.hand_in(as_text)
    assert bench.states() == {"june": "published"}


@pytest.mark.parametrize(("sender", "hill", "lake"), [("clinic", "Hill", "Lake"), ("upper(clinic)", "HILL", "LAKE")])
def test_a_limited_account_corrects_only_its_senders_rows(bench, sender, hill, lake):
    clinic = Clinic(bench, sender=sender)
    account, before = {"who": "nurse", "senders": [hill]}, clinic.births
    with pytest.raises(UsageError, match="this workbook is another's"):
        clinic.hand_in(mend(clinic.workbook(lake), {2: {"day": "04/06/2026"}}), **account)
    with pytest.raises(UsageError, match="give the record to another sender"):
        clinic.hand_in(mend(clinic.workbook(hill), {3: {"clinic": "Lake"}}), **account)
    assert clinic.births == before
    assert (
        clinic.hand_in(mend(clinic.workbook(hill), {2: {"day": "30/06/2026"}, 3: {"grams": 1}}), **account)["kept"] == 2
    )
    assert bench.sql("SELECT DISTINCT who, why LIKE '%handed in by nurse' FROM audit.decisions") == [(hill, True)]


def test_a_workbook_in_the_inbox_is_handed_in_once_and_makes_no_batch(bench):
    clinic = Clinic(bench)
    bench.settings("settle_seconds = 0")
    bench.home.inbox("own").mkdir(parents=True)
    shutil.copy(mend(clinic.workbook(), {2: {"day": "30/06/2026"}}), bench.home.inbox("own"))
    for _ in range(2):
        hand_in_the_inbox(bench.home, clinic.source)
        register_inbox(bench.home, clinic.source)
    (entry,) = not_run(bench.home, clinic.source)
    assert ("1 cell corrected" in entry.sentence, entry.is_ignored) == (True, False)
    assert (clinic.births["1"], bench.states()) == ((30, 3.2), {"june": "published"})


@pytest.mark.parametrize("mode", MODES)
def test_a_sender_mends_its_own_typo_in_the_same_workbook_and_the_older_copy_changes_nothing(bench, mode):
    clinic = Clinic(bench, mode)
    typo, right = (mend(clinic.workbook(), {3: {"grams": grams}}) for grams in (400, 4000))
    assert [clinic.hand_in(path)["cells"] for path in (typo, right, typo, right)] == [1, 1, 0, 0]
    assert clinic.births["2"] == (2, 4)


def test_sending_a_workbook_again_does_not_overrule_the_steward_who_reversed_it(bench):
    clinic = Clinic(bench)
    path = mend(clinic.workbook(), {3: {"grams": 4000}})
    reverse_decision(bench.home, clinic.hand_in(path)["decisions"][0], Signature("a steward"))
    again = clinic.hand_in(path)
    assert (again["cells"], clinic.births["2"]) == (0, (2, 9))
    assert "A steward has reversed" in again["not_taken"][0]


def test_a_late_workbook_for_a_merged_night_leaves_a_record_that_was_appended_since(bench):
    clinic = Clinic(bench, "merge")
    late = mend(clinic.workbook(), {2: {"day": "30/06/2026"}})
    july = HEADER + "1,Hill,29/06/2026,3300,\n"
    bench.run(clinic.source, batch="july", as_of=date(2026, 7, 28), set={"mode": "append"}, births=july)
    assert (clinic.hand_in(late)["cells"], clinic.births["1"]) == (0, (29, 3.3))
