"""The draft of `init`, run with no edit, harms no data."""

import csv
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.drafting import draft_source
from pipeline.errors import DeliveryError
from pipeline.sources import find_source
from pipeline_tests.kit import SHARED, Bench, ledger, needs_shared, write_files, write_workbook

pytestmark = pytest.mark.usefixtures("tables_only")
CASES = SHARED.parent / "cases" / "drafts"


def as_drafted(bench, path):
    """The source, once it has published the sample."""
    draft_source(bench.home.create(), "s", [path], {})
    source = find_source(bench.home, "s")
    assert bench.run(source, path)["status"] == "published"
    return source


def kept(bench, path, columns):
    (table,) = as_drafted(bench, path).tables
    return bench.sql(f"SELECT {columns} FROM s_clean.{table.name} ORDER BY _row")


@needs_shared
@pytest.mark.parametrize(
    "name",
    ["spelling_rewrites", "two_part_key", "icd9_as_number", "total_analytes", "total_procs_long", "footnote_marks"],
)
def test_every_row_is_published_as_it_was_written(bench, name):
    header, *rows = csv.reader((CASES / f"{name}.csv").read_text().splitlines())
    assert kept(bench, CASES / f"{name}.csv", ", ".join(f"{c}::VARCHAR" for c in header)) == list(map(tuple, rows))


@needs_shared
@pytest.mark.parametrize(
    ("file", "figures", "expected"),
    [
        ("not_available.csv", "count(*), count(rate), max(rate), max(other_rate)", (40, 34, 13.9, 23.8)),
        ("yyyymmdd.csv", "min(admitted), max(discharged)", (date(2018, 12, 30), date(2019, 1, 18))),
        ("wide_total.csv", "count(*), sum(COLUMNS('value|total'))", (9, 88)),
        ("year_slash_month.csv", "count(*), count(DISTINCT month), max(month)", (36, 12, date(2023, 12, 1))),
        ("notes_footer.txt", "count(*), max(deaths)", (12, 221)),
    ],
)
def test_the_figures_are_right(bench, file, figures, expected):
    (table,) = as_drafted(bench, CASES / file).tables
    assert bench.sql(f"SELECT {figures} FROM s_clean.{table.name}") == [expected]


@needs_shared
def test_a_footnote_mark_is_a_finding(bench):
    as_drafted(bench, CASES / "footnote_marks.csv")
    assert [row for row, rule, _ in bench.findings() if rule == "invalid_value"] == [2, 4, 6]
    assert all("footnote" in message for message in bench.column("SELECT message FROM audit.findings"))


@needs_shared
def test_single_quotes_are_named(bench):
    with pytest.raises(DeliveryError, match="in single quotes"):
        draft_source(bench.home, "s", [CASES / "single_quotes.csv"], {})


@pytest.mark.parametrize("separator", ["\t", ",", ";", "|"])
def test_a_first_row_of_numbers_is_not_taken_for_a_header(bench, separator):
    folder = write_files(bench.root / "d", t="1 23 0\n1 0 0\n2 0 5\n".replace(" ", separator))
    with pytest.raises(DeliveryError, match="has no header"):
        draft_source(bench.home, "s", [folder], {})


def test_only_a_word_for_no_value_is_blanked(bench):
    folder = write_files(
        bench.root / "d", t="a,b,load\n1.5,Suppressed,40\nUnreliable,2,Not detected\n2,3,Not detected\n"
    )
    assert kept(bench, folder, "a, b, load") == [(1.5, None, "40"), (None, 2, "Not detected"), (2, 3, "Not detected")]


