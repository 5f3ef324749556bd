"""Mode merge, case by case. Each night is a small file, and the expectation is what a data manager would say."""

from datetime import date, timedelta

import pytest

from pipeline import Code, Source, Table, Text, Unique
from pipeline.batches.publishing import compaction
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.errors import DeclarationError, DeliveryError
from pipeline.model.facts.steps import MERGED
from pipeline.store.views.queries import run_query
from pipeline.tracing.records import trace_record
from pipeline.trying.as_of import editions_as_of
from pipeline.upkeep.pruning import prune_source
from pipeline.upkeep.repair import repair_home
from pipeline.upkeep.verification import verify_home
from pipeline_tests.kit import Bench, moved, write_files

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]

CLINIC = """
    people = Table(
        "people", key=["id"], version="v", deleted="op = 'D'",
        columns=[
            Code("id"), Integer("v"), Text("op", optional=True, publish=False), Text("town", required=True),
            Code("card", optional="unreported"),
        ],
        rules=[Quarantine("nowhere", "town = 'Nowhere'"), Unique("card", ["card"])],
    )
    visits = Table(
        "visits", key=["id"], columns=[Code("id"), Code("person"), Number("kg")],
        rules=[References("orphan", "person", to="people")],
    )
    towns = Derived(
        "towns", layer="gold", reads=["clean.people", "clean.visits"], key=["town"],
        columns=[Text("town", required=True), Integer("visits"), Date("day")],
        sql='''SELECT town, count(visits.id) AS visits, $as_of AS day
               FROM clean.people LEFT JOIN clean.visits ON person = people.id GROUP BY town''',
    )
    source = Source("own", mode="merge", hold_above=1, tables=[people, visits], derived=[towns])
"""
HEADERS = {"people": "id,v,op,town", "visits": "id,person,kg"}
FIRST = date(2026, 7, 1)


class Clinic:
    def __init__(self, bench):
        self.bench, self.source, self.nights = bench, bench.declare(CLINIC), 0
        bench.settings("hold_if_shrunk_by = 1")

    def night(self, *people, visits=(), day=None, header=HEADERS["people"], **options):
        self.nights += 1
        files = {"people": [header, *people], "visits": [HEADERS["visits"], *visits]}
        files = {table: "\n".join(lines) for table, lines in files.items() if lines[1:]}
        as_of = FIRST + timedelta((day or self.nights) - 1)
        self.outcome = self.bench.run(self.source, batch=f"n{self.nights}", as_of=as_of, **files, **options)
        return self.counts("people" if people else "visits")

    def counts(self, table):
        line = next(line for line in self.outcome["tables"] if line["table"] == table)
        assert line["kept"] == sum(line[count] for count in MERGED)
        return {count: line[count] for count in (*MERGED, "quarantined", "let_in") if line[count]}

    @property
    def people(self):
        return dict(self.bench.sql("SELECT id, town FROM own_clean.people"))

    @property
    def visits(self):
        return dict(self.bench.sql("SELECT id, kg FROM own_clean.visits"))

    def history(self, id):
        query = f"SELECT _change, town, _valid_from, _valid_to, _batch FROM own_history.people WHERE id = '{id}'"
        return self.bench.sql(f"{query} ORDER BY _version")

    def as_of(self, day, query):
        with (
            editions_as_of(self.bench.home, FIRST + timedelta(day - 1), query) as editions,
            run_query(self.bench.home, query, editions=editions) as (_, rows),
        ):
            return list(rows)

    def why(self, id):
        return trace_record(self.bench.home, "own", id)


@pytest.fixture
def clinic(bench):
    return Clinic(bench)


def test_a_new_key_is_inserted_a_changed_record_updated_and_the_same_one_unchanged(clinic):
    assert clinic.night("a,1,,Hill", "b,1,,Hill") == {"inserted": 2}
    assert clinic.night("a,2,,Lake", "b,1,,Hill", "c,1,,Lake") == {"inserted": 1, "updated": 1, "unchanged": 1}
    assert clinic.people == {"a": "Lake", "b": "Hill", "c": "Lake"}
    assert clinic.history("a") == [("insert", "Hill", 1, 2, "n1"), ("update", "Lake", 2, None, "n2")]
    assert clinic.history("b") == [("insert", "Hill", 1, None, "n1")]
    assert moved(clinic.outcome["changes"]) == {
        ("n2", "people", "changed"): [2],
        ("n2", "people", "entered"): [4],
        ("n2", "gold.towns", "changed"): 1,
        ("n2", "gold.towns", "entered"): 1,
    }
    ledger = "SELECT inserted, updated, unchanged, stale, deleted FROM audit.ledger WHERE batch = 'n2' AND rows_in > 0"
    assert clinic.bench.sql(ledger) == [(1, 1, 1, 0, 0)]


