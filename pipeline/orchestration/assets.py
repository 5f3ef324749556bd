"""One asset per table. Steps of one kind share an op, so that a held batch still gets its whole ledger."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any

import dagster as dg

from pipeline.batches.publishing.changes import in_words
from pipeline.batches.run import Run
from pipeline.engine.drill.damage import DEFECT_LOG
from pipeline.engine.drill.score import COUNTS, SCORE
from pipeline.engine.plan import Output, Plan, Step
from pipeline.errors import Held, UsageError
from pipeline.messages import some, text
from pipeline.model.source import Source
from pipeline.orchestration.checks import check_specs
from pipeline.orchestration.holding import checks_of, stop_if_held
from pipeline.orchestration.keys import asset_key, is_asset, partitions, published_key
from pipeline.orchestration.lineage import before_publishing, upstream_of
from pipeline.orchestration.materialisations import metadata_of, schema_of
from pipeline.orchestration.metadata import Links, Metadata
from pipeline.orchestration.present import Present, ledger_of, what_readers_see
from pipeline.orchestration.verdicts import Colour, Verdict
from pipeline.store.steps import Manifest

Result = dg.MaterializeResult[Any] | dg.AssetCheckResult
Work = Callable[[dg.AssetExecutionContext, Run], Iterator[Result]]


def table_assets(plan: Plan) -> list[dg.AssetsDefinition]:
    return [_tables(plan, kind, steps) for kind in ("read", "judge", "derive") if (steps := plan.of_kind(kind))]


def published_asset(plan: Plan) -> dg.AssetsDefinition:
    key = published_key(plan.source)

    def work(context: dg.AssetExecutionContext, run: Run) -> Iterator[Result]:
        if not run.build.kind.is_real:
            context.log.info("This batch is a drill, and a drill is never published.")
            return
        stop_if_held(run, run.publish())
        assert run.publication
        timeline = run.publication.timeline
        if timeline.is_undone(run.batch.name, run.batch.path):
            context.log.info("This batch is undone, and stays unpublished.")
            return
        said = [*map(in_words, run.publication.changes), *run.notes]
        if run.batch.name not in timeline.shown:
            later = next((each.batch for each in timeline.shown.values() if each.scope == run.batch.scope), "")
            said.insert(0, text("readers", "later_batch", figures={"later": later}))
        links = Links(run.runtime.home, run.settings, run.batch)
        context.log.info(changes := links.masked(" ".join(said)) or "No row changed.")
        metadata = ledger_of(run.build.edition) | what_readers_see(timeline.editions) | {"for readers": changes}
        yield dg.MaterializeResult(asset_key=key, metadata=metadata | links.reports)

    about = "Makes all of a batch's tables visible to readers at once, unless a check holds it."
    return op_of(plan.source, "publish", [asset_spec(plan.source, key, about, before_publishing(plan))], (), work)


def drill_assets(plan: Plan) -> dg.AssetsDefinition:
    source = plan.source
    (log,), (score,) = DEFECT_LOG.outputs, SCORE.outputs
    # The drill makes whatever tables it needs itself, so it stands apart from them in the graph.
    specs = [_table_spec(source, log, []), _table_spec(source, score, [asset_key(source, log.name)])]

    def work(context: dg.AssetExecutionContext, run: Run) -> Iterator[Result]:
        with run.aside():
            if specs[0].key in context.selected_asset_keys:
                shortfalls = " ".join(run.drill.planted["shortfalls"]) or "None."
                yield _materialised(run, DEFECT_LOG, log, run.drill.defect_log, {"shortfalls": shortfalls})
            if specs[1].key in context.selected_asset_keys:
                yield _materialised(
                    run, SCORE, score, run.score_drill(), {count: run.drill.scored[count] for count in COUNTS}
                )

    specs = [spec.replace_attributes(group_name=f"{source.name}_drill") for spec in specs]
    return op_of(source, "drill", specs, (), work)


def op_of(
    source: Source, name: str, specs: Sequence[dg.AssetSpec], checks: Sequence[dg.AssetCheckSpec], work: Work
) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=f"{source.name}_{name}",
        specs=specs,
        check_specs=checks,
        can_subset=True,
        required_resource_keys={"healthpipe", "healthpipe_duckdb"},
    )
    def compute(context: dg.AssetExecutionContext) -> Iterator[Result]:
        if context.has_partition_key:
            with context.resources.healthpipe.of(source, context) as run:
                yield from work(context, run)
        else:
            with context.resources.healthpipe.plainly():
                yield from _checks_alone(source, context)

    return compute


def _checks_alone(source: Source, context: dg.AssetExecutionContext) -> Iterator[Result]:
    """The button on a Checks tab names no batch, so it gets the source's present state."""
    if context.selected_asset_keys:
        raise UsageError("Choose one partition, which is the batch to run.")
    verdicts = Present(context.resources.healthpipe.home, source).verdicts
    chosen = [verdicts.get(key) or Verdict(key) for key in sorted(context.selected_asset_check_keys)]
    yield from (verdict.as_result() for verdict in chosen)
    if red := [verdict.sentence for verdict in chosen if verdict.colour is Colour.RED]:
        raise Held(" ".join(red))


