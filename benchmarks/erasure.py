"""Erasing one patient from a large EHR export, beside loading that export."""

import argparse
import csv
import shutil
import tempfile
from pathlib import Path

from measure import HEALTHPIPE, compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="A folder of CSV files, such as the one that ehr.py keeps.")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with (options.export / "patients.csv").open(encoding="utf-8") as file:
        patients = [row["Id"] for row in csv.DictReader(file)]
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")

        def load(round_number: int) -> list[object]:
            shutil.rmtree(home, ignore_errors=True)
            return [*HEALTHPIPE, "run", "ehr", options.export, "--home", home]

        def erase(round_number: int) -> list[object]:
            patient = patients[len(patients) // 2 + round_number]
            return [*HEALTHPIPE, "erase", "ehr", patient, "--why", "benchmark", "--yes", "--home", home]

        compare({"The full load": load, "Erasing one patient": erase}, options.repeats)


if __name__ == "__main__":
    main()
