"""How a run ends when its batch is held: on one paragraph, with the next steps."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.assessment.findings import assess
from pipeline.batches.run import Run
from pipeline.errors import Held
from pipeline.messages import joined, text
from pipeline.model.problems import Action, Problem
from pipeline.model.tables import Relation
from pipeline.orchestration.metadata import Links, Metadata, in_order
from pipeline.orchestration.verdicts import BatchChecks, Colour
from pipeline.store.batches import State

CHECKS_LINKED = 4


class HeldWithAdvice(Held):
    def __init__(self, message: str, advice: Metadata) -> None:
        super().__init__(message)
        self.advice = advice


def checks_of(run: Run, only: Relation | None = None) -> BatchChecks:
    """Of a batch that is still running, as far as it has come."""
    holds, home = run.build.holds(), run.runtime.home
    batch = replace(run.batch, problems=holds, state=State.HELD if holds else State.PUBLISHED)
    return BatchChecks(run.source, assess(home, run.source, batch, only), Links(home, run.settings, batch))


def stop_if_held(run: Run, holds: Sequence[Problem]) -> None:
    if not run.is_stopped_by(holds):
        return
    run.measure_losses()
    checks = checks_of(run)
    assessment, links = checks.assessment, checks.links
    red = [each for step in run.build.plan.steps.values() for each in checks.of(step) if each.colour is Colour.RED]
    red.sort(key=lambda verdict: -verdict.metadata.get("rows", 0))
    advice = {f"check {v.key.name} on {v.key.asset_key.path[-1]}": links.check(v.key) for v in red[:CHECKS_LINKED]}
    steps = advice | links.reports | links.actions(assessment, assessment.advised)
    if {Action.ACCEPT, Action.ACCEPT_LOSS} & {*assessment.advised}:
        steps["the job accept_batch"] = links.launchpad("accept_batch")
    figures = {"batch": run.batch.name, "source": run.source.name, "readers": assessment.for_readers}
    figures["what"] = joined([problem.sentence for problem in assessment.reasons if problem.holds])
    raise HeldWithAdvice(text("check", "run_held", figures=figures), in_order(steps))
