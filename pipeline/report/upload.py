"""For whoever uploaded a file: every flagged row as a page, and as a workbook to fix and upload again."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from pipeline.batches.view import BatchView
from pipeline.engine.judging.summary import as_corrected
from pipeline.model.columns import Date, Number
from pipeline.model.implied import REPLACED
from pipeline.model.places import other_row, part_of
from pipeline.model.rules import Unique
from pipeline.model.tables import ADDED_TO_A_MARKED_WORKBOOK, Table
from pipeline.report.templating import write_page
from pipeline.spreadsheet import MAX_CELL_LENGTH, MAX_ROWS, new_workbook, write_row
from pipeline.sqltext import name
from pipeline.store.audit import Finding
from pipeline.store.batches import State

PAGE, WORKBOOK = "upload.html", "flagged.xlsx"


@dataclass(frozen=True)
class Line:
    row: int | str
    cells: list[str | None]
    """As typed, and as people corrected them."""
    values: list[object]
    """With dates and numbers as they were understood, so that a part of the file reads as the whole did."""
    problems: list[str]
    bad: set[int]
    inserted: bool
    replaced: bool

    @property
    def is_to_mend(self) -> bool:
        return not (self.inserted or self.replaced)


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
        _write_workbook(view, list(headers.values()), lines)
    else:
        (view.folder / WORKBOOK).unlink(missing_ok=True)


def headers_of(view: BatchView, table: Table) -> dict[str, str]:
    headers = view.file(table)["headers"]
    return {raw: header for raw, header in headers.items() if raw not in ADDED_TO_A_MARKED_WORKBOOK}


def lines_of(view: BatchView, table: Table, *, everything: bool = False) -> Iterator[Line]:
    parts, raw = view.parts(table), str(view.scan("raw", table))
    columns = list(headers_of(view, table))
    typed = view.typed(table)
    understood = {c.raw_name: c.name for c in table.file_columns if isinstance(c, Date | Number)}
    values = ", ".join(f"typed.{name(understood[c])}" if c in understood else "NULL" for c in columns)
    result = view.db.execute(f"""
        SELECT _row, _line, findings, {", ".join(f"delivered.{name(column)}" for column in columns)}, {values}
        FROM {raw} delivered {"LEFT" if everything else ""} JOIN (
            SELECT row_number AS _row, list(found ORDER BY NOT is_reason, rule, message) AS findings
            FROM {view.scan("findings", table)} found WHERE action <> 'exclude' GROUP BY ALL
        ) USING (_row) LEFT JOIN {typed} typed USING (_row) ORDER BY _row
    """)
    marked = {c.name: {columns.index(c.raw_name)} for c in table.file_columns if c.raw_name in columns}

    @cache
    def blamed_by(rule: str, part: str | None, column: str | None) -> set[int]:
        parts = (each for each in table.parts_of(rule, [part]) if isinstance(each, Unique))
        together = (c for each in parts if each.columns[0] == column for c in each.columns)
        return {at for c in (*(column or "").split(", "), *together) for at in marked.get(c, ())}

    amendments = view.amendments(table)
    while rows := result.fetchmany(2_000):
        for row, whole_line, findings, *rest in rows:
            cells, findings = rest[: len(columns)], findings or []
            if whole_line is not None:
                cells = _split(whole_line, parts.parts[max(part_of(row) - 1, 0)].get("separator") or ",", len(columns))
            texts, shown = list(cells), list(cells)
            for column, each in amendments.get(row, {}).items():
                if column in columns:
                    texts[columns.index(column)] = each["corrected"]
                    shown[columns.index(column)] = as_corrected(each["corrected"], each["delivered"])
            faults = (f for f in findings if f["action"] == "quarantine")
            yield Line(
                parts.label(row) if part_of(row) else row,
                shown,
                [text if value is None else value for text, value in zip(texts, rest[len(columns) :], strict=True)],
                [_in_words(finding, view.batch.name) for finding in findings],
                set[int]().union(*(blamed_by(f["rule"], f.get("rule_part"), f["column_name"]) for f in faults)),
                not any(finding["is_reason"] for finding in findings),
                any(finding["rule"] == REPLACED.id for finding in findings),
            )


def _split(line: str, separator: str, width: int) -> list[str | None]:
    """As many cells as fit, with whatever is left over in the last."""
    cells = next(csv.reader([line], delimiter=separator))
    fitted = [*cells[: width - 1], separator.join(cells[width - 1 :])]
    return [*fitted, *[None] * width][:width]


def _in_words(finding: Finding, batch: str) -> str:
    words = finding["message"].rstrip(".")
    if finding["other_row"]:
        where = "this upload" if finding["other_batch"] == batch else f"batch {finding['other_batch']}"
        words += f": row {other_row(finding)} of {where}"
    if finding["decision_id"]:
        words += f" (decision {finding['decision_id']})"
    return f"{words}."


def _write_workbook(view: BatchView, headers: list[str], lines: Iterator[Line]) -> None:
    with new_workbook(view.folder / WORKBOOK) as book:
        bold = book.add_format({"bold": True})
        red = {"bg_color": "#FFC7CE", "font_color": "#9C0006"}
        # A text cell keeps the leading zeros of whatever is typed into it.
        text, bad_text = book.add_format({"num_format": "@"}), book.add_format(red | {"num_format": "@"})
        bad_date, bad_number = book.add_format(red | {"num_format": "yyyy-mm-dd"}), book.add_format(red)
        kinds = {c.raw_name: c for c in view.source.tables[0].file_columns}
        styles = [
            (None, bad_date)
            if isinstance(column, Date)
            else (None, bad_number)
            if isinstance(column, Number)
            else (text, bad_text)
            for column in map(kinds.get, headers_of(view, view.source.tables[0]))
        ]
        sheet, at = None, MAX_ROWS
        for line in lines:
            if sheet is None or at == MAX_ROWS:
                sheet, at = _new_sheet(book, headers, bold), 1
            formats = [style[column in line.bad] for column, style in enumerate(styles)]
            values = [value[:MAX_CELL_LENGTH] if isinstance(value, str) else value for value in line.values]
            write_row(sheet, at, [*values, line.row, " ".join(line.problems) or None], [*formats, None, None])
            at += 1
        if sheet is None:
            _new_sheet(book, headers, bold)


def _new_sheet(book: Any, headers: list[str], bold: Any) -> Any:
    sheet = book.add_worksheet()
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, len(headers), 18)
    sheet.set_column(len(headers) + 1, len(headers) + 1, 90)
    write_row(sheet, 0, [*headers, *ADDED_TO_A_MARKED_WORKBOOK.values()], [bold] * (len(headers) + 2))
    return sheet
