import json
import shutil
import tempfile
from collections import Counter
from datetime import date
from pathlib import Path

import openpyxl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from pipeline.batches.arrival.pending import newly_delivered, register_inbox
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.tasks import list_tasks
from pipeline.errors import DeliveryError
from pipeline.sources.beneficiaries import source
from pipeline_tests.kit import write_workbook
from pipeline_tests.sources.beneficiaries.office import BORN, HEADER, OFFICER, SCHEMA, Office, person

pytestmark = pytest.mark.slow


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path)


def counts(outcome):
    return tuple(outcome["upload"][count] for count in ("rows", "inserted", "duplicates", "invalid"))


@pytest.mark.parametrize("ending", ["xlsx", "xls", "ods", "csv"])
def test_every_format_gives_the_same_registry(office, ending):
    rows = [
        ["Cash transfer, March"],
        [],
        HEADER,
        person("Ann", "007"),
        person("Bo", 123456789012),
        person("Cy", "007 ", "x"),
    ]
    outcome = office.send(write_workbook(office.root / f"list.{ending}", [*rows, person("Di", 5)]))
    assert counts(outcome) == (4, 2, 1, 1)
    assert office.sql("SELECT national_id, dob, _row FROM beneficiaries_registry.individuals ORDER BY _row") == [
        ("123456789012", BORN, 5),
        ("5", BORN, 7),
    ]


def test_copies_are_all_flagged_whatever_their_case_and_blanks_equal_nothing(office):
    office.upload("a.xlsx", person("Ann", "ab1"), person("Bo", " AB1 "), person("Cy", None), person("Di", " "))
    assert office.registry() == ["Cy", "Di"]
    assert [task["members"] for task in list_tasks(office.home)] == [[("a", 2), ("a", 3)]]


def test_upload_clash_undo_fix_and_upload_again_from_the_command_line(office):
    write_workbook(first := office.root / "north.xlsx", [HEADER, person("Ann", "1"), person("Bo", "2")])
    write_workbook(
        second := office.root / "south.xlsx",
        [HEADER, person("Cy", "2"), person("Di", "3"), person("=1+1", "4", "soon")],
    )
    office.cli("run", "beneficiaries", first)
    assert counts(office.json("run", "beneficiaries", second)) == (3, 1, 1, 1)
    assert office.sql(
        "SELECT batch, row_number, in_registry, other_batch, other_row FROM beneficiaries_registry.flags"
    ) == [
        ("north", 3, True, "south", 2),
        ("south", 2, False, "north", 3),
    ]
    reports = office.home.reports("beneficiaries", "south")
    assert "Another record has the same national_id: row 3 of batch north." in (reports / "upload.html").read_text()

    office.cli("undo", "beneficiaries", "south", "--who", "clerk", "--why", "wrong ids")
    assert office.registry() == ["Ann", "Bo"]
    assert office.sql("FROM beneficiaries_registry.flags") == []
    assert office.sql("SELECT kind, batch, who, why FROM audit.decisions") == [("undo", "south", "clerk", "wrong ids")]

    book = openpyxl.load_workbook(reports / "flagged.xlsx")
    sheet = book.active
    assert [cell.coordinate for row in sheet for cell in row if cell.fill.fgColor.rgb == "FFFFC7CE"] == ["F2", "E4"]
    assert (sheet["C4"].value, sheet["C4"].data_type) == ("=1+1", "s")
    sheet["F2"], sheet["E4"] = "9", date(1990, 1, 2)
    book.save(second)
    again = office.json("run", "beneficiaries", second)
    assert (again["batch"], counts(again)) == ("south-2", (3, 3, 0, 0))
    assert again["notes"] == ["Duplicates were sought by national_id."]
    assert [batch["status"] for batch in office.json("status")] == ["published", "undone", "published"]


