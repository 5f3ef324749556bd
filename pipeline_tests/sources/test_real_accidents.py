"""Deliveries as they have really arrived, against the clean delivery's own rows."""

import csv
import re
import shutil

import pytest

from pipeline.sources.ehr import source as ehr
from pipeline.sources.labs import source as labs
from pipeline_tests.kit import AS_OF, ledger

pytestmark = pytest.mark.slow


def rewrite(path, cell, **dialect):
    rows = list(csv.reader(path.open(encoding="utf-8", newline="")))
    with path.open("w", encoding=dialect.pop("encoding", "utf-8"), newline="") as file:
        csv.writer(file, **dialect).writerows([rows[0], *([*map(cell, rows[0], row)] for row in rows[1:])])


def test_an_export_whose_writer_was_interrupted(small_export, with_small_export, tmp_path):
    bench, clean = with_small_export.copy_to(tmp_path), ledger(with_small_export.outcome)
    folder, cut = (
        shutil.copytree(small_export, bench.root / "cut"),
        ("encounters", "conditions", "medications", "observations"),
    )
    for table in cut:
        *lines, last = (folder / f"{table}.csv").read_text().splitlines()
        if table == "observations":
            lines[50:52] = [lines[50][:70] + lines[51]]
        (folder / f"{table}.csv").write_text("\n".join([*lines, last[:45]]))
    expected = {table: (rows, rows - (table in cut), int(table in cut), 0) for table, (rows, *_) in clean.items()}
    expected["observations"] = (clean["observations"][0] - 1, clean["observations"][0] - 3, 2, 0)
    assert ledger(bench.run(ehr, folder)) == expected
    assert bench.column("SELECT DISTINCT rule FROM audit.findings") == ["malformed_row"]


def test_the_lab_extract_as_danish_excel_saves_it(bench):
    def tables(batch):
        names = ("dim_patient", "fact_visit", "fact_lab")
        return [
            bench.sql(f"SELECT * EXCLUDE (_batch) FROM labs_warehouse.{name} ORDER BY _row", batch) for name in names
        ]

    def danish(header, text):
        return text.replace(".", ",") if header == "value" else re.sub(r"^(\d{4})-(\d\d)-(\d\d)$", r"\3-\2-\1", text)

    labs.sample.write(folder := bench.root / "extract", 200, 0, AS_OF)
    bench.run(labs, folder, batch="clean")
    for path in folder.iterdir():
        rewrite(path, danish, delimiter=";", encoding="cp1252")
    bench.run(labs, folder, batch="danish")
    assert tables("danish") == tables("clean") and "Sjælland" in str(tables("danish"))


def test_an_export_that_was_opened_and_saved_in_a_spreadsheet(small_export, with_small_export, tmp_path):
    def saved(header, text):
        if found := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)(?:T(\d\d:\d\d:\d\d)Z)?", text):
            return f"{int(found[2])}/{int(found[3])}/{found[1]} {found[4] or ''}".strip()
        return f"{int(text):.5E}" if header == "CODE" and re.fullmatch(r"\d{12,}", text) else text

    bench = with_small_export.copy_to(tmp_path)
    for path in shutil.copytree(small_export, folder := bench.root / "saved").iterdir():
        rewrite(path, saved)
    assert bench.run(ehr, folder, set={"date_order": "mdy"})["status"] == "held"
    for table in ("procedures", "conditions", "encounters"):
        rows = f"SELECT * EXCLUDE (_batch) FROM ehr_silver.{table} WHERE length(code) < 12 ORDER BY _row"
        assert bench.sql(rows, "b1") == bench.sql(rows, "small")
    lost = bench.column("SELECT _reason FROM ehr_quarantine.procedures", "b1")
    assert len(lost) == (small_export / "procedures.csv").read_text().count("428211000124100")
    assert all("digits were lost" in reason for reason in lost)
