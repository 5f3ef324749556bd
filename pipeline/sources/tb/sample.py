"""A seeded register with OCR faults. It counts the metrics from the patients it invented, not from its output."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path
from random import Random

from pipeline.sources.people import made_up_name
from pipeline.sources.tb import form

LINES_PER_PAGE = 5
PAGES_PER_BOOK = 40
GROUPS = {group.field: group for group in form.GROUPS}
WEIGHTS = {
    "sex": [60, 40],
    "treatment_regimen": [92, 3, 2, 3],
    "disease_site": [75, 25],
    "treatment_history": [86, 7, 2, 1, 2, 2],
    "treat_outcome": [45, 40, 8, 1, 4, 2],
    "hiv_status": [42, 55, 3],
    "dst_result": [0, 95, 5],
}
ALWAYS_ASKED = {"sex", "treatment_regimen", "disease_site", "treatment_history", "hiv_status", "how_diagnosed"}
METRICS = {
    "total_female": ("sex", {"female"}),
    "total_male": ("sex", {"male"}),
    "total_standard_regimen": ("treatment_regimen", {"regimen_stan"}),
    "total_other_regimen": ("treatment_regimen", {"regimen_other"}),
    "total_pulmonary_tb": ("disease_site", {"pulmonary"}),
    "total_previously_treated": ("treatment_history", {"relap", "ralf", "fail", "other"}),
    "total_resistant_tb": ("dst_result", {"dst_res"}),
    "total_positive_outcome": ("treat_outcome", {"cured", "completed"}),
    "total_hiv_positive": ("hiv_status", {"positive"}),
    "total_enrolled_prp": ("enrolled_prp", {"yes"}),
    "total_completed_prp": ("prp_outcome", {"completed"}),
}
BLANK_LINE = (
    {"Page_ID": "", "Record_number": "", "discard_row": "false", "discard_page": "false", "participant_age": "___"}
    | form.BLANK_NUMBERS
    | dict.fromkeys([*form.PERSONAL, "treatment_regimen_other"], "")
    | dict.fromkeys([*form.KEY_DATES, *form.OTHER_DATES], form.BLANK_DATES[0])
    | dict.fromkeys(form.SMEARS, "_")
    | dict.fromkeys([*form.SMEARS.values(), *(g.oval(option) for g in form.GROUPS for option in g.labels)], "false")
)
REGISTER = "mat_pip_MW_TB_Register_v1.csv"
HEADER = [name.replace("smear_result_5", "smea_result_5") for name in BLANK_LINE]


@dataclass
class Line:
    boxes: dict[str, str] = field(default_factory=BLANK_LINE.copy)
    """What OCR read."""
    answers: dict[str, str] = field(default_factory=dict)
    """The answers that can still be known from it."""
    age: float | None = None
    tested_for_resistance: bool = False
    fate: str = "excluded"
    days: dict[str, date] = field(default_factory=dict)
    """By box, the day on which it was filled in."""

    def mark(self, group: str, option: str) -> None:
        self.boxes[GROUPS[group].oval(option)] = "true"
        self.answers[group] = option


def write_register(folder: Path, lines: int, seed: int, as_of: date) -> dict[str, float]:
    """Returns the 14 metrics, and how many lines are kept, quarantined and excluded."""
    random = Random(seed)
    truth: Counter[str] = Counter(dict.fromkeys([*METRICS, "total_resistant_tests", "quarantined", "excluded"], 0))
    ages = []
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / REGISTER).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(HEADER)
        for line in _scans(random, lines, as_of):
            writer.writerow(line.boxes.values())
            truth[line.fate] += 1
            if line.fate == "kept":
                truth.update(
                    metric for metric, (group, options) in METRICS.items() if line.answers.get(group) in options
                )
                truth["total_resistant_tests"] += line.tested_for_resistance
                ages += [] if line.age is None else [line.age]
    _write_books(folder, random, 1 + lines // (LINES_PER_PAGE * PAGES_PER_BOOK))
    return {**truth, "total_treated": truth["kept"], "average_age": sum(ages) / max(len(ages), 1)}


def write_earlier(folder: Path, lines: int, seed: int, as_of: date, day: date) -> None:
    """The same register as it had been scanned by an earlier day. Some facilities are behind with their scanning."""
    write_register(folder, lines, seed, as_of)
    facilities = 1 + (1 + lines // (LINES_PER_PAGE * PAGES_PER_BOOK)) // 3
    with (folder / REGISTER).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(HEADER)
        for line in _scans(Random(seed), lines, as_of):
            facility = (int(line.boxes["Page_ID"][1:6]) - 1) % facilities
            is_behind = Random(f"{seed} {facility} {day}").random() < 0.25
            scanned = day - timedelta(days=45 if is_behind else 0)
            if line.days.get("tb_reg_date", date.min) < scanned:
                blank = {box: BLANK_LINE[box] for box, filled in line.days.items() if filled >= scanned}
                outcome = (GROUPS["treat_outcome"].oval(option) for option in GROUPS["treat_outcome"].labels)
                blank |= dict.fromkeys(outcome if "outcome_date" in blank else (), "false")
                writer.writerow((line.boxes | blank).values())


def _scans(random: Random, lines: int, as_of: date) -> Iterator[Line]:
    page = 0
    while lines > 0:
        book, number = divmod(page, PAGES_PER_BOOK)
        page += 1
        struck_out = random.random() < 0.005
        records = [_line(random, as_of, f"MTB-{book + 1:05}-{number + 1:03}-{n + 1:02}") for n in range(LINES_PER_PAGE)]
        for position, line in enumerate(records, 1):
            line.boxes |= {"Page_ID": f"A{book + 1:05}{number + 1:03}", "Record_number": str(position)}
            if struck_out:
                line.boxes["discard_page"], line.fate = "true", "excluded"
        if lines >= 2 * LINES_PER_PAGE and random.random() < 0.01:
            earlier = [
                replace(r, answers={}, fate="excluded" if r.fate == "excluded" else "quarantined") for r in records
            ]
            records = earlier + records
        yield from records[:lines]
        lines -= len(records)


def _line(random: Random, as_of: date, tb_number: str) -> Line:
    if random.random() < 0.06:
        return Line()
    line = _patient(random, as_of, tb_number)
    _misread(random, line)
    if (chance := random.random()) < 0.02:
        box = "discard_row" if chance < 0.012 else random.choice(["tb_reg_date", "tb_reg_number"])
        line.boxes[box], line.fate = "true" if box == "discard_row" else BLANK_LINE[box], "excluded"
    return line


def _patient(random: Random, as_of: date, tb_number: str) -> Line:
    line = Line(fate="kept")
    registered = as_of - timedelta(days=random.randint(1, 720))

    def write_date(box: str, days_later: int) -> bool:
        if (day := registered + timedelta(days=days_later)) <= as_of:
            line.days[box] = day
            line.boxes[box] = day.strftime("%d/%m/%y" if random.random() < 0.1 else "%d/%m/%Y")
        return day <= as_of

    write_date("tb_reg_date", 0)
    line.boxes |= {
        "tb_reg_number": tb_number,
        "full_name": f"{made_up_name(random, 2)} {made_up_name(random, 3)}",
        "full_address": f"{made_up_name(random, 3)} village",
    }
    infant = random.random() < 0.03
    age = random.randint(1, 23) if infant else max(2, min(90, round(random.gauss(38, 15))))
    line.boxes["participant_age"], line.age = f"{age:_>3}", age / 12 if infant else age
    line.mark("age_unit", "m" if infant else "y")
    finished = write_date("outcome_date", random.randint(170, 200))
    for group in form.GROUPS:
        asked = {"age_unit": False, "treat_outcome": finished}.get(
            group.field, group.field in ALWAYS_ASKED or random.random() < 0.4
        )
        if asked:
            (option,) = random.choices(list(group.labels), WEIGHTS.get(group.field))
            on_second_line = line.answers.get("treatment_regimen") in ("regimen_bpalm", "regimen_bpal")
            line.mark(group.field, "dst_res" if group.field == "dst_result" and on_second_line else option)
    for test in ("lam", "xpert", "culture", "xray", "dst"):
        if f"{test}_result" in line.answers:
            write_date(f"{test}_date", -random.randint(0, 10))
    line.tested_for_resistance = "dst_result" in line.answers
    if line.answers["treatment_regimen"] == "regimen_other":
        line.boxes["treatment_regimen_other"] = "_2RHZE__10RH_"
    for (result, plus), month in zip(form.SMEARS.items(), (0, 2, 5, 6), strict=True):
        if random.random() < 0.6 and write_date(result.replace("result", "date"), 30 * month):
            grade = random.choice([0, 1, 2, 3, 6]) if month == 0 else 0
            line.boxes |= {result: str(grade), plus: str(1 <= grade <= 3).lower()}
    return line


def _misread(random: Random, line: Line) -> None:
    """Plants a scanner's faults in a line, and takes from the truth whatever each makes unknowable."""
    if random.random() < 0.015:
        line.boxes["participant_age"], line.age = random.choice(["3_5", "_4O", "l2_"]), None
    if random.random() < 0.01:
        line.boxes["smear_result"] = random.choice("OlS")
    if random.random() < 0.04:
        group = random.choice([name for name in line.answers if name not in ("dst_result", "treatment_regimen")])
        line.mark(group, random.choice([option for option in GROUPS[group].labels if option != line.answers[group]]))
        del line.answers[group]
        line.age = None if group == "age_unit" else line.age
    if random.random() < 0.04:
        box = random.choice([name for name in (*form.KEY_DATES, *form.OTHER_DATES) if line.boxes[name][0] != "_"])
        day, month, year = line.boxes[box].split("/")
        line.boxes[box] = random.choice([f"{day}/__/{year}", f"7{day[1]}/{month}/{year}", f"{day}/{month}/20__"])
        line.tested_for_resistance &= box != "dst_date"
        line.fate = "quarantined" if box in form.KEY_DATES else line.fate
    if random.random() < 0.004 and line.answers["treatment_regimen"] == "regimen_stan":
        line.mark("dst_result", "dst_res")
        line.fate = "quarantined"


def _write_books(folder: Path, random: Random, count: int) -> None:
    """The last book of a larger register is left out, as a newly issued one would be."""
    districts = [made_up_name(random, 3) for _ in range(3)]
    facilities = [(f"{made_up_name(random, 3)} Health Centre", random.choice(districts)) for _ in range(1 + count // 3)]
    lines = ["book_number,facility,district,org_unit"]
    for book in range(count - (count > 3)):
        place = book % len(facilities)
        lines.append(f"{book + 1:05},{','.join(facilities[place])},Sample{place:05}")
    (folder / "books.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    issues = "tag,field,book_number,page_number\nmultiple-answer-selected-check,,00001,\n"
    (folder / "form_issues.csv").write_text(issues, encoding="utf-8")
