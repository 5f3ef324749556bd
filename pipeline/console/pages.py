"""Pages that change nothing."""

from itertools import islice

from starlette.responses import FileResponse, Response

from pipeline.batches.states import NEED_A_PERSON
from pipeline.batches.statuses import batch_statuses
from pipeline.commands.quarantine import quarantine_page, quarantined_row
from pipeline.commands.tracing import trace_record
from pipeline.commands.waiting import waiting_in_the_inbox
from pipeline.console.visit import Visit, batch_address
from pipeline.deciding.reviews import answers_to, records_of
from pipeline.deciding.tasks import find_task, list_tasks
from pipeline.errors import UsageError
from pipeline.report import REPORT
from pipeline.report.batch_report import report_of
from pipeline.report.flagged import headers_of, lines_of
from pipeline.report.upload import PAGE, WORKBOOK
from pipeline.sources import find_source, load_sources

PAGE_SIZE = 50
DOWNLOADS = {REPORT: "The report, to forward", WORKBOOK: "Flagged rows, to fix", PAGE: "Every flagged row"}


def overview(visit: Visit) -> Response:
    batches = sorted(batch_statuses(visit.home), key=lambda batch: batch["arrived"], reverse=True)
    page = visit.number("page") or 1
    return visit.page(
        "overview",
        batches=batches[(page - 1) * PAGE_SIZE :][:PAGE_SIZE],
        page=page,
        more=len(batches) > page * PAGE_SIZE,
        blocked=[batch for batch in batches if batch["status"] in NEED_A_PERSON],
        ignored=[each.sentence for each in waiting_in_the_inbox(visit.home) if each.is_ignored],
        stale=list(dict.fromkeys(batch["stale"] for batch in batches if batch["stale"])),
        open_reviews=sum(batch["open_reviews"] for batch in batches),
    )


def upload_form(visit: Visit) -> Response:
    targets = []
    for source in sorted(load_sources(visit.home)[0], key=lambda source: not source.uploads):
        variants = source.variants.names(visit.home.root) if source.variants else [""]
        targets += [f"{source.name}: {variant}" if variant else source.name for variant in variants]
    return visit.page("upload", targets=targets)


def batch(visit: Visit) -> Response:
    with visit.batch() as view:
        table, upload = view.source.tables[0], {}
        if view.kind.by_hand and view.is_judged(table):
            upload = {"headers": headers_of(view, table), "lines": list(islice(lines_of(view, table), PAGE_SIZE))}
        return visit.page(
            "batch",
            report=report_of([view], identifying=bool(visit["identifying"])),
            outcome=view.outcome,
            here=batch_address(view.source.name, view.batch.name),
            downloads={file: label for file, label in DOWNLOADS.items() if (view.folder / file).exists()},
            upload=upload,
        )


def download(visit: Visit) -> Response:
    with visit.batch() as view:
        if visit["file"] not in DOWNLOADS or not (path := view.folder / visit["file"]).exists():
            raise UsageError("This batch has no such file.")
        return FileResponse(path, filename=f"{view.batch.name}-{path.name}")


def quarantine(visit: Visit) -> Response:
    with visit.batch() as view:
        found = quarantine_page(view, visit["table"], visit["search"], visit.number("page"))
        return visit.page("quarantine", search=visit["search"], **_place(visit), **vars(found))


def row(visit: Visit) -> Response:
    with visit.batch() as view:
        return visit.page("row", **_place(visit), **vars(quarantined_row(view, visit["table"], visit.number("row"))))


def reviews(visit: Visit) -> Response:
    page = visit.number("page") or 1
    tasks = list_tasks(visit.home, limit=PAGE_SIZE + 1, offset=(page - 1) * PAGE_SIZE)
    return visit.page("reviews", tasks=tasks[:PAGE_SIZE], page=page, more=len(tasks) > PAGE_SIZE)


def review(visit: Visit) -> Response:
    task = find_task(visit.home, visit["review"])
    answers = answers_to(task, find_source(visit.home, task["source"]))
    return visit.page("review", task=task, records=records_of(visit.home, task), answers=answers)


def lookup(visit: Visit) -> Response:
    traced = trace_record(visit.home, visit["source"], visit["key"]) if "key" in visit.form else None
    sources = visit.home.stored_sources()
    return visit.page("lookup", sources=sources, source=visit["source"], key=visit["key"], traced=traced)


def _place(visit: Visit) -> dict[str, str]:
    return {"here": batch_address(visit["source"], visit["batch"]), "batch": visit["batch"], "table": visit["table"]}
