import json
import shutil

import pytest

from pipeline.batches.publishing import compaction
from pipeline.deciding.batches import accept_batch, reverse_decision, undo_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.drafting import draft_source
from pipeline.erasure import erase, finish_erasing, look_for, places
from pipeline.errors import HealthpipeError, UsageError
from pipeline.model.facts.places import RowName
from pipeline.running.deliveries import run_delivery
from pipeline.store.deciding.decisions import read_decisions
from pipeline.tracing.records import trace_record
from pipeline_tests.console.site import PASSWORD, serving
from pipeline_tests.faults.clinic import faults
from pipeline_tests.kit import Bench, contents, ledger, write_files
from pipeline_tests.orchestration.operator import Dagster
from pipeline_tests.privacy.clinic import BY, FULL, HER_ID, HERS, VISITS, with_her_everywhere, with_her_once
from pipeline_tests.privacy.searching import files_with
from pipeline_tests.sinks.test_files import run_export
from pipeline_tests.workbooks import feedback_for, mend, rows_in

pytestmark = pytest.mark.slow

OTHERS = {
    "people": "SELECT * EXCLUDE (carer_id) FROM own_clean.people WHERE upper(patient_id) <> 'P700001' ORDER BY ALL",
    "visits": "FROM own_clean.visits WHERE patient_id <> 'P700001' ORDER BY ALL",
    "labs": "FROM own_clean.labs WHERE lab_id = 'l1' ORDER BY ALL",
    "gold": "FROM own_gold.weights WHERE upper(patient_id) <> 'P700001' ORDER BY ALL",
    "held": "SELECT _batch, _row, kg, _rule FROM own_quarantine.visits WHERE patient_id LIKE 'P1%' ORDER BY ALL",
}


def erase_her(bench, id=HER_ID):
    return erase(bench.home, "own", id, "Grace", "Zqmary Zqbanda asked, by letter 17")


def others(bench):
    return {name: bench.sql(query) for name, query in OTHERS.items()}


@pytest.fixture(scope="module")
def once(tmp_path_factory):
    """Copy it before changing it."""
    bench = Bench(tmp_path_factory.mktemp("once"))
    bench.source = with_her_once(bench)
    return bench


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory):
    """Copy it before changing it."""
    bench = Bench(tmp_path_factory.mktemp("everywhere"))
    bench.settings('[own.sinks.files]\nto = "exports/files"')
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("DAGSTER_HOME", raising=False)
        patch.setattr(compaction, "MOST_FILES", 1)
        bench.source, bench.workbook = with_her_everywhere(bench)
        bench.cli("report", "own", "full", "--identifying")
        run_export(bench, bench.source, to="study", deidentify=True, **{"for": "uni"})
        with Dagster(bench, bench.source, stored=True) as dagster:
            assert dagster.tick()
    return bench


