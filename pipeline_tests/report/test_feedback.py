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
    first, rows, _ = openpyxl.load_workbook(bench.root / "out" / "Hill.xlsx").worksheets
    assert "Hill" in first["A1"].value and "Rows to correct: 2. Of those, 1 " in first["A3"].value
    assert [row[2:6] for row in rows.values][1:] == [("1", "Hill", "never", None), ("2", "Hill", None, "900")]
    assert [cell.coordinate for row in rows for cell in row if cell.fill.fgColor.rgb == "FFFFC7CE"] == ["E2", "F3"]
    assert "day is not a believable date" in rows["B2"].value and "type the right value" in rows["B2"].value


def test_a_sender_with_nothing_left_loses_its_workbook(bench):
    source = declare(bench)
    month(bench, source, 1, ROWS)
    write(bench, source)
    said = bench.cli("run", "own", mend(bench, "Hill.xlsx", E2=date(2026, 1, 5), F3=90)).stdout
    assert "Hill.xlsx, for own batch m1: 2 cells corrected in 2 rows, of which 2 are kept now." in said
    assert write(bench, source) == {"Lake.xlsx": 1}
    assert [path.name for path in (bench.root / "out").glob("*.xlsx")] == ["Lake.xlsx"]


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
    assert row[0].value == "Book 00001, page 007, line 3"
    at = [cell.value for cell in header].index("tb_reg_date")
    outcome = bench.json("run", "tb", mend(bench, "Hill.xlsx", **{row[at].coordinate: "15/01/2026"}))
    assert (outcome["status"], outcome["batch"], outcome["workbooks"][0]["kept"]) == ("published", "b1", 1)
    assert bench.column("SELECT count(*) FROM tb_refinery.tb_reg") == [3]


def test_names_stay_text_in_file_names_and_cells(bench):
    senders = ["../../up", "=cmd|x", "CON", "hill", "Hill", "a/b", "a_b", "Sjælland", "x" * 300, "No sender", ""]
    source = declare(bench)
    month(bench, source, 1, "".join(f"{at},{sender},never,\n" for at, sender in enumerate(senders)))
    written, names = write(bench, source), file_names({sender: sender for sender in senders})
    assert len({name.casefold() for name in written}) == len(list((bench.root / "out").glob("*.xlsx"))) == len(senders)
    assert names["Sjælland"] == "Sjælland.xlsx" and names["CON"] != "CON.xlsx"
    cell = openpyxl.load_workbook(bench.root / "out" / names["=cmd|x"]).worksheets[1]["D2"]
    assert (cell.value, cell.data_type) == ("=cmd|x", "s")


def test_feedback_is_a_sink(bench):
    source = declare(bench)
    bench.settings('[own.sinks.clinics]\nto = "outbox"\nformat = "feedback"')
    bench.cli("run", "own", write_files(bench.root / "jan", visits=HEADER + ROWS))
    assert sorted(path.stem for path in bench.home.root.glob("outbox/*.xlsx")) == ["Hill", "Lake"]
    with pytest.raises(UsageError, match="nothing to fix"), feedback_on(bench.home, source) as feedback:
        feedback.write_one("Ford", bench.root / "ford.xlsx")
