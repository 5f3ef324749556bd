"""After each fetch, our tables equal the database's."""

import re
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from datetime import datetime
from random import Random

import pytest
import sqlalchemy as sa

from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.erasure import erase
from pipeline.errors import HealthpipeError
from pipeline.fetching import draft_fetched_source
from pipeline.sources import find_source
from pipeline.store.exchanges.fetches import fetched_deliveries, read_state, save_state
from pipeline_tests.fetching import servers
from pipeline_tests.fetching.clinic import ORIGIN, SOURCE, brought, files_with, only, ran, set_up, weights
from pipeline_tests.kit import ROOT, ledger

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]
UNHELD = "hold_if_shrunk_by = 1"


def said(outcome):
    return [note for note in outcome["notes"] if re.match("The origin|That makes|Changes to", note)]


def drafted(bench, tables="", origin=ORIGIN):
    draft = draft_fetched_source(bench.home, "own", origin, tables, {})
    bench.source = find_source(bench.home, "own")
    return draft.path.read_text()


class History:
    """Random changes to a table whose version is a time, one whose version counts, and one without a key."""

    def __init__(self, db, seed):
        self.db, self.random, self.late = db, Random(seed), None
        db.do(
            f"CREATE TABLE timed (id int PRIMARY KEY, amount decimal(5, 1), date_changed {db.time} NULL)",
            "CREATE TABLE counted (id varchar(9), part int, amount int, version int, PRIMARY KEY (id, part))",
            "CREATE TABLE bare (id int, amount int)",
        )

    def change(self):
        choose = self.random.choice
        id, amount = choose(range(1, 6)), choose(["NULL", 5, -5, 0])
        time, version = choose(["NULL", *(f"'{y}-01-01 10:00:00'" for y in (2020, 2021, 2050))]), choose(["NULL", 1, 2])
        table, where, row, edit = choose([
            ("timed", f"id = {id}", f"{id}, {amount}, {time}", f"date_changed = {time}"),
            ("counted", f"part = {id}", f"'a', {id}, {amount}, {version}", f"version = {version}"),
            ("bare", f"id = {id}", f"{id}, {amount}", f"id = {id + 1}"),
        ])  # fmt: skip
        delete, insert = f"DELETE FROM {table} WHERE {where}", f"INSERT INTO {table} VALUES ({row})"
        update, add = f"UPDATE {table} SET amount = {amount}", [insert] if table == "bare" else [delete, insert]
        self.db.do(*choose([add, add, [delete], [f"{update} WHERE {where}"], [f"{update}, {edit} WHERE {where}"]]))

    def begin_late(self, id):
        """It commits only after the next fetch, with a version from years before."""
        self.late = self.db.engine.connect()
        self.late.execute(sa.text(f"INSERT INTO timed VALUES ({id}, 1, '2019-01-01 00:00:00')"))

    def commit_late(self):
        self.late.commit()
        self.late.close()


@only("postgresql", "mysql")
@pytest.mark.parametrize(
    "seed, nights", [(0, 4), *(pytest.param(seed, 10, marks=pytest.mark.long) for seed in range(1, 9))]
)
def test_after_any_history_our_tables_equal_theirs(bench, db, seed, nights):
    history = History(db, f"{db.kind} {seed}")
    bench.home.create()
    bench.settings(UNHELD)
    drafted(bench, "timed,counted,bare")
    db.do("INSERT INTO timed VALUES (1, 5, NULL)")
    columns = {"timed": "id, amount, date_changed", "counted": "id, part, amount, version", "bare": "id, amount"}
    for night in range(nights):
        for _ in range(25):
            history.change()
        history.begin_late(100 + night)
        try:
            (outcome,) = ran(bench)
            assert outcome["status"] == "published" and all("The origin" in note for note in said(outcome))
            for table, listed in columns.items():
                theirs = [tuple(row) for row in db.do(f"SELECT {listed} FROM {table}")]
                ours = bench.sql(f"SELECT {listed} FROM own_clean.{table}")
                assert len(ours) == len(theirs) and all(ours.count(row) == theirs.count(row) for row in theirs)
        finally:
            history.commit_late()
    latest = "SELECT id, amount FROM own_history.timed WHERE _valid_to IS NULL AND _change <> 'delete' ORDER BY id"
    assert bench.sql(latest) == bench.sql("SELECT id, amount FROM own_clean.timed ORDER BY id")


