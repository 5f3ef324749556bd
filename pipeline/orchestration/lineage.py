"""The edges of the asset graph. Dagster lays a graph out by its edges alone, so these put each layer in one column.

An edge is left out where a longer path says the same.
"""

import dagster as dg

from pipeline.engine.plan import Output, Plan, Step
from pipeline.model.tables import Derived
from pipeline.orchestration.keys import asset_key, owner_key


def upstream_of(plan: Plan, step: Step, output: Output) -> list[dg.AssetKey]:
    if step.kind == "read":
        return [dg.AssetKey([plan.source.follows.source, "audit", "published"])] if plan.source.follows else []
    foreign = [dg.AssetKey(name.split(".")) for name in step.foreign]
    if isinstance(step.subject, Derived):
        return [*foreign, *(owner_key(plan, name) for name in (*step.reads, *_gate(plan, step.subject)))]
    has_checkpoints = any(each.role in ("text", "typed") for each in step.outputs)
    if output.role in ("quarantine", "history") or (output.role == "excluded" and not has_checkpoints):
        return [asset_key(plan.source, step.output("kept").name)]
    before = step.outputs[: step.outputs.index(output)]
    checkpoints = [each.name for each in before if each.role in ("text", "typed") and output.role != "excluded"]
    # A table that its rules look things up in is drawn from that table's raw layer.
    writers = ((name, plan.writer[name]) for name in step.reads[1:] if output.role == "kept")
    consulted = [writer.reads[0] if writer.kind == "judge" else name for name, writer in writers]
    own = [owner_key(plan, name) for name in (*(checkpoints[-1:] or step.reads[:1]), *consulted)]
    return [*own, *(foreign if output.role == "kept" else ())]


def before_publishing(plan: Plan) -> list[dg.AssetKey]:
    """The ends of the graph."""
    derived = [step.subject for step in plan.of_kind("derive") if isinstance(step.subject, Derived)]
    read = {name for table in derived for name in (*table.reads, *_gate(plan, table))}
    ends = [step.output("derived").name for step in plan.of_kind("derive")]
    ends += [step.output("quarantine").name for step in plan.of_kind("judge") if step.output("kept").name not in read]
    return [asset_key(plan.source, name) for name in ends if name not in read]


def _gate(plan: Plan, derived: Derived) -> list[str]:
    """A derived table waits until every quarantine is known to be under its limit, though it does not read them.

    That is drawn for a table that is the one layer after the kept tables. For many it would bury the other edges.
    """
    beyond = [table for table in plan.source.derived if table.layer != plan.source.kept_layer]
    return [step.output("quarantine").name for step in plan.of_kind("judge")] if beyond == [derived] else []