def test_a_column_with_a_slip_is_there_as_written_and_as_read(bench):
    rows = "".join(f"{day}/01/2024,{day},2\n" for day in (13, 14, 15)) + "32/01/2024,5,few\n"
    source = as_drafted(bench, write_files(bench.root / "d", t=f"Seen on,2021,2022\n{rows}"))
    assert source.date_order == "dmy"
    assert bench.sql(
        "SELECT seen_on, seen_on_date, value, value_number FROM s_clean.t WHERE year = 2022 ORDER BY _row"
    )[2:] == [
        ("15/01/2024", date(2024, 1, 15), "2", 2),
        ("32/01/2024", None, "few", None),
    ]


def test_a_column_of_sums_is_left_out_whatever_its_label(bench):
    folder = write_files(bench.root / "d", t="area,beds,2021,2022,Jumlah\nHill,9,10,20,30\nLake,9,4,5,9\n")
    assert [c.name for c in as_drafted(bench, folder).tables[0].columns] == ["area", "beds", "year", "value"]


def test_more_notes_than_rows(bench):
    notes = '"---"\n"Dataset: deaths"\n"Help"\n"---"\n"Caveats:"\n"1. See the site for more"\n"information."\n'
    folder = write_files(bench.root / "d", t=f'"Notes"\t"Sex"\tDeaths\n\t"F"\t10\n\t"M"\t12\n"Total"\t\t22\n{notes}')
    assert kept(bench, folder, "sex, deaths") == [("F", 10), ("M", 12)]


def test_overlapping_integers_make_no_key_and_no_reference(bench):
    folder = write_files(
        bench.root / "d",
        visit_type="visit_type_id\n1\n2\n3\n",
        person="person_id,born\n1,1990\n2,1991\n3,1993\n",
        encounter="encounter_id,visit_id,person_id\n1,1,1\n2,2,1\n3,3,2\n",
        obs="obs_id,encounter_id\n1,1\n2,3\n3,9\n",
    )
    assert {t.name: [*t.key, *((r.to, r.action) for r in t.rules)] for t in as_drafted(bench, folder).tables} == {
        "visit_type": ["visit_type_id"],
        "person": ["person_id"],
        "encounter": ["encounter_id", ("person", "warn")],
        "obs": ["obs_id"],
    }


@pytest.mark.parametrize(
    ("first", "later", "table"),
    [
        ("2024-11-16", "2024-11-23", "s"),
        ("cases_20241116", "cases_20250104", "cases"),
        ("2014-08-12-v77", "2014-08-13-v78", "s"),
        ("Cases November 2024", "Cases May 2025", "cases"),
    ],
)
def test_the_draft_fits_the_file_of_another_date(bench, first, later, table):
    source = as_drafted(bench, write_files(bench.root / "a", **{first: "area,n\nHill,1\n"}))
    assert ledger(bench.run(source, batch="b2", **{later: "area,n\nHill,2\n"})) == {table: (1, 1, 0, 0)}


def test_what_is_offered_in_a_comment_works(bench):
    rows = "".join(f"Hill,2024-11-{day:02},{day}\n" for day in (2, 9, 16))
    folder = write_files(bench.root / "d", t=f"district,week_ending,cases\n{rows}")
    text = (path := draft_source(bench.home, "s", [folder], {}).path).read_text()
    assert 'mode="periods"' in text
    path.write_text(text.replace("# sender=", "sender=").replace('Source("s",', 'Source("s", mode="periods",'))
    bench.run(find_source(bench.home, "s"), folder)
    assert bench.sql("SELECT _sender, max(_period) FROM s_clean.t GROUP BY 1") == [("HILL", "2024SunW46")]


def test_a_column_without_a_header_is_kept(bench):
    folder = write_files(bench.root / "d", t=",cases,,deaths\nHill,10,,1\nLake,12,,0\n")
    assert kept(bench, folder, "COLUMNS('^[a-z]')") == [("Hill", 10, 1), ("Lake", 12, 0)]


def test_record_numbers_and_postcodes_are_identifying(bench):
    personal = ["record_number", "medical_record_no", "hospital_no", "postal_code", "post_code", "zipcode"]
    folder = write_files(bench.root / "d", t=f"{','.join(personal)},records\n" + "a1,b2,c3,d4,e5,f6,7\n")
    assert as_drafted(bench, folder).tables[0].identifying == set(personal)


