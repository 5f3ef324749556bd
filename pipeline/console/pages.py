"""Pages that change nothing."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TypeVar

from starlette.responses import Response

from pipeline.assessment import Assessment
from pipeline.assessment.actions import arguments_for, batch_address, words_for
from pipeline.assessment.findings import assess
from pipeline.assessment.sender_labels import SenderLabels
from pipeline.assessment.statuses import assessments_of
from pipeline.batches.view import BatchView
from pipeline.console import access
from pipeline.console.downloads import REPORT_FILES
from pipeline.console.quarantine import quarantine_page, quarantined_row
from pipeline.console.visit import Visit
from pipeline.deciding.reviews import answers_to, people_in, records_of, still_to_settle
from pipeline.deciding.tasks import find_task
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.problems import Action
from pipeline.report.batch_report import ranked_senders, report_of
from pipeline.report.feedback import rows_to_correct
from pipeline.report.flagged import lines_of
from pipeline.report.upload import upload_page
from pipeline.sources import find_source
from pipeline.sqltext import literal
from pipeline.store.deciding.decisions import by_decision, decision_rows
from pipeline.store.lake.published import read_published
from pipeline.store.lake.sender_names import UNNAMED
from pipeline.store.views.senders import sender_scans
from pipeline.tracing.records import trace_everywhere

PAGE_SIZE = 50
Item = TypeVar("Item")


def batches(visit: Visit) -> Response:
    source = find_source(visit.home, visit["source"]).name
    return visit.page("batches", source=source, **_paged(visit, assessments_of(visit.home, source)[::-1]))


def batch(visit: Visit) -> Response:
    account, identifying = visit.account, bool(visit["identifying"])
    with visit.batch() as view:
        first, assessment = view.source.tables[0], assess(visit.home, view.source, view.batch)
        here = batch_address(view.source.name, view.batch.name)
        files = (file for file in REPORT_FILES if (view.folder / file).exists() and access.may_download(visit, file))
        shared = {
            "assessment": assessment,
            "is_masked": not access.sees_flagged_rows(visit),
            "here": here,
            "downloads": {file: REPORT_FILES[file] for file in files},
            "feedback": _senders_to_tell(visit, view),
            "decides": access.DECIDE_FOR_ALL.is_met_by(account),
            "buttons": dict(_buttons(assessment, here)),
        }
        is_upload = view.kind.answers_its_uploader and view.is_judged(first) and access.sees_flagged_rows(visit)
        if is_upload and not (visit["report"] or identifying):
            lines = list(islice(lines_of(view, first), PAGE_SIZE))
            visit.log_look("flagged rows")
            target = ": ".join(filter(None, (view.source.name, view.batch.scope)))
            return visit.page("uploaded", **upload_page(view, assessment) | shared, lines=lines, target=target)
        if not access.sees_report(account):
            senders = {table.name: ranked_senders(view, table, account.senders) for table in _with_senders(view)}
            is_own = view.batch.senders and set(view.batch.senders) <= set(account.senders)
            return visit.page("own_rows", senders=senders, is_own=is_own, fixed=_fixed(view, account.senders), **shared)
        if identifying:
            visit.log_look("unmasked report")
        return visit.page("batch", report=report_of([view], assessment, identifying=identifying), **shared)


def _buttons(assessment: Assessment, here: str) -> Iterator[tuple[Action, str]]:
    """Yields each action that the console can take, and the address that takes it."""
    for action in (action for action in assessment.actions if words_for(action, assessment.batch, "button")):
        command, *arguments = arguments_for(action, assessment)
        yield action, f"/decisions/{arguments[0]}/reverse" if action is Action.RESTORE else f"{here}/{command}"


def _with_senders(view: BatchView) -> list[Table]:
    return [table for table in view.source.tables if table.sender and view.is_judged(table)]


def _senders_to_tell(visit: Visit, view: BatchView) -> dict[str, str]:
    """Returns, by sender, its name and how many rows it has to correct."""
    if not visit.account.senders and not access.sees_flagged_rows(visit):
        return {}
    rows = sum((rows_to_correct(view, table) for table in _with_senders(view)), Counter[str]())
    names = ChainMap(*(SenderLabels.of(view, table).declared for table in _with_senders(view) if rows))
    own = (sender for sender in sorted(rows) if not visit.account.senders or access.sees_feedback(visit, sender))
    return {sender: f"{names.get(sender, sender or UNNAMED)}: {rows[sender]:,}" for sender in own}


def _fixed(view: BatchView, senders: Sequence[str]) -> int:
    """How many of these senders' earlier findings this batch has put right."""
    where = f"batch = {literal(view.batch.name)} AND sender IN {literal(list(senders))}"
    scans = sender_scans(view.home, view.source.name, read_published(view.home, view.source.name))
    return sum(row["fixed"] for scan in scans for row in view.rows(f"SELECT fixed FROM {scan} WHERE {where}"))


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
    tasks = still_to_settle(visit.home, visit.sources(), PAGE_SIZE + 1, start)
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
    for source in dict.fromkeys(row["source"] for row in own if row["people"] or row["record_key"]):
        visit.log_look("list of decisions", source)
    return visit.page("decisions", **_paged(visit, by_decision(own)[::-1]))


def lookup(visit: Visit) -> Response:
    sources, found = visit.sources(), []
    if "key" in visit.form:
        found = trace_everywhere(visit.home, [visit["source"]] if visit["source"] else sources, visit["key"])
        for traced in found:
            visit.log_look("look up", traced["source"])
    return visit.page("lookup", sources=sources, source=visit["source"], key=visit["key"], found=found)


def _paged(visit: Visit, items: list[Item]) -> dict[str, object]:
    page = visit.number("page") or 1
    return {"items": items[(page - 1) * PAGE_SIZE :][:PAGE_SIZE], "page": page, "more": len(items) > page * PAGE_SIZE}


def _place(visit: Visit) -> dict[str, str]:
    return {"here": batch_address(visit["source"], visit["batch"]), "batch": visit["batch"], "table": visit["table"]}
