import csv
import hmac
import json
from collections import defaultdict
from datetime import date, datetime
from itertools import pairwise

import pytest

from pipeline.errors import UsageError
from pipeline.sinks import batch_to_feed_sinks, files
from pipeline.sinks.formats import SINKS, TablesToFiles
from pipeline.sources.ehr import source as ehr
from pipeline_tests.kit import SHARED, needs_shared
from pipeline_tests.sinks.test_files import run_export

pytestmark = pytest.mark.slow
OWN = """
    people = Table("people", key=["mrn"], columns=[
        Code("mrn"), Text("name", identifying=True), Date("born", identifying=True), Text("sex", values=["F", "M"]),
        Integer("age"), Text("note"), Date("exported")])
    visits = Table("visits", rules=[References("known", "mrn", to="people")], columns=[
        Code("mrn"), Date("day"), Text("ward", safe=True), Number("kg"),
        Integer("days_ago", sql="$as_of - day"), Date("month", sql="date_trunc('month', day)")])
    wards = Derived("wards", layer="gold", reads=["clean.visits"],
        sql="SELECT ward, count(*) AS visits, avg((kg > 60)::INT) AS heavy, avg(kg) AS kg FROM clean.visits GROUP BY 1",
        columns=[Text("ward"), Integer("visits"), Number("heavy"), Number("kg", deidentify="keep")])
    total = Derived("total", layer="gold", reads=["gold.wards"],
        sql="SELECT sum(visits) AS visits FROM gold.wards", columns=[Integer("visits")])
    source = Source("own", tables=[people, visits], derived=[wards, total])
"""
PEOPLE = """
    mrn,name,born,sex,age,note,exported
    A1,Ada,1920-03-04,F,106,lives by the mill,2026-06-30
    B2,Bo,1980-05-06,M,46,,2026-06-30
    C3,Cy,1980-07-08,M,46,,2026-06-30
    D4,Di,,F,,,2026-06-30
"""


def visits(**wards):
    rows = [ward for ward, size in wards.items() for _ in range(size)]
    return "mrn,day,ward,kg\n" + "".join(
        f"{('A1', 'B2')[n % 2]},2026-{n // 28 + 1:02}-{n % 28 + 1:02},{w},61.25\n" for n, w in enumerate(rows)
    )


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def own(bench):
    source = bench.declare(OWN)
    bench.run(source, people=PEOPLE, visits=visits(east=3, west=12, north=23))
    return source


def research(bench, source, to, recipient="uni", **more):
    return run_export(bench, source, to=to, deidentify=True, **{"for": recipient}, **more)


def test_each_column_gets_what_the_spec_says(bench, own):
    research(bench, own, "out")
    key = bytes.fromhex((bench.home.root / "keys" / "uni.key").read_text())
    ids = {mrn: hmac.new(key, f"id:{mrn}".encode(), "sha256").hexdigest()[:32] for mrn in ("A1", "B2", "C3", "D4")}
    people = {row.pop("mrn"): row for row in read(bench.root / "out" / "clean.people.csv")}
    assert people[ids["A1"]] == {"born": "1936", "sex": "F", "age": "90"}
    assert people[ids["B2"]] == {"born": "1980", "sex": "M", "age": "46"}
    assert people[ids["D4"]] == {"born": "", "sex": "F", "age": ""}
    moved = read(bench.root / "out" / "clean.visits.csv")
    assert list(moved[0]) == ["mrn", "day", "ward", "kg"]
    for mrn in ("A1", "B2"):
        true = bench.column(f"SELECT day FROM own_clean.visits WHERE mrn = '{mrn}' ORDER BY 1")
        seen = sorted(date.fromisoformat(row["day"]) for row in moved if row["mrn"] == ids[mrn])
        (offset,) = {(a - b).days for a, b in zip(true, seen, strict=True)}
        assert 1 <= offset <= 365
    manifest = json.loads((bench.root / "out" / "manifest.json").read_text())
    said = manifest["tables"]["clean.people"]
    assert list(said["columns"]) == [
        "mrn",
        "name",
        "born",
        "sex",
        "age",
        "note",
        "exported",
        "_batch",
        "_file",
        "_row",
        "_sheet",
    ]
    assert "free text" in said["columns"]["note"] and "offset" in said["columns"]["exported"]
    assert (manifest["smallest_group"], said["smallest_group"]["columns"]) == (1, ["born", "age", "sex"])
    assert key.hex() not in "".join(file.read_text() for file in (bench.root / "out").iterdir())


def test_a_small_count_cannot_be_had_back_from_a_total(bench, own):
    def aggregates(folder):
        research(bench, own, folder, tables=["gold.*"])
        return [read(bench.root / folder / f"gold.{table}.csv") for table in ("wards", "total")]

    wards, total = aggregates("three")
    assert [list(row.values()) for row in wards] == [["east", "", ""], ["north", "25", "61.3"], ["west", "", "61.3"]]
    assert total == [{"visits": "40"}]
    bench.run(own, batch="b2", people=PEOPLE, visits=visits(east=4, west=12, north=23))
    assert aggregates("four") == [wards, total]


