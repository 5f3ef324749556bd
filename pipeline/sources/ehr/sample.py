"""A seeded, defect-free export of any size. 1,150 patients give about 1.2 million rows."""

import csv
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import date, datetime, time, timedelta
from pathlib import Path
from random import Random
from uuid import UUID

from pipeline.sources.ehr import sample_catalogue as catalogue
from pipeline.sources.people import made_up_name

HEADERS = {
    "patients": "Id,BIRTHDATE,DEATHDATE,SSN,DRIVERS,PASSPORT,PREFIX,FIRST,MIDDLE,LAST,SUFFIX,MAIDEN,MARITAL,"
    "RACE,ETHNICITY,GENDER,BIRTHPLACE,ADDRESS,CITY,STATE,COUNTY,FIPS,ZIP,LAT,LON,HEALTHCARE_EXPENSES,"
    "HEALTHCARE_COVERAGE,INCOME",
    "encounters": "Id,START,STOP,PATIENT,ORGANIZATION,PROVIDER,PAYER,ENCOUNTERCLASS,CODE,DESCRIPTION,"
    "BASE_ENCOUNTER_COST,TOTAL_CLAIM_COST,PAYER_COVERAGE,REASONCODE,REASONDESCRIPTION",
    "conditions": "START,STOP,PATIENT,ENCOUNTER,SYSTEM,CODE,DESCRIPTION",
    "observations": "DATE,PATIENT,ENCOUNTER,CATEGORY,CODE,DESCRIPTION,VALUE,UNITS,TYPE",
    "medications": "START,STOP,PATIENT,PAYER,ENCOUNTER,CODE,DESCRIPTION,BASE_COST,PAYER_COVERAGE,DISPENSES,"
    "TOTALCOST,REASONCODE,REASONDESCRIPTION",
    "procedures": "START,STOP,PATIENT,ENCOUNTER,SYSTEM,CODE,DESCRIPTION,BASE_COST,REASONCODE,REASONDESCRIPTION",
}
DIABETIC_EVERY = 10
CLINICS = {
    str(UUID(int=Random(name).getrandbits(128), version=4)): f"{name} Clinic"
    for name in ("Hillside", "Lakeview", "Riverside", "Harbour", "Meadow", "Northgate")
}

Write = Callable[[Iterable[object]], object]


def write_export(folder: Path, patients: int, seed: int, as_of: date) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as files:
        write: dict[str, Write] = {}
        for table, header in HEADERS.items():
            file = files.enter_context((folder / f"{table}.csv").open("w", encoding="utf-8", newline=""))
            write[table] = csv.writer(file, lineterminator="\n").writerow
            write[table](header.split(","))
        file = files.enter_context((folder / "organizations.csv").open("w", encoding="utf-8", newline=""))
        csv.writer(file, lineterminator="\n").writerows([("Id", "NAME"), *CLINICS.items()])
        for number in range(patients):
            Life(Random(f"{seed}/{number}"), write, as_of, number).tell()


def _stamp(moment: datetime) -> str:
    return f"{moment.isoformat()}Z"


