"""Finds who, or what, an id names in one source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.engine.steps.marked_rows import words_of
from pipeline.errors import UsageError
from pipeline.model.columns.types import Integer
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.people.person import Person, is_distinctive
from pipeline.people.raw_tables import Row
from pipeline.people.stored_rows import AMONG_SEVERAL, EXACTLY, LOOSELY, Lake, StoredRows, loosened
from pipeline.store.deciding.decisions import read_decisions
from pipeline.store.deciding.erasures import Erasures, as_whole_number, folded

MOST_PEOPLE = 10
"""Of those who share an id, no more are worked out and listed."""


@dataclass(frozen=True)
class Place:
    """A column in which an id is looked for."""

    stored: StoredRows
    table: Table
    column: str
    names_a_person: bool
    """Its values are people's ids, and not those of records such as visits."""
    is_their_key: bool = False


@dataclass(frozen=True)
class Hit:
    place: Place
    row: Row


class Search:
    def __init__(self, lake: Lake, source: Source, given: str) -> None:
        """`given` is an id, `column=id`, or several of those for a key of several columns."""
        if not given.strip():
            raise UsageError("Give one of the person's ids.")
        self.lake, self.source, self.variants = lake, source, lake.variants(source)
        self.decisions = read_decisions(lake.home, source.name)
        self.verdicts = [each for each in self.decisions.in_force if each.kind in ("same", "different")]
        self._places = [place for stored in self.variants for place in _places_in(stored)]
        self._terms = self._terms_in(given.strip())
        self.id = list(self._terms.values())[-1]
        self.is_bare = "" in self._terms
        """No column is named."""

    @cached_property
    def hits(self) -> list[Hit]:
        """A person's id comes before a visit's of the same number, and an exact match before a loose one."""
        people = [place for place in self._places if place.names_a_person]
        records = [place for place in self._places if not place.names_a_person]
        if found := self._hits_in(people, loosely=False):
            return found
        if self.was_erased:  # Their number must not go on to find somebody else's visit.
            return []
        for places, loosely in (records, False), (people, True), (records, True):
            if found := self._hits_in(places, loosely=loosely):
                return found
        return self._in_lines()

    @cached_property
    def was_erased(self) -> bool:
        """Whether this was the id of a person who has been erased."""
        erasures = Erasures(self.lake.home, self.decisions.erasures)
        if self.is_bare:
            return erasures.has([self.id])
        places = (place for place in self._places if place.names_a_person and self._text_for(place))
        owners = ((place, place.stored.people.owner(place.table)) for place in places)
        keys = (
            [self._term(p.table, c) for c in (o.columns if o and p.is_their_key else [p.column])] for p, o in owners
        )
        return any(erasures.has([text for text in key if text]) for key in keys)

    @cached_property
    def people(self) -> list[list[Person]]:
        """Returns each person to whom the id leads, as their rows in each variant. Only their keys are gathered yet."""
        found: list[list[Person]] = []
        for hit in sorted(self.hits, key=lambda hit: not hit.place.stored.whose(hit.row)):
            for person in self._people_behind(hit, found) if len(found) <= MOST_PEOPLE else ():
                found.append(self._in_every_variant(person))
        return found

    @property
    def searched(self) -> str:
        """A sentence that says where it looked."""
        columns = dict.fromkeys(place.column for place in self._places if self._text_for(place))
        count = sum(not batch.pruned for batch in self.lake.batches(self.source))
        batches = f"{count:,} batch{'' if count == 1 else 'es'}"
        if not columns:
            return f"Nothing in the {batches} of {self.source.name} is declared as an id."
        return f"Searched {', '.join(columns)} in {batches}, ignoring case, spaces and punctuation, and no names."

    def _terms_in(self, given: str) -> dict[str, str]:
        tables = [table for stored in self.variants for table in stored.source.tables]
        known = {each for t in tables for c in t.columns for each in (c.name, f"{t.name}.{c.name}")}
        known.update(column for people in self.source.people.lists for column in people.key)
        before, *parts = re.split(rf"(?:^|\s+)({'|'.join(map(re.escape, known))})=", given) if known else [given]
        return {"": given} if before else dict(zip(parts[::2], parts[1::2], strict=True))

    def _term(self, table: Table, column: str) -> str:
        """A column that refers to another source's people also goes by its name there."""
        names, owner = [f"{table.name}.{column}", column], self.source.people.owner(table)
        if owner and owner.people.source != self.source.name and column in owner.columns:
            names.append(owner.people.key[owner.columns.index(column)])
        return next(filter(None, map(self._terms.get, names)), "")

    def _text_for(self, place: Place) -> str:
        """Returns the text to look for in a column. It is empty unless that table has every column that is named."""
        if self.is_bare:
            return self.id
        named = sum(bool(self._term(place.table, column.name)) for column in place.table.columns)
        return self._term(place.table, place.column) if named == len(self._terms) else ""

    def _hits_in(self, places: Sequence[Place], *, loosely: bool) -> list[Hit]:
        hits = (Hit(place, row) for place in places for row in self._rows_at(place, loosely=loosely))
        return [hit for hit in hits if self._has_the_other_terms(hit, loosely=loosely)]

    def _rows_at(self, place: Place, *, loosely: bool) -> list[Row]:
        text, how = folded(self._text_for(place)), EXACTLY
        if isinstance(place.table.column(place.column), Integer):
            text = re.sub(r"^\+?0*(\d+)$", r"\1", loosened(text) if loosely else as_whole_number(text))
        elif place.stored.people.has_several_values(place.table, place.column):
            how = AMONG_SEVERAL
        elif loosely:
            text, how = loosened(text), LOOSELY
        return place.stored.matching(place.table, place.column, [text], how)

    def _has_the_other_terms(self, hit: Hit, *, loosely: bool) -> bool:
        plain, table = loosened if loosely else folded, hit.place.table
        others = (column.name for column in table.columns if column.name != hit.place.column)
        return all(plain(hit.row.value(c)) == plain(text) for c in others if (text := self._term(table, c)))

    def _in_lines(self) -> list[Hit]:
        """Finds the malformed lines that have the id somewhere. No more can be known of a line that cannot be split."""
        if not (self.is_bare and is_distinctive(self.id)):
            return []
        tables = ((stored, table) for stored in self.variants for table in stored.source.tables)
        lines = ((stored, row) for stored, table in tables for row in stored.malformed(table))
        found = ((stored, row) for stored, row in lines if folded(self.id) in words_of(row.cells["_line"] or ""))
        return [Hit(Place(stored, row.table, "_line", names_a_person=False), row) for stored, row in found]

    def _people_behind(self, hit: Hit, known: Sequence[Sequence[Person]]) -> Iterator[Person]:
        stored, row = hit.place.stored, hit.row
        here = [person for each in known for person in each if person.stored is stored]
        for people, key in sorted(whose := stored.whose(row), key=lambda each: each[1]):
            if not any(person.people == people and key in person.keys for person in here):
                here.append(Person(stored, people, self.verdicts).join([key]))
                yield here[-1]
        if whose or not (reached := stored.people.reached_from(row.table)):
            return
        # A row that leads to no key is a person's all the same, and so are its copies in other batches.
        if not any(row.text() == each.text() for person in here for each in person.rows):
            copies = (
                other.row for other in self.hits if other.place.stored is stored and other.row.text() == row.text()
            )
            yield Person(stored, reached, self.verdicts).join(rows=copies)

    def _in_every_variant(self, person: Person) -> list[Person]:
        """Somebody may be in two programmes."""
        others = (Person(each, person.people, self.verdicts) for each in self.variants if each is not person.stored)
        joined = (other.join(named_ids=person.named_ids) for other in others)
        return [person, *(other for other in joined if other.rows)]


def _places_in(stored: StoredRows) -> Iterator[Place]:
    people = stored.people
    for table in people.tables:
        if owner := people.owner(table):
            yield Place(stored, table, owner.columns[-1], names_a_person=True, is_their_key=True)
        for column in people.other_ids(table):
            yield Place(stored, table, column, names_a_person=True)
        for column in (*people.record_ids(table), *people.referring_to_records(table)):
            yield Place(stored, table, column, names_a_person=False)
