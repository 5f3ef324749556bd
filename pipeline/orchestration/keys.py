from contextlib import suppress
from functools import partial
from typing import cast

import dagster as dg

from pipeline.engine.merge_plan import plan_of
from pipeline.engine.plan import Output, Plan
from pipeline.errors import HealthpipeError
from pipeline.model.declaration.modes import Mode
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import Settings
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import list_batches

LOCATION = "healthpipe"
ALL_CLEAR, TODAYS_RULES, FRESH, COMPLETE = "all_clear", "todays_rules", "fresh", "complete"
# A process per step costs seconds each, and DuckDB uses every core as it is.
asset_job = partial(dg.define_asset_job, executor_def=dg.in_process_executor)


def job_name(source: Source, *, drill: bool = False) -> str:
    return f"{source.name}_drill_job" if drill else f"{source.name}_job"


def checks_job_name(source: Source) -> str:
    return f"{source.name}_checks_job"


def partitions(source: Source) -> dg.DynamicPartitionsDefinition:
    return dg.DynamicPartitionsDefinition(name=f"{source.name}_batches")


def graph_of(home: Home, source: Source, settings: Settings) -> Plan:
    """The fullest plan among those of today's mode and of the modes in which batches were run."""
    plans = [plan_of(source, settings.mode)]
    with suppress(HealthpipeError):
        modes = {batch.mode for batch in list_batches(home, source.name) if batch.steps} - {settings.mode}
        plans += (plan_of(source, cast(Mode, mode)) for mode in sorted(modes))
    return max(plans, key=lambda plan: len(plan.writer))


def is_asset(output: Output) -> bool:
    """Findings and reviews belong to their table's asset, and are queried in the audit schema."""
    return output.role not in ("findings", "reviews") and not output.implied


def asset_key(source: Source, table: str) -> dg.AssetKey:
    return dg.AssetKey([source.name, *table.split(".")])


def owner_key(plan: Plan, table: str) -> dg.AssetKey:
    """The asset that stands for a `layer.table`, or for another source's `source.layer.table`, in the graph."""
    if table.count(".") == 2:
        return dg.AssetKey(table.split("."))
    step = plan.writer[table]
    output = next(output for output in step.outputs if output.name == table)
    return asset_key(plan.source, table if is_asset(output) else step.output("kept").name)


def group_of(key: dg.AssetKey) -> str:
    """The graph shows only the last part of a key, so each layer is a group within its source's."""
    return "/".join(key.path[:2])


def fetch_key(source: Source) -> dg.AssetKey:
    return dg.AssetKey([source.name, "fetch", "deliveries"])


def published_key(source: Source) -> dg.AssetKey:
    return dg.AssetKey([source.name, "audit", "published"])


def sink_key(source: Source, name: str) -> dg.AssetKey:
    return dg.AssetKey([source.name, "sink", name])


def check_name(rule_id: str) -> str:
    return rule_id.replace("-", "_")
