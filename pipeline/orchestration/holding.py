"""How a run ends when its batch is held: on one paragraph, with the next steps."""

from collections.abc import Sequence
from dataclasses import replace

import dagster as dg

from pipeline.assessment.findings import assess
from pipeline.batches.run import Run
from pipeline.engine.plan import Plan
from pipeline.errors import Held
from pipeline.messages import joined, text
from pipeline.model.declaration.tables import Relation
from pipeline.model.facts.problems import Problem
from pipeline.orchestration.keys import ALL_CLEAR, published_key
from pipeline.orchestration.metadata import Links, Metadata, in_order
from pipeline.orchestration.verdicts import BatchChecks, evidence_of
from pipeline.store.lake.batches import State


class HeldWithAdvice(Held):
    def __init__(self, message: str, advice: Metadata) -> None:
        super().__init__(message)
        self.advice = advice


def checks_of(run: Run, only: Relation | None = None) -> BatchChecks:
    """Of a batch that is still running, as far as it has come."""
    run.note_names()
    holds, home = run.build.holds(), run.runtime.home
    batch = replace(run.batch, problems=holds, state=State.HELD if holds else State.PUBLISHED)
    return BatchChecks(run.source, assess(home, run.source, batch, only), Links(home, run.settings, batch))


def stop_if_held(run: Run, holds: Sequence[Problem]) -> None:
    if run.is_stopped_by(holds):
        run.measure_losses()
        raise held(checks_of(run), run.build.plan)


def held(checks: BatchChecks, plan: Plan) -> HeldWithAdvice:
    assessment, links = checks.assessment, checks.links
    said, rows = evidence_of(each for step in plan.steps.values() for each in checks.of(step))
    # No batch's run has that check, so it names the hold whatever else is running.
    hold = {"the hold": links.check(dg.AssetCheckKey(published_key(plan.source), ALL_CLEAR))}
    steps = hold | rows | links.reports | links.actions(assessment, assessment.advised)
    figures = {"batch": links.batch.name, "source": plan.source.name, "readers": assessment.for_readers}
    figures["what"] = joined([*(problem.sentence for problem in assessment.reasons if problem.holds), said])
    return HeldWithAdvice(text("check", "run_held", figures=figures), in_order(steps))
