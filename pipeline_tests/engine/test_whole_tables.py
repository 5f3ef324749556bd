"""Checks on a whole table, derived tables in Python, and other sources' tables."""

import dagster as dg
import pytest

from pipeline.batches.arrival.pending import due_for_a_run
from pipeline.deciding.batches import accept_batch
from pipeline.deciding.recording import Signature
from pipeline.errors import StepError
from pipeline.sources import find_source
from pipeline_tests.kit import write_files
from pipeline_tests.orchestration.operator import Dagster

pytestmark = pytest.mark.slow
CENSUS = 'source = Source("census", tables=[Table("people", columns=[Text("town", safe=True), Integer("n")])])'
OWN = (
    """
    def rates(doses, people, per):
        given = doses.groupby("town").agg(doses=("n", "sum"), child=("child", "first")).join(people.set_index("town"))
        return given.assign(rate=per * given.doses / given.n)

    doses = Table("doses", columns=[Text("child", identifying=True), Text("town", safe=True), Integer("n")], rules=[
        Check("total", """
    + '"""'
    + """SELECT sum(n) AS found, min(child) AS child FROM clean.doses WHERE _batch = $batch
              HAVING found <> (SELECT sum(n) FROM clean.totals WHERE _batch = $batch)"""
    + '"""'
    + """, holds=True, says="Lost"),
    ])
    coverage = Derived(
        "coverage", layer="gold", reads=["clean.doses", "census.clean.people"], function=rates, key=["town"],
        columns=[Text("town"), Text("child"), Number("rate", required=True, safe=True)],
        rules=[Check("too_high", "SELECT town, rate, child FROM gold.coverage WHERE rate > $per")],
    )
    source = Source("own", mode="append", tables=[doses, Table("totals", columns=[Integer("n")])], derived=[coverage],
                    parameters={"per": Parameter(100)})
"""
)
DOSES = "child,town,n\nZebedee,Hill,3\nYolanda,Bay,1"
RATES = "SELECT town, rate FROM own_gold.coverage ORDER BY 1"


@pytest.fixture
def own(bench):
    bench.run(bench.declare(CENSUS, "census"), people="town,n\nHill,2\nBay,4")
    return bench.declare(OWN)


def test_a_check_warns_or_holds_and_shows_its_rows_masked(bench, own):
    with Dagster(bench, own) as dagster:
        bench.register(own, write_files(bench.root / "short", doses=DOSES, totals="n\n5"))
        assert not dagster.run("short").success
        dagster.tick()
        assert dagster.colours().items() >= {("doses total", "red"), ("published all_clear", "red")}
        assert "the check total on doses returns 1 row" in dagster.said("doses total").description.replace("\\", "")
        assert bench.sql("FROM own_failing.doses_total", "short") == [(4, "Yolanda")]
        accept_batch(bench.home, "own", "short", Signature())
        assert dagster.run("short").success
        dagster.tick()
        assert dagster.colours() == {"doses total": "amber", "coverage too_high": "amber"}
        (rows,) = (value for label, value in dagster.said("coverage too_high").metadata.items() if "first" in label)
        assert [record.data for record in rows.records] == [{"town": "Hill", "rate": "150.0", "child": "•••"}]
        parents = dagster.definitions.resolve_asset_graph().get(dagster.key("gold.coverage")).parent_keys
        assert dg.AssetKey(["census", "clean", "people"]) in parents
    report = (bench.home.reports("own", "short") / "report.html").read_text()
    assert '<td class="cell">150.0</td>' in report and "Zebedee" not in report and "Yolanda" not in report
    outcome = bench.run(own, doses="child,town,n\nA,Bay,1", totals="n\n1")
    assert (outcome["status"], [check["failing"] for check in outcome["checks"]]) == ("published", [0, 1])


def test_another_sources_table_is_followed_at_once_and_an_edit_of_the_function_at_night(bench, own):
    def night():
        source = find_source(bench.home, "own")
        due = [batch.name for batch, _ in due_for_a_run(bench.home, source)]
        return [bench.run_unattended(source, name)["batch"] for name in due]

    bench.run(own, doses=DOSES, totals="n\n4")
    bench.run(own, batch="b2", doses="child,town,n\nA,Bay,1", totals="n\n1")
    assert (night(), bench.sql(RATES)) == ([], [("Bay", 50), ("Hill", 150)])
    bench.run(find_source(bench.home, "census"), batch="b2", people="town,n\nHill,6\nBay,4")
    assert (night(), bench.sql(RATES)) == ([], [("Bay", 50), ("Hill", 50)])
    (helper := bench.home.root / "sources" / "helper.py").write_text("CODES = [1]")
    assert night() == []
    bench.declare(f"{OWN}\n    import helper")
    night()
    helper.write_text("CODES = [2]")
    assert "b2" in night()
    bench.declare(OWN.replace("per * given", "per / 2 * given"))
    assert ("b2" in night(), bench.sql(RATES)) == (True, [("Bay", 25), ("Hill", 25)])


def test_a_function_has_a_contract_and_its_errors_name_a_line_and_no_value(bench, own):
    outcome = bench.run(own, doses="child,town,n\nA,Nowhere,1", totals="n\n1")
    assert "gold.coverage breaks its contract: rate is empty" in outcome["why"][0]
    failing = bench.declare(OWN.replace("return given", "int(doses.child[0]); return given"))
    with pytest.raises(StepError, match=r"own\.py, line 5, failed with ValueError\.$"):
        bench.run(failing, doses=DOSES, totals="n\n4")


def test_a_table_that_is_not_published_yet_is_named(bench):
    bench.declare(CENSUS, "census")
    with pytest.raises(StepError, match=r"reads clean\.people of census, which is not published"):
        bench.run(bench.declare(OWN), doses=DOSES, totals="n\n4")