@only("sqlite")
def test_a_batch_accounts_for_every_row_and_a_deletion_passes_the_gate(bench, db):
    source = SOURCE.replace("version=", """rules=[Exclude("test", "kg = 0")], version=""")
    set_up(bench, ORIGIN, mode="merge", source=source)
    db.add("P3", None, "heavy")
    db.add("P4", None, "0")
    ran(bench)
    db.add("P5", None)
    (outcome,) = ran(bench)
    assert said(outcome) == ["The origin has 5 rows of people. Here: 3 published, 1 quarantined, 1 excluded."]
    db.do("DELETE FROM people WHERE patient_id IN ('P1', 'P2', 'P3')")
    (held,) = ran(bench)
    assert held["status"] == "held" and len(weights(bench)) == 3
    db.add("P6", None)
    _, differs, lacks = said(*ran(bench))
    assert "makes 6 of people and not 3" in differs and held["batch"] in lacks
    accept_batch(bench.home, "own", held["batch"], Signature())
    assert weights(bench) == {"P5": 1, "P6": 1}
    assert bench.column("SELECT record_key FROM audit.changes WHERE reason = 'deleted' ORDER BY 1") == ["P1", "P2"]


@only("sqlite")
def test_fetching_everything_brings_the_deletions_of_a_held_batch_again(bench, db):
    set_up(bench, ORIGIN, mode="merge", general="hold_above = 0.1")
    db.add("P3", None)
    ran(bench)
    db.do("DELETE FROM people WHERE patient_id = 'P3'", "UPDATE people SET kg = 'heavy' WHERE patient_id = 'P1'")
    assert [each["status"] for each in ran(bench)] == ["held"]
    db.do("UPDATE people SET kg = '61' WHERE patient_id = 'P1'")
    brought(bench, everything=True)
    ran(bench)
    assert weights(bench) == {"P1": 61, "P2": 70}


@only("sqlite")
def test_a_copy_does_not_warn_that_a_sender_had_no_changes(bench, db):
    set_up(bench, ORIGIN, mode="merge", source=SOURCE.replace("version=", 'sender="kg", version='))
    bench.settings(
        f"{(bench.home.root / 'healthpipe.toml').read_text()}\n[own.tables.people]\nsenders = ['60', '70', '1']"
    )
    db.add("P3", None)
    ran(bench)
    db.add("P4", None)
    (outcome,) = ran(bench)
    assert outcome["senders"] == []


@only("sqlite")
@pytest.mark.parametrize("setting", ['archived = ["people"]', 'queries.people = "SELECT * FROM people"'])
def test_an_archived_table_or_a_query_keeps_what_is_gone(bench, db, setting):
    set_up(bench, ORIGIN, mode="merge")
    bench.settings(f"{(bench.home.root / 'healthpipe.toml').read_text()}\n{setting}")
    ran(bench)
    db.do("DELETE FROM people WHERE patient_id = 'P1'")
    assert brought(bench) == []
    db.add("P3", None)
    assert "2 rows of people, and 1 that it no longer has are kept. Here: 3 published" in said(*ran(bench))[0]


@only("sqlite")
def test_what_has_not_been_run_is_compared_too_and_a_key_may_be_spelt_anew(bench, db):
    set_up(bench, ORIGIN, mode="merge", source=SOURCE.replace('Text("name",', 'Text("name", required=True,'))
    db.add("P3", None)
    db.add("P\u00a04", None)
    brought(bench)
    db.do("DELETE FROM people WHERE patient_id = 'P3'", "UPDATE people SET patient_id = 'P1 ' WHERE kg = '60'")
    assert [outcome["status"] for outcome in ran(bench)] == ["published"] * 2
    assert weights(bench) == {"P1": 60, "P2": 70, "P 4": 1}


@only("sqlite")
def test_a_record_stays_when_its_double_is_deleted(bench, db):
    set_up(bench, ORIGIN, mode="merge")
    db.add("P1 ", "2026-01-01 10:00:00")
    ran(bench)
    db.do("DELETE FROM people WHERE patient_id = 'P1 '")
    ran(bench)
    assert weights(bench) == {"P1": 60, "P2": 70}


