"""Random sequences of everything that can happen to a batch, against the model."""

import shutil
import tempfile
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pipeline.batches.arrival.pending import due_for_a_run
from pipeline.batches.history.outdated import outdated
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.rows import release_row
from pipeline.deciding.tasks import list_tasks
from pipeline.errors import UsageError
from pipeline.store.lake.batches import list_batches
from pipeline.trying.rule_changes import apply_rules, try_rules
from pipeline.upkeep.pruning import prune_source
from pipeline.upkeep.repair import Repair, repair_home
from pipeline.upkeep.verification import Fault, verify_home
from pipeline_tests.batches.model import Decision, Model, Row, Version
from pipeline_tests.kit import Bench, moved

pytestmark = pytest.mark.usefixtures("tables_only")

SOURCE = """
    visits = Table("visits", key=["id"], hold_above=1, columns=[Code("id"), Date("day"), Integer("kg")],
        rules=[Quarantine("heavy", "kg > $most_kg"), Unique("copy", ["id"], review=True)])
    notes = Table("notes", hold_above=0, columns=[Text("note")], rules=[Quarantine("bad", "true")])
    source = Source("own", tables=[visits, notes], parameters={"most_kg": Parameter(100)})
"""
IDS = st.sampled_from("abcd")
ROWS = st.lists(st.tuples(IDS, st.sampled_from([0, 0, 500, 5000])), min_size=2, max_size=4)
SELDOM = st.sampled_from([False, False, False, True])


