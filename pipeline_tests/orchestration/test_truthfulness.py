"""Dagster does the work that it shows, and shows what readers have."""

import pytest
from dagster_duckdb import DuckDBResource

from pipeline.assessment.statuses import batch_statuses
from pipeline.deciding.batches import accept_batch, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.engine.steps import build
from pipeline.orchestration import retrying
from pipeline.orchestration.present import Present
from pipeline_tests.kit import write_files
from pipeline_tests.orchestration.operator import Dagster

pytestmark = pytest.mark.slow
SOURCE = """
    people = Table("people", key=["id"], columns=[Code("id"), Integer("n")], rules=[Quarantine("big", "n > 9")])
    visits = Table("visits", key=["id"], columns=[Code("id"), Code("who")],
        rules=[References("orphan", "who", to="people")])
    total = Derived("total", layer="gold", reads=["clean.people"], sql="SELECT sum(n) AS n FROM clean.people",
        columns=[Integer("n")])
    source = Source("own", mode="merge", hold_above=0.5, tables=[people, visits], derived=[total])
"""
LOAD = {"people": "id,n\na,1\nb,2\nc,3\nx,10\ny,11", "visits": "id,who\n1,a\n2,late"}
HELD = {"people": "id,n\nq,10", "visits": "id,who"}


@pytest.fixture
def dagster(bench):
    bench.settings("settle_seconds = 0")
    with Dagster(bench, bench.declare(SOURCE)) as dagster:
        dagster.deliver = lambda name, files: write_files(bench.home.inbox("own") / name, **files)
        yield dagster


def test_every_step_is_made_in_its_op_on_a_connection_from_the_resource(dagster, monkeypatch):
    given, used, connect, workspace = [], [], DuckDBResource.get_connection, build.workspace
    monkeypatch.setattr(DuckDBResource, "get_connection", lambda self: given.append(1) or connect(self))
    monkeypatch.setattr(build, "workspace", lambda *given: used.append(1) or workspace(*given))
    dagster.deliver("load", LOAD)
    logs = dagster.instance.all_logs(dagster.run("load").run_id)
    made = {line.user_message: line.step_key for line in logs if line.user_message.count(" ") == 1}
    steps = ["read people", "read visits", "judge people", "judge visits", "derive total"]
    assert {step: made[step] for step in steps} == {step: f"own_{step.split()[0]}" for step in steps}
    assert len(given) == len(used) == len(steps)


def test_counts_are_what_readers_see_with_the_batchs_own_beside_them(bench, dagster):
    dagster.deliver("load", LOAD)
    dagster.tick()
    assert dagster.colours() == {"people big": "amber", "visits orphan": "amber"}
    bench.run(dagster.source, batch="night", people="id,n\na,5\nlate,4\nz,12")
    dagster.tick()
    counts = {asset: dagster.row_counts(asset) for asset in ("clean.people", "quarantine.people", "quarantine.visits")}
    assert counts == {"clean.people": (4, 2), "quarantine.people": (3, 1), "quarantine.visits": (0, 0)}
    figures = dagster.said("people big").metadata
    assert (figures["rows"].value, figures["rows in this batch"].value) == (3, 1)
    assert dagster.colours() == {"people big": "amber"}

    undo_batch(bench.home, "own", "night", Signature())
    dagster.tick()
    assert [dagster.row_counts(asset)[0] for asset in counts] == [3, 2, 1]
    assert dagster.said("people big").metadata["rows"].value == 2
    undo_batch(bench.home, "own", "load", Signature())
    dagster.tick()
    assert [dagster.row_counts(asset)[0] for asset in (*counts, "gold.total")] == [0, 0, 0, 0]


@pytest.mark.parametrize("ending", ["report_run_failed", "report_run_canceled"])
def test_a_run_that_never_began_is_asked_for_again_and_is_red_meanwhile(bench, dagster, monkeypatch, ending):
    dagster.deliver("load", {"people": "id,n\na,1", "visits": "id,who"})
    first, _checks = dagster.sense()
    getattr(dagster.instance, ending)(dagster.queue(first))
    assert (dagster.tick(), dagster.colours()) == ([], {"published all_clear": "red"})
    assert [(each["status"], len(each["why"])) for each in batch_statuses(bench.home)] == [("new", 1)]
    monkeypatch.setattr(retrying, "FIRST_WAIT", 0)
    (second,) = dagster.sense()
    dagster.queue(second)
    assert (dagster.tick(), dagster.colours()) == ([], {"published all_clear": "red"})
    dagster.run("load", tags=second.tags)
    assert (dagster.tick(), dagster.colours(), bench.states()) == ([], {}, {"load": "published"})


def test_a_held_batch_is_red_while_it_is_run_again(bench, dagster, monkeypatch):
    dagster.deliver("bad", HELD)
    dagster.tick()
    meanwhile, workspace = [], build.workspace

    def watched(*given):
        meanwhile.append(next(Present(bench.home, dagster.source).of_the_source()).colour.name)
        return workspace(*given)

    monkeypatch.setattr(build, "workspace", watched)
    dagster.deliver("bad", {"people": "id,n\nq,1"})
    dagster.tick()
    assert (set(meanwhile), dagster.colours(), bench.states()) == ({"RED"}, {}, {"bad": "published"})


def test_accepting_and_undoing_at_once_breaks_no_queued_run(bench, dagster):
    dagster.deliver("bad", HELD)
    dagster.tick()
    accept_batch(bench.home, "own", "bad", Signature())
    request, _checks = dagster.sense()
    queued = dagster.queue(request)
    undo_batch(bench.home, "own", "bad", Signature())
    assert (dagster.tick(), list(dagster.partitions())) == ([], ["bad"])
    dagster.instance.report_run_canceled(queued)
    assert (dagster.tick(), dagster.partitions(), dagster.colours()) == ([], {}, {})
