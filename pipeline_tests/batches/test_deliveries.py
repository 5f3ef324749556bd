"""A delivery neither hides nor removes rows without a word."""

import shutil
from datetime import date

import pytest

from pipeline.batches.arrival.pending import due_for_a_run, newly_delivered, register_inbox
from pipeline.batches.arrival.requests import Request
from pipeline.deciding.batches import accept_batch, reverse_decision
from pipeline.deciding.recording import Signature
from pipeline.engine.reading.folders import Listing
from pipeline.errors import DeliveryError
from pipeline.running.deliveries import run_request
from pipeline_tests.kit import moved, write_files

pytestmark = pytest.mark.slow
SOURCE = 'source = Source("own", tables=[Table("t", key=%r, columns=[Code("id"), Integer("n", optional=True)])])'
FOUR = "id,n\na,1\nb,2\nc,3\nd,4\n"


def ids(bench):
    return "".join(bench.column("SELECT id FROM own_clean.t ORDER BY 1"))


def test_a_file_from_another_place_is_another_delivery(bench):
    bench.declare(SOURCE % ["id"])
    for folder, name, id in (("jan", "export", "j"), (".", "feb", "f"), ("mar", "export", "m")):
        path = write_files(bench.root / folder, **{name: f"id\n{id}"}) / f"{name}.csv"
        outcome = bench.json("run", "own", path)
    assert (outcome["batch"], outcome["readers_see"], ids(bench)) == ("export-2", True, "m")
    assert bench.json("run", "own", path.parent.rename(bench.root / "archive") / path.name)["batch"] == "export-2"

    out = bench.cli("run", "own", bench.root / "jan" / "export.csv").stdout
    assert "SUPERSEDED" in out and "batch export-2 has a later as-of date" in out


def test_a_snapshot_that_is_older_than_what_readers_see_says_so(bench):
    source = bench.declare(SOURCE % ["id"])
    bench.run(source, batch="july", t="id\na")
    outcome = bench.run(source, batch="june", as_of=date(2026, 6, 1), t="id\nb")
    assert (outcome["readers_see"], outcome["hidden_by"], outcome["changes"]) == (False, "july", [])


@pytest.mark.parametrize("way", ["inbox", "same path", "other path"])
def test_a_batch_that_was_never_published_keeps_its_date_and_place_when_it_is_mended(bench, way):
    source, day = bench.declare(SOURCE % ["id"]), date(2026, 6, 1)
    week2 = write_files(bench.home.inbox("own") / "week2", t="id,n\nb,many")
    assert bench.run(source, week2, batch="week2", as_of=day)["status"] == "held"
    bench.run(source, batch="week3", as_of=day, t="id,n\nc,3")
    mended = write_files(bench.root / "mended" if way == "other path" else week2, t="id,n\nb,2")
    if way == "inbox":
        outcome = bench.run_unattended(source, "week2")
    else:
        outcome = bench.run(source, mended, batch="week2", as_of=None)
    assert (outcome["status"], outcome["as_of"], outcome["hidden_by"]) == ("published", "2026-06-01", "week3")
    assert ids(bench) == "c"


@pytest.fixture(params=[["id"], []], ids=["with a key", "without"])
def overwritten(bench, request):
    source = bench.declare(SOURCE % request.param)
    bench.settings("mode = 'append'\nsettle_seconds = 0")
    bench.run(source, batch="today", t=FOUR)
    outcome = bench.run(source, batch="today", t="id,n\ne,5\n")
    assert (outcome["status"], ids(bench)) == ("held", "abcd")
    (hold,) = (problem for problem in outcome["problems"] if problem["code"] == "dropped")
    assert (hold["figures"]["lost"], hold["actions"]) == (4, ["rerun", "rename", "accept_loss"])
    return source


def test_an_overwritten_file_can_become_a_batch_of_its_own(bench, overwritten):
    bench.run(overwritten, bench.root / "deliveries" / "today", batch="tuesday")
    assert (ids(bench), bench.states()) == ("abcde", {"today": "published", "tuesday": "published"})
    write_files(bench.root / "deliveries" / "today", t="id,n\ne,5\nf,6\n")
    assert [batch.name for batch, _ in due_for_a_run(bench.home, overwritten)] == ["tuesday"]
    assert bench.run_unattended(overwritten, "today")["changes"] == []


def test_or_replace_the_rows_until_that_is_reversed(bench, overwritten):
    accepted = accept_batch(bench.home, "own", "today", Signature())
    assert moved(accepted.changes) == {("today", "t", "entered"): [2], ("today", "t", "left"): [2, 3, 4, 5]}
    assert bench.run(overwritten, batch="today", force=True)["status"] == "published"
    reversal = reverse_decision(bench.home, accepted.decisions[0], Signature())
    assert (reversal.status, ids(bench)) == ("held", "abcd")
    reverse_decision(bench.home, reversal.decisions[0], Signature())
    assert ids(bench) == "e"


def test_a_corrected_delivery_is_published_and_names_its_rows(bench):
    source = bench.declare(SOURCE % ["id"])
    bench.settings("mode = 'append'")
    bench.run(source, t=FOUR)
    outcome = bench.run(source, t="id,n\nz,0\nc,30\nb,2\na,1\n")
    assert moved(outcome["changes"]) == {
        ("b1", "t", "entered"): [2],
        ("b1", "t", "changed"): [3],
        ("b1", "t", "left"): [5],
    }
    report = (bench.home.reports("own", "b1") / "report.html").read_text()
    assert "1 row of t left (row 5): absent from what was sent again." in report


def test_a_delivery_that_is_put_back_gets_a_run_key_of_its_own(bench):
    source, keys = bench.declare(SOURCE % ["id"]), []
    bench.settings("settle_seconds = 0")
    files = write_files(bench.root / "kept", a="id\na\n", b="id\nbb\n")
    bench.home.inbox("own").mkdir(parents=True)
    for name, expected in (("a", "a"), ("b", "bb"), ("a", "a"), ("b", "bb")):
        shutil.copy2(files / f"{name}.csv", bench.home.inbox("own") / "feed.csv")
        register_inbox(bench.home, source)
        ((_, key),) = newly_delivered(bench.home, source)
        assert [again for _, again in newly_delivered(bench.home, source)] == [key]
        keys.append(key)
        bench.run_unattended(source, "feed")
        assert (ids(bench), list(newly_delivered(bench.home, source))) == (expected, [])
    assert len(set(keys)) == 4


def test_a_run_that_fails_is_not_asked_for_again_and_again(bench):
    source = bench.declare('source = Source("own", tables=[Table("t", columns=[Date("day")])])')
    bench.settings("settle_seconds = 0")
    write_files(bench.home.inbox("own"), feed="other\n1\n")
    register_inbox(bench.home, source)
    with pytest.raises(DeliveryError, match="no header"):
        bench.run_unattended(source, "feed")
    assert (bench.states(), list(newly_delivered(bench.home, source))) == ({"feed": "failed"}, [])


def test_a_file_that_comes_between_the_listing_and_the_run_is_read(bench):
    source = bench.declare('source = Source("own", tables=[Table("t", files=["*.csv"], columns=[Code("id")])])')
    listing = Listing(folder := write_files(bench.root / "d", first="id\na"))
    assert [file.name for file in listing.files] == ["first.csv"]
    write_files(folder, second="id\nb")
    run_request(bench.home, source, Request("d", folder, listing=listing), lambda said: None)
    assert ids(bench) == "ab"
