"""Random nights, decisions and orders of arrival in mode merge, against a model with no SQL and no files."""

import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from pipeline.batches.publishing import compaction
from pipeline.deciding.batches import reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.model.facts.steps import MERGED
from pipeline.upkeep.pruning import prune_source
from pipeline.upkeep.verification import verify_home
from pipeline_tests.kit import AS_OF, Bench

pytestmark = pytest.mark.usefixtures("tables_only")

SOURCE = """
    def table(name, *rules):
        columns = [Code("id"), Integer("v"), Boolean("gone", publish=False), Code("person"), Integer("kg")]
        return Table(name, key=["id"], version="v", deleted="gone", columns=columns,
                     rules=[Quarantine("heavy", "kg > 1000"), *rules])

    tables = [table("people"), table("visits", References("orphan", "person", to="people"))]
    source = Source("own", mode="merge", hold_above=1, tables=tables)
"""
SELDOM = st.sampled_from([False, False, False, True])
ROW = st.tuples(st.sampled_from("abc"), st.integers(1, 5), SELDOM, st.sampled_from("abc"), SELDOM)
ROWS = st.lists(ROW, max_size=3, unique_by=lambda row: row[:2])
NIGHT = st.tuples(ROWS, ROWS, st.integers(0, 3)).filter(lambda night: night[0] or night[1])


@dataclass(frozen=True)
class Row:
    id: str
    v: int
    gone: bool
    person: str
    kg: int
    """Different in every row."""

    @property
    def passes(self):
        return self.gone or self.kg <= 1000


@dataclass
class Night:
    name: str
    day: int
    tables: dict
    is_undone: bool = False


def new_night(name, drawn, serial):
    people, visits = (
        [Row(id, v, gone, person, 1000 * heavy + next(serial)) for id, v, gone, person, heavy in rows]
        for rows in drawn[:2]
    )
    return Night(name, drawn[2], {"people": people, "visits": visits})


def declared(bench):
    bench.settings("hold_if_shrunk_by = 1")
    return bench.declare(SOURCE)


def send(bench, source, night):
    files = {
        table: "id,v,gone,person,kg\n" + "".join(f"{r.id},{r.v},{r.gone},{r.person},{r.kg}\n" for r in rows)
        for table, rows in night.tables.items()
        if rows
    }
    return bench.run(source, batch=night.name, as_of=AS_OF + timedelta(night.day), **files)


def expected(nights):
    """By table and id: the versions in order. A visit counts once its person has been delivered, or deleted."""
    versions = {"people": defaultdict(list), "visits": defaultdict(list)}
    for table, records in versions.items():
        for night in sorted((night for night in nights if not night.is_undone), key=lambda night: night.day):
            for row in night.tables[table]:
                if row.passes and (table == "people" or row.gone or row.person in versions["people"]):
                    records[row.id] = sorted([*records[row.id], row], key=lambda row: row.v)
    return versions


def current(versions):
    return {t: {id: rows[-1].kg for id, rows in each.items() if not rows[-1].gone} for t, each in versions.items()}


def seen(bench):
    return {table: dict(bench.sql(f"SELECT id, kg FROM own_clean.{table}")) for table in ("people", "visits")}


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.bench, self.serial, self.nights, self.undos = Bench(Path(tempfile.mkdtemp())), count(1), [], {}
        self.home, self.source = self.bench.home, declared(self.bench)

    def teardown(self):
        try:
            assert not self.nights or verify_home(self.home, lambda message: None) == []
        finally:
            shutil.rmtree(self.bench.root)

    def shown(self):
        return [night for night in self.nights if not night.is_undone]

    def heavy_rows(self):
        tables = ((night, table, rows) for night in self.shown() for table, rows in night.tables.items())
        return [(night, table, at) for night, table, rows in tables for at, row in enumerate(rows) if not row.passes]

    @rule(drawn=NIGHT)
    def deliver(self, drawn):
        self.nights.append(night := new_night(f"n{len(self.nights)}", drawn, self.serial))
        for line in send(self.bench, self.source, night)["tables"]:
            assert line["rows_in"] == len(night.tables[line["table"]])
            assert line["rows_in"] == line["quarantined"] + sum(line[count] for count in MERGED)

    @precondition(lambda self: len(self.shown()) > 1)
    @rule(data=st.data())
    def undo(self, data):
        night = data.draw(st.sampled_from(self.shown()))
        (self.undos[night.name],) = undo_batch(self.home, "own", night.name, Signature()).decisions
        night.is_undone = True

    @precondition(lambda self: self.undos)
    @rule(data=st.data())
    def reverse_an_undo(self, data):
        night = data.draw(st.sampled_from([night for night in self.nights if night.is_undone]))
        reverse_decision(self.home, self.undos.pop(night.name), Signature())
        night.is_undone = False

    @precondition(lambda self: self.heavy_rows())
    @rule(data=st.data())
    def release(self, data):
        (night, table, at), kg = data.draw(st.sampled_from(self.heavy_rows())), next(self.serial)
        release_row(self.home, "own", night.name, table, at + 2, {"kg": str(kg)}, Signature())
        night.tables[table][at] = replace(night.tables[table][at], kg=kg)

    @precondition(lambda self: self.nights)
    @rule(data=st.data())
    def run_again_and_prune(self, data):
        assert self.bench.run_unattended(self.source, data.draw(st.sampled_from(self.shown())).name)["changes"] == []
        prune_source(self.home, self.source, {}, dry_run=False)

    @precondition(lambda self: self.nights)
    @invariant()
    def readers_see_what_the_model_says(self):
        versions = expected(self.nights)
        assert seen(self.bench) == current(versions)
        for table, records in versions.items():
            history = f"SELECT id, list(kg ORDER BY _version) FROM own_history.{table} WHERE kg > 0 GROUP BY id"
            live = {id: [row.kg for row in rows if not row.gone] for id, rows in records.items()}
            assert dict(self.bench.sql(history)) == {id: weights for id, weights in live.items() if weights}
        logged = "SELECT sum(row_count * CASE change WHEN 'entered' THEN 1 WHEN 'left' THEN -1 END) FROM audit.changes"
        assert (self.bench.column(logged)[0] or 0) == sum(map(len, current(versions).values()))


EXAMPLES = [pytest.param(4, marks=pytest.mark.slow), pytest.param(50, marks=pytest.mark.long)]


@pytest.mark.parametrize("examples", EXAMPLES)
def test_readers_see_what_the_model_says(examples, monkeypatch):
    monkeypatch.setattr(compaction, "MOST_FILES", 2)
    run_state_machine_as_test(Life, settings=settings(max_examples=examples, stateful_step_count=12))


@pytest.mark.parametrize("examples", EXAMPLES)
def test_the_same_nights_in_any_order_give_the_same_tables(examples):
    @settings(max_examples=examples)
    @given(st.lists(NIGHT, min_size=4, max_size=5), st.randoms(use_true_random=False))
    def shuffled(drawn, random):
        serial = count(1)
        # Where two versions tie, the nights' own dates decide.
        nights = [new_night(f"n{day}", (*each[:2], day), serial) for day, each in enumerate(drawn)]
        for order in (nights, random.sample(nights, len(nights))):
            with tempfile.TemporaryDirectory() as folder:
                source = declared(bench := Bench(Path(folder)))
                for night in order:
                    send(bench, source, night)
                assert seen(bench) == current(expected(nights))

    shuffled()
