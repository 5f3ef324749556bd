import sys

import dagster as dg
import pytest

from pipeline.batches.arrival.pending import due_for_a_run
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.rows import reject_correction, release_row
from pipeline.deciding.tasks import list_tasks
from pipeline.errors import UsageError
from pipeline.orchestration.definitions import definitions_for
from pipeline_tests.kit import ledger

pytestmark = pytest.mark.slow
ME = Signature("manager", "checked with the ward")
DECLARATION = """
    source = Source("own", hold_above=1, tables=[Table(
        "visits",
        key=["id"],
        columns=[Code("id", required=True), Text("name"), Number("kg")],
        rules=[
            Correct("grams", "kg > 1000", set={"kg": "kg / 1000"}),
            Quarantine("heavy", "kg > 200"),
            Quarantine("nameless", "name IS NULL"),
            SamePerson("namesake", on=["name"]),
            Review("light", "kg < 1"),
        ],
    )])
"""
VISITS = "id,name,kg\n1,Ann,60\n2,Bo,250\n3,Cy,3200\n4,,300\n"


@pytest.fixture
def own(bench):
    return bench.declare(DECLARATION)


def kept(bench):
    return dict(bench.sql("SELECT id, kg FROM own_clean.visits"))


def test_a_release_follows_the_record_into_later_deliveries_until_its_value_changes(bench, own):
    bench.run(own, visits=VISITS)
    result = release_row(bench.home, "own", "b1", "visits", 3, {}, ME)
    assert kept(bench) == {"1": 60, "2": 250, "3": 3.2}
    assert ledger(vars(result)) == {"visits": (4, 3, 1, 0)}
    assert bench.sql("SELECT rule, action, decision_id FROM audit.findings WHERE row_number = 3") == [
        ("heavy", "warn", result.decisions[0])
    ]
    bench.run(own, batch="b2", visits="id,name,kg\n9,Zed,250\n8,Yo,1\n2,Bob,250\n")
    assert kept(bench) == {"8": 1, "2": 250}
    bench.run(own, batch="b3", visits="id,name,kg\n2,Bo,251\n8,Yo,1\n")
    assert kept(bench) == {"8": 1}


def test_a_released_row_faces_the_other_rules(bench, own):
    bench.run(own, visits=VISITS)
    result = release_row(bench.home, "own", "b1", "visits", 5, {}, ME)
    assert not result.complete
    assert bench.column("SELECT _rule FROM own_quarantine.visits WHERE id = '4'") == ["nameless"]


def test_corrected_values_keep_the_original_and_can_be_reversed(bench, own):
    bench.run(own, visits=VISITS)
    before = bench.everything()
    result = release_row(bench.home, "own", "b1", "visits", 5, {"KG": "30", "name": "O'Di"}, ME)
    assert kept(bench)["4"] == 30
    assert bench.sql("SELECT column_name, value, new_value FROM audit.findings WHERE rule = 'amended' ORDER BY 1") == [
        ("kg", "300", "30"),
        ("name", None, "O'Di"),
    ]
    assert bench.column("SELECT kg FROM own_raw.visits WHERE id = '4'") == ["300"]
    reversal = reverse_decision(bench.home, result.decisions[0], ME)
    assert bench.everything() | {"audit.decisions": []} == before
    reverse_decision(bench.home, reversal.decisions[0], ME)
    assert kept(bench)["4"] == 30


def test_a_value_can_be_corrected_back_to_an_earlier_one(bench, own):
    bench.run(own, visits=VISITS)
    for kg in ("210", "220", "210"):
        release_row(bench.home, "own", "b1", "visits", 3, {"kg": kg}, ME)
    assert bench.column("SELECT new_value FROM audit.findings WHERE rule = 'amended'") == ["210"]


@pytest.mark.parametrize("kind", ["release", "reject", "same"])
def test_a_decision_that_was_recorded_and_then_interrupted_is_recorded_once(bench, own, monkeypatch, kind):
    bench.run(own, visits=VISITS + "5,Ann,61\n")
    (pair,) = list_tasks(bench.home)
    decide = {
        "release": lambda: release_row(bench.home, "own", "b1", "visits", 3, {}, ME),
        "reject": lambda: reject_correction(bench.home, "own", "b1", "visits", 4, None, ME),
        "same": lambda: settle_reviews(bench.home, [pair["review_id"]], "same", None, ME),
    }[kind]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("pipeline.batches.publishing.proposals.commit", lambda *_: sys.exit())
        decide()
    assert decide().changed == ["b1"]
    assert bench.column("SELECT kind FROM audit.decisions") == [kind]


def test_a_release_interrupted_just_before_publishing_is_finished_by_its_repeat(bench, own, monkeypatch):
    bench.run(own, visits=VISITS)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("pipeline.batches.publishing.commit.write_published", lambda *_: sys.exit())
        release_row(bench.home, "own", "b1", "visits", 3, {}, ME)
    assert release_row(bench.home, "own", "b1", "visits", 3, {}, ME).changed == ["b1"]
    assert kept(bench) == {"1": 60, "2": 250, "3": 3.2}
    assert bench.column("SELECT kind FROM audit.decisions") == ["release"]


