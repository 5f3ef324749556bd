"""How a run ends when its batch is held: on one paragraph, with the next steps."""

from collections.abc import Sequence

from pipeline.batches.run import Run
from pipeline.engine.plan import Step
from pipeline.errors import Held
from pipeline.orchestration.verdicts import Colour, Evidence
from pipeline.orchestration.wording import Advice, Metadata, in_order
from pipeline.store.holds import LOSSES, Hold

RULES_NAMED = 4


class HeldWithAdvice(Held):
    def __init__(self, message: str, advice: Metadata) -> None:
        super().__init__(message)
        self.advice = advice


def evidence_of(run: Run, step: Step) -> Evidence:
    build = run.build
    return Evidence(
        run.source,
        Advice(run.runtime.home, run.settings, run.batch),
        lambda name: build.known(build.plan.steps[name]),
        holds_that_stop(run, [hold for each in (step, *build.plan.checks_on(step)) for hold in build.holds_of(each)]),
        build.drift,
        build.senders,
    )


def holds_that_stop(run: Run, holds: Sequence[Hold]) -> list[Hold]:
    """A drill is damaged on purpose, so only a broken contract or ledger stops it."""
    return [hold for hold in holds if run.build.kind.is_real or not hold.acceptable]


def stop_if_held(run: Run, holds: Sequence[Hold]) -> None:
    if not (holds := holds_that_stop(run, holds)):
        return
    run.measure_losses()
    holds = list(dict.fromkeys([*holds, *holds_that_stop(run, run.build.holds())]))
    judged = (step for step in run.build.plan.steps.values() if step.name in run.build.finished)
    red = [
        verdict for step in judged for verdict in evidence_of(run, step).verdicts(step) if verdict.colour is Colour.RED
    ]
    red.sort(key=lambda verdict: -verdict.metadata.get("rows", 0))
    checks = [f"{verdict.key.name} on {verdict.key.asset_key.path[-1]}" for verdict in red]
    more = f" and {len(checks) - RULES_NAMED} more" if len(checks) > RULES_NAMED else ""
    by = f" by {', '.join(checks[:RULES_NAMED])}{more}" if checks else ""
    advice = Advice(run.runtime.home, run.settings, run.batch)
    steps: Metadata = {f"check {name}": advice.check(v.key) for name, v in zip(checks[:RULES_NAMED], red, strict=False)}
    steps |= advice.reports | advice.rerun()
    next_step = "Next, open the check to see the cause, mend it, and run the batch again."
    if any(hold.kind == "dropped" for hold in holds):
        steps |= advice.as_a_new_batch()
    if all(hold.acceptable for hold in holds):
        loses = ", and readers lose what is named here" if any(hold.kind in LOSSES for hold in holds) else ""
        next_step += f" Or accept the batch as it is{loses}."
        steps |= advice.accept("or publish it as it is") | {"the job accept_batch": advice.launchpad("accept_batch")}
    sentences = " ".join(hold.sentence for hold in holds)
    raise HeldWithAdvice(
        f"Batch {run.batch.name} of {run.source.name} is held{by}. {sentences} "
        f"Readers still see what they saw before. {next_step}",
        in_order(steps | advice.undo("or drop it")),
    )
