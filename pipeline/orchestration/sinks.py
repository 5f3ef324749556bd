"""Each configured sink is an asset downstream of publishing."""

from collections.abc import Iterator
from functools import partial

import dagster as dg

from pipeline.after_publish import feed_sink
from pipeline.batches.run import Run
from pipeline.model.declaration.source import Source
from pipeline.orchestration.assets import asset_spec, op_of
from pipeline.orchestration.keys import COMPLETE, published_key, sink_key
from pipeline.orchestration.materialisations import Result
from pipeline.orchestration.stored import StoredBatch
from pipeline.orchestration.verdicts import sink_verdict


def sink_asset(source: Source, name: str) -> dg.AssetsDefinition:
    key = sink_key(source, name)
    check = dg.AssetCheckSpec(COMPLETE, asset=key, description="Nothing was left out of what was last sent.")

    def work(run: Run, context: dg.AssetExecutionContext) -> Iterator[Result]:
        if not run.build.kind.is_real:
            return
        exported = feed_sink(run, name)
        if key in context.selected_asset_keys:
            held_back = {"held back": " ".join(exported.notes)} if exported.notes else {}
            yield dg.MaterializeResult(asset_key=key, metadata={"to": exported.place, **exported.rows, **held_back})
        if check.key in context.selected_asset_check_keys:
            yield sink_verdict(run.runtime.home, source, name).as_result()

    spec = asset_spec(source, key, "A copy of what readers see, outside the lake.", [published_key(source)])
    return op_of(source, f"sink_{name}", [spec], [check], work, partial(StoredBatch.sink, name=name))
