"""Many files and sheets make one table, and every row knows where it is."""

import gzip
import json
import zipfile
from datetime import date

import openpyxl
import pytest

from pipeline import Code, Date, Integer, Number, Source, Table, Text
from pipeline.deciding.batches import accept_batch
from pipeline.deciding.recording import Signature
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.rows import release_row
from pipeline.deciding.tasks import list_tasks
from pipeline.engine.reading import folders
from pipeline.errors import DeliveryError, UsageError
from pipeline.model.facts.places import RowName
from pipeline.store.lake.batches import require_batch
from pipeline_tests.kit import contents, ledger, write_files, write_workbook

HEADER = ["id", "day", "kg"]
NORTH = [["n1", date(2026, 2, 1), 61.5], ["n2", date(2026, 2, 20), 7]]
SOUTH = [["s1", date(2026, 3, 4), 1200.25], ["s2", date(2026, 3, 25), 8]]
EAST = [["e1", date(2026, 4, 5), 9]]
ALL = sorted(map(tuple, NORTH + SOUTH + EAST))
DECLARED = """
    visits = Table(
        "visits", files=["*"], sheets=["*"], key=["id"],
        columns=[Code("id"), Date("day"), Number("kg"), Text("clinic", sql="coalesce(_sheet, _file)")],
        rules=[Quarantine("heavy", "kg > 2000"), Unique("twice", ["id"], review=True)],
    )
    source = Source("own", tables=[visits], hold_above=1)
"""


@pytest.fixture
def source(bench):
    return bench.declare(DECLARED)


def visits(bench):
    return bench.sql("SELECT id, day, kg FROM own_clean.visits ORDER BY id")


