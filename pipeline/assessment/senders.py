"""Senders that fell silent, or whose count is unlike their own history.

These are the WHO data quality review's completeness of reporting, and its outliers by the modified Z-score.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from math import sqrt
from statistics import median

from pipeline.assessment.earlier import TableFacts
from pipeline.assessment.sender_labels import SenderLabels
from pipeline.engine.database import Row
from pipeline.model.declaration.modes import FEWEST_BATCHES, LoadMode
from pipeline.model.facts.problems import Problem, warning
from pipeline.store.lake.published import Edition
from pipeline.store.views.senders import BATCHES_EXPECTED

OF_SENDERS = ("silent", "outlier", "fewer", "new_sender")
LEAST_FACTOR = 1.6
"""The review's limit of a third is for whole years. Months vary more."""
MODIFIED_Z = 3.5
MAD_PER_SIGMA = 0.6745
CHANCE = 4.5
"""A count must also be this many standard deviations from what chance alone would give."""
SELDOM_NONE = 5
"""A sender with this many rows in a usual batch hardly ever has none by chance."""
MISSED_ROWS = 10
"""A sender is silent once its usual share of what the others have sent since would be this many rows."""
FEWEST_ROWS_RANKED = 10
NEARLY_THE_SAME = 0.88


def sender_warnings(
    names: SenderLabels, now: TableFacts, before: Sequence[TableFacts], mode: LoadMode
) -> list[Problem]:
    before = [facts for facts in before if mode.counts_a_table(has_rows=bool(facts.read["file"]))]
    sent = now.judged.get("senders")
    if sent is None or now.judged["already_loaded_by"] or not mode.counts_a_table(has_rows=bool(now.read["file"])):
        return []
    history = [facts.judged["senders"] for facts in before if "senders" in facts.judged]
    table, found = names.names.table, list[Problem]()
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


def near_misses(names: SenderLabels, now: TableFacts, known: set[str]) -> Iterator[Problem]:
    """A new sender whose name is nearly a known one's. Names with different numbers are of different places."""

    def letters(sender: str) -> str:
        return re.sub(r"[\W_]", "", sender.casefold())

    spellings = {sender.upper() for sender in known}
    for sender in (each for each in now.judged.get("senders", ()) if each and each.upper() not in spellings):
        alike = {
            letters(each): each for each in sorted(known) if re.findall(r"\d+", each) == re.findall(r"\d+", sender)
        }
        for near in get_close_matches(letters(sender), alike, 1, NEARLY_THE_SAME):
            yield warning("new_sender", names.names.table.name, sender=names[sender], known=names[alike[near]])


def silent_senders(sent: Sequence[Row], editions: Sequence[Edition]) -> dict[str, str]:
    """Finds the senders that stopped while the others went on, each with the as-of date of its last new rows.

    `sent` has the `rows` that each `batch` had of each sender, who is in `whose`. A snapshot repeats the rows of a
    sender that has stopped, so there only a change in their number counts as new.
    """
    by_batch: dict[str, Counter[str]] = defaultdict(Counter)
    for each in sent:
        by_batch[each["batch"]][each["whose"]] += each["rows"]
    in_all, last_snapshot, last_day = Counter[str](), Counter[str](), dict[str, str]()
    missed_rows, missed_batches = defaultdict[str, float](float), Counter[str]()
    for edition in sorted(editions, key=lambda edition: (edition.as_of, edition.arrived)):
        delivered = new = +by_batch[edition.batch]
        if edition.is_whole:
            new = +Counter({whose: abs(rows - last_snapshot[whose]) for whose, rows in delivered.items()})
            last_snapshot = delivered
        # One facility's own upload says nothing of the others.
        for whose in in_all.keys() - new.keys() if len(new) > 1 or edition.is_whole else ():
            others = new.total() if whose in delivered else delivered.total()
            missed_rows[whose] += others * in_all[whose] / in_all.total()
            # A count can be the same twice by chance.
            missed_batches[whose] += 1 if whose in delivered else 2
        for whose in new:
            last_day[whose], missed_rows[whose], missed_batches[whose] = edition.as_of, 0, 0
        in_all += new
    return {w: last_day[w] for w in in_all if w and missed_rows[w] >= MISSED_ROWS and missed_batches[w] > 1}


def rank_of_share(flagged: int, rows: int) -> float:
    """The lower end of Wilson's 95% interval for the share. A share of a few rows is not ranked."""
    if rows < FEWEST_ROWS_RANKED or not flagged:
        return 0
    z2, flagged = 1.96**2, min(flagged, rows)
    return (flagged + z2 / 2 - sqrt(z2 * (flagged * (rows - flagged) / rows + z2 / 4))) / (rows + z2)
