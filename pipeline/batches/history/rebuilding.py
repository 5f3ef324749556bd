"""Makes every stored table of a source anew from its raw tables, whatever state each batch is in."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pipeline.batches.building.build import BatchBuild
from pipeline.batches.building.origins import Stored
from pipeline.batches.building.terms import Keep
from pipeline.batches.history.restating import judged_again, restated
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.kinds import kind_of
from pipeline.errors import HealthpipeError, StepError
from pipeline.store.lake.batches import Batch, finished_steps, list_batches
from pipeline.store.lake.published import Edition


@dataclass(frozen=True)
class Rebuilt:
    """The steps are stored, and nothing refers to them yet."""

    timeline: Timeline
    records: list[Batch]


def rebuilt(timeline: Timeline) -> Rebuilt:
    old = {edition.batch: edition for edition in timeline.editions}
    for at, edition in enumerate(old.values()):
        displaced = edition.displaced and _again(timeline, edition.displaced)
        again = replace(_again(timeline, edition), displaced=displaced)
        timeline = replace(timeline, editions=[*timeline.editions[:at], again, *timeline.editions[at + 1 :]])
    timeline = restated(replace(timeline, last_agreed=timeline.editions))
    records = []
    for record in list_batches(timeline.home, timeline.source.name):
        if record.pruned or not kind_of(timeline.source, record).is_real:
            continue
        if (new := timeline.edition(record.name)) and old[record.name].is_the_run_of(record):
            records.append(new.as_batch(record))
        elif finished_steps(timeline.home, record):
            records.append(_as_far_as_before(timeline, record))
    return Rebuilt(timeline, records)


def _again(timeline: Timeline, edition: Edition) -> Edition:
    if edition.pruned:
        return edition
    again, broken = judged_again(timeline, edition)
    if broken and not edition.withdrawn:
        raise StepError(f"Batch '{edition.batch}' cannot be judged again: {broken[0].sentence}")
    return replace(again, revision=edition.revision, renewed=edition.renewed)


def _as_far_as_before(timeline: Timeline, record: Batch) -> Batch:
    """Makes again the steps that a held or failed batch had got through."""
    done = {manifest.step for manifest in finished_steps(timeline.home, record).values() if manifest.sound}
    build = BatchBuild(timeline, replace(record), Stored(), Keep.ALL)
    for step in (step for step in build.plan.steps.values() if step.name in record.steps):
        if step.kind == "read" and step.name in done:
            build.ensure(step)  # It may be the only copy of other people's rows.
        elif step.name in done or step.kind == "judge":
            with suppress(HealthpipeError):
                build.ensure(step)
    return build.batch
