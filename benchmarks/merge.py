"""Mode merge: a night that changes 1% of the rows, beside the full load and dbt.

The targets are 0.25 of the load, and after ten nights 1.5 times a snapshot for a count or a summary.
"""

import argparse
import shutil
import tempfile
from datetime import timedelta
from pathlib import Path

import dbt_nights
import duckdb
from bare_duckdb import TYPES
from cloning import AS_OF, REAL_EXPORT, clone, small_export
from dbt_project import install_dbt
from ehr import COPIES
from measure import HEALTHPIPE, compare, measure

CHANGED = {
    "patients": "ADDRESS",
    "encounters": "DESCRIPTION",
    "conditions": "DESCRIPTION",
    "observations": "DESCRIPTION",
    "medications": "DESCRIPTION",
    "procedures": "DESCRIPTION",
}
QUERIES = {
    "count": "SELECT count(*) FROM ehr_silver.observations",
    "by code": "SELECT code, avg(value_number), count(DISTINCT patient_id) FROM ehr_silver.observations GROUP BY 1",
}


def write_night(export: Path, night: int) -> Path:
    """Of 1% of the records, spread over the whole table: six in ten changed, three new, and one deleted."""
    (folder := export.with_name(f"night{night}")).mkdir(exist_ok=True)
    for table in TYPES:
        if not (stored := export.with_name(f"{table}.parquet")).exists():
            duckdb.execute(f"COPY (FROM read_csv('{export / table}.csv', all_varchar = true)) TO '{stored}'")
        key = ", ".join(f'"{column}"' for column in dbt_nights.key_of(table))
        new = "Id" if table in ("patients", "encounters") else "ENCOUNTER"
        changes = f"""{CHANGED[table]} || ' ({night})' AS {CHANGED[table]},
                      if(lot BETWEEN 6 AND 8, md5(concat({new}, {night}))::UUID::VARCHAR, {new}) AS {new}"""
        duckdb.execute(f"""COPY (
            SELECT * EXCLUDE (lot) REPLACE ({changes}), if(lot = 9, 'true', NULL) AS DELETED
            FROM (SELECT *, hash(concat({key}, {night})) % 1000 AS lot FROM '{stored}') WHERE lot < 10
        ) TO '{folder / table}.csv'""")
    return folder


def run(delivery: Path, home: Path, night: int = 0, mode: str = "merge") -> list[object]:
    options = ["--as-of", AS_OF + timedelta(night), "--set", f"mode={mode}", "--home", home]
    return [*HEALTHPIPE, "run", "ehr", delivery, *options]


def queries(homes: dict[str, Path]) -> None:
    for name, query in QUERIES.items():
        words = [*HEALTHPIPE, "sql", query, "--home"]
        compare({f"`sql`, {name}: {which}": lambda n, h=home, w=words: [*w, h] for which, home in homes.items()}, 7)


def load_and_night(export: Path) -> None:
    home, night = export.with_name("home"), write_night(export, 1)
    compare({"The full load": lambda n: run(export, home), "A night": lambda n: run(night, home, 1)}, 1)


def one_night(export: Path, dbt: Path, repeats: int) -> None:
    home, project, snapshot = (export.with_name(name) for name in ("home", "dbt", "snapshot"))
    nights = [write_night(export, night) for night in range(1, 11)]
    measure([dbt, *dbt_nights.write_project(project, export, AS_OF)])
    measure(run(export, home))

    def full_load(number: int) -> list[object]:
        shutil.rmtree(export.with_name("fresh"), ignore_errors=True)
        return run(export, export.with_name("fresh"))

    cases = {
        "The full load": full_load,
        "A night": lambda n: run(nights[n], home, n + 1),
        "That night in dbt-duckdb": lambda n: [
            dbt,
            *dbt_nights.write_project(project, nights[n], AS_OF + timedelta(n + 1)),
        ],
    }
    compare(cases, repeats)
    for night in range(repeats, len(nights)):
        measure(run(nights[night], home, night + 1))
    measure(run(export, snapshot, mode="snapshot"))
    queries({"a snapshot": snapshot, "after 10 nights": home})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", type=Path, default=REAL_EXPORT, help="The export to clone.")
    parser.add_argument("--scale", type=int, default=10, help="10 is 12.4 million rows.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dbt-environment", type=Path, help="Default: a temporary one is installed.")
    parser.add_argument("--once", action="store_true", help="Only one load and one night.")
    parser.add_argument("--keep", type=Path, help="Work in this new folder, and leave it.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = options.keep or Path(folder)
        small = small_export(options.export, work)
        print(f"\n{clone(small, export := work / 'night' / 'export', range(COPIES * options.scale)):,} rows")
        if options.once:
            load_and_night(export)
        else:
            one_night(export, install_dbt(options.dbt_environment or work / "dbt"), options.repeats)


if __name__ == "__main__":
    main()
