"""Counts the sender check's false alarms and catches on generated monthly counts of twenty facilities."""

import math
from collections import Counter
from types import SimpleNamespace

import numpy as np

from pipeline import Table, Text
from pipeline.assessment.earlier import BATCHES_REMEMBERED
from pipeline.assessment.senders import sender_warnings
from pipeline.model.declaration.modes import MODES
from pipeline.store.lake.sender_names import SenderNames

TABLE = Table("visits", sender="facility", columns=[Text("facility", safe=True)])
SIZES, HISTORIES, MONTHS, FACILITIES = (3, 30, 300, 3_000), 200, 12, 20
FAULTS = {"Sent nothing": 0, "A fifth of the rows": 0.2, "Half the rows": 0.5, "Twice the rows": 2}


def month(chance, rows, number):
    """Poisson counts around a level that varies by 10% at random, and by 15% with the season."""
    level = rows * (1 + 0.15 * math.sin(number * math.pi / 6)) * chance.lognormal(0, 0.1, FACILITIES)
    return dict(enumerate(chance.poisson(level).tolist()))


def warnings(counts, history):
    def facts(each):
        senders = {f"Facility {at}": (rows, 0) for at, rows in each.items() if rows}
        return SimpleNamespace(
            read={"file": True}, judged={"ledger": {}, "senders": senders, "already_loaded_by": None}
        )

    found = sender_warnings(
        SenderNames(None, TABLE, []),
        facts(counts),
        [facts(each) for each in history[-BATCHES_REMEMBERED:]],
        MODES["append"],
    )
    return [warning["sentence"] for warning in found]


def main() -> None:
    warned = Counter()
    for rows in SIZES:
        for seed in range(HISTORIES):
            chance = np.random.default_rng([rows, seed])
            *history, last = (month(chance, rows, seed + number) for number in range(MONTHS + 1))
            false = sum(len(warnings(history[at], history[:at])) for at in range(1, MONTHS))
            warned["No fault", rows] += false / (FACILITIES * (MONTHS - 1))
            for name, factor in FAULTS.items():
                said = warnings(last | {0: round(last[0] * factor)}, history)
                warned[name, rows] += any(sentence.startswith("Facility 0 ") for sentence in said)
    print(f"| Facility-months that warned | {' | '.join(f'{rows:,} rows' for rows in SIZES)} |\n|---|{'---:|' * 4}")
    for name in ("No fault", *FAULTS):
        print(f"| {name} | {' | '.join(f'{warned[name, rows] / HISTORIES:.1%}' for rows in SIZES)} |")


if __name__ == "__main__":
    main()
