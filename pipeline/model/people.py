"""Which of a table's columns are ids, and which of those says whose row it is."""

import re
from dataclasses import replace

from pipeline.model.columns import Code, Column, Date, Integer, Text
from pipeline.model.links import Link, paired
from pipeline.model.rules import References
from pipeline.model.source import Source
from pipeline.model.tables import Derived, Table

ID_OF_A_PERSON = re.compile(r"(patient|person|client|participant|beneficiary|subject)_?(id|no|number)|mrn")


def id_columns(table: Table) -> list[str]:
    referring = [column for rule in table.rules if isinstance(rule, References) for column in rule.named_columns]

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
    links = source.links(table)
    parents = {column for link in links if len(link.pairs) == 1 for column in link.pairs}
    if of_people := list(dict.fromkeys(c for link in links for c in _people_in(source, link) if c in ids)):
        return of_people[0] if len(of_people) == 1 else None
    own = [c for c in ids if c not in parents]
    if len(named := list(filter(ID_OF_A_PERSON.fullmatch, own))) == 1:
        return named[0]
    is_about_people = table.identifying or any(isinstance(column, Date) for column in table.columns)
    return own[0] if len(own) == 1 and own[0] in table.record_columns and is_about_people else None


def with_identifying_references(source: Source) -> Source:
    """A column that refers to another holds the same values, so it is as identifying, and both get pseudonyms."""
    pairs = [
        (table, own, parent, theirs)
        for table in source.tables
        for rule in table.rules
        if isinstance(rule, References) and (parent := source.referred_to(rule))
        for own, theirs in paired(rule, parent).items()
    ]

    def marked(table: Table) -> Table:
        names = {own for child, own, parent, theirs in pairs if child is table and _is_identifying(parent, theirs)}
        names -= table.identifying
        ids = {theirs for child, own, parent, theirs in pairs if parent is table and own in id_columns(child)}
        ids -= set(id_columns(table)) if ids else set()

        def mark(column: Column) -> Column:
            if column.safe is True:
                return column
            column = replace(column, identifying=True) if column.name in names else column
            return replace(column, deidentify=column.deidentify or "pseudonym") if column.name in ids else column

        return replace(table, columns=list(map(mark, table.columns)), measures={}) if names or ids else table

    return replace(source, tables=list(map(marked, source.tables)))


def _is_identifying(table: Table | Derived, column: str) -> bool:
    return column in table.identifying if isinstance(table, Table) else table.column(column).identifying


def _people_in(source: Source, link: Link) -> list[str]:
    if len(link.pairs) == 1:
        return list(link.pairs) if _is_a_list_of_people(link.parent) else []
    return [own for own, theirs in link.pairs.items() if theirs == person_column(source, link.parent)]


def _is_a_list_of_people(table: Table) -> bool:
    if any(column.deidentify == "person" for column in table.columns):
        return table.column(table.key[0]).deidentify == "person"
    return bool(table.identifying)
