"""Ministries' and surveys' own files. The right results are those of `inputs.md`, beside the case files."""

import struct
from datetime import date, datetime

import openpyxl
import pytest
import xlwt

from pipeline import Code, Date, Integer, Number, Source, Table, Text, Timestamp
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.drafting import draft_source
from pipeline.errors import DeclarationError, DeliveryError, UsageError
from pipeline.model.facts.places import RowName
from pipeline.sources import find_source
from pipeline_tests.engine.reading.test_field_forms import DOSES, ROWS, messages, source_of
from pipeline_tests.kit import SHARED, ledger, needs_shared, write_files, write_workbook

pytestmark = [pytest.mark.usefixtures("tables_only"), needs_shared]
CASES = SHARED.parent / "cases"


def drafted(bench, path, dictionary=None):
    draft_source(bench.home.create(), "s", [CASES / path], {}, dictionary and CASES / dictionary)
    return find_source(bench.home, "s")


def as_drafted(bench, path, dictionary=None):
    """Drafts a source from the file and runs it. Returns the columns and rows of the first table."""
    source = drafted(bench, path, dictionary)
    bench.run(source, CASES / path, set={"hold_above": 1})
    names = [column.name for column in source.tables[0].file_columns]
    listed = ", ".join(f'"{name}"' for name in names)
    return names, bench.sql(f"SELECT {listed} FROM s_clean.{source.tables[0].name} ORDER BY _row")


def says(bench, causes):
    found = messages(bench)
    assert {row: cause if cause in found.get(row, "") else found.get(row) for row, cause in causes.items()} == causes


def test_a_missing_header_is_not_filled_from_its_twin(bench):
    names, rows = as_drafted(bench, "headers/monthly/jan")
    assert (names[1:], rows[0]) == (
        ["positive", "percent_positive", "cases_under_5", "cases_from_5"],
        ("Hill", 30, 12.5, 1, 90),
    )
    with pytest.raises(DeliveryError, match=r"report\.csv has no column % positive"):
        bench.run(find_source(bench.home, "s"), CASES / "headers/monthly/feb", batch="feb")


@pytest.mark.parametrize(
    ("column", "header"),
    [
        (Integer("hiv", header="HIV+"), "HIV-"),
        (Integer("hiv", header="HIV+"), "HIV"),
        (Integer("hiv"), "HIV (-)"),
        (Integer("positive"), "% positive"),
        (Integer("n", header="Cases <5"), "Cases <=5"),
        (Integer("n", header="Age 1-4"), "Age 14"),
        (Integer("n", header="माता"), "मृत"),
    ],
)
def test_a_sign_or_a_vowel_is_part_of_a_header(bench, column, header):
    with pytest.raises(DeliveryError, match="has no column"):
        bench.run(source_of(Text("facility"), column), t=f"Facility,{header}\nHill,1\n")


def test_a_sign_may_be_spelt_in_another_way(bench):
    columns = [Integer("a", header="Cases ≥5"), Integer("b", header="HIV-"), Integer("c", header="Age 1-4")]
    bench.run(source_of(*columns, Integer("follow_up")), t="cases >= 5,hiv \u2212,AGE 1 \u2013 4,Follow-up\n1,2,3,4\n")
    assert bench.sql("SELECT a, b, c, follow_up FROM s_clean.t") == [(1, 2, 3, 4)]


def test_two_senders_space_a_sign_differently(bench):
    assert sorted(as_drafted(bench, "headers/two_senders")[1]) == [
        ("Hill", 1, 90), ("Hill", 2, 91), ("Lake", 3, 80), ("Lake", 4, 81),
    ]  # fmt: skip


@pytest.mark.parametrize("file", ["headers/thai_head.csv", "headers/hindi_head.csv"])
def test_thai_and_hindi_headers_keep_their_vowels(bench, file):
    header, *lines = (CASES / file).read_text().splitlines()
    names, rows = as_drafted(bench, file)
    assert (names, [",".join(map(str, row)) for row in rows]) == (header.split(","), lines)