def test_without_an_undo_the_marked_workbook_holds_only_the_rows_that_are_out(office):
    rows = [person("Ann", "1", "25/12/1980"), person("", "2", "01/02/1975")]
    office.upload("a.csv", *rows)
    book = openpyxl.load_workbook(office.home.reports("beneficiaries", "a") / "flagged.xlsx")
    book.active["C2"] = "Bo"
    book.save(fixed := office.root / "fixed.xlsx")
    assert (office.hand_in(source, fixed)["kept"], office.states()) == (1, {"a": "published"})
    assert not (office.home.reports("beneficiaries", "a") / "flagged.xlsx").exists()
    assert office.column("SELECT dob FROM beneficiaries_registry.individuals WHERE first_name = 'Bo'") == [
        date(1975, 2, 1)
    ]


def test_two_processes_insert_one_id_once(office):
    paths = [write_workbook(office.root / name / "list.xlsx", [HEADER, person(name, "1")]) for name in ("Ann", "Bo")]
    processes = [office.fork("run", "beneficiaries", path, "--json") for path in paths]
    outcomes = [json.loads(process.communicate()[0]) for process in processes]
    assert sorted(o["batch"] for o in outcomes) == ["list", "list-2"]
    assert sorted(map(counts, outcomes)) == [(1, 0, 1, 0), (1, 1, 0, 0)]
    assert len(office.registry()) == 1


def test_the_same_file_is_not_loaded_twice(office):
    office.upload("a.csv", person("Ann", None))
    assert office.send(office.root / "a.csv")["batch"] == "a"
    copy = office.send(shutil.copy(office.root / "a.csv", office.root / "b.csv"))
    assert "already loaded, in batch 'a'" in copy["notes"][0]
    assert office.registry() == ["Ann"]


def test_accept_closes_the_tasks_and_keeps_the_rows_out(office):
    office.upload("a.csv", person("Ann", "1"), person("Bo", "1"), person("Cy", "2"))
    accepted = accept_batch(office.home, "beneficiaries", "a", OFFICER)
    office.run(source, office.root / "a.csv", batch="a", force=True)
    assert (office.registry(), list_tasks(office.home)) == (["Cy"], [])
    reverse_decision(office.home, accepted.decisions[0], OFFICER)
    assert len(list_tasks(office.home)) == 1


@pytest.fixture(scope="module")
def four_copies(tmp_path_factory):
    office = Office(tmp_path_factory.mktemp("four_copies"))
    office.upload("a.csv", person("Ann", "1"))
    office.upload("b.csv", person("Bo", "1"), person("Cy", "1"))
    office.upload("c.csv", person("Di", "1"))
    return office


@pytest.mark.parametrize(("keep", "registry"), [("a:2", ["Ann"]), ("b:3", ["Cy"]), ("c:2", ["Di"]), ("none", ["Ann"])])
def test_a_task_keeps_one_copy_or_none(four_copies, tmp_path, keep, registry):
    office = four_copies.copy_to(tmp_path)
    (task,) = list_tasks(office.home)
    settle_reviews(office.home, [task["review_id"]], "keep", keep, OFFICER)
    assert (office.registry(), list_tasks(office.home)) == (registry, [])
    office.upload("d.csv", person("Ed", "1"))
    assert (office.registry(), len(list_tasks(office.home))) == (registry, 1)


def test_undoing_the_upload_whose_copy_was_kept_brings_the_old_record_back(office):
    office.upload("a.csv", person("Ann", "1"))
    office.upload("b.csv", person("Bo", "1"))
    settle_reviews(office.home, [list_tasks(office.home)[0]["review_id"]], "keep", "b:2", OFFICER)
    undo_batch(office.home, "beneficiaries", "b", OFFICER)
    assert office.registry() == ["Ann"]


