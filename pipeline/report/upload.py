"""For whoever uploaded a file: every flagged row as a page, and as a workbook to fix and upload again."""

from pipeline.assessment import Assessment
from pipeline.assessment.outcome import upload_counts
from pipeline.batches.view import BatchView
from pipeline.report.flagged import headers_of, lines_of, write_rows_to_mend, write_sheets
from pipeline.report.templating import write_page
from pipeline.spreadsheet import new_workbook
from pipeline.store.lake.batches import State

PAGE, WORKBOOK = "upload.html", "flagged.xlsx"


def upload_page(view: BatchView, assessment: Assessment) -> dict[str, object]:
    """What the page needs, besides its rows."""
    table = view.source.tables[0]
    return {
        "title": f"Upload of {view.file(table)['file']}",
        "assessment": assessment,
        "counts": upload_counts(table, view.judged(table)),
        "headers": headers_of(view, table),
    }


def write_upload_report(view: BatchView, assessment: Assessment) -> None:
    table = view.source.tables[0]
    if not view.is_judged(table):
        for stale in (PAGE, WORKBOOK):
            (view.folder / stale).unlink(missing_ok=True)
        return
    write_page(view.folder / PAGE, "upload.html", **upload_page(view, assessment), lines=lines_of(view, table))
    if assessment.readers == "nothing" and assessment.state is not State.HELD:
        # None of its rows is in the registry, so they all come back, as a new upload.
        with new_workbook(view.folder / WORKBOOK) as book:
            write_sheets(book, "Sheet1", headers_of(view, table), lines_of(view, table, everything=True))
    elif lines := [line for line in lines_of(view, table) if line.is_to_mend]:
        with new_workbook(view.folder / WORKBOOK) as book:
            write_rows_to_mend(book, {"Sheet1": (table, lines)})
    else:
        (view.folder / WORKBOOK).unlink(missing_ok=True)
