"""`why`, `erase`, exports and masking take an id for the same person, and for nobody else."""

import csv
import hmac
import json
from datetime import date

import pytest

from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.rows import release_row
from pipeline.deciding.tasks import list_tasks
from pipeline.erasure import erase, look_for
from pipeline.errors import UsageError
from pipeline.report.quality import write_quality_page
from pipeline.sources.ehr import source as ehr
from pipeline.sources.tb import source as tb
from pipeline.tracing.records import trace_everywhere, trace_record
from pipeline_tests.kit import contents, ledger
from pipeline_tests.privacy.clinic import BY
from pipeline_tests.privacy.searching import files_with
from pipeline_tests.sinks.test_files import run_export

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tables_only")]


def forget(bench, id, source="own"):
    return erase(bench.home, source, id, "Grace", "asked")


def rows_traced(bench, id, source="own"):
    tables = [table for batch in trace_record(bench.home, source, id)["batches"] for table in batch["tables"]]
    return {table["table"]: sorted(row["row"] for row in table["rows"]) for table in tables}


def test_a_key_of_two_columns_names_one_person_only_as_a_whole(bench):
    source = bench.declare("""
        source = Source("own", mode="append", tables=[Table("reg", key=["clinic", "patient_id"],
            columns=[Text("clinic"), Integer("patient_id"), Text("name", identifying=True), Date("born")])])
    """)
    header = "clinic,patient_id,name,born\n"
    bench.run(source, reg=header + "Hill Top,7,Zqada,1990-01-02\nLake,7,Bo,1980-03-04\n")
    both = "clinic=Hill Top patient_id=7; or clinic=Lake patient_id=7"
    assert both in bench.cli("erase", "own", "7", "--why", "asked", "--yes", expect=2).stderr
    assert both in trace_record(bench.home, "own", "7")["answer"]
    preview = bench.cli("erase", "own", "clinic=hill top", "patient_id=7", "--dry-run", "--identifying").stdout
    assert all(text in preview for text in ("clinic=Hill Top patient_id=7", "Zqada", "1990-01-02")), preview
    forget(bench, "clinic=Hill Top patient_id=7")
    with pytest.raises(UsageError, match=r"erased already.* write clinic=Lake patient_id=7"):
        forget(bench, "7")
    bench.run(source, batch="b2", reg=header + "Bay,7,Cy,1970-05-06\nHILL TOP,7,Zqada,1990-01-02\n")
    assert bench.sql("SELECT clinic, name FROM own_clean.reg ORDER BY 1") == [("Bay", "Cy"), ("Lake", "Bo")]
    assert files_with("zqada", bench.home.root) == {}


PATIENTS = "Id,BIRTHDATE,DEATHDATE,SSN,FIRST,LAST,replaced_by\n"
NO_CARE = {
    "encounters": "Id,START,PATIENT,CODE",
    "conditions": "START,PATIENT,CODE",
    "observations": "DATE,PATIENT,CODE,VALUE,UNITS",
    "medications": "START,STOP,PATIENT,CODE",
    "procedures": "START,PATIENT,CODE",
}


