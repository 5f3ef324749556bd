"""Flagged rows as they were typed, with the cells at fault, and as sheets to mend them in."""

import csv
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from pipeline.batches.view import BatchView
from pipeline.engine.judging.results.summary import as_corrected
from pipeline.engine.reading.returned import as_compared
from pipeline.model.declaration.feedback import PLACE, PROBLEMS, REFERENCE, STAMP_SHEET
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import number_of, other_row, part_of
from pipeline.model.rules.declared import Unique
from pipeline.model.rules.implied import REPLACED
from pipeline.spreadsheet import MAX_CELL_LENGTH, MAX_ROWS, write_row
from pipeline.sqltext import BLANK, names, words_in
from pipeline.store.audit import Finding
from pipeline.store.deciding.decisions import hashes_of
from pipeline.store.exchanges.workbooks import Issued, ShownRow, issue, reference

COLUMNS_IN_SIGHT = 12
RED = {"bg_color": "#FFC7CE", "font_color": "#9C0006"}


@dataclass(frozen=True)
class Line:
    view: BatchView
    row: int | str
    cells: list[str | None]
    """As typed, and as people corrected them."""
    shown: ShownRow
    problems: list[str]
    bad: set[int]
    inserted: bool
    replaced: bool
    place: str | None
    findings: Sequence[Finding]

    @property
    def is_to_mend(self) -> bool:
        return not (self.inserted or self.replaced)


def headers_of(view: BatchView, table: Table) -> dict[str, str]:
    """Returns the headings as the template has them, without the columns that a workbook of flagged rows adds."""
    declared = {column.raw_name: column.heading for column in reversed(table.file_columns)}
    delivered = view.file(table)["headers"].items()
    # In another form, such as FHIR, the unpublished columns are the reader's own notes.
    notes = {c.raw_name for c in table.file_columns if not c.publish} if "form" in view.file(table) else ()
    return {
        raw: declared.get(raw, head) for raw, head in delivered if head not in (PLACE, PROBLEMS) and raw not in notes
    }


def lines_of(
    view: BatchView, table: Table, among: str = "", where: str = "action <> 'exclude'", *, everything: bool = False
) -> Iterator[Line]:
    """Yields the rows that have findings, with their cells.

    `where` picks from `among` the findings, by default all. With `everything`, the rows without any come too.
    """
    among = among or f"(SELECT *, row_number AS _row FROM {view.scan('findings', table)})"
    parts, raw = view.parts(table), str(view.scan("raw", table))
    columns, amendments = list(headers_of(view, table)), view.amendments(table)
    result = view.db.execute(f"""
        SELECT _row, _line, findings, _place, _file, _sheet, {names(columns)}
        FROM (SELECT *, ({table.feedback.place or "NULL"})::VARCHAR AS _place FROM {raw}) delivered
        {"LEFT" if everything else ""} JOIN (
            SELECT _row, list(found ORDER BY NOT is_reason, rule, message) AS findings
            FROM {among} found WHERE {where} GROUP BY ALL
        ) USING (_row) ORDER BY _row
    """)
    marked = {c.name: {columns.index(c.raw_name)} for c in table.file_columns if c.raw_name in columns}
    for computed in (column for column in table.columns if column.sql):
        marked[computed.name] = set().union(*(marked.get(word, ()) for word in words_in(str(computed.sql))))

    @cache
    def blamed_by(rule: str, part: str | None, column: str | None) -> set[int]:
        parts = (each for each in table.parts_of(rule, [part]) if isinstance(each, Unique))
        together = (c for each in parts if each.columns[0] == column for c in each.columns)
        return {at for c in (*(column or "").split(", "), *together) for at in marked.get(c, ())}

    while rows := result.fetchmany(2_000):
        for row, whole_line, findings, place, file, sheet, *cells in rows:
            named = dict(zip((*columns, "_line", "_file", "_sheet"), (*cells, whole_line, file, sheet), strict=True))
            delivered = {column: text for column, cell in named.items() if cell and (text := cell.strip(BLANK))}
            amended, findings = {}, findings or []
            if whole_line is not None:
                cells = _split(whole_line, parts.parts[max(part_of(row) - 1, 0)].get("separator") or ",", len(columns))
                amended = {column: cell.strip(BLANK) for column, cell in zip(columns, cells, strict=True) if cell}
            for column, each in amendments.get(row, {}).items():
                if column in columns:
                    amended[column] = each["corrected"]
                    cells[columns.index(column)] = as_corrected(each["corrected"], each["delivered"])
            sender = findings[0].get("sender") if findings else None
            faults = (f for f in findings if f["action"] == "quarantine" or table.sender)
            yield Line(
                view,
                parts.label(row) if number_of(row) != row else row,
                cells,
                ShownRow(table.name, row, sender, delivered, amended),
                [_in_words(table, finding, view.batch.name) for finding in findings],
                set[int]().union(*(blamed_by(f["rule"], f.get("rule_part"), f["column_name"]) for f in faults)),
                not any(finding["is_reason"] or finding.get("is_quarantined") for finding in findings),
                any(finding["rule"] == REPLACED.id for finding in findings),
                place,
                findings,
            )


