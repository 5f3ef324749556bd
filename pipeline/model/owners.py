"""Whose each row is, and by which ids a person can be found. `why` and `erase` go by this."""

import re
from dataclasses import dataclass

from pipeline.model.columns import Code
from pipeline.model.people import ID_OF_A_PERSON, person_column
from pipeline.model.rules import LookAlike, References, Unique
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.sqltext import words_in

_A_NAME = re.compile(r"(^|_)((first|last|given|family|full|sur)?name|forename)$")


@dataclass(frozen=True)
class Owner:
    """The column that says whose a row is."""

    column: str
    kind: str = ""
    """Tells one list of people from another, such as staff from patients. Their ids may be the same."""


def lookup_columns(source: Source) -> set[str]:
    names: set[str] = set()
    for table in source.tables:
        names.update(table.record_columns, *table.also_unique)
        names.update(c.name for c in table.columns if isinstance(c, Code) and c.name.endswith("_id"))
        for rule in table.rules:
            # One of several columns, such as a site, is an id only where the parent's key makes it one.
            if isinstance(rule, References | Unique) and len(rule.named_columns) == 1:
                names.update(rule.named_columns)
            elif isinstance(rule, LookAlike):
                names.update(rule.ids)
        names.update(own for link in source.links(table) for own in link.naming)
    return names


def owners_of(source: Source, table: Table) -> list[Owner]:
    """Several, if the declaration leaves it open. None, if its rows are nobody's, or only through another."""
    if table.erase_by:
        return [Owner(table.erase_by)]
    if declared := [column.name for column in table.columns if column.deidentify == "person"]:
        return [Owner(declared[0])]
    key = list(table.record_columns) if len(table.record_columns) == 1 else []
    above = [(link, owner) for link in source.links(table) for owner in owners_of(source, link.parent)]
    pairs = ((own, theirs, owner) for link, owner in above for own, theirs in link.pairs.items())
    referred = list(dict.fromkeys(Owner(own, owner.kind) for own, theirs, owner in pairs if owner.column == theirs))
    named = [column.name for column in table.columns if ID_OF_A_PERSON.fullmatch(column.name)]
    # That is what REDCap calls a participant, whose rows it tells apart by event and repeat.
    named += [column for column in table.key[:1] if column in ("record_id", "study_id") and table.key[1:]]
    if key and key[0] in named and not any(each.column == key[0] for each in referred):
        return [Owner(key[0], key[0])]
    if named:
        return [each for each in referred if each.column in named] or [Owner(named[0], named[0])]
    if key and (name_columns(table) or (table.identifying and not above)):
        return [each for each in referred if each.column == key[0]] or [Owner(key[0], key[0])]
    return referred


def owner_of(source: Source, table: Table) -> Owner | None:
    return next(iter(owners_of(source, table)), None)


def counted_by(source: Source, table: Table) -> str | None:
    """The column whose distinct values are counted as people. With none, nothing in the table names anybody."""
    owner = owner_of(source, table)
    identifying = (c.name for c in table.columns if c.name in table.identifying and c.publish)
    return person_column(source, table) or (owner.column if owner else next(identifying, None))


def name_columns(table: Table) -> list[str]:
    return [c.name for c in table.file_columns if c.name in table.identifying and _A_NAME.search(c.name)]


def raw_cells(table: Table, columns: list[str]) -> list[str]:
    """The raw columns from which these are made, the row's file or sheet among them."""
    made_of = {word for column in columns for sql in table.column(column).expressions for word in words_in(sql)}
    cells = [column.raw_name for column in table.cells_behind(columns)]
    return list(dict.fromkeys([*cells, *(place for place in table.reads_its_place if place in made_of)]))