GROUPS = "Monthly report\nFacility,Tested,,Positive,\n,Male,Female,Male,Female\nHill,30,40,0,1\nLake,31,41,1,2\n"


def test_a_header_of_two_rows(bench):
    names, rows = as_drafted(bench, "headers/two_groups.xlsx")
    assert names == ["facility", "tested_male", "tested_female", "positive_male", "positive_female"]
    assert (len(rows), rows[0]) == (12, ("Clinic A", 30, 40, 0, 1))
    bench.run(find_source(bench.home, "s"), two_groups=GROUPS, batch="b2", set={"hold_if_shrunk_by": 1})
    assert bench.sql("SELECT _row, positive_female FROM s_clean.two_groups") == [(4, 1), (5, 2)]


def test_columns_by_sex_become_rows_and_a_total_does_not(bench):
    columns = [Text("facility"), Text("sex", values=["Male", "Female"]), Integer("tested"), Integer("positive")]
    wide = {"tested": "Tested {sex}", "positive": "Positive {sex}"}
    source = Source("s", tables=[Table("t", columns=columns, wide=wide, key=["facility", "sex"])], hold_above=1)
    text = "Facility,Tested,,,,Positive,\n,Male,Female,Total,Other,Male,Female\nHill,30,40,71,1,0,1\n"
    outcome = bench.run(source, t=text + "Bay,,,,,,\nLake,3,,3,,1,\nTotal,33,40,74,1,1,1\n")
    assert sorted(bench.sql("SELECT _row, facility, sex, tested, positive FROM s_clean.t")) == [
        (3, "Hill", "Female", 40, 1), (3, "Hill", "Male", 30, 0), (5, "Lake", "Male", 3, 1),
    ]  # fmt: skip
    assert (ledger(outcome)["t"], "Tested Total" in outcome["notes"][0]) == ((8, 3, 1, 4), True)
    assert bench.column("SELECT sex FROM s_quarantine.t") == ["Other"]
    bench.run(source, t="facility,sex,tested,positive\nHill,Male,1,0\n", set={"hold_if_shrunk_by": 1})
    assert bench.sql("SELECT facility, sex, tested, positive FROM s_clean.t") == [("Hill", "Male", 1, 0)]
    with pytest.raises(DeliveryError, match=r"has no column like Positive \{sex\}"):
        bench.run(source, t="Facility,Tested Male\nHill,1\n")
    with pytest.raises(DeclarationError, match="wide names the column 'sx'; did you mean 'sex'"):
        Table("t", columns=columns, wide={"tested": "Tested {sx}"})


def test_years_as_headers_and_a_correction_to_one_cell(bench):
    source = Source(
        "s",
        tables=[Table("t", columns=[Text("district"), Integer("year"), Integer("cases")], wide={"cases": "{year}"})],
        hold_above=1,
    )
    assert ledger(bench.run(source, CASES / "headers/years_wide.csv")) == {"t": (16, 15, 1, 0)}
    assert bench.sql("SELECT _row, year, cases FROM s_quarantine.t") == [(3, "2019", "<5")]
    bench.declare(
        """
        columns = [Text("district"), Integer("year"), Integer("cases")]
        source = Source("s", tables=[Table("t", columns=columns, wide={"cases": "{year}"})], hold_above=1)
    """,
        "s",
    )
    with pytest.raises(UsageError, match="has a row for each column"):
        release_row(bench.home, "s", "b1", "t", RowName(3), {"cases": "4"}, Signature())
    release_row(bench.home, "s", "b1", "t", RowName(3, column="b"), {"cases": "4"}, Signature())
    assert bench.sql("SELECT year, cases FROM s_clean.t WHERE district = 'South' ORDER BY 1") == [
        (2019, 4), (2020, 7), (2021, None), (2022, 12),
    ]  # fmt: skip


