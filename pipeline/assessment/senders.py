"""Senders that fell silent, or whose count is unlike their own history.

These are the WHO data quality review's completeness of reporting, and its outliers by the modified Z-score.
"""

from collections.abc import Iterator, Sequence
from math import sqrt
from statistics import median

from pipeline.assessment.earlier import TableFacts
from pipeline.model.modes import FEWEST_BATCHES, LoadMode
from pipeline.model.problems import Problem, warning
from pipeline.store.sender_names import SenderNames
from pipeline.store.senders import BATCHES_EXPECTED

OF_SENDERS = ("silent", "outlier")
LEAST_FACTOR = 1.6
"""The review's limit of a third is for whole years. Months vary more."""
MODIFIED_Z = 3.5
MAD_PER_SIGMA = 0.6745
CHANCE = 4.5
"""A count must also be this many standard deviations from what chance alone would give."""


def sender_warnings(names: SenderNames, now: TableFacts, before: Sequence[TableFacts], mode: LoadMode) -> list[Problem]:
    before = [facts for facts in before if mode.counts_a_table(has_rows=bool(facts.read["file"]))]
    sent = now.judged.get("senders")
    if sent is None or now.judged["already_loaded_by"] or not mode.counts_a_table(has_rows=bool(now.read["file"])):
        return []
    history = [facts.judged["senders"] for facts in before if "senders" in facts.judged]
    table, found = names.table, list[Problem]()
    for sender in sorted({*sent, *(sender for each in history for sender in each)} - {""}):
        rows, earlier = sent.get(sender, (0, 0))[0], [each.get(sender, (0, 0))[0] for each in history]
        if not rows and (sender in sent or _is_regular(earlier, mode)):
            usual = round(median([count for count in earlier if count] or [0]))
            form = "says" if usual else "listed"
            found.append(warning("silent", table.name, form=form, sender=names[sender], usual=usual))
        for usual in usual_if_far(rows, [count for count in earlier if count], mode) if rows else ():
            found.append(warning("outlier", table.name, sender=names[sender], rows=rows, usual=usual))
    return sorted(found, key=lambda problem: problem.code != "silent")


def _is_regular(earlier: Sequence[int], mode: LoadMode) -> bool:
    """Whether it sent so steadily, until lately, that its silence is news."""
    sending = [at for at, count in enumerate(earlier) if count]
    return bool(sending) and len(earlier) - sending[-1] <= BATCHES_EXPECTED and mode.is_steady(earlier)


def usual_if_far(rows: int, earlier: Sequence[int], mode: LoadMode) -> Iterator[int]:
    """The usual count, if this one is far from it."""
    if len(earlier) < FEWEST_BATCHES:
        return
    centre = median(earlier)
    sigma = median(abs(count - centre) for count in earlier) / MAD_PER_SIGMA
    guides = mode.usual_counts(earlier)  # Matching any of them is normal.
    is_far = (
        max(rows / guide, guide / rows) > LEAST_FACTOR
        and abs(rows - guide) > MODIFIED_Z * sigma
        and 2 * abs(sqrt(rows) - sqrt(guide)) > CHANCE
        for guide in guides
    )
    if all(is_far):
        yield round(guides[0])