class Life(RuleBasedStateMachine):
    def __init__(self, mode):
        super().__init__()
        self.bench, self.model = Bench(Path(tempfile.mkdtemp())), Model(mode)
        self.home, self.serial, self.clock, self.ids = self.bench.home, count(1), count(), []
        self.write_settings()
        self.source = self.bench.declare(SOURCE)

    def teardown(self):
        try:
            assert verify_home(self.home, lambda message: None) == []
        finally:
            shutil.rmtree(self.bench.root)

    def write_settings(self):
        model, shrunk = self.model, 0.5 if self.model.mode == "append" else 1
        self.bench.settings(f"""
            [own]
            mode = "{model.mode}"
            date_order = "{model.date_order}"
            most_kg = {model.most_kg}
            hold_if_shrunk_by = {shrunk}
            keep_superseded = 0
        """)

    def in_state(self, *states):
        return [name for name in self.model.batches if self.model.state(name) in states]

    def reported(self, change_the_model, change_the_home):
        """Exactly the rows that entered, left or changed are reported."""
        was, before = self.model.shown(), self.model.view()
        change_the_model()
        shown, after, expected = self.model.shown(), self.model.view(), defaultdict(list)
        for name in {*was, *shown}:
            is_whole = name not in was or name not in shown
            old, new = (
                {cells[0]: (row, cells) for (batch, row), cells in view.items() if batch == name}
                for view in (before, after)
            )
            for record in sorted({*old, *new}, key=lambda record: (new | old | new)[record][0]):
                if record not in new or record not in old or old[record][1] != new[record][1]:
                    what = "left" if record not in new else "entered" if record not in old else "changed"
                    expected[name, "visits", what].append((old | new)[record][0])
            expected |= {key: len(rows) for key, rows in expected.items() if key[0] == name and is_whole}
        assert moved(change_the_home()) == expected

    def send(self, name, rows, has_a_bad_note):
        self.model.receive(name, Version(tuple(rows), has_a_bad_note), next(self.clock))
        visits = "id,day,kg\n" + "".join(f"{row.id},03/04/2026,{row.kg}\n" for row in rows)
        notes = "note\n" + f"{name}\n" * has_a_bad_note
        self.reported(
            partial(self.model.run, name, by_a_person=True),
            lambda: self.bench.run(self.source, batch=name, visits=visits, notes=notes)["changes"],
        )

    def new_rows(self, drawn):
        return [Row(id, weight + next(self.serial)) for id, weight in drawn]

    def decide(self, decision, call, dry_run, *, refused=False):
        if refused:
            with pytest.raises(UsageError, match="Nothing was recorded"):
                call(Signature())
            return
        foreseen = call(Signature(dry_run=True)).changes if dry_run else None

        def carry_out():
            result = call(Signature())
            self.ids += result.decisions
            assert foreseen in (None, result.changes)
            return result.changes

        self.reported(partial(self.model.decide, decision), carry_out)

    def after(self, decision):
        model = deepcopy(self.model)
        model.decide(decision)
        return model

    def takes_out_a_bystander(self, model, subject):
        shown, gone = self.model.shown(), self.model.view().keys() - model.view().keys()
        return any((name, shown[name].rows[row - 2]) not in subject.withheld for name, row in gone)

    @initialize(first=ROWS, second=ROWS)
    def begin(self, first, second):
        for rows in (first, second):
            self.deliver(rows, False, 0)

    @rule(rows=ROWS, held=SELDOM, repeated=st.integers(0, 3))
    def deliver(self, rows, held, repeated):
        last = list(self.model.batches.values())[-1:] if self.model.mode == "snapshot" else []
        again = [row for batch in last for row in batch.latest.rows[:repeated]]
        self.send(f"b{len(self.model.batches)}", [*self.new_rows(rows), *again], held)

    @precondition(lambda self: self.in_state("published", "held", "pruned"))
    @rule(data=st.data(), rows=ROWS, held=SELDOM, repeated=st.integers(0, 4))
    def deliver_again(self, data, rows, held, repeated):
        name = data.draw(st.sampled_from(self.in_state("published", "held", "pruned")))
        self.send(name, [*self.new_rows(rows[:1]), *self.model.batches[name].latest.rows[:repeated]], held)

    @precondition(lambda self: self.in_state("published", "held", "undone"))
    @rule(data=st.data(), step=st.sampled_from(["read.visits", "judge.visits"]))
    def materialise_one_asset(self, data, step):
        name = data.draw(st.sampled_from(self.in_state("published", "held", "undone")))
        self.bench.run_unattended(self.source, name, only=step)

    def quarantined(self):
        settled = [name for name in self.in_state("published") if name in self.model.shown()]
        rows = "SELECT _batch, _row, _rule FROM own_quarantine.visits WHERE _rule <> 'withheld' ORDER BY ALL"
        return [row for row in self.bench.sql(rows) if row[0] in settled] if settled else []

    @precondition(lambda self: self.quarantined())
    @rule(data=st.data(), how=st.sampled_from(["as it is", "kg", "id"]), id=IDS, dry_run=SELDOM)
    def release(self, data, how, id, dry_run):
        name, number, reason = data.draw(st.sampled_from(self.quarantined()))
        values = {"id": id} if reason == "copy" or how == "id" else {"kg": next(self.serial)} if how == "kg" else {}
        row = self.model.batches[name].published.rows[number - 2]
        if values.get("id") == self.model_id(row):
            values = {"id": f"z{next(self.serial)}"}
        position = len(self.model.order) - 1 if self.model.mode == "append" else 0
        since = self.model.batches[name].published.arrived
        decision = Decision("release", name, row=row, values=values, position=position, since=since)
        texts = {column: str(value) for column, value in values.items()}
        self.decide(decision, partial(release_row, self.home, "own", name, "visits", number, texts), dry_run)

    def model_id(self, row):
        ids = [d.values["id"] for d in self.model.in_force("release").values() if d.row == row and "id" in d.values]
        return [row.id, *ids][-1]

    @precondition(lambda self: list_tasks(self.home))
    @rule(data=st.data(), dry_run=SELDOM)
    def keep(self, data, dry_run):
        task, shown = data.draw(st.sampled_from(list_tasks(self.home))), self.model.shown()
        chosen = data.draw(st.sampled_from([*task["members"], None]))
        out = [place for place in (task["members"] if chosen else task["flagged"]) if place != chosen]
        stays = [(b, shown[b].rows[row - 2], shown[b].rows) for b, row in task["members"] if (b, row) not in out]
        withheld = frozenset((batch, shown[batch].rows[row - 2]) for batch, row in out)
        decision = Decision("keep", task["batch"], withheld=withheld, stays=stays[0] if stays else None)
        model = self.after(decision)
        refused = (chosen and chosen not in model.view()) or self.takes_out_a_bystander(model, decision)
        answer = f"{chosen[0]}:{chosen[1]}" if chosen else "none"
        call = partial(settle_reviews, self.home, [task["review_id"]], "keep", answer)
        self.decide(decision, call, dry_run, refused=refused)
        if not refused and chosen:
            self.model.decisions[-1] = replace(decision, batch=chosen[0])

    @precondition(lambda self: self.in_state("held"))
    @rule(data=st.data(), dry_run=SELDOM)
    def accept(self, data, dry_run):
        name = data.draw(st.sampled_from(self.in_state("held")))
        decision = Decision("accept", name, self.model.batches[name].latest.content)
        self.decide(decision, partial(accept_batch, self.home, "own", name), dry_run)

    @precondition(lambda self: self.in_state("published", "held"))
    @rule(data=st.data(), dry_run=SELDOM)
    def undo(self, data, dry_run):
        name = data.draw(st.sampled_from(self.in_state("published", "held")))
        self.decide(Decision("undo", name), partial(undo_batch, self.home, "own", name), dry_run)

    @precondition(lambda self: self.ids)
    @rule(data=st.data(), dry_run=SELDOM)
    def reverse(self, data, dry_run):
        kinds = ("release", "keep", "accept", "undo", "reverse")
        number = data.draw(st.sampled_from(sorted(n for kind in kinds for n in self.model.in_force(kind))))
        decision = Decision("reverse", self.model.decisions[number].batch, reverses=number)
        model = self.after(decision)
        again = [d for k in kinds[:2] for n, d in model.in_force(k).items() if n not in self.model.in_force(k)]
        same_batches = model.shown() == self.model.shown()
        refused = same_batches and any(self.takes_out_a_bystander(model, each) for each in again)
        self.decide(decision, partial(reverse_decision, self.home, self.ids[number]), dry_run, refused=refused)

    @rule()
    def prune(self):
        for freed in prune_source(self.home, self.source, {}, dry_run=False):
            if freed["what"] == "tables":
                assert freed["batch"] not in self.model.shown()
                self.model.batches[freed["batch"]].pruned = True

    @rule(date_order=st.sampled_from(["dmy", "mdy"]), most_kg=st.sampled_from([100, 1000]))
    def change_the_settings(self, date_order, most_kg):
        self.model.date_order, self.model.most_kg = date_order, most_kg
        self.write_settings()

    @precondition(lambda self: self.model.shown())
    @rule(most_kg=st.sampled_from([100, 1000]))
    def try_and_apply(self, most_kg):
        self.change_the_settings(self.model.date_order, most_kg)
        tried = try_rules(self.home, "own")

        def carry_out():
            applied = apply_rules(self.home, "own", accept=True)
            assert applied | {"applied": False, "notes": []} == tried
            assert sum(each["count"] for each in tried["rows"]) == sum(each["count"] for each in tried["changes"])
            return applied["changes"]

        self.reported(self.model.apply, carry_out)
        assert not outdated(self.home, self.source).sentence

    @rule()
    def a_repair_and_then_the_night(self):
        for batch in list_batches(self.home, self.source.name):
            if batch.restated_by and self.model.state(batch.name) == "published":
                assert repair_home(self.home, [Fault("own", batch.name, "", "")], lambda message: None) == Repair()
        for batch, _ in list(due_for_a_run(self.home, self.source)):
            self.reported(
                partial(self.model.run, batch.name, by_a_person=False),
                lambda name=batch.name: self.bench.run_unattended(self.source, name)["changes"],
            )
        settled = (version for name, version in self.model.shown().items() if name in self.in_state("published"))
        assert all(version.most_kg == self.model.most_kg for version in settled)

    @invariant()
    def readers_see_what_the_model_says(self):
        rows = self.bench.sql("SELECT _batch, _row, id, day, kg FROM own_clean.visits") if self.model.shown() else []
        assert {row[:2]: row[2:] for row in rows} == self.model.view()
        assert self.bench.states() == {name: self.model.state(name) for name in self.model.batches}
        by_another_limit = {
            name for name, version in self.model.shown().items() if version.most_kg != self.model.most_kg
        }
        assert by_another_limit <= set(outdated(self.home, self.source).batches)
        logged = "SELECT sum(row_count * CASE change WHEN 'entered' THEN 1 WHEN 'left' THEN -1 END) FROM audit.changes"
        assert (self.bench.column(logged)[0] or 0) == len(rows)


@pytest.mark.parametrize(
    "examples", [pytest.param(5, marks=pytest.mark.slow), pytest.param(60, marks=pytest.mark.long)]
)
@pytest.mark.parametrize("mode", ["append", "snapshot"])
def test_readers_see_what_the_model_says_and_every_change_is_reported(mode, examples):
    run_state_machine_as_test(lambda: Life(mode), settings=settings(max_examples=examples, stateful_step_count=16))