def test_init_turns_years_and_months_into_rows(bench):
    names, rows = as_drafted(bench, "headers/months_cells.xlsx")
    assert (names, len(rows)) == (["district", "facility", "month", "value"], 72)
    assert ("North", "Clinic B", date(2024, 3, 1), 12) in rows
    typed = "District,Facility,Jul 2024,août 2024,2024-09\nNorth,Clinic A,1,2,3\n"
    bench.run(find_source(bench.home, "s"), months_cells=typed, batch="b2", set={"mode": "append"})
    assert bench.sql("SELECT month(month), value FROM s_clean.months_cells WHERE month > '2024-06-01' ORDER BY 1") == [
        (7, 1), (8, 2), (9, 3),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("file", "rows"), [("hxl.csv", 3), ("sqlcmd.csv", 3), ("footnotes.xlsx", 12), ("years_wide.csv", 16)]
)
def test_tags_dashes_and_footnotes_are_no_records(bench, file, rows):
    as_drafted(bench, f"headers/{file}")
    assert bench.sql("SELECT kept + quarantined FROM audit.ledger") == [(rows,)]


def test_a_row_of_units_or_of_labels_belongs_to_the_header(bench):
    source = source_of(Text("id"), Text("weight"), Text("height"))
    assert ledger(bench.run(source, t="id,weight,height\n,kg,cm\nP1,60,170\nP2,70,180\n")) == {"t": (3, 2, 0, 1)}
    assert ledger(bench.run(source, t="id,weight,height\nP0,none,lost\nP1,60,170\nP2,70,180\n")) == {"t": (3, 3, 0, 0)}


@pytest.mark.parametrize(
    ("last", "fates"),
    [
        (",,7", (2, 1, 0)),
        ("Total,9,9", (3, 0, 0)),
        ("Total hip,,9", (3, 0, 0)),
        ("Total hip,1,2", (3, 0, 0)),
        ("Total hip,1,7", (3, 0, 0)),
        ("Total doses,,7", (2, 0, 1)),
    ],
)
def test_only_sums_make_a_total(bench, last, fates):
    source = source_of(Text("district"), Text("clinic"), Integer("doses"))
    assert ledger(bench.run(source, t=f"district,clinic,doses\nA,x,3\nB,y,4\n{last}\n")) == {"t": (3, *fates)}


@pytest.mark.parametrize(("last", "held"), [("Jumlah,2026,28,0.5,58", 1), ("Sabah,2026,28,0.5,57", 0)])
def test_a_last_row_of_exact_sums_may_be_a_total_whatever_its_label(bench, last, held):
    source = source_of(Text("area"), Integer("year"), Integer("cases"), Number("rate"), Integer("tests"))
    text = f"area,year,cases,rate,tests\nA,2026,10,0.5,20\nB,2026,11,0.4,24\nC,2026,7,0.5,14\n{last}\n"
    assert ledger(bench.run(source, t=text)) == {"t": (4, 4 - held, held, 0)}


def test_a_row_of_years_above_a_row_of_months_gives_months(bench):
    table = Table("t", columns=[Text("area"), Date("month"), Integer("cases")], wide={"cases": "{month}"})
    bench.run(Source("s", tables=[table]), t="area,2020,,2021\n,Nov,Dec,Jan\nHill,1,2,3\nLake,4,5,6\n")
    months = bench.column("SELECT month FROM s_clean.t WHERE area = 'Hill' ORDER BY cases")
    assert months == [date(2020, 11, 1), date(2020, 12, 1), date(2021, 1, 1)]


DAY = source_of(Code("id"), Date("day"))


def test_placeholders_and_far_years_are_findings_with_their_cause(bench):
    bench.run(DAY, CASES / "values/sentinel.csv")
    assert bench.sql("SELECT id, day FROM s_clean.t") == [("P1", date(2021, 3, 15)), ("P9", date(2021, 3, 15))]
    says(bench, dict.fromkeys(range(3, 10), "placeholder") | {11: "a week", 12: "a month", 13: "years="})
    for texts in (["1753-01-01", "2150-01-31"], ["17530101", "21500131"]):
        rows = "id,day\n" + "".join(f"P,{text}\n" for text in texts)
        assert ledger(bench.run(DAY, t=rows, set={"hold_if_shrunk_by": 1})) == {"t": (2, 0, 2, 0)}
        bench.run(source_of(Code("id"), Date("day", years=(1800, 2200))), t=rows)
        assert bench.column("SELECT day FROM s_clean.t") == [date(2150, 1, 31)]


