"""One asset per table. Steps of one kind share an op, so that a held batch still gets its whole ledger."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import dagster as dg

from pipeline.batches.publishing.changes import in_words
from pipeline.batches.run import Run
from pipeline.engine.drill.damage import DEFECT_LOG
from pipeline.engine.drill.score import COUNTS, SCORE
from pipeline.engine.plan import Output, Plan, Step
from pipeline.engine.steps.fingerprints import recipe
from pipeline.errors import UsageError
from pipeline.messages import some, text
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import Settings
from pipeline.orchestration.checks import check_specs
from pipeline.orchestration.holding import checks_of, stop_if_held
from pipeline.orchestration.keys import asset_key, group_of, is_asset, partitions, published_key
from pipeline.orchestration.lineage import before_publishing, column_lineage, upstream_of
from pipeline.orchestration.materialisations import Result, materialised, publication, results_of, schema_of
from pipeline.orchestration.metadata import Links, Metadata
from pipeline.orchestration.requesting import is_as_it_stands
from pipeline.orchestration.stored import StoredBatch
from pipeline.orchestration.verdicts import Verdict

Work = Callable[[Run, dg.AssetExecutionContext], Iterator[Result]]
Telling = Callable[[StoredBatch, dg.AssetExecutionContext], Iterator[Result]]
SHORTEST_WINDOW = timedelta(minutes=1)
"""Dagster takes no freshness policy below this."""


def table_assets(plan: Plan, settings: Settings) -> list[dg.AssetsDefinition]:
    return [_tables(plan, settings, kind) for kind in ("read", "judge", "derive") if plan.of_kind(kind)]


def published_asset(plan: Plan, settings: Settings) -> dg.AssetsDefinition:
    key = published_key(plan.source)

    def work(run: Run, context: dg.AssetExecutionContext) -> Iterator[Result]:
        if not run.build.kind.is_real:
            context.log.info("This batch is a drill, and a drill is never published.")
            return
        stop_if_held(run, run.publish())
        assert run.publication
        timeline = run.publication.timeline
        if timeline.is_undone(run.batch):
            context.log.info("This batch is undone, and stays unpublished.")
            return
        said = [*map(in_words, run.publication.changes), *run.notes]
        if run.batch.name not in timeline.shown:
            later = next((each.batch for each in timeline.shown.values() if each.scope == run.batch.scope), "")
            said.insert(0, text("readers", "later_batch", figures={"later": later}))
        links = Links(run.runtime.home, run.settings, run.batch)
        context.log.info(changes := links.masked(" ".join(said)) or "No row changed.")
        yield publication(links, run.build.edition, timeline.editions, changes)

    about = "Makes all of a batch's tables visible to readers at once, unless a check holds it."
    days = settings.due_every_days
    policy = dg.FreshnessPolicy.time_window(max(timedelta(days), SHORTEST_WINDOW)) if days else None
    spec = asset_spec(plan.source, key, about, before_publishing(plan), freshness_policy=policy)
    return op_of(plan.source, "publish", [spec], (), work, StoredBatch.published)


def drill_assets(plan: Plan) -> dg.AssetsDefinition:
    source = plan.source
    (log,), (score,) = DEFECT_LOG.outputs, SCORE.outputs
    # The drill makes whatever tables it needs itself, so it stands apart from them in the graph.
    specs = [_table_spec(source, log, []), _table_spec(source, score, [asset_key(source, log.name)])]

    def work(run: Run, context: dg.AssetExecutionContext) -> Iterator[Result]:
        with run.aside():
            links = Links(run.runtime.home, run.settings, run.batch)
            if specs[0].key in context.selected_asset_keys:
                shortfalls = " ".join(run.drill.planted["shortfalls"]) or "None."
                yield materialised(links, DEFECT_LOG, log, run.drill.defect_log, {"shortfalls": shortfalls})
            if specs[1].key in context.selected_asset_keys:
                manifest = run.score_drill()
                yield materialised(links, SCORE, score, manifest, {count: run.drill.scored[count] for count in COUNTS})

    return op_of(source, "drill", specs, (), work)


def op_of(
    source: Source,
    name: str,
    specs: Sequence[dg.AssetSpec],
    checks: Sequence[dg.AssetCheckSpec],
    work: Work,
    tell: Telling | None = None,
) -> dg.AssetsDefinition:
    """`work` runs a batch, and `tell` reports one as it stands. Checks without a batch are of the whole source."""

    @dg.multi_asset(
        name=f"{source.name}_{name}",
        specs=specs,
        check_specs=checks,
        can_subset=True,
        required_resource_keys={"healthpipe", "healthpipe_duckdb"},
    )
    def compute(context: dg.AssetExecutionContext) -> Iterator[Result]:
        runs = context.resources.healthpipe
        with runs.plainly():
            if context.has_partition_key and tell and is_as_it_stands(context.run):
                yield from tell(runs.stored(source, context.partition_key), context)
            elif context.has_partition_key:
                with runs.of(source, context) as run:
                    yield from work(run, context)
            elif context.selected_asset_keys:
                raise UsageError("Choose one partition, which is the batch to run.")
            else:
                for key in sorted(context.selected_asset_check_keys):
                    yield runs.present(source).verdicts.get(key, Verdict(key)).as_result()

    return compute


def asset_spec(source: Source, key: dg.AssetKey, about: str, deps: Iterable[dg.AssetKey], **more: Any) -> dg.AssetSpec:
    return dg.AssetSpec(
        key,
        deps=[dg.AssetDep(dep, partition_mapping=_mapping(source, dep)) for dep in sorted(set(deps))],
        description=about or None,
        group_name=group_of(key),
        partitions_def=partitions(source),
        skippable=True,
        **more,
    )


def _mapping(source: Source, dep: dg.AssetKey) -> dg.PartitionMapping | None:
    """A follower's batch has the name of the one that it is made from. Any other source is read as a whole."""
    if dep.path[0] == source.name:
        return None
    return dg.IdentityPartitionMapping() if dep.path[1:] == ["audit", "published"] else dg.AllPartitionMapping()