def test_nothing_of_her_is_left_and_she_stays_out(everywhere, tmp_path):
    bench, source = everywhere.copy_to(tmp_path), everywhere.source
    before, decided = others(bench), read_decisions(bench.home, "own").history
    receipt = erase_her(bench, "zq123456")

    assert files_with(HERS, bench.home.root) == {}
    assert (others(bench), faults(bench)) == (before, [])
    assert {(each["batch"], each["table"]): each["rows"] for each in receipt.rows} == {
        ("full", "people"): 1, ("full", "visits"): 4, ("full", "labs"): 1, ("night", "people"): 1,
        ("night", "visits"): 3, ("undone", "visits"): 1, ("held", "visits"): 1,
    }  # fmt: skip
    assert (receipt.who, receipt.why, receipt.cells) == ("Grace", "••• asked, by letter 17", 1)
    reach = " ".join(receipt.out_of_reach)
    assert f"batch full, at {everywhere.root}/deliveries/full" in reach and "de-identified export" in reach
    ledgers = "SELECT rows_in, kept, quarantined, excluded FROM audit.ledger WHERE table_name = 'visits'"
    assert bench.sql(ledgers + " AND batch = 'full'") == [(7, 2, 1, 4)]
    erased = "SELECT row_number, rule FROM audit.findings WHERE table_name = 'visits' AND action = 'exclude' ORDER BY 1"
    assert bench.sql(erased, "full") == [(row, "erased") for row in (3, 4, 5, 6)]
    after = read_decisions(bench.home, "own").history
    assert [d.id for d in after[:-1]] == [d.id for d in decided]
    assert (after[1].effects, after[1].why) == (decided[1].effects, "as for •••")

    # Her rows of the workbook lapse, and the other one is taken.
    typed = {number: {"kg": "55"} for number in rows_in(everywhere.workbook)}
    assert bench.hand_in(source, mend(everywhere.workbook, typed))["cells"] == 1
    assert accept_batch(bench.home, "own", "held", BY).status == "published"
    reverse_decision(bench.home, next(d.id for d in decided if d.kind == "undo"), BY)
    undo_batch(bench.home, "own", "night", BY)
    again = FULL | {"visits": FULL["visits"] + "zqnew,P700001,east,65,zqback\nzqcut,P700001\n"}
    assert ledger(bench.run(source, batch="again", **again))["visits"] == (9, 3, 0, 6)
    for raw in bench.home.lake.glob("own/batches/full/steps/read.*/*.parquet"):
        raw.unlink()
    bench.cli("verify", "--repair")
    assert files_with(HERS, bench.home.root) == {}
    assert bench.column("SELECT visit_id FROM own_clean.visits ORDER BY 1") == ["v1", "v12", "v14", "v6", "v7"]
    with pytest.raises(UsageError, match="cannot be reversed"):
        reverse_decision(bench.home, receipt.erasure, BY)
    with pytest.raises(UsageError, match="erased already"):
        erase_her(bench)


def test_the_search_finds_her_if_any_one_place_is_skipped(everywhere, tmp_path, monkeypatch):
    def killed(sweep):
        raise KeyboardInterrupt

    assert list(places.unknown_in(everywhere.home)) == []
    bench, lake, outside = everywhere.copy_to(tmp_path), places.IN_THE_LAKE, places.OUTSIDE
    monkeypatch.setattr(places, "IN_THE_LAKE", (killed,))
    with pytest.raises(KeyboardInterrupt):
        erase_her(bench)
    # The tests of built-in sources need the first two. This warehouse has no value of hers; deliveries are listed.
    idle = {places._files_of_the_source, places._records, outside["warehouse.duckdb"], outside["inbox"]}
    idle.add(outside["erasures"])  # test_who_is_meant.py needs it.
    for skipped in [each for each in (*lake, *outside.values()) if each not in idle]:
        trial = bench.copy_to(tmp_path / skipped.__name__)
        monkeypatch.setattr(places, "IN_THE_LAKE", [each for each in lake if each is not skipped])
        monkeypatch.setattr(places, "OUTSIDE", {name: each for name, each in outside.items() if each is not skipped})
        assert finish_erasing(trial.home)
        assert files_with(HERS, trial.home.root), skipped.__name__


@pytest.mark.parametrize("mode", ["snapshot", "append"])
def test_in_the_other_modes(bench, mode):
    with_her_everywhere(bench, mode)
    before = others(bench)
    erase_her(bench, "zql2")
    assert (files_with(HERS, bench.home.root), others(bench), faults(bench)) == ({}, before, [])


