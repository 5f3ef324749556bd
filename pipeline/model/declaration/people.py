"""Who a source's people are, and how each of its tables leads to them.

This is worked out once, from the declaration alone. `why`, `erase`, masking and exports only ask it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.model.columns.types import Code, Date, Integer, Text
from pipeline.model.declaration.ids import IdSpaces, Referral, is_id
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import LookAlike, LookUp, Unique
from pipeline.sqltext import words_in

if TYPE_CHECKING:
    from pipeline.model.declaration.source import Source

_A_PERSON = "patient|person|client|participant|beneficiary|subject"
_TABLE_OF_PEOPLE = re.compile(f"({_A_PERSON})s?|people|beneficiaries")
_ID_OF_A_PERSON = re.compile(rf"({_A_PERSON})_?(id|no|number)|mrn")
_ID_IN_REDCAP = ("record_id", "study_id")
_AN_OCCASION = re.compile(
    "(^|_)(visit|encounter|stay|admission|hadm|episode|event|repeat|instance|round|seq|sequence|version|line|dose"
    "|sample|test|day|date|week|month|year|period)(_|$)"
)
_A_NAME = re.compile(r"(^|_)((first|last|given|family|full|sur)?name|forename)$")
_OWN_NAME = re.compile(r"((first|last|given|family|full|sur|fore)_?)?name")
_A_CODE = re.compile(r"(^|_)(id|no|number|code|ssn|nin|passport)$")
_A_RECORD_NUMBER = re.compile(r"(^|_)(identifiers?|mrn|record_number|record_no)$")
_BIRTH = re.compile("(^|_)(birth(_?(date|day|datetime|dt))?|dob|born(_on)?)$")
DECLARE_THE_PERSON = 'declare the id of the person with deidentify="person"'


@dataclass(frozen=True)
class PeopleList:
    """Describes a table whose key names one person."""

    source: str
    table: str
    key: tuple[str, ...]
    """The person's id comes last, after any columns that it needs to be unique, such as a clinic."""
    spaces: tuple[str, ...]
    """Each column of the key is in this id space."""
    is_declared: bool

    @property
    def name(self) -> str:
        return f"{self.source}.{self.table}"


@dataclass(frozen=True)
class Owner:
    """Names the columns of a table that hold the whole key of the person whose row it is."""

    people: PeopleList
    columns: tuple[str, ...]


