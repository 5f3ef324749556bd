"""A correction to night 1 of 100 of an EHR feed, and an undo of that night, beside one more night.

The target for the correction is 3 times the night.
"""

import argparse
import csv
import shutil
import tempfile
from datetime import date, timedelta
from pathlib import Path

from measure import HEALTHPIPE, compare

from pipeline.batches.arrival.requests import Request
from pipeline.batches.run import open_run
from pipeline.engine.steps.build import Runtime
from pipeline.sources.ehr import source
from pipeline.store.disk.home import Home

START = date(2026, 1, 1)
SEED = 0


def write_night(work: Path, patients: int, night: int) -> Path:
    folder = work / str(START + timedelta(night))
    if night:
        source.sample.write_night(folder, patients, SEED, START, night)
    else:
        source.sample.write(folder, patients, SEED, START)
    return folder


def spoil_a_date(folder: Path) -> str:
    """Of the first observation. Returns the right one."""
    with (folder / "observations.csv").open(encoding="utf-8") as file:
        header, first, *others = csv.reader(file)
    with (folder / "observations.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, ["31/31/2026", *first[1:]], *others])
    return first[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=100)
    parser.add_argument("--nights", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="Work in this folder, and use the nights that it has.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = options.keep or Path(scratch)
        home, first = Home(work / "home"), write_night(work, options.patients, 1)
        right = spoil_a_date(first)
        for night in () if home.lake.exists() else range(options.nights + 1):
            folder = first if night == 1 else write_night(work, options.patients, night)
            request = Request(folder.name, folder, overrides={"mode": "merge", "hold_above": "1"})
            with open_run(Runtime(home, str(night)), source, request) as run:
                assert not run.publish()

        def in_a_copy(*words: object) -> list[object]:
            shutil.rmtree(copy := work / "copy", ignore_errors=True)
            shutil.copytree(home.root, copy)
            return [*HEALTHPIPE, *words, "--home", copy]

        last = write_night(work, options.patients, options.nights + 1)
        cases = {
            "One more night": lambda n: in_a_copy("run", "ehr", last, "--set", "mode=merge", "--set", "hold_above=1"),
            "A correction to night 1": lambda n: in_a_copy(
                "release", "ehr", first.name, "observations", 2, "--value", f"observed_at={right}"
            ),
            "An undo of night 1": lambda n: in_a_copy("undo", "ehr", first.name),
        }
        compare(cases, options.repeats)


if __name__ == "__main__":
    main()
