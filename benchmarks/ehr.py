"""Times `healthpipe run ehr` beside a bare DuckDB script, dbt-duckdb and pandas, at 1.24 and 12.4 million rows."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import dbt_same_job
from cloning import AS_OF, REAL_EXPORT, clone, small_export
from dbt_project import install_dbt, write_project
from measure import HEALTHPIPE, RELEASED, compare, emptied, measure, python_in, released

HERE = Path(__file__).parent
THROUGH_DAGSTER = HERE / "through_dagster.py"
COPIES = 59


def run(export: Path, home: Path, *more: object) -> list[object]:
    return [*HEALTHPIPE, "run", "ehr", export, "--as-of", AS_OF, "--home", home, *more]


def beside_the_peers(export: Path, dbt: Path, old: list[object], options: argparse.Namespace) -> None:
    out, home, old_home = (export.with_name(name) for name in ("out", "home", "old"))

    def run_old(home: Path) -> list[object]:
        return [*old, *run(export, home)[len(HEALTHPIPE) :]]

    cases = {
        "Bare DuckDB script": lambda n: [sys.executable, HERE / "bare_duckdb.py", export, emptied(out), AS_OF],
        "dbt-duckdb": lambda n: [dbt, *write_project(emptied(out), export, AS_OF)],
        "dbt-duckdb, doing our job": lambda n: [dbt, *dbt_same_job.write_project(emptied(out), export, AS_OF)],
        "pandas with pandera": lambda n: [sys.executable, HERE / "pandas_pandera.py", export, emptied(out), AS_OF],
        "healthpipe, in a new home": lambda n: run(export, emptied(home)),
        "healthpipe, again and unchanged": lambda n: run(export, home),
        "healthpipe, through Dagster": lambda n: [sys.executable, THROUGH_DAGSTER, "ehr", export, AS_OF, emptied(home)],
        f"{RELEASED}, in a new home": lambda n: run_old(emptied(old_home)),
        "healthpipe, on one core": lambda n: ["taskset", "-c", 0, *run(export, emptied(home), "--set", "threads=1")],
        "healthpipe, with `memory_limit=400MB`": lambda n: run(export, emptied(home), "--set", "memory_limit=400MB"),
    }
    compare({name: case for name, case in cases.items() if re.search(options.cases, name)}, options.repeats)


def appends(small: Path, exports: dict[str, Path], repeats: int) -> None:
    def append_onto(export: Path) -> object:
        measure(run(export, home := emptied(export.with_name("home")), "--set", "mode=append"))
        return lambda n: run(small.with_name(f"small{n}"), home, "--set", "mode=append")

    compare({f"A small append onto {size}": append_onto(export) for size, export in exports.items()}, repeats)


def quick_commands(home: Path) -> None:
    commands = [["--help"], ["status", "--home", home], ["sql", "FROM ehr_gold.care_gap_a1c LIMIT 5", "--home", home]]
    cases = {f"`{words[0]}`": lambda n, words=words: [*HEALTHPIPE, *words] for words in commands}
    compare({"`import duckdb`": lambda n: [sys.executable, "-c", "import duckdb"]} | cases, 15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", type=Path, default=REAL_EXPORT, help="The export to clone.")
    parser.add_argument("--scales", type=int, nargs="*", default=[1, 10])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dbt-environment", type=Path, help="Default: a temporary one is installed.")
    parser.add_argument("--cases", default="", help="Only those whose names match this, and no other benchmark.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        dbt, export = install_dbt(options.dbt_environment or work / "dbt"), small_export(options.export, work)
        exports = {f"{scale}x": work / f"{scale}x" / "export" for scale in options.scales}
        old = [*python_in(released(work)), "-m", "pipeline"]
        for scale, large in zip(options.scales, exports.values(), strict=True):
            print(f"\n{scale}x: {clone(export, large, range(COPIES * scale)):,} rows\n")
            beside_the_peers(large, dbt, old, options)
        if options.cases:
            return
        for n in range(options.repeats):
            clone(export, work / f"small{n}", range(0xF000 + n, 0xF001 + n))
        appends(work / "small", exports, options.repeats)
        quick_commands(large.with_name("home"))


if __name__ == "__main__":
    main()
