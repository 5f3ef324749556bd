"""What spreadsheets and people do to a table. Each gives the right value, a finding, or a message with the cause."""

import re
from datetime import date, datetime, timedelta

import openpyxl
import pytest
import xlsxwriter
import xlwt

from pipeline import Boolean, Code, Date, Integer, Number, Source, Table, Text, Timestamp
from pipeline.errors import DeliveryError
from pipeline_tests.engine.reading.test_parts import write_sheets, write_zip
from pipeline_tests.kit import ledger, write_workbook

pytestmark = pytest.mark.usefixtures("tables_only")


def source_of(*columns):
    return Source("s", tables=[Table("t", columns=columns)], hold_above=1)


def messages(bench):
    return dict(bench.sql("SELECT row_number, message FROM audit.findings"))


DOSES = source_of(Code("id"), Text("clinic"), Integer("doses"))
DAYS = source_of(Integer("n"), Date("day"))
MARCH = [date(2021, 3, 1) + timedelta(2 * n) for n in range(17)]


def as_another_locale_saves(days):
    cells = (date(day.year, day.day, day.month) if day.day <= 12 else f"{day:%d/%m/%Y}" for day in days)
    return [["n", "day"], *map(list, enumerate(cells))]


def test_swapped_dates_are_refused_until_a_setting_swaps_them_back(bench):
    path = write_workbook(bench.root / "t.xlsx", as_another_locale_saves(MARCH))
    with pytest.raises(DeliveryError, match=r"t\.xlsx, row 2, column day: .* swapped day and month; set swapped_dates"):
        bench.run(DAYS, path, set={"date_order": "dmy"})
    bench.run(DAYS, path, set={"swapped_dates": True})
    assert bench.column("SELECT day FROM s_clean.t ORDER BY n") == MARCH
    assert [row for row, _, _ in bench.findings()] == [2, 4, 5, 6, 7, 18]

    # The setting stays, and the next workbook is sound.
    bench.run(DAYS, write_workbook(path, [["n", "day"], *map(list, enumerate(MARCH))]), set={"swapped_dates": True})
    assert (bench.column("SELECT day FROM s_clean.t ORDER BY n"), bench.findings()) == (MARCH, [])


def test_too_few_dates_to_prove_a_swap_are_held_back(bench):
    bench.run(DAYS, write_workbook(bench.root / "t.xlsx", as_another_locale_saves(MARCH[5:7])))
    assert "may have day and month swapped" in messages(bench)[2]
    assert bench.findings() == [(2, "converted_date", "quarantine")]


PEOPLE = source_of(Text("id"), Text("national_id"), Number("kg"), Text("village"))


def test_errors_formulas_long_ids_formats_and_merged_cells(bench):
    book = openpyxl.Workbook()
    for row in (
        ["id", "national_id", "kg", "village"], ["A", "1", 61, "Hilltop"], ["B", "2", 62, None], ["C", "#N/A", 1, "x"],
        ["D", "3", "#DIV/0!", "x"], ["E", 1199080012345670, 1, "x"], ["F", "4", "=60+5", "x"], ["G", 123, 58, "x"],
        ["H", "5", 1, "=A1"],
    ):  # fmt: skip
        book.active.append(row)
    book.active.merge_cells("D2:D3")
    book.active["B8"].number_format = "0000000000"
    book.save(bench.root / "t.xlsx")
    bench.run(PEOPLE, bench.root / "t.xlsx")
    kept = [("A", "1", "Hilltop"), ("B", "2", "Hilltop"), ("G", "0000000123", "x")]
    assert bench.sql("SELECT id, national_id, village FROM s_clean.t") == kept
    causes = {4: "spreadsheet error", 5: "spreadsheet error", 6: "only 15 digits", 7: "no stored", 9: "no stored"}
    assert {row: cause for row, cause in causes.items() if cause in messages(bench)[row]} == causes


