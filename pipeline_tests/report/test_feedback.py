"""Workbooks for senders, read and mended with another library than the one that wrote them."""

from datetime import date

import openpyxl
import pytest

from pipeline.errors import UsageError
from pipeline.report.feedback import feedback_on, file_names
from pipeline.sources.tb import source as tb
from pipeline_tests.batches.test_senders import HEADER, declare, month
from pipeline_tests.kit import write_files
from pipeline_tests.sources.tb.test_form import register

pytestmark = pytest.mark.slow

ROWS = "1,Hill,never,\n2,Hill,,900\n3,Hill,,\n4,Lake,soon,\n5,Ford,,\n"


def write(bench, source):
    with feedback_on(bench.home, source) as feedback:
        return feedback.write_all(bench.root / "out")


def mend(bench, name, **cells):
    book = openpyxl.load_workbook(bench.root / "out" / name)
    for cell, value in cells.items():
        book.worksheets[1][cell] = value
    (path := bench.root / "back" / name).parent.mkdir(exist_ok=True)
    book.save(path)
    return path


def test_each_sender_gets_only_its_flagged_rows_with_the_cells_marked(bench):
    month(bench, declare(bench), 1, ROWS)
    assert "2 workbooks, with 3 rows" in bench.cli("feedback", "own", "--to", "out").stdout
    first, rows = openpyxl.load_workbook(bench.root / "out" / "Hill.xlsx").worksheets
    assert "Hill" in first["A1"].value and "Rows with a problem: 2. Of those, 1 " in first["A3"].value
    assert [row[:4] for row in rows.values][1:] == [("1", "Hill", "never", None), ("2", "Hill", None, 900)]
    assert [cell.coordinate for row in rows for cell in row if cell.fill.fgColor.rgb == "FFFFC7CE"] == ["C2", "D3"]
    assert "day is not a real date" in rows["F2"].value and "type the right value" in rows["F2"].value


@pytest.mark.parametrize("mode", ["snapshot", "append", "merge"])
def test_a_mended_workbook_is_delivered_as_it_is(bench, mode):
    source = declare(bench, mode=mode)
    month(bench, source, 1, ROWS)
    write(bench, source)
    outcome = bench.run(source, mend(bench, "Hill.xlsx", C2=date(2026, 1, 5), D3=90), batch="back")
    assert (outcome["status"], outcome["drift"]) == ("published", [])
    assert bench.sql("SELECT id, day, kg FROM own_clean.visits ORDER BY id") == [
        ("1", date(2026, 1, 5), None),
        ("2", None, 90),
        ("3", None, None),
        ("5", None, None),
    ]
    assert bench.sql("SELECT sender, fixed FROM audit.senders WHERE batch = 'back'") == [("Hill", 2)]
    assert write(bench, source) == {"Lake.xlsx": 1}
    assert [path.name for path in (bench.root / "out").glob("*.xlsx")] == ["Lake.xlsx"]


def test_a_workbook_that_is_mended_in_part_is_not_held_for_the_rest(bench):
    source = declare(bench)
    month(bench, source, 1, "1,Hill,never,\n2,Hill,soon,\n")
    write(bench, source)
    outcome = bench.run(source, mend(bench, "Hill.xlsx", C2=date(2026, 1, 5)), batch="back", set={"hold_above": 0.1})
    assert (outcome["status"], write(bench, source)) == ("published", {"Hill.xlsx": 1})


def test_without_a_key_a_published_row_is_not_loaded_twice(bench):
    source = bench.declare("""source = Source("own", mode="append", hold_above=1, tables=[
        Table("visits", sender="clinic", columns=[Text("clinic"), Date("day", if_invalid="quarantine"),
              Number("kg")],
              rules=[Warn("heavy", "kg > 300")])
    ])""")
    bench.run(source, visits="clinic,day,kg\nHill,never,1\nHill,,900\n")
    write(bench, source)
    bench.run(source, mend(bench, "Hill.xlsx", B2=date(2026, 1, 5)), batch="back")
    assert bench.column("SELECT kg FROM own_clean.visits ORDER BY 1") == [1, 900]


def test_a_sender_named_by_its_file_is_still_that_sender_when_its_workbook_returns(bench):
    source = declare(bench, sender="_file")
    bench.run(source, Hill=HEADER + "1,,never,\n2,,,\n", Lake=HEADER + "3,,,\n")
    write(bench, source)
    bench.run(source, mend(bench, "Hill.xlsx", C2=date(2026, 1, 5)), batch="back")
    assert bench.sql("SELECT sender, kept, fixed FROM audit.senders WHERE batch = 'back'") == [("Hill", 1, 1)]


def test_a_tb_facility_is_told_book_page_and_line(bench):
    lines = [
        {"Page_ID": "A00001007", "Record_number": "3", "tb_reg_date": "99999999"},
        {"Page_ID": "A00001007", "Record_number": "4"},
        {"Page_ID": "A00002001", "Record_number": "1", "participant_age": "x"},
    ]
    books, issues = "book_number,facility\n1,Hill\n2,Lake\n", "book_number,field\n2,participant_age\n"
    delivery = write_files(bench.root / "scans", register=register(lines), books=books, form_issues=issues)
    bench.run(tb, delivery, set={"hold_above": 1})
    assert write(bench, tb) == {"Hill.xlsx": 1}
    header, row = openpyxl.load_workbook(bench.root / "out" / "Hill.xlsx").worksheets[1].iter_rows()
    assert row[-2].value == "Book 00001, page 007, line 3"
    at = [cell.value for cell in header].index("tb_reg_date")
    outcome = bench.json("run", "tb", mend(bench, "Hill.xlsx", **{row[at].coordinate: "15/01/2026"}))
    assert (outcome["status"], outcome["drift"]) == ("published", [])
    assert bench.column("SELECT count(*) FROM tb_refinery.tb_reg") == [3]


def test_names_stay_text_in_file_names_and_cells(bench):
    senders = ["../../up", "=cmd|x", "CON", "hill", "Hill", "a/b", "a_b", "Sjælland", "x" * 300, "No sender", ""]
    source = declare(bench)
    month(bench, source, 1, "".join(f"{at},{sender},never,\n" for at, sender in enumerate(senders)))
    written, names = write(bench, source), file_names(senders)
    assert len({name.casefold() for name in written}) == len(list((bench.root / "out").glob("*.xlsx"))) == len(senders)
    assert names["Sjælland"] == "Sjælland.xlsx" and names["CON"] != "CON.xlsx"
    cell = openpyxl.load_workbook(bench.root / "out" / names["=cmd|x"]).worksheets[1]["B2"]
    assert (cell.value, cell.data_type) == ("=cmd|x", "s")


def test_feedback_is_a_sink(bench):
    source = declare(bench)
    bench.settings('[own.sinks.clinics]\nto = "outbox"\nformat = "feedback"')
    bench.cli("run", "own", write_files(bench.root / "jan", visits=HEADER + ROWS))
    assert sorted(path.stem for path in bench.home.root.glob("outbox/*.xlsx")) == ["Hill", "Lake"]
    with pytest.raises(UsageError, match="nothing to fix"), feedback_on(bench.home, source) as feedback:
        feedback.write_one("Ford", bench.root / "ford.xlsx")
