import csv
import json
from datetime import datetime

import dagster as dg
import openpyxl
import pyarrow.parquet as pq
import pytest

from pipeline import Date, Integer, Source, Table, Text
from pipeline.errors import UsageError
from pipeline.model.settings.resolving import resolve
from pipeline.model.settings.sinks import SinkSettings
from pipeline.orchestration.definitions import definitions_for
from pipeline.sinks import batch_to_feed_sinks, export
from pipeline.sources.tb import source as tb
from pipeline_tests.kit import write_files
from pipeline_tests.sources.tb.test_form import register

pytestmark = pytest.mark.slow

SOURCE = Source(
    "s",
    tables=[
        Table(
            "t", columns=[Text("name", identifying=True), Text("note"), Date("day", years=(1850, 2050)), Integer("n")]
        )
    ],
)
FILE = "name,note,day,n\nAda,=1+1,2026-01-02,1234567890123456\n007,-5,1880-01-01,-2\n"


def run_export(bench, source=SOURCE, **sink):
    return export(bench.home, source, resolve(source, bench.home.settings(), {}), SinkSettings(**sink), bench.root)


def test_text_stays_text_in_every_file(bench):
    bench.run(SOURCE, t=FILE)
    for to in ("out", "out.parquet", "out.xlsx"):
        assert run_export(bench, to=to).rows == {"clean.t": 2}
    with (bench.root / "out" / "clean.t.csv").open() as file:
        assert [row["note"] for row in csv.DictReader(file)] == ["'=1+1", "-5"]
    assert pq.read_table(bench.root / "out.parquet")["note"].to_pylist() == ["=1+1", "-5"]
    _, first, second = openpyxl.load_workbook(bench.root / "out.xlsx")["clean.t"].iter_rows(max_col=4)
    assert [cell.value for cell in first] == ["Ada", "=1+1", datetime(2026, 1, 2), "1234567890123456"]
    assert [cell.value for cell in second] == ["007", "-5", "1880-01-01", -2]
    assert first[1].data_type == "s"


def test_identifying_columns_can_be_left_out(bench):
    bench.run(
        SOURCE,
        t=FILE.replace("name,", "name,maiden,").replace("Ada,", "Ada,Byron,") + "Cut,short\n",
        set={"hold_above": 1},
    )
    run_export(bench, to="out", tables=["*.*"], identifying=False)
    text = "".join(file.read_text() for file in (bench.root / "out").iterdir())
    assert "2026-01-02" in text
    assert not [name for name in ("Ada", "Byron", "Cut") if name in text]


def test_a_workbook_needs_its_suffix(bench):
    bench.run(SOURCE, t=FILE)
    with pytest.raises(UsageError, match=r"ends in \.xlsx"):
        run_export(bench, to="book", format="xlsx", deidentify=True)
    assert not (bench.root / "book").exists()


def test_nothing_unpublished_is_exported(bench):
    bench.run(SOURCE, t=FILE + "x,y,never,1\n")
    with pytest.raises(UsageError, match="nothing to export"):
        run_export(bench, to="out")


def tb_delivery(bench):
    lines = [{"Page_ID": f"A0000{book}001", "participant_sex_male": "1"} for book in (1, 1, 2, 3, 4)]
    books = "book_number,facility,org_unit\n1,Hill,Aaaaaaaaaa1\n2,Lake,\n3,Ford,\n"
    return write_files(bench.root / "scans", register=register(lines), books=books)


DHIS2 = """
    [tb.dhis2]
    data_elements = { total_treated = "Treated0001", total_male = "Treated0002.Male0000001" }
    org_units = { lake = "Bbbbbbbbbb2" }
"""


def test_dhis2_values_and_unmapped_facilities(bench):
    bench.settings(DHIS2)
    bench.run(tb, tb_delivery(bench))
    result = bench.cli("export", "tb", "--to", "values.json")
    male = {"dataElement": "Treated0002", "categoryOptionCombo": "Male0000001"}
    assert json.loads((bench.root / "values.json").read_text()) == {
        "dataValues": [
            element | {"period": "2026Q1", "orgUnit": unit, "value": value}
            for unit, value in (("Aaaaaaaaaa1", "2"), ("Bbbbbbbbbb2", "1"))
            for element in ({"dataElement": "Treated0001"}, male)
        ]
    }
    assert "Ford, (no facility)" in result.stderr
    aside = json.loads((bench.root / "values.unmapped.json").read_text())
    assert [value["facility"] for value in aside] == ["Ford", "Ford", None, None]


def test_two_facilities_may_not_share_an_organisation_unit(bench):
    bench.settings(DHIS2.replace("Bbbbbbbbbb2", "Aaaaaaaaaa1"))
    bench.run(tb, tb_delivery(bench))
    with pytest.raises(UsageError, match="'Hill' and 'Lake' both map"):
        run_export(bench, tb, to="values.json")


def test_two_figures_may_not_share_a_data_element(bench):
    bench.settings(DHIS2.replace("Treated0002.Male0000001", "Treated0001"))
    bench.run(tb, tb_delivery(bench))
    with pytest.raises(UsageError, match="total_treated and total_male map to one data element"):
        run_export(bench, tb, to="values.json")


def test_a_configured_sink_is_an_asset_that_a_run_feeds_and_the_night_retries(bench):
    bench.settings(DHIS2 + '[tb.sinks.ministry]\nto = "out/values.json"')
    assert dg.AssetKey(["tb", "sink", "ministry"]) in definitions_for(bench.home, [tb]).resolve_all_asset_keys()
    (bench.home.root / "out").touch()
    outcome = bench.json("run", "tb", tb_delivery(bench), expect=1)
    assert (outcome["status"], outcome["why"][0][:22]) == ("published", "Sink 'ministry' failed")
    assert batch_to_feed_sinks(bench.home, tb) == "scans"

    (bench.home.root / "out").unlink()
    assert "Unmapped" in bench.cli("run", "tb", bench.root / "scans").stdout
    assert len(json.loads((bench.home.root / "out" / "values.json").read_text())["dataValues"]) == 4
    assert batch_to_feed_sinks(bench.home, tb) is None
