"""Undoing or correcting an old night judges only the later nights that it bears on, and gives the same tables."""

import tempfile
from datetime import timedelta
from pathlib import Path
from random import Random

import pytest

from pipeline.batches.history.impact import Impact
from pipeline.deciding.batches import reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline_tests.batches.test_merge import Clinic
from pipeline_tests.kit import AS_OF, Bench

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]

SOURCE = """
    def table(name, *rules, **options):
        columns = [Code("id"), Text("op", publish=False), Code("person"), Code("ward"), Code("card"), Integer("kg")]
        return Table(name, key=["id"], deleted="op = 'D'", columns=columns, rules=rules, **options)

    people = table("people", Unique("card", ["card"]), SamePerson("twin", ["kg"]), sender="ward")
    wards = table("wards")
    visits = table(
        "visits", References("orphan", "person", to="people", among={among!r}), References("lost", "ward", to="wards"),
        Unique("card", ["card"]),
    )
    total = Derived("total", layer="gold", reads=["clean.visits"], columns=[Integer("kg")],
                    sql="SELECT sum(kg) AS kg FROM clean.visits")
    source = Source("own", mode={mode!r}, hold_above=1, tables=[people, wards, visits], derived=[total])
"""


def judged_again(decide):
    said = []
    decide(Signature(say=said.append))
    return [line.split()[2] for line in said if line.startswith("judge batch")], [
        s for s in said if s in ("judge people", "judge visits")
    ]


def test_only_the_nights_that_name_the_record_are_judged_again(bench):
    clinic = Clinic(bench)
    clinic.night("a,1,,Hill", "b,1,,Bay")
    clinic.night("c,1,,Nowhere", "a,2,,Lake")
    for people in ("d,1,,Bay", "c,2,,Cove", "e,1,,Bay", "f,1,,Bay"):
        clinic.night(people, visits=[f"{people[0]}{people[0]},b,1"])
    nights, tables = judged_again(lambda by: release_row(bench.home, "own", "n2", "people", 2, {"town": "Hill"}, by))
    # The last night only makes the derived tables anew.
    assert (nights, tables) == (["n2", "n4", "n6"], ["judge people", "judge visits"] * 2)
    assert [town for _, town, *_ in clinic.history("c")] == ["Hill", "Cove"]
    assert clinic.as_of(3, "SELECT town FROM own_gold.towns ORDER BY 1") == [("Bay",), ("Hill",), ("Lake",)]

    nights, tables = judged_again(lambda by: undo_batch(bench.home, "own", "n3", by))
    assert (nights, tables, "d" in clinic.people) == (["n6"], [], False)


def night(chance):
    def rows(ids, most):
        for id in chance.sample(ids, chance.randint(0, most)):
            op, kg = chance.choice(["D", *[""] * 7]), chance.choice(["x", *range(9)])
            yield f"{id},{op},{chance.choice('abcde')},{chance.choice('uv')},{chance.choice(['', '', *'123'])},{kg}\n"

    tables = {"people": rows("abcde", 2), "wards": rows("uv", 1), "visits": rows("pqrstw", 2)}
    return {table: "id,op,person,ward,card,kg\n" + "".join(lines) for table, lines in tables.items()}


def tables_after(seed, folder):
    """After each of a few decisions about random nights."""
    bench, chance = Bench(folder), Random(seed)
    mode, among = chance.choice(["merge", "merge", "merge", "append"]), chance.choice(["kept", "delivered"])
    source = bench.declare(SOURCE.format(mode=mode, among=among))
    bench.settings("hold_if_shrunk_by = 1\nthreads = 1")
    for number in range(6):
        bench.run(
            source, batch=f"n{number}", as_of=AS_OF + timedelta(number + chance.choice([0, 0, -2])), **night(chance)
        )
    undone = undo_batch(bench.home, "own", f"n{chance.randrange(1, 3)}", Signature("steward")).decisions
    yield stable(bench)
    faulty = "SELECT batch, table_name, row_number FROM audit.findings WHERE rule = 'invalid_value' AND is_reason"
    for row in sorted(bench.sql(faulty))[:1]:
        release_row(bench.home, "own", *row, {"kg": "3"}, Signature("steward"))
        yield stable(bench)
    reverse_decision(bench.home, undone[0], Signature("steward"))
    yield stable(bench)


def stable(bench):
    tables = [f"own_{layer}.{table}" for layer in ("clean", "quarantine") for table in ("people", "wards", "visits")]
    tables += ["own_gold.total", "audit.findings", "audit.reviews", "audit.ledger", "audit.senders"]
    columns = "COLUMNS(lambda c: c NOT IN ('_loaded_at', '_run_id', '_quarantined_at', 'decision_id'))"
    each = (f"SELECT '{table}', kept::VARCHAR FROM (SELECT {columns} FROM {table}) AS kept" for table in tables)
    return bench.sql(f"{' UNION ALL '.join(each)} ORDER BY ALL")


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=pytest.mark.slow if seed < 2 else pytest.mark.long) for seed in range(40)]
)
def test_the_tables_are_those_that_judging_every_later_night_again_gives(seed, monkeypatch):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        sparing = list(tables_after(seed, Path(one)))
        monkeypatch.setattr(Impact, "affected", lambda *given: {"people", "wards", "visits"})
        assert sparing == list(tables_after(seed, Path(other)))