def test_only_a_steward_or_the_sender_makes_two_records_one_person(bench):
    people = ["Ada,Phiri,", "Ada,Phiri,", "Bo,Tembo,", "Bo,Tembo,", "Cy,Zulu,", "Cy,Zulu,", "Di,Old,p7", "Di,New,"]
    rows = "".join(f"p{n},1960-01-0{n // 2 + 1},,999-38-559{n // 2},{who}\n" for n, who in enumerate(people))
    bench.run(ehr, patients=PATIENTS + rows, **NO_CARE)
    tasks = {min(task["record_key"], task["other_key"]): task["review_id"] for task in list_tasks(bench.home, "ehr")}
    settle_reviews(bench.home, [tasks["p0"]], "different", None, BY)
    settle_reviews(bench.home, [tasks["p2"]], "same", None, BY)

    def preview(id):
        found = look_for(bench.home, "ehr", id)
        return [
            [record.id.removeprefix("patient_id=") for record in each] for each in (found.records, found.look_alikes)
        ]

    assert {id: preview(id) for id in ("p0", "p3", "p4", "p6", "p7", "999385591")} == {
        "p0": [["p0"], []],
        "p3": [["p2", "p3"], []],
        "p4": [["p4"], ["p5"]],
        "p6": [["p6", "p7"], []],
        "p7": [["p6", "p7"], []],
        "999385591": [["p2", "p3"], []],
    }
    with pytest.raises(UsageError, match="p0 is neither that person nor a record that looks like them"):
        look_for(bench.home, "ehr", "p4", "p0")
    assert [record.id for record in look_for(bench.home, "ehr", "p4", "p5").records] == [
        "patient_id=p4",
        "patient_id=p5",
    ]
    forget(bench, "p0", "ehr")
    assert bench.column("SELECT patient_id FROM ehr_silver.patients ORDER BY 1") == [f"p{n}" for n in range(1, 8)]


def test_a_receipt_lists_look_alikes_until_they_are_erased_too(bench):
    source = bench.declare("""
        people = Table("people", key=["person_id"], columns=[Code("person_id"), Text("name", identifying=True)])
        count = Derived("names", layer="gold", reads=["clean.people"], sql="SELECT person_id, name FROM clean.people",
            columns=[Code("person_id"), Text("name")])
        source = Source("own", tables=[people], derived=[count])
    """)
    bench.run(source, people="person_id,name\nzqx1,Ada\nzqx2,Ada\nb3,Bo\n")
    receipt = forget(bench, "zqx1")
    assert receipt.look_alikes == ["person_id=zqx2"]
    assert [(each["table"], each["change"], each["count"]) for each in receipt.changes] == [("gold.names", "left", 1)]
    forget(bench, "zqx2")
    assert files_with("zq(x[12]|cy|kg|ada|positive)", bench.home.root) == {}


NUMBERED = """
    people = Table("people", key=["person_id"],
        columns=[Integer("person_id"), Text("name", identifying=True), Integer("carer", optional=True)],
        rules=[Correct("old_numbers", "person_id > 90000", set={"person_id": "person_id - 90000"})])
    cards = Table("cards", key=["id"], optional=True, rules=[References("known", "person_id", to="people")],
        columns=[Integer("id"), Integer("person_id"), Code("identifier", identifying=True)])
    visits = Table("visits", key=["id"], optional=True, rules=[References("known", "person_id", to="people")],
        columns=[Integer("id"), Integer("person_id"), Integer("ward_id"), Date("day"), Integer("kg")])
    labs = Table("labs", key=["id"], optional=True, rules=[References("of", "visit", to="visits")],
        columns=[Integer("id"), Integer("visit"), Date("day")])
    wards = Table("wards", key=["ward_id"], optional=True, columns=[Integer("ward_id"), Text("title", safe=True)])
    source = Source("own", mode="merge", tables=[people, cards, visits, labs, wards], hold_above=1)
"""
VISITS = "id,person_id,ward_id,day,kg\n"
FILES = {
    "people": "person_id,name\n1,Ada\n2,Bo\n4711,Zqcy\n",
    "cards": "id,person_id,identifier\n1,2,MR-100 7\n2,1,4711\n",
    "visits": VISITS + "1,2,1,2026-01-05,60\n2,1,1,2026-02-05,61\n3,4711.0,1,2026-03-05,zqkg\n4,4711,1,2026-04-05,x\n",
    "labs": "id,visit,day\n1,1,2026-01-08\n2,2,2026-02-15\n",
    "wards": "ward_id,title\n1,Ward 1\n",
}


