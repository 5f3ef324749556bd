"""Faults that no row rule sees: how a table differs from the batches before it.

A change counts when it is large in itself, beyond sampling noise, and beyond how the earlier batches varied.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import exp, hypot, log, sqrt
from statistics import median
from typing import NamedTuple

from pipeline.assessment.earlier import TableFacts
from pipeline.batches.kinds import Kind
from pipeline.engine.reading.notes import listed
from pipeline.model.declaration.modes import LoadMode
from pipeline.model.facts.problems import Problem, warning
from pipeline.model.facts.steps import JudgeFacts, Measure

DRIFT = ("rows", "quarantine", "empty", "columns", "distribution")
Figures = dict[str, object]
STANDARD_ERRORS = 5
USUAL_STEPS = 4
FEWEST_ROWS = 5
"""A share that is off by no more rows than this says nothing about the sender."""
ROW_COUNT_FACTOR = 1.3
QUARANTINE_POINTS = 0.02
EMPTY_POINTS = 0.10
# Per quantile: its name, the least factor that counts, and its standard error in units of sigma over root n.
QUANTILES = [("lowest", 1.6, 1.7), ("median", 1.3, 1.25), ("highest", 1.6, 1.7)]
# A word in a measure's name, the factor between two of its units, and the units when it rises and when it falls.
UNIT_CHANGES = [
    ("weight", 2.205, "pounds", "kilograms"),
    ("height", 2.54, "centimetres", "inches"),
    ("glucose", 18, "mg/dL", "mmol/L"),
    ("cholesterol", 38.7, "mg/dL", "mmol/L"),
    ("creatinine", 88.4, "µmol/L", "mg/dL"),
]


class Rows(NamedTuple):
    """The figures of the rows of a batch, or of one sender's period."""

    delivered: int
    kept: int
    quarantined: int
    empty: Mapping[str, int]
    measures: Mapping[str, Measure]


def drift_of(
    now: TableFacts, before: Sequence[TableFacts], mode: LoadMode, kind: Kind, *, by_period: bool = False
) -> list[Problem]:
    """Warns where a table differs from its earlier batches.

    Where rows are compared `by_period`, only the files' columns are compared here.
    """
    before = [facts for facts in before if mode.counts_a_table(has_rows=_has_records(facts))]
    if not before or now.judged["already_loaded_by"] or not mode.counts_a_table(has_rows=_has_records(now)):
        return []
    found: dict[str, Iterable[Figures]] = {
        "rows": _row_count(now, before, mode) if kind.has_a_usual_size and not by_period else (),
        "columns": _columns(now, before[-1], mode),
        **({} if by_period else changes_in(_as_rows(now.judged), [_as_rows(facts.judged) for facts in before])),
    }
    table = now.judged["ledger"]["table"]
    return [warning(code, table, **figures) for code in DRIFT for figures in found.get(code, ())]


def changes_in(now: Rows, before: Sequence[Rows]) -> dict[str, Iterator[Figures]]:
    return {
        "quarantine": _quarantine_share(now, before),
        "empty": _empty_shares(now, before),
        "distribution": _distributions(now, before),
    }


def _as_rows(facts: JudgeFacts) -> Rows:
    line, profile = facts["ledger"], facts["profile"]
    held = line["quarantined"] - sum(each["rows"] for each in facts.get("waiting", {}).values())
    return Rows(
        line["rows_in"], line["kept"] - profile.get("deletions", 0), held, profile["empty"], profile["measures"]
    )


def _has_records(facts: TableFacts) -> bool:
    return facts.judged["ledger"]["rows_in"] > facts.judged["profile"].get("deletions", 0)


def _usual_step(values: Sequence[float]) -> float:
    return USUAL_STEPS * median([abs(b - a) for a, b in pairwise(values)] or [0])


