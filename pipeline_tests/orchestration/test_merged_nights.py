"""Mode merge as an operator sees it."""

import pytest

from pipeline_tests.batches.test_merge import CLINIC, HEADERS
from pipeline_tests.kit import Bench, write_files
from pipeline_tests.orchestration.operator import Dagster

pytestmark = pytest.mark.slow


def deliver(bench, night):
    """One of five people moves or is deleted, and a visit comes for the next one."""
    people = f"p{night % 5},{night},{'D' * (night % 7 == 6)},Town {night % 3}"
    files = {"people": people, "visits": f"v{night % 4},p{(night + 1) % 5},{night}"}
    return write_files(bench.home.inbox("own") / f"n{night:02}", **{t: f"{HEADERS[t]}\n{r}" for t, r in files.items()})


def test_the_inbox_runs_each_night_and_history_is_an_asset_with_its_counts(bench):
    bench.settings("settle_seconds = 0")
    with Dagster(bench, bench.declare(CLINIC)) as dagster:
        for night in (0, 5):
            deliver(bench, night)
            assert dagster.tick()
        assert dagster.partitions("history.people") == {"n00": "MATERIALIZED", "n05": "MATERIALIZED"}
        (record,) = dagster.instance.fetch_materializations(dagster.key("clean.people"), limit=1).records
        counts = {"inserted": 0, "updated": 1, "unchanged": 0, "stale": 0, "deleted": 0}
        assert {name: record.asset_materialization.metadata[name].value for name in counts} == counts
        (contract,) = (key for key in dagster.definitions.resolve_asset_graph().asset_check_keys
                       if key.asset_key == dagster.key("history.people"))  # fmt: skip
        latest = dagster.instance.event_log_storage.get_latest_asset_check_execution_by_key([contract])
        assert (contract.name, latest[contract].evaluation.passed) == ("contract", True)
        assert "red" not in dagster.colours().values()


@pytest.mark.parametrize("nights", [6, pytest.param(30, marks=pytest.mark.long)])
def test_a_backfill_in_any_order_gives_the_tables_of_nightly_runs(tmp_path, nights):
    nightly, backfilled = Bench(tmp_path / "nightly"), Bench(tmp_path / "backfilled")
    for bench in (nightly, backfilled):
        source = bench.declare(CLINIC)
        for night in range(nights):
            bench.register(source, deliver(bench, night))
            if bench is nightly:
                bench.run_unattended(source, f"n{night:02}")
    with Dagster(backfilled, source) as dagster:
        for night in range(nights):
            assert dagster.run(f"n{night ^ 1:02}").success
    assert backfilled.everything() == nightly.everything()
