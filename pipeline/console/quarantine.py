"""Searches a batch's quarantined rows, for the people who mend them."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.batches.view import BatchView
from pipeline.engine.database import Row
from pipeline.errors import UsageError
from pipeline.model.facts.files import PartFacts
from pipeline.model.facts.places import Parts, number_of, part_name
from pipeline.model.rules.implied import REPLACED
from pipeline.sqltext import literal, name, with_column
from pipeline.store.audit import Finding

PAGE_SIZE = 25


@dataclass(frozen=True)
class QuarantinePage:
    total: int
    page: int
    pages: int
    headers: dict[str, str]
    rows: list[Row]
    parts: Parts[PartFacts]


@dataclass(frozen=True)
class Cell:
    label: str
    text: str
    """A release would let in this text."""
    delivered: str | None
    """The delivered text is given if a person has corrected it."""
    bad: bool


@dataclass(frozen=True)
class QuarantinedRow:
    row: int
    file: str
    line: str | None
    findings: list[Finding]
    cells: dict[str, Cell]
    """Only declared columns have a cell, and those at issue come first."""
    replaced: bool


def quarantine_page(
    view: BatchView, table_name: str, search: str, page: int, senders: Sequence[str] | None = None
) -> QuarantinePage:
    table, sought = view.source.table(table_name), search.strip().lower()
    headers = view.file(table)["headers"]
    places = ["_file", "_sheet"] if len(view.parts(table).parts) > 1 else []
    text = f"lower(concat_ws(chr(31), _rule, _reason, _line, {', '.join(map(name, [*headers, *places]))}))"
    amended = view.amendments(table).items()
    corrected = [row for row, cells in amended if any(sought in each["corrected"].lower() for each in cells.values())]
    matches = f"contains({text}, {literal(sought)}) OR _row IN {literal(corrected)}"
    rows = f"FROM {view.scan('quarantine', table)} WHERE ({matches}) AND {view.is_still_out(table, '_row')}"
    rows += f" AND _rule <> {literal(REPLACED.id)}"
    if senders is not None:
        findings = with_column(str(view.scan("findings", table)), "sender")
        rows += (
            f" AND _row IN (SELECT row_number FROM {findings} WHERE list_contains({literal(list(senders))}, sender))"
        )
    (counted,) = view.rows(f"SELECT count(*) AS total {rows}")
    pages = max(-(-counted["total"] // PAGE_SIZE), 1)
    page = min(max(page, 1), pages)
    on_page = view.rows(f"{rows} ORDER BY _row LIMIT {PAGE_SIZE} OFFSET {(page - 1) * PAGE_SIZE}")
    found = [view.as_shown(table, row) for row in on_page]
    filled = {raw: header or raw for raw, header in headers.items() if any(row[raw] for row in found)}
    return QuarantinePage(counted["total"], page, pages, filled, found, view.parts(table))


def quarantined_row(view: BatchView, table_name: str, row: int) -> QuarantinedRow:
    table = view.source.table(table_name)
    headers, amended = view.file(table)["headers"], view.amendments(table).get(row, {})
    if not (found := view.rows(f"FROM {view.scan('quarantine', table)} WHERE _row = {row}")):
        raise UsageError(f"Row {number_of(row)} of {table.name} is not quarantined in batch '{view.batch.name}'.")
    findings = view.findings(table, f"row_number = {row}")
    blamed = {c for f in findings if f["action"] == "quarantine" for c in (f["column_name"] or "").split(", ")}
    cells: dict[str, Cell] = {}
    for column in sorted(table.file_columns, key=lambda column: column.name not in blamed):
        if (raw := column.raw_name) in headers or raw in amended:
            delivered = found[0].get(raw) or ""
            text, before = (amended[raw]["corrected"], delivered) if raw in amended else (delivered, None)
            cells.setdefault(raw, Cell(headers.get(raw, column.name), text, before, column.name in blamed))
    replaced = any(finding["rule"] == REPLACED.id for finding in findings)
    return QuarantinedRow(
        row, part_name(found[0]["_file"], found[0].get("_sheet")), found[0]["_line"], findings, cells, replaced
    )
