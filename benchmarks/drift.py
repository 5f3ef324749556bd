"""Counts the drift check's false alarms and catches on generated histories of a lab extract."""

import argparse
import random
import tempfile
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

from pipeline import Number, Source, Table, Text
from pipeline.batches.arrival.requests import Request
from pipeline.batches.run import open_run
from pipeline.engine.steps.build import Runtime
from pipeline.store.disk.home import Home

TESTS = {
    "glucose": (100, 0.3),
    "creatinine": (0.95, 0.35),
    "sodium": (140, 0.02),
    "weight": (75, 0.25),
    "crp": (4, 1.2),
}
TABLE = Table(
    "results", measures={"value": ["test"]}, columns=[Text("test"), Number("value"), Text("ward", optional=True)]
)
SOURCE = Source("lab", tables=[TABLE], hold_above=1)
FAULTS = {
    "A third fewer rows": ("rows", {"size": 0.67}),
    "Twice the rows": ("rows", {"size": 2}),
    "8% more rows unreadable": ("quarantine", {"unreadable": 0.08}),
    "30% more cells empty": ("empty", {"empty": 0.3}),
    "A column renamed": ("columns", {"header": "test,value,unit"}),
    "Glucose in mmol/L": ("distribution", {"changed": ("glucose", 1 / 18, 1)}),
    "Weight in pounds": ("distribution", {"changed": ("weight", 2.2, 1)}),
    "One lab in four sends creatinine in µmol/L": ("distribution", {"changed": ("creatinine", 88, 0.25)}),
}


def delivery(chance, rows, size=1, unreadable=0, empty=0, header="test,value,ward", changed=("", 1, 0)):
    """Ordinary variation, as standard deviations: 5% in size, 3% in each test's level, 1.5 points in empty cells."""
    levels = {test: usual * chance.gauss(1, 0.03) for test, (usual, _) in TESTS.items()}
    unreadable, empty = unreadable + chance.uniform(0.005, 0.02), empty + chance.gauss(0.1, 0.015)
    lines = [header]
    for test in chance.choices(list(TESTS), k=round(rows * size * chance.gauss(1, 0.05))):
        value = levels[test] * chance.lognormvariate(0, TESTS[test][1])
        value *= changed[1] if test == changed[0] and chance.random() < changed[2] else 1
        lines.append(
            f"{test},{'?' if chance.random() < unreadable else f'{value:.2f}'},{'A' * (chance.random() > empty)}"
        )
    return "\n".join(lines)


def drift_kinds(home, month, text, *, publish):
    (path := home.root.with_name("results.csv")).write_text(text)
    request = Request(f"m{month}", path, date(2026, 1, 1) + timedelta(30 * month))
    with open_run(Runtime(home, "benchmark"), SOURCE, request) as run:
        if publish:
            run.publish()
        return {drift["kind"] for drift in run.build.drift(TABLE)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=10)
    histories, sizes, months = parser.parse_args().histories, (300, 3_000, 30_000), 11
    warned = Counter()
    for rows in sizes:
        for seed in range(histories):
            with tempfile.TemporaryDirectory() as folder:
                home, chance = Home(Path(folder) / "home"), random.Random(f"{rows} {seed}")
                for month in range(months):
                    warned["", rows] += bool(
                        drift_kinds(home, month, delivery(chance, rows * 1.01**month), publish=True)
                    )
                for name, (kind, fault) in FAULTS.items():
                    text = delivery(chance, rows * 1.01**months, **fault)
                    warned[name, rows] += kind in drift_kinds(home, months, text, publish=False)
    print(f"| Batches that warned | {' | '.join(f'{rows:,} rows' for rows in sizes)} |\n|---|---:|---:|---:|")
    for name, total in {"": histories * (months - 1), **dict.fromkeys(FAULTS, histories)}.items():
        print(f"| {name or 'No fault'} | {' | '.join(f'{warned[name, rows]} of {total}' for rows in sizes)} |")


if __name__ == "__main__":
    main()