def asset_spec(source: Source, key: dg.AssetKey, about: str, deps: Iterable[dg.AssetKey], **more: Any) -> dg.AssetSpec:
    return dg.AssetSpec(
        key,
        deps=[dg.AssetDep(dep, partition_mapping=_mapping(source, dep)) for dep in sorted(set(deps))],
        description=about or None,
        group_name=source.name,
        partitions_def=partitions(source),
        skippable=True,
        **more,
    )


def _mapping(source: Source, dep: dg.AssetKey) -> dg.PartitionMapping | None:
    """A follower's batch has the name of the one that it is made from. Any other source is read as a whole."""
    if dep.path[0] == source.name:
        return None
    return dg.IdentityPartitionMapping() if dep.path[1:] == ["audit", "published"] else dg.AllPartitionMapping()


def _table_spec(source: Source, output: Output, deps: Iterable[dg.AssetKey]) -> dg.AssetSpec:
    metadata = {
        "dagster/table_name": f"{source.name}_{output.name}",
        "dagster/column_schema": schema_of(
            output, {field.name: field.type for field in output.shown_as or output.fields}
        ),
    }
    # The graph shows only the last part of a key, so the layer is shown as a kind.
    return asset_spec(
        source, asset_key(source, output.name), output.about, deps, metadata=metadata, kinds={output.layer}
    )


def _tables(plan: Plan, kind: str, steps: Sequence[Step]) -> dg.AssetsDefinition:
    source = plan.source

    specs = [_table_spec(source, o, upstream_of(plan, step, o)) for step in steps for o in step.outputs if is_asset(o)]
    checks = [spec for step in steps for spec in check_specs(plan, step)]

    def work(context: dg.AssetExecutionContext, run: Run) -> Iterator[Result]:
        chosen, chosen_checks = context.selected_asset_keys, context.selected_asset_check_keys
        wanted = {*chosen, *(check.asset_key for check in chosen_checks)}
        steps = [s for s in run.build.plan.of_kind(kind) if wanted & {asset_key(source, o.name) for o in s.outputs}]
        build, plan = run.build, run.build.plan
        if kind == "derive":
            for step in plan.of_kind("judge"):
                build.ensure(step)
            judged = [*plan.of_kind("read"), *plan.of_kind("judge")]
            stop_if_held(run, [hold for step in judged for hold in build.holds_of(step)])
        with build.head_start(steps):
            for step in steps:
                yield from _report(run, step, chosen, chosen_checks)
        # Only now, so that a held batch has its whole ledger.
        deciding = plan.of_kind("judge") if kind == "judge" else steps
        deciding = [*deciding, *(check for step in steps for check in plan.checks_on(step))]
        stop_if_held(run, [hold for step in deciding for hold in build.holds_of(step)])

    return op_of(source, kind, specs, checks, work)


def _report(run: Run, step: Step, chosen: Set[dg.AssetKey], chosen_checks: Set[dg.AssetCheckKey]) -> Iterator[Result]:
    outputs = {asset_key(run.source, output.name): output for output in step.outputs}
    manifest = run.build.ensure(step)
    for checking in run.build.plan.checks_on(step):
        run.build.ensure(checking)
    for key, output in outputs.items():
        if key in chosen:
            details: Metadata = {"reused": step.name in run.build.reused}
            if output.role == "raw" and (ignored := run.build.raw.delivery.ignored):
                details["ignored files"] = some(ignored)
            yield _materialised(run, step, output, manifest, details)
    verdicts = {verdict.key: verdict for verdict in checks_of(run, step.subject).of(step)}
    unused = {"not applied": f"{run.batch.scope or 'This batch'} has no such rule."}
    for check in sorted(check for check in chosen_checks if check.asset_key in outputs):
        yield (verdicts.get(check) or Verdict(check, metadata=unused)).as_result()


def _materialised(run: Run, step: Step, output: Output, manifest: Manifest, details: Metadata) -> Result:
    if output.role == "raw":
        run.note_names()
    links = Links(run.runtime.home, run.settings, run.batch)
    return dg.MaterializeResult(
        asset_key=asset_key(run.source, output.name),
        data_version=dg.DataVersion(manifest.fingerprint),
        metadata=metadata_of(links, step, output, manifest) | links.masked(details),
    )
