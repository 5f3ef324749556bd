"""Three sources in a row: `cases` reads `census`, and `summary` reads the rates of `cases`."""

import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from pipeline.deciding.batches import reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.erasure import erase
from pipeline.errors import DeclarationError, UsageError
from pipeline.store.views.queries import run_query
from pipeline.trying.as_of import editions_as_of
from pipeline.upkeep.staleness import stale_sources
from pipeline_tests.kit import Bench, contents
from pipeline_tests.privacy.searching import files_with

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]

CENSUS = """
    population = Table("population", key=["district"], columns=[Text("district", safe=True), Integer("people")])
    source = Source("census", tables=[population])
"""
RATES = """SELECT district, count(*) * 1e5 / min(people) AS rate
           FROM {cases} JOIN {population} USING (district) GROUP BY 1"""
CASES = f"""
    cases = Table("cases", key=["patient_id"], columns=[Code("patient_id"), Text("district", safe=True)],
        rules=[References("known", "district", to="census.clean.population")])
    rates = Derived("rates", layer="gold", key=["district"], reads=["clean.cases", "census.clean.population"],
        sql={RATES.format(cases="clean.cases", population="census.clean.population")!r},
        columns=[Text("district"), Number("rate")])
    listed = Derived("listed", layer="gold", key=["patient_id"], reads=["clean.cases"],
        sql="SELECT patient_id FROM clean.cases WHERE district = 'a'", columns=[Code("patient_id")])
    source = Source("cases", mode="merge", tables=[cases], derived=[rates, listed])
"""
SUMMARY = """
    worst = Derived("worst", layer="gold", reads=["cases.gold.rates"],
        sql="SELECT max(rate) AS rate FROM cases.gold.rates", columns=[Number("rate")])
    source = Source("summary", tables=[Table("notes", columns=[Text("note")])], derived=[worst])
"""


class Three:
    def __init__(self, bench):
        self.bench, self.sent = bench, 0
        self.sources = [bench.declare(*each) for each in ((CENSUS, "census"), (CASES, "cases"), (SUMMARY, "summary"))]
        self.census(a=100_000, b=100_000)
        self.cases(**{f"zq_{n}": "a" for n in range(10)})
        self._send(2, notes="note\nx")

    def census(self, **people):
        return self._send(0, population="district,people\n" + "".join(f"{d},{n}\n" for d, n in people.items()))

    def cases(self, **districts):
        return self._send(1, cases="patient_id,district\n" + "".join(f"{p},{d}\n" for p, d in districts.items()))

    def _send(self, source, **files):
        self.sent += 1
        day = date(2026, 1, 1) + timedelta(self.sent)
        return self.bench.run(self.sources[source], batch=f"b{self.sent}", as_of=day, **files)

    def rates(self):
        return self.bench.column("SELECT rate FROM cases_gold.rates UNION ALL SELECT rate FROM summary_gold.worst")


@pytest.fixture
def three(bench):
    return Three(bench)


def test_a_rate_follows_its_denominator_through_every_source_and_the_past_stays_as_it_was(bench, three):
    assert three.rates() == [10, 10]
    notes = " ".join(three.census(a=1000, b=100_000)["notes"])
    assert three.rates() == [1000, 1000]
    assert "1 row of gold.rates in cases batch b2 changed" in notes and "gold.worst" in notes
    changed = "SELECT table_name, change, record_key FROM audit.changes WHERE source = 'cases' AND revision = 2"
    assert bench.sql(changed) == [("gold.rates", "changed", "a")]

    query = "SELECT rate FROM cases_gold.rates UNION ALL SELECT rate FROM summary_gold.worst"
    with editions_as_of(bench.home, date(2026, 1, 4), query) as then, run_query(bench.home, query, None, then) as got:
        assert list(got[1]) == [(10,), (10,)]

    before = contents(bench.home.lake)
    foreseen = undo_batch(bench.home, "census", "b4", Signature("Grace", dry_run=True)).changes
    assert {change["source"] for change in foreseen} == {"census", "cases", "summary"}
    assert {path for path in contents(bench.home.lake) if ".locks" not in path.parts} <= before.keys()
    assert undo_batch(bench.home, "census", "b4", Signature("Grace")).changes == foreseen
    assert three.rates() == [10, 10]


def test_a_night_names_the_derived_rows_that_it_moves_until_they_are_erased(bench, three):
    moved = [(each["table"], each["change"], each["count"]) for each in three.cases(zq_1="b")["changes"]]
    assert ("gold.listed", "left", 1) in moved
    assert bench.column("SELECT record_key FROM audit.changes WHERE table_name = 'gold.listed'") == ["zq_1"]
    erase(bench.home, "cases", "zq_1", "Grace", "asked")
    assert files_with("zq_1", bench.home.root) == {}
    assert set(bench.column("SELECT record_key FROM audit.changes WHERE table_name = 'gold.rates'")) == {"a", "b"}


def test_an_erasure_does_not_publish_an_edit_of_another_sources_derived_table(bench, three):
    bench.declare(SUMMARY.replace("max(rate)", "1000 * max(rate)"), "summary")
    with pytest.raises(UsageError, match="healthpipe apply summary"):
        erase(bench.home, "cases", "zq_1", "Grace", "asked")
    assert three.rates() == [10, 10]
    bench.declare(SUMMARY, "summary")
    erase(bench.home, "cases", "zq_1", "Grace", "asked")
    assert three.rates() == [9, 9]


