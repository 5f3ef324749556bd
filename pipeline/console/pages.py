"""Pages that change nothing."""

from itertools import islice
from typing import TypeVar

from starlette.responses import Response

from pipeline.batches.states import NEED_A_PERSON
from pipeline.batches.statuses import statuses_of
from pipeline.batches.view import BatchView
from pipeline.commands.quarantine import quarantine_page, quarantined_row
from pipeline.commands.tracing import trace_everywhere
from pipeline.commands.waiting import waiting_in_the_inbox
from pipeline.console import access
from pipeline.console.downloads import REPORT_FILES
from pipeline.console.visit import Visit, batch_address
from pipeline.deciding.reviews import answers_to, people_in, records_of, still_to_settle
from pipeline.deciding.tasks import find_task
from pipeline.report.batch_report import ranked_senders, report_of
from pipeline.report.flagged import headers_of, lines_of
from pipeline.sources import find_source
from pipeline.store.decisions import decision_rows

PAGE_SIZE = 50
Item = TypeVar("Item")


def overview(visit: Visit) -> Response:
    every = (status for source in _sources(visit) for status in statuses_of(visit.home, source))
    batches = sorted(every, key=lambda batch: batch["arrived"], reverse=True)
    # Counts, reasons and file names are about every sender.
    whole = batches if access.sees_report(visit.account) else []
    ignored = (each for each in waiting_in_the_inbox(visit.home) if each.is_ignored and visit.account.sees(each.source))
    return visit.page(
        "overview",
        **_paged(visit, batches),
        blocked=[batch for batch in whole if batch["status"] in NEED_A_PERSON],
        ignored=[each.sentence for each in ignored] if access.sees_report(visit.account) else [],
        stale=list(dict.fromkeys(batch["stale"] for batch in whole if batch["stale"])),
        open_reviews=sum(batch["open_reviews"] for batch in whole),
    )


def batch(visit: Visit) -> Response:
    account, identifying = visit.account, bool(visit["identifying"])
    with visit.batch() as view:
        first, sees_rows = view.source.tables[0], access.sees_flagged_rows(visit)
        is_upload = view.kind.answers_its_uploader and view.is_judged(first) and sees_rows
        shared = {
            "outcome": view.outcome,
            "here": batch_address(view.source.name, view.batch.name),
            "downloads": {
                file: label
                for file, label in REPORT_FILES.items()
                if (view.folder / file).exists() and access.may_download(visit, file)
            },
            "quarantines": [line["table"] for line in view.outcome["tables"] if line["quarantined"]],
            "feedback": _senders_to_tell(visit, view),
            "decides": access.DECIDE_FOR_ALL.is_met_by(account),
            "is_a_registry": view.kind.is_a_registry,
        }
        if is_upload and not (visit["report"] or identifying):
            lines = list(islice(lines_of(view, first), PAGE_SIZE))
            visit.log_look("flagged rows")
            target = ": ".join(filter(None, (view.source.name, view.batch.scope)))
            return visit.page("uploaded", headers=headers_of(view, first), lines=lines, target=target, **shared)
        if not access.sees_report(account):
            tables = (table for table in view.source.tables if table.sender and view.is_judged(table))
            senders = {table.name: ranked_senders(view, table, account.senders) for table in tables}
            is_own = view.batch.senders and set(view.batch.senders) <= set(account.senders)
            return visit.page("own_rows", senders=senders, changes=view.batch.changes if is_own else [], **shared)
        if identifying:
            visit.log_look("unmasked report")
        return visit.page("batch", report=report_of([view], identifying=identifying), **shared)


def _senders_to_tell(visit: Visit, view: BatchView) -> list[str]:
    judged = (view.judged(table) for table in view.source.tables if table.sender and view.is_judged(table))
    flagged = {sender for facts in judged for sender, (_, rows) in facts.get("senders", {}).items() if rows}
    if not visit.account.senders:
        return sorted(flagged) if access.sees_flagged_rows(visit) else []
    return [sender for sender in sorted(flagged) if access.sees_feedback(visit, sender)]


def quarantine(visit: Visit) -> Response:
    with visit.batch() as view:
        found = quarantine_page(
            view, visit["table"], visit["search"], visit.number("page"), access.senders_shown(visit)
        )
        visit.log_look("quarantine")
        return visit.page("quarantine", search=visit["search"], **_place(visit), **vars(found))


def row(visit: Visit) -> Response:
    with visit.batch() as view:
        found = quarantined_row(view, visit["table"], visit.number("row"))
        visit.log_look("quarantined row")
        return visit.page("row", **_place(visit), **vars(found))


def reviews(visit: Visit) -> Response:
    start = max(visit.number("page") - 1, 0) * PAGE_SIZE
    tasks = still_to_settle(visit.home, _sources(visit), PAGE_SIZE + 1, start)
    for source in dict.fromkeys(task["source"] for task in tasks):
        visit.log_look("list of reviews", source)
    people, more = people_in(visit.home, tasks[:PAGE_SIZE]), len(tasks) > PAGE_SIZE
    return visit.page("reviews", tasks=tasks[:PAGE_SIZE], people=people, page=start // PAGE_SIZE + 1, more=more)


def review(visit: Visit) -> Response:
    task = find_task(visit.home, visit.request.path_params["review"])
    answers = answers_to(task, find_source(visit.home, task["source"]))
    visit.log_look("review", task["source"], task["batch"])
    return visit.page("review", task=task, records=records_of(visit.home, task), answers=answers)


def decisions(visit: Visit) -> Response:
    own = [row for row in decision_rows(visit.home) if access.is_own_decision(visit.account, row)]
    return visit.page("decisions", **_paged(visit, sorted(own, key=lambda row: row["decided_at"], reverse=True)))


def lookup(visit: Visit) -> Response:
    sources, found = _sources(visit), []
    if "key" in visit.form:
        found = trace_everywhere(visit.home, [visit["source"]] if visit["source"] else sources, visit["key"])
        for traced in found:
            visit.log_look("look up", traced["source"])
    return visit.page("lookup", sources=sources, source=visit["source"], key=visit["key"], found=found)


def _sources(visit: Visit) -> list[str]:
    return list(filter(visit.account.sees, visit.home.stored_sources()))


def _paged(visit: Visit, items: list[Item]) -> dict[str, object]:
    page = visit.number("page") or 1
    return {"items": items[(page - 1) * PAGE_SIZE :][:PAGE_SIZE], "page": page, "more": len(items) > page * PAGE_SIZE}


def _place(visit: Visit) -> dict[str, str]:
    return {"here": batch_address(visit["source"], visit["batch"]), "batch": visit["batch"], "table": visit["table"]}
