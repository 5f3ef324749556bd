"""What work costs whatever its size: a small run, a release, wide tables, the demo, `init` and the tests.

docs/benchmarks.md has the targets. Those of `make test` and `make test-quick` are 0.33 and 0.25 of commit ae80892.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cloning import AS_OF
from measure import (
    HEALTHPIPE,
    RELEASED,
    ROOT,
    Cost,
    compare,
    emptied,
    measure,
    print_costs,
    python_in,
    released,
)

from pipeline.deciding.recording import Signature
from pipeline.deciding.rows import release_row
from pipeline.running.deliveries import run_delivery
from pipeline.sources.ehr.sample import write_export
from pipeline.sources.labs.sample import write_extract
from pipeline.store.disk.files import write_text
from pipeline.store.disk.home import Home
from pipeline.store.views.queries import run_query

IMPORTS = [sys.executable, "-c", "import duckdb, pyarrow.parquet, pandera.pandas"]
TIGHT = {"ehr": {"a1c_max": "6"}}
"""The generated export is flawless, so a limit is lowered until it holds some rows."""
CELLS = {"Integer": "{n}", "Number": "{n}.5", "Date": "2026-03-{day:02}", "Text": "a{n}", "Boolean": "yes"}


def in_this_process(work: Callable[[], object]) -> Cost:
    started, cpu = time.perf_counter(), time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return Cost(time.perf_counter() - started, time.process_time() - cpu, peak)


def release_of(home: Home, source: str, delivery: Path, table: str, rule: str) -> Callable[[], object]:
    """What the console does when a steward overrules a rule for one row."""
    run_delivery(home, source, delivery, "batch", AS_OF, {"hold_above": "1", **TIGHT.get(source, {})})
    with run_query(home, f"SELECT min(_row) FROM {source}_quarantine.{table} WHERE _rule = '{rule}'") as (_, rows):
        (row,) = next(rows)
    return partial(release_row, home, source, "batch", table, row, {}, Signature())


def small(work: Path, repeats: int) -> None:
    write_extract(labs := work / "labs", 20, 0, AS_OF)
    write_export(ehr := work / "ehr", 20, 0, AS_OF)
    words, home = ["-m", "pipeline", "run", "labs", labs, "--as-of", AS_OF, "--home"], work / "home"
    cases = {
        "Importing DuckDB, Arrow and pandera": lambda: measure(IMPORTS),
        "170 rows": lambda: measure([sys.executable, *words, emptied(home)]),
        f"170 rows, {RELEASED}": lambda: measure([*python_in(released(work)), *words, emptied(home)]),
        "170 rows, in a warm process": lambda: in_this_process(
            partial(run_delivery, Home(emptied(home)), "labs", labs, as_of=AS_OF)
        ),
        "A release among them": lambda: in_this_process(
            release_of(Home(emptied(home)), "labs", labs, "labs", "invalid_value")
        ),
        "A release in `ehr`, of 18,000 rows": lambda: in_this_process(
            release_of(Home(emptied(home)), "ehr", ehr, "observations", "DQ3")
        ),
    }
    run_delivery(Home(home), "labs", labs, as_of=AS_OF)
    rounds = [{name: case() for name, case in cases.items()} for _ in range(repeats)]
    print_costs({name: [each[name] for each in rounds] for name in cases})


def many_rows(work: Path, repeats: int) -> None:
    """Each release is in a new home with the same 3,000 rows, of which 1,000 have one mistyped date."""
    table = "Table('t', key=['id'], columns=[Integer('id'), Date('day', required=True)])"
    lines = (f"{row},{'2025-02-30' if row % 3 == 0 else '2025-02-01'}" for row in range(3000))
    write_text(delivery := work / "t.csv", "\n".join(["id,day", *lines]))

    def release(where: str, round_number: int) -> list[object]:
        home = emptied(work / "home")
        write_text(home / "sources" / "own.py", f"from pipeline import *\nsource = Source('own', tables=[{table}])")
        run_delivery(Home(home), "own", delivery, "june", AS_OF, {"hold_above": "1"})
        return [
            *HEALTHPIPE,
            "release",
            "own",
            "june",
            "t",
            "--where",
            where,
            "--value",
            "day=2025-02-28",
            "--home",
            home,
        ]

    cases = {"Releasing one row": "id = '0'", "Releasing 1,000": "day = '2025-02-30'"}
    compare({name: partial(release, where) for name, where in cases.items()}, repeats)


def wide_run(work: Path, width: int, kinds: list[str], round_number: int) -> list[object]:
    """Of 100 rows. Each round's declaration is a new one, so its rehearsal is timed too."""
    home, kinds = emptied(work / "wide"), (kinds * width)[:width]
    names = [f"c{at}_{time.time_ns():x}" for at in range(width)]
    columns = ", ".join(f"{kind}({name!r})" for kind, name in zip(kinds, names, strict=True))
    declaration = f"from pipeline import *\nsource = Source('wide', tables=[Table('t', columns=[{columns}])])"
    write_text(home / "sources" / "wide.py", declaration)
    rows = ([CELLS[kind].format(n=row + at, day=row % 28 + 1) for at, kind in enumerate(kinds)] for row in range(100))
    lines = [names, *rows]
    lines[1][0] = "unreadable"
    write_text(work / "t.csv", "\n".join(map(",".join, lines)))
    return [*HEALTHPIPE, "run", "wide", work / "t.csv", "--home", home]


def columns(work: Path, repeats: int) -> None:
    compare({f"{n} integer columns": partial(wide_run, work, n, ["Integer"]) for n in (100, 300)}, repeats)
    compare({f"{n:,} columns of five types": partial(wide_run, work, n, list(CELLS)) for n in (200, 2000)}, repeats)


def beside_the_release(work: Path, label: str, words: list[object], repeats: int) -> None:
    def command(checkout: Path, round_number: int) -> list[object]:
        emptied(work / "home")
        return [*python_in(checkout), "-m", *words]

    compare({f"{label}, {RELEASED}": partial(command, released(work)), label: partial(command, ROOT)}, repeats)


def demo(work: Path, repeats: int) -> None:
    beside_the_release(work, "`demo`", ["pipeline", "demo", "--home", work / "home"], repeats)


def init(work: Path, repeats: int) -> None:
    write_export(export := work / "export", 14, 0, AS_OF)
    (export / "organizations.csv").unlink()
    beside_the_release(work, "`init`", ["pipeline", "init", "own", export, "--home", work / "home"], repeats)


def tests(work: Path, repeats: int) -> None:
    """It takes over an hour."""
    (work / "shared").symlink_to(ROOT.parent / "shared")
    pytest = ["pytest", "-n", 2, "--dist", "loadfile"]
    beside_the_release(work, "`make test-quick`", [*pytest, "-m", "not long and not slow"], 1)
    beside_the_release(work, "`make test`", [*pytest, "--no-loadscope-reorder"], 1)


def main() -> None:
    benchmarks = {each.__name__: each for each in (small, many_rows, columns, demo, init, tests)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=benchmarks, default=["small", "many_rows", "columns", "demo", "init"]
    )
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[name](Path(folder), options.repeats)


if __name__ == "__main__":
    main()
