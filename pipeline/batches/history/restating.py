"""Judges published batches again, until each agrees with the decisions, the declaration and the other batches.

A change to one batch can reach those after it, and `impact` says which of their tables it does. Thresholds are not
applied a second time. Derived tables are made anew only for a batch that is judged again or is the last, since readers
have no other's.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from pipeline.batches.building.build import BatchBuild
from pipeline.batches.building.origins import Origin, Stored
from pipeline.batches.building.terms import Keep, basis_of, what_stays
from pipeline.batches.history.differences import comparing
from pipeline.batches.history.impact import Impact
from pipeline.batches.history.timeline import Timeline, stamp_of
from pipeline.batches.kinds import kind_of
from pipeline.engine.plan import Plan
from pipeline.engine.steps.fingerprints import shape
from pipeline.errors import HealthpipeError, StepError
from pipeline.model.facts.problems import Problem
from pipeline.store.lake.batches import Batch, batch_of
from pipeline.store.lake.published import OF_ALL_BATCHES, Edition, shown
from pipeline.store.tables.stack import Stack

# A later batch can change an earlier one, by a row that it replaces or that a released row waits behind.
MOST_PASSES = 10


def start_build(timeline: Timeline, batch: Batch, origin: Origin, keep: Keep) -> BatchBuild:
    """Plans a batch's build, after bringing the batches that it is added to into the declaration's present shape."""
    earlier = timeline.earlier_than(batch) if kind_of(timeline.source, batch).is_managed else []
    if earlier and (misfits := _misfits(timeline, batch, earlier)):
        timeline = _brought_to_agree(timeline, earlier, misfits)
    return BatchBuild(timeline, batch, origin, keep)


def restated(timeline: Timeline) -> Timeline:
    timeline = timeline.with_withdrawals()
    for chain in list(timeline.chains.values()):
        behind, misfits = any(map(timeline.is_behind, chain)), set[str]()
        if behind or len({edition.shape for edition in chain}) > 1:
            with suppress(HealthpipeError):  # If the declaration is needed, judging says what is wrong with it.
                misfits = _misfits(timeline, chain[-1], chain)
        # Batches that are all of an older shape agree with each other, and stay until one of them is judged.
        if behind or 0 < len(misfits) < len(chain):
            timeline = _brought_to_agree(timeline, chain, misfits)
    return timeline


def with_batches_rebuilt(timeline: Timeline, batches: Collection[str], keep: Keep | None = None) -> Timeline:
    """Judges these batches again, by default with today's settings, and brings the others into agreement with them."""
    timeline = timeline.with_withdrawals()
    for chain in list(timeline.chains.values()):
        if any(edition.batch in batches for edition in chain):
            timeline = _brought_to_agree(timeline, chain, batches, keep or what_stays(chain))
    return restated(timeline)


def judged_again(
    timeline: Timeline, edition: Edition, origin: Origin | None = None, keep: Keep = Keep.ALL
) -> tuple[Edition, list[Problem]]:
    """Judges an edition again, by default with its own settings. Also returns the holds that nobody can accept."""
    batch = batch_of(timeline.home, timeline.source.name, edition)
    timeline.runtime.say(f"judge batch {batch.name} of {batch.source} again")
    build = BatchBuild(timeline, batch, origin or Stored(), keep)
    again = replace(
        build.edition,
        accepted_despite=edition.accepted_despite,
        withdrawn=edition.withdrawn,
        # Its share of quarantined rows was let through once, and is not its own doing now.
        tolerated=[] if edition.accepted_despite else [hold for hold in build.faults() if hold.acceptable],
    )
    return again, [hold for hold in build.faults() if not hold.acceptable]


def _brought_to_agree(
    timeline: Timeline, editions: Sequence[Edition], misfits: Collection[str], keep: Keep = Keep.ALL
) -> Timeline:
    """Judges batches again until none changes.

    The `misfits` are judged in any case, with the settings that `keep` says.
    """
    broken: dict[str, list[Problem]] = {}
    for _ in range(MOST_PASSES):
        before, chain = timeline, list(filter(None, (timeline.edition(each.batch) for each in editions)))
        with comparing(timeline.runtime, timeline.source) as db:
            impact = Impact(db, Stack(timeline.home, timeline.source.name, chain))
            last_agreed = shown(timeline.last_agreed)
            for edition in chain:
                is_misfit = edition.batch in misfits and edition.batch not in broken
                if not is_misfit and not timeline.is_behind(edition):
                    continue
                edition, is_affected = _caught_up(timeline, edition, last_agreed, impact)
                timeline = timeline.with_edition(edition)
                if is_misfit or is_affected or timeline.is_behind(edition):
                    edition, broken[edition.batch] = judged_again(
                        timeline, edition, keep=keep if is_misfit else Keep.ALL
                    )
                    timeline = timeline.with_edition(edition)
        if timeline is before:
            break
        others = [edition for edition in timeline.last_agreed if edition.scope != chain[0].scope]
        own = [edition for edition in timeline.editions if edition.scope == chain[0].scope]
        timeline = replace(timeline, last_agreed=[*others, *own])
    else:
        raise StepError(f"The batches of {timeline.source.name} keep changing each other; reverse the last release.")
    if name := next((name for name, holds in broken.items() if holds), None):
        raise StepError(f"Batch '{name}' cannot be judged that way: {broken[name][0].sentence}")
    return timeline


def _caught_up(
    timeline: Timeline, edition: Edition, last_agreed: Sequence[Edition], impact: Impact
) -> tuple[Edition, bool]:
    """Notes today's earlier batches in an edition, and says whether any of its tables must be judged again."""
    earlier = timeline.earlier_than(edition)
    if edition.history == stamp_of(earlier):
        return edition, False
    was = list(takewhile(lambda e: e.batch != edition.batch, (e for e in last_agreed if e.scope == edition.scope)))
    affected = {line["table"] for line in edition.ledger}
    if edition.history == stamp_of(was):
        affected = impact.affected(edition, was, earlier)
    against = {step: hashed for step, hashed in edition.against.items() if step.partition(".")[2] not in affected}
    has_derived = any(table.role in OF_ALL_BATCHES for table in edition.tables.values())
    return replace(edition, history=stamp_of(earlier), against=against, derived_behind=has_derived), bool(affected)


def _misfits(timeline: Timeline, batch: Batch | Edition, editions: Sequence[Edition]) -> set[str]:
    """Returns the editions whose kept tables are not in the shape that is declared for this batch's variant."""
    declared = shape(Plan(basis_of(timeline.home, timeline.source, batch, Keep.NOTHING).source))
    return {edition.batch for edition in editions if edition.shape != declared}
