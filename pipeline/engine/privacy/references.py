"""A column that refers to another holds the same values, so it is as identifying, and both get pseudonyms."""

from dataclasses import replace

from pipeline.model.columns.types import Column
from pipeline.model.declaration.ids import is_id
from pipeline.model.declaration.links import paired
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Derived, Table
from pipeline.model.rules.declared import References


def with_identifying_references(source: Source) -> Source:
    identifying, ids = set[tuple[str, str]](), set[tuple[str, str]]()
    for table in source.tables:
        for rule in (rule for rule in table.rules if isinstance(rule, References)):
            parent = source.referred_to(rule)
            for column, parent_column in paired(rule, parent).items() if parent else ():
                if parent and _is_identifying(parent, parent_column):
                    identifying.add((table.name, column))
                if not rule.is_foreign and is_id(table, table.column(column)):
                    ids.add((rule.to, parent_column))

    def marked(table: Table, column: Column) -> Column:
        if column.safe is not True and (table.name, column.name) in identifying:
            column = column if column.name in table.identifying else replace(column, identifying=True)
        if column.safe is not True and (table.name, column.name) in ids and not is_id(table, column):
            column = replace(column, deidentify=column.deidentify or "pseudonym")
        return column

    def with_marks(table: Table) -> Table:
        columns = [marked(table, column) for column in table.columns]
        return table if columns == list(table.columns) else replace(table, columns=columns, measures={})

    return replace(source, tables=list(map(with_marks, source.tables)))


def _is_identifying(table: Table | Derived, column: str) -> bool:
    return column in table.identifying if isinstance(table, Table) else table.column(column).identifying
