"""Which of a table's columns are ids, and which of those says whose row it is."""

import re
from dataclasses import replace

from pipeline.model.columns import Code, Column, Date, Integer, Text
from pipeline.model.rules import References
from pipeline.model.source import Source
from pipeline.model.tables import Table

ID_OF_A_PERSON = re.compile(r"(patient|person|client|participant|beneficiary|subject)_?(id|no|number)|mrn")


def id_columns(table: Table) -> list[str]:
    referring = [rule.column for rule in table.rules if isinstance(rule, References)]

    def is_id(column: Column) -> bool:
        if column.deidentify:
            return column.deidentify in ("person", "pseudonym")
        if not isinstance(column, Text | Integer) or column.safe is True or getattr(column, "values", None):
            return False
        is_key = column.name in table.record_columns and (isinstance(column, Code) or len(table.record_columns) == 1)
        is_named_so = re.search("(^|_)id$", column.name) and column.name not in table.identifying
        return bool(is_key or column.name in referring or is_named_so)

    return [column.name for column in table.columns if column.publish and is_id(column)]


def person_column(source: Source, table: Table) -> str | None:
    """The declared one; or else the only one that it could be."""
    if declared := [column.name for column in table.columns if column.deidentify == "person"]:
        return declared[0]
    ids = id_columns(table)
    parents = {rule.column: source.table(rule.to) for rule in table.rules if isinstance(rule, References)}
    of_people = [c for c, parent in parents.items() if c in ids and _is_a_list_of_people(parent)]
    if of_people:
        return of_people[0] if len(of_people) == 1 else None
    own = [c for c in ids if c not in parents]
    if len(named := list(filter(ID_OF_A_PERSON.fullmatch, own))) == 1:
        return named[0]
    is_about_people = table.identifying or any(isinstance(column, Date) for column in table.columns)
    return own[0] if len(own) == 1 and own[0] in table.record_columns and is_about_people else None


def with_identifying_references(source: Source) -> Source:
    """A column that refers to an identifying key holds the same values."""

    def marked(table: Table) -> Table:
        parents = {rule.column: source.table(rule.to) for rule in table.rules if isinstance(rule, References)}
        names = {name for name, parent in parents.items() if parent.key[0] in parent.identifying} - table.identifying
        columns = [replace(c, identifying=True) if c.name in names and c.safe is not True else c for c in table.columns]
        return replace(table, columns=columns, measures={}) if names else table

    return replace(source, tables=list(map(marked, source.tables)))


def _is_a_list_of_people(table: Table) -> bool:
    if any(column.deidentify == "person" for column in table.columns):
        return table.column(table.key[0]).deidentify == "person"
    return bool(table.identifying)
