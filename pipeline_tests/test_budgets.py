"""Planning statements is most of what a small run costs, so each kind of work may send DuckDB only so many.

These are counts, and do not depend on the machine. A feature that needs more must save them elsewhere.
"""

import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import duckdb
import pytest

from pipeline import Boolean, Date, Integer, Number, Source, Table, Text
from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.errors import DeclarationError
from pipeline.sources import find_source
from pipeline.sources.ehr import source as ehr
from pipeline.sources.labs import source as labs
from pipeline_tests.kit import AS_OF, Bench, ledger

BUDGETS = {"a small run": 290, "a release": 225, "a merged night": 775, "500 columns": 88, "an undelivered table": 22}
MERGING = {"mode": "merge", "hold_above": 1}
CELLS = {Integer: "7", Number: "7.5", Date: "2026-03-01", Text: "seven", Boolean: "yes"}


@pytest.fixture
def counting(monkeypatch):
    """Yields a counter, which after the block has its statements by the file that sent them."""

    @contextmanager
    def count():
        sent, statements = [], Counter()

        def noting(call):
            def noted(connection, query, *given, **named):
                sent.append((query, Path(sys._getframe(1).f_code.co_filename).name))
                return call(connection, query, *given, **named)

            return noted

        with monkeypatch.context() as patch:
            for method in ("execute", "sql"):
                patch.setattr(duckdb.DuckDBPyConnection, method, noting(getattr(duckdb.DuckDBPyConnection, method)))
            yield statements
        # How often DuckDB is started, and given the macros, depends on the threads and on the tests before.
        for query, file in (each for each in sent if "CREATE MACRO" not in each[0]):
            statements[file] += len(duckdb.extract_statements(query))

    return count


def within_budget(case, statements):
    assert statements.total() <= BUDGETS[case], str(statements.most_common())
    assert statements.total() > 0.9 * BUDGETS[case], "Lower the budget, so that the gain is kept."


def test_a_small_run_and_a_release(bench, counting):
    labs.sample.write(folder := bench.root / "labs", 20, 0, AS_OF)
    with counting() as statements:
        assert bench.run(labs, folder)["status"] == "published"
    within_budget("a small run", statements)

    row = min(bench.column("SELECT _row FROM labs_quarantine.labs WHERE _rule = 'invalid_value'"))
    with counting() as statements:
        assert release_row(bench.home, "labs", "b1", "labs", row, {"value": "50"}, Signature()).decisions
    within_budget("a release", statements)


def test_a_merged_night(bench, counting):
    ehr.sample.write(folder := bench.root / "load", 3, 1, AS_OF)
    ehr.sample.write_night(night := bench.root / "night", 3, 1, AS_OF, 1)
    bench.run(ehr, folder, set=MERGING)
    with counting() as statements:
        outcome = bench.run(ehr, night, batch="b2", as_of=AS_OF + timedelta(1), set=MERGING)
    assert outcome["status"] == "published"
    within_budget("a merged night", statements)


def test_500_columns_take_no_more_statements_than_5(bench, counting):
    totals = {}
    for width in (5, 500):
        kinds = list(CELLS) * (width // len(CELLS))
        columns = [kind(f"c{at}") for at, kind in enumerate(kinds)]
        cells = [CELLS[kind] for kind in kinds]
        lines = [[column.name for column in columns], ["x", *cells[1:]], *[cells] * 30]
        source = Source(f"s{width}", tables=[Table("t", columns=columns)], hold_above=1)
        with counting() as statements:
            outcome = Bench(bench.root / str(width)).run(source, t="\n".join(map(",".join, lines)))
        assert ledger(outcome) == {"t": (31, 30, 1, 0)}
        totals[width] = statements.total()
    within_budget("500 columns", statements)
    assert totals[500] <= totals[5] + 10  # The samples of a finding show, and mask, up to ten columns.


def test_an_undelivered_table(bench, counting):
    tables = [Table("t", columns=[Integer("n")]), Table("u", key=["id"], columns=[Text("id")], optional=True)]
    with counting() as without:
        Bench(bench.root / "other").run(Source("s", tables=tables[:1]), t="n\n1\n")
    with counting() as statements:
        bench.run(Source("s", tables=tables), t="n\n1\n")
    within_budget("an undelivered table", statements - without)


def test_a_declaration_is_rehearsed_once_and_again_when_it_changes(bench, counting):
    declaration = 'source = Source("own", tables=[Table("t", columns=[Integer("n")], rules=[Warn("w", "{} > 71")])])'
    with counting() as first:
        bench.declare(declaration.format("n"))
    with counting() as again:
        find_source(bench.home, "own")
    assert first and not again
    with pytest.raises(DeclarationError, match="it names 'unknown', which is no column"):
        bench.declare(declaration.format("unknown"))


def test_a_known_declaration_runs_without_loading_sqlglot(bench):
    labs.sample.write(folder := bench.root / "labs", 20, 0, AS_OF)
    bench.run(labs, folder)
    script = "import atexit, sys; atexit.register(lambda: print('sqlglot' in sys.modules)); import pipeline.__main__"
    words = ["run", "labs", folder, "--as-of", str(AS_OF), "--home", bench.root / "second"]
    printed = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True).stdout
    assert "PUBLISHED" in printed and printed.endswith("False\n")