class People:
    def __init__(self, source: "Source") -> None:
        self._source, self.spaces = source, IdSpaces(source)
        self._referrals = {table.name: self.spaces.referrals(table) for table in source.tables}
        self.tables = self._parents_first()
        self.lists = self._lists_of_other_sources()
        self.doubts: list[str] = []
        """Each sentence says why nobody can be erased until the declaration says more."""
        self._owners: dict[str, Owner] = {}
        self._reached: dict[str, PeopleList] = {}
        self._add_named_lists()
        for table in self.tables:
            self._place(table)

    def owner(self, table: Table) -> Owner | None:
        """Returns a table's owner, or None if its rows are nobody's, or somebody's only through other rows."""
        return self._owners.get(table.name)

    def reached_from(self, table: Table) -> PeopleList | None:
        """Returns the people whose rows the table holds."""
        return self._reached.get(table.name)

    def referrals(self, table: Table) -> list[Referral]:
        """Returns a table's referrals to tables that hold people's rows."""
        return [each for each in self._referrals[table.name] if self._people_behind(each)]

    def ways_to_its_person(self, table: Table) -> list[Referral]:
        """Returns the referrals that say whose a row is, where it has no person's key of its own."""
        owner = self.owner(table)
        ways = (each for each in self.referrals(table) if self._people_behind(each) == self.reached_from(table))
        # Beside its own person, a row may name others, such as a carer.
        return [
            way
            for way in ways
            if not _is_to_itself(way, table, self._source) and not (owner and self.person_named_by(way))
        ]

    def person_named_by(self, referral: Referral) -> Owner | None:
        """Returns the parent's owner, if the referral holds a person's key and not that of one of their records."""
        owner = referral.source.people.owner(referral.parent)
        return owner if owner and set(owner.columns) == set(referral.parent_columns) else None

    def person_column(self, table: Table) -> str | None:
        """Returns the column by which a table's people are counted, and their dates are shifted."""
        owner = self.owner(table)
        return _declared_person(table) or (owner.columns[-1] if owner else None)

    def counted_by(self, table: Table) -> str | None:
        """Returns the nearest that the table has to a column with one value for each person.

        None if it names nobody.
        """
        ways = (way.columns[-1] for way in self.ways_to_its_person(table))
        identifying = (c.name for c in table.columns if c.name in table.identifying and c.publish)
        return self.person_column(table) or next(ways, None) or next(identifying, None)

    @property
    def main_space(self) -> str | None:
        """Returns the ids of the people whom the source is about, such as its patients and not its staff."""
        own = [(self._source.table(each.table), each) for each in self.lists if each.source == self._source.name]
        foreign = (other.people.main_space for other in self._source.others.values())
        referred_to = [space for space in foreign if any(space == people.spaces[-1] for people in self.lists)]
        if not own or (referred_to and not any(self._named_id(table) for table, _ in own)):
            return next(iter(referred_to), None)

        def likelihood(table: Table) -> tuple[bool, ...]:
            return (
                _is_declared(table),
                bool(self._named_id(table)),
                bool(birth_columns(table)),
                bool(name_columns(table)),
            )

        table, people = max(own, key=lambda each: likelihood(each[0]))
        return self.spaces.of(table, _declared_person(table) or people.key[-1])

    def lists_meant(self, name: str, key: Sequence[str]) -> list[PeopleList]:
        """Returns the lists that had this name and key when somebody was erased. Either may have been renamed since."""
        by_name = [people for people in self.lists if people.name == name]
        by_key = [people for people in self.lists if set(key) <= set(people.key)]
        if by_name or by_key or any(column.name == key[-1] for table in self.tables for column in table.columns):
            return by_name or by_key
        declared = [people for people in self.lists if people.is_declared]
        return [people for people in declared or self.lists[:1] if len(key) <= len(people.key)]

    def unique_ids(self, table: Table) -> list[tuple[str, ...]]:
        """Returns the columns of a list of people, besides its key, whose values are each one person's."""
        owner = self.owner(table)
        if not owner or owner.people.table != table.name or owner.people.source != self._source.name:
            return []
        found = [tuple(rule.columns) for rule in table.rules if isinstance(rule, Unique)]
        found += [(column,) for column in filter(None, [_declared_person(table)])]
        found += [(column,) for column in (self._source.follows.ids if self._source.follows else ())]
        return [columns for columns in dict.fromkeys(found) if not set(columns) & {*owner.columns, *table.key}]

    def personal_ids(self, table: Table) -> list[tuple[str, ...]]:
        """Returns a table's unique ids, and those by which a `LookAlike` rule compares people."""
        compared = ((column,) for rule in table.rules if isinstance(rule, LookAlike) for column in rule.ids)
        return list(dict.fromkeys([*self.unique_ids(table), *compared]))

    def other_ids(self, table: Table) -> list[str]:
        """Returns the codes besides their key by which a person is found, such as a passport or record number."""
        if not self.reached_from(table):
            return []
        listed = {columns[0] for columns in (*self.personal_ids(table), *table.also_unique) if len(columns) == 1}
        for column in table.columns:
            is_a_code = isinstance(column, Code) or _A_CODE.search(column.name)
            is_personal = column.name in table.identifying and is_a_code
            if isinstance(column, Text | Integer) and (is_personal or _is_a_record_number(table, column.name)):
                listed.add(column.name)
        owner = self.owner(table)
        listed -= {*(owner.columns if owner else ()), *name_columns(table), *self._referring_columns(table)}
        return [column.name for column in table.columns if column.name in listed and column.publish]

    def record_ids(self, table: Table) -> list[str]:
        """Returns the columns that name one of the table's own records, such as a visit, and no person."""
        key, owner = table.record_columns, self.owner(table)
        listed = {c for c in key if len(key) == 1 or c.endswith("_id") or not self.reached_from(table)}
        for rule in (rule for rule in table.rules if isinstance(rule, Unique)):
            listed.update(c for c in rule.columns if len(rule.columns) == 1 or c.endswith("_id"))
        listed -= {*(owner.columns if owner else ()), *self.other_ids(table)}
        listed -= self._referring_columns(table) if self.reached_from(table) else set()
        return [column.name for column in table.columns if column.name in listed]

    def whole_record_ids(self, table: Table) -> list[tuple[str, ...]]:
        """Returns each set of columns that names one of its records without naming a person, as a deletion may."""
        keys = [table.record_columns, *(rule.columns for rule in table.rules if isinstance(rule, Unique))]
        owner, own = self.owner(table), set(self.record_ids(table))
        rests = (tuple(column for column in key if not owner or column not in owner.columns) for key in keys)
        return [
            rest for rest in dict.fromkeys(rests) if own & set(rest) and (table.deleted or rest in map(tuple, keys))
        ]

    def referring_to_records(self, table: Table) -> list[str]:
        """Returns the columns that hold the id of a record in another table. Those that name a place are left out."""
        referrals = self.referrals(table) if self.lists else self._referrals[table.name]
        single = (each for each in referrals if len(each.columns) == 1 and not self.person_named_by(each))
        return [each.columns[0] for each in single]

    def has_several_values(self, table: Table, column: str) -> bool:
        rules = (rule for other in self.tables for rule in other.rules if isinstance(rule, LookUp))
        return any(rule.among_several and (rule.to, rule.by) == (table.name, column) for rule in rules)

    def _referring_columns(self, table: Table) -> set[str]:
        return {column for referral in self._referrals[table.name] for column in referral.columns}

    def _parents_first(self) -> list[Table]:
        ordered, seen = list[Table](), set[str]()

        def visit(table: Table) -> None:
            if table.name not in seen:
                seen.add(table.name)
                for referral in (each for each in self._referrals[table.name] if each.source is self._source):
                    visit(referral.parent)
                ordered.append(table)

        for table in self._source.tables:
            visit(table)
        return ordered

    def _lists_of_other_sources(self) -> list[PeopleList]:
        lists = (people for other in self._source.others.values() for people in other.people.lists)
        used = (
            {self.spaces.of(table, c.name) for table in self.tables for c in table.columns}
            if self._source.others
            else ()
        )
        return [people for people in dict.fromkeys(lists) if people.spaces[-1] in used]

    def _add_named_lists(self) -> None:
        """Of the tables that name the same people, the list is the one that the others refer to, or whose key it is."""

        def precedence(table: Table, column: str) -> tuple[bool, ...]:
            is_key, is_in_key = [column] == [*table.record_columns], column in table.record_columns
            return not table.erase_by, not _is_declared(table), not is_key, not is_in_key

        named = [self._origin(table, column) for table in self.tables if (column := self._named_id(table))]
        taken = {people.spaces[-1] for people in self.lists}
        for table, column in sorted(filter(None, named), key=lambda each: precedence(*each)):
            if self.spaces.of(table, column) not in taken:
                self._add_list(table, _key_of_a_person(table, column))
                taken.update(self.spaces.of(table, each) for each in filter(None, (column, _declared_person(table))))

    def _origin(self, table: Table, column: str) -> tuple[Table, str] | None:
        """Says where a person's id is given out, or returns None if that table names its people otherwise."""
        for referral in (each for each in self._referrals[table.name] if column in each.columns):
            parent_column = referral.parent_columns[referral.columns.index(column)]
            if referral.source is not self._source:
                return None if self._people_behind(referral) else (table, column)
            if self.tables.index(referral.parent) < self.tables.index(table):
                is_the_same = self._named_id(referral.parent) in (None, parent_column)
                return self._origin(referral.parent, parent_column) if is_the_same else None
        return table, column

    def _named_id(self, table: Table) -> str | None:
        """Returns the column that the table's declaration, or else a usual name, marks as the id of its person."""
        if declared := table.erase_by or _declared_person(table):
            return declared
        key, referring = table.record_columns, self._referring_columns(table)
        named = [column.name for column in table.columns if _ID_OF_A_PERSON.fullmatch(column.name)]
        is_referred_to = any(each.parent is table for own in self._referrals.values() for each in own)
        if key and _TABLE_OF_PEOPLE.fullmatch(table.name) and (is_referred_to or not named):
            return next((column for column in key if column in named), key[-1])
        if key[1:] and key[0] in _ID_IN_REDCAP:
            named.append(key[0])
        return min(named, key=lambda c: ([c] != [*key], c not in referring, c not in key), default=None)

    def _add_list(self, table: Table, key: Sequence[str]) -> None:
        spaces = tuple(self.spaces.of(table, column) for column in key)
        self.lists.append(PeopleList(self._source.name, table.name, tuple(key), spaces, _is_declared(table)))

    def _place(self, table: Table) -> None:
        """Decides whose the table's rows are. The tables that it refers to have been placed."""
        named = self._named_id(table)
        owners = list(self._possible_owners(table, [named] if named else [c.name for c in table.columns]))
        ways = [each for each in self.referrals(table) if not named or named in each.columns] or self.referrals(table)
        reached = list(dict.fromkeys(filter(None, map(self._people_behind, ways))))
        if one_to_one := [owner for owner in owners if named or set(owner.columns) == set(table.record_columns)]:
            owners, reached = one_to_one[:1], []
        elif not named and _is_a_list_of_people(table, leads_to_others=bool(owners or reached)):
            self._add_list(table, table.record_columns)
            owners, reached = [Owner(self.lists[-1], self.lists[-1].key)], []
        lists = list(dict.fromkeys([*(owner.people for owner in owners), *reached]))
        if len(owners) > 1 or len(lists) > 1:
            self.doubts.append(f"The table {table.name} refers to several people; {DECLARE_THE_PERSON}.")
        elif lists:
            self._reached[table.name] = lists[0]
            if owners:
                self._owners[table.name] = owners[0]
        elif named:
            self.doubts.append(
                f"The {named} of {table.name} is not the whole key of a person; give the table a References rule "
                "with that whole key, or declare erase_by= on the list of people."
            )

    def _possible_owners(self, table: Table, id_columns: Sequence[str]) -> Iterator[Owner]:
        for people in self.lists:
            for column in (column for column in id_columns if self.spaces.of(table, column) == people.spaces[-1]):
                # Where a row names two people, each id has its own clinic beside it.
                beside = [c for each in self._referrals[table.name] if column in each.columns for c in each.columns]
                candidates = [*beside, *(each.name for each in table.columns)]
                by_space = {self.spaces.of(table, each): each for each in reversed(candidates)}
                if all(space in by_space for space in people.spaces):
                    yield Owner(people, (*(by_space[space] for space in people.spaces[:-1]), column))

    def _people_behind(self, referral: Referral) -> PeopleList | None:
        people = self if referral.source is self._source else referral.source.people
        return people.reached_from(referral.parent)


