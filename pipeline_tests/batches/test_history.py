"""What is published stays as it is when settings, declarations or healthpipe itself change."""

import shutil
import sys
from datetime import date

import pytest

from pipeline.batches.arrival.pending import due_for_a_run, newly_delivered
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.errors import StepError, UsageError
from pipeline.sources import find_source
from pipeline.sources.ehr import source as ehr
from pipeline_tests.kit import ROOT, moved

pytestmark = pytest.mark.slow
ME = Signature("steward")


def declare(bench, columns, more=""):
    return bench.declare(f'source = Source("own", mode="append", tables=[Table("t", columns=[{columns}], {more})])')


def night(bench, source):
    for batch, _ in list(newly_delivered(bench.home, source)):
        bench.run_unattended(source, batch.name)
    return [bench.run_unattended(source, batch.name) for batch, _ in list(due_for_a_run(bench.home, source))]


@pytest.mark.parametrize(
    ("before", "after", "kind", "cells", "meant"),
    [
        ('date_order = "dmy"', 'date_order = "mdy"', "Date", ["03/04/2026"], date(2026, 4, 3)),
        ("", 'date_order = "mdy"', "Date", ["03/04/2026", "25/04/2026"], date(2026, 4, 3)),
        ('date_order = "mdy"', "", "Date", ["03/04/2026"], date(2026, 3, 4)),
        ('decimal_mark = ","', 'decimal_mark = "."', "Number", ['"1,234"'], 1.234),
    ],
    ids=["another order", "an order that was detected", "no order", "another decimal mark"],
)
def test_an_appended_batch_keeps_the_settings_that_read_its_file(bench, before, after, kind, cells, meant):
    source, first = (
        declare(bench, f'Code("id"), {kind}("x")', 'key=["id"]'),
        "SELECT x FROM own_clean.t WHERE id = 'b0'",
    )
    bench.settings(before)
    for name in "ab":
        bench.run(source, batch=name, t="id,x\n" + "".join(f"{name}{n},{cell}\n" for n, cell in enumerate(cells)))
    bench.settings(after)
    assert moved(undo_batch(bench.home, "own", "a", ME).changes) == {("a", "t", "left"): len(cells)}
    (outcome,) = night(bench, source)
    assert (bench.column(first), outcome["changes"], night(bench, source)) == ([meant], [], [])
    assert "that it was published with" in outcome["notes"][0]


def test_running_its_delivery_applies_todays_and_names_the_rows(bench):
    source = declare(bench, 'Date("x")')
    bench.settings('date_order = "dmy"')
    bench.run(source, t="x\n03/04/2026\n05/05/2026")
    bench.settings('date_order = "mdy"')
    assert moved(bench.run(source, t="x\n03/04/2026\n05/05/2026")["changes"]) == {("b1", "t", "changed"): [2]}


def test_a_change_of_mode_leaves_the_published_batches_as_they_are(bench):
    source = bench.declare('source = Source("own", tables=[Table("t", columns=[Code("id")])])')
    for mode, name in (("snapshot", "a"), ("snapshot", "b"), ("append", "c")):
        bench.settings(f'mode = "{mode}"')
        bench.run(source, batch=name, t=f"id\n{name}")
    for mode in ("append", "snapshot"):
        bench.settings(f'mode = "{mode}"')
        night(bench, source)
        assert bench.column("SELECT id FROM own_clean.t ORDER BY 1") == ["b", "c"]


def two_batches(bench, columns, more=""):
    source = declare(bench, columns, more)
    bench.run(source, batch="a", t="id,seen\n007,25/01/2026")
    bench.run(source, batch="b", t="id,seen\n008,26/01/2026")
    shutil.rmtree(bench.root / "deliveries")


def test_after_text_became_a_date_there_is_one_spelling(bench):
    two_batches(bench, 'Code("id"), Text("seen")')
    outcome = bench.run(declare(bench, 'Code("id"), Date("seen")'), batch="c", t="id,seen\n009,27/01/2026")
    assert bench.column("SELECT seen FROM own_clean.t ORDER BY 1") == [date(2026, 1, day) for day in (25, 26, 27)]
    assert moved(outcome["changes"]) == {
        ("a", "t", "changed"): [2],
        ("b", "t", "changed"): [2],
        ("c", "t", "entered"): 1,
    }


def test_after_an_integer_became_a_code_a_key_is_there_once(bench):
    two_batches(bench, 'Integer("id"), Text("seen")', 'key=["id"]')
    source = declare(bench, 'Code("id"), Text("seen")', 'key=["id"], hold_above=1')
    bench.run(source, batch="c", t="id,seen\n007,x\n7,y")
    assert bench.sql("SELECT id, _batch FROM own_clean.t ORDER BY 1") == [("007", "a"), ("008", "b"), ("7", "c")]


def test_a_renamed_column_is_refused_until_its_old_name_is_an_alias(bench):
    two_batches(bench, 'Code("id"), Text("seen")')
    source, remedy = declare(bench, 'Code("id"), Text("visited")'), "If it was called 'seen', add that to its aliases"
    with pytest.raises(StepError, match=remedy):
        bench.run(source, batch="c", t="id,visited\n009,x")
    with pytest.raises(UsageError, match=remedy):
        undo_batch(bench.home, "own", "a", ME)
    source = declare(bench, 'Code("id"), Text("visited", aliases=["seen"])')
    undone = undo_batch(bench.home, "own", "a", ME)
    assert bench.sql("SELECT id, visited FROM own_clean.t") == [("008", "26/01/2026")]
    reverse_decision(bench.home, undone.decisions[0], ME)
    night(bench, source)
    assert bench.column("SELECT visited FROM own_clean.t ORDER BY id") == ["25/01/2026", "26/01/2026", "x"]


