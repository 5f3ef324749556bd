"""For whoever uploaded a file: every flagged row as a page, and as a workbook to fix and upload again."""

from pipeline.batches.view import BatchView
from pipeline.report.flagged import headers_of, lines_of, write_rows_to_mend, write_sheets
from pipeline.report.templating import write_page
from pipeline.spreadsheet import new_workbook
from pipeline.store.batches import State

PAGE, WORKBOOK = "upload.html", "flagged.xlsx"


def write_upload_report(view: BatchView) -> None:
    table = view.source.tables[0]
    if not view.is_judged(table):
        for stale in (PAGE, WORKBOOK):
            (view.folder / stale).unlink(missing_ok=True)
        return
    headers = headers_of(view, table)
    write_page(view.folder / PAGE, "upload.html", outcome=view.outcome, headers=headers, lines=lines_of(view, table))
    if view.batch.state not in (State.PUBLISHED, State.HELD):
        # None of its rows is in the registry, so they all come back, as a new upload.
        with new_workbook(view.folder / WORKBOOK) as book:
            write_sheets(book, "Sheet1", headers, lines_of(view, table, everything=True))
    elif lines := [line for line in lines_of(view, table) if line.is_to_mend]:
        with new_workbook(view.folder / WORKBOOK) as book:
            write_rows_to_mend(book, view, {"Sheet1": (table, lines)})
    else:
        (view.folder / WORKBOOK).unlink(missing_ok=True)