def test_a_recipient_keeps_their_pseudonyms_and_shares_them_with_nobody(bench, own):
    def ids(folder, recipient):
        notes = research(bench, own, folder, recipient).notes
        return {row["mrn"] for row in read(bench.root / folder / "clean.people.csv")}, "Made a key" in notes[0]

    first, is_new = ids("a", "uni")
    bench.run(own, batch="b2", people=PEOPLE, visits=visits(east=40))
    assert is_new and ids("a", "Uni") == (first, False)
    assert not ids("b", "other")[0] & first


def test_a_folder_never_mixes_it_with_anything_else(bench, own):
    run_export(bench, own, to="plain")
    research(bench, own, "out")
    for attempt, why in (
        (lambda: research(bench, own, "plain"), "choose an empty folder"),
        (lambda: research(bench, own, "out", "other"), "choose an empty folder"),
        (lambda: run_export(bench, own, to="out"), "holds the de-identified export for uni"),
        (lambda: research(bench, own, "new", tables=["raw.people"]), "cannot be de-identified"),
        (lambda: research(bench, own, "new", "../up"), "Name the recipient"),
        (lambda: research(bench, own, "new", None), "--for NAME"),
        (lambda: run_export(bench, own, to="new", **{"for": "uni"}), "need --deidentify"),
    ):
        with pytest.raises(UsageError, match=why):
            attempt()
    assert not (bench.root / "new").exists()


def test_an_export_that_stopped_before_its_manifest_was_final_can_be_run_again(bench, own, monkeypatch):
    def write_and_stop(*arguments):
        files.write(*arguments, kind="csv")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(SINKS, "csv", TablesToFiles(write_and_stop))
        research(bench, own, "out")
    assert research(bench, own, "out").rows["clean.people"] == 4


def test_dates_of_nobody_in_particular_are_left_out_with_a_word(bench):
    source = bench.declare("""source = Source("own", tables=[Table("t", columns=[Date("day"), Number("kg")])])""")
    bench.run(source, t="day,kg\n2026-01-02,3")
    assert any('deidentify="person"' in note for note in research(bench, source, "out.csv").notes)
    assert read(bench.root / "out.csv") == [{"kg": "3.0"}]
    assert (bench.root / "out.csv.manifest.json").exists()


def test_a_sink_and_the_command_give_one_recipient_the_same(bench, own):
    bench.settings('[own.sinks.uni]\nto = "sent"\ndeidentify = true')
    bench.cli("run", "own", bench.root / "deliveries" / "b1")
    bench.cli("export", "own", "--deidentify", "--for", "uni", "--to", "out")
    assert read(bench.home.root / "sent" / "clean.visits.csv") == read(bench.root / "out" / "clean.visits.csv")
    assert batch_to_feed_sinks(bench.home, own) is None
    bench.settings('[own.sinks.uni]\nto = "sent"\ndeidentify = true\nsmallest_count = 11')
    assert batch_to_feed_sinks(bench.home, own) == "b1"


@needs_shared
def test_a_real_export_keeps_its_intervals_and_care_gaps_and_loses_its_addresses(bench):
    def intervals(rows, who, when, code):
        times = defaultdict(list)
        for row in (row for row in rows if row[code] == "4548-4"):
            times[row[who]].append(datetime.fromisoformat(row[when].removesuffix("Z")))
        return sorted([b - a for a, b in pairwise(sorted(each))] for each in times.values()), times

    folder = SHARED / "synthea" / "export-2026"
    expected = json.loads(folder.with_suffix(".expected.json").read_text())
    bench.run(ehr, folder, as_of=date.fromisoformat(expected["as_of"]))
    research(bench, ehr, "out")
    run_export(bench, ehr, to="masked", identifying=False)
    true, true_times = intervals(read(folder / "observations.csv"), "PATIENT", "DATE", "CODE")
    observations = read(bench.root / "out" / "silver.observations.csv")
    seen, seen_times = intervals(observations, "patient_id", "observed_at", "code")
    assert seen == true and any(true)
    # One test can be shifted onto the time of another, so each patient's first is compared.
    assert not set(map(min, true_times.values())) & set(map(min, seen_times.values()))
    gaps = read(bench.root / "out" / "gold.care_gap_a1c.csv")
    assert sorted(row["gap_flag"] == "true" for row in gaps) == sorted(
        g["gap_flag"] for g in expected["care_gap_a1c"].values()
    )
    assert not {"as_of", "days_since_a1c", "days_overdue"} & gaps[0].keys()
    assert {row["patient_id"] for row in gaps} <= seen_times.keys()
    addresses = {row["ADDRESS"] for row in read(folder / "patients.csv")}
    for out in ("out", "masked"):
        text = "".join(file.read_text() for file in (bench.root / out).iterdir())
        assert [address for address in addresses if address in text] == []
        for file in (bench.root / out).glob("*.csv"):  # Every code stays.
            assert "•••" not in {row.get(c) for row in read(file) for c in ("code", "units", "gender", "patient_id")}