def test_why_finds_that_person_and_nobody_else(bench):
    bench.run(bench.declare(NUMBERED), **FILES)
    hers, his = (
        {"people": [2], "cards": [3], "visits": [3], "labs": [3]},
        {"people": [3], "cards": [2], "visits": [2], "labs": [2]},
    )
    assert {id: rows_traced(bench, id) for id in ("1", "person_id=1", "1.0", "mr1007")} == {
        "1": hers,
        "person_id=1": hers,
        "1.0": hers,
        "mr1007": his,
    }
    assert rows_traced(bench, "visits.id=1") == {"visits": [2]}
    assert rows_traced(bench, "person_id=4711") == {"people": [4], "visits": [4, 5]}
    assert trace_record(bench.home, "own", "4711")["found"] == ["person_id=4711", "person_id=1"]
    answer = trace_record(bench.home, "own", "99")["answer"]
    assert answer.startswith("Not found. Searched person_id, identifier, ") and "delivered" not in answer


def test_an_erased_number_stays_out_however_it_is_spelt_and_a_corrected_row_is_its_new_owners(bench):
    source = bench.declare(NUMBERED)
    bench.run(source, **FILES)
    release_row(bench.home, "own", "b1", "visits", 5, {"person_id": "2", "kg": "62"}, BY)
    forget(bench, "person_id=4711")
    spellings = ["4711.0", "04711", "+4711", '"4,711"', "94711"]
    again = bench.run(
        source, batch="b2", people="person_id,name\n" + "".join(f"{id},Zqcy\n" for id in spellings) + "47110,Di\n"
    )
    assert ledger(again)["people"] == (6, 1, 0, 5)
    assert bench.sql("SELECT id, person_id, kg FROM own_clean.visits ORDER BY 1") == [
        (1, 2, 60),
        (2, 1, 61),
        (4, 2, 62),
    ]
    assert bench.column("SELECT person_id FROM own_raw.visits ORDER BY _row") == ["2", "1", None, None]
    assert files_with("zq(x[12]|cy|kg|ada|positive)", bench.home.root) == {}


def test_each_id_space_has_its_own_pseudonyms_and_a_person_one_offset(bench):
    bench.run(source := bench.declare(NUMBERED), **FILES)
    run_export(bench, source, to="out", deidentify=True, **{"for": "uni"})

    def table(name):
        with (bench.root / "out" / f"clean.{name}.csv").open() as file:
            return list(csv.DictReader(file))

    key = bytes.fromhex((bench.home.keys / "uni.key").read_text())
    people = {hmac.digest(key, f"id:{id}".encode(), "sha256").hex()[:32] for id in (1, 2, 4711)}
    assert {row["person_id"] for row in table("people")} == people
    visits, (ward,) = {row["id"]: row for row in table("visits")}, table("wards")
    assert {row["ward_id"] for row in visits.values()} == {ward["ward_id"]}
    assert len({*people, ward["ward_id"], *visits, *(row["id"] for row in table("labs"))}) == 3 + 1 + 2 + 2
    waits = [date.fromisoformat(row["day"]) - date.fromisoformat(visits[row["visit"]]["day"]) for row in table("labs")]
    assert sorted(wait.days for wait in waits) == [3, 10]


REPORTS = """
    cases = Table("cases", sender="clinic", period="day", merge_by=["page"],
        columns=[Text("clinic", safe=True), Date("day"), Code("page"), Code("patient_id"), Integer("kg")])
    source = Source("own", mode=%r, tables=[cases], hold_above=1)
"""


@pytest.mark.parametrize("mode", ["periods", "merge"])
def test_what_a_report_of_an_erased_person_replaced_does_not_come_back(bench, mode):
    source, header = bench.declare(REPORTS % mode), "clinic,day,page,patient_id,kg\n"
    bench.settings("hold_if_shrunk_by = 1")
    first = "Hill,2026-04-01,4,zqada,1\nHill,2026-04-02,4,b,2\nHill,2026-05-01,5,c,3\n"
    bench.run(source, cases=header + first)
    # Her row for May is quarantined, and so replaces nothing.
    bench.run(source, batch="b2", cases=header + "Hill,2026-04-01,4,zqada,1\nHill,2026-05-01,5,zqada,x\n")
    assert bench.column("SELECT patient_id FROM own_clean.cases ORDER BY 1") == ["c", "zqada"]
    forget(bench, "zqada")
    assert bench.column("SELECT patient_id FROM own_clean.cases") == ["c"]
    if mode == "periods":
        assert bench.sql("SELECT kept, times_sent FROM audit.reporting WHERE period = '202604'") == [(0, 2)]
    assert files_with("zqada", bench.home.root) == {}


