"""`try SOURCE` and `apply`, and what is said while readers' tables are under other rules."""

import pytest

from pipeline.batches.arrival.pending import due_for_a_run
from pipeline.deciding.batches import reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.erasure import look_for
from pipeline.errors import Held, StepError, UsageError
from pipeline.trying.rule_changes import apply_rules, try_rules
from pipeline.trying.trials import try_settings
from pipeline.upkeep.verification import verify_home
from pipeline_tests.kit import contents, moved

pytestmark = pytest.mark.usefixtures("tables_only")

SOURCE = """
    doses = Table("doses", key=["id"], sender="ward", hold_above=%s,
        columns=[Code("id"), Text("name", identifying=True), Text("ward", values=["A", "B"]), Integer("mg")],
        rules=[%s Quarantine("high", "mg > $most")])
    by_ward = Derived("by_ward", layer="gold", reads=["clean.doses"], key=["ward"],
        sql="SELECT ward, count(*) AS n, sum(mg) AS mg, max(name) AS last FROM clean.doses GROUP BY 1",
        columns=[Text("ward"), Integer("n"), Integer("mg"), Text("last")])
    source = Source("own", tables=[doses], derived=[by_ward], mode=%r, parameters={"most": Parameter(100)})
"""
MAY = "id,name,ward,mg\nd1,Abena,A,10\nd2,Zawadi,A,80\nd3,Chipo,B,90\nd4,Dede,B,500"
JUNE = "id,name,ward,mg\nd5,Efua,A,20\nd6,Femi,B,30\nd7,Gift,B,5"


def load(bench, mode="append", hold_above=1):
    source = bench.declare(SOURCE % (hold_above, "", mode))
    bench.run(source, batch="may", doses=MAY)
    bench.run(source, batch="june", doses=JUNE)
    return source


def ids(bench):
    return bench.column("SELECT id FROM own_clean.doses ORDER BY 1")


def causes(effect):
    return {(each["change"], each["rule"], each["sender"]): each["count"] for each in effect["rows"]}


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_try_names_rules_senders_and_figures_and_apply_publishes_that_in_one_revision(bench, mode):
    source = load(bench, mode)
    bench.settings("[own]\nmost = 50")
    before = contents(bench.home.root)
    tried = try_rules(bench.home, "own")
    assert contents(bench.home.root) == before
    assert causes(tried) == {("left", "high", "A"): 1, ("left", "high", "B"): 1}
    (table,) = tried["derived"]
    assert [(f["row"]["ward"], f["column"], f["before"], f["after"]) for f in table["figures"]] == [
        ("A", "n", "3", "2"),
        ("A", "mg", "110", "30"),
        ("A", "last", "•••", "•••"),
        ("B", "n", "3", "2"),
        ("B", "mg", "125", "35"),
    ]
    assert "Zawadi" not in str(tried) and "d2" not in str(tried)
    assert [each["records"] for each in try_rules(bench.home, "own", identifying=True)["rows"]] == [["d2"], ["d3"]]

    applied = apply_rules(bench.home, "own", expected=tried)
    assert moved(applied["changes"])["may", "doses", "left"] == [3, 4]
    assert ids(bench) == ["d1", "d5", "d6", "d7"]
    assert bench.sql("SELECT ward, n, mg FROM own_gold.by_ward ORDER BY 1") == [("A", 2, 30), ("B", 2, 35)]
    assert bench.column("SELECT max(revision) FROM audit.changes") == [3]
    assert try_rules(bench.home, "own")["batches"] == list(due_for_a_run(bench.home, source)) == []
    assert verify_home(bench.home, lambda message: None) == []


def test_rows_that_enter_or_are_corrected_name_their_rule(bench):
    load(bench)
    bench.declare(SOURCE % (1, 'Correct("tenth", "mg > 85", set={"mg": "mg // 10"}),', "append"))
    assert causes(try_rules(bench.home, "own")) == {("entered", "high", "B"): 1, ("changed", "tenth", "B"): 1}


def test_a_setting_that_is_tried_reaches_the_figures_of_every_batch(bench):
    load(bench)
    (table,) = try_settings(bench.home, "own", None, {"most": "50"})["derived"]
    doses = {
        each["row"]["ward"]: (each["before"], each["after"]) for each in table["figures"] if each["column"] == "mg"
    }
    assert doses == {"A": ("110", "30"), "B": ("125", "35")}


