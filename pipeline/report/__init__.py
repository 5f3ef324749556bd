"""What a run leaves for people, in `reports/<source>/<batch>/`."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from pipeline.assessment import Assessment, Assessor
from pipeline.assessment.findings import assess, assess_load
from pipeline.batches.view import BatchView, viewing
from pipeline.errors import StepError, UsageError
from pipeline.model.declaration.source import Source
from pipeline.report.batch_report import report_of
from pipeline.report.run_files import write_figures
from pipeline.report.templating import render, write_page
from pipeline.report.upload import write_upload_report
from pipeline.store.disk.files import write_text
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State, require_batch
from pipeline.store.lake.hidden_names import hiding_in_pages

REPORT = "report.html"


def write_reports(home: Home, source: Source, batches: Iterable[str]) -> None:
    for batch in (require_batch(home, source.name, name) for name in batches):
        try:
            with viewing_as_reported(home, source, batch) as view:
                assessment = assess(home, view.source, view.batch)
                write_figures(view, assessment)
                write_report(view, assessment)
                if view.kind.answers_its_uploader:
                    write_upload_report(view, assessment)
        except (UsageError, StepError):
            # Whatever made a run fail can fail its report too, and must not hide the run's own error.
            if not (batch.state is State.UNDONE or batch.pruned or len(batch.problems) > len(batch.holds)):
                raise


def viewing_as_reported(home: Home, source: Source, batch: Batch) -> AbstractContextManager[BatchView]:
    return viewing(home, source, Assessor(home, source.name).with_tables_to_show(batch))


def write_report(
    view: BatchView, assessment: Assessment, path: Path | None = None, *, identifying: bool = False
) -> Path:
    """An unmasked report has a name of its own, so that the one that is linked to stays safe to forward."""
    path = path or view.folder / ("report-identifying.html" if identifying else REPORT)
    page = render("report.html", report=report_of([view], assessment, identifying=identifying))
    write_text(path, page if identifying else hiding_in_pages(view.home, view.source.name, view.batch)(page))
    return path


def write_load_report(home: Home, source: Source, name: str, batches: Sequence[str], notes: Sequence[str]) -> Path:
    """Writes one report over several batches that are parts of one load."""
    first, *others = (require_batch(home, source.name, batch) for batch in batches)
    with viewing(home, source, first) as view:
        content = report_of(
            [view, *map(view.beside, others)], assess_load(home, source, [first, *others]), title=name, notes=notes
        )
        write_page(path := home.reports(source.name, name) / REPORT, "report.html", report=content)
    return path
