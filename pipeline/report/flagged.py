"""Flagged rows as they were typed, with the cells at fault, and as sheets to mend them in."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pipeline.batches.view import BatchView
from pipeline.engine.judging.summary import as_corrected
from pipeline.model.columns import Date, Number
from pipeline.model.feedback import ADDED_COLUMNS, ADDED_TO_A_MARKED_WORKBOOK
from pipeline.model.implied import REPLACED
from pipeline.model.places import other_row, part_of
from pipeline.model.rules import Unique
from pipeline.model.tables import Table
from pipeline.spreadsheet import MAX_CELL_LENGTH, MAX_ROWS, write_row
from pipeline.sqltext import name, words_in
from pipeline.store.audit import Finding

RED = {"bg_color": "#FFC7CE", "font_color": "#9C0006"}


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
    place: str | None
    findings: Sequence[Finding]

    @property
    def is_to_mend(self) -> bool:
        return not (self.inserted or self.replaced)


def headers_of(view: BatchView, table: Table) -> dict[str, str]:
    headers = view.file(table)["headers"]
    return {raw: header for raw, header in headers.items() if raw not in ADDED_COLUMNS}


def lines_of(
    view: BatchView, table: Table, where: str = "action <> 'exclude'", *, everything: bool = False
) -> Iterator[Line]:
    """`where` picks the findings. With `everything`, the rows without any come too."""
    parts, raw = view.parts(table), str(view.scan("raw", table))
    columns = list(headers_of(view, table))
    typed = view.typed(table)
    shared = Counter(column.raw_name for column in table.file_columns)
    understood = {
        c.raw_name: c.name for c in table.file_columns if isinstance(c, Date | Number) and shared[c.raw_name] == 1
    }
    understood = {
        raw: column for raw, column in understood.items() if not getattr(table.column(column), "comparator", None)
    }
    values = ", ".join(f"typed.{name(understood[c])}" if c in understood else "NULL" for c in columns)
    result = view.db.execute(f"""
        SELECT _row, _line, findings, _place, {", ".join(f"delivered.{name(column)}" for column in columns)}, {values}
        FROM (SELECT *, ({table.feedback.place or "NULL"})::VARCHAR AS _place FROM {raw}) delivered
        {"LEFT" if everything else ""} JOIN (
            SELECT row_number AS _row, list(found ORDER BY NOT is_reason, rule, message) AS findings
            FROM {view.scan("findings", table)} found WHERE {where} GROUP BY ALL
        ) USING (_row) LEFT JOIN {typed} typed USING (_row) ORDER BY _row
    """)
    marked = {c.name: {columns.index(c.raw_name)} for c in table.file_columns if c.raw_name in columns}
    for computed in (column for column in table.columns if column.sql):
        marked[computed.name] = set().union(*(marked.get(word, ()) for word in words_in(str(computed.sql))))

    @cache
    def blamed_by(rule: str, part: str | None, column: str | None) -> set[int]:
        parts = (each for each in table.parts_of(rule, [part]) if isinstance(each, Unique))
        together = (c for each in parts if each.columns[0] == column for c in each.columns)
        return {at for c in (*(column or "").split(", "), *together) for at in marked.get(c, ())}

    amendments = view.amendments(table)
    while rows := result.fetchmany(2_000):
        for row, whole_line, findings, place, *rest in rows:
            cells, findings = rest[: len(columns)], findings or []
            if whole_line is not None:
                cells = _split(whole_line, parts.parts[max(part_of(row) - 1, 0)].get("separator") or ",", len(columns))
            texts, shown = list(cells), list(cells)
            for column, each in amendments.get(row, {}).items():
                if column in columns:
                    texts[columns.index(column)] = each["corrected"]
                    shown[columns.index(column)] = as_corrected(each["corrected"], each["delivered"])
            faults = (f for f in findings if f["action"] == "quarantine" or table.sender)
            yield Line(
                parts.label(row) if part_of(row) else row,
                shown,
                [text if value is None else value for text, value in zip(texts, rest[len(columns) :], strict=True)],
                [_in_words(finding, view.batch.name) for finding in findings],
                set[int]().union(*(blamed_by(f["rule"], f.get("rule_part"), f["column_name"]) for f in faults)),
                not any(finding["is_reason"] for finding in findings),
                any(finding["rule"] == REPLACED.id for finding in findings),
                place,
                findings,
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


def write_sheets(
    book: Any, title: str, table: Table, headers: Mapping[str, str], lines: Iterable[Line], *, marks_kept: bool = False
) -> None:
    """With `marks_kept`, a further column keeps rows that are published from being loaded again."""
    added = [*ADDED_TO_A_MARKED_WORKBOOK.values(), *["Already published"] * marks_kept]

    def new_sheet(number: int) -> Any:
        sheet = book.add_worksheet(f"{title[:27]} {number}" if number > 1 else title[:31])
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(headers) + 2, 18)
        sheet.set_column(len(headers), len(headers), 30)
        sheet.set_column(len(headers) + 1, len(headers) + 1, 90)
        write_row(
            sheet, 0, [*headers.values(), *added], [book.add_format({"bold": True})] * (len(headers) + len(added))
        )
        return sheet

    # A text cell keeps the leading zeros of whatever is typed into it.
    text = (book.add_format({"num_format": "@"}), book.add_format(RED | {"num_format": "@"}))
    date, number = (None, book.add_format(RED | {"num_format": "yyyy-mm-dd"})), (None, book.add_format(RED))
    kinds = {column.raw_name: column for column in table.file_columns}
    styles = [
        date if isinstance(c, Date) else number if isinstance(c, Number) else text for c in map(kinds.get, headers)
    ]
    sheet = new_sheet(1)
    for count, line in enumerate(lines):
        sheets, at = divmod(count, MAX_ROWS - 1)
        sheet = new_sheet(sheets + 1) if sheets and not at else sheet
        formats = [style[column in line.bad] for column, style in enumerate(styles)]
        notes = [line.place or line.row, " ".join(line.problems) or None, "yes" if line.inserted else None]
        values = [v[:MAX_CELL_LENGTH] if isinstance(v, str) else v for v in (*line.values, *notes[: len(added)])]
        write_row(sheet, at + 1, values, [*formats, *[None] * len(added)])