@pytest.mark.parametrize(("hold_above", "most", "said"), [(1, 9, "would lose 5 of the 6"), (0.3, 50, "In batch may")])
def test_a_large_loss_or_a_broken_limit_needs_accepting(bench, hold_above, most, said):
    load(bench, hold_above=hold_above)
    bench.settings(f"[own]\nmost = {most}")
    with pytest.raises(Held, match=said):
        apply_rules(bench.home, "own")
    assert len(ids(bench)) == 6
    apply_rules(bench.home, "own", accept=True)
    assert (len(ids(bench)), bench.states()) == (1 if most == 9 else 4, {"may": "published", "june": "published"})


def test_apply_refuses_what_is_no_longer_the_result_that_was_shown(bench):
    with pytest.raises(UsageError, match="Nothing of source 'ehr' is published"):
        try_rules(bench.home, "ehr")
    load(bench)
    bench.settings("[own]\nmost = 85")
    tried = try_rules(bench.home, "own")
    bench.settings("[own]\nmost = 50")
    with pytest.raises(StepError, match="no longer the one that was shown"):
        apply_rules(bench.home, "own", expected=tried)
    assert len(ids(bench)) == 6


def test_a_run_and_status_say_which_batches_are_under_other_rules_until_they_are_applied(bench):
    source = bench.declare(SOURCE % (1, "", "append"))
    assert bench.run(source, batch="may", doses=MAY)["notes"] == []
    bench.settings("[own]\nmost = 50")
    (note,) = bench.run(source, batch="june", doses=JUNE)["notes"]
    assert "other rules than today's, in batch may." in note and note in bench.cli("status").stdout
    assert [each["other_rules"] for each in bench.json("status")] == [note, None]

    assert "would become 2, and 5 figures would change" in bench.cli("try", "own").stdout
    assert bench.json("try", "own", "--strict", expect=1)["batches"] == ["may", "june"]
    assert "Add --yes" in bench.cli("apply", "own", expect=2).stderr
    assert "2 batches were judged again" in bench.cli("apply", "own", "--yes").stdout
    assert "other rules" not in bench.cli("status").stdout
    bench.cli("try", "own", "--strict")


@pytest.mark.slow
def test_dagster_and_the_console_say_so_too(bench):
    from pipeline_tests.console.site import serving
    from pipeline_tests.orchestration.operator import Dagster

    source = load(bench)
    bench.settings("[own]\nmost = 50")
    with Dagster(bench, source) as dagster, serving(bench.home) as site:
        cookie = site.sign_in("viewer")
        dagster.tick()
        assert dagster.colours()["published todays_rules"] == "amber"
        assert "judged by other rules" in site.ask(cookie, "GET", "/").text
        apply_rules(bench.home, "own")
        dagster.tick()
        assert "published todays_rules" not in dagster.colours()
        assert "judged by other rules" not in site.ask(cookie, "GET", "/").text


def test_making_one_table_of_an_undone_batch_applies_no_changed_limit_when_it_comes_back(bench):
    source = load(bench)
    (undo,) = undo_batch(bench.home, "own", "may", Signature("steward")).decisions
    bench.settings("[own]\nmost = 1000")
    bench.run_unattended(source, "may", only="read.doses")
    reverse_decision(bench.home, undo, Signature("steward"))
    assert ids(bench) == ["d1", "d2", "d3", "d5", "d6", "d7"]


def test_a_check_that_only_warns_is_previewed_too(bench):
    check = 'Check("usual", "FROM clean.doses WHERE mg > %d"),'
    bench.run(bench.declare(SOURCE % (1, check % 95, "snapshot")), doses=MAY)
    bench.declare(SOURCE % (1, check % 50, "snapshot"))
    assert (
        "failing.doses_usual would fail for 2 rows, against 0" in bench.cli("try", "own", "--strict", expect=1).stdout
    )


def test_the_dry_run_of_an_erasure_refuses_where_an_edited_rule_would_take_another_persons_row(bench):
    people = """source = Source("own", hold_above=1, tables=[Table("people", key=["patient_id"],
        columns=[Code("patient_id"), Integer("kg")], rules=[Quarantine("heavy", "kg > %d")])])"""
    bench.run(bench.declare(people % 100), people="patient_id,kg\nP1001,50\nP1002,90")
    bench.declare(people % 80)
    with pytest.raises(UsageError, match=r"Row 3 of people .* would be lost.*healthpipe apply"):
        look_for(bench.home, "own", "P1001")
    assert look_for(bench.home, "own", "P1002").receipt.dry_run
