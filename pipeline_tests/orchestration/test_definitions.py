"""The Dagster definitions, run for real on a real instance."""

import shlex
import shutil
import subprocess

import dagster as dg
import pytest

from pipeline.orchestration.definitions import definitions_for
from pipeline.sources.ehr import source as ehr
from pipeline_tests.orchestration.operator import open_instance

pytestmark = pytest.mark.slow

ALL = [table.name for table in ehr.tables]
TABLES = [table.name for table in ehr.tables if not table.optional]


@pytest.fixture
def defs(bench):
    bench.settings("settle_seconds = 0")
    return definitions_for(bench.home, [ehr])


@pytest.fixture
def instance(bench, request):
    """The home's own, unless a test asks for one in memory, which is twice as quick."""
    opened = (
        dg.DagsterInstance.ephemeral() if getattr(request, "param", "") == "in memory" else open_instance(bench.home)
    )
    with opened as instance, dg.partition_loading_context(dynamic_partitions_store=instance):
        yield instance


def key(name):
    return dg.AssetKey(["ehr", *name.split(".")])


def sense(defs, instance):
    context = dg.build_sensor_context(instance=instance, definitions=defs)
    return [r for r in defs.resolve_sensor_def("ehr_inbox").evaluate_tick(context).run_requests if r.partition_key]


def execute(defs, instance, batch, *assets):
    selection = [key(asset) for asset in assets] or None
    job = defs.resolve_job_def("ehr_job")
    return job.execute_in_process(
        instance=instance, partition_key=batch, asset_selection=selection, raise_on_error=False
    )


def test_the_graph(defs):
    graph = defs.resolve_asset_graph()
    names = [f"{layer}.{table}" for layer in ("bronze", "silver", "quarantine") for table in ALL]
    void = [f"excluded.{table}" for table in TABLES[1:]]
    names += [
        *void,
        "silver.identity_review",
        "gold.care_gap_a1c",
        "audit.published",
        "drill.defect_log",
        "drill.score",
    ]
    assert graph.get_all_asset_keys() == set(map(key, names))
    assert {parent.path[1] for parent in graph.get(key("gold.care_gap_a1c")).parent_keys} == {"silver"}
    assert graph.get(key("quarantine.patients")).parent_keys == {key("bronze.patients")}
    assert graph.get(key("silver.encounters")).parent_keys >= {key("bronze.encounters"), key("silver.patients")}
    groups = {graph.get(each).group_name for each in graph.get_all_asset_keys() if each.path[2] == "observations"}
    assert groups == {"ehr/bronze", "ehr/silver", "ehr/quarantine", "ehr/excluded"}
    checks = {(check.asset_key.path[2], check.name) for check in graph.asset_check_keys if check.name.startswith("DQ")}
    own = {
        ("encounters", "DQ1"),
        ("observations", "DQ3"),
        ("patients", "DQ4"),
        ("encounters", "DQ5"),
        ("patients", "DQ6"),
    }
    assert checks == own | {(table, "DQ2") for table in TABLES[1:]}
    assert all(dg.AssetCheckKey(key(name), "contract") in graph.asset_check_keys for name in names[:-3])


def test_a_delivery_from_its_copying_through_one_asset_alone_to_the_schedule(bench, defs, instance, small_export):
    def tonight():
        context = dg.build_schedule_context(instance, repository_def=defs.get_repository_def())
        return defs.resolve_schedule_def("ehr_nightly").evaluate_tick(context).run_requests

    batch = "July 2026"
    folder = shutil.copytree(small_export, bench.home.inbox("ehr") / batch)
    (folder.parent / ".DS_Store").touch()
    (folder / "claims.csv.part").touch()
    assert sense(defs, instance) == []
    (folder / "claims.csv.part").unlink()
    bench.settings("settle_seconds = 600")
    assert sense(defs, instance) == []
    bench.settings("settle_seconds = 0")
    assert [request.partition_key for request in sense(defs, instance)] == [batch]

    (event,) = execute(defs, instance, batch, "silver.encounters").get_asset_materialization_events()
    rows = len((small_export / "encounters.csv").read_text().splitlines()) - 1
    assert event.materialization.metadata["rows in this batch"].value == rows
    assert bench.sql("FROM audit.ledger") == []
    assert [(run.partition_key, run.tags["healthpipe/reason"]) for run in tonight()] == [(batch, "unfinished")]

    assert execute(defs, instance, batch).success
    assert not tonight() and sense(defs, instance) == []
    assert bench.column("SELECT count(*) FROM ehr_silver.patients") == [20]


@pytest.mark.parametrize("instance", ["in memory"], indirect=True)
def test_a_held_batchs_check_explains_itself_and_names_nobody(bench, defs, instance, small_export):
    folder = shutil.copytree(small_export, bench.home.inbox("ehr") / "b")
    header, *lines = (folder / "patients.csv").read_text().splitlines()
    rows = [line.split(",") for line in lines]
    for row in rows[:3]:
        row[1] = "1777-07-07"
    (folder / "patients.csv").write_text("\n".join([header, *map(",".join, rows)]))
    sense(defs, instance)
    result = execute(defs, instance, "b")

    failed = {(c.asset_key.path[2], c.check_name): c for c in result.get_asset_check_evaluations() if not c.passed}
    assert {name: check.severity.name for name, check in failed.items()} == {("patients", "DQ4"): "ERROR"} | {
        (table, "patients_not_kept"): "WARN" for table in TABLES[1:]
    }
    metadata = {label.split(". ")[-1]: value for label, value in failed["patients", "DQ4"].metadata.items()}
    assert (metadata["rows"].value, metadata["share"].value) == (3, 0.15)
    assert "mistyped year" in metadata["likely cause"].value
    assert [(r.data["file"], r.data["row"]) for r in metadata["first rows"].records] == [
        ("patients.csv", n) for n in (2, 3, 4)
    ]
    logged = " ".join(dg.serialize_value(event) for event in instance.all_logs(result.run_id))
    assert not [secret for row in rows for secret in (row[1], row[3], row[9], row[17]) if secret in logged]

    assert [batch["status"] for batch in bench.json("status")] == ["held"]
    assert not execute(defs, instance, "b", "audit.published").success
    assert bench.sql("FROM audit.ledger") == []
    suggested = shlex.split(metadata["see every row"].value)
    assert subprocess.run(suggested, capture_output=True, text=True, env={}).stdout.count("patients.csv") == 3


@pytest.mark.parametrize("source", ["own", "signals"])
def test_an_error_that_quotes_a_value_stays_out_of_dagsters_log(bench, source):
    bench.declare(
        'source = Source("own", tables=[Table("t", columns=[Text("pid")], rules=[Warn("r", "pid::INT > 1")])])'
    )
    (unit := bench.home.root / "signals" / "signal_processings" / "BDATE.py").parent.mkdir(parents=True)
    unit.write_text("int(df['name'].iloc[0])")
    (bench.root / "t.csv").write_text("pid,signal,name\nLovelace,BDATE,Lovelace\n")
    done = bench.cli("run", source, "t.csv", expect=1)
    assert "failed" in done.stdout and "Lovelace" not in done.stdout + done.stderr
    written = [path for folder in ("dagster", "reports") for path in (bench.home.root / folder).rglob("*.*")]
    assert [path.name for path in written if path.is_file() and b"Lovelace" in path.read_bytes()] == []
