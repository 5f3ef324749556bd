"""A file as people really save it gives the clean file's rows, or a message that names the cause."""

import csv
import gzip
import io
import re
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Code, Date, Source, Table, Text
from pipeline.engine.reading.formats import delimited
from pipeline.engine.reading.parts import Opener
from pipeline.errors import DeliveryError
from pipeline.model.declaration.feeds import File
from pipeline.model.settings.resolving import Settings
from pipeline_tests.kit import ledger, write_files

pytestmark = pytest.mark.usefixtures("tables_only")

PEOPLE = Table(
    "people",
    columns=[
        Code("id", header="Person ID"),
        Text("region", aliases=["area"]),
        Text("note"),
        Text("zip", optional=True),
    ],
)
SOURCE = Source("s", tables=[PEOPLE], hold_above=1)
CLEAN = "Person ID,region,note,zip\n007,Sjælland,Na,02155\n008,Århus,Null,\n"
ROWS = [("007", "Sjælland", "Na", "02155"), ("008", "Århus", "Null", None)]
KEPT = "SELECT id, region, note, zip FROM s_clean.people ORDER BY _row"


def open_file(path, table, settings):
    (part,) = Opener(table, settings).parts([File.at(path)])
    return part.reader, part.header


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.rstrip().encode(),
        unicodedata.normalize("NFD", CLEAN).encode(),
        CLEAN.replace("Na,", "Na\0\0,").encode(),
        *(CLEAN.replace(",", separator).encode() for separator in ";\t|"),
        *(CLEAN.replace("\n", end).encode() for end in ("\r\n", "\r")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        CLEAN.replace("Person ID,region", " PERSON_id , Area ").encode(),
        CLEAN.replace("\n", ",,\n").encode(),
        CLEAN.replace("zip\n", "zip,\n").encode(),
        (CLEAN + "\n,,,\n  \n").encode(),
        CLEAN.replace("007,Sjælland", '"007","\u00a0Sjælland "').encode(),
        "zip,note,region,Person ID\n02155,Na,Sjælland,007\n,Null,Århus,008\n".encode(),
    ],
)
def test_same_rows_as_the_clean_file(bench, content):
    assert ledger(bench.run(SOURCE, people=content)) == {"people": (2, 2, 0, 0)}
    assert bench.sql(KEPT) == ROWS


def test_gzip_and_parquet(bench):
    (bench.root / "PEOPLE.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    bench.run(SOURCE, bench.root / "PEOPLE.csv.gz")
    assert bench.sql(KEPT) == ROWS
    pq.write_table(pa.table({"id": [1234567890123456.0], "region": ["x"], "note": [""]}), bench.root / "p.parquet")
    bench.run(SOURCE, bench.root / "p.parquet")
    assert bench.sql(KEPT) == [("1234567890123456", "x", None, None)]


def test_row_numbers_are_a_spreadsheets(bench):
    bench.run(SOURCE, people='People, July\n\nid,region,note\n1,a,"two\nlines"\n\n2,b,c\n')
    assert bench.sql("SELECT _row, note FROM s_clean.people ORDER BY 1") == [(4, "two\nlines"), (6, "c")]


@pytest.mark.parametrize("line", ["2,b", "2,b,c3,d,e,f", '2,"b,c,d', '2,b,c,"d', "2,b,c,d,"])
@pytest.mark.parametrize("after", ["", '3,"x, y",z,w\n4,x,z,w\n', '3,x,z,w\n4,x,z,6"\n'])
def test_a_malformed_line_costs_that_line_alone(bench, line, after):
    outcome = bench.run(SOURCE, people=f"id,region,note,zip\n1,a,b,c\n{line}\n{after}")
    good = ["1", "3", "4"] if after else ["1"]
    assert ledger(outcome) == {"people": (len(good) + 1, len(good), 1, 0)}
    assert bench.column("SELECT id FROM s_clean.people ORDER BY 1") == good
    assert bench.sql("SELECT _row, _rule, _line FROM s_quarantine.people") == [(3, "malformed_row", line)]


def test_an_unknown_column_stays_in_the_raw_layer_and_is_reported(bench):
    outcome = bench.run(SOURCE, people='id,region,note,"Ward ""A"" [x]",_row\n1,a,b,it\'s,9\n')
    assert bench.sql('SELECT ward_a_x, "row", _row FROM s_raw.people') == [("it's", "9", 2)]
    assert 'Ward "A" [x], _row' in outcome["notes"][0]


def test_a_header_alone_is_an_empty_table(bench):
    outcome = bench.run(SOURCE, people="id,region,note")
    assert (outcome["status"], bench.sql(KEPT)) == ("published", [])


def test_odd_characters_in_paths_are_not_globs_or_sql(bench):
    bench.home = type(bench.home)(bench.root / "it's [a] *=é")
    bench.run(SOURCE, write_files(bench.root / "d[1]", people=CLEAN), batch="O'Neil [2] note=x")
    assert bench.sql(KEPT) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,regoin,note\n", "no column region in its header on row 1 (the nearest header is 'regoin')"),
        ("1,Jane Doe,x\n", "has no header"),
        ("", "is empty"),
        ("id,region,note,Note\n", "two columns named 'Note' (columns 3 and 4)"),
        ("id,region,note\n1,2," + "x" * 2**21 + "\n", "a line longer than 1,048,576 bytes"),
    ],
    ids=range(5),
)
def test_refusals_name_the_file_and_the_cause(bench, content, message):
    with pytest.raises(DeliveryError, match=f"people.csv.*{re.escape(message)}") as refusal:
        bench.run(SOURCE, people=content)
    assert "Jane" not in str(refusal.value)


def test_a_setting_names_another_header(bench):
    bench.run(SOURCE, people="nr,region,note\n1,a,b\n", set={"tables.people.aliases.id": "Nr"})
    assert bench.sql(KEPT) == [("1", "a", "b", None)]


@settings(max_examples=150)
@given(
    st.lists(st.lists(st.text('ab"æ \n;', max_size=4), min_size=2, max_size=2), max_size=8),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(20, 60),
)
def test_whatever_the_csv_module_writes_is_read_back_across_block_ends(tmp_path_factory, rows, end, block):
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, lineterminator=end).writerows([["id", "region", "note"], *rows])
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block)
        file, header = open_file(path, PEOPLE, Settings())
        columns = [[field.to_pylist() for field in chunk.fields] for chunk in file.chunks(header)]
    assert [[cell or "" for cell in row] for chunk in columns for row in zip(*chunk, strict=True)] == rows


@settings(max_examples=200)
@given(
    st.text(st.characters(min_codepoint=0xA1, exclude_categories=["Cs"]) | st.sampled_from("\u2212µé°1a"), min_size=1)
)
def test_utf8_is_never_taken_for_windows_1252(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "utf8.csv"
    path.write_text(f"id,region,note\n1,{text},\u221270.5\n", "utf-8")
    file, header = open_file(path, PEOPLE, Settings())
    assert [field[0].as_py() for field in next(file.chunks(header)).fields] == ["1", text, "\u221270.5"]


def test_a_column_that_contradicts_the_declared_date_order_is_refused(bench):
    source = Source("s", date_order="dmy", tables=[Table("t", columns=[Date("day")])])
    with pytest.raises(DeliveryError, match=r"row 2, column day: date_order is dmy, but 5 dates .* can only be mdy"):
        bench.run(source, t="day\n01/02/2020\n" + "".join(f"01/{day}/2020\n" for day in range(20, 25)))
