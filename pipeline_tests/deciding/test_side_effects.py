"""A decision takes nobody else out of the registry, and says which rows it moves."""

import pytest

from pipeline.deciding.batches import reverse_decision, undo_batch
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.rows import reject_correction, release_row
from pipeline.deciding.tasks import list_tasks
from pipeline.errors import UsageError
from pipeline.sources.beneficiaries import source
from pipeline_tests.kit import contents, moved
from pipeline_tests.sources.beneficiaries.office import OFFICER, SCHEMA, Office, person
from pipeline_tests.workbooks import mend, rows_in

pytestmark = pytest.mark.slow
WU = "0000000201"


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path, {"properties": {"national_id": SCHEMA["properties"]["national_id"] | {"minLength": 4}}})


def release(office, batch, row, **values):
    return release_row(office.home, "beneficiaries", batch, "individuals", row, values, OFFICER)


def keep(office, answer):
    (task,) = list_tasks(office.home)
    return settle_reviews(office.home, [task["review_id"]], "keep", answer, OFFICER)


def test_a_corrected_id_that_a_later_upload_has_makes_the_corrected_row_the_duplicate(office):
    office.upload("june.csv", person("Tom", "201"))
    office.upload("july.csv", person("Wu", WU))
    result = release(office, "june", 2, national_id=WU)
    assert (office.registry(), result.complete) == (["Wu"], False)
    assert "quarantined by duplicate" in result.notes[0] and "row 2 of batch july" in result.notes[0]

    chosen = keep(office, "june:2")
    assert office.registry() == ["Tom"]
    assert moved(chosen.changes).items() >= {("june", "individuals", "entered"): [2]}.items()
    assert moved(chosen.changes)["july", "individuals", "left"] == [2]
    reverse_decision(office.home, chosen.decisions[0], OFFICER)
    assert office.registry() == ["Wu"]
    undone = undo_batch(office.home, "beneficiaries", "july", OFFICER)
    assert office.registry() == ["Tom"]
    office.upload("august.csv", person("Xi", WU))
    assert office.registry() == ["Tom"]
    reverse_decision(office.home, undone.decisions[0], OFFICER)
    assert office.registry() == ["Wu"]


def test_the_same_holds_within_one_upload(office):
    office.upload("june.csv", person("Tom", "201"), person("Wu", WU))
    assert not release(office, "june", 2, national_id=WU).complete
    assert office.registry() == ["Wu"]


def test_a_mended_workbook_closes_the_review_until_that_is_reversed(office):
    office.upload(
        "a.csv", person("Ann", "1111"), person("Bo", "1111"), person("Cy", "3333", "never"), person("Di", "4")
    )
    flagged = office.home.reports("beneficiaries", "a") / "flagged.xlsx"
    done = office.hand_in(
        source, mend(flagged, {3: {"National Identification": "2222"}, 4: {"Date of birth": "1970-01-01"}})
    )
    assert (office.registry(), list_tasks(office.home)) == (["Ann", "Bo", "Cy"], [])
    assert office.column("SELECT _reason FROM beneficiaries_quarantine.individuals") == [
        "national_id has a length below 4"
    ]
    assert office.sql("FROM beneficiaries_registry.flags WHERE in_registry") == []
    assert [row["First name"] for row in rows_in(flagged).values()] == ["Di"]

    for decision in done["decisions"]:
        reverse_decision(office.home, decision, OFFICER)
    assert keep(office, "a:3").complete and office.registry() == ["Bo"]


def test_a_file_that_is_mended_and_uploaded_again_closes_the_review_and_replaces_the_old_rows(office):
    office.upload("a.csv", person("Ann", "1111"), person("Bo", "1111"), person("Cy", "3333", "never"))
    (task,) = list_tasks(office.home)
    late = mend(office.home.reports("beneficiaries", "a") / "flagged.xlsx", {3: {"National Identification": "9999"}})
    office.upload("mended.csv", person("Ann", "1111"), person("Bo", "2222"), person("Cy", "3333"))
    assert (office.registry(), list_tasks(office.home)) == (["Ann", "Bo", "Cy"], [])
    assert office.column("SELECT _reason FROM beneficiaries_quarantine.individuals ORDER BY _row") == [
        f"This row was replaced by a mended one (see batch mended, row {row})" for row in (2, 3, 4)
    ]
    with pytest.raises(UsageError, match="was replaced by row 4 of batch 'mended'"):
        release(office, "a", 4, dob="1970-01-01")
    with pytest.raises(UsageError, match="a mended upload has replaced"):
        settle_reviews(office.home, [task["review_id"]], "keep", "a:3", OFFICER)
    assert office.hand_in(source, late)["decisions"] == []

    undo_batch(office.home, "beneficiaries", "mended", OFFICER)
    assert keep(office, "a:3").complete and office.registry() == ["Bo"]


