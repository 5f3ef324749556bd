"""What mode merge means to each built-in source."""

import csv
from datetime import timedelta

import pytest

from pipeline.deciding.batches import undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.tasks import list_tasks
from pipeline.sources import ehr, tb
from pipeline_tests.kit import AS_OF, ledger
from pipeline_tests.sources.beneficiaries.office import HEADER, Office, person

pytestmark = pytest.mark.slow
MERGE = {"mode": "merge", "hold_above": 1}
PATIENTS = "Id,BIRTHDATE,DEATHDATE,FIRST,LAST,ADDRESS\n"
RESULTS = "DATE,PATIENT,CODE,VALUE,UNITS\n"


def test_ehr_takes_a_move_a_death_an_early_result_and_a_deletion(bench):
    bench.settings("hold_if_shrunk_by = 1")

    def night(number, **files):
        return bench.run(ehr.source, batch=f"n{number}", as_of=AS_OF + timedelta(number), set=MERGE, **files)

    def gaps():
        return dict(bench.sql("SELECT patient_id, gap_flag FROM ehr_gold.care_gap_a1c"))

    diagnoses = "START,PATIENT,CODE\n" + "".join(f"2020-01-01,{id},44054006\n" for id in "abc")
    night(0, patients=PATIENTS + "a,1950-01-01,,Ada,One,Hill\nb,1960-01-01,,Bo,Two,Hill", conditions=diagnoses)
    assert gaps() == {"a": True, "b": True}
    moved_and_died = PATIENTS + "a,1950-01-01,,Ada,One,Lake\nb,1960-01-01,2026-07-01,Bo,Two,Hill"
    counts = ledger(night(1, patients=moved_and_died, observations=RESULTS + "2026-07-01,c,4548-4,7.0,%"))
    assert (counts["patients"], counts["observations"], gaps()) == ((2, 2, 0, 0), (1, 0, 1, 0), {"a": True})
    assert (bench.column("SELECT address FROM ehr_silver.patients ORDER BY 1"), list_tasks(bench.home)) == (
        ["Hill", "Lake"],
        [],
    )

    night(2, patients=PATIENTS + "c,1950-01-01,,Ada,One,Lake")
    assert gaps() == {"a": True, "c": False}
    assert bench.sql("SELECT patient_id, other_patient_id FROM ehr_silver.identity_review") in (
        [("a", "c")],
        [("c", "a")],
    )
    night(3, observations="DATE,PATIENT,ENCOUNTER,CODE,DELETED\n2026-07-01,c,,4548-4,true")
    assert gaps() == {"a": True, "c": True}

    (task,) = list_tasks(bench.home)
    settle_reviews(bench.home, [task["review_id"]], "different", "", Signature())
    night(4, patients=PATIENTS + "c,1950-01-01,,Ada,One,Bay\nc,1950-01-01,,Ada,One,Cove")
    assert (list_tasks(bench.home), (3, "repeated_patient_id", "quarantine") in bench.findings("n4")) == ([], True)
    assert bench.column("SELECT status FROM ehr_silver.identity_review") == ["different"]


def test_generated_nights_end_as_a_plain_replay_of_their_files_does(bench):
    bench.cli("generate", "ehr", feed := bench.root / "feed", "--size", 12, "--nights", 3, "--as-of", AS_OF)
    addresses = {}
    for number, folder in enumerate(sorted(feed.iterdir())):
        assert bench.run(ehr.source, folder, batch=folder.name, as_of=AS_OF + timedelta(number), set=MERGE)["changes"]
        with (folder / "patients.csv").open(encoding="utf-8") as file:
            addresses |= {row["Id"]: row["ADDRESS"] for row in csv.DictReader(file)}
    assert (number, dict(bench.sql("SELECT patient_id, address FROM ehr_silver.patients"))) == (3, addresses)
    assert all(bench.sql("SELECT sum(inserted), sum(updated), sum(deleted), sum(let_in) FROM audit.ledger")[0])


def test_a_tb_page_that_is_scanned_again_replaces_its_lines(bench):
    def scan(batch, *lines):
        rows = "".join(f"A00001{page:03},{line},01/02/2026,{number}\n" for page, line, number in lines)
        bench.run(
            tb.source, batch=batch, set=MERGE, register="Page_ID,Record_number,tb_reg_date,tb_reg_number\n" + rows
        )
        return bench.column("SELECT tb_reg_number FROM tb_clean.tb_reg ORDER BY 1")

    assert scan("first", (1, 1, "a"), (1, 2, "b"), (2, 1, "c")) == ["a", "b", "c"]
    assert scan("again", (1, 1, "d")) == ["c", "d"]
    assert bench.column("SELECT count(*) FROM tb_refinery.tb_reg") == [2]


def test_a_file_with_an_id_column_updates_people_and_inserts_nobody(tmp_path):
    office = Office(tmp_path)
    office.upload("first.xlsx", person("Ada", "1"), person("Bo", "2"), person("Cy", "3"))
    updates = [["u1", *person("Adah", "1")], ["u2", *person("Bo", "22")], ["u9", *person("Nobody", "9")]]
    outcome = office.upload("changes.xlsx", *updates, header=["ID", *HEADER])
    people = "SELECT first_name, national_id FROM beneficiaries_registry.individuals ORDER BY 1"
    assert office.sql(people) == [("Adah", "1"), ("Bo", "22"), ("Cy", "3")]
    assert (outcome["tables"][0]["updated"], office.findings("changes")) == (2, [(4, "unknown_record", "quarantine")])

    # The id is now known, so everything else may change; and a column that the file lacks is left alone.
    office.upload("more.xlsx", ["u1", "Eve", "Other", "1990-01-01"], header=["ID", *HEADER[:3]])
    assert office.sql(people) == [("Bo", "22"), ("Cy", "3"), ("Eve", "1")]
    office.upload("new.xlsx", person("Di", "2"), person("Ed", "22"))
    assert office.sql(people) == [("Bo", "22"), ("Cy", "3"), ("Di", "2"), ("Eve", "1")]
    undo_batch(office.home, "beneficiaries", "changes", Signature())
    assert office.sql(people) == [("Ada", "1"), ("Bo", "2"), ("Cy", "3"), ("Ed", "22")]
