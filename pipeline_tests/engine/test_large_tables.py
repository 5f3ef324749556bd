"""Tables of many row groups, whose kept text is copied from the raw file and whose contracts are checked in pieces."""

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import Boolean, Code, Correct, Date, Integer, Number, Quarantine, Source, Table, Text
from pipeline.engine import parquet_files
from pipeline.engine.judging.values.verbatim import Verbatim
from pipeline.engine.plan import Field, Output
from pipeline.engine.reading.formats import delimited
from pipeline.engine.steps.contracts import breaches
from pipeline.store.lake.steps import read_manifest


@pytest.mark.parametrize("mode", ["snapshot", "merge"])
@pytest.mark.parametrize("every", [7, 900], ids=["many removed", "few removed"])
def test_kept_rows_have_their_own_cells_and_the_delivered_order(bench, monkeypatch, mode, every):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(parquet_files, "GROUP_ROWS", 250)
    columns = [Code("id"), Integer("n"), Text("ward"), Text("note"), Code("lab", if_invalid="warn"), Text("padded")]
    columns.append(Boolean("seen"))
    rules = [Quarantine("out", f"n % {every} = 0"), Correct("tidy", "n = 1500", set={"note": "'tidied'"})]
    source = Source("own", tables=[Table("visits", key=["id"], columns=columns, rules=rules)])
    lines = [
        f"V{n},{n},ward {n // 40},{f'note {n}' * (n % 3 > 0)},{'1.2E+15' if n == 1234 else 'L1'},{' ' * (n == 1999)}x,y"
        for n in range(1, 2001)
    ]
    lines[499] = "a line,that is cut"

    visits = "\n".join(["id,n,ward,note,lab,padded,seen", *lines])
    bench.run(source, visits=visits, set={"mode": mode, "hold_above": 1})

    (raw,) = bench.home.lake.rglob("raw.visits.parquet")
    assert pq.read_metadata(raw).num_row_groups > 10
    assert bench.sql("SELECT id, ward, note, lab, padded, _file, _row FROM own_clean.visits") == [
        (
            f"V{n}",
            f"ward {n // 40}",
            "tidied" if n == 1500 else f"note {n}" if n % 3 else None,
            None if n == 1234 else "L1",
            "x",
            "visits.csv",
            n + 1,
        )
        for n in range(1, 2001)
        if n % every and n != 500
    ]


@pytest.mark.parametrize("stored", [[1, 2, 3, 4, 5, 6], [6, 2, 4, 1, 3, 5]])
@pytest.mark.parametrize("asked", [[2, 3, 4], [1, 3, 6], [5, 1, 4], []])
def test_cells_are_found_whatever_the_order_of_the_rows(tmp_path, stored, asked):
    pq.write_table(pa.table({"_row": stored, "raw": [f"of {n}" for n in stored]}), path := tmp_path / "raw", 2)
    with Verbatim(path, {"kept": "raw"}, ["kept", "_row"]) as verbatim:
        rows = verbatim.added(pa.table({"_row": pa.array(asked, pa.int64())}))
    assert rows.to_pylist() == [{"kept": f"of {n}", "_row": n} for n in asked]


def test_rows_far_apart_do_not_need_the_groups_between_them(tmp_path):
    path = tmp_path / "raw"
    pq.write_table(pa.table({"_row": range(100_000), "raw": [f"{n:0100}" for n in range(100_000)]}), path, 1000)
    before = pa.total_allocated_bytes()
    with Verbatim(path, {"kept": "raw"}, ["kept"]) as verbatim:
        rows = verbatim.added(pa.table({"_row": [99_999, 3]}))
        assert pa.total_allocated_bytes() - before < 2_000_000  # The column holds 10 MB.
    assert rows["kept"].to_pylist() == [f"{99_999:0100}", f"{3:0100}"]


def test_a_contract_is_checked_on_a_table_without_rows(tmp_path):
    fields = [Field("id", "VARCHAR"), Field("kg", "DOUBLE"), Field("note", "VARCHAR", optional=True)]
    pq.write_table(pa.schema({"kg": pa.string(), "more": pa.string()}).empty_table(), path := tmp_path / "t.parquet")
    wrong = ["id is missing", "kg is VARCHAR, and not DOUBLE"]
    assert breaches(duckdb.connect(), Output("clean.people", "kept", fields), path) == [*wrong, "more is not declared"]
    assert breaches(duckdb.connect(), Output("raw.people", "raw", fields), path) == wrong


def test_columns_that_are_surveyed_one_by_one_each_prove_their_own_spelling(bench, monkeypatch):
    monkeypatch.setattr("pipeline.engine.judging.values.spellings.ROWS_WORTH_A_QUERY", 0)
    source = Source("own", tables=[Table("t", columns=[Date("seen"), Date("born"), Number("kg")])])
    bench.run(source, t="seen;born;kg\n13/01/2026;01/13/1990;2,5\n02/03/2026;02/03/1990;1,250\n")
    assert bench.sql("SELECT seen::VARCHAR, born::VARCHAR, kg FROM own_clean.t") == [
        ("2026-01-13", "1990-01-13", 2.5),
        ("2026-03-02", "1990-02-03", 1.25),
    ]


def test_findings_that_are_summed_in_pieces_count_each_row_once(bench, monkeypatch):
    monkeypatch.setattr("pipeline.engine.judging.results.summary.FINDINGS_AT_ONCE", 4)
    source = Source("s", hold_above=1, tables=[Table("t", columns=[Integer(name) for name in "abc"])])
    outcome = bench.run(source, t="a,b,c\n" + "x,y,z\n" * 12 + "1,2,3\n1,y,3\n")
    assert [(rule["rule"], rule["rows"]) for rule in outcome["rules"] if rule["rows"]] == [("invalid_value", 13)]
    (manifest,) = bench.home.lake.glob("s/batches/b1/steps/judge.t@*")
    facts = read_manifest(manifest).judged["rules"]["invalid_value"]
    assert [each["rows"] for each in facts["messages"]] == [13, 12, 12]
    assert [sample["row"] for sample in facts["samples"]] == list(range(2, 12))


def test_a_contract_is_checked_to_the_last_row(tmp_path):
    fields = [Field("id", "VARCHAR", False), Field("sex", "VARCHAR", values=["F"]), Field("_row", "BIGINT", False)]
    rows = {"id": ["a", "b", "c", None, "e"], "sex": ["F", "F", None, "F", "X"], "_row": [2, 3, 4, 5, 6]}
    pq.write_table(pa.table(rows), path := tmp_path / "kept.parquet", 2)
    assert breaches(duckdb.connect(), Output("clean.people", "kept", fields), path) == [
        "id is empty in 1 row, first row 5",
        "sex is not one of the allowed values in 1 row, first row 6",
    ]
