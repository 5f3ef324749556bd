"""Counts how often the gate holds the built-in sources' ordinary nights and months, and a delivery that is cut off."""

import argparse
import shutil
import tempfile
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

from pipeline.batches.arrival.requests import Request
from pipeline.batches.run import open_run
from pipeline.engine.steps.build import Runtime
from pipeline.model.facts.problems import LOSSES
from pipeline.running.deliveries import add_home_files
from pipeline.sources import find_source
from pipeline.store.disk.home import Home

START = date(2026, 1, 1)


def nights(form=None):
    def write(sample, folder, seed, number, size):
        if number:
            sample.write_night(folder, size, seed, START, number)
        else:
            sample.write(folder, size, seed, START)
        if form:
            sample.formats[form](folder, START + timedelta(number))
        return START + timedelta(number)

    return write


def growing(sample, folder, seed, number, size):
    """The whole register again, with 5% more in it."""
    sample.write(folder, round(size * 1.05**number), seed, day := START + timedelta(30 * number))
    if (books := folder / "books.csv").exists():  # The generator names other facilities at each size.
        first = folder.with_name("books.csv")
        shutil.copy(*((first, books) if number else (books, first)))
    return day


def afresh(sample, folder, seed, number, size):
    """Other rows each month, in about the same number."""
    sample.write(folder, size, 100 * seed + number, day := START + timedelta(30 * number))
    return day


SERIES = {
    "`ehr`, nights": ("ehr", "merge", 30, nights()),
    "`ehr`, nights as FHIR": ("ehr", "merge", 10, nights("fhir")),
    "`ehr`, monthly snapshots": ("ehr", "snapshot", 30, growing),
    "`tb`, monthly snapshots": ("tb", "snapshot", 1000, growing),
    "`tb`, every page scanned again": ("tb", "merge", 1000, growing),
    "`labs`, monthly snapshots": ("labs", "snapshot", 200, afresh),
    "`beneficiaries`, uploads": ("beneficiaries", "append", 200, afresh),
}


def losses(home, source, folder, day, mode):
    request = Request(folder.name, folder, day, {**source.sample.settings, "mode": mode, "look_alikes": "false"})
    with open_run(Runtime(home, folder.name), source, request) as run:
        return [hold.sentence for hold in run.publish() if hold.code in LOSSES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=1)
    parser.add_argument("--only", default="", help="The series whose label has this text.")
    parser.add_argument("--batches", type=int, default=10)
    options, said = parser.parse_args(), []
    print("| Batches that were held | Ordinary | A snapshot of a fifth |\n|---|---:|---:|")
    for label, (name, mode, size, write) in (each for each in SERIES.items() if options.only in each[0]):
        held = Counter()
        for seed in range(options.histories):
            with tempfile.TemporaryDirectory() as work:
                source = find_source(home := Home(Path(work) / "home"), name)
                add_home_files(home, source.sample)
                for number in range(options.batches + 1):
                    day = write(source.sample, folder := Path(work) / f"b{number}", seed, number, size)
                    said += (found := losses(home, source, folder, day, mode))
                    held["ordinary"] += bool(found)
                    shutil.rmtree(folder)
                write(source.sample, folder := Path(work) / "cut", seed, 0, size // 5)
                held["cut"] += bool(losses(home, source, folder, day + timedelta(1), "snapshot"))
        ordinary = f"{held['ordinary']} of {options.histories * options.batches}"
        print(f"| {label} | {ordinary} | {held['cut']} of {options.histories} |", flush=True)
    print(*said, sep="\n")


if __name__ == "__main__":
    main()
