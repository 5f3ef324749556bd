"""What a published batch is made from is stored once, in its edition."""

import json
import sys

import pytest

from pipeline.deciding.batches import accept_batch, reverse_decision
from pipeline.deciding.recording import Signature
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import require_batch
from pipeline.upkeep.repair import repair_home
from pipeline_tests.faults.clinic import faults
from pipeline_tests.store.test_old_homes import unpack

pytestmark = pytest.mark.usefixtures("tables_only")


@pytest.fixture
def own(bench):
    source = bench.declare('source = Source("own", tables=[Table("t", columns=[Integer("n")])])')
    bench.run(source, t="n\n1\n2\n3\n4")
    return source


def stored(bench, batch="b1"):
    return json.loads((bench.home.batch_folder("own", batch) / "batch.json").read_text())


def test_only_a_run_that_is_not_published_is_in_the_record(bench, own, monkeypatch):
    assert stored(bench).keys().isdisjoint({"steps", "files", "as_of", "terms"})
    assert list(require_batch(bench.home, "own", "b1").files) == ["t"]
    assert bench.run(own, t="n\n9")["status"] == "held"
    held = stored(bench)["files"]
    (accepted,) = accept_batch(bench.home, "own", "b1", Signature()).decisions
    assert "files" not in stored(bench)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("pipeline.deciding.recording.save_batch", lambda *_: sys.exit())
        reverse_decision(bench.home, accepted, Signature())
    assert (stored(bench)["state"], stored(bench)["files"]) == ("held", held)
    assert bench.column("SELECT sum(n) FROM own_clean.t") == [10]


def test_without_the_list_and_its_backup_a_repair_says_so_and_changes_nothing(bench, own):
    for path in (bench.home.lake / "own").glob("published*.json"):
        path.unlink()
    (failure,) = repair_home(bench.home, faults(bench), print).failures
    assert ("No copy is left" in failure, stored(bench)["state"]) == (True, "published")


def test_an_older_home_is_converted_and_a_batch_that_it_does_not_list_is_unfinished(bench):
    unpack(bench, "format-1", opened=False)
    (bench.home.lake / "beneficiaries" / "published.json").unlink()
    Home.locate(bench.home.root)
    assert ("steps" in stored(bench, "old"), "steps" in stored(bench, "bad")) == (False, True)
    assert (bench.states()["june"], faults(bench)) == ("unfinished", [])