def test_init_prints_what_would_be_kept_and_not_the_draft(bench):
    folder = write_files(bench.root / "d", t="area,cases\nHill,10\nLake,12\nBay,3,4\nFord,5\nTotal,27\n")
    said = bench.cli("init", "s", folder).stdout
    assert "t: 3 of 5 rows would be kept." in said and "Table(" not in said
    assert "1 quarantined by malformed_row (row 4)" in said and "1 excluded by not_a_record (row 6)" in said
    assert "would hold the batch" in said


KINDS = [
    st.integers(-5, 9).map(str),
    st.sampled_from(["345.10", "345.1", "250.00", "0.5", "7", "007", "+255700111222", "12345678901234567890", "5%"]),
    st.dates(date(1890, 1, 1), date(2070, 1, 1)).map(str),
    st.dates(date(1990, 1, 1), date(2030, 1, 1)).map(lambda day: f"{day:%Y%m%d}"),
    st.sampled_from(["2024-02-30", "9999-12-31", "2024-03", "2024-03-01", "3 Mar 24", "Ward 12"]),
    st.sampled_from(["Male ward", "Female ward", "Complicated", "Uncomplicated", "Total protein", "Trace"]),
    st.sampled_from(["yes", "no", "F", "T", "N"]),
]


@st.composite
def tables(draw):
    """Columns of mostly one kind, under names that suggest a key, a date or nothing."""
    size = draw(st.integers(2, 9))
    names = ["id", "t_id", "town_code", "date", "dx", "value", "district", "result"]
    columns = {}
    for name in draw(st.lists(st.sampled_from(names), min_size=2, max_size=5, unique=True)):
        cells = draw(st.lists(draw(st.sampled_from(KINDS)), min_size=size, max_size=size))
        if draw(st.booleans()):
            cells[draw(st.integers(0, size - 1))] = draw(st.one_of(st.just(""), *KINDS))
        columns[name] = cells
    # The reader sets aside a row of sums or a lone remark. With a label and a figure of its own, no row is either.
    return {"line": [f"L{at}" for at in range(size)], "size": [f"S{at}" for at in range(size)]} | columns


def means(value, text):
    if isinstance(value, bool):
        return text in (("yes", "T") if value else ("no", "F"))
    if isinstance(value, date):
        return text in (f"{value}", f"{value:%Y%m%d}") or (value.day == 1 and text == f"{value:%Y-%m}")
    return (value or "") == text if value is None or isinstance(value, str) else value == float(text.rstrip("%"))


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True)
@given(tables())
def test_the_draft_of_any_table_keeps_every_row_with_its_values(tmp_path_factory, columns):
    bench = Bench(tmp_path_factory.mktemp("drawn"))
    path = write_workbook(bench.root / "t.csv", [list(columns), *zip(*columns.values(), strict=True)])
    rows = kept(bench, path, ", ".join(columns))
    for texts, values in zip(columns.values(), zip(*rows, strict=True), strict=True):
        assert all(means(value, text) for value, text in zip(values, texts, strict=True)), (texts, values)
        assert len(set(values)) == len(set(texts)) or isinstance(next(filter(None, values), None), date)


def test_a_column_that_is_named_as_a_time_keeps_next_weeks_times(bench):
    (path := bench.root / "visits.csv").write_text(
        "visit,start_datetime\na,2026-01-02 00:00:00\nb,2026-01-03 00:00:00\n"
    )
    source = as_drafted(bench, path)
    bench.run(source, batch="b2", visits="visit,start_datetime\na,2026-01-02 14:30:00\nb,2026-01-03 00:00:00\n")
    assert bench.column("SELECT hour(start_datetime) FROM s_clean.visits ORDER BY _row") == [14, 0]