LAB = """
    results = Table("results", key=["id"], columns=[Integer("id"), Integer("who"), Text("result")],
        rules=[References("known", "who", to="own.clean.people")])
    source = Source(%r, tables=[results], hold_above=1)
"""


@pytest.mark.parametrize("asked_of", ["own", "lab"])
def test_they_are_erased_in_a_source_that_refers_to_their_list(bench, asked_of):
    bench.run(bench.declare(NUMBERED), people="person_id,name\n1,Zqada\n2,Bo\n")
    results = "id,who,result\n1,2,fine\n2,1,zqpositive\n"
    bench.run(bench.declare(LAB % "lab", "lab"), batch="l1", results=results)
    receipt = forget(bench, "1", asked_of)
    assert [(each["source"], each["table"], each["rows"]) for each in receipt.rows] == [
        ("own", "people", 1),
        ("lab", "results", 1),
    ]
    bench.run(bench.declare(LAB % "later", "later"), batch="l2", results=results)
    assert (
        bench.column("SELECT result FROM lab_clean.results UNION ALL SELECT result FROM later_clean.results")
        == ["fine"] * 2
    )
    assert files_with("zq(x[12]|cy|kg|ada|positive)", bench.home.root) == {}


def test_nothing_is_erased_if_another_persons_row_would_leave(bench):
    source = bench.declare("""
        mothers = Table("mothers", key=["mother_id"], columns=[Code("mother_id"), Text("name", identifying=True)])
        children = Table("children", key=["child_id"], rules=[References("known", "mother_id", to="mothers")],
            columns=[Code("child_id"), Code("mother_id"), Text("name", identifying=True)])
        doses = Table("doses", columns=[Code("child_id")], rules=[References("known", "child_id", to="children")])
        source = Source("own", tables=[mothers, children, doses], hold_above=1)
    """)
    bench.run(
        source, mothers="mother_id,name\nm1,Ada", children="child_id,mother_id,name\nc1,m1,Bo", doses="child_id\nc1"
    )
    before = bench.everything()
    with pytest.raises(UsageError, match=r"Nobody was erased\. Row 2 of doses .* would be lost with them"):
        forget(bench, "m1")
    assert bench.everything() == before and not contents(bench.home.root / "erasures")


def test_two_lines_of_a_tb_patient_are_one_person_and_a_namesake_of_her_number_is_not(bench):
    lines = [("MTB-00001-001-26", "Zqada Phiri"), ("MTB-00001-001-26", "ZQADA PHIRI"), ("MTB-00001-001-26", "Bo Tembo")]
    lines.append(("MTB-00001-002-26", "Cy Zulu"))
    rows = "".join(f"A00001001,{n},05/01/2026,{number},{name}\n" for n, (number, name) in enumerate(lines, 1))
    bench.run(
        tb,
        set={"hold_above": 1, "date_order": "dmy"},
        register="Page_ID,Record_number,tb_reg_date,tb_reg_number,full_name\n" + rows,
    )
    assert rows_traced(bench, "mtb 00001 002 26", "tb") == {"tb_reg": [5]}
    assert forget(bench, "A00001001-1", "tb").look_alikes == ["record_identifier=A00001001-3"]
    assert bench.column("SELECT full_name FROM tb_base.mat_pip_mw_tb_register_v1 ORDER BY _row") == [
        None,
        None,
        "Bo Tembo",
        "Cy Zulu",
    ]