def test_the_command_shows_asks_and_gives_a_receipt(once, tmp_path):
    bench = once.copy_to(tmp_path)
    before = contents(bench.home.lake)
    assert bench.json("erase", "own", HER_ID, "--dry-run")["rows"][1]["rows"] == 4
    refused = bench.cli("erase", "own", HER_ID, "--why", "asked", expect=2)
    assert "add --yes" in refused.stderr and "full   visits" in refused.stdout and "Zq" not in refused.stdout
    assert "--why" in bench.cli("erase", "own", HER_ID, "--yes", expect=2).stderr
    assert "No batch of own has" in bench.cli("erase", "own", "P9", "--why", "asked", "--yes", expect=2).stderr
    assert {
        path: text for path, text in contents(bench.home.lake).items() if ".locks" not in path.parts
    }.items() <= before.items()
    receipt = bench.json("erase", "own", HER_ID, "--why", "asked", "--yes")
    assert json.loads((bench.home.root / "erasures" / f"{receipt['erasure']}.json").read_text()) == receipt
    assert "erase" in bench.cli("decisions").stdout
    assert trace_record(bench.home, "own", HER_ID)["answer"].startswith("Erased")


def test_without_the_key_nothing_is_read(once, tmp_path):
    bench, source = once.copy_to(tmp_path), once.source
    erase_her(bench)
    (key := bench.home.keys / "erased.secret").write_text("0" * 64)
    for fault in ("is not the key", "is missing"):
        with pytest.raises(HealthpipeError, match=fault):
            bench.run(source, batch="again", **FULL)
        key.unlink(missing_ok=True)
    assert files_with(HERS, bench.home.root) == {}


NUMBERED = """
    people = Table("people", key=["id"], columns=[
        Code("id"), Text("name", identifying=True), Code("nin", identifying=True), Code("facility_id"), Date("born")],
        rules=[Unique("twice", ["nin"]), References("where", "facility_id", to="facilities")])
    staff = Table("staff", key=["staff_id"], columns=[Code("staff_id"), Text("name", identifying=True)])
    facilities = Table("facilities", key=["facility_id"], columns=[Code("facility_id")])
    visits = Table("visits", key=["visit_id"], columns=[Code("visit_id"), Code("who"), Integer("kg")],
        rules=[References("known", "who", to="people")])
    source = Source("own", tables=[people, staff, facilities, visits], hold_above=1)
"""


@pytest.mark.usefixtures("tables_only")
def test_short_and_shared_ids_take_nobody_else_along(bench):
    source = bench.declare(NUMBERED)
    files = {
        "people": "id,name,nin,facility_id,born\n1,Ada,N7,f1,02/01/1990\n"
        "2,Bo,N8,f2,25/01/1990\n3,Cy,N8,f1,\n4,Bo,N8,f1,\n",
        "staff": "staff_id,name\n2,Nurse\n",
        "facilities": "facility_id\nf1\nf2\n",
        "visits": "visit_id,who,kg\n1,2,50\n2,1,2\n3,2,5,1\n4,1,2,2\n",
    }
    bench.run(source, **files)
    for id, why in {"2": "people.id=2; or staff_id=2", "N8": "leads to 2 people", "f2": "No batch"}.items():
        with pytest.raises(UsageError, match=why):
            look_for(bench.home, "own", id)
    assert [record.name for record in look_for(bench.home, "own", "1").records] == ["Ada"]
    # Cy is quarantined for having Bo's number, and would be published unseen.
    with pytest.raises(UsageError, match=r"Nobody was erased\. Row 4 of people .* would be published in their place"):
        erase(bench.home, "own", "id=2", "Grace", "asked")
    assert bench.column("SELECT name FROM own_raw.people") == ["Ada", "Bo", "Cy", "Bo"]
    release_row(bench.home, "own", "b1", "people", 4, {"nin": "N9"}, BY)
    erase(bench.home, "own", "id=2", "Grace", "asked")
    for batch in ("b1", "b2"):
        assert bench.sql("SELECT name, born::VARCHAR FROM own_clean.people") == [("Ada", "1990-01-02"), ("Cy", None)]
        assert bench.sql("SELECT _row, visit_id FROM own_raw.visits") == [(2, None), (3, "2"), (4, None), (5, None)]
        assert bench.column("SELECT _row FROM own_quarantine.visits") == [5]
        assert bench.sql("SELECT (SELECT count(*) FROM own_clean.staff), count(*) FROM own_clean.facilities") == [
            (1, 2)
        ]
        if batch == "b1":  # Bo's row alone proved that days come first.
            bench.run(source, batch="b2", set={"date_order": "dmy"}, **files)