def test_other_calendars(bench):
    """1 Meskerem 2016 was 12 September 2023, and 1 Shrawan 2081 was 16 July 2024."""

    def read(path, calendar):
        bench.run(DAY, path, set={"calendar": calendar, "hold_if_shrunk_by": 1})
        return [str(day) for day in bench.column("SELECT day FROM s_clean.t ORDER BY id")]

    assert read(CASES / "values/thai.csv", "gregorian") == ["2020-09-07", "2020-09-15"]
    says(bench, dict.fromkeys((4, 5, 6), "Thai calendar"))
    assert read(CASES / "values/thai.csv", "thai")[2:] == ["2020-09-18", "2020-09-19", "2020-02-29"]
    assert read(CASES / "values/nepali.csv", "gregorian") == []
    says(bench, dict.fromkeys(range(2, 6), "Nepali"))
    assert read(CASES / "values/nepali.csv", "nepali")[0] == "2024-07-30"
    ethiopian = write_files(bench.root / "e", t="id,day\n1,01/01/2016\n2,06/13/2015\n3,30/12/2015\n4,06/13/2016\n")
    bench.settings('date_order = "dmy"')
    assert read(ethiopian, "ethiopian") == ["2023-09-12", "2023-09-11", "2023-09-05"]


def test_a_day_count_in_a_workbook_that_counts_from_1904(bench):
    bench.run(DAY, CASES / "values/mac1904.xlsx")
    assert bench.column("SELECT day FROM s_clean.t") == [date(2021, 3, 15)] * 2


def test_local_midnight_is_drafted_as_a_date(bench):
    assert as_drafted(bench, "values/midnight.csv")[1][0] == ("1", date(2020, 2, 1))


def test_zones_and_time_slots(bench):
    bench.run(source_of(Code("id"), Timestamp("at_time")), CASES / "values/zones.csv")
    kept = {
        id: f"{at:%d %H:%M} {day.day}" for id, at, day in bench.sql("SELECT id, at_time, at_time_day FROM s_clean.t")
    }
    assert kept == dict.fromkeys(["P4", "P6", "P7", "P8"], "15 23:30 15") | {
        "P3": "14 21:30 15", "P5": "15 20:30 15", "P9": "15 20:30 15",
    }  # fmt: skip
    says(bench, {2: "time zone", 3: "time zone", 11: "span of time", 12: "span of time"})
    bench.run(source_of(Code("id"), Date("at_time")), CASES / "values/zones.csv")
    assert bench.column("SELECT at_time FROM s_clean.t") == [date(2021, 3, 15)] * 11
    bench.run(source_of(Timestamp("t")), t="t\nMon Mar 15 23:30:00 UTC 2021\n", set={"hold_if_shrunk_by": 1})
    assert bench.column("SELECT t FROM s_clean.t") == [datetime(2021, 3, 15, 23, 30)]


def test_what_databases_write_for_null_and_for_a_quote(bench):
    columns = [Text("id", required=True), Text("village"), Text("note", optional=True), Number("weight", optional=True)]
    source = Source("s", tables=[Table("t", columns=columns, key=["id"])], hold_above=1)
    bench.run(source, CASES / "values/mysql.csv")
    assert bench.sql("SELECT id, village, note, weight FROM s_clean.t") == [
        ("P1", "Hill", 'says "no", twice', 51), ("P2", None, "fine", 52), ("P3", "Lake", '5" scar', 53),
        ("P5", "Bay", "ok", None),
    ]  # fmt: skip
    says(bench, {5: "id is empty"})
    bench.run(source, CASES / "headers/sqlcmd.csv", set={"hold_if_shrunk_by": 1})
    says(bench, {5: "id is empty"})
    bench.run(source, t='id,village,note\nP1,"C:\\",x\n', set={"hold_if_shrunk_by": 1})
    assert bench.column("SELECT village FROM s_clean.t") == ["C:\\"]


