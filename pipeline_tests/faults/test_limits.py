"""Past each limit the refusal is quick: the process has little memory and CPU time to spend."""

import gzip
import json
import zipfile

import pytest
import xlsxwriter

from pipeline_tests.faults.clinic import SOURCE

pytestmark = pytest.mark.slow

CAPPED = """
    import os, resource
    os.environ |= {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    resource.setrlimit(resource.RLIMIT_DATA, (%d * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
"""


def endless_line(path):
    path.write_bytes(gzip.compress(b"id,age\n1,") + gzip.compress(b"9" * 2**24) * 6_000)


def many_columns(path):
    path.write_text("id,age," + ",".join(f"c{n}" for n in range(50_000)) + "\n")


def late_header(path):
    path.write_text("a note\n" * 5_000_000 + "id,age\n")


def swollen_workbook(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/worksheets/sheet1.xml", "w", force_zip64=True) as sheet,
    ):
        sheet.writelines([bytes(2**24)] * 65)


def stray_cell(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "age"])
        sheet.write("XFD1048576", "x")


@pytest.mark.parametrize(
    ("make", "name", "message"),
    [
        (endless_line, "visits.csv.gz", "a line longer than 1,048,576 bytes"),
        (many_columns, "visits.csv", "the limit is 2,000"),
        (late_header, "visits.csv", "no header in its first 100 rows"),
        (swollen_workbook, "visits.xlsx", "the limit is 1,073,741,824"),
        (stray_cell, "visits.xlsx", "column XFD and row 1,048,576"),
    ],
)
def test_a_quick_refusal(bench, make, name, message):
    bench.declare(SOURCE)
    make(bench.root / name)
    assert message in bench.cli("run", "own", name, cold=True, prelude=CAPPED % 1000, expect=2).stderr


def test_a_programmes_pattern_cannot_hang_a_run(bench):
    (folder := bench.home.root / "programmes").mkdir(parents=True)
    (folder / "p.json").write_text(json.dumps({"properties": {"code": {"pattern": "^(a+)+$"}}}))
    (bench.root / "list.csv").write_text(f"first_name,last_name,dob,code\nA,B,1990-01-01,{'a' * 50_000}!\n")
    assert bench.json("run", "beneficiaries", "list.csv", cold=True, prelude=CAPPED % 3000)["upload"]["invalid"] == 1
