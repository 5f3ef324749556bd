"""Whatever Dagster shows comes from a run that ran, also of what was done without it."""

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest
from dagster.components.testing import create_defs_folder_sandbox

from pipeline.dagster import HealthpipeComponent
from pipeline.deciding.batches import accept_batch, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.engine.steps import build
from pipeline.orchestration.definitions import definitions_for
from pipeline_tests.kit import contents, write_files
from pipeline_tests.orchestration.operator import Dagster, failure_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]

SOURCE = """
    people = Table("people", columns=[Integer("n")], rules=[Quarantine("big", "n > $most", cause="A slip")])
    total = Derived("total", layer="gold", reads=["clean.people"], sql="SELECT sum(n) AS n FROM clean.people",
        columns=[Integer("n")])
    source = Source("own", hold_above=0.3, tables=[people], derived=[total], parameters={"most": Parameter(9)})
"""
READER = """
    twice = Derived("twice", layer="gold", reads=["own.gold.total"], sql="SELECT 2 * n AS n FROM own.gold.total",
        columns=[Integer("n")])
    source = Source("reader", tables=[Table("t", columns=[Integer("n")])], derived=[twice])
"""
CLEAN, HOLDS = "n\n1\n2\n3", "n\n1\n99\n10\n2\n3"


@pytest.fixture
def dagster(bench, request):
    """A schedule opens the instance for itself, so that must be stored."""
    bench.settings("settle_seconds = 0")
    with Dagster(bench, bench.declare(SOURCE), stored="schedule" in request.node.name) as dagster:
        dagster.deliver = lambda name, people: write_files(bench.home.inbox("own") / name, people=people)
        yield dagster


def latest_run(dagster, asset):
    """The one that the asset's page names."""
    (record,) = dagster.instance.get_asset_records([dagster.key(asset)])
    return dagster.instance.get_run_by_id(record.asset_entry.last_run_id)


def test_batches_from_the_command_line_get_real_runs_that_change_nothing(bench, dagster, receiver):
    bench.settings(receiver.setting)
    bench.run(dagster.source, batch="good", people=CLEAN)
    bench.run(dagster.source, batch="bad", people=HOLDS)
    before = contents(bench.home.lake / "own")
    bad, good = dagster.tick()
    assert (contents(bench.home.lake / "own"), len(receiver.messages)) == (before, 1)
    assert "big fired first in people.csv, on rows 3, 4. Likely cause: A slip." in failure_of(bad).error.message
    assert dagster.partitions() == {"good": "MATERIALIZED", "bad": "FAILED"}
    assert dagster.colours() == {"people big": "red", "published all_clear": "red"}
    published = dagster.instance.get_latest_materialization_event(dagster.key("audit.published"))
    assert (published.run_id, published.job_name) == (good.run_id, "own_job")

    accept_batch(bench.home, "own", "bad", Signature())
    assert [result.success for result in dagster.tick()] == [True]
    assert dagster.partitions("gold.total") == {"good": "MATERIALIZED", "bad": "MATERIALIZED"}
    assert dagster.colours() == {"people big": "amber"}


def test_a_backlog_goes_newest_first_one_at_a_time_and_behind_deliveries(bench, dagster):
    for name in ("old", "newer"):
        bench.run(dagster.source, batch=name, people=CLEAN)
    first, _checks = dagster.sense()
    dagster.queue(first)
    dagster.deliver("fresh", CLEAN)
    (delivered,) = (request for request in dagster.sense() if request.partition_key)
    order = [(request.partition_key, request.tags.get("dagster/priority")) for request in (first, delivered)]
    assert order == [("newer", "-1"), ("fresh", None)]


def test_mending_a_held_week_in_the_inbox_does_not_take_readers_back(bench, dagster):
    for name, people in (("week2", HOLDS), ("week3", "n\n3"), ("week2", "n\n2")):
        dagster.deliver(name, people)
        (result,) = dagster.tick()
    assert (result.success, bench.column("FROM own_gold.total"), dagster.colours()) == (True, [3], {})


def test_undoing_a_failed_batch_leaves_no_asset_failed(bench, dagster):
    bench.run(dagster.source, batch="good", people=CLEAN)
    dagster.tick()
    dagster.deliver("broken", "other\n1")
    dagster.tick()
    assert latest_run(dagster, "clean.people").is_failure
    undo_batch(bench.home, "own", "broken", Signature())
    dagster.tick()
    assert all(latest_run(dagster, asset).is_success for asset in ("raw.people", "clean.people", "audit.published"))
    assert (dagster.partitions(), dagster.colours()) == ({"good": "MATERIALIZED"}, {})


