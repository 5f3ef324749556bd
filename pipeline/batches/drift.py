"""Faults that no row rule sees: how a table differs from the batches before it.

A change counts when it is large in itself, beyond sampling noise, and beyond how the earlier batches varied.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import exp, hypot, log, sqrt
from statistics import median
from typing import TypedDict

from pipeline.batches.history import TableFacts
from pipeline.batches.holds import percent
from pipeline.batches.kinds import Kind
from pipeline.engine.reading.notes import listed
from pipeline.model.modes import LoadMode

STANDARD_ERRORS = 5
USUAL_STEPS = 4
ROW_COUNT_FACTOR = 1.3
QUARANTINE_POINTS = 0.02
EMPTY_POINTS = 0.10
# Per quantile: its name, the least factor that counts, and its standard error in units of sigma over root n.
QUANTILES = [("lowest tenth", 1.6, 1.7), ("median", 1.3, 1.25), ("highest tenth", 1.6, 1.7)]
# A word in a measure's name, the factor between two of its units, and the units when it rises and when it falls.
UNIT_CHANGES = [
    ("weight", 2.205, "pounds", "kilograms"),
    ("height", 2.54, "centimetres", "inches"),
    ("glucose", 18, "mg/dL", "mmol/L"),
    ("cholesterol", 38.7, "mg/dL", "mmol/L"),
    ("creatinine", 88.4, "µmol/L", "mg/dL"),
]


class Drift(TypedDict):
    kind: str
    sentence: str


def drift_of(now: TableFacts, before: Sequence[TableFacts], mode: LoadMode, kind: Kind) -> list[Drift]:
    if mode.is_partial:
        before = [facts for facts in before if _has_records(facts)] if _has_records(now) else []
    if not before or now.judged["already_loaded_by"] or now.judged["ledger"].get("mended"):
        return []
    table = now.judged["ledger"]["table"]
    sentences = {
        "rows": _row_count(now, before, mode) if kind.has_a_usual_size else (),
        "quarantine": _quarantine_share(now, before),
        "empty": _empty_shares(now, before),
        "columns": _columns(now, before[-1]),
        "distribution": _distributions(now, before),
    }
    return [
        Drift(kind=what, sentence=f"In {table}, {each}.".replace("?.", "?"))
        for what, found in sentences.items()
        for each in found
    ]


def _has_records(facts: TableFacts) -> bool:
    return facts.judged["ledger"]["rows_in"] > facts.judged["profile"].get("deletions", 0)


def _usual_step(values: Sequence[float]) -> float:
    return USUAL_STEPS * median([abs(b - a) for a, b in pairwise(values)] or [0])


def _row_count(now: TableFacts, before: Sequence[TableFacts], mode: LoadMode) -> Iterator[str]:
    rows, earlier = now.judged["ledger"]["rows_in"], [facts.judged["ledger"]["rows_in"] for facts in before]
    logs, noise = [log(count + 1) for count in earlier], STANDARD_ERRORS / sqrt(max(rows, earlier[-1], 1))
    if (usual := mode.usual_rows(earlier)) is None:
        return
    # Matching the older batches is a return to normal.
    change = min(abs(log(rows + 1) - each) for each in (log(usual + 1), median(logs)))
    if change > max(log(ROW_COUNT_FACTOR), noise, _usual_step(logs)):
        yield f"the number of rows is {rows:,}, against {usual:,} before"


def _share_change(now: tuple[int, int], before: Sequence[tuple[int, int]], least: float) -> tuple[float, float] | None:
    """Each pair is a part and its whole. Returns the share and the usual share, if they differ."""
    shares = [part / whole for part, whole in before if whole]
    if not now[1] or not shares:
        return None
    share, usual, size = now[0] / now[1], median(shares), median(whole for _, whole in before if whole)
    pooled = (now[0] + usual * size) / (now[1] + size)
    noise = STANDARD_ERRORS * sqrt(pooled * (1 - pooled) * (1 / now[1] + 1 / size))
    return (share, usual) if abs(share - usual) > max(least, noise, _usual_step(shares)) else None


def _quarantine_share(now: TableFacts, before: Sequence[TableFacts]) -> Iterator[str]:
    latest, *earlier = [(f.judged["ledger"]["quarantined"], f.judged["ledger"]["rows_in"]) for f in (now, *before)]
    if (change := _share_change(latest, earlier, QUARANTINE_POINTS)) and change[0] > change[1]:
        yield f"{percent(change[0])} of the rows are quarantined, against {percent(change[1])} before"


def _empty_shares(now: TableFacts, before: Sequence[TableFacts]) -> Iterator[str]:
    for column in now.judged["profile"]["empty"]:
        having = (f.judged for f in (now, *before) if column in f.judged["profile"]["empty"])
        latest, *earlier = [
            (f["profile"]["empty"][column], f["ledger"]["kept"] - f["profile"].get("deletions", 0)) for f in having
        ]
        if change := _share_change(latest, earlier, EMPTY_POINTS):
            yield f"{column} is empty in {percent(change[0])} of the rows, against {percent(change[1])} before"


def _columns(now: TableFacts, last: TableFacts) -> Iterator[str]:
    if now.read["file"] and last.read["file"] and not now.read.get("fed"):
        for one, other, what in ((now, last, "are new"), (last, now, "have vanished")):
            if names := [name for name in one.read["headers"] if name not in other.read["headers"]]:
                yield f"these columns {what}: {listed(one.read, names)}"


def _distributions(now: TableFacts, before: Sequence[TableFacts]) -> Iterator[str]:
    for label, measure in now.judged["profile"]["measures"].items():
        if not (earlier := [found for f in before if (found := f.judged["profile"]["measures"].get(label))]):
            continue
        series = list(zip(*(each["log_quantiles"] for each in earlier), strict=True))
        deviation = (median(series[2]) - median(series[0])) / 2.56
        error = deviation * hypot(*(1 / sqrt(each["values"]) for each in (measure, earlier[-1])))
        for at in (1, 0, 2):
            (what, factor, inflation), value, usual = QUANTILES[at], measure["log_quantiles"][at], median(series[at])
            if abs(value - usual) > max(log(factor), STANDARD_ERRORS * inflation * error, _usual_step(series[at])):
                shown = measure.get("shown_as", label.partition(" of ")[0])
                yield _in_words(what, shown, value, usual)
                break


def _in_words(quantile: str, measure: str, value: float, usual: float) -> str:
    factor, has_risen = exp(abs(value - usual)), value > usual
    moved = "has risen" if has_risen else "has fallen"
    moved = ("has doubled" if has_risen else "has halved") if 1.8 < factor < 2.4 else moved
    fitting = (c for c in UNIT_CHANGES if c[0] in measure.lower() and abs(log(factor / c[1])) < 0.3)
    unit = next((up if has_risen else down for _, _, up, down in fitting), "another unit")
    subject = measure if quantile == "median" else f"the {quantile} of {measure}"
    return f"{subject} {moved}, from about {_rounded(usual)} to {_rounded(value)}; {unit}?"


def _rounded(logarithm: float) -> str:
    return f"{float(f'{exp(logarithm):.2g}'):g}"