def test_a_source_that_reads_her_table_follows(once, tmp_path):
    bench = once.copy_to(tmp_path)
    letters = """
        source = Source("post", tables=[Table("t", columns=[Text("v")])], derived=[Derived("letters", layer="gold",
            reads=["own.clean.people"], sql="SELECT name FROM own.clean.people", columns=[Text("name")])])
    """
    bench.run(bench.declare(letters, "post"), batch="p", t="v\nx\n")
    erase_her(bench)
    assert bench.column("FROM post_gold.letters ORDER BY 1") == ["Ada Phiri", "Bo Tembo"]
    assert files_with(HERS, bench.home.root) == {}


def test_a_limited_account_can_send_her_again(once, tmp_path):
    bench = once.copy_to(tmp_path)
    erase_her(bench)
    folder = write_files(bench.root / "east", visits=VISITS + "zqv20,P700001,east,60,\nv21,P100001,east,60,\n")
    assert ledger(run_delivery(bench.home, "own", folder, senders=["east"]))["visits"] == (2, 1, 0, 1)


def test_a_steward_erases_her_in_the_console(once, tmp_path, page):
    bench = once.copy_to(tmp_path)
    with serving(bench.home) as site:
        page.goto(f"{site.url}/sign-in")
        page.fill("[name=name]", "steward")
        page.fill("[name=password]", PASSWORD)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Look up").click()
        page.fill("[name=key]", HER_ID)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Erase this person").click()
        assert page.locator("h1").inner_text() == "Erase Zqmary Zqbanda?"
        page.fill("[name=why]", "letter 17")
        page.check("[name=sure]")
        page.get_by_role("button", name="Erase for good").click()
        page.get_by_text("The person is erased.").wait_for()
        assert "By steward" in page.inner_text("main")
    assert files_with(HERS, bench.home.root) == {}


@pytest.mark.usefixtures("tables_only")
def test_others_keep_the_name_that_her_file_had_and_lose_her_id(bench):
    source = bench.declare("""
        source = Source("own", hold_above=1, tables=[Table("people", files=["*"], key=["name"], columns=[
            Code("patient_id"), Text("name", identifying=True), Text("carer"), Integer("kg")])])
    """)
    header = "patient_id,name,carer,kg\n"
    bench.run(source, **{"Mary": header + "P700001,Mary Zqbanda,,1\n", "St-Mary": header + "P100001,Mary.csv,,x\n"})
    release_row(bench.home, "own", "b1", "people", RowName(2, "St-Mary"), {"kg": "5", "carer": "P700001"}, BY)
    erase(bench.home, "own", HER_ID, "Grace", "asked")
    shutil.rmtree(bench.root / "deliveries")
    assert bench.run_unattended(source, "b1")["tables"][0]["parts"][1]["file"] == "St-Mary.csv"
    assert bench.sql("SELECT name, carer, kg, _file FROM own_clean.people") == [("Mary.csv", None, 5, "St-Mary.csv")]
    assert bench.column("SELECT _file FROM own_raw.people")[0].startswith("erased-")
    assert files_with(HERS, bench.home.root) == {}