def test_a_malformed_line_or_a_copy_needs_values(bench, own):
    bench.run(own, visits="id,name,kg\n1,Ann,60\n1,Ann,60\n2,B\n")
    for row in (3, 4):
        with pytest.raises(UsageError, match="give corrected values"):
            release_row(bench.home, "own", "b1", "visits", row, {}, ME)
    release_row(bench.home, "own", "b1", "visits", 3, {"id": "7"}, ME)
    release_row(bench.home, "own", "b1", "visits", 4, {"id": "2", "name": "Bo", "kg": "5"}, ME)
    assert kept(bench) == {"1": 60, "7": 60, "2": 5}


def test_a_release_that_would_break_the_contract_is_not_recorded(bench, own):
    bench.run(own, visits="id,name,kg\n,Ann,60\n")
    with pytest.raises(UsageError, match=r"Nothing was recorded.*id is empty"):
        release_row(bench.home, "own", "b1", "visits", 2, {}, ME)
    assert bench.sql("FROM audit.decisions") == []


def test_a_rejected_correction_leaves_the_row_to_the_later_rules(bench, own):
    bench.run(own, visits=VISITS)
    reject_correction(bench.home, "own", "b1", "visits", 4, None, ME)
    assert [f for f in bench.findings() if f[0] == 4] == [(4, "grams", "warn"), (4, "heavy", "quarantine")]
    release_row(bench.home, "own", "b1", "visits", 4, {}, ME)
    assert kept(bench)["3"] == 3200


def test_a_settled_review_is_not_raised_again_and_nothing_is_merged(bench, own):
    bench.run(own, visits="id,name,kg\n1,Ann,60\n2,Ann,61\n3,Cy,0.5\n")
    tasks = {task["kind"]: task["review_id"] for task in list_tasks(bench.home)}
    with pytest.raises(UsageError, match="--same or --different"):
        settle_reviews(bench.home, [tasks["pair"]], "done", None, ME)
    settle_reviews(bench.home, [tasks["pair"]], "same", None, ME)
    settle_reviews(bench.home, [tasks["row"]], "done", None, ME)
    bench.run(own, batch="b2", visits="id,name,kg\n3,Cy,0.5\n2,Ann,62\n1,Ann,60\n")
    assert (list_tasks(bench.home), bench.findings("b2"), len(kept(bench))) == ([], [], 3)
    assert bench.sql("SELECT other_key, record_key, who FROM audit.verdicts WHERE verdict = 'same'") == [
        ("1", "2", "manager")
    ]


def test_undo_shows_the_snapshot_before_and_outlives_runs(bench, own):
    bench.run(own, visits="id,name,kg\n1,Ann,60\n")
    bench.run(own, batch="b2", visits="id,name,kg\n1,Ann,70\n")
    undone = undo_batch(bench.home, "own", "b2", ME)
    assert bench.run_unattended(own, "b2")["status"] == "undone"
    assert (kept(bench), list(due_for_a_run(bench.home, own))) == ({"1": 60}, [])
    assert reverse_decision(bench.home, undone.decisions[0], ME).status == "published"
    assert kept(bench) == {"1": 70}


def test_accept_publishes_this_content_only_and_can_be_reversed(bench, own):
    bench.settings("hold_above = 0.1")
    bench.run(own, visits="id,name,kg\n1,Ann,1\n")
    assert bench.run(own, batch="b2", visits=VISITS)["status"] == "held"
    accepted = accept_batch(bench.home, "own", "b2", ME)
    assert kept(bench) == {"1": 60, "3": 3.2}
    assert bench.run(own, batch="b2", force=True)["status"] == "published"
    assert reverse_decision(bench.home, accepted.decisions[0], ME).status == "held"
    assert kept(bench) == {"1": 1}
    accept_batch(bench.home, "own", "b2", ME)
    assert bench.run(own, batch="b2", visits=VISITS + "5,,1\n")["status"] == "held"


def test_releasing_enough_rows_publishes_a_held_batch(bench, own):
    bench.settings("hold_above = 0.3")
    bench.run(own, visits=VISITS)
    assert release_row(bench.home, "own", "b1", "visits", 3, {}, ME).status == "published"


def test_a_broken_contract_cannot_be_accepted(bench):
    own = bench.declare("""
        derived = Derived("d", layer="gold", reads=["clean.t"], sql="FROM clean.t", key=["a"], columns=[Text("a")])
        source = Source("own", tables=[Table("t", columns=[Text("a")])], derived=[derived])
    """)
    bench.run(own, t="a\n1\n1\n")
    with pytest.raises(UsageError, match="its contract holds"):
        accept_batch(bench.home, "own", "b1", ME)


def test_decisions_as_dagster_jobs_and_commands(bench, own):
    bench.run(own, visits=VISITS)
    given = {
        "source": "own",
        "batch": "b1",
        "table": "visits",
        "row": 3,
        "values": {"kg": "25"},
        "who": "op",
        "why": "typo",
    }
    job = definitions_for(bench.home, [own]).resolve_job_def("release_row")
    assert job.execute_in_process(
        {"ops": {"decide_release_row": {"config": given}}}, dg.DagsterInstance.ephemeral()
    ).success
    assert kept(bench)["2"] == 25
    (decision,) = bench.json("decisions")
    assert (decision["who"], decision["record_key"]) == ("op", "2")
    bench.cli("reverse", decision["decision_id"])
    assert "2" not in kept(bench)
    assert "is quarantined by nameless" in bench.cli("release", "own", "b1", "visits", 5, expect=1).stdout
