"""For whoever uploaded a file: every flagged row as a page, and as a workbook to fix and upload again."""

from pipeline.batches.view import BatchView
from pipeline.report.flagged import headers_of, lines_of, write_sheets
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
    # Rows that are in the registry must not be sent again; after an undo, none is.
    everything = view.batch.state is not State.PUBLISHED
    if everything or view.judged(table)["ledger"]["quarantined"] > view.outcome["upload"]["replaced"]:
        lines = (line for line in lines_of(view, table, everything=everything) if everything or line.is_to_mend)
        with new_workbook(view.folder / WORKBOOK) as book:
            write_sheets(book, "Sheet1", table, headers, lines)
    else:
        (view.folder / WORKBOOK).unlink(missing_ok=True)
