"""A blank workbook for a source's first table."""

from pathlib import Path

from pipeline.model.columns import Boolean, Column, Date, Text
from pipeline.model.rules import Unique
from pipeline.model.source import Source
from pipeline.spreadsheet import MAX_ROWS, new_workbook, write_row

LONGEST_CHOICE_LIST = 255


def write_template(source: Source, path: Path) -> None:
    table = source.tables[0]
    asked = [column for column in table.file_columns if column.optional != "unreported"]
    columns = list({column.raw_name: column for column in reversed(asked)}.values())[::-1]
    with new_workbook(path) as book:
        bold = book.add_format({"bold": True})
        sheet, guide = book.add_worksheet(table.name[:31]), book.add_worksheet("How to fill in")
        sheet.freeze_panes(1, 0)
        guide.set_column(0, 1, 24)
        guide.set_column(2, 2, 100)
        write_row(guide, 0, ["Column", "Needed", "What to write"], [bold] * 3)
        for at, column in enumerate(columns):
            style = "@" if isinstance(column, Text) else "yyyy-mm-dd" if isinstance(column, Date) else "General"
            sheet.set_column(at, at, 22, book.add_format({"num_format": style}))
            choices = _choices(column)
            if choices and len(",".join(choices)) <= LONGEST_CHOICE_LIST and not any("," in c for c in choices):
                sheet.data_validation(1, at, MAX_ROWS - 1, at, {"validate": "list", "source": choices})
            kind = (
                f"One of: {', '.join(choices)}" if choices else "Text" if isinstance(column, Text) else column.expected
            )
            unique = any(isinstance(rule, Unique) and list(rule.columns) == [column.name] for rule in table.rules)
            advice = [kind[0].upper() + kind[1:], "Different for every row" if unique else "", column.about]
            words = " ".join(f"{part.rstrip('.')}." for part in advice if part)
            write_row(guide, at + 1, [_header(column), "yes" if column.required else "no", words], [None] * 3)
        write_row(sheet, 0, list(map(_header, columns)), [bold] * len(columns))


def _header(column: Column) -> str:
    return column.header or (column.aliases[0] if column.aliases else column.name)


def _choices(column: Column) -> list[str]:
    if isinstance(column, Text):
        return list(dict.fromkeys(column.spellings.values()))
    return ["yes", "no"] if isinstance(column, Boolean) else []
