"""Red means that somebody must act, amber that published data has findings, and green neither."""

import re
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline_tests.kit import write_files
from pipeline_tests.orchestration.operator import Dagster, failure_of

pytestmark = pytest.mark.slow

SOURCE = """
    people = Table("people", columns=[Integer("n")],
        rules=[Quarantine("big", "n > 9", cause="A slip"), Quarantine("odd", "n = 99")])
    total = Derived("total", layer="gold", reads=["clean.people"], sql="SELECT sum(n) AS n FROM clean.people",
        columns=[Integer("n")])
    source = Source("own", hold_above=0.3, tables=[people, Table("wards", columns=[Text("name")])], derived=[total])
"""
CLEAN, WARNS, HOLDS = "n\n1\n2\n3\n4", "n\n1\n2\n3\n10", "n\n1\n2\n99\n10"
RED = {"people big": "red", "people odd": "red", "published all_clear": "red"}


@pytest.fixture
def dagster(bench):
    bench.settings("settle_seconds = 0")
    with Dagster(bench, bench.declare(SOURCE)) as dagster:
        dagster.deliver = lambda name, people: (
            write_files(bench.home.inbox("own") / name, people=people, wards=f"name\n{name}"),
            dagster.tick(),
        )
        yield dagster


def test_findings_are_amber_for_as_long_as_readers_see_them(bench, dagster):
    dagster.deliver("a", WARNS)
    assert dagster.colours() == {"people big": "amber"}
    dagster.deliver("b", CLEAN)
    assert dagster.colours() == {}
    dagster.run("a")
    dagster.tick()
    assert dagster.colours() == {}

    undone = undo_batch(bench.home, "own", "b", Signature())
    dagster.tick()
    assert (dagster.colours(), dagster.partitions()) == ({"people big": "amber"}, {"a": "MATERIALIZED"})
    assert "readers see batch a" in dagster.said("published all_clear").description
    reverse_decision(bench.home, undone.decisions[0], Signature())
    dagster.tick()
    assert (dagster.colours(), dagster.partitions()) == ({}, {"a": "MATERIALIZED", "b": "MATERIALIZED"})


def test_appended_findings_stay_amber(bench, dagster):
    bench.settings("settle_seconds = 0\nmode = 'append'")
    dagster.deliver("a", WARNS)
    dagster.deliver("b", CLEAN)
    assert dagster.colours() == {"people big": "amber"} and "In batch a" in dagster.said("people big").description


@pytest.mark.parametrize(
    ("ending", "colours"), [("corrected", {}), ("accepted", dict.fromkeys(list(RED)[:2], "amber")), ("undone", {})]
)
def test_a_hold_is_red_until_it_is_dealt_with_whatever_runs_meanwhile(bench, dagster, ending, colours):
    dagster.deliver("a", CLEAN)
    dagster.deliver("bad", HOLDS)
    assert (dagster.colours(), dagster.partitions()["bad"]) == (RED, "FAILED")
    assert "big fired first in people.csv" in dagster.said("published all_clear").description
    dagster.run("a")
    dagster.tick()
    assert dagster.colours() == RED and dagster.said("people big").description.startswith("Batch bad is held.")
    if ending == "corrected":
        dagster.deliver("bad", CLEAN)
    else:
        (accept_batch if ending == "accepted" else undo_batch)(bench.home, "own", "bad", Signature())
        dagster.tick()
    assert dagster.colours() == colours
    assert "FAILED" not in (*dagster.partitions().values(), *dagster.partitions("gold.total").values())


@pytest.mark.parametrize("assets", [(), ("gold.total",), ("audit.published",)])
def test_a_held_run_fails_on_one_paragraph_with_links(bench, dagster, assets):
    bench.register(dagster.source, write_files(bench.root / "bad", people=HOLDS, wards="name"))
    failure = failure_of(dagster.run("bad", *assets))
    assert "Batch bad of own is held. 2 of 4 rows of people" in failure.error.message
    assert (failure.error.cause, failure.error.context) == (None, None)
    advice = {label.split(". ")[1]: value.value for label, value in failure.user_failure_data.metadata.items()}
    assert advice["the hold"] == "/assets/own/audit/published?view=checks&checkDetail=all_clear"
    assert "big fired first in people.csv, on rows 4, 5. Likely cause: A slip." in failure.error.message
    assert [row.data["row"] for row in advice["big on people: first rows"].records] == [4, 5]
    form = yaml.safe_load(parse_qs(urlsplit(advice["open accept_batch, filled in"]).query)["config"][0])
    assert form["ops"]["decide_accept_batch"]["config"] == {"source": "own", "batch": "bad", "who": "", "why": ""}
    assert re.findall(r"\(job (\w+)\)", " ".join(advice)) == ["own_job", "accept_batch", "undo_batch"]
    assert {"report", "odd on people: see every row"} <= advice.keys()
    assert dagster.partitions("gold.total").get("bad") != "MATERIALIZED"


