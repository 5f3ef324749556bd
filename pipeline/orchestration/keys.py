from contextlib import suppress

import dagster as dg

from pipeline.engine.merge_plan import fullest_plan, plan_of
from pipeline.engine.plan import Output, Plan
from pipeline.errors import HealthpipeError
from pipeline.model.modes import MODES
from pipeline.model.settings import Settings
from pipeline.model.source import Source
from pipeline.store.batches import list_batches
from pipeline.store.home import Home

LOCATION = "healthpipe"
ALL_CLEAR, FRESH, COMPLETE = "all_clear", "fresh", "complete"
IN_THE_LOCATION = {".dagster/repository": f"__repository__@{LOCATION}"}
"""The UI lists a run under its job only if the run names the code location."""


def job_name(source: Source, *, drill: bool = False) -> str:
    return f"{source.name}_drill_job" if drill else f"{source.name}_job"


def partitions_name(source: Source) -> str:
    return f"{source.name}_batches"


def partitions(source: Source) -> dg.DynamicPartitionsDefinition:
    return dg.DynamicPartitionsDefinition(name=partitions_name(source))


def graph_of(home: Home, source: Source, settings: Settings) -> Plan:
    """The plan that has every asset and check of the source's batches. Merging has all that the other modes have."""
    with suppress(HealthpipeError):
        batches = [] if settings.load_mode.merges else list_batches(home, source.name)
        if any(batch.steps and MODES[batch.mode].merges for batch in batches):
            return fullest_plan(source)
    return plan_of(source, settings.mode)


def is_asset(output: Output) -> bool:
    """Findings and reviews belong to their table's asset, and are queried in the audit schema."""
    return output.role not in ("findings", "reviews") and not output.implied


def asset_key(source: Source, table: str) -> dg.AssetKey:
    return dg.AssetKey([source.name, *table.split(".")])


def owner_key(plan: Plan, table: str) -> dg.AssetKey:
    """The asset that stands for a `layer.table` in the graph."""
    step = plan.writer[table]
    output = next(output for output in step.outputs if output.name == table)
    return asset_key(plan.source, table if is_asset(output) else step.output("kept").name)


def published_key(source: Source) -> dg.AssetKey:
    return dg.AssetKey([source.name, "audit", "published"])


def sink_key(source: Source, name: str) -> dg.AssetKey:
    return dg.AssetKey([source.name, "sink", name])


def check_name(rule_id: str) -> str:
    return rule_id.replace("-", "_")
