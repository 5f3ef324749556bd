import random

import pytest

from pipeline.deciding.batches import accept_batch, reverse_decision
from pipeline.deciding.recording import Signature

pytestmark = pytest.mark.slow
SOURCE = """
    source = Source("own", tables=[Table("results", measures={"value": ["test"]}, columns=[
        Text("test"), Number("value"), Text("ward", optional=True)])])
"""


def results(seed, rows=600, factor=1, unreadable=0.01, no_ward=0.1, header="test,value,ward"):
    chance = random.Random(seed)

    def line():
        test, usual = chance.choice([("glucose", 100 * factor), ("sodium", 140)])
        value = "?" if chance.random() < unreadable else f"{usual * chance.lognormvariate(0, 0.2):.2f}"
        return f"{test},{value},{'' if chance.random() < no_ward else 'A'}"

    return "\n".join([header, *(line() for _ in range(round(rows * chance.uniform(0.95, 1.05))))])


@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        ({}, []),
        ({"rows": 1200}, ["rows"]),
        ({"unreadable": 0.085}, ["quarantine"]),
        ({"no_ward": 0.6}, ["empty"]),
        ({"factor": 1 / 18}, ["distribution"]),
        ({"header": "test,value,unit"}, ["empty", "columns", "columns"]),
    ],
)
def test_each_fault_warns_and_ordinary_variation_does_not(bench, fault, kinds):
    source = bench.declare(SOURCE)
    for month in range(3):
        assert bench.run(source, batch=f"m{month}", results=results(month))["drift"] == []
    outcome = bench.run(source, batch="new", results=results(9, **fault))
    assert [drift["kind"] for drift in outcome["drift"]] == kinds
    assert outcome["status"] == ("held" if "columns" in kinds else "published")  # Readers would lose a whole column.
    assert all("glucose" in drift["sentence"] for drift in outcome["drift"] if drift["kind"] == "distribution")


@pytest.mark.parametrize("name", ["next", "first"])
def test_a_snapshot_that_lost_more_than_half_is_held_until_accepted(bench, name):
    def rows(count):
        return "test,value\n" + "sodium,140\n" * count

    def published():
        return bench.column("SELECT count(*) FROM own_clean.results")

    source = bench.declare(SOURCE)
    bench.run(source, batch="first", results=rows(20))
    assert bench.run(source, batch="first", results=rows(10))["status"] == "published"
    outcome = bench.run(source, batch=name, results=rows(4))
    assert outcome["why"] == ["Readers would lose 6 of the 10 rows of results that they see (60%), and be left with 4."]
    assert (outcome["status"], published()) == ("held", [10])

    accepted = accept_batch(bench.home, "own", name, Signature())
    assert (bench.run(source, batch=name, results=rows(4))["status"], published()) == ("published", [4])
    assert reverse_decision(bench.home, accepted.decisions[0], Signature()).status == "held"