@pytest.mark.reports
def test_a_sender_is_named_only_if_it_is_listed_or_has_ten_people(bench):
    source = bench.declare("""
        source = Source("own", mode="append", hold_above=1, tables=[Table("cases", sender="clinic", period="day",
            columns=[Text("clinic"), Date("day"), Code("patient_id"), Integer("kg")])])
    """)
    bench.settings('[own.tables.cases]\nsenders = ["Listed"]')
    rows = [("Hill", f"p{n}") for n in range(10)] + [("Listed", "q")] + [("Zqmary Banda", "r")] * 12
    for batch, month in ("b1", 4), ("b2", 5):
        text = "".join(
            f"{clinic},2026-0{month}-01,{id},{'x' if n % 2 == 0 else 1}\n" for n, (clinic, id) in enumerate(rows)
        )
        outcome = bench.run(source, batch=batch, cases="clinic,day,patient_id,kg\n" + text)
    for page in write_quality_page(bench.home, source), bench.home.reports("own", "b2") / "report.html":
        assert all(name in page.read_text() for name in ("Hill", "Listed", "shape Aaaaaa Aaaaa"))
    assert files_with("zqmary", bench.home.root / "reports") == {} and "zqmary" not in json.dumps(outcome).lower()


def test_a_code_that_a_spreadsheet_wrote_as_a_number_is_the_same_id_and_no_other(bench):
    source = bench.declare("""
        people = Table("people", key=["person_id"], columns=[Code("person_id"), Text("name", identifying=True),
            Code("mother_person_id"), Date("birth_datetime")])
        source = Source("own", mode="merge", tables=[people])
    """)
    header = "person_id,name,mother_person_id,birth_datetime\n"
    bench.run(source, people=header + "7,Zqada,,1990-01-02\n70,Bo,7,\n")
    (record,) = look_for(bench.home, "own", "7.0").records
    assert (record.id, record.born) == ("person_id=7", "1990-01-02")
    forget(bench, "7")
    bench.run(source, batch="b2", people=header + "7.0,Zqada,,\n7.5,Cy,7.0,\n")
    assert bench.sql("SELECT person_id, mother_person_id FROM own_clean.people ORDER BY 1") == [
        ("7.5", None),
        ("70", None),
    ]
    assert [trace_record(bench.home, "own", id)["found"] for id in ("7.0", "75")] == [[], []]
    assert files_with("zqada", bench.home.root) == {}


def test_why_takes_a_person_through_every_source_and_leaves_out_a_record_with_their_number(bench):
    bench.run(bench.declare(NUMBERED), people="person_id,name\n1,Ada\n2,Bo\n")
    bench.run(bench.declare(LAB % "lab", "lab"), batch="l1", results="id,who,result\n1,2,fine\n")
    found = {
        id: [each["source"] for each in trace_everywhere(bench.home, ["own", "lab"], id)] for id in ("1", "person_id=2")
    }
    assert found == {"1": ["own"], "person_id=2": ["own", "lab"]}


def test_a_visit_that_was_moved_to_an_erased_person_does_not_stay_with_the_wrong_one(bench):
    source = bench.declare(NUMBERED)
    bench.settings("hold_if_shrunk_by = 1")
    bench.run(source, people="person_id,name\n1,Ada\n2,Bo\n", visits=VISITS + "5,1,1,,50\n6,1,1,,60\n7,1,1,,70\n")
    # The new version of visit 7 is quarantined, and so replaces nothing.
    bench.run(source, batch="b2", visits=VISITS + "5,2,1,,50\n7,2,1,,x\n")
    forget(bench, "2")
    assert bench.column("SELECT id FROM own_clean.visits ORDER BY 1") == [6, 7]
    bench.run(source, batch="b3", visits=VISITS + "6,2,1,,60\n8,2,1,,80\n")
    assert bench.column("SELECT id FROM own_clean.visits") == [7]
    assert bench.sql("SELECT id, person_id, kg FROM own_raw.visits WHERE _batch = 'b3' ORDER BY _row") == [
        ("6", None, None),
        (None, None, None),
    ]