def test_an_older_version_takes_its_place_in_history_and_the_current_record_stays(clinic):
    clinic.night("a,3,,Lake")
    assert clinic.night("a,2,,Hill") == {"stale": 1}
    # The derived table holds the as-of date.
    assert (clinic.people, moved(clinic.outcome["changes"])) == ({"a": "Lake"}, {("n2", "gold.towns", "changed"): 1})
    assert clinic.history("a") == [("insert", "Hill", 2, 3, "n2"), ("update", "Lake", 3, None, "n1")]


def test_without_a_version_the_as_of_date_orders_the_batches_and_then_arrival(clinic):
    clinic.night("a,1,,Hill", visits=["x,a,1"], day=1)
    assert clinic.night(visits=["x,a,1.0"], day=5) == {"unchanged": 1}
    assert clinic.night(visits=["x,a,3"], day=3) == {"stale": 1}
    assert clinic.visits == {"x": 1}
    assert clinic.bench.column("SELECT day FROM own_gold.towns") == [date(2026, 7, 5)]
    assert clinic.night(visits=["x,a,9"], day=5) == {"updated": 1}
    history = clinic.bench.sql("SELECT kg, day(_valid_from) FROM own_history.visits ORDER BY _version")
    assert history == [(1, 1), (3, 3), (1, 5), (9, 5)]


def test_several_versions_in_one_file_all_enter_history_and_without_a_version_uniqueness_decides(clinic):
    counts = clinic.night("a,3,,Lake", "a,1,,Hill", "a,2,,Bay", "a,2,,Cove", visits=["x,a,1", "x,a,2"])
    assert counts == {"inserted": 1, "updated": 2, "quarantined": 1}
    assert [town for _, town, *_ in clinic.history("a")] == ["Hill", "Bay", "Lake"]
    assert (clinic.people, clinic.visits) == ({"a": "Lake"}, {"x": 1})


def test_a_deleted_record_comes_back_with_a_later_version_and_not_with_an_older_one(clinic):
    clinic.night("a,1,,Hill")
    assert clinic.night("a,3,D,Nowhere") == {"deleted": 1}
    assert (clinic.people, clinic.bench.findings("n2")) == ({}, [])
    assert clinic.why("a")["answer"] == "Not in clean.people, because batch n2 deleted it."
    assert (clinic.night("a,2,,Bay"), clinic.people) == ({"stale": 1}, {})
    assert (clinic.night("a,4,,Lake"), clinic.people) == ({"inserted": 1}, {"a": "Lake"})
    assert [change for change, *_ in clinic.history("a")] == ["insert", "update", "delete", "insert"]
    assert [version["batch"] for version in clinic.why("a")["versions"]] == ["n1", "n3", "n2", "n4"]


def test_a_deletion_of_an_unknown_key_is_kept_with_a_warning_so_that_the_record_stays_out(clinic):
    assert clinic.night("a,2,D", header="id,v,op") == {"deleted": 1}
    assert clinic.bench.findings("n1") == [(2, "deletion", "warn")]
    assert (clinic.night("a,1,,Hill"), clinic.people) == ({"stale": 1}, {})


def test_a_deletion_needs_its_key_and_version_and_an_update_needs_every_column(clinic):
    assert clinic.night(",2,D,", "a,,D,", "b,x,D,") == {"quarantined": 3}
    with pytest.raises(DeliveryError, match="only the columns that a deletion needs, and rows that are no deletions"):
        clinic.night("a,2,U", header="id,v,op")


@pytest.mark.reports
def test_a_quarantined_update_leaves_readers_the_version_before_it(clinic):
    clinic.night("a,1,,Hill")
    assert (clinic.night("a,2,,Nowhere"), clinic.people) == ({"quarantined": 1}, {"a": "Hill"})
    assert "A newer version is quarantined in batch n2: row 2 was quarantined by nowhere" in clinic.why("a")["answer"]
    assert "a newer version is quarantined" in (clinic.bench.home.reports("own", "n2") / "report.html").read_text()
    clinic.night("b,1,,Bay")
    released = release_row(clinic.bench.home, "own", "n2", "people", 2, {"town": "Lake"}, Signature())
    assert clinic.people == {"a": "Lake", "b": "Bay"}
    assert moved(released.changes)["n2", "people", "changed"] == [2]