def test_guards_and_no_break_spaces_are_no_part_of_a_value(bench):
    assert [id for id, _ in as_drafted(bench, "values/guarded.csv")[1]] == ["00123", "00124", "00125", "00126"]
    bench.run(find_source(bench.home, "s"), guarded="id,village\n1,Hill\u00a0Top\n2,'t Zand\n", batch="b2")
    assert bench.column("SELECT village FROM s_clean.guarded") == ["Hill Top", "'t Zand"]


def test_bands_that_became_dates(bench):
    source = source_of(Text("age_band"), Integer("cases"))
    for path in (
        CASES / "values/bands.xlsx",
        write_files(bench.root / "c", t="age_band,cases\n<1,3\n1-Apr,4\n5-Sep,7\nOct-14,9\n15-19,1\n20-24,1\n"),
    ):
        bench.run(source, path)
        assert bench.column("SELECT age_band FROM s_clean.t") == ["<1", "15-19", "20-24"]
        says(bench, dict.fromkeys((3, 4, 5), "made a date"))
    dates = [["age_band", "cases"], [date(2024, 4, 1), 1], ["15/04/2024", 2], ["not known", 3]]
    assert ledger(bench.run(source, write_workbook(bench.root / "t.xlsx", dates))) == {"t": (3, 3, 0, 0)}


def test_a_merged_label_is_filled_down_and_a_merged_number_is_a_finding(bench):
    assert as_drafted(bench, "values/down.xlsx")[1] == [("H2", "D", 100)]
    assert bench.column("SELECT household FROM s_quarantine.down") == ["H1"] * 3
    says(bench, dict.fromkeys((2, 3, 4), "merged cells"))


def test_a_number_merged_across(bench):
    assert [row[0] for row in as_drafted(bench, "values/across.xlsx")[1]] == ["F1", "F3"]


