"""Forms that change something."""

import os
import re
import shutil
from pathlib import Path

from starlette.datastructures import UploadFile
from starlette.responses import RedirectResponse, Response

from pipeline.batches.changes import in_words
from pipeline.commands.deliveries import run_delivery
from pipeline.commands.quarantine import quarantined_row
from pipeline.console.visit import Visit, batch_address
from pipeline.deciding.batches import accept_batch, undo_batch
from pipeline.deciding.recording import Result
from pipeline.deciding.reviews import settle_reviews
from pipeline.deciding.rows import release_row
from pipeline.engine.reading.folders import DELIVERABLE
from pipeline.errors import UsageError
from pipeline.sources import find_source
from pipeline.store.batches import list_batches
from pipeline.store.files import now, replacing


def upload(visit: Visit) -> Response:
    name, _, variant = visit["target"].partition(": ")
    source = find_source(visit.home, name)
    files = {
        _plain_name(f.filename): f for f in visit.form.getlist("files") if isinstance(f, UploadFile) and f.filename
    }
    if not files or (source.uploads and len(files) > 1):
        raise UsageError("Choose one file." if source.uploads else "Choose the delivery's files.")
    stamp = now()[:19].replace(":", "").replace("T", "-")
    folder = visit.home.root / "uploads" / source.name / f"upload-{stamp}-{os.urandom(2).hex()}"
    try:
        for file_name, file in files.items():
            with replacing(folder / file_name) as draft, draft.open("wb") as copy:
                shutil.copyfileobj(file.file, copy)
        overrides = {source.variants.setting: variant} if source.variants else {}
        outcome = run_delivery(visit.home, name, folder / file_name if source.uploads else folder, overrides=overrides)
    finally:
        if not any((visit.home.root / batch.path).is_relative_to(folder) for batch in list_batches(visit.home, name)):
            shutil.rmtree(folder, ignore_errors=True)
    return RedirectResponse(batch_address(name, outcome["batch"]), 303)


def accept(visit: Visit) -> Response:
    return _decided(visit, accept_batch(visit.home, visit["source"], visit["batch"], visit.signature))


def undo(visit: Visit) -> Response:
    return _decided(visit, undo_batch(visit.home, visit["source"], visit["batch"], visit.signature))


def release(visit: Visit) -> Response:
    table, row = visit["table"], visit.number("row")
    with visit.batch() as view:
        cells = quarantined_row(view, table, row).cells
    typed = {column: visit[f"cell.{column}"] for column in cells if f"cell.{column}" in visit.form}
    # A text field drops line breaks, which is no correction.
    changed = {column: text for column, text in typed.items() if text != re.sub(r"[\r\n]", "", cells[column].text)}
    return _decided(
        visit, release_row(visit.home, visit["source"], visit["batch"], table, row, changed, visit.signature)
    )


def settle(visit: Visit) -> Response:
    verdict, _, keep = visit["verdict"].partition(" ")
    return _decided(visit, settle_reviews(visit.home, [visit["review"]], verdict, keep, visit.signature))


def _decided(visit: Visit, result: Result) -> Response:
    return visit.page(
        "decided", result=result, changes=map(in_words, result.changes), here=batch_address(result.source, result.batch)
    )


def _plain_name(given: str) -> str:
    name = Path(re.sub(r"[^\w ()+.-]|\.{2,}", "_", re.split(r"[/\\]", given)[-1]).lstrip(". "))
    if name.suffix.lower() not in DELIVERABLE:
        raise UsageError(f"Upload a workbook or a table: {', '.join(DELIVERABLE)}.")
    return name.stem.encode()[:120].decode(errors="ignore") + name.suffix