def write_sheets(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    path.parent.mkdir(parents=True, exist_ok=True)
    book.save(path)
    return path


def write_zip(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def mixed(bench):
    """Each sender has its own format, separator, encoding, column order, title and spelling."""
    east = write_workbook(bench.root / "east.xlsx", [["East clinic"], [], HEADER, *EAST])
    return {
        "district/north.csv": "Nörth\nkg;ID;Day\n61,5;n1;01/02/2026\n7;n2;20/02/2026\n".encode("cp1252"),
        "district/deep/south.tsv": 'id\tday\tkg\ns1\t03/04/2026\t"1,200.25"\ns2\t03/25/2026\t8\n'.encode("utf-16"),
        "east.xlsx": east.read_bytes(),
        "__MACOSX/._east.xlsx": b"\0",
    }


def test_sheets_a_mixed_zip_and_one_clean_file_give_the_same_table(bench, source):
    bench.run(source, write_workbook(bench.root / "all.csv", [HEADER, *ALL]), batch="clean")
    assert visits(bench) == ALL
    book = write_sheets(
        bench.root / "book.xlsx", North=[HEADER, *NORTH], Notes=[["Fill in a sheet each"], ["Thanks"]],
        South=[["South"], HEADER, *SOUTH], Blank=[], East=[HEADER, *EAST],
    )  # fmt: skip
    outcome = bench.run(source, book, batch="book")
    assert visits(bench) == ALL
    assert "book.xlsx, sheet Notes (1 row)" in " ".join(outcome["notes"])
    places = bench.sql("SELECT _file, _sheet, clinic, _row FROM own_clean.visits WHERE id LIKE '%1' ORDER BY id")
    assert places == [("book.xlsx", sheet, sheet, row) for sheet, row in (("East", 2), ("North", 2), ("South", 3))]

    outcome = bench.run(source, write_zip(bench.root / "all.zip", mixed(bench)), batch="zip")
    assert (visits(bench), outcome["status"], bench.findings("zip")) == (ALL, "published", [])
    assert bench.sql("SELECT file, rows_in, kept FROM audit.ledger WHERE batch = 'zip' ORDER BY 1") == [
        ("district/deep/south.tsv", 2, 2),
        ("district/north.csv", 2, 2),
        ("east.xlsx", 1, 1),
    ]


def test_a_zip_in_a_zip_in_a_folder_is_read_and_nothing_is_unpacked(bench, source):
    inner = write_zip(bench.root / "inner.zip", mixed(bench)).read_bytes()
    write_zip(bench.root / "in" / "outer.zip", {"a/inner.zip": inner, "../../up.csv": "id,day,kg\nu1,,1\n"})
    before = contents(bench.root).keys()
    bench.run(source, bench.root / "in")
    assert visits(bench) == [*ALL, ("u1", None, 1)]
    assert bench.column("SELECT _file FROM own_clean.visits WHERE id = 'u1'") == ["outer.zip/up.csv"]
    new = contents(bench.root).keys() - before
    assert all(path.parts[0] == "home" and path.suffix not in (".csv", ".tsv", ".xlsx") for path in new)


def test_a_zip_past_its_limit_is_refused_unread(bench, source, monkeypatch):
    monkeypatch.setattr(folders, "MAX_ZIP_BYTES", 1000)
    with pytest.raises(DeliveryError, match=r"big\.zip unpacks to 1,001 bytes, and the limit is 1,000"):
        bench.run(source, write_zip(bench.root / "big.zip", {"a.csv": "x" * 1001}))


BAD_PARTS = {
    "west.csv": (b"id,day\nw1,2026-01-01\n", "has no column kg"),
    "west.pdf": (b"%PDF-1.7", "is a PDF"),
    "west.xlsx": (b"PK\x03\x04cut", "cannot be read"),
    "west.zip": (b"PK\x03\x04cut", "cannot be read"),
    "west.csv.gz": (gzip.compress(b"id,day,kg\n" + b"".join(b"w%d,,1\n" % n for n in range(400_000)))[:-99], "cannot"),
    "west.txt": (b"id,day,kg\nw1,01/02/2026,1\n", "set tables.visits.parts.west_txt.date_order to dmy or mdy"),
}


@pytest.mark.parametrize("name", BAD_PARTS)
def test_one_unreadable_part_holds_the_batch_and_stays_named_once_accepted(bench, source, name):
    content, fault = BAD_PARTS[name]
    outcome = bench.run(source, write_zip(bench.root / "all.zip", mixed(bench) | {name: content}))
    assert outcome["status"] == "held"
    why = " ".join(outcome["why"])
    assert why.startswith(f"1 of the 4 parts of visits cannot be read. {name}")
    assert fault in why
    assert accept_batch(bench.home, "own", "b1", Signature()).status == "published"
    assert visits(bench) == ALL
    report = (bench.home.reports("own", "b1") / "report.html").read_text()
    number = require_batch(bench.home, "own", "b1").hidden_names[name]  # Nothing shows that the name is nobody's.
    assert f"<td>{number}" in report and name not in report
    assert bench.sql("SELECT file, kept FROM audit.ledger WHERE problem IS NOT NULL") == [(name, 0)]


def test_a_setting_for_one_part_settles_it_and_leaves_the_others(bench, source):
    path = write_zip(bench.root / "all.zip", mixed(bench) | {"west.txt": BAD_PARTS["west.txt"][0]})
    assert bench.run(source, path, set={"tables.visits.parts.west_txt.date_order": "mdy"})["status"] == "published"
    assert visits(bench) == [*ALL, ("w1", date(2026, 1, 2), 1)]


def test_the_sources_date_order_does_not_overrule_what_a_part_proves(bench, source):
    late = "".join(f"x{day},01/{day}/2026,1\n" for day in range(13, 18))
    files = {"a": "id,day,kg\na,03/04/2026,1", "b": f"id,day,kg\nb,03/04/2026,1\n{late}"}
    assert "In b.csv, day proves another order" in bench.run(source, set={"date_order": "dmy"}, **files)["notes"][0]
    assert [day for _, day, _ in visits(bench)[:2]] == [date(2026, 4, 3), date(2026, 3, 4)]
    files["b"] = "id,day,kg\nb,03/04/2026,1\nc,03/14/2026,1"
    assert bench.run(source, batch="b2", set={"date_order": "dmy"}, **files)["status"] == "held"


@pytest.mark.slow
def test_a_row_is_named_by_file_sheet_and_number(bench, source):
    heavy = {
        "North": [HEADER, ["n1", None, 2001]],
        "South": [HEADER, ["s1", None, 2002], ["s2", None, 1], ["s2", None, 2]],
    }
    write_sheets(bench.root / "in" / "book.xlsx", **heavy)
    bench.run(source, write_files(bench.root / "in", east="id,day,kg\ne1,,2003\n"))
    found = "SELECT file, sheet, row_number, other_sheet, other_row FROM audit.findings ORDER BY ALL"
    assert bench.sql(found) == [
        ("book.xlsx", "North", 2, None, None),
        ("book.xlsx", "South", 2, None, None),
        ("book.xlsx", "South", 4, "South", 3),
        ("east.csv", None, 2, None, None),
    ]
    for named in (2, RowName(2, "book")):
        with pytest.raises(UsageError, match="has a row 2 in several parts; name the file or the sheet"):
            release_row(bench.home, "own", "b1", "visits", named, {}, Signature())
    said = bench.cli("release", "own", "b1", "visits", 2, "--sheet", "south").stdout
    assert "Row 2 of book.xlsx, sheet South is kept." in said
    assert "entered (row 2 of book.xlsx, sheet South)" in said
    assert [id for id, _, _ in visits(bench)] == ["s1", "s2"]
    for table in ("decisions", "changes WHERE row_number IS NOT NULL"):
        assert bench.sql(f"SELECT file, sheet, row_number FROM audit.{table}") == [("book.xlsx", "South", 2)]
    assert "row 2 of book.xlsx, sheet North was quarantined by heavy" in bench.json("why", "own", "n1")["answer"]

    (task,) = list_tasks(bench.home)
    assert task["names"] == ["b1:book.xlsx:South:3", "b1:book.xlsx:South:4"]
    settle_reviews(bench.home, [task["review_id"]], "keep", "South:4", Signature())
    assert visits(bench)[1] == ("s2", None, 2)


def test_a_rule_reads_the_row_number_that_people_see(bench):
    source = bench.declare(DECLARED.replace("rules=[", "rules=[Exclude('units', '_row = 2'), "))
    assert ledger(bench.run(source, a="id,day,kg\n-,,kg\n1,,1", b="id,day,kg\n-,,kg\n2,,1"))["visits"] == (4, 2, 0, 2)


def test_a_file_that_comes_again_among_new_ones_is_not_loaded_twice(bench):
    source = Source("own", mode="append", tables=[Table("visits", files=["*"], columns=[Integer("n"), Text("by")])])
    bench.run(source, a="n,by\n1,a", b="wrong\n2")
    accept = bench.run(source, batch="b0", a="n,by\n1,a", b="n,by\n2,b")
    assert accept["status"] == "published"
    outcome = bench.run(source, batch="b2", again="n,by\n1,a", c="n,by\n3,c")
    assert "again.csv in batch 'b0'" in outcome["notes"][0]
    assert bench.column("SELECT n FROM own_clean.visits ORDER BY 1") == [1, 2, 3]


def test_patterns_leave_other_tables_files_alone(bench):
    def table(name, **options):
        return Table(name, columns=[Text("x")], **options)

    source = Source("own", tables=[table("rest", files=["*"]), table("labs", files=["lab_*"]), table("sites")])
    outcome = bench.run(source, **dict.fromkeys(["sites", "LAB_1", "lab_2", "a[1]"], "x\n1"))
    assert {name: line[0] for name, line in ledger(outcome).items()} == {"rest": 1, "labs": 2, "sites": 1}


def test_a_split_export_is_one_table_and_a_gap_in_it_holds(bench):
    source = Source("own", tables=[Table("people", columns=[Text("x")]), Table("visits", columns=[Text("x")])])
    files = {"visits": "x\n0"} | {f"people-{n:02}": f"x\n{n}" for n in range(1, 12)}
    bench.run(source, **files)
    assert bench.column("SELECT x::INT FROM own_clean.people ORDER BY _file") == list(range(1, 12))
    del files["people-02"]
    assert "people-02.csv is missing" in bench.run(source, batch="b2", **files)["why"][1]


def test_a_subfolder_is_not_read_where_the_top_has_every_table(bench):
    write_files(bench.root / "in" / "old", t="x\nold")
    outcome = bench.run(
        Source("own", tables=[Table("t", columns=[Text("x")])]), write_files(bench.root / "in", t="x\n1")
    )
    assert (bench.column("SELECT x FROM own_clean.t"), outcome["ignored_files"]) == (["1"], ["old/"])


def test_json_lines(bench):
    columns = [Code("id"), Text("city", header="address.city"), Number("kg"), Text("late", optional=True)]
    lines = ['{"id": 12345678901234567890, "address": {"city": "Århus"}, "kg": 1.250}', "", '{"id": "x', "[1]"]
    lines += [json.dumps({"id": f"0{n}", "kg": None}) for n in range(200)] + ['{"id": "z", "late": [1, "a"]}']
    (bench.root / "t.jsonl").write_text("\n".join(lines), "utf-8")
    outcome = bench.run(Source("own", tables=[Table("t", columns=columns)]), bench.root / "t.jsonl")
    assert ledger(outcome) == {"t": (204, 202, 2, 0)}
    assert bench.findings() == [(3, "malformed_row", "quarantine"), (4, "malformed_row", "quarantine")]
    assert bench.sql("SELECT _row, id, city, kg FROM own_clean.t ORDER BY 1 LIMIT 1") == [
        (1, "12345678901234567890", "Århus", 1.25)
    ]
    assert bench.sql("SELECT _row FROM own_clean.t WHERE late IS NOT NULL") == [(205,)]


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_stata_and_spss_with_their_labels(bench, kind):
    import pandas as pd
    import pyreadstat

    frame = pd.DataFrame({"id": ["007", "008"], "sex": [1, 2], "age": [34, 99], "day": [date(2026, 2, 1), None]})
    labels = {"sex": {1: "Male", 2: "Female"}, "age": {99: "Refused"}}
    missing = {"missing_ranges": {"age": [99]}} if kind == "sav" else {}
    getattr(pyreadstat, f"write_{kind}")(frame, bench.root / f"t.{kind}", variable_value_labels=labels, **missing)
    source = Source(
        "own",
        tables=[
            Table(
                "t", columns=[Code("id"), Text("sex"), Integer("age", missing=[] if missing else ["99"]), Date("day")]
            )
        ],
    )
    bench.run(source, write_zip(bench.root / "t.zip", {f"t.{kind}": (bench.root / f"t.{kind}").read_bytes()}))
    assert bench.sql("SELECT _row, id, sex, age, day FROM own_clean.t") == [
        (1, "007", "Male", 34, date(2026, 2, 1)),
        (2, "008", "Female", None, None),
    ]


def test_sas_transport(bench):
    import pandas as pd
    import pyreadstat

    pyreadstat.write_xport(pd.DataFrame({"ID": ["a"], "KG": [2.5]}), bench.root / "t.xpt")
    bench.run(Source("own", tables=[Table("t", columns=[Code("id"), Number("kg")])]), bench.root / "t.xpt")
    assert bench.sql("SELECT id, kg FROM own_clean.t") == [("a", 2.5)]


@pytest.mark.slow
def test_init_makes_one_table_of_like_parts_and_one_for_each_other_sheet(bench):
    write_zip(bench.root / "all.zip", mixed(bench) | {"sites.jsonl": '{"site": "a", "beds": 4}\n', "x.pdf": "%PDF"})
    assert "Left out: x.pdf" in bench.cli("init", "own", bench.root / "all.zip").stdout
    write_zip(bench.root / "next.zip", mixed(bench) | {"sites.jsonl": '{"site": "a", "beds": 4}\n'})
    assert ledger(bench.json("run", "own", bench.root / "next.zip")) == {"own": (5, 5, 0, 0), "sites": (1, 1, 0, 0)}
    assert bench.sql("SELECT id, day, kg FROM own_clean.own ORDER BY id") == ALL

    sheets = {"North": [HEADER, *NORTH], "members": [["age", "role"], [4, "child"]], "South": [HEADER, *SOUTH]}
    bench.cli("init", "survey", write_sheets(bench.root / "book.xlsx", **sheets))
    outcome = bench.json("run", "survey", bench.root / "book.xlsx")
    assert (ledger(outcome), outcome["notes"]) == ({"book": (4, 4, 0, 0), "members": (1, 1, 0, 0)}, [])