def _row_count(now: TableFacts, before: Sequence[TableFacts], mode: LoadMode) -> Iterator[Figures]:
    rows, earlier = now.judged["ledger"]["rows_in"], [facts.judged["ledger"]["rows_in"] for facts in before]
    logs, noise = [log(count + 1) for count in earlier], STANDARD_ERRORS / sqrt(max(rows, earlier[-1], 1))
    if (usual := mode.usual_rows(earlier)) is None:
        return
    # Matching the older batches is a return to normal.
    change = min(abs(log(rows + 1) - each) for each in (log(usual + 1), median(logs)))
    if change > max(log(ROW_COUNT_FACTOR), noise, _usual_step(logs)):
        yield {"rows": rows, "usual": usual}


def _share_change(now: tuple[int, int], before: Sequence[tuple[int, int]], least: float) -> tuple[float, float] | None:
    """Returns a share and the usual share, if they differ. Each pair is a part and its whole."""
    shares = [part / whole for part, whole in before if whole]
    if not now[1] or not shares:
        return None
    share, usual, size = now[0] / now[1], median(shares), median(whole for _, whole in before if whole)
    pooled = (now[0] + usual * size) / (now[1] + size)
    noise = STANDARD_ERRORS * sqrt(pooled * (1 - pooled) * (1 / now[1] + 1 / size))
    return (share, usual) if abs(share - usual) > max(least, noise, _usual_step(shares), FEWEST_ROWS / now[1]) else None


def _quarantine_share(now: Rows, before: Sequence[Rows]) -> Iterator[Figures]:
    latest, *earlier = [(rows.quarantined, rows.delivered) for rows in (now, *before)]
    if (change := _share_change(latest, earlier, QUARANTINE_POINTS)) and change[0] > change[1]:
        yield {"share": change[0], "usual": change[1]}


def _empty_shares(now: Rows, before: Sequence[Rows]) -> Iterator[Figures]:
    for column in now.empty:
        latest, *earlier = [(rows.empty[column], rows.kept) for rows in (now, *before) if column in rows.empty]
        if change := _share_change(latest, earlier, EMPTY_POINTS):
            yield {"column": column, "share": change[0], "usual": change[1]}


def _columns(now: TableFacts, last: TableFacts, mode: LoadMode) -> Iterator[Figures]:
    if now.read["file"] and last.read["file"] and not now.read.get("fed"):
        for one, other, form in ((now.read, last.read, "new"), (last.read, now.read, "gone")):
            differing = [name for name in one["headers"] if name not in other["headers"]]
            undeclared = {name for name in differing if one["headers"][name] in one.get("unknown_columns", ())}
            if names := mode.surprising_columns(differing, undeclared):
                yield {"form": form, "columns": listed(one, names)}


def _distributions(now: Rows, before: Sequence[Rows]) -> Iterator[Figures]:
    for label, measure in now.measures.items():
        if not (earlier := [found for rows in before if (found := rows.measures.get(label))]):
            continue
        series = list(zip(*(each["log_quantiles"] for each in earlier), strict=True))
        deviation = (median(series[2]) - median(series[0])) / 2.56
        error = deviation * hypot(*(1 / sqrt(each["values"]) for each in (measure, earlier[-1])))
        for at in (1, 0, 2):
            (what, factor, inflation), value, usual = QUANTILES[at], measure["log_quantiles"][at], median(series[at])
            if abs(value - usual) > max(log(factor), STANDARD_ERRORS * inflation * error, _usual_step(series[at])):
                shown = measure.get("shown_as", label.partition(" of ")[0])
                yield _figures(what, shown, value, usual)
                break


def _figures(quantile: str, measure: str, value: float, usual: float) -> Figures:
    factor, has_risen = exp(abs(value - usual)), value > usual
    moves = ("halved", "doubled") if 1.8 < factor < 2.4 else ("fallen", "risen")
    figures: Figures = {"quantile": quantile, "measure": measure, "moved": moves[has_risen]}
    figures |= {"usual": _rounded(usual), "value": _rounded(value)}
    for word, ratio, up, down in UNIT_CHANGES:
        if word in measure.lower() and abs(log(factor / ratio)) < 0.3:
            return figures | {"form": "unit", "unit": up if has_risen else down}
    return figures


def _rounded(logarithm: float) -> str:
    return f"{float(f'{exp(logarithm):.2g}'):g}"