def test_a_replaced_row_stays_out_when_what_it_clashed_with_is_undone(office):
    office.upload("a.csv", person("Ann", "1111"))
    office.upload("b.csv", person("Bo", "1111"))
    office.upload("c.csv", person("Bo", "2222"))
    undo_batch(office.home, "beneficiaries", "a", OFFICER)
    assert office.sql("SELECT first_name, national_id FROM beneficiaries_registry.individuals") == [("Bo", "2222")]


def test_somebody_else_with_the_id_replaces_nobody_and_is_not_displaced(office):
    office.upload("a.csv", person("Ann", "1111"), person("Bo", "1111"))
    office.upload("b.csv", ["Cy", "Other", "1955-05-05", "1111"])
    with pytest.raises(UsageError, match=r"Nothing was recorded.*take row 2 of individuals in batch 'b' away"):
        keep(office, "a:2")
    assert (office.registry(), office.sql("FROM audit.decisions")) == (["Cy"], [])


def test_an_invalid_copy_cannot_be_the_one_that_is_kept(office):
    office.upload("a.csv", person("Ann", "1111"))
    office.upload("b.csv", person("Anne", "1111", "never"))
    with pytest.raises(UsageError, match="cannot be the one that is kept: dob is not a believable date"):
        keep(office, "b:2")
    assert office.registry() == ["Ann"]


@pytest.mark.parametrize("answer", ["none", "a:2"])
def test_withheld_copies_come_back_when_the_record_that_stayed_is_undone(office, answer):
    office.upload("a.csv", person("Ann", "1111"))
    office.upload("b.csv", person("Anne", "1111"))
    keep(office, answer)
    result = undo_batch(office.home, "beneficiaries", "a", OFFICER)
    assert (office.registry(), moved(result.changes)["b", "individuals", "entered"]) == (["Anne"], [2])


def test_a_dry_run_names_the_other_rows_and_changes_nothing(office):
    office.upload("a.csv", person("Ann", "1111"), person("Bo", "1111"))
    words = ("release", "beneficiaries", "a", "individuals", 3, "--value", "national_id=2222")
    before = contents(office.home.root)
    foreseen, out = office.json(*words, "--dry-run"), office.cli(*words, "--dry-run").stdout
    assert contents(office.home.root) == before
    assert "2 rows of individuals in beneficiaries batch a would enter (row 2, 3)." in out
    done = office.json(*words)
    assert (foreseen["changes"], foreseen["decisions"]) == (done["changes"], [])
    assert office.sql(
        "SELECT row_number, change, decision_id FROM audit.changes WHERE table_name = 'individuals' ORDER BY 1"
    ) == [(row, "entered", done["decisions"][0]) for row in (2, 3)]


FAMILY = """
    people = Table("people", key=["id"], columns=[Code("id"), Number("kg")],
        rules=[Correct("grams", "kg > 1000", set={"kg": "kg / 1000"}), Quarantine("heavy", "kg > $most"), %s])
    visits = Table("visits", columns=[Code("person")], rules=[References("who", "person", to="people")])
    source = Source("own", hold_above=1, tables=[people, visits], parameters={"most": Parameter(200)})
"""
FILES = {"people": "id,kg\n1,3000\n2,250\n3,100", "visits": "person\n1\n3"}


def test_rows_that_refer_to_a_row_leave_with_it_and_are_named(bench):
    bench.run(bench.declare(FAMILY % ""), **FILES)
    result = reject_correction(bench.home, "own", "b1", "people", 2, None, OFFICER)
    assert moved(result.changes) == {("b1", "people", "left"): [2], ("b1", "visits", "left"): [2]}


def test_a_decision_applies_neither_a_changed_limit_nor_a_new_rule_to_other_rows(bench):
    bench.run(bench.declare(FAMILY % ""), **FILES)
    bench.declare(FAMILY % 'Quarantine("new", "kg = 100")')
    with pytest.raises(UsageError, match=r"rules have changed.*loses 1 row of people.*apply them first"):
        release_row(bench.home, "own", "b1", "people", 3, {}, OFFICER)
    bench.declare(FAMILY % "")
    bench.settings("[own]\nmost = 50")
    assert moved(release_row(bench.home, "own", "b1", "people", 3, {}, OFFICER).changes) == {
        ("b1", "people", "entered"): [3]
    }
