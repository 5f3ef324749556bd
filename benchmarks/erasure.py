"""Erasing one patient from a large EHR export, beside loading that export.

The target, for 12.4 million rows, is the time of the load.
"""

import argparse
import csv
import shutil
import tempfile
from pathlib import Path

from cloning import AS_OF, REAL_EXPORT, clone, small_export
from ehr import COPIES
from measure import HEALTHPIPE, compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--export", type=Path, default=REAL_EXPORT, help="The export to clone.")
    parser.add_argument("--scale", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home, export = Path(scratch, "home"), Path(scratch, "export")
        print(f"{clone(small_export(options.export, Path(scratch)), export, range(COPIES * options.scale)):,} rows")
        with (export / "patients.csv").open(encoding="utf-8") as file:
            patients = [row["Id"] for row in csv.DictReader(file)]

        def load(round_number: int) -> list[object]:
            shutil.rmtree(home, ignore_errors=True)
            return [*HEALTHPIPE, "run", "ehr", export, "--as-of", AS_OF, "--home", home]

        def erase(round_number: int) -> list[object]:
            patient = patients[len(patients) // 2 + round_number]
            return [*HEALTHPIPE, "erase", "ehr", patient, "--why", "benchmark", "--yes", "--home", home]

        compare({"The full load": load, "Erasing one patient": erase}, options.repeats)


if __name__ == "__main__":
    main()