@pytest.mark.reports
def test_a_child_that_comes_before_its_parent_is_let_in_by_the_batch_that_brings_the_parent(clinic):
    assert clinic.night(visits=["x,a,1", "x,a,2", "y,b,3", "z,a,heavy"]) == {"quarantined": 4}
    clinic.night("c,1,,Bay")
    clinic.night("a,1,,Hill")
    assert (clinic.counts("visits"), clinic.visits) == ({"let_in": 1}, {"x": 1})
    assert clinic.bench.column("SELECT _row FROM own_quarantine.visits ORDER BY 1") == [3, 4, 5]
    assert clinic.bench.sql("SELECT town, visits FROM own_gold.towns ORDER BY 1") == [("Bay", 0), ("Hill", 1)]
    assert "Batch n3 has since brought" in (clinic.bench.home.reports("own", "n1") / "report.html").read_text()
    assert clinic.why("x")["published"]
    undo_batch(clinic.bench.home, "own", "n3", Signature())
    assert clinic.visits == {}


def test_a_child_that_is_let_in_late_does_not_displace_its_newer_version(clinic):
    clinic.night("b,1,,Bay", visits=["x,a,1"])
    clinic.night(visits=["x,b,2"])
    clinic.night("a,1,,Hill")
    assert clinic.visits == {"x": 2}


def test_the_children_of_a_deleted_parent_stay_with_a_warning_and_derived_tables_lose_the_parent(clinic):
    clinic.night("a,1,,Hill", "b,1,,Bay", visits=["x,a,1"])
    clinic.night("a,2,D,", visits=["y,a,2"])
    assert clinic.visits == {"x": 1, "y": 2}
    assert clinic.bench.findings("n2") == [(2, "deletion", "warn"), (2, "people_deleted", "warn")]
    assert clinic.bench.column("SELECT town FROM own_gold.towns") == ["Bay"]


def test_after_an_undo_everything_is_as_if_the_batch_had_never_arrived(clinic):
    clinic.night("a,1,,Hill", "b,1,,Bay")
    clinic.night("a,2,,Lake", "b,2,D,", "c,1,,Cove")
    clinic.night("c,2,,Lake")
    undone = undo_batch(clinic.bench.home, "own", "n2", Signature())
    assert clinic.people == {"a": "Hill", "b": "Bay", "c": "Lake"}
    assert clinic.history("c") == [("insert", "Lake", 2, None, "n3")]
    assert clinic.bench.sql("SELECT inserted, updated FROM audit.ledger WHERE batch = 'n3' AND kept > 0") == [(1, 0)]
    changes = {key: rows for key, rows in moved(undone.changes).items() if key[1] == "people"}
    assert changes == {("n1", "people", "changed"): [2], ("n1", "people", "entered"): [3]}
    reverse_decision(clinic.bench.home, undone.decisions[0], Signature())
    assert clinic.people == {"a": "Lake", "c": "Lake"}


def test_a_unique_value_may_move_between_records_but_not_be_shared(clinic):
    header = "id,v,town,card"
    clinic.night("a,1,Hill,1", "b,1,Bay,2", "c,1,Bay,3", header=header)
    counts = clinic.night("d,1,Bay,3", "c,2,Lake,3", "a,2,Hill,2", "b,2,Bay,1", header=header)
    assert counts == {"updated": 3, "quarantined": 1}
    # b cannot have c's card, so it keeps its own, which a then cannot have.
    assert clinic.night("a,3,Hill,1", "b,3,Bay,3", header=header) == {"quarantined": 2}
    assert dict(clinic.bench.sql("SELECT id, card FROM own_clean.people")) == {"a": "2", "b": "1", "c": "3"}


def test_as_of_gives_the_tables_from_the_batches_up_to_that_day_in_whatever_order_they_came(clinic):
    clinic.night("a,1,,Hill", day=1)
    clinic.night("a,3,,Lake", "b,1,,Bay", day=3)
    clinic.night("a,2,,Cove", visits=["x,a,1", "y,b,2"], day=2)
    towns = "SELECT town, visits, day(day) FROM own_gold.towns ORDER BY 1"
    assert [clinic.as_of(day, towns) for day in (1, 2, 3)] == [
        [("Hill", 0, 1)],
        [("Cove", 1, 2)],
        [("Bay", 1, 3), ("Lake", 1, 3)],
    ]
    assert clinic.as_of(2, "SELECT id FROM own_clean.visits") == [("x",)]
    said = clinic.bench.cli("sql", "--as-of", "2026-07-01", "--format", "csv", "SELECT town FROM own_clean.people")
    assert said.stdout == "town\nHill\n"
    assert "before its first batch" in clinic.bench.cli("sql", "--as-of", "2020-01-01", towns, expect=2).stderr