def _old_workbook(path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("s")
    for at, row in enumerate([["id", "amount"], ["P1", 100], ["P2", 200], ["P3", 300], ["P4", 400]]):
        for column, cell in enumerate(row):
            sheet.write(at, column, cell, xlwt.easyxf("font: struck_out on" if at == 3 else ""))
    sheet.row(2).hidden = True
    book.save(str(path))


def _open_document(path):
    from odf import opendocument, style, table, text

    book, sheet, struck = (
        opendocument.OpenDocumentSpreadsheet(),
        table.Table(name="s"),
        style.Style(name="x", family="table-cell"),
    )
    struck.addElement(style.TextProperties(textlinethroughstyle="solid"))
    book.automaticstyles.addElement(struck)
    for at, cells in enumerate([["id", "amount"], ["P1", 100], ["P2", 200], ["P3", 300], ["P4", 400]]):
        sheet.addElement(row := table.TableRow(visibility="collapse" if at == 2 else "visible"))
        for cell in cells:
            row.addElement(made := table.TableCell(valuetype="string", **{"stylename": struck} if at == 3 else {}))
            made.addElement(text.P(text=cell))
    book.spreadsheet.addElement(sheet)
    book.save(str(path))


@pytest.mark.parametrize(("suffix", "write"), [("xlsx", None), ("xls", _old_workbook), ("ods", _open_document)])
def test_hidden_and_struck_rows(bench, suffix, write):
    path = bench.root / f"t.{suffix}" if write else CASES / "values/hidden.xlsx"
    if write:
        write(path)
    bench.run(source_of(Code("id"), Integer("amount")), path)
    assert bench.findings() == [(3, "not_a_record", "warn"), (4, "not_a_record", "quarantine")]
    says(bench, {3: "hidden", 4: "struck through"})


def test_a_percentage_is_read_the_same_from_a_cell_and_from_text(bench):
    book = openpyxl.Workbook()
    for row in (["id", "a1c"], ["a", 0.075]):
        book.active.append(row)
    book.active["B2"].number_format = "0.0%"
    book.save(path := bench.root / "t.xlsx")
    assert as_drafted(bench, path)[1] == [("a", 7.5)]
    for each in (path, write_files(bench.root / "c", t="id,a1c\na,7.5%\n")):
        bench.run(source_of(Code("id"), Number("a1c")), each, set={"hold_if_shrunk_by": 1})
        says(bench, {2: "a unit"})


def test_an_equals_sign_is_no_bound(bench):
    bench.run(source_of(Code("id"), Number("mic", comparator="sign")), CASES / "values/mic.csv")
    assert bench.sql("SELECT sign, mic FROM s_clean.t") == [
        ("<=", 0.25),
        ("<=", 0.06),
        (None, 8),
        (">", 16),
        (None, 0.125),
    ]


def test_labelled_codes_in_a_numeric_stata_column(bench):
    assert [minutes for _, minutes, _ in as_drafted(bench, "values/survey.dta")[1]][-3:] == [40, None, None]
    bench.run(source_of(Code("hhid"), Integer("minutes")), CASES / "values/survey.dta", set={"hold_if_shrunk_by": 1})
    says(bench, {11: "a code with a label", 12: "a code with a label"})


def test_a_file_has_one_decimal_mark(bench):
    source = source_of(Integer("births"), Number("people"))
    bench.run(source, t='births,people\n"325,003","1,040,888"\n')
    assert bench.sql("SELECT births, people FROM s_clean.t") == [(325003, 1040888)]
    bench.run(source, write_workbook(bench.root / "t.xlsx", [["births", "people"], ["325,003", "1,040,888"]]))
    assert bench.sql("SELECT births, people FROM s_clean.t") == [(325003, 1040888)]
    bench.run(source_of(Number("a"), Number("b")), t="a\tb\n1.250\t2,5\n")
    assert bench.sql("SELECT a, b FROM s_clean.t") == [(1250, 2.5)]


PLACES = source_of(Code("id"), Text("place", aliases=["village"]))


@pytest.mark.parametrize(
    ("file", "encoding", "first"),
    [
        ("cp1251.csv", "Windows-1251", "Москва"),
        ("cp1256.csv", "Windows-1256", "بغداد"),
        ("gbk.csv", "gb18030", "武汉"),
    ],
)
def test_a_code_page_is_read_and_named(bench, file, encoding, first):
    (note,) = bench.run(PLACES, CASES / "encodings" / file)["notes"]
    assert (bench.column("SELECT place FROM s_clean.t")[0], f"read as {encoding}." in note) == (first, True)


def test_a_few_words_of_another_alphabet_are_read_rightly_or_are_a_finding(bench):
    bench.run(PLACES, t=("id,place\n" + "1,North\n" * 3000 + "2,Москва\n").encode("cp1251"))
    is_right = bench.column("SELECT place FROM s_clean.t WHERE id = '2'") == ["Москва"]
    assert bench.findings() == ([] if is_right else [(3002, "garbled_text", "warn")])


def test_a_code_page_that_is_not_detected_is_read_with_the_setting(bench):
    assert "the setting encoding" in bench.run(PLACES, CASES / "encodings/cp850.csv")["notes"][0]
    bench.run(PLACES, CASES / "encodings/cp850.csv", set={"encoding": "cp850"})
    assert bench.column("SELECT place FROM s_clean.t")[0] == "São Paulo"


@pytest.mark.parametrize("file", ["appended.csv", "bom_then_latin1.csv"])
def test_utf8_with_one_line_of_another_encoding(bench, file):
    bench.run(PLACES, CASES / "encodings" / file)
    assert bench.findings()[:2] == [(row, "garbled_text", "warn") for row in (2, 3)]
    bench.run(PLACES, CASES / "encodings" / file, set={"encoding": "utf-8"})
    assert bench.column("SELECT place FROM s_clean.t")[0] == "Forlì"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("เชียงใหม่", "cp874"),
        ("Αθήνα Θεσσαλονίκη Πάτρα", "cp1253"),
        ("東京都の病院に入院しました", "cp932"),
        ("Białystok Łódź Częstochowa Wałbrzych", "cp1250"),
        ("Şanlıurfa Muğla Diyarbakır Eskişehir", "cp1254"),  # noqa: RUF001
        ("서울", "cp949"),
    ],
)
def test_other_code_pages_too(bench, text, encoding):
    bench.run(PLACES, t=f"id,place\n1,{text}\n".encode(encoding))
    assert bench.column("SELECT place FROM s_clean.t") == [text]


