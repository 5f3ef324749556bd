"""Files that the console hands out."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response

from pipeline.console.uploading import chosen_variant
from pipeline.console.visit import Visit
from pipeline.errors import UsageError
from pipeline.report import REPORT
from pipeline.report.feedback import feedback_on, file_names
from pipeline.report.template import write_template
from pipeline.report.upload import PAGE, WORKBOOK
from pipeline.sources import find_source
from pipeline.store.disk.files import make_folder

REPORT_FILES = {REPORT: "The report, to forward", WORKBOOK: "Flagged rows, to fix", PAGE: "Every flagged row"}


def report_file(visit: Visit) -> Response:
    batch = visit.stored_batch()
    path = visit.home.reports(batch.source, batch.name) / visit["file"]
    if visit["file"] not in REPORT_FILES or not path.exists():
        raise UsageError("This batch has no such file.")
    if path.name != REPORT:
        visit.log_look(path.name)
    return FileResponse(path, filename=f"{batch.name}-{path.name}")


def feedback(visit: Visit) -> Response:
    return senders_workbook(visit, visit["batch"])


def senders_workbook(visit: Visit, batch: str | None = None) -> Response:
    sender = visit["sender"]
    with feedback_on(visit.home, find_source(visit.home, visit["source"]), batch) as found:
        visit.log_look("feedback")
        return made(
            visit, file_names({sender: found.name_of(sender)})[sender], lambda path: found.write_one(sender, path)
        )


def template(visit: Visit) -> Response:
    source = chosen_variant(visit)
    return made(visit, f"{visit['variant'] or source.name}.xlsx", lambda path: write_template(source, path))


def made(visit: Visit, name: str, write: Callable[[Path], None]) -> Response:
    """Writes a file and sends it. It is written in the home, since it may hold personal data."""
    folder = tempfile.TemporaryDirectory(dir=make_folder(visit.home.root / "uploads"), prefix=".download-")
    write(path := Path(folder.name) / "file.xlsx")
    return FileResponse(path, filename=name, background=BackgroundTask(folder.cleanup))
