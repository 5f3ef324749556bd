"""A blank workbook for a source's first table."""

from pathlib import Path
from typing import NamedTuple

from pipeline.model.columns.types import Boolean, Column, Date, Text
from pipeline.model.declaration.feedback import GUIDE_SHEET
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import Quarantine, Unique
from pipeline.spreadsheet import MAX_ROWS, new_workbook, write_row

LONGEST_CHOICE_LIST = 255


class Guide(NamedTuple):
    header: str
    needed: str
    words: str


def guide_to(table: Table) -> list[Guide]:
    placing = (table.period, table.sender) if table.period else ()
    needed = {c.name: "yes" if c.required or c.name in placing else "no" for c in table.columns}
    return [Guide(c.heading, needed[c.name], _what_to_write(table, c)) for c in _asked(table)]


def write_template(source: Source, path: Path) -> None:
    table = source.tables[0]
    columns = _asked(table)
    with new_workbook(path) as book:
        bold = book.add_format({"bold": True})
        sheet, guide = book.add_worksheet(table.name[:31]), book.add_worksheet(GUIDE_SHEET)
        sheet.freeze_panes(1, 0)
        guide.set_column(0, 1, 24)
        guide.set_column(2, 2, 100)
        write_row(guide, 0, ["Column", "Needed", "What to write"], [bold] * 3)
        for at, (column, line) in enumerate(zip(columns, guide_to(table), strict=True)):
            style = "@" if isinstance(column, Text) else "yyyy-mm-dd" if isinstance(column, Date) else "General"
            sheet.set_column(at, at, 22, book.add_format({"num_format": style}))
            choices = _choices(column)
            if choices and len(",".join(choices)) <= LONGEST_CHOICE_LIST and not any("," in c for c in choices):
                sheet.data_validation(1, at, MAX_ROWS - 1, at, {"validate": "list", "source": choices})
            write_row(guide, at + 1, list(line), [None] * 3)
        write_row(sheet, 0, [column.heading for column in columns], [bold] * len(columns))


def _asked(table: Table) -> list[Column]:
    usual = [column for column in table.file_columns if column.optional != "unreported"]
    return list({column.raw_name: column for column in reversed(usual)}.values())[::-1]


def _what_to_write(table: Table, column: Column) -> str:
    names = {each.name for each in table.columns}
    rules = [r for r in table.rules if isinstance(r, Quarantine) and r.reads() & names == {column.name}]
    asked = list(dict.fromkeys(rule.asks or f"Refused if: {rule.says}" for rule in rules if rule.asks or rule.says))
    choices = _choices(column)
    kind = f"One of: {', '.join(choices)}" if choices else "" if isinstance(column, Text) else column.expected
    keys = [rule.columns for rule in table.rules if isinstance(rule, Unique) and column.name in rule.columns]
    unique = [
        "Different for every row" + "".join(f", together with {c}" for c in key if c != column.name) for key in keys
    ]
    parts = filter(None, [kind or ("" if asked else "Text"), *asked, *unique, column.about])
    return " ".join(f"{part[0].upper()}{part[1:].rstrip('.')}." for part in parts)


def _choices(column: Column) -> list[str]:
    if isinstance(column, Text):
        return list(dict.fromkeys(column.spellings.values()))
    return ["yes", "no"] if isinstance(column, Boolean) else []