def name_columns(table: Table) -> list[str]:
    return [c.name for c in table.file_columns if c.name in table.identifying and _A_NAME.search(c.name)]


def birth_columns(table: Table) -> list[str]:
    declared = [rule.birth_date for rule in table.rules if isinstance(rule, LookAlike)]
    return [c.name for c in table.columns if isinstance(c, Date) and (c.name in declared or _BIRTH.search(c.name))]


def raw_cells(table: Table, columns: Sequence[str]) -> list[str]:
    """Returns the raw columns from which these are made, the row's file or sheet among them."""
    made_of = {word for column in columns for sql in table.column(column).expressions for word in words_in(sql)}
    cells = [column.raw_name for column in table.cells_behind(columns)]
    return list(dict.fromkeys([*cells, *(place for place in table.reads_its_place if place in made_of)]))


def _is_to_itself(referral: Referral, table: Table, source: "Source") -> bool:
    return (referral.source.name, referral.parent.name) == (source.name, table.name)


def _declared_person(table: Table) -> str | None:
    return next((column.name for column in table.columns if column.deidentify == "person"), None)


def _is_declared(table: Table) -> bool:
    return bool(table.erase_by or _declared_person(table))


def _is_a_record_number(table: Table, column: str) -> bool:
    """A code such as `identifier` names a person even where nobody thought to call it identifying."""
    declared = table.column(column)
    is_named_so = _A_RECORD_NUMBER.search(column) or _ID_OF_A_PERSON.fullmatch(column)
    return bool(is_named_so) and not declared.safe and [column] != [*table.record_columns]


