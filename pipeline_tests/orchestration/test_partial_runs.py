"""A state follows from what is stored, and not from what the last run happened to touch."""

import shutil
from dataclasses import replace

import pytest

from pipeline.deciding.batches import accept_batch
from pipeline.deciding.recording import Signature
from pipeline_tests.orchestration.operator import Dagster

pytestmark = pytest.mark.slow

SOURCE = """
    people = Table("people", columns=[Integer("n")], rules=[Quarantine("big", "n > $most")])
    source = Source("own", tables=[people, Table("other", columns=[Integer("n")])], parameters={"most": Parameter(9)},
        drill=[Damage("more", table="people", rows=1, expect="big", set={"n": "99"})])
"""


def execute(bench, source, job="own_job", *assets):
    with Dagster(bench, source) as dagster:
        return dagster.run("b1", *assets, job=job)


@pytest.mark.parametrize("settings", ["", "[own]\nmost = 8"], ids=["unchanged", "after a change of settings"])
def test_materialising_one_asset_leaves_a_held_batch_held(bench, settings):
    source = bench.declare(SOURCE)
    why = bench.run(source, people="n\n1\n10", other="n\n1")["why"]
    bench.settings(settings)
    execute(bench, source, "own_job", "clean.other")
    assert [(status["status"], status["why"]) for status in bench.json("status")] == [("held", why)]
    assert accept_batch(bench.home, "own", "b1", Signature()).status == "published"


@pytest.mark.parametrize("since", ["nothing", "new settings", "the delivery is gone", "the drill is broken"])
def test_a_drill_leaves_a_published_batch_published(bench, since):
    source = bench.declare(SOURCE)
    bench.run(source, people="n\n1\n2", other="n\n1")
    if since == "new settings":
        bench.settings("[own]\nmost = 8")
    elif since == "the delivery is gone":
        shutil.rmtree(bench.root / "deliveries")
    elif since == "the drill is broken":
        source = replace(source, drill=[replace(source.drill[0], eligible="no_such_column")])
    assert execute(bench, source, "own_drill_job").success == (since != "the drill is broken")
    assert [(s["status"], s["readers_see"], s["why"]) for s in bench.json("status")] == [("published", "yes", [])]
