"""The list of open findings that every figure leads to, and one decision about all the rows on it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace

from starlette.responses import RedirectResponse, Response

from pipeline.console import access
from pipeline.console.deciding import decided_after_a_preview
from pipeline.console.visit import Visit
from pipeline.deciding.choosing_rows import Chosen, Matching
from pipeline.deciding.rows import MOST_ROWS, decide_rows
from pipeline.engine.database import Row
from pipeline.errors import UsageError
from pipeline.hashing import digest
from pipeline.report.finding_list import FindingList
from pipeline.report.open_rows import OpenRows, Selection, key_of, open_rows_of
from pipeline.sources import find_source
from pipeline.sqltext import words_in
from pipeline.store.audit import Finding
from pipeline.store.lake.batches import require_batch


def page(visit: Visit) -> Response:
    selection, decides = _selection(visit), access.DECIDE.is_met_by(visit.account)
    with _open_rows(visit, selection) as open_rows:
        if decides:
            visit.log_look("open findings", batch=selection.batch or None)
        return visit.page(
            "findings",
            source=open_rows.view.source.name,
            found=FindingList(open_rows, selection, visit.number("page") or 1, identifying=decides),
            decides=decides,
            is_masked=not decides,
        )


def search(visit: Visit) -> Response:
    """A value is posted, and only a key for it goes into the address."""
    typed, selection = visit["typed"].strip(), _selection(visit)
    return RedirectResponse(replace(selection, value=key_of(typed) if typed else "").address(visit["source"]), 303)


def decide_all(visit: Visit) -> Response:
    selection, corrects = _selection(visit), visit["how"] == "correct"
    with _open_rows(visit, selection) as open_rows:
        (total,) = open_rows.counted(selection)
        if not 0 < total["rows"] <= MOST_ROWS:
            raise UsageError(f"One decision takes 1 to {MOST_ROWS:,} rows, and this list has {total['rows']:,} now.")
        query = f"SELECT _batch, table_name, _row, rule, rule_part FROM {open_rows.selected(selection)} ORDER BY ALL"
        listed, source = open_rows.view.rows(query), open_rows.view.source
        _require_the_rows_that_were_listed(open_rows, {each["_batch"] for each in listed})
    values = {visit["cell"]: visit["text"]} if corrects else {}
    for table in map(source.table, {each["table_name"] for each in listed}) if visit.account.senders and values else ():
        naming = table.cells_behind(words_in(table.sender or ""))
        if any(visit["cell"].lower() in (column.name, column.raw_name) for column in naming):
            raise access.Refused("Your account may not change the column that names a row's sender.")
    visit.log_look("open findings", batch=selection.batch or None)
    rows = "the row" if total["rows"] == 1 else f"{total['rows']:,} rows"
    return decided_after_a_preview(
        visit,
        f"Correct {visit['cell']} in {rows}" if corrects else f"Overrule the findings of {rows}",
        lambda by: decide_rows(visit.home, source.name, list(_chosen(listed)), values, by),
        subject=digest(listed),
    )


def _require_the_rows_that_were_listed(open_rows: OpenRows, batches: set[str]) -> None:
    """A decision is about a batch's latest run, whose rows may not be the ones that readers see."""
    for edition in (edition for stack in open_rows.stacks for edition in stack.editions if edition.batch in batches):
        if require_batch(open_rows.view.home, open_rows.source.name, edition.batch).files != edition.files:
            raise UsageError(f"Batch {edition.batch} was delivered again, and that is not published. Settle it first.")


def _chosen(listed: list[Row]) -> Iterator[Chosen]:
    places: dict[tuple[str, str], set[tuple[int, str, str | None]]] = defaultdict(set)
    for each in listed:
        places[each["_batch"], each["table_name"]].add((each["_row"], each["rule"], each["rule_part"]))
    for (batch, table), meant in places.items():

        def at_issue(findings: list[Finding], meant: set[tuple[int, str, str | None]] = meant) -> list[Finding]:
            return [f for f in findings if (f["row_number"], f["rule"], f.get("rule_part")) in meant]

        yield Chosen(batch, table, Matching(ids={row for row, *_ in meant}), at_issue, "has such a finding")


def _selection(visit: Visit) -> Selection:
    """Reads the list's filter from the address, or from the form with which it is narrowed."""
    return Selection(**{each.name: visit[each.name] for each in fields(Selection)})


@contextmanager
def _open_rows(visit: Visit, selection: Selection) -> Iterator[OpenRows]:
    source = find_source(visit.home, visit["source"])
    with open_rows_of(visit.home, source, visit.account.senders, selection.batch) as open_rows:
        if not open_rows:
            raise UsageError(f"Nothing of {source.name} is published yet.")
        yield open_rows
