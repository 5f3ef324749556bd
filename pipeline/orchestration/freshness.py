"""The check that fails while a source is overdue. No run happens then, so the sensor reports it."""

from collections.abc import Iterator

import dagster as dg

from pipeline.model.source import Source
from pipeline.orchestration.checks import Metadata, as_markdown
from pipeline.orchestration.keys import published_key
from pipeline.store.freshness import overdue
from pipeline.store.home import Home

NAME = "fresh"


def fresh_check(home: Home, source: Source) -> dg.AssetsDefinition:
    @dg.multi_asset_check(
        name=f"{source.name}_fresh",
        specs=[dg.AssetCheckSpec(NAME, asset=published_key(source), description="No delivery is overdue.")],
    )
    def check() -> Iterator[dg.AssetCheckResult]:
        yield dg.AssetCheckResult(
            asset_key=published_key(source), check_name=NAME, **_verdict(overdue(home, source.name))
        )

    return check


def freshness_events(home: Home, source: Source, context: dg.SensorEvaluationContext) -> list[dg.AssetCheckEvaluation]:
    """One at first, and one whenever the answer changes."""
    late = overdue(home, source.name)
    changed = (late or NAME) != context.cursor
    context.update_cursor(late or NAME)
    return [dg.AssetCheckEvaluation(published_key(source), NAME, **_verdict(late))] if changed else []


def _verdict(late: str | None) -> Metadata:
    description = as_markdown(f"{late} Look for a held batch, or ask the sender.") if late else None
    return {"passed": not late, "severity": dg.AssetCheckSeverity.WARN, "description": description}