@pytest.mark.parametrize("lost", ["summary/published.json", "summary/batches/b3/batch.json"])
def test_a_lost_record_is_not_taken_for_nothing(bench, three, lost):
    (bench.home.lake / lost).unlink()
    with pytest.raises(UsageError, match=r"Nobody was erased.*is missing.*verify --repair"):
        erase(bench.home, "cases", "zq_1", "Grace", "asked")
    assert "verify --repair" in bench.cli("status", expect=1).stderr
    if lost.endswith("published.json"):
        assert "verify --repair" in bench.cli("sql", "SELECT count(*) FROM audit.ledger", expect=1).stderr
    bench.cli("verify", "--repair")
    erase(bench.home, "cases", "zq_1", "Grace", "asked")
    assert three.rates() == [9, 9]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")], ids=["deleted", "cut short"])
def test_a_held_batch_whose_record_is_lost_is_given_up_aloud_and_erased_from(bench, three, damage):
    assert three.cases(zq_1="nowhere")["status"] == "held"
    damage(bench.home.batch_folder("cases", "b4") / "batch.json")
    assert "Batch 'b4' of cases is lost" in bench.cli("verify", "--repair", expect=1).stdout
    bench.cli("verify")
    erase(bench.home, "cases", "zq_1", "Grace", "asked")
    assert files_with("zq_1", bench.home.root) == {}


def test_a_run_that_changes_nothing_brings_up_to_date_what_a_killed_one_left_stale(bench, three, monkeypatch):
    with monkeypatch.context() as killed, pytest.raises(SystemExit):
        killed.setattr("pipeline.after_publish.update_readers", lambda *given: sys.exit())
        three.census(a=1000, b=100_000)
    assert three.rates() == [10, 10]
    bench.run_unattended(three.sources[0], "b4")
    assert three.rates() == [1000, 1000]


def test_a_trial_says_what_would_follow_in_other_sources_and_fails_if_it_would_be_held(bench, three):
    limited = CASES.replace("rules=[", """rules=[Quarantine("late", "patient_id > 'zq_' || $last::INTEGER"), """)
    bench.declare(
        limited.replace('mode="merge"', 'mode="merge", parameters={"last": Parameter(9, "The last.")}'), "cases"
    )
    said = bench.cli("try", "cases", "--set", "last=8").stdout
    assert "summary reads cases, so it would be judged again" in said and "gold.worst" in said
    assert bench.json("try", "cases", "--set", "last=0", expect=1)["holds"]
    assert three.rates() == [10, 10]


def test_what_would_be_held_is_stale_and_is_not_exported(bench, three):
    notes = " ".join(three.census(b=100_000, c=100_000)["notes"])
    assert "cases reads census, and was not judged again" in notes and three.rates() == [10, 10]
    stale = "The tables of cases are stale: census.clean.population has changed"
    assert stale in bench.cli("status").stdout and stale in bench.cli("verify", expect=1).stdout
    for source in ("cases", "summary"):
        assert "add --stale" in bench.cli("export", source, "--to", "out", expect=2).stderr
    assert not (bench.root / "out").exists()
    bench.cli("export", "cases", "--to", "out", "--stale")


def test_sources_that_read_each_other_in_a_circle_are_refused(bench):
    bench.declare(CENSUS, "census"), bench.declare(CASES, "cases")
    circle = CENSUS.replace('Integer("people")]', 'Integer("people")], consults=["cases.gold.rates"]')
    with pytest.raises(DeclarationError, match="census reads cases reads census"):
        bench.declare(circle, "census")


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.three = Three(bench := Bench(Path(self.folder.name)))
        self.bench, self.later, self.undoings = bench, [], []

    def teardown(self):
        self.folder.cleanup()

    @rule(districts=st.sampled_from(["ab", "bc", "abc"]), people=st.sampled_from([1000, 50_000]))
    def a_census_comes(self, districts, people):
        self.later.append(("census", self.three.census(**dict.fromkeys(districts, people))["batch"]))

    @rule(patient=st.sampled_from(["zq_1", "new"]), district=st.sampled_from("abc"))
    def a_night_comes(self, patient, district):
        self.later.append(("cases", self.three.cases(**{patient: district})["batch"]))

    @precondition(lambda self: self.later)
    @rule()
    def the_last_batch_is_undone(self):
        self._decide(
            lambda: self.undoings.extend(undo_batch(self.bench.home, *self.later.pop(), Signature()).decisions)
        )

    @precondition(lambda self: self.undoings)
    @rule()
    def that_is_reversed(self):
        self._decide(lambda: reverse_decision(self.bench.home, self.undoings.pop(), Signature()))

    def _decide(self, decide):
        """A source that is stale may refuse a decision, until somebody applies what it lacks."""
        was_stale = any(stale_sources(self.bench.home))
        try:
            decide()
        except UsageError:
            assert was_stale

    @invariant()
    def each_derived_table_equals_its_query_or_is_named_as_stale(self):
        stale, sql = {each.source for each in stale_sources(self.bench.home)}, self.bench.sql
        rates = RATES.format(cases="cases_clean.cases", population="census_clean.population")
        if "cases" not in stale:
            assert sql("FROM cases_gold.rates ORDER BY 1") == sql(f"{rates} ORDER BY 1")
        assert "summary" not in stale  # Nothing can hold it.
        assert sql("FROM summary_gold.worst") == sql("SELECT max(rate) FROM cases_gold.rates")


@pytest.mark.parametrize("examples", [2, pytest.param(30, marks=pytest.mark.long)])
def test_after_any_history(examples):
    run_state_machine_as_test(History, settings=settings(max_examples=examples, stateful_step_count=6))
