"""Times 500 files of 200 rows beside one file of the same 100,000 rows.

The target is twice the time of the one file.
"""

import argparse
import shutil
import tempfile
from datetime import date, timedelta
from pathlib import Path

from measure import HEALTHPIPE, compare

FILES, ROWS = 500, 200
HEADER = "id,facility,seen_on,sex,age,kg,result,note\n"
SOURCE = """
from pipeline import *
source = Source("own", tables=[Table("visits", files=["*"], key=["id"], rules=[Quarantine("old", "age > 97")], columns=[
    Code("id"), Text("facility"), Date("seen_on"), Text("sex", values=["F", "M"]), Integer("age"), Number("kg"),
    Text("result"), Text("note"),
])])
"""


def rows_of(facility: int) -> str:
    numbers = range(facility * ROWS, (facility + 1) * ROWS)
    return "".join(
        f"P{n:07},Clinic {facility},{date(2026, 1, 1) + timedelta(n % 180):%d/%m/%Y},{'FM'[n % 2]},{n % 99},"
        f"{40 + n % 600 / 10},negative,seen again in {n % 30} days\n"
        for n in numbers
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (many := work / "many").mkdir()
        for facility in range(FILES):
            (many / f"clinic {facility}.csv").write_text(HEADER + rows_of(facility))
        (one := work / "one.csv").write_text(HEADER + "".join(map(rows_of, range(FILES))))
        zipped = Path(shutil.make_archive(str(work / "zipped"), "zip", many))

        def run(delivery: Path, number: int) -> list[object]:
            (sources := work / f"{delivery.stem}{number}" / "sources").mkdir(parents=True)
            (sources / "own.py").write_text(SOURCE)
            return [*HEALTHPIPE, "run", "own", delivery, "--home", sources.parent]

        cases = {"One file": one, f"{FILES} files": many, f"{FILES} files in a zip": zipped}
        compare({name: lambda n, path=path: run(path, n) for name, path in cases.items()}, parser.parse_args().repeats)


if __name__ == "__main__":
    main()