def _split(line: str, separator: str, width: int) -> list[str | None]:
    """Splits a malformed line into as many cells as fit, with whatever is left over in the last."""
    cells = next(csv.reader([line], delimiter=separator))
    fitted = [*cells[: width - 1], separator.join(cells[width - 1 :])]
    return [*fitted, *[None] * width][:width]


def _in_words(table: Table, finding: Finding, batch: str) -> str:
    words = table.with_headings(finding["message"], finding["column_name"]).rstrip(".")
    if finding["other_row"]:
        where = "this upload" if finding["other_batch"] == batch else f"batch {finding['other_batch']}"
        words += f": row {other_row(finding)} of {where}"
    if finding["decision_id"]:
        words += f" (decision {finding['decision_id']})"
    return f"{words}."


def write_rows_to_mend(book: Any, sheets: Mapping[str, tuple[Table, Sequence[Line]]]) -> None:
    """Writes the `sheets`, which are by title.

    Each batch gets a stamp, so that what comes back is known as corrections.
    """
    by_batch: dict[BatchView, list[Line]] = defaultdict(list)
    for line in (line for _, lines in sheets.values() for line in lines):
        by_batch[line.view].append(line)
    headers = {
        table.name: _told_apart({raw: head for view in by_batch for raw, head in headers_of(view, table).items()})
        for table, _ in sheets.values()
    }
    stamps = {view: _issue(view, headers, lines) for view, lines in by_batch.items()}
    cited = {id(line): reference(stamps[view], at) for view, own in by_batch.items() for at, line in enumerate(own)}
    for title, (table, lines) in sheets.items():
        columns = list(headers[table.name])
        places = {view: [columns.index(raw) for raw in headers_of(view, table)] for view in by_batch}
        laid_out = [
            replace(
                line,
                bad={places[line.view][at] for at in line.bad},
                place=f"{line.view.batch.name}: {line.place or line.row}" if len(by_batch) > 1 else line.place,
            )
            for line in lines
        ]
        bad = set[int]().union(*(line.bad for line in laid_out))
        write_sheets(book, title, headers[table.name], laid_out, (cited[id(line)] for line in lines), bad)
    sheet = book.add_worksheet(STAMP_SHEET)
    write_row(sheet, 0, list(stamps.values()), [None] * len(stamps))
    sheet.hide()


def _issue(view: BatchView, headers: dict[str, dict[str, str]], lines: Sequence[Line]) -> str:
    batch, rows = view.batch, [line.shown for line in lines]
    files = hashes_of(batch.files)
    return issue(
        view.home, Issued(batch.source, batch.name, batch.scope, batch.as_of, batch.arrived, files, headers, rows)
    )


def _told_apart(headers: Mapping[str, str]) -> dict[str, str]:
    """A cell is found by its header, so none may be blank or repeated."""
    times = Counter(map(as_compared, (*headers.values(), "", PLACE, PROBLEMS, REFERENCE)))
    return {
        raw: header if times[as_compared(header)] == 1 else f"{header} ({raw})".strip()
        for raw, header in headers.items()
    }


def write_sheets(
    book: Any,
    title: str,
    headers: Mapping[str, str],
    lines: Iterable[Line],
    references: Iterator[str] | None = None,
    with_red_cells: Collection[int] = (),
) -> None:
    """The place and the problem come first. In a wide table, the columns with red cells come next.

    Every cell is the text that was delivered, so that it reads as it did, and keeps whatever is typed into it.
    """
    columns = list(enumerate(headers))
    if len(columns) > COLUMNS_IN_SIGHT:
        columns.sort(key=lambda column: column[0] not in with_red_cells)
    headings = [PLACE, PROBLEMS, *(headers[raw] for _, raw in columns), *([REFERENCE] if references else [])]
    wrapped = book.add_format({"text_wrap": True, "valign": "top"})
    plain, red = (book.add_format({"num_format": "@", "valign": "top"} | colour) for colour in ({}, RED))

    def new_sheet(number: int) -> Any:
        sheet = book.add_worksheet(f"{title[:27]} {number}" if number > 1 else title[:31])
        sheet.freeze_panes(1, 2)
        sheet.set_column(0, len(headings) - 1, 18)
        sheet.set_column(1, 1, 50)
        write_row(sheet, 0, headings, [book.add_format({"bold": True})] * len(headings))
        return sheet

    sheet = new_sheet(1)
    for count, line in enumerate(lines):
        sheets, at = divmod(count, MAX_ROWS - 1)
        sheet = new_sheet(sheets + 1) if sheets and not at else sheet
        cells = [line.place or line.row, " ".join(line.problems), *(line.shown.shown(raw) for _, raw in columns)]
        formats = [wrapped, wrapped, *(red if place in line.bad else plain for place, _ in columns)]
        if references:
            cells, formats = [*cells, next(references)], [*formats, None]
        write_row(sheet, at + 1, [(c[:MAX_CELL_LENGTH] or None) if isinstance(c, str) else c for c in cells], formats)
