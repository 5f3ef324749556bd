"""Times a FHIR bulk export beside a bare DuckDB script that flattens the same fields to Parquet.

The target, for 1.1 GB of ndjson, is 3 times the script.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import HEALTHPIPE, compare, measure

AS_OF = "2026-07-01"


def flatten(export: Path, target: Path) -> None:
    """With DuckDB's own reader, and the product's SQL for each field. It numbers no lines, and checks nothing."""
    import duckdb

    from pipeline.sources.ehr.fhir.mapping import MAPPED, as_text

    def sql_type(shape: object) -> str:
        if isinstance(shape, dict):
            return "STRUCT(" + ", ".join(f'"{name}" {sql_type(each)}' for name, each in shape.items()) + ")"
        return f"{sql_type(shape[0])}[]" if isinstance(shape, list) else "VARCHAR"

    db = duckdb.connect()
    db.execute((Path(__file__).parents[1] / "pipeline/sources/ehr/fhir/elements.sql").read_text())
    for type, mapped in ((type, mapped) for type, mapped in MAPPED.items() if mapped.dates):
        columns = {name: sql_type(as_text(shape)) for name, shape in mapped.shape.items()}
        rows = f"(SELECT r FROM read_json('{export}/{type}.*', format = 'newline_delimited', columns = {columns}) r)"
        for chosen in mapped.chosen:
            rows = f"(SELECT *, {chosen} FROM {rows})"
        fields = ", ".join(f'{sql} AS "{name}"' for name, sql in {**mapped.columns, **mapped.dates}.items())
        db.execute(f"COPY (SELECT r.id, r.meta.lastUpdated, {fields} FROM {rows}) TO '{target / type}.parquet'")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=2_600, help="2,600 give 2 GB.")
    parser.add_argument("--export", type=Path, help="Where the export is, or is to be kept.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--bare", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.bare:
        return flatten(options.export, options.bare)
    with tempfile.TemporaryDirectory() as folder:
        if not (export := options.export or Path(folder, "export")).exists():
            size = ["--size", options.patients, "--as-of", AS_OF]
            measure([*HEALTHPIPE, "generate", "ehr", export, "--format", "fhir", *size, "--home", folder])
        print(f"{sum(path.stat().st_size for path in export.iterdir()) / 1e9:.2f} GB")
        cases = {
            "Bare DuckDB script": lambda n: [sys.executable, __file__, "--export", export, "--bare", folder],
            "`healthpipe run ehr`": lambda n: [*HEALTHPIPE, "run", "ehr", export, "--home", Path(folder, str(n))],
        }
        compare(cases, options.repeats)


if __name__ == "__main__":
    main()