@only("sqlite")
def test_a_copy_that_drifted_before_it_was_compared_is_put_right(bench, db):
    """The release before kept a time as its place, and its deliveries had no marks."""
    set_up(bench, drop := bench.root / "drop", mode="merge")
    drop.mkdir()
    (drop / "people.csv").write_text("patient_id,name,kg,edited\nP1,,1,2026-02-01\nP2,,1,2026-01-01\nP9,,1,2026-01-01")
    ran(bench)
    state = read_state(bench.home, "own")
    state.place = {"0123456789abcdef0123": "2026-01-31T23:00:00 0123456789abcdef0123"}
    save_state(bench.home, "own", state)
    set_up(bench, ORIGIN, mode="merge")
    ran(bench)
    assert weights(bench) == {"P1": 60, "P2": 70}
    history = "SELECT _change, _valid_from FROM own_history.people WHERE patient_id = 'P9' ORDER BY _version"
    today = datetime.combine(datetime.today(), datetime.min.time())
    assert bench.sql(history) == [("insert", datetime(2026, 1, 1)), ("delete", today)]


@only("sqlite")
def test_a_group_loses_the_rows_that_are_gone(bench, db):
    set_up(bench, ORIGIN, mode="merge", general=UNHELD, source=SOURCE.replace('version="edited"', 'merge_by=["kg"]'))
    db.add("P3", None, "60")
    ran(bench)
    db.do("DELETE FROM people WHERE patient_id <> 'P3'")
    ran(bench)
    assert weights(bench) == {"P3": 60}


@only("sqlite")
@pytest.mark.reports
def test_an_erased_person_is_not_fetched_again_and_is_in_no_deletion(bench, db):
    set_up(bench, ORIGIN, mode="merge")
    db.add("P700001", None)
    ran(bench)
    erase(bench.home, "own", "P700001", "Grace", "asked")
    assert brought(bench) == []
    db.do("DELETE FROM people WHERE patient_id = 'P700001'")
    assert brought(bench) == [] and files_with(bench, "P700001") == []


@only("sqlite")
@pytest.mark.reports
def test_erased_rows_are_no_difference_from_the_origin(bench, db):
    set_up(bench, ORIGIN, mode="merge")
    for person in ("P700001", "P700002"):
        db.add(person, None)
        ran(bench)
        erase(bench.home, "own", person, "Grace", "asked")
    db.add("P3", None)
    assert said(*ran(bench)) == [
        "The origin has 5 rows of people. Here: 3 published, 0 quarantined, 0 excluded.",
        "That makes 3 of people; the other 2 may be those of erased people.",
    ]
    db.do("DELETE FROM people WHERE patient_id LIKE 'P7%'", "UPDATE people SET kg = '2' WHERE patient_id = 'P3'")
    assert said(*ran(bench)) == ["The origin has 3 rows of people. Here: 3 published, 0 quarantined, 0 excluded."]


@only("sqlite")
def test_the_fetch_after_an_undo_or_its_reversal_makes_the_copy_true(bench, db):
    set_up(bench, ORIGIN, mode="merge")
    ran(bench)
    db.do("UPDATE people SET kg = '61' WHERE patient_id = 'P1'")
    db.add("P3", None)
    (night,) = ran(bench)
    undo_batch(bench.home, "own", night["batch"], Signature())
    db.do("DELETE FROM people WHERE patient_id = 'P3'")
    (again,) = ran(bench)
    assert weights(bench) == {"P1": 61, "P2": 70} and all("The origin" in note for note in said(again))
    assert brought(bench) == []
    reverse_decision(bench.home, *bench.column("SELECT decision_id FROM audit.decisions"), Signature())
    ran(bench)
    assert weights(bench) == {"P1": 61, "P2": 70}


@only("sqlite")
def test_mode_periods_says_which_reports_the_origin_has_lost(bench, db):
    source = SOURCE.replace('version="edited"', 'period="edited", sender="patient_id"')
    set_up(bench, ORIGIN, mode="periods", general=UNHELD, source=source)
    db.add("P3", "2026-02-03 10:00:00")
    ran(bench)
    db.do("DELETE FROM people WHERE patient_id = 'P3'", "DELETE FROM visits")
    (outcome,) = ran(bench)
    assert "people has 1 report that the origin lacks, for 202602." in " ".join(outcome["notes"])
    assert len(weights(bench)) == 3 and bench.sql("FROM own_clean.visits") == []
    db.do("DELETE FROM people")
    (outcome,) = ran(bench)
    assert "people has 3 reports that the origin lacks, for 202601" in " ".join(outcome["notes"])


