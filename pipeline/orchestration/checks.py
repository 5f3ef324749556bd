"""One asset check per rule, contract and ledger.

They are not partitioned, since the UI would call a check failed for as long as any batch had failed it. Nor are they
blocking: a held batch's op fails by itself, and a run of the checks alone must get past a red one.
"""

from collections.abc import Iterator, Sequence

import dagster as dg

from pipeline.engine.plan import Output, Plan, Step
from pipeline.messages import joined
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import Rule
from pipeline.model.rules.implied import Decided
from pipeline.orchestration.keys import asset_key, check_name, is_asset
from pipeline.orchestration.metadata import as_markdown

CONTRACT = "Every row has the declared columns, types and values, and no key repeats."
DRIFT = "Row count, quarantine share, empty cells, columns and distributions are like the earlier batches'."
SENDERS = "Every expected sender has sent rows, and about as many as usual."
LEDGER = "Rows in = kept + quarantined + excluded, counted from the written files."


def check_specs(plan: Plan, step: Step) -> Iterator[dg.AssetCheckSpec]:
    def spec(output: Output, name: str, description: str) -> dg.AssetCheckSpec:
        return dg.AssetCheckSpec(name, asset=asset_key(plan.source, output.name), description=description)

    for output in filter(is_asset, step.outputs):
        yield spec(output, "contract", CONTRACT)
    for check in step.subject.checks if step.kind == "derive" else ():
        yield spec(step.output("derived"), check_name(check.id), as_markdown(check.sentence))
    if step.kind == "judge" and isinstance(step.subject, Table):
        yield spec(step.output("kept"), "ledger", LEDGER)
        yield spec(step.output("kept"), "drift", DRIFT)
        if step.subject.sender:
            yield spec(step.output("kept"), "senders", SENDERS)
        for rule_id, parts in by_id(step.subject.all_rules(plan.mode)).items():
            yield spec(step.output("kept"), check_name(rule_id), as_markdown(joined([p.sentence for p in parts], 4)))


def by_id(rules: Sequence[Rule]) -> dict[str, list[Rule]]:
    grouped: dict[str, list[Rule]] = {}
    for rule in rules:
        if not isinstance(rule, Decided):
            grouped.setdefault(rule.id, []).append(rule)
    return grouped