def _key_of_a_person(table: Table, id: str) -> list[str]:
    """Returns the table's whole key, without the columns that only tell one person's rows apart."""
    key = list(table.record_columns)
    if table.erase_by or id not in key:
        return [id]
    if _declared_person(table) == id or id in _ID_IN_REDCAP:
        key = key[: key.index(id)]

    def is_an_occasion(column: str) -> bool:
        is_a_time = isinstance(table.column(column), Date) or column in (table.period, table.version)
        return is_a_time or bool(_AN_OCCASION.search(column))

    return [*(column for column in key if column != id and not is_an_occasion(column)), id]


def _is_a_list_of_people(table: Table, *, leads_to_others: bool) -> bool:
    """Says whether a table in which no column is marked as a person's id is a list of people all the same."""
    key, names = table.record_columns, name_columns(table)
    if not key:
        return False
    if leads_to_others:  # A child has a name of its own, and a visit only that of its patient or its doctor.
        stem = key[-1].partition("_")[0]
        return any(_OWN_NAME.fullmatch(name.removeprefix(f"{stem}_")) for name in names)
    has_one_id = len(key) == 1 and (bool(table.identifying) or key[0] in _ID_IN_REDCAP)
    return bool(names) or has_one_id


def dated_record(table: Table) -> str | None:
    """Returns the key by which each record's dates are shifted together, in a table that leads to nobody."""
    key = table.record_columns
    has_dates = any(isinstance(column, Date) for column in table.columns)
    ids = [column for column in key if is_id(table, table.column(column))]
    return ids[0] if has_dates and len(ids) == 1 else None
