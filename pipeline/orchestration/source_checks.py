"""The checks on `audit/published`, which are about the source and not about one batch. No batch's run includes them."""

from collections.abc import Iterator

import dagster as dg

from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import Settings
from pipeline.orchestration.keys import ALL_CLEAR, FRESH, TODAYS_RULES, asset_key, is_asset, published_key
from pipeline.orchestration.materialisations import what_readers_see
from pipeline.orchestration.present import Present
from pipeline.store.views.counts import rows_seen

ABOUT = {
    ALL_CLEAR: "Nothing waits for a person: no batch is held or has failed, and nothing in the inbox is ignored.",
    TODAYS_RULES: "What readers see was judged by today's declaration and settings.",
    FRESH: "No delivery is overdue.",
}


def source_checks(source: Source, settings: Settings) -> dg.AssetsDefinition:
    names = [ALL_CLEAR, TODAYS_RULES, *([FRESH] if settings.due_every_days else [])]

    @dg.multi_asset_check(
        name=f"{source.name}_fresh",
        specs=[dg.AssetCheckSpec(name, asset=published_key(source), description=ABOUT[name]) for name in names],
        can_subset=True,
        required_resource_keys={"healthpipe"},
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with context.resources.healthpipe.plainly():
            present = context.resources.healthpipe.present(source)
            yield from (v.as_result() for v in present.of_the_source() if v.key in context.selected_asset_check_keys)
            for observation in _row_counts(present) if present.editions else ():
                context.op_execution_context.log_event(observation)

    return check


def _row_counts(present: Present) -> Iterator[dg.AssetObservation]:
    """The UI shows an observation beside the materialisation before it. History is worked out only when it is read."""
    outputs = (output for step in present.plan.steps.values() for output in step.outputs)
    tables = [output.name for output in outputs if is_asset(output) and output.role != "history"]
    seen = what_readers_see(present.editions)
    yield dg.AssetObservation(published_key(present.source), metadata=seen)
    for table, rows in rows_seen(present.home, present.source.name, present.shown, tables).items():
        yield dg.AssetObservation(asset_key(present.source, table), metadata={"dagster/row_count": rows, **seen})