def test_a_missing_file_fails_the_run_and_one_check_says_why(bench, dagster):
    dagster.deliver("a", CLEAN)
    write_files(bench.home.inbox("own") / "b", people=CLEAN)
    dagster.tick()
    assert (dagster.colours(), dagster.partitions()["b"]) == ({"published all_clear": "red"}, "FAILED")
    assert "lacks wards.csv" in dagster.said("published all_clear").description


def test_a_held_drift_check_gives_the_advice_for_a_held_batch(dagster):
    dagster.deliver("a", CLEAN)
    dagster.deliver("b", "n\n1")
    advice = {label.split(". ")[-1]: value.value for label, value in dagster.said("people drift").metadata.items()}
    assert advice["what to do"].startswith("Ask for the whole export") and "Undo" not in str(advice)


def test_a_sinks_fault_is_red_until_the_sink_catches_up(bench):
    bench.settings('settle_seconds = 0\n[own.sinks.copy]\nto = "out/tables"')
    (bench.home.root / "out").touch()
    with Dagster(bench, bench.declare(SOURCE)) as dagster:
        write_files(bench.home.inbox("own") / "a", people=CLEAN, wards="name")
        dagster.tick()
        assert (dagster.colours(), dagster.partitions("sink.copy")) == ({"published all_clear": "red"}, {"a": "FAILED"})
        (bench.home.root / "out").unlink()
        bench.cli("export", "own")
        dagster.tick()
        assert (dagster.colours(), dagster.partitions("sink.copy")) == ({}, {"a": "MATERIALIZED"})


def test_a_decision_job_fails_as_its_command_does_and_needs_a_name(bench, dagster):
    dagster.deliver("bad", HOLDS)
    row = {"batch": "bad", "table": "people", "row": 4}
    assert "Give your name" in failure_of(dagster.decide("release_row", who=" ", **row)).error.message
    assert bench.sql("FROM audit.decisions") == []
    assert "is quarantined by odd" in failure_of(dagster.decide("release_row", **row)).error.message
    assert dagster.decide("release_row", **row).success
    dagster.tick()
    assert dagster.colours() == {"people big": "amber", "people odd": "amber"}


def test_whatever_in_the_inbox_is_not_run_is_named(bench, dagster):
    inbox = bench.home.inbox("own")
    write_files(inbox / "copying", people=CLEAN).joinpath("wards.csv.part").touch()
    write_files(inbox.with_name("onw"), people=CLEAN)
    for name in ("june.7z", "notes.pdf", ".DS_Store"):
        (inbox / name).write_text("x")
    reasons = {
        "copying": "wards.csv.part is still being copied.",
        "june.7z": "it is an archive other than a zip; unpack it into a folder.",
        "notes.pdf": "only .csv",
    }
    dagster.tick()
    tick, status = dagster.skip_message, bench.cli("status").stdout
    for name, reason in reasons.items():
        assert f"inbox/own/{name} is not run: {reason}" in status
        # Dagster gets only the names that cannot be a person's.
        assert (f"inbox/own/{name} is not run: {reason}" in tick) == (name != "copying")
    assert "`healthpipe status` names, is not run: a file is still being copied." in tick
    assert "inbox/onw is not run: there is no source 'onw'; did you mean 'own'?" in status and "DS_Store" not in status
    assert {each["batch"]: each["status"] for each in bench.json("status")}.items() >= {
        ("copying", "waiting"),
        ("june.7z", "ignored"),
    }
    assert dagster.colours() == {"published all_clear": "red"}
    shutil.rmtree(inbox)
    dagster.tick()
    assert dagster.colours() == {}


def test_each_op_logs_its_own_lines_and_the_terminal_gets_no_debug(bench, capfd):
    bench.register(source := bench.declare(SOURCE), write_files(bench.root / "a", people=CLEAN, wards="name"))
    with Dagster(bench, source, stored=True) as dagster:
        lines = {(line.step_key, line.user_message) for line in dagster.instance.all_logs(dagster.run("a").run_id)}
    assert {("own_read", "read people"), ("own_judge", "judge people"), ("own_derive", "derive total")} <= lines
    assert "DEBUG" not in capfd.readouterr().err
