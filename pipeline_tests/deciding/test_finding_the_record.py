"""A decision finds the record that it was about, or lapses."""

import pytest

from pipeline.batches.view import viewing
from pipeline.console.quarantine import quarantine_page, quarantined_row
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.sources.labs import source as labs
from pipeline.store.lake.batches import require_batch

pytestmark = pytest.mark.slow
ME = Signature("steward")
NO_EVENTS = {"visits": "patient_id,visit_date\n", "labs": "patient_id,sample_date,test,value,unit\n"}
SOURCE = """
    source = Source("own", hold_above=1, tables=[Table("visits", key=["id"],
        columns=[Code("id"), Text("name", identifying=True), Number("kg")],
        rules=[Quarantine("placeholder", "id = '000'"), Quarantine("odd", "kg > 50"),
               Quarantine("nameless", "name IS NULL")])])
"""


def kept(bench):
    return bench.sql("SELECT id, name, kg FROM own_clean.visits ORDER BY ALL")


@pytest.mark.parametrize("blank", ["", "NA"])
def test_an_id_given_to_a_patient_without_one_goes_to_nobody_else(bench, blank):
    def patients(*lines):
        return "patient_id,sex,dob\nP1,F,1980-01-01\n" + "".join(f"{blank},{line}\n" for line in lines)

    bench.settings("hold_above = 1")
    bench.run(labs, batch="january", patients=patients("F,1990-05-05"), **NO_EVENTS)
    release_row(bench.home, "labs", "january", "patients", 3, {"patient_id": "P2"}, ME)
    query = "SELECT dob::VARCHAR FROM labs_warehouse.dim_patient WHERE patient_id = 'P2'"
    bench.run(labs, batch="february", patients=patients("M,1941-12-12", "F,1990-05-05"), **NO_EVENTS)
    assert bench.column(query) == ["1990-05-05"]
    bench.run(labs, batch="march", patients=patients("M,1941-12-12"), **NO_EVENTS)
    assert bench.column(query) == []


@pytest.mark.parametrize(
    ("released", "values", "later", "expected"),
    [
        ("000,Ann,40", {"id": "7"}, "000,Bo,41\n000,Ann,40", [("7", "Ann", 40)]),
        (",Ann,60", {}, ",Bo,60\n,Ann,60", [(None, "Ann", 60)]),
        ("1,Ann,60", {}, "1,Bo,60\n1,Ann,60", []),
        ("1,Ann,60", {}, "2,Bo,60\n1,Anne,60", [("1", "Anne", 60)]),
    ],
    ids=["a placeholder for a key", "a blank key", "a key that two now share", "a key that names one"],
)
def test_a_key_finds_the_record_only_where_it_names_one(bench, released, values, later, expected):
    source = bench.declare(SOURCE)
    bench.run(source, visits=f"id,name,kg\n{released}")
    release_row(bench.home, "own", "b1", "visits", 2, values, ME)
    bench.run(source, batch="b2", visits=f"id,name,kg\n{later}", set={"hold_if_shrunk_by": 1})
    assert kept(bench) == expected


def test_an_earlier_correction_is_shown_wherever_the_row_is(bench):
    source = bench.declare(SOURCE)
    bench.run(source, visits="id,name,kg\n1,Ann,55")
    assert not release_row(bench.home, "own", "b1", "visits", 2, {"kg": "555", "name": "Anna"}, ME).complete
    said = "555 (corrected from 55)"
    with viewing(bench.home, source, require_batch(bench.home, "own", "b1")) as view:
        cell = quarantined_row(view, "visits", 2).cells["kg"]
        assert (cell.text, cell.delivered) == ("555", "55")
        assert [row["kg"] for row in quarantine_page(view, "visits", "555", 1).rows] == [said]
        assert [sample["cells"]["kg"] for sample in view.judged(source.tables[0])["rules"]["odd"]["samples"]] == [said]
    report = (bench.home.reports("own", "b1") / "report.html").read_text()
    assert said in report and "Anna" not in report
    assert bench.sql("SELECT kg, _amended->>'kg' FROM own_quarantine.visits") == [("55", "555")]
    assert "kg is 555, corrected from 55" in bench.cli("why", "own", "1").stdout

    out = bench.cli("release", "own", "b1", "visits", 2).stdout
    assert f"Its kg is {said}." in out and "Its name is as a person corrected it" in out and "Anna" not in out
    assert kept(bench) == [("1", "Anna", 555)]


def test_a_rule_is_overruled_only_for_the_value_that_the_person_saw(bench):
    source = bench.declare(SOURCE)
    bench.run(source, visits="id,name,kg\n1,,60\n2,Bo,70")
    release_row(bench.home, "own", "b1", "visits", 2, {}, ME)
    assert not release_row(bench.home, "own", "b1", "visits", 2, {"name": "Ann", "kg": "900"}, ME).complete

    release_row(bench.home, "own", "b1", "visits", 3, {"name": "Bob", "kg": "51"}, ME)
    release_row(bench.home, "own", "b1", "visits", 3, {}, ME)
    assert kept(bench) == [("2", "Bob", 51)]
    bench.run(source, batch="b2", visits="id,name,kg\n2,Boris,70\n3,Cy,1")
    assert kept(bench) == [("3", "Cy", 1)]
