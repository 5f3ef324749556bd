"""1,000 facilities report for 36 months. Times the page of quality over time, and one facility's re-send.

The targets are twice the console's first page, and twice that file's time in an empty home.
"""

import argparse
import statistics
import tempfile
import threading
import time
import urllib.request
from datetime import date
from itertools import pairwise
from pathlib import Path
from random import Random

import uvicorn
from measure import HEALTHPIPE, compare

from pipeline.console import console_app
from pipeline.running.deliveries import run_delivery
from pipeline.store.disk.home import Home

SOURCE = """
from pipeline import *
cases = Table("cases", sender="facility", period="day", files=["*"],
              columns=[Text("facility", safe=True), Date("day"), Integer("cases")])
totals = Derived("totals", layer="gold", reads=["clean.cases"],
                 sql="SELECT facility, _period AS period, sum(cases) AS cases FROM clean.cases GROUP BY ALL",
                 columns=[Text("facility"), Text("period"), Integer("cases")])
source = Source("own", mode="periods", tables=[cases], derived=[totals], indicators=Indicators("gold.totals"))
"""
PORT = 38_029


def home_at(root: Path) -> Home:
    (root / "sources").mkdir(parents=True)
    (root / "sources" / "own.py").write_text(SOURCE)
    return Home(root)


def write_month(path: Path, month: date, facilities: range, chance: Random, absent: float) -> Path:
    lines = [
        f"Facility {facility},{month.replace(day=day)},{'x' if chance.random() < 0.005 else chance.randint(20, 40)}"
        for facility in facilities
        if chance.random() >= absent
        for day in range(1, 29)
    ]
    path.write_text("\n".join(["facility,day,cases", *lines]))
    return path


def time_pages(home: Home) -> None:
    server = uvicorn.Server(uvicorn.Config(console_app(home, PORT, "token", 2**20), port=PORT, log_config=None))
    threading.Thread(target=server.run, daemon=True).start()
    while not server.started:
        time.sleep(0.1)
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({}))

    def seconds(path: str) -> float:
        started = time.perf_counter()
        browser.open(f"http://127.0.0.1:{PORT}{path}").read()
        return time.perf_counter() - started

    seconds("/?token=token")
    cold = seconds("/source/own")
    first, page = map(statistics.median, zip(*((seconds("/"), seconds("/source/own")) for _ in range(7)), strict=True))
    print("\n| Page | Seconds | Against the first |\n|---|---:|---:|")
    for name, took in (("The first page", first), ("Quality", page), ("Quality, first after a change", cold)):
        print(f"| {name} | {took:.3g} | {took / first:.2f} |")
    server.should_exit = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facilities", type=int, default=1000)
    parser.add_argument("--months", type=int, default=36)
    given, chance = parser.parse_args(), Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        home, months = home_at(root / "full"), [date(2023 + n // 12, n % 12 + 1, 1) for n in range(given.months + 1)]
        for month, after in pairwise(months):
            path = write_month(root / f"m{month:%Y%m}.csv", month, range(given.facilities), chance, 0.03)
            run_delivery(home, "own", path, as_of=after.replace(day=10))
        time_pages(home)

        def resend(into: Home, round: int) -> list[object]:
            path = write_month(root / f"again{round}.csv", months[-3], range(1), Random(round), 0)
            return [*HEALTHPIPE, "run", "own", path, "--as-of", months[-1].replace(day=20), "--home", into.root]

        compare(
            {
                "One facility's file, in an empty home": lambda round: resend(home_at(root / f"empty{round}"), round),
                "As a re-send": lambda round: resend(home, round),
            },
            repeats=3,
        )


if __name__ == "__main__":
    main()
