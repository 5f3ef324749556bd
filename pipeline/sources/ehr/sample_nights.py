"""What a hospital sends on each night after the full load: about 1% of its rows, new, changed or deleted."""

import csv
from datetime import date, datetime, time, timedelta
from pathlib import Path
from random import Random

from pipeline.sources.ehr.sample import HEADERS, Life

ROWS_PER_PATIENT, ROWS_PER_VISIT = 1080, 18
Tables = dict[str, list[list[object]]]


def write_night(folder: Path, patients: int, seed: int, as_of: date, night: int) -> None:
    """Writes the changes of the night that is `night` days after the full load.

    `patients`, `seed` and `as_of` are that load's.
    """
    random, sent = Random(f"{seed}/night {night}"), _no_rows()
    morning = datetime.combine(as_of + timedelta(night - 1), time(8))

    def life(number: int, rows: Tables) -> Life:
        write = {table: lambda row, own=own: own.append(list(row)) for table, own in rows.items()}
        return Life(Random(f"{seed}/{number}"), write, as_of, number)  # type: ignore[arg-type]

    def visit(number: int) -> None:
        if not (patient := life(number, sent)).died:
            patient.random, patient.last_day, patient.tested_until = random, morning.date(), morning.date()
            patient.visit(morning + timedelta(seconds=random.randrange(36_000)), 0)

    for _ in range(round(0.009 * patients * ROWS_PER_PATIENT / ROWS_PER_VISIT)):
        visit(random.randrange(patients))
    for number in random.sample(range(patients), max(patients // 200, min(patients, 3))):
        life(number, before := _no_rows()).tell()
        _revise(before, sent, random, morning.date())
    # A new patient's first visit comes a night before the registration.
    visit(patients + night)
    life(patients + night - 1, registered := _no_rows()).tell()
    sent["patients"] += registered["patients"]

    folder.mkdir(parents=True, exist_ok=True)
    for table, header in ((table, header.split(",")) for table, header in HEADERS.items() if sent[table]):
        with (folder / f"{table}.csv").open("w", encoding="utf-8", newline="") as file:
            rows = ([*row, ""][: len(header) + 1] for row in sent[table])
            csv.writer(file, lineterminator="\n").writerows([[*header, "DELETED"], *rows])


def _no_rows() -> Tables:
    return {table: [] for table in HEADERS}


def _revise(before: Tables, sent: Tables, random: Random, day: date) -> None:
    """A patient moves or dies, a sixth of the results are sent again with some corrected, and one order is void."""
    (patient,) = before["patients"]
    if random.random() < 0.2 and not patient[2]:
        patient[2] = day
    else:
        patient[17] = f"{random.randint(1, 999)} New Road"
    sent["patients"].append(patient)
    for row in (row for row in before["observations"] if row[2] and random.random() < 1 / 6):
        is_corrected = row[-1] == "numeric" and random.random() < 0.5
        sent["observations"].append(
            [*row[:6], f"{float(str(row[6])) * 1.02:.1f}" if is_corrected else row[6], *row[7:]]
        )
    sent["encounters"].append([*(visit := random.choice(before["encounters"]))[:11], "0.00", *visit[12:]])
    sent["procedures"] += [[*row, "true"] for row in before["procedures"][-1:]]
