import pytest

from pipeline.sources.tb import source
from pipeline.sources.tb.sample import write_register
from pipeline_tests.kit import AS_OF, ledger

pytestmark = pytest.mark.slow


def test_the_metrics_of_100_000_lines_equal_the_generators_own_count(bench):
    truth = write_register(bench.root / "scans", 100_000, 3, AS_OF)
    outcome = bench.run(source, bench.root / "scans")
    assert ledger(outcome)["tb_reg"] == (100_000, truth.pop("kept"), truth.pop("quarantined"), truth.pop("excluded"))
    (metrics,) = bench.column("SELECT metrics FROM tb_intermediary.tb_aggregated AS metrics")
    assert (len(truth), all(truth.values())) == (14, True)
    assert metrics == pytest.approx(truth, rel=1e-12)
    assert bench.column("SELECT sum(total_treated) FROM tb_refinery.tb_indicators") == [truth["total_treated"]]


def test_the_drill_scores_every_check(bench):
    write_register(bench.root / "scans", 1000, 1, AS_OF)
    score = bench.json("drill", "tb", bench.root / "scans", "--as-of", AS_OF)
    assert (score["injected"], score["caught"], score["false_alarms"], len(score["rules"])) == (125, 125, 0, 6)