def test_programmes_have_their_own_fields_and_their_own_uniqueness(office):
    office.programme("school", {"properties": {**SCHEMA["properties"], "grade": {"type": "integer"}}})
    office.upload("a.csv", person("Ann", "1"), programme="cash")
    office.upload("b.csv", [*person("Bo", "1"), 4], header=[*HEADER, "Grade"], programme="school")
    assert office.sql("SELECT programme, grade FROM beneficiaries_registry.individuals") == [
        ("cash", None),
        ("school", 4),
    ]
    assert office.sql("SELECT first_name, grade FROM beneficiaries_registry.individuals_school") == [("Bo", 4)]
    assert "cash, school" in office.cli("run", "beneficiaries", office.root / "a.csv", expect=2).stderr


def test_the_inbox_subfolder_names_the_programme_and_a_changed_file_is_a_new_upload(office):
    office.settings("settle_seconds = 0")
    office.programme("school", SCHEMA)
    path = office.home.inbox("beneficiaries") / "school" / "list.csv"
    for name, batch in (("Ann", "list"), ("Bob", "list-2")):
        write_workbook(path, [HEADER, person(name, name)])
        register_inbox(office.home, source)
        assert [(each.name, each.scope) for each, _ in newly_delivered(office.home, source)] == [(batch, "school")]
        office.run(source, path, batch=batch, set={"programme": "school"})
    assert office.registry() == ["Ann", "Bob"]


def test_a_filled_template_uploads(office):
    office.cli("template", "beneficiaries", path := office.root / "blank.xlsx")
    book = openpyxl.load_workbook(path)
    assert [cell.value for cell in book.active[1]] == [
        "First name",
        "Last name",
        "Date of birth",
        "National Identification",
    ]
    book.active.append(person("Ann", "1"))
    book.save(path)
    assert counts(office.send(path)) == (1, 1, 0, 0)


def test_a_second_sheet_of_people_is_not_passed_over(office):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("South")):
        sheet.append(HEADER)
        sheet.append(person("Ann", sheet.title))
    book.save(path := office.root / "two.xlsx")
    with pytest.raises(DeliveryError, match="'Sheet' and 'South'"):
        office.send(path)


class Uploads(RuleBasedStateMachine):
    """The model replays the uploads that are not undone, in order."""

    def __init__(self):
        super().__init__()
        self.office = Office(Path(tempfile.mkdtemp()))
        self.uploads, self.undone = {}, {}

    @rule(rows=st.lists(st.tuples(st.sampled_from(["a", "A", "b", "c", None]), st.booleans()), min_size=1, max_size=3))
    def upload(self, rows):
        batch = f"u{len(self.uploads)}"
        self.uploads[batch] = [(f"{batch}r{at}", id, valid) for at, (id, valid) in enumerate(rows)]
        self.office.upload(
            f"{batch}.csv", *(person(n, id, BORN if valid else "x") for n, id, valid in self.uploads[batch])
        )

    @precondition(lambda self: self.uploads)
    @rule(data=st.data())
    def undo_or_take_that_back(self, data):
        batch = data.draw(st.sampled_from(sorted(self.uploads)))
        if batch in self.undone:
            reverse_decision(self.office.home, self.undone.pop(batch), OFFICER)
        else:
            (self.undone[batch],) = undo_batch(self.office.home, "beneficiaries", batch, OFFICER).decisions

    @invariant()
    def agrees_with_the_model(self):
        taken, names = set(), []
        for rows in (rows for batch, rows in self.uploads.items() if batch not in self.undone):
            copies = Counter(id.lower() for _, id, _ in rows if id)
            inserted = [
                (n, id)
                for n, id, valid in rows
                if valid and (not id or (copies[id.lower()] == 1 and id.lower() not in taken))
            ]
            taken |= {id.lower() for _, id in inserted if id}
            names += [name for name, _ in inserted]
        assert self.office.registry() == sorted(names)

    def teardown(self):
        shutil.rmtree(self.office.root)


TestUploads = Uploads.TestCase
TestUploads.settings = settings(max_examples=8, stateful_step_count=8)