def test_a_formula_that_its_writer_could_not_calculate_is_not_zero(bench):
    with xlsxwriter.Workbook(bench.root / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([["id", "clinic", "doses"], ["a", "x", "=1+1"], ["b", "x", 0], ["c", "x"]]):
            sheet.write_row(at + 1, 2, row)
        sheet.write_formula(4, 4, "=1+2", value=3)
    bench.run(DOSES, bench.root / "t.xlsx")
    assert (bench.sql("SELECT id, doses FROM s_clean.t"), list(messages(bench))) == ([("b", 0), ("c", 3)], [3])


def test_the_same_in_an_old_workbook(bench):
    book = xlwt.Workbook()
    sheet = book.add_sheet("s")
    for at, header in enumerate(["id", "clinic", "doses"]):
        sheet.write(0, at, header)
    sheet.write(1, 0, 7, xlwt.easyxf(num_format_str="000"))
    sheet.write_merge(1, 2, 1, 1, "North")
    sheet.write(2, 0, "b")
    sheet.write(3, 0, "c")
    sheet.row(3).set_cell_error(2, "#REF!")
    book.save(str(bench.root / "t.xls"))
    bench.run(DOSES, bench.root / "t.xls")
    assert (bench.sql("SELECT id, clinic FROM s_clean.t"), list(messages(bench))) == (
        [("007", "North"), ("b", "North")],
        [4],
    )


def test_the_same_in_an_opendocument_workbook(bench):
    from odf import opendocument, table, text

    def cell(shown, **options):
        (made := table.TableCell(**{"valuetype": "string"} | options)).addElement(text.P(text=shown))
        return made

    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="s")
    for cells in (
        map(cell, ["id", "clinic", "doses"]),
        [cell("007", valuetype="float", value=7), cell("North", numberrowsspanned=2)],
        [cell("b"), table.CoveredTableCell()],
        [cell("c"), cell("x"), table.TableCell(formula="of:=1+1")],
    ):
        sheet.addElement(row := table.TableRow())
        for each in cells:
            row.addElement(each)
    book.spreadsheet.addElement(sheet)
    book.save(str(bench.root / "t.ods"))
    bench.run(DOSES, bench.root / "t.ods")
    assert bench.sql("SELECT id, clinic FROM s_clean.t") == [("007", "North"), ("b", "North")]
    assert "no stored result" in messages(bench)[4]


ROWS = "id,clinic,doses\n1,North,5\n2,South,7\n"


@pytest.mark.parametrize(
    ("below", "reasons"),
    [
        ("Total,,12\n,,\nPrinted from the stock system,,\n", ["total", "footer"]),
        ("TOTAL GÉNÉRAL,,13\nSigned Banda\n", ["total", "footer"]),
        (",Total,12\n", ["total"]),
        (",,12\n", ["total"]),
        ("Total,,#FORMULA!\n", ["total"]),
        ("Source: DHIS2\n", ["footer"]),
        ("ID,CLINIC,DOSES\n\ufeffid,clinic,doses\n", ["header", "header"]),
    ],
)
def test_totals_footers_and_the_header_again_are_excluded(bench, below, reasons):
    assert ledger(bench.run(DOSES, t=ROWS + below)) == {"t": (2 + len(reasons), 2, 0, len(reasons))}
    found = bench.column("SELECT _reason FROM s_excluded.t ORDER BY _row")
    assert [re.search("total|footer|header", reason)[0] for reason in found] == reasons


def test_subtotals_and_a_title_on_each_page(bench):
    text = "In May\nclinic,doses\nA,1\nB,2\nNorth Total,3\nIn May\nclinic,doses\nC,4\nD,5\nSubtotal,9\nTotal,12"
    assert ledger(bench.run(source_of(Text("clinic"), Integer("doses")), t=text)) == {"t": (9, 4, 0, 5)}


def test_a_person_named_total_and_a_sparse_last_row_are_kept(bench):
    assert ledger(bench.run(DOSES, t=ROWS + "Total,North,12\n3,Total,24\n\nA17,,\n")) == {"t": (5, 5, 0, 0)}
    assert bench.findings() == []
    bench.run(source_of(Text("name", identifying=True), Integer("age")), t="name,age\nAda,30\nBo,4\nTotal,51\n")
    assert bench.findings() == [(4, "not_a_record", "warn")]


def test_a_second_header_in_another_order_is_refused(bench):
    with pytest.raises(DeliveryError, match="another header on row 4, with the columns in another order"):
        bench.run(DOSES, t=ROWS + "clinic,id,doses\nEast,3,1\n")