def test_a_terminated_run_says_that_it_resumes_and_the_schedule_does_that(bench, dagster, monkeypatch):
    def terminate(*given):
        """As the button does: it marks the run, and sends the signal that Dagster turns into this error."""
        dagster.instance.report_run_canceling(dagster.instance.get_runs(limit=1)[0])
        raise dg.DagsterExecutionInterruptedError

    dagster.deliver("cut", CLEAN)
    with monkeypatch.context() as patch:
        patch.setattr(build.Build, "head_start", terminate)
        result = dagster.run("cut")
    assert dagster.instance.get_run_by_id(result.run_id).status.name == "CANCELED"
    errors = [event.event_specific_data.error for event in result.all_events if event.is_step_failure]
    assert [("was terminated" in error.message, error.cause, error.context) for error in errors] == [(True, None, None)]
    assert any("the nightly run resumes" in line.user_message for line in dagster.instance.all_logs(result.run_id))
    assert (dagster.tick(), dagster.colours()) == ([], {"published all_clear": "amber"})
    assert "Unfinished\\: batch cut. The nightly run resumes" in dagster.said("published all_clear").description

    (request,) = tonight(dagster).run_requests
    assert dagster.run(request.partition_key, tags=request.tags).success
    assert (dagster.tick(), dagster.colours(), bench.states()) == ([], {}, {"cut": "published"})


def tonight(dagster):
    context = dg.build_schedule_context(dagster.instance, repository_def=dagster.definitions.get_repository_def())
    return dagster.definitions.resolve_schedule_def("own_nightly").evaluate_tick(context)


def test_the_nightly_schedule_names_the_held_batches(bench, dagster):
    bench.run(dagster.source, batch="bad", people=HOLDS)
    assert "Held until a person acts: batch bad." in tonight(dagster).skip_message


def test_a_table_is_unsynced_after_a_changed_rule_or_a_changed_table_of_another_source(bench, dagster):
    def unsynced():
        graph = definitions_for(bench.home, [own, reader]).resolve_asset_graph()
        resolver = CachingStaleStatusResolver(dagster.instance, graph, LoadingContextForTest(dagster.instance))
        tables = ("own/raw/people", "own/clean/people", "own/gold/total", "reader/gold/twice")
        return [t for t in tables if resolver.get_status(dg.AssetKey(t.split("/")), "b1").name != "FRESH"]

    bench.run(dagster.source, people=CLEAN)
    bench.run(reader := bench.declare(READER, "reader"), bench.root / "deliveries" / "b1" / "people.csv")
    own, dagster.definitions = dagster.source, definitions_for(bench.home, [dagster.source, reader])
    for dagster.source in (own, reader, own):
        dagster.tick()
    dagster.run("b1")
    assert unsynced() == []
    write_files(bench.root / "deliveries" / "b1", people="n\n4\n5\n6")
    dagster.run("b1")
    assert unsynced() == ["reader/gold/twice"]
    dagster.source = reader
    dagster.tick()
    bench.settings("[own]\nmost = 8")
    assert unsynced() == ["own/clean/people"]


def test_a_batch_that_was_judged_by_earlier_rules_is_not_given_todays_code_version(bench):
    bench.run(source := bench.declare(SOURCE), people=CLEAN)
    bench.settings("[own]\nmost = 8")
    with Dagster(bench, source) as dagster:
        (result,) = dagster.tick()
    made = (event.materialization for event in result.get_asset_materialization_events())
    earlier = {each.asset_key.path[1] for each in made if each.tags["dagster/code_version"] == "earlier rules"}
    assert earlier == {"clean", "quarantine"}


def test_a_component_has_the_sources_with_their_freshness_and_column_lineage(bench):
    bench.declare(SOURCE)
    bench.settings("due_every_days = 7")
    text = {
        "type": "pipeline.dagster.HealthpipeComponent",
        "attributes": {"sources": ["own"], "home": str(bench.home.root)},
    }
    with create_defs_folder_sandbox() as project:
        folder = project.scaffold_component(HealthpipeComponent, defs_yaml_contents=text)
        with project.load_component_and_build_defs(folder) as (_, definitions):
            specs = {"/".join(spec.key.path[1:]): spec for spec in definitions.resolve_all_asset_specs()}
    assert specs["audit/published"].freshness_policy.fail_window.to_timedelta().days == 7
    for table, made_from in (("gold/total", "clean"), ("clean/people", "raw")):
        lineage = specs[table].metadata["dagster/column_lineage"].deps_by_column
        assert lineage == {"n": [dg.TableColumnDep(dg.AssetKey(["own", made_from, "people"]), "n")]}
