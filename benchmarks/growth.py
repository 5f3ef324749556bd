"""Whether anything grows faster than its input: tb and labs at ten times their size, and a home with 365 batches."""

import argparse
import tempfile
from datetime import date, timedelta
from pathlib import Path

from measure import HEALTHPIPE, compare, measure

from pipeline.batches.arrival.requests import Request
from pipeline.batches.run import open_run
from pipeline.engine.steps.build import Runtime
from pipeline.sources import find_source
from pipeline.store.disk.home import Home

AS_OF = date(2026, 7, 1)
SIZES = {"tb": (2_000, 20_000, 200_000), "labs": (800, 8_000, 80_000)}


def by_size(work: Path, source: str, repeats: int) -> None:
    sample, cases = find_source(Home(work), source).sample, {}
    for size in SIZES[source]:
        sample.write(folder := work / f"{source}{size}", size, 0, AS_OF)
        cases[f"`{source}`, {size:,} {sample.unit}"] = lambda n, folder=folder: (
            [*HEALTHPIPE, "run", source, folder, "--as-of", AS_OF, "--home", f"{folder}-home{n}"]
        )
    compare(cases, repeats)


def by_batches(work: Path, mode: str, repeats: int) -> None:
    source, homes = find_source(Home(work), "labs"), {}

    def delivery(day: int) -> Path:
        if not (folder := work / f"day{day}").exists():
            source.sample.write(folder, 200, day, AS_OF)
        return folder

    for count in (36, 365):
        home = homes[count] = Home(work / f"{mode}{count}").create()
        (home.root / "healthpipe.toml").write_text(f'mode = "{mode}"')
        for day in range(count - 1):
            with open_run(
                Runtime(home, str(day)), source, Request(f"day{day}", delivery(day), AS_OF + timedelta(day))
            ) as run:
                run.publish()
        measure([*HEALTHPIPE, "run", "labs", delivery(count), "--as-of", "2028-01-01", "--home", home.root])
    commands = {
        "run": lambda n: ["run", "labs", delivery(400 + n), "--as-of", "2028-01-01"],
        "status": lambda n: ["status"],
        "sql": lambda n: ["sql", "SELECT count(*) FROM labs_warehouse.fact_lab"],
    }
    for name, words in commands.items():
        cases = {
            f"`{name}`, {count} {mode} batches": lambda n, home=home, words=words: [
                *HEALTHPIPE,
                *words(n),
                "--home",
                home.root,
            ]
            for count, home in homes.items()
        }
        compare(cases, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        for source in SIZES:
            by_size(Path(folder), source, repeats)
        for mode in ("snapshot", "append"):
            by_batches(Path(folder), mode, repeats)


if __name__ == "__main__":
    main()
