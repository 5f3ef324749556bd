"""Mode merge on a small feed: night 365 beside night 10, and `why` and `status` after each.

The targets are 1.3 times night 10 for a run, and 2 times for `why`.
"""

import argparse
import shutil
import tempfile
from datetime import date, timedelta
from pathlib import Path
from random import Random

from measure import HEALTHPIPE, compare, measure

from pipeline.batches.arrival.requests import Request
from pipeline.batches.run import open_run
from pipeline.engine.steps.build import Runtime
from pipeline.sources import find_source
from pipeline.store.disk.files import write_text
from pipeline.store.disk.home import Home

FIRST_DAY, PEOPLE, CHANGES = date(2026, 1, 1), 5_000, 50
SOURCE = """from pipeline import *
people = Table("people", key=["id"], columns=[Code("id"), Number("kg")], rules=[Quarantine("heavy", "kg > 300")])
visits = Table("visits", key=["id"], columns=[Code("id"), Code("person"), Date("day")],
               rules=[References("unknown", "person", to="people")])
total = Derived("total", layer="gold", reads=["clean.visits"], sql="SELECT count(*) AS n FROM clean.visits",
                columns=[Integer("n")])
source = Source("feed", mode="merge", tables=[people, visits], derived=[total])"""


def write_night(work: Path, night: int) -> Path:
    """Night 0 is the full load. On the others, some people are weighed again and have a visit."""
    random, day = Random(night), FIRST_DAY + timedelta(night)
    people = random.sample(range(PEOPLE), CHANGES if night else PEOPLE)
    weights = "".join(f"p{each},{random.randint(40, 305)}\n" for each in people)
    write_text(work / str(day) / "people.csv", f"id,kg\n{weights}")
    write_text(
        work / str(day) / "visits.csv", "id,person,day\n" + "".join(f"v{night}-{p},p{p},{day}\n" for p in people)
    )
    return work / str(day)


def fill(work: Path, young: Home, old: Home, nights: int) -> None:
    """Without reports, to save time."""
    write_text(old.create().root / "sources" / "feed.py", SOURCE)
    source = find_source(old, "feed")
    for night in range(nights):
        delivery = write_night(work, night)
        with open_run(Runtime(old, str(night)), source, Request(delivery.name, delivery)) as opened:
            assert not opened.publish()
        if night == 8:
            shutil.copytree(old.root, young.root)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="Work in this folder, and use its homes again if they are there.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = options.keep or Path(folder)
        young, old = Home(work / "young"), Home(work / "old")
        if not old.root.exists():
            fill(work, young, old, options.nights - 1)

        def next_night(home: Home) -> list[object]:
            night = len(list((home.lake / "feed" / "batches").iterdir()))
            return [*HEALTHPIPE, "run", "feed", write_night(work, night), "--home", home.root]

        for home in (young, old):
            measure(next_night(home))
        cases = {"Night 10": lambda n: next_night(young), f"Night {options.nights}": lambda n: next_night(old)}
        compare(cases, options.repeats)
        for words in (["why", "feed", "v1-" + str(Random(1).sample(range(PEOPLE), CHANGES)[0])], ["status"]):
            homes = {f"`{words[0]}` after 10 nights": young, f"`{words[0]}` after {options.nights}": old}
            asking = [*HEALTHPIPE, *words, "--home"]
            compare({name: lambda n, h=home, a=asking: [*a, h.root] for name, home in homes.items()}, options.repeats)


if __name__ == "__main__":
    main()
