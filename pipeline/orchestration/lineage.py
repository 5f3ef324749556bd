"""Which tables and columns each table is made from."""

import dagster as dg

from pipeline.engine.plan import Output, Plan, Step
from pipeline.engine.sql_structure import lineages
from pipeline.model.declaration.tables import Derived
from pipeline.orchestration.keys import asset_key, is_asset, owner_key


def upstream_of(plan: Plan, step: Step, output: Output) -> list[dg.AssetKey]:
    if step.kind == "read":
        return [dg.AssetKey([plan.source.follows.source, "audit", "published"])] if plan.source.follows else []
    if isinstance(step.subject, Derived):
        return [owner_key(plan, name) for name in (*step.reads, *step.foreign)]
    if output.role == "history":
        return [owner_key(plan, step.result.name)]
    # What the rules look up decides a table's quarantine too, but drawing that would bury the other edges.
    consulted = (name for name in (*step.reads[1:], *step.foreign) if not name.startswith("quarantine."))
    return [owner_key(plan, name) for name in (_made_from(step, output), *(consulted if output.role == "kept" else ()))]


def before_publishing(plan: Plan) -> list[dg.AssetKey]:
    """The ends of the graph, but for the tables that only some batches have."""
    read = {name for step in plan.of_kind("derive") for name in step.reads}
    outputs = (output for step in plan.steps.values() for output in step.outputs)
    ends = (o.name for o in outputs if o.role in ("kept", "quarantine", "derived") and o.name not in read)
    return [asset_key(plan.source, name) for name in ends]


def column_lineage(plan: Plan, step: Step, output: Output) -> dg.TableColumnLineage | None:
    """Of the columns that are taken from a file or traced through SQL. A guess is left out."""
    subject, inputs = step.subject, dict[str, list[tuple[str, str]]]()
    if isinstance(subject, Derived) and not subject.function and not step.foreign:
        outputs = {each.name: each for writer in plan.needs(step) for each in writer.outputs if is_asset(each)}
        tables = {t: [f.name for f in outputs[t].shown_as or outputs[t].fields] for t in step.reads if t in outputs}
        names, everything = [column.name for column in subject.columns], sum(map(len, tables.values()))
        traced = zip(names, lineages(subject.sql, tables, names), strict=True)
        inputs = {name: each.inputs for name, each in traced if each.is_copy or len(set(each.inputs)) < everything}
    elif not isinstance(subject, Derived) and output.role == "kept":
        inputs = {c.name: [(step.reads[0], c.raw_name)] for c in subject.file_columns if c.publish}
    deps = {name: [dg.TableColumnDep(owner_key(plan, t), c) for t, c in sorted(set(of))] for name, of in inputs.items()}
    return dg.TableColumnLineage(deps) if deps else None


def _made_from(step: Step, output: Output) -> str:
    """The raw table, or the last checkpoint before the output."""
    before = step.outputs[: step.outputs.index(output)] if output.role != "excluded" else ()
    return [step.reads[0], *(each.name for each in before if each.role in ("text", "typed"))][-1]