class Life:
    def __init__(self, random: Random, write: dict[str, Write], as_of: date, number: int) -> None:
        self.random, self.write, self.number = random, write, number
        self.id, clinic, self.provider, self.payer = (self._uuid() for _ in range(4))
        self.clinic = list(CLINICS)[UUID(clinic).int % len(CLINICS)]
        self.diabetic = number % DIABETIC_EVERY == 0
        self.born = as_of - timedelta(days=random.randint(30 * 365 if self.diabetic else 400, 92 * 365))
        dies = (as_of - self.born).days > 60 * 365 and random.random() < 0.12
        self.died = as_of - timedelta(days=random.randint(1, 1500)) if dies else None
        self.last_day = self.died or as_of - timedelta(days=1)
        # Most diabetics are followed up; some were never tested, and some have lapsed.
        lapse = random.choices([0, random.randint(400, 1200), 36_500], weights=[65, 25, 10])[0]
        self.tested_until = as_of - timedelta(days=lapse)

    def tell(self) -> None:
        self._patient()
        span = min((self.last_day - self.born).days, 3650)
        days = sorted((self.random.randint(0, span) for _ in range(self.random.randint(18, 100))), reverse=True)
        for visit, days_before in enumerate(days):
            midnight = datetime.combine(self.last_day - timedelta(days=days_before), time())
            self.visit(midnight + timedelta(seconds=self.random.randint(7 * 3600, 18 * 3600)), visit)

    def _uuid(self) -> str:
        return str(UUID(int=self.random.getrandbits(128), version=4))

    def _cost(self, most: float) -> str:
        return f"{self.random.uniform(most / 10, most):.2f}"

    def _patient(self) -> None:
        random = self.random
        town = made_up_name(random, 2) + "ton"
        self.write["patients"]([
            self.id, self.born, self.died, f"999-{random.randint(10, 99)}-{random.randint(1000, 9999)}", "", "", "",
            made_up_name(random, 2), "", made_up_name(random, 3), "", "", random.choice(["M", "S", ""]),
            random.choice(["white", "black", "asian", "other"]), random.choice(["hispanic", "nonhispanic"]),
            random.choice("FM"), town, f"{random.randint(1, 999)} {made_up_name(random, 2)} Road", town,
            "Massachusetts", "", "", f"0{random.randint(1000, 2799)}" if random.random() < 0.8 else "",
            f"{random.uniform(41.5, 42.8):.6f}", f"{random.uniform(-73.2, -70.1):.6f}",
            self._cost(400_000), self._cost(200_000), random.randint(8_000, 160_000),
        ])  # fmt: skip

    def visit(self, start: datetime, visit: int) -> None:
        random, write = self.random, self.write
        encounter, when = self._uuid(), _stamp(start)
        end = _stamp(start + timedelta(minutes=random.randint(15, 120)))
        ids = (self.id, encounter)
        write["encounters"]([
            encounter, when, end, self.id, self.clinic, self.provider, self.payer, *random.choice(catalogue.VISITS),
            self._cost(200), self._cost(3000), self._cost(1500), "", "",
        ])  # fmt: skip
        if self.diabetic and visit == 2:
            write["conditions"]([start.date(), "", *ids, "SNOMED-CT", *random.choice(catalogue.DIABETES)])
            self._prescribe(start, encounter, catalogue.METFORMIN, None)
        if random.random() < 0.6:
            resolved = start.date() + timedelta(days=random.randint(5, 60))
            stop = resolved if resolved <= self.last_day else ""
            write["conditions"]([start.date(), stop, *ids, "SNOMED-CT", *random.choice(catalogue.CONDITIONS)])
        if random.random() < 0.87:
            self._prescribe(start, encounter, random.choice(catalogue.DRUGS), random.randint(7, 180))
        for _ in range(random.choices(range(6), weights=[10, 14, 19, 21, 19, 17])[0]):
            write["procedures"](
                [when, end, *ids, "SNOMED-CT", *random.choice(catalogue.PROCEDURES), self._cost(900), "", ""]
            )
        self._observe(start, encounter)

    def _prescribe(self, start: datetime, encounter: str, drug: tuple[str, str], days: int | None) -> None:
        stop = start + timedelta(days=days) if days else None
        cost, dispenses = self._cost(300), self.random.randint(1, 12)
        self.write["medications"]([
            _stamp(start), _stamp(stop) if stop and stop.date() <= self.last_day else "", self.id, self.payer,
            encounter, *drug, cost, "0.00", dispenses, f"{float(cost) * dispenses:.2f}", "", "",
        ])  # fmt: skip

    def _observe(self, start: datetime, encounter: str) -> None:
        random, write, when = self.random, self.write["observations"], _stamp(start)
        measures = catalogue.VITALS + (catalogue.LABS if random.random() < 0.42 else [])
        if self.diabetic and start.date() <= self.tested_until and random.random() < 0.6:
            measures.append(catalogue.A1C)
        elif not self.diabetic and random.random() < 0.09:
            measures.append(catalogue.A1C._replace(mean=5.4, spread=0.4))
        for category, code, description, units, mean, spread in measures:
            value = mean + spread * max(-3, min(3, random.gauss()))
            value = round(value) if units == "mm[Hg]" else value
            write([when, self.id, encounter, category, code, description, f"{value:.1f}", units, "numeric"])
        # Real exports have these too, and none is a defect: text results, no encounter, exact repeats.
        if random.random() < 0.4:
            smoking = catalogue.SMOKING[self.number % 3]
            write([when, self.id, encounter, "social-history", "72166-2", "Smoking status", smoking, "", "text"])
        for _ in range(random.choices([0, 1, 2], weights=[92, 7, 1])[0]):
            write([when, self.id, "", "", "QOLS", "Quality of life score", "0.9", "{score}", "numeric"])
