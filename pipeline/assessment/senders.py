"""Senders that fell silent, or whose count is unlike their own history.

These are the WHO data quality review's completeness of reporting, and its outliers by the modified Z-score.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import sqrt
from statistics import median

from pipeline.assessment.earlier import TableFacts
from pipeline.model.masking import MANY_PEOPLE, MASK, safety_of_senders, shape_of
from pipeline.model.modes import LoadMode
from pipeline.model.problems import Problem, warning
from pipeline.model.tables import Table
from pipeline.store.senders import BATCHES_EXPECTED

OF_SENDERS = ("silent", "outlier")
LEAST_FACTOR = 1.6
"""The review's limit of a third is for whole years. Months vary more."""
MODIFIED_Z = 3.5
MAD_PER_SIGMA = 0.6745
CHANCE = 4.5
"""A count must also be this many standard deviations from what chance alone would give."""
FEWEST_BATCHES = 3
SELDOM_NONE = 5
"""A sender with this many rows in a usual batch hardly ever has none by chance."""
FEW_SENDERS = 50
UNNAMED = "(no sender)"
Sent = Mapping[str, tuple[int, int]]


def sender_warnings(table: Table, now: TableFacts, before: Sequence[TableFacts], mode: LoadMode) -> list[Problem]:
    if mode.is_partial:
        before = [facts for facts in before if facts.read["file"]]
    sent = now.judged.get("senders")
    if sent is None or now.judged["already_loaded_by"] or (mode.is_partial and not now.read["file"]):
        return []
    history = [facts.judged["senders"] for facts in before if "senders" in facts.judged]
    names, found = Names(table, [sent, *history]), list[Problem]()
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
    if (
        not sending
        or len(earlier) - sending[-1] > BATCHES_EXPECTED
        or (mode.is_partial and len(sending) < FEWEST_BATCHES)
    ):
        return False
    is_large = median(earlier[at] for at in sending) >= SELDOM_NONE
    if is_large or not mode.cumulative:
        return len(sending) >= 0.75 * (sending[-1] - sending[0] + 1)
    return len(sending) == len(earlier)


def usual_if_far(rows: int, earlier: Sequence[int], mode: LoadMode) -> Iterator[int]:
    """The usual count, if this one is far from it."""
    if len(earlier) < FEWEST_BATCHES:
        return
    centre = median(earlier)
    sigma = median(abs(count - centre) for count in earlier) / MAD_PER_SIGMA
    # A snapshot grows, so the last one is as good a guide as the median. Matching either is normal.
    guides = [centre] if mode.cumulative else [earlier[-1], centre]
    is_far = (
        max(rows / guide, guide / rows) > LEAST_FACTOR
        and abs(rows - guide) > MODIFIED_Z * sigma
        and 2 * abs(sqrt(rows) - sqrt(guide)) > CHANCE
        for guide in guides
    )
    if all(is_far):
        yield round(guides[0])


class Names:
    """How senders are shown outside the lake. A lone value in a column of free text may be a person's name."""

    def __init__(self, table: Table, batches: Iterable[Sent], regular: Iterable[str] = ()) -> None:
        """The `regular` ones have reported for several periods, as no mistyped name does."""
        self._safety, self._known = safety_of_senders(table), set(regular)
        for sent in batches:
            least = 2 if len(sent) <= FEW_SENDERS else MANY_PEOPLE
            # One without rows is there because the settings list it.
            self._known |= {sender for sender, (rows, _) in sent.items() if rows >= least or not rows}

    def __getitem__(self, sender: str) -> str:
        if not sender or self._safety.identifying:
            return MASK if sender else UNNAMED
        is_safe = sender in self._known or self._safety.vouches_for(sender)
        return sender[:80] if is_safe else f"A sender of {shape_of(sender)}"
