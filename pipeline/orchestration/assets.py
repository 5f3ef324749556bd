"""One asset per table. Steps of one kind share an op, so that a held batch still gets its whole ledger."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any, cast

import dagster as dg

from pipeline.batches.changes import in_words
from pipeline.batches.run import Run
from pipeline.engine.drill.damage import DEFECT_LOG
from pipeline.engine.drill.score import COUNTS, SCORE
from pipeline.engine.plan import Output, Plan, Step
from pipeline.engine.reading.notes import file_notes
from pipeline.errors import Held
from pipeline.model.source import Source
from pipeline.orchestration.checks import Metadata, check_results, check_specs, report_links
from pipeline.orchestration.keys import asset_key, is_asset, owner_key, partitions, published_key
from pipeline.store.steps import Manifest

Result = dg.MaterializeResult[Any] | dg.AssetCheckResult
Work = Callable[[dg.AssetExecutionContext, Run], Iterator[Result]]
SAME_NAME = dg.IdentityPartitionMapping()


def table_assets(plan: Plan, *, append: bool) -> list[dg.AssetsDefinition]:
    kinds = {kind: steps for kind in ("read", "judge", "derive") if (steps := plan.of_kind(kind))}
    return [_tables(plan, kind, steps, append) for kind, steps in kinds.items()]


def published_asset(plan: Plan, upstream: Iterable[dg.AssetKey]) -> dg.AssetsDefinition:
    key = published_key(plan.source)

    def work(context: dg.AssetExecutionContext, run: Run) -> Iterator[Result]:
        if not run.build.kind.is_real:
            context.log.info("This batch is a drill, and a drill is never published.")
        elif holds := run.publish():
            raise Held(f"The batch is held. {' '.join(hold.sentence for hold in holds)}")
        elif run.build.timeline.is_undone(run.batch.name, run.batch.path):
            context.log.info("This batch is undone, and stays unpublished.")
        else:
            ledger = [dg.TableRecord(cast(Metadata, line)) for line in run.build.edition.ledger]
            schema = dg.TableSchema([dg.TableColumn(column) for column in ledger[0].data])
            metadata: Metadata = {"as of": run.batch.as_of, "ledger": dg.MetadataValue.table(ledger, schema)}
            metadata |= _for_readers(context, run)
            yield dg.MaterializeResult(asset_key=key, metadata=metadata | report_links(run))

    about = "Makes all of a batch's tables visible to readers at once, unless a check holds it."
    return op_of(plan.source, "publish", [asset_spec(plan.source, key, about, upstream)], (), work)


def _for_readers(context: dg.AssetExecutionContext, run: Run) -> Metadata:
    assert run.publication
    seen = list(run.publication.timeline.shown)
    said = [*map(in_words, run.publication.changes), *run.notes]
    if run.batch.name not in seen:
        said.insert(0, f"Readers do not see this batch, since batch {seen[0]} is newer.")
    context.log.info(changes := " ".join(said) or "No row changed.")
    return {"readers see it": run.batch.name in seen, "for readers": changes}


def drill_assets(plan: Plan) -> dg.AssetsDefinition:
    source = plan.source
    (log,), (score,) = DEFECT_LOG.outputs, SCORE.outputs
    raw = [asset_key(source, plan.raw_name(table)) for table in source.tables]
    kept = [asset_key(source, plan.kept_name(table)) for table in source.tables]
    specs = [_table_spec(source, log, raw), _table_spec(source, score, [asset_key(source, log.name), *kept])]

    def work(context: dg.AssetExecutionContext, run: Run) -> Iterator[Result]:
        with run.aside():
            if specs[0].key in context.selected_asset_keys:
                shortfalls = " ".join(run.drill.planted["shortfalls"]) or "None."
                yield _materialised(run, log, run.drill.defect_log, {"shortfalls": shortfalls})
            if specs[1].key in context.selected_asset_keys:
                yield _materialised(run, score, run.score_drill(), {count: run.drill.scored[count] for count in COUNTS})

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
        required_resource_keys={"batches", "duckdb"},
    )
    def compute(context: dg.AssetExecutionContext) -> Iterator[Result]:
        with context.resources.batches.of(source, context) as run:
            yield from work(context, run)

    return compute


def asset_spec(source: Source, key: dg.AssetKey, about: str, deps: Iterable[dg.AssetKey], **more: Any) -> dg.AssetSpec:
    return dg.AssetSpec(
        key,
        deps=[
            dg.AssetDep(dep, partition_mapping=None if dep.path[0] == source.name else SAME_NAME)
            for dep in sorted(set(deps))
        ],
        description=about or None,
        group_name=source.name,
        partitions_def=partitions(source),
        skippable=True,
        **more,
    )


def _table_spec(source: Source, output: Output, deps: Iterable[dg.AssetKey]) -> dg.AssetSpec:
    metadata = {
        "dagster/table_name": f"{source.name}_{output.name}",
        "dagster/column_schema": _schema(output, {field.name: field.type for field in output.fields}),
    }
    # The graph shows only the last part of a key, so the layer is shown as a kind.
    return asset_spec(
        source, asset_key(source, output.name), output.about, deps, metadata=metadata, kinds={output.layer}
    )


def _schema(output: Output, columns: dict[str, str]) -> dg.TableSchema:
    fields = {field.name: field for field in output.fields}
    return dg.TableSchema([
        dg.TableColumn(name, type, field.about or None, dg.TableColumnConstraints(field.nullable))
        if (field := fields.get(name))
        else dg.TableColumn(name, type, "Not declared by the source.")
        for name, type in columns.items()
    ])  # fmt: skip


def _tables(plan: Plan, kind: str, steps: Sequence[Step], append: bool) -> dg.AssetsDefinition:
    source = plan.source

    def upstream(step: Step, output: Output) -> list[dg.AssetKey]:
        if kind == "read" and source.follows:
            return [dg.AssetKey([source.follows.source, *table.split(".")]) for table in source.follows.tables]
        before = step.outputs[: step.outputs.index(output)]
        checkpoints = [o.name for o in before if o.role in ("text", "typed") and output.role != "excluded"]
        # A reference also consults its parent's quarantine, which the parent's own edge stands for.
        reads = [name for name in step.reads if kind == "derive" or not name.startswith("quarantine.")]
        return [owner_key(plan, name) for name in ([checkpoints[-1], *reads[1:]] if checkpoints else reads)]

    specs = [_table_spec(source, o, upstream(step, o)) for step in steps for o in step.outputs if is_asset(o)]
    checks = [spec for step in steps for spec in check_specs(plan, step, append=append)]

    def work(context: dg.AssetExecutionContext, run: Run) -> Iterator[Result]:
        chosen, chosen_checks = context.selected_asset_keys, context.selected_asset_check_keys
        wanted = {*chosen, *(check.asset_key for check in chosen_checks)}
        steps = [s for s in run.build.plan.of_kind(kind) if wanted & {asset_key(source, o.name) for o in s.outputs}]
        with run.build.head_start(steps):
            yield from report(run, steps, chosen, chosen_checks)

    def report(
        run: Run, steps: Sequence[Step], chosen: Set[dg.AssetKey], chosen_checks: Set[dg.AssetCheckKey]
    ) -> Iterator[Result]:
        for step in steps:
            outputs = {asset_key(source, output.name): output for output in step.outputs}
            manifest = run.build.ensure(step)
            for key, output in outputs.items():
                if key in chosen:
                    yield _materialised(run, output, manifest, _details(run, step, output))
            due = {check for check in chosen_checks if check.asset_key in outputs}
            for result in check_results(run, step):
                if (check := dg.AssetCheckKey(result.asset_key, result.check_name)) in due:  # type: ignore[arg-type]
                    due.remove(check)
                    yield result
            for check in sorted(due):
                unused = {"not applied": f"{run.batch.scope or 'This batch'} has no such rule."}
                yield dg.AssetCheckResult(
                    passed=True, asset_key=check.asset_key, check_name=check.name, metadata=unused
                )

    return op_of(source, kind, specs, checks, work)


def _details(run: Run, step: Step, output: Output) -> Metadata:
    manifest = run.build.finished[step.name]
    details: Metadata = {"reused": step.name in run.build.reused}
    if output.role == "raw":
        details["file"] = manifest.file["file"] or "not delivered"
        lists = {"notes": file_notes(manifest.file), "ignored files": run.build.raw.delivery.ignored}
        details |= {label: ", ".join(items) for label, items in lists.items() if items}
    elif output.role == "kept":
        details |= {what.replace("_", " "): rows for what, rows in manifest.judged["ledger"].items() if what != "table"}
    return details


def _materialised(run: Run, output: Output, manifest: Manifest, details: Metadata) -> Result:
    table = manifest.tables[output.name]
    if output.as_delivered:  # Its columns are the file's, which the declaration cannot know.
        details["dagster/column_schema"] = _schema(output, table.columns)
    return dg.MaterializeResult(
        asset_key=asset_key(run.source, output.name),
        data_version=dg.DataVersion(manifest.fingerprint),
        metadata={"dagster/row_count": table.rows, "seconds": manifest.seconds, **details, **report_links(run)},
    )
