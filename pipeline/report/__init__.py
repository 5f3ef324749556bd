"""What a run leaves for people, in `reports/<source>/<batch>/`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.batches.view import BatchView, viewing
from pipeline.errors import StepError, UsageError
from pipeline.model.source import Source
from pipeline.report.batch_report import report_of
from pipeline.report.run_files import write_figures
from pipeline.report.templating import write_page
from pipeline.report.upload import write_upload_report
from pipeline.store.batches import State, require_batch
from pipeline.store.home import Home

REPORT = "report.html"


def write_reports(home: Home, source: Source, batches: Iterable[str]) -> None:
    for batch in (require_batch(home, source.name, name) for name in batches):
        # Whatever made a run fail can fail its report too, and must not hide the run's own error.
        has_failed = batch.state in (State.FAILED, State.UNDONE) or batch.pruned or bool(batch.why and not batch.holds)
        with suppress(*[UsageError, StepError] * has_failed), viewing(home, source, batch) as view:
            write_figures(view)
            write_report(view)
            if view.kind.answers_its_uploader:
                write_upload_report(view)


def write_report(view: BatchView, path: Path | None = None, *, identifying: bool = False) -> Path:
    """An unmasked report has a name of its own, so that the one that is linked to stays safe to forward."""
    path = path or view.folder / ("report-identifying.html" if identifying else REPORT)
    write_page(path, "report.html", report=report_of([view], identifying=identifying))
    return path


def write_load_report(home: Home, source: Source, name: str, batches: Sequence[str], notes: Sequence[str]) -> Path:
    """One report over several batches that are parts of one load."""
    first, *others = (require_batch(home, source.name, batch) for batch in batches)
    with viewing(home, source, first) as view:
        content = report_of([view, *map(view.beside, others)], title=name, notes=notes)
        write_page(path := home.reports(source.name, name) / REPORT, "report.html", report=content)
    return path
