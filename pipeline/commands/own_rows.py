"""Judges a delivery aside, to see that it touches only some senders' rows."""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from uuid import uuid4

from pipeline.batches.modes import MODES
from pipeline.batches.origins import origin_at
from pipeline.batches.requests import Request, requested_batch
from pipeline.batches.restating import start_build
from pipeline.batches.terms import Keep
from pipeline.batches.timeline import Timeline
from pipeline.engine.database import blaming, connect_in_memory, one_row
from pipeline.engine.judging.senders import PLACES
from pipeline.engine.steps.build import Runtime
from pipeline.errors import UsageError
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.sqltext import literal, name, parquet
from pipeline.store.home import Home
from pipeline.store.published import Edition


def require_own_rows(
    home: Home, source: Source, path: Path, overrides: Mapping[str, str], senders: Collection[str]
) -> None:
    only = f"Your account delivers only for {', '.join(senders)}"
    with tempfile.TemporaryDirectory() as scratch:
        timeline = Timeline.read(Runtime(home, str(uuid4()), scratch=Home(Path(scratch))), source)
        batch = requested_batch(home, source, Request(f"trial-{uuid4().hex}", path, overrides=overrides))
        build = start_build(timeline, batch, origin_at(home, source, path), Keep.NOTHING)
        if not MODES[build.settings.mode].cumulative:
            raise UsageError(f"{only}, and a delivery to {source.name} replaces every sender's rows.")
        edition = build.edition
        for table, line in zip(build.plan.source.tables, edition.ledger, strict=True):
            manifest = edition.manifest_of(home, f"judge.{table.name}")
            sent = manifest.judged.get("senders", {}) if manifest else {}
            own = sum(rows for sender, (rows, _) in sent.items() if sender in senders)
            # A list that names no senders is its uploader's own, for as long as it only adds rows.
            if (others := line["rows_in"] - own) and any(each.sender for each in source.tables):
                raise UsageError(f"{only}. In {table.name}, {others:,} of the rows name another sender or none.")
            if _replaces_others(timeline, edition, table, senders):
                raise UsageError(f"{only}, and this file would change records of {table.name} that others sent.")


def _replaces_others(timeline: Timeline, edition: Edition, table: Table, senders: Collection[str]) -> bool:
    home = timeline.home
    earlier = [file for each in timeline.shown.values() if (file := each.file_of(home, table.name, "kept"))]
    if not earlier or not (replaced := edition.file_of(home, table.name, "superseded")):
        return False
    declared = table.sender or ""
    if declared and not declared.isidentifier():
        return False  # Kept rows do not say what an expression made of them.
    sender = PLACES.get(declared) or (f"trim({name(declared)}::VARCHAR)" if declared else "NULL")
    with blaming("Comparing with what is published"), connect_in_memory() as db:
        query = f"""SELECT count(*) FROM {parquet(*earlier)} SEMI JOIN {parquet(replaced)} USING (_batch, _row)
                    WHERE ({sender} IN {literal(list(senders))}) IS NOT TRUE"""
        return bool(one_row(db, query)[0])