def test_data_above_the_header_is_refused_and_titles_are_counted(bench):
    text = "A1,North,5\nA2,South,6\nid,clinic,doses\nK1,West,8\n"
    with pytest.raises(DeliveryError, match=r"t\.csv has data above its header, which is on row 3: row 1, 2;"):
        bench.run(DOSES, t=text)
    assert (
        "Title rows above the header were skipped: 2 in t.csv."
        in bench.run(DOSES, t=text, set={"title_rows": 2})["notes"]
    )
    titled = "Stock report\n\nDistrict:,North,2026\nNumber,Health centre,Doses given\n" + ROWS
    assert bench.run(DOSES, t=titled)["notes"] == ["Title rows above the header were skipped: 3 in t.csv."]


def test_cells_beyond_the_header_are_kept_in_the_raw_layer(bench):
    outcome = bench.run(source_of(Code("id"), Text("signs")), t="id,signs\n1,cough,0,1\n2,fever,1,0\n")
    assert bench.sql("SELECT signs, column_3, column_4 FROM s_raw.t") == [("cough", "0", "1"), ("fever", "1", "0")]
    assert (ledger(outcome)["t"][1], "2 columns without a header" in outcome["notes"][0]) == (2, True)


NEAR = "id,cause_other,cause/other,race___1,race____1\n1,snake bite,1,1,0\n"


def test_headers_that_differ_only_in_punctuation_are_distinct(bench):
    columns = [Boolean("chosen", header="cause/other"), Text("cause_other"), Integer("unknown", header="race____1")]
    bench.run(source_of(Code("id"), *columns, Integer("white", header="race___1")), t=NEAR)
    assert bench.sql("SELECT chosen, cause_other, unknown, white FROM s_clean.t") == [(True, "snake bite", 0, 1)]
    with pytest.raises(DeliveryError, match=r"two columns named 'race____1' \(columns 4 and 5\)"):
        bench.run(source_of(Code("id"), Integer("race_1")), t=NEAR)

    (bench.root / "near.csv").write_text(NEAR)
    bench.cli("init", "own", bench.root / "near.csv")
    bench.cli("run", "own", bench.root / "near.csv")
    assert bench.sql("FROM own_clean.near")[0][:5] == ("1", "snake bite", 1, 1, 0)


def test_one_column_feeds_two_only_where_both_name_its_header(bench):
    with pytest.raises(DeliveryError, match="has no column weight_kg"):
        bench.run(source_of(Text("weight_kg"), Number("kg", header="Weight (kg)")), t="Weight (kg)\n5\n")
    both = source_of(Text("weight_kg", header="Weight (kg)"), Number("kg", header="Weight (kg)"))
    bench.run(both, t="Weight (kg)\n5\n")
    assert bench.sql("SELECT weight_kg, kg FROM s_clean.t") == [("5", 5)]


def test_a_sheet_that_no_table_reads_is_reported_with_its_rows(bench):
    path = write_sheets(
        bench.root / "t.xlsx", a=[["id", "clinic", "doses"], [1, "x", 2]], members=[["age"], [1], [2], [3]]
    )
    assert "t.xlsx, sheet members (3 rows)" in bench.run(DOSES, path)["notes"][0]


DATES = {
    "43301": date(2018, 7, 20),
    "20/07/2018": date(2018, 7, 20),
    "3 févr. 2024": date(2024, 2, 3),
    "le 1er AOÛT 2023": date(2023, 8, 1),
    "mardi 5 mars 2024": date(2024, 3, 5),
    "12 de marzo de 2024": date(2024, 3, 12),
    "05-dez-2023": date(2023, 12, 5),
    "7 de março de 2024": date(2024, 3, 7),
    "9 Sept 2024": date(2024, 9, 9),
    "\u0661\u0665/\u0660\u0663/\u0662\u0660\u0662\u0664": date(2024, 3, 15),
}


