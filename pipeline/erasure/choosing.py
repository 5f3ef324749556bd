"""Decides whom an erasure is about, and refuses wherever that is not certain."""

from collections.abc import Sequence

from pipeline.errors import UsageError
from pipeline.messages import some
from pipeline.model.declaration.people import DECLARE_THE_PERSON
from pipeline.model.declaration.source import Source
from pipeline.people.person import Person, is_distinctive, label_of
from pipeline.people.search import MOST_PEOPLE, Search
from pipeline.people.stored_rows import Lake


def chosen(lake: Lake, source: Source, ids: Sequence[str]) -> list[Person]:
    """Finds one person, in each variant that has them. Each id after the first names a record that looks like them."""
    first, *others = (_the_only_person(Search(lake, source, id)) for id in ids)
    for id, other in zip(ids[1:], others, strict=True):
        known = {record.id for person in first for record in (*person.look_alikes(), *person.records())}
        if known.isdisjoint(record.id for person in other for record in person.records()):
            raise UsageError(f"{id} is neither that person nor a record that looks like them; erase it by itself.")
        for person in other:
            if same := next((each for each in first if each.stored is person.stored), None):
                same.join(person.keys)
            else:
                first.append(person)
    return first


def refuse_doubts(source: Source) -> None:
    if doubts := source.people.doubts:
        raise UsageError(f"It is not clear whose the rows of {source.name} are. {' '.join(doubts)}")


def _the_only_person(search: Search) -> list[Person]:
    for stored in search.variants:
        refuse_doubts(stored.source)
    if search.was_erased and (search.is_bare or not search.people):
        others = f" To erase somebody else with that id, write {_listed(search.people)}." if search.people else ""
        receipts = search.lake.home.root / "erasures"
        raise UsageError(f"That person has been erased already; the receipts are in {receipts}.{others}")
    if not search.people:
        if any(hit.row.table.identifying or not hit.place.stored.people.lists for hit in search.hits):
            raise UsageError(
                f"Nothing says whose the rows of {search.hits[0].row.table.name} are; {DECLARE_THE_PERSON}."
            )
        raise UsageError(f"No batch of {search.source.name} has a person with that id. {search.searched}")
    if len(search.people) > 1:
        count = f"more than {MOST_PEOPLE}" if len(search.people) > MOST_PEOPLE else len(search.people)
        raise UsageError(f"That id leads to {count} people, so nobody is erased. Name one: {_listed(search.people)}.")
    _refuse_a_mere_number(search)
    for person in search.people[0]:
        _refuse_strangers(person)
    return search.people[0]


def _listed(people: Sequence[Sequence[Person]]) -> str:
    return "; or ".join(person.records()[0].id for person, *_ in people[:MOST_PEOPLE])


def _refuse_a_mere_number(search: Search) -> None:
    """Refuses a bare number that is only a visit's, where people are numbered too. It may be a person's, mistyped."""
    is_a_number = search.is_bare and search.id.isdigit() and not is_distinctive(search.id)
    are_numbered = any(key[-1].isdigit() for person in search.people[0] for key in person.keys)
    if is_a_number and are_numbered and not any(hit.place.is_their_key for hit in search.hits):
        place = search.hits[0].place
        label = label_of(place.table, [place.column], [search.id])
        raise UsageError(
            f"No person has the id {search.id}. To erase the one whose {place.column} it is, write {label}."
        )


def _refuse_strangers(person: Person) -> None:
    """Records of the list that share a key, are told apart by the table, and have no name in common."""
    for table in (table for table in person.tables if table.name == person.people.table):
        for key in person.keys:
            owner = person.stored.people.owner(table)
            rows = person.stored.having(table, owner.columns, [key]) if owner else []
            names = {tuple(map(row.value, table.record_columns)): row.name_words for row in rows if row.name_words}
            if len(names) > 1 and not frozenset.intersection(*names.values()):
                raise UsageError(
                    f"That id is on records of {table.name} with different names, so nobody is erased: "
                    f"{some([label_of(table, table.record_columns, record) for record in names], '; ')}. "
                    "Correct the id that is wrong, or declare erase_by= with a column that names one person."
                )
