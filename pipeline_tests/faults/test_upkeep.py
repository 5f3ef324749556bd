"""`verify` and `prune`."""

import shutil

import pytest

from pipeline.batches.arrival.pending import due_for_a_run
from pipeline.deciding.batches import accept_batch, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.upkeep.repair import repair_home
from pipeline_tests.faults.clinic import OLD, SEES_BOTH, SEES_OLD, faults, run_new, seen, with_old_published
from pipeline_tests.kit import Bench, contents, moved

pytestmark = pytest.mark.slow


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("damage", [truncate, lambda path: path.unlink()], ids=["truncated", "deleted"])
def test_damage_to_any_stored_file_is_noticed_and_rebuilt(bench, damage):
    bench.run(with_old_published(bench, "append"), bench.home.inbox("own") / "new", batch="new")
    stored = [path for path in (bench.home.lake / "own").rglob("*.*") if path.is_file() and path.parent.name != "runs"]
    assert len(stored) == 2 * (7 + 3 + 1 + 1) + 2
    for number, path in enumerate(stored):
        trial = Bench(bench.root / str(number))
        shutil.copytree(bench.home.root, trial.home.root)
        damage(trial.home.root / (relative := path.relative_to(bench.home.root)))
        found = faults(trial)
        assert {fault.file for fault in found} == {str(relative)}
        assert repair_home(trial.home, found, print).failures == [], relative
        assert (seen(trial), faults(trial)) == (SEES_BOTH, []), relative


def test_a_query_and_the_nightly_run_notice_too_and_a_run_mends_it(bench):
    source = with_old_published(bench)
    truncate(next(bench.home.lake.rglob("clean.visits.parquet")))
    assert "verify --repair" in bench.cli("sql", "FROM own_clean.visits", expect=2).stderr
    assert [(batch.name, why) for batch, why in due_for_a_run(bench.home, source)] == [("old", "files damaged")]
    bench.cli("run", "own", bench.home.inbox("own") / "old")
    assert seen(bench) == SEES_OLD


def test_raw_rows_are_not_rebuilt_from_a_delivery_that_has_changed(bench):
    with_old_published(bench)
    next(bench.home.lake.rglob("raw.visits.parquet")).unlink()
    (bench.home.inbox("own") / "old" / "visits.csv").write_text("id,age\nx,1\ny,2\n")
    assert "put its delivery back" in bench.cli("verify", "--repair", expect=1).stdout
    assert seen(bench) == SEES_OLD


@pytest.fixture(params=["release", "undo", "accept"])
def decided(bench, request):
    """What readers see, after a decision that they depend on."""
    source = with_old_published(bench)
    if request.param == "release":
        release_row(bench.home, "own", "old", "visits", 4, {}, Signature())
    else:
        held = {"hold_above": 0} if request.param == "accept" else {}
        bench.run(source, bench.home.inbox("own") / "new", batch="new", set=held)
        (accept_batch if held else undo_batch)(bench.home, "own", "new", Signature())
    return request.param, seen(bench)


def test_a_lost_decision_stops_every_change_until_it_is_restored_from_its_copy(bench, decided):
    stored = contents(bench.home.root / "decisions")
    shutil.rmtree(bench.home.root / "decisions")
    assert [fault["problem"] for fault in bench.json("verify", expect=1)["faults"]] == ["lacks a decision"]
    for words in ([*run_new(bench), "--batch", "new"], ["undo", "own", "old"]):
        assert "lacks a decision" in bench.cli(*words, expect=1).stderr
    assert seen(bench) == decided[1]
    bench.cli("verify", "--repair")
    assert (contents(bench.home.root / "decisions"), seen(bench)) == (stored, decided[1])


def test_with_no_copy_left_a_person_must_say_to_go_on_without_it(bench, decided):
    kind, before = decided
    for folder in (bench.home.root, bench.home.lake / "own"):
        shutil.rmtree(folder / "decisions")
    assert "No copy is left" in bench.cli("verify", "--repair", expect=1).stdout
    assert seen(bench) == before
    changes = bench.json("verify", "--forget-lost-decisions")["changes"]
    if kind == "release":
        assert (moved(changes)["old", "visits", "left"], seen(bench)) == ([4], SEES_OLD)
    else:
        assert (changes, seen(bench)) == ([], before)
    bench.cli("run", "own", bench.home.inbox("own") / "old")


def test_prune_frees_only_what_is_superseded_and_undecided(bench):
    source = with_old_published(bench)
    for name in ("decided", "kept", "current"):
        bench.run(source, batch=name, visits=OLD)
    release_row(bench.home, "own", "decided", "visits", 4, {}, Signature())
    bench.run(source, batch="held", visits="id,age\nz,1\ny,500", set={"hold_above": 0})
    before, view = contents(bench.home.lake / "own" / "batches"), seen(bench)
    assert bench.json("prune", "--set", "keep_superseded=1", "--dry-run")[0]["batch"] == "old"
    assert contents(bench.home.lake / "own" / "batches") == before

    bench.json("prune", "--set", "keep_superseded=1")
    gone = before.keys() - contents(bench.home.lake / "own" / "batches").keys()
    assert {path.parts[0] for path in gone if not any(step in str(path) for step in ("judge", "derive"))} == {"old"}
    assert not {path.parts[0] for path in gone} & {"decided", "held"}
    assert (seen(bench), faults(bench), bench.column("SELECT count(*) FROM audit.ledger")) == (view, [], [4])
    assert "were pruned" in bench.cli("sql", "--batch", "old", "SELECT 1", expect=2).stderr

    for name in ("current", "kept", "decided"):
        undo_batch(bench.home, "own", name, Signature())
    assert bench.column("SELECT count(*) FROM audit.ledger WHERE is_current") == [0]
    bench.cli(*run_new(bench)[:2], bench.home.inbox("own") / "old")
    assert seen(bench) == SEES_OLD
