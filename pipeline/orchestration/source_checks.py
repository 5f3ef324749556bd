"""The checks on `audit/published`, which are about the source and not about one batch. No batch's run includes them."""

from collections.abc import Iterator

import dagster as dg

from pipeline.model.settings import Settings
from pipeline.model.source import Source
from pipeline.orchestration.keys import ALL_CLEAR, FRESH, published_key
from pipeline.orchestration.present import TODAYS_RULES, Present
from pipeline.store.home import Home

ABOUT = {
    ALL_CLEAR: "Nothing waits for a person: no batch is held or has failed, and nothing in the inbox is ignored.",
    TODAYS_RULES: "What readers see was judged by today's declaration and settings.",
    FRESH: "No delivery is overdue.",
}


def source_checks(home: Home, source: Source, settings: Settings) -> dg.AssetsDefinition:
    names = [ALL_CLEAR, TODAYS_RULES, *([FRESH] if settings.due_every_days else [])]

    @dg.multi_asset_check(
        name=f"{source.name}_fresh",
        specs=[dg.AssetCheckSpec(name, asset=published_key(source), description=ABOUT[name]) for name in names],
        can_subset=True,
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        verdicts = Present(home, source).of_the_source()
        yield from (verdict.as_result() for verdict in verdicts if verdict.key in context.selected_asset_check_keys)

    return check