def test_day_counts_other_languages_and_other_digits(bench):
    texts = [*DATES, "15/03/24", "1977", "2024-03-01 10:00+99:99", "3 jui 2024", "15/03/31"]
    rows = "n,day\n" + "".join(f"{n},{text}\n" for n, text in enumerate(texts))
    bench.run(DAYS, t=rows)
    assert bench.column("SELECT day FROM s_clean.t ORDER BY n") == list(DATES.values())
    found = messages(bench)
    assert sorted(found) == [2, 12, 13, 14, 15, 16]
    assert ("count of days" in found[2], "two_digit_years_from" in found[12]) == (True, True)
    bench.run(DAYS, t=rows, set={"two_digit_years_from": 1930})
    assert bench.column("SELECT day FROM s_clean.t WHERE n > 9 ORDER BY n") == [date(2024, 3, 15), date(1931, 3, 15)]
    bench.run(source_of(Timestamp("at")), t="at\n43301.75\n", set={"hold_if_shrunk_by": 1})
    assert bench.column('SELECT "at" FROM s_clean.t') == [datetime(2018, 7, 20, 18)]


RESULTS = (
    "n,result\n1,<10\n2,> 100\n3,≥90\n4,\u0661\u0662\u066b\u0665\n5,\uff11\uff12\n6,NaN\n7,.\n8,#REF!\n9,12 kg\n10,<b\n"
)


def test_a_bound_or_a_unit_is_read_only_where_the_column_declares_it(bench):
    bench.run(source_of(Integer("n"), Number("result")), t=RESULTS)
    assert bench.sql("SELECT n, result FROM s_clean.t") == [(4, 12.5), (5, 12), (6, None), (7, None)]
    causes = {2: "a bound", 3: "a bound", 4: "a bound", 9: "spreadsheet error", 10: "a unit"}
    assert all(cause in messages(bench)[row] for row, cause in causes.items())
    bench.run(source_of(Integer("n"), Number("result", comparator="sign", unit="kg")), t=RESULTS)
    assert bench.sql("SELECT sign, result FROM s_clean.t WHERE n IN (1, 2, 3, 4, 9)") == [
        ("<", 10), (">", 100), (">=", 90), (None, 12.5), (None, 12),
    ]  # fmt: skip
    assert sorted(messages(bench)) == [9, 11]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_point_in_a_whole_number_could_be_thousands(bench, suffix):
    path = write_workbook(bench.root / f"t{suffix}", [["id", "clinic", "doses"], ["a", "x", "1.000"]])
    with pytest.raises(DeliveryError, match=r"row 2, column doses: .* set decimal_mark"):
        bench.run(DOSES, path)
    bench.run(DOSES, path, set={"decimal_mark": ","})
    assert bench.column("SELECT doses FROM s_clean.t") == [1000]


def test_a_code_that_a_spreadsheet_has_spoilt_is_quarantined(bench):
    bench.run(source_of(Code("id")), t="id\n9.07811E13\n#REF!\n#N/A\nErr:502\n12E45\n#12\nE11.9\n")
    assert bench.column("SELECT id FROM s_clean.t") == ["12E45", "#12", "E11.9"]


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("t.pdf", b"%PDF-1.4\n\xe2\xe3\x81", "a PDF"),
        ("t.csv", b"\x89PNG\r\n", "an image"),
        ("t.xls", b"<html><table><tr><td>id", "XML or a web page"),
        ("t.json", b'[\n {"id": 1}\n]', "one JSON document"),
        ("t.mdb", b"\0\1\0\0Standard Jet DB", "a database"),
        ("t.docx", None, "a document other than a workbook"),
    ],
)
def test_a_format_that_is_not_read_is_called_that(bench, name, content, what):
    path = bench.root / "in" / name
    write_zip(path, {"word/document.xml": ""})
    if content:
        path.write_bytes(content)
    for delivery in (path, path.parent):
        with pytest.raises(DeliveryError, match=f"{name} is {what}.*a format that is not read"):
            bench.run(DOSES, delivery)


def test_an_accent_far_into_a_file_decides_its_encoding(bench):
    bench.run(DOSES, t=(ROWS + "1,North,5\n" * 300_000 + "9,Sjælland,1\n").encode("cp1252"))
    assert bench.column("SELECT clinic FROM s_clean.t WHERE id = '9'") == ["Sjælland"]


def test_sql_writes_utf8_in_any_locale(bench):
    in_latin_1 = "import sys; sys.stdout.reconfigure(encoding='latin-1')"
    for output, expected in (("csv", "x\næ≥\n"), ("json", '[{"x": "æ≥"}]\n')):
        assert bench.cli("sql", "SELECT 'æ≥' AS x", "--format", output, prelude=in_latin_1).stdout == expected