def test_batches_that_run_out_of_turn_give_what_nightly_runs_would(bench):
    def home_after(order):
        own = Bench(bench.root / "".join(map(str, order)))
        source = own.declare(CLINIC)
        own.settings("hold_if_shrunk_by = 1")
        nights = [("a,1,,Hill", "x,a,1\ny,b,1"), ("a,2,D,", "x,a,2"), ("b,1,,Bay", "x,b,3")]
        for night, (people, visits) in enumerate(nights):
            files = {"people": f"{HEADERS['people']}\n{people}", "visits": f"{HEADERS['visits']}\n{visits}"}
            own.register(source, write_files(own.root / f"n{night}", **files))
        for night in order:
            own.run_unattended(source, f"n{night}")
        return own.everything()

    assert home_after([2, 0, 1]) == home_after([0, 1, 2])


def test_a_held_night_takes_its_own_place_once_it_is_accepted(clinic):
    clinic.night("a,1,,Hill", visits=["x,a,1"])
    clinic.night("b,1,,Nowhere", visits=["x,a,2"], day=2, set={"hold_above": 0.1})
    clinic.night(visits=["x,a,3"], day=2)
    accept_batch(clinic.bench.home, "own", "n2", Signature())
    assert clinic.bench.column("SELECT kg FROM own_history.visits ORDER BY _version") == [1, 2, 3]


def test_changes_can_follow_a_snapshot_and_a_new_snapshot_replaces_them(clinic):
    snapshot = {"set": {"mode": "snapshot"}}
    files = {"people": f"{HEADERS['people']}\na,1,,Hill\nb,1,D,Bay", "visits": f"{HEADERS['visits']}\nx,a,1"}
    clinic.bench.run(clinic.source, batch="full", as_of=FIRST, **files, **snapshot)
    assert clinic.people == {"a": "Hill"}
    assert (clinic.night("a,2,,Lake"), clinic.people) == ({"updated": 1}, {"a": "Lake"})
    assert [batch for *_, batch in clinic.history("a")] == ["full", "n1"]
    clinic.bench.run(clinic.source, batch="again", as_of=FIRST + timedelta(9), **files, **snapshot)
    assert clinic.people == {"a": "Hill"}


def test_compaction_changes_no_answer_and_its_copies_are_verified_and_pruned(clinic, monkeypatch):
    monkeypatch.setattr(compaction, "MOST_FILES", 1)
    home = clinic.bench.home
    for night in ("a,1,,Hill", "b,2,D,", "a,2,,Lake", "c,1,,Bay", "b,1,,Cove"):
        clinic.night(night)
    assert (len(list(home.lake.glob("own/compacted/*"))), clinic.people) == (2, {"a": "Lake", "c": "Bay"})
    assert [clinic.as_of(day, "SELECT town FROM own_clean.people") for day in (2, 3)] == [[("Hill",)], [("Lake",)]]
    assert [freed["what"] for freed in prune_source(home, clinic.source, {}, dry_run=False)] == ["compacted copies"]
    (used,) = home.lake.glob("own/compacted/*")
    used.write_bytes(b"rot")
    (fault,) = verify_home(home, print)
    repair_home(home, [fault], print)
    assert (verify_home(home, print), clinic.people) == ([], {"a": "Lake", "c": "Bay"})


def test_a_table_without_a_key_merges_by_group_and_one_with_neither_is_refused(bench):
    columns = [Code("who"), Text("drug")]
    source = Source("s", mode="merge", tables=[Table("doses", identity=["who"], columns=columns)])
    bench.run(source, doses="who,drug\na,x\na,x\na,y\nb,z")
    (line,) = bench.run(source, batch="b2", doses="who,drug\na,y\na,y\nb,z")["tables"]
    assert (line["updated"], line["unchanged"]) == (1, 2)
    assert bench.sql("SELECT who, drug FROM s_clean.doses ORDER BY ALL") == [("a", "y"), ("a", "y"), ("b", "z")]
    with pytest.raises(DeclarationError, match="Table 'doses' has no key, identity or merge_by"):
        bench.run(Source("t", mode="merge", tables=[Table("doses", columns=columns)]), doses="who,drug")


def test_keep_last_holds_an_appended_batch_that_it_cannot_let_win(bench):
    table = Table("t", columns=[Code("id"), Text("x")], rules=[Unique("newest", ["id"], keep="last")])
    source = Source("s", mode="append", hold_above=1, tables=[table])
    assert bench.run(source, t="id,x\n1,a\n1,b")["status"] == "published"
    outcome = bench.run(source, batch="b2", t="id,x\n1,c")
    assert (outcome["status"], 'Rule newest has keep="last"' in outcome["why"][0]) == ("held", True)