def test_a_new_required_column_is_empty_in_the_batches_from_before_it(bench):
    two_batches(bench, 'Code("id"), Text("seen")')
    source = declare(bench, 'Code("id"), Text("seen"), Text("ward", required=True)', "hold_above=1")
    assert moved(undo_batch(bench.home, "own", "a", ME).changes) == {("a", "t", "left"): 1}
    bench.run(source, batch="c", t="id,seen,ward\n009,x,East\n010,y,")
    assert bench.sql("SELECT id, ward FROM own_clean.t ORDER BY 1") == [("008", None), ("009", "East")]


def test_a_declaration_that_would_empty_earlier_batches_holds_the_new_one(bench):
    two_batches(bench, 'Code("id"), Text("seen")')
    outcome = bench.run(declare(bench, 'Code("id"), Integer("seen")'), batch="c", t="id,seen\n009,5")
    assert outcome["status"] == "held" and "batch a loses 1 of its 1 published rows" in outcome["why"][0]
    assert bench.column("SELECT id FROM own_clean.t ORDER BY 1") == ["007", "008"]
    changes = moved(accept_batch(bench.home, "own", "c", ME).changes)
    assert changes == {("a", "t", "left"): [2], ("b", "t", "left"): [2], ("c", "t", "entered"): 1}


def test_a_fix_to_the_engine_redoes_steps_but_only_when_asked_and_never_silently(bench):
    source = bench.declare('source = Source("own", tables=[Table("t", columns=[Boolean("x", if_invalid="warn")])])')
    bench.run(source, t="x\nyes\njawohl")
    upgraded = shutil.copytree(ROOT / "pipeline", bench.root / "upgraded" / "pipeline")
    macros = upgraded / "engine" / "values.sql"
    macros.write_text(macros.read_text().replace("'yes'", "'yes', 'jawohl'"))
    nothing_is_due = f"""
        import sys
        sys.path.insert(0, {str(upgraded.parent)!r})
        from pipeline.batches.arrival.pending import due_for_a_run
        from pipeline.sources import find_source
        from pipeline.store.disk.home import Home
        assert not list(due_for_a_run(Home.locate(), find_source(Home.locate(), "own")))
    """
    outcome = bench.json("run", "own", bench.root / "deliveries" / "b1", prelude=nothing_is_due, cold=True)
    assert (outcome["steps_reused"], moved(outcome["changes"])) == ([], {("b1", "t", "changed"): [3]})


def test_a_decision_that_is_finished_after_a_kill_feeds_the_sinks(bench, monkeypatch):
    source = declare(bench, 'Integer("n")', 'hold_above=1, rules=[Quarantine("big", "n > 9")]')
    bench.settings('[own.sinks.copy]\nto = "out.csv"')
    for name, rows in (("a", "1\n10"), ("b", "2\n20")):
        bench.run(source, batch=name, t=f"n\n{rows}")

    def killed(decide, at="batches.publishing.commit.write_published"):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(f"pipeline.{at}", lambda *_: sys.exit())
            decide()

    def in_the_sink():
        return sorted(line.split(",")[0] for line in (bench.home.root / "out.csv").read_text().splitlines()[1:])

    killed(release := lambda: release_row(bench.home, "own", "a", "t", 3, {}, ME))
    release()
    assert in_the_sink() == ["1", "10", "2"]
    killed(release := lambda: release_row(bench.home, "own", "b", "t", 3, {}, ME), at="after_publish.feed")
    with pytest.raises(UsageError, match="not quarantined"):
        release()
    assert in_the_sink() == ["1", "10", "2", "20"]
    killed(lambda: undo_batch(bench.home, "own", "b", ME))
    assert ("b", "decision unfinished") in [(batch.name, why) for batch, why in due_for_a_run(bench.home, source)]
    assert bench.run_unattended(source, "b")["status"] == "undone"
    assert in_the_sink() == ["1", "10"]


def test_undoing_a_batch_takes_back_what_was_made_from_it(bench, small_export):
    def current():
        return bench.sql("SELECT DISTINCT source, batch FROM audit.ledger WHERE is_current ORDER BY 1")

    bench.settings("[signals]\nsinks = {}")
    for name in ("june", "july"):
        bench.run(ehr, small_export, batch=name)
        bench.run(find_source(bench.home, "signals"), bench.home.batch_folder("ehr", name), batch=name)
    foreseen = undo_batch(bench.home, "ehr", "july", Signature(dry_run=True))
    undone = undo_batch(bench.home, "ehr", "july", ME)
    assert current() == [("ehr", "june"), ("signals", "june")]
    assert ("signals", "july", "left") in {(c["source"], c["batch"], c["change"]) for c in undone.changes}
    assert foreseen.changes == undone.changes
    assert [s["status"] for s in bench.json("status")] == ["published", "undone"] * 2
    assert bench.json("verify")["faults"] == []
    reverse_decision(bench.home, undone.decisions[0], ME)
    assert current() == [("ehr", "july"), ("signals", "july")]
    assert {s["status"] for s in bench.json("status")} == {"published"}
