"""The audit tables as exports, and the DuckDB file that stands alone."""

import shutil

import duckdb
import pytest

from pipeline.errors import UsageError
from pipeline_tests.sinks.test_files import run_export

SOURCE = """
    visits = Table("visits", sender="clinic", period="day", files=["*"], columns=[
        Text("clinic"), Date("day"), Text("name", identifying=True), Integer("kg")])
    source = Source("own", mode="periods", tables=[visits], hold_above=1)
"""
ROWS = "clinic,day,name,kg\n" + "".join(f"Hill,2026-04-{day:02},Name{day},{day}\n" for day in range(1, 13))
ROWS += "Hill,2026-04-20,Zodwa,Zodwa\nMrs Phiri,2026-04-02,Zodwa,3\n"


def tables_in(path):
    with duckdb.connect(path, read_only=True) as db:
        names = db.sql("SELECT schema || '.' || name FROM (SHOW ALL TABLES)").fetchall()
        return {name: db.sql(f"FROM {name}").to_arrow_table().to_pylist() for (name,) in names}


def test_a_duckdb_file_holds_the_audit_tables_masked_and_needs_no_home(bench):
    source = bench.declare(SOURCE)
    bench.run(source, april=ROWS, **{"Zodwa Phiri": ROWS.splitlines()[0] + "\nHill,2026-04-21,Zodwa,x"})
    run_export(bench, source, to="all.duckdb", tables=["audit.*", "visits"])
    run_export(bench, source, to="masked.duckdb", tables=["audit.*", "visits"], identifying=False)
    with pytest.raises(UsageError, match="not the home's own"):
        run_export(bench, source, to=str(bench.home.warehouse))
    with pytest.raises(UsageError, match="cannot be de-identified"):
        run_export(bench, source, to="study.duckdb", tables=["audit.findings"], deidentify=True, **{"for": "study"})
    shutil.rmtree(bench.home.root)

    whole, masked = tables_in(bench.root / "all.duckdb"), tables_in(bench.root / "masked.duckdb")
    assert whole.keys() == masked.keys()
    assert {name: len(rows) for name, rows in masked.items()} == {
        "own_audit.findings": 2,
        "own_audit.ledger": 2,
        "own_audit.reporting": 8,
        "own_audit.senders": 2,
        "own_clean.visits": 13,
    }
    assert {row["value"] for row in whole["own_audit.findings"]} == {"Zodwa", "x"}
    april = {(r["sender"], r["kept"], r["quarantined"]) for r in masked["own_audit.reporting"] if r["times_sent"]}
    assert april == {("Hill", 12, 2), ("•••", 1, 0)}
    cells = {
        (name, column, str(cell).lower()) for name in masked for row in masked[name] for column, cell in row.items()
    }
    assert not [each for each in cells if any(word in each[2] for word in ("zodwa", "phiri", "name1"))]