@pytest.mark.usefixtures("tables_only")
def test_a_number_that_is_no_persons_finds_nobody_by_chance(bench):
    source = bench.declare("""
        visits = Table("visits", key=["visit_id"], columns=[Code("visit_id"), Code("patient_id")])
        forms = Table("forms", key=["record_id", "repeat"], columns=[Code("record_id"), Integer("repeat")])
        stays = Table("stays", key=["case_id", "day"], columns=[Code("case_id"), Text("day", identifying=True)])
        source = Source("own", tables=[visits, forms, stays], hold_above=1)
    """)
    files = {"forms": "record_id,repeat\n5,6\n6,5\n8,5\n8,7\n", "stays": "case_id,day\nc1,1\nc1,2\n"}
    bench.run(source, visits="visit_id,patient_id\n1,3\n3,4\n9,4\n", **files)
    for id in ("3", "5"):
        erase(bench.home, "own", id, "Grace", "letter 3 of 5 March")
    for id, why in {
        "3": "erased already",
        "9": "write visit_id=9",
        "7": "No batch",
        "c1": "Nothing says whose",
    }.items():
        with pytest.raises(UsageError, match=why):
            erase(bench.home, "own", id, "Grace", "asked")
    assert bench.column("SELECT visit_id FROM own_clean.visits") == ["3", "9"]
    assert bench.column("SELECT record_id FROM own_clean.forms") == ["6", "8", "8"]
    assert bench.column("SELECT DISTINCT why FROM audit.decisions") == ["letter 3 of 5 March"]


def test_a_file_of_many_that_has_her_name_loses_it_now_and_later(bench):
    source = bench.declare("""
        source = Source("own", hold_above=1, mode="append", tables=[Table("people", sender="ward", columns=[
            Code("patient_id"), Text("name", identifying=True), Text("ward", safe=True), Text("note"), Integer("kg")])])
    """)
    header, others = "patient_id,name,ward,note,kg\n", "".join(f"P1{n:05},Ada Phiri,east,,1\n" for n in range(10))
    hers = "P700001,Zqmary O'Zqbanda,east,,1\n"
    text = header + hers + others + "P200000,Bo Tembo,east,son of Zqmary P700001,x\n"
    folder = write_files(bench.root / "sent", **{"Zqmary O'Zqbanda group": text, "OZqbanda_Zqmary": header + hers})
    first = folder / "Zqmary O'Zqbanda group.csv"
    with pytest.raises(UsageError, match="named after a person"):
        draft_source(bench.home, "new", [first], {})
    assert run_delivery(bench.home, "own", first)["batch"] == "delivery"
    assert files_with(HERS, bench.home.root / "reports") == {}
    feedback_for(bench, source, "east")
    release_row(bench.home, "own", "delivery", "people", 13, {"kg": "5"}, Signature("Grace", "as with Zqbanda"))

    receipt = erase(bench.home, "own", HER_ID, "Grace", "asked")
    assert f"which is named after them, in {folder}." in receipt.out_of_reach[0]
    assert [(change["change"], change["rows"]) for change in receipt.changes] == [("changed", [13])]
    assert ledger(run_delivery(bench.home, "own", folder / "OZqbanda_Zqmary.csv"))["people"] == (1, 0, 0, 1)
    assert (files_with(HERS, bench.home.root), faults(bench)) == ({}, [])


@pytest.mark.usefixtures("tables_only")
def test_an_id_inside_a_date_or_a_longer_id_is_left_there(bench):
    source = bench.declare("""
        source = Source("own", hold_above=1, tables=[Table("people", key=["patient_id"],
            columns=[Code("patient_id"), Date("seen"), Text("card"), Integer("kg")])])
    """)
    bench.run(source, people="patient_id,seen,card,kg\n2026-07,,,1\nHH0001,,,2\nHH0001-2,2026-07-01,HH0001-2/a,x\n")
    release_row(bench.home, "own", "b1", "people", 4, {"kg": "3"}, BY)
    for id in ("2026-07", "HH0001"):
        erase(bench.home, "own", id, "Grace", "asked")
    shutil.rmtree(bench.root / "deliveries")
    assert bench.run_unattended(source, "b1")["as_of"] == "2026-07-01"
    kept = bench.sql("SELECT patient_id, seen::VARCHAR, card, kg FROM own_clean.people")
    assert kept == [("HH0001-2", "2026-07-01", "HH0001-2/a", 3)]
