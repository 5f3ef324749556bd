"""Times an upload against a large registry, beside reading that workbook with pandas and openpyxl.

The target, for 100,000 rows against a registry of a million, is 3 times the reading.
"""

import argparse
import csv
import shutil
import sys
import tempfile
from datetime import date
from pathlib import Path
from random import Random

from measure import HEALTHPIPE, compare, measure

from pipeline.sources.beneficiaries.sample import HEADERS, SCHEMA, person, write_upload

AS_OF = date(2026, 8, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work, random = Path(folder), Random(1)
        (work / "home" / "programmes").mkdir(parents=True)
        (work / "home" / "programmes" / "cash.json").write_text(SCHEMA)
        with (work / "registry.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(HEADERS)
            # The registry holds the last hundredth of the upload's ids.
            first = options.rows * 99 // 100
            writer.writerows(person(random, first + number, AS_OF) for number in range(10 * options.rows))
        write_upload(work, options.rows, 0, AS_OF)
        workbook = work / "beneficiaries.xlsx"
        measure([*HEALTHPIPE, "run", "beneficiaries", work / "registry.csv", "--home", work / "home"])

        def upload(name: str, *more: str) -> list[object]:
            home = shutil.copytree(work / "home", work / name)
            return [*HEALTHPIPE, "run", "beneficiaries", workbook, "--home", home, *more]

        read = "import pandas, sys; pandas.read_excel(sys.argv[1], engine='openpyxl')"
        cases = {
            "pandas and openpyxl, reading only": lambda n: [sys.executable, "-c", read, workbook],
            "`healthpipe run`": lambda n: upload(f"exact{n}"),
            "`healthpipe run`, with look-alikes": lambda n: upload(f"alike{n}", "--set", "look_alikes=true"),
        }
        compare(cases, options.repeats)


if __name__ == "__main__":
    main()