def _table_spec(source: Source, output: Output, deps: Iterable[dg.AssetKey], **more: Any) -> dg.AssetSpec:
    schema = schema_of(output, {field.name: field.type for field in output.shown_as or output.fields})
    metadata = {"dagster/table_name": f"{source.name}_{output.name}", "dagster/column_schema": schema}
    return asset_spec(source, asset_key(source, output.name), output.about, deps, metadata=metadata, **more)


def _specs_of(plan: Plan, settings: Settings, step: Step) -> Iterator[dg.AssetSpec]:
    rules = recipe(step, settings, settings.parameters | {"as_of": None})
    for output in filter(is_asset, step.outputs):
        spec = _table_spec(plan.source, output, upstream_of(plan, step, output), code_version=rules)
        columns = column_lineage(plan, step, output)
        yield spec.merge_attributes(metadata={"dagster/column_lineage": columns}) if columns else spec


def _tables(plan: Plan, settings: Settings, kind: str) -> dg.AssetsDefinition:
    source = plan.source
    specs = [spec for step in plan.of_kind(kind) for spec in _specs_of(plan, settings, step)]
    checks = [spec for step in plan.of_kind(kind) for spec in check_specs(plan, step)]

    def work(run: Run, context: dg.AssetExecutionContext) -> Iterator[Result]:
        wanted = {*context.selected_asset_keys, *(check.asset_key for check in context.selected_asset_check_keys)}
        steps = [s for s in run.build.plan.of_kind(kind) if wanted & {asset_key(source, o.name) for o in s.outputs}]
        build, plan = run.build, run.build.plan
        if kind == "derive":
            for step in plan.of_kind("judge"):
                build.ensure(step)
            judged = [*plan.of_kind("read"), *plan.of_kind("judge")]
            stop_if_held(run, [hold for step in judged for hold in build.holds_of(step)])
        with build.head_start(steps):
            for step in steps:
                yield from _make(run, context, step)
        # Only now, so that a held batch has its whole ledger.
        deciding = plan.of_kind("judge") if kind == "judge" else steps
        deciding = [*deciding, *(check for step in steps for check in plan.checks_on(step))]
        stop_if_held(run, [hold for step in deciding for hold in build.holds_of(step)])

    return op_of(source, kind, specs, checks, work, partial(StoredBatch.tables, kind=kind))


def _make(run: Run, context: dg.AssetExecutionContext, step: Step) -> Iterator[Result]:
    run.build.ensure(step)
    for checking in run.build.plan.checks_on(step):
        run.build.ensure(checking)
    details: Metadata = {"reused": step.name in run.build.reused}
    if step.kind == "read" and (ignored := run.build.raw.delivery.ignored):
        details["ignored files"] = some(ignored)
    yield from results_of(context, checks_of(run, step.subject), step, details)