@only("postgresql", "mysql")
def test_a_draft_has_the_databases_types_and_keys_and_no_password(bench, db, monkeypatch):
    db.do(
        f"""CREATE TABLE person (person_id int PRIMARY KEY, birthdate date, date_changed {db.time} NULL,
            voided boolean, merged_into int, FOREIGN KEY (merged_into) REFERENCES person (person_id))""",
        """CREATE TABLE obs (label varchar(20) PRIMARY KEY, person_id int, amount decimal(9, 3),
            FOREIGN KEY (person_id) REFERENCES person (person_id))""",
        "INSERT INTO person VALUES (1, '1980-02-03', NULL, false, NULL), (2, '9999-12-31', NULL, true, 1)",
        "INSERT INTO obs VALUES ('a', 1, 1.250), ('b', 1, 2.125), ('c', 1, 12.500), ('total', NULL, 15.875)",
    )
    text = drafted(bench, "obs, person", db.url)
    obs, person = bench.source.tables
    assert [type(column).__name__ for column in obs.columns] == ["Code", "Integer", "Number"]
    assert (bench.source.mode, obs.key, obs.version, person.version) == ("merge", ["label"], None, "date_changed")
    assert [(rule.column, rule.to) for rule in (*obs.rules, *person.rules)] == [("person_id", "person")]
    assert tomllib.loads((bench.home.root / "healthpipe.toml").read_text())["own"]["fetch"] == {
        "from": db.url.replace(f":{servers.PASSWORD}", ""),
        "password": "env:OWN_PASSWORD",
    }
    monkeypatch.setenv("OWN_PASSWORD", servers.PASSWORD)
    bench.source = bench.declare(text.replace('# deleted="voided', 'deleted="voided'))
    (outcome,) = ran(bench)
    assert ledger(outcome) == {"obs": (4, 4, 0, 0), "person": (2, 2, 0, 0)} and files_with(bench, "zq-secret") == []
    assert bench.column("SELECT amount FROM own_clean.obs ORDER BY label") == [1.25, 2.125, 12.5, 15.875]
    assert bench.column("SELECT person_id FROM own_clean.person") == [1]
    assert bench.sql("SELECT rule FROM audit.findings") == [] and outcome["notes"] == said(outcome)
    assert said(outcome)[1].endswith("1 published, 0 quarantined, 0 excluded, 1 marked as deleted.")


@only("sqlite")
@pytest.mark.parametrize(
    "origin, tables, says",
    [
        (ORIGIN, "peple", "did you mean 'people'"),
        ("env:ZQ_UNSET", "", "environment variable ZQ_UNSET"),
        ("ftp://me:zq-wrong@127.0.0.1/db", "", "starts with postgresql://"),
        ("postgresql://me@127.0.0.1/db?password=zq-wrong", "", "give env:NAME"),
        ("postgresql://me:a@zq-wrong@127.0.0.1/db", "", "give env:NAME"),
    ],
)
def test_a_draft_that_is_refused_writes_nothing(bench, db, origin, tables, says):
    with pytest.raises(HealthpipeError, match=says) as error:
        drafted(bench, tables, origin)
    assert "zq-wrong" not in str(error.value) and list(bench.home.root.glob("[hs]*")) == []


def test_a_second_fetch_brings_only_the_table_that_changed_and_the_drafted_test_passes(bench):
    for day in ("first_day", "next_day"):
        with closing(sqlite3.connect(bench.root / "emr.db")) as db:
            db.executescript((ROOT / "examples" / "emr" / f"{day}.sql").read_text())
        if day == "first_day":
            bench.cli("init", "emr", "sqlite:///emr.db")
        bench.cli("fetch", "emr")
    assert [list(each.counts) for each in fetched_deliveries(bench.home, "emr").values()][1:] == [["obs"]]
    first_test = [sys.executable, "-c", "import test_emr; test_emr.test_a_made_up_row_is_quarantined()"]
    subprocess.run(first_test, cwd=bench.home.root / "sources", check=True)
