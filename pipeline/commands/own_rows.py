"""Takes a limited account's delivery to the gate in a scratch folder, so that a refused one leaves no batch."""

import tempfile
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from pipeline.batches.arrival.requests import Request, requested_batch
from pipeline.batches.building.origins import origin_at
from pipeline.batches.building.terms import Keep
from pipeline.batches.history.restating import start_build
from pipeline.batches.history.timeline import Timeline
from pipeline.batches.publishing.gate import Limits, examine
from pipeline.engine.steps.build import Runtime
from pipeline.errors import UsageError
from pipeline.model.source import Source
from pipeline.store.home import Home


def require_own_rows(home: Home, source: Source, request: Request) -> None:
    """The gate asks again when the batch is published, since another may come in between."""
    with tempfile.TemporaryDirectory() as scratch:
        timeline = Timeline.read(Runtime(home, str(uuid4()), scratch=Home(Path(scratch))), source)
        batch = requested_batch(home, source, replace(request, batch=f"trial-{uuid4().hex}"))
        build = start_build(timeline, batch, origin_at(home, source, home.root / batch.path), Keep.NOTHING)
        passage = examine(build.timeline.with_edition(build.edition), Limits(build.settings, batch.name, batch.senders))
    if others := [hold.sentence for hold in passage.holds if hold.code == "others"]:
        raise UsageError(others[0])