@pytest.mark.parametrize(("text", "encoding"), [("Białystok", "cp1250"), ("Caymanøerne", "cp1252")])
def test_one_word_that_two_code_pages_read_differently_is_refused(bench, text, encoding):
    with pytest.raises(DeliveryError, match="too few letters to tell cp1250 from cp1252"):
        bench.run(PLACES, t=f"id,place\n1,{text}\n".encode(encoding))


@pytest.mark.parametrize(
    "place",
    [
        "Conceição",
        "SÃO JOÃO",
        "créée",
        "Hämeenkyrö",
        "l\u2019Hôpital",
        "«Côte» n°2",
        "10³/µL",
        "5 µg/m³ ±2",
        "Ibáñez",
        "ÉCOLE",
        "Größe",
        "£5 · ½",
        "Peñón",
    ],
)
def test_western_text_is_read_as_windows_1252(bench, place):
    bench.run(PLACES, t=f"id,place\n1,{place}\n".encode("cp1252"))
    assert (bench.column("SELECT place FROM s_clean.t"), bench.findings()) == ([place], [])


def test_utf16_without_a_mark_and_text_that_arrives_garbled(bench):
    bench.run(PLACES, CASES / "encodings/utf16_no_bom.txt")
    assert bench.column("SELECT place FROM s_clean.t") == ["Hill", "Lake"]
    twice = [text.encode().decode("cp1252") for text in ("Forlì", "Київ")]
    bench.run(PLACES, t=f"id,place\n1,{twice[0]}\n2,{twice[1]}\n3,SÃO JOÃO\n4,Cant\ufffd\n")
    assert bench.findings() == [(row, "garbled_text", "warn") for row in (2, 3, 5)]


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("t.dbf", struct.pack("<4BIHH20x", 3, 124, 1, 31, 2, 97, 21) + b"ID".ljust(11, b"\0") + b"C", "dBase"),
        ("t.txt", b"id   clinic   doses\n1    North        5\n2    South       17\n", "fixed width"),
        ("t.xls", b"<div><table><tr><td>id", "web page"),
        ("t.xls", "<html><table>".encode("utf-16"), "web page"),
        ("t.csv", ROWS.partition("\n")[2].encode() + b"3,East,1\n", "no header"),
    ],
)
def test_a_refusal_names_the_format(bench, name, content, what):
    (path := bench.root / name).write_bytes(content)
    for refused in (lambda: bench.run(DOSES, path), lambda: drafted(bench, path)):
        with pytest.raises(DeliveryError, match=f"{name} .*{what}"):
            refused()


def test_a_redcap_export(bench):
    names, rows = as_drafted(bench, "redcap/export.csv", "redcap/dictionary.csv")
    assert (len(rows), bench.findings()) == (40, [])
    cell = {(row[0], name): value for row in rows for name, value in zip(names, row, strict=True)}
    blank = [("1", "sex"), ("2", "smoker"), ("3", "weight"), ("4", "seen_on"), ("5", "visit_timestamp"), ("7", "cd4")]
    assert [cell[each] for each in blank] == [None] * 6
    assert (cell["1", "dose"], cell["6", "status"]) == (2.25, "Not applicable")
    late = (CASES / "redcap/export.csv").read_text().replace("09:30", "17:05", 1).replace("09:30", "8:00", 1)
    bench.run(find_source(bench.home, "s"), export=late)
    assert bench.findings() == [(2, "constraint_arrived", "warn")]


def test_an_odk_central_export(bench):
    as_drafted(bench, "odk/export", "odk/form.xlsx")
    assert bench.sql("SELECT table_name, row_number, rule, action FROM audit.findings ORDER BY 1") == [
        ("hh", 4, "rejected", "exclude"), ("hh_child", 4, "rejected", "exclude"),
    ]  # fmt: skip
    assert bench.sql("SELECT symptoms_cough, symptoms_fever FROM s_clean.hh WHERE _row IN (2, 5) ORDER BY _row") == [
        (True, False), (None, None),
    ]  # fmt: skip
