"""One person: a key of a list of people, the records that were joined to it, and every row that leads to those."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from pipeline.engine.steps.marked_rows import cells_of, key_in_line, words_of
from pipeline.model.declaration.ids import NAMES_OF_ANY_KEY, Referral
from pipeline.model.declaration.people import PeopleList, birth_columns, name_columns
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import LookAlike, SamePerson
from pipeline.people.raw_tables import Row
from pipeline.people.stored_rows import AMONG_SEVERAL, Key, StoredRows
from pipeline.sqltext import parquet
from pipeline.store.deciding.decisions import Decision
from pipeline.store.deciding.erasures import folded


def is_distinctive(id: str) -> bool:
    """Wherever it stands, it can hardly be anything but that id. 2026-01 could be the start of a date."""
    digits = sum(map(str.isdigit, id))
    return digits >= 9 or (digits > 0 and len(id) >= 6 and any(map(str.isalpha, id)))


@dataclass(frozen=True)
class NamedId:
    """An id that the declaration gives to one person, with the name beside it. Two records with both are one person."""

    columns: tuple[str, ...]
    values: Key
    name_words: frozenset[str]


@dataclass(frozen=True)
class Record:
    """How a record of a list of people is shown to whoever must recognise it."""

    id: str
    """As it is written to name this record alone."""
    name: str
    born: str


class Person:
    """One person's rows in one variant of one source."""

    def __init__(self, stored: StoredRows, people: PeopleList, verdicts: Sequence[Decision] = ()) -> None:
        """`verdicts` are the decisions in which a steward said that two records are, or are not, one person."""
        self.stored, self.people, self._verdicts = stored, people, verdicts
        self._model = stored.people
        self.tables = [table for table in self._model.tables if self._model.reached_from(table) == people]
        is_its_own = people.source == stored.source.name
        self._list = stored.source.table(people.table) if is_its_own else None
        self.keys: set[Key] = set()
        self.rows: dict[Row, None] = {}

    def join(self, keys: Iterable[Key] = (), rows: Iterable[Row] = (), named_ids: Collection[NamedId] = ()) -> "Person":
        """Takes these, and every record that a steward or the sender has said is the same person."""
        self.keys.update(keys)
        self.rows |= dict.fromkeys(rows)
        size = None
        while self._list and size != (len(self.keys), len(self.rows)):
            size = len(self.keys), len(self.rows)
            self.rows |= dict.fromkeys(self._owned(self._list))
            self.keys |= self._paired("same")
            others = self._paired("different")
            for row in (*self._merged_by_the_sender(self._list), *self._sharing({*named_ids, *self.named_ids})):
                if not (own := self._keys_of(row)) & others:
                    self.keys |= own
                    self.rows[row] = None
            self.keys |= self._keys_that_the_sender_gives(self._list) - others
        return self

    def gather(self) -> "Person":
        """Takes every row that leads to their keys."""
        for table in self.tables:
            self.rows |= dict.fromkeys(self._owned(table))
            for way in self._model.ways_to_its_person(table):
                self._take(self.stored.having(table, way.columns, self.values_for(way)))
            for columns in self._model.whole_record_ids(table):  # A deletion may give a record's id and nothing else.
                self._take(self.stored.having(table, columns, self.theirs_alone(table, columns)))
            self._take_lines(table)
        return self

    def rows_of(self, table: Table) -> list[Row]:
        return [row for row in self.rows if row.table.name == table.name]

    def is_anothers(self, row: Row, stored: StoredRows | None = None) -> bool:
        """Whether the row leads to somebody else. `stored` has the row, if it is of another source."""
        whose = () if row in self.rows else (stored or self.stored).whose(row)
        return any(people != self.people or key not in self.keys for people, key in whose)

    def theirs_alone(self, table: Table, columns: Sequence[str]) -> set[Key]:
        """The values that their rows have in these columns, and nobody else's."""
        values = {own for row in self.rows_of(table) if all(own := row.values(columns))}
        shared = filter(self.is_anothers, self.stored.having(table, columns, values))
        return values - {row.values(columns) for row in shared}

    def values_for(self, referral: Referral) -> set[Key]:
        """The values with which a referral names them, or a row of theirs."""
        rows = self.rows_of(referral.parent)
        if referral.source.name != self.stored.source.name:
            upstream = (Person(stored, self.people) for stored in self.stored.lake.variants(referral.source))
            rows = [row for person in upstream for row in person.join(self.keys).gather().rows_of(referral.parent)]
        values = {own for row in rows if all(own := row.values(referral.parent_columns))}
        if referral.among_several:
            values = {(part,) for (text,) in values for part in text.split()}
        elif (owner := self._model.person_named_by(referral)) and owner.people == self.people:
            places = [owner.columns.index(column) for column in referral.parent_columns]
            values |= {tuple(key[place] for place in places) for key in self.keys}
        list(self.stored.parents(referral, values))  # In one query, and not in one for each row that is asked about.
        return values

    @property
    def named_ids(self) -> set[NamedId]:
        rows = (row for row in self.rows_of(self._list) if row.name_words) if self._list else ()
        ids = ((row, columns) for row in rows for columns in self._model.unique_ids(row.table))
        return {NamedId(columns, own, row.name_words) for row, columns in ids if all(own := row.values(columns))}

    def keys_as_written(self) -> list[tuple[str, ...]]:
        """Returns the person's keys in the letter case of their rows, those of the list of people first."""
        owners = ((table, owner) for table in self.tables if (owner := self._model.owner(table)))
        written: dict[Key, tuple[str, ...]] = {}
        for table, owner in owners:
            for row in sorted(self._owned(table), key=lambda row: not row.typed):
                written.setdefault(row.values(owner.columns), tuple(map(row.value, owner.columns)))
        return list(written.values())

    def records(self) -> list[Record]:
        """Returns each of the person's keys, with the names and birth dates that were delivered for it."""
        owned = [row for table in self.tables for row in self._owned(table) if not row.cells["_line"]]
        by_key = {key: [row for row in owned if key in self._keys_of(row)] for key in sorted(self.keys)}
        return [self._record(key, rows) for key, rows in by_key.items()] or [self._record((), list(self.rows))]

    def look_alikes(self) -> list[Record]:
        """The records that may be this person too, and of which nobody has said whether they are."""
        if not self._list:
            return []
        alike = [*self._with_an_id_of_theirs(self._list), *self._namesakes(self._list), *self._in_reviews(self._list)]
        alike += self.stored.having(self._list, self.people.key, [(*key[:-1], f"{key[-1]}.0") for key in self.keys])
        keys = {key for row in alike for key in self._keys_of(row)} - self.keys - self._paired("different")
        others = Person(self.stored, self.people)
        others.keys = keys
        return others.records() if keys else []

    def _keys_of(self, row: Row) -> set[Key]:
        return {key for people, key in self.stored.whose(row) if people == self.people}

    def _owned(self, table: Table) -> list[Row]:
        owner = self._model.owner(table)
        return self.stored.having(table, owner.columns, self.keys) if owner and owner.people == self.people else []

    def _take(self, rows: Iterable[Row]) -> None:
        self.rows |= dict.fromkeys([row for row in rows if not self.is_anothers(row)])

    def _take_lines(self, table: Table) -> None:
        """A line that cannot be split is theirs if it has their key in its place, or a distinctive id anywhere."""
        owner, distinctive = self._model.owner(table), {key[-1] for key in self.keys if is_distinctive(key[-1])}
        cells = cells_of(table, owner.columns) if owner else ()
        for row in self.stored.malformed(table):
            line = row.cells["_line"] or ""
            has_their_id = distinctive & words_of(line) and len(self.people.key) == 1
            if has_their_id or key_in_line(line, list(row.among.columns), cells) in self.keys:
                self._take([row])

    def _paired(self, verdict: str) -> set[Key]:
        """The keys of the records that a steward compared with one of theirs, and gave this verdict."""
        tables, found = {table.name: table for table in self.tables}, set[Key]()
        for decision in (each for each in self._verdicts if each.kind == verdict and each.table in tables):
            table, pair = tables[str(decision.table)], (decision.record_key, decision.other_key)
            keys = [self._keys_of_records(table, [record]) for record in pair]
            if any(own & self.keys for own in keys):
                found.update(*keys)
        return found - self.keys

    def _keys_of_records(self, table: Table, record_keys: Iterable[str | None]) -> set[Key]:
        """Returns the keys of the people whose records these are.

        `record_keys` are as findings and reviews spell them.
        """
        columns = table.record_columns
        keys = [tuple(folded(each).split("|", len(columns) - 1)) for each in record_keys]
        return {key for row in self.stored.having(table, columns, keys) for key in self._keys_of(row)}

    def _merged_by_the_sender(self, table: Table) -> Iterator[Row]:
        for column in self.stored.source.joined_by.get(table.name, ()):
            yield from self.stored.matching(table, column, {key[-1] for key in self.keys}, AMONG_SEVERAL)

    def _keys_that_the_sender_gives(self, table: Table) -> set[Key]:
        columns = self.stored.source.joined_by.get(table.name, ())
        return {(id,) for row in self.rows_of(table) for text in row.values(columns) for id in text.split()}

    def _sharing(self, named_ids: Collection[NamedId]) -> Iterator[Row]:
        assert self._list
        for each in (each for each in named_ids if each.columns in self._model.unique_ids(self._list)):
            rows = self.stored.having(self._list, each.columns, [each.values])
            yield from (row for row in rows if row.name_words == each.name_words)

    def _with_an_id_of_theirs(self, table: Table) -> Iterator[Row]:
        for columns in self._model.personal_ids(table):
            yield from self.stored.having(table, columns, {row.values(columns) for row in self.rows_of(table)})

    def _namesakes(self, table: Table) -> Iterator[Row]:
        """The rows with their name, and their birth date if the table has one."""
        for column in name_columns(table)[:1]:
            born = birth_columns(table)[:1]
            theirs = {(row.name_words, row.values(born)) for row in self.rows_of(table)}
            rows = self.stored.having(table, [column], {row.values([column]) for row in self.rows_of(table)})
            yield from (row for row in rows if (row.name_words, row.values(born)) in theirs)

    def _in_reviews(self, table: Table) -> Iterator[Row]:
        """The rows that a rule on people has paired with theirs."""
        rules = [rule.id for rule in table.rules if isinstance(rule, LookAlike | SamePerson)]
        theirs = sorted({"|".join(row.values(table.record_columns)) for row in self.rows_of(table)})
        files = [path for raw in self.stored.raw_tables[table.name] if (path := raw.made("reviews"))]
        if not (rules and theirs and files):
            return
        query = f"""SELECT unnest([record_key, other_key]) FROM {parquet(*files)}
                    WHERE rule IN $rules AND list_has_any([lower(record_key), lower(other_key)], $theirs)"""
        paired = self.stored.lake.db.execute(query, {"rules": rules, "theirs": theirs}).fetchall()
        keys = [tuple(folded(key).split("|", len(table.record_columns) - 1)) for (key,) in paired]
        yield from self.stored.having(table, table.record_columns, keys)

    def _record(self, key: Key, rows: Sequence[Row]) -> Record:
        def each_once(texts: Iterable[str]) -> str:
            return " or ".join(dict.fromkeys(filter(None, texts)))

        listed = [row for row in rows if row.table is self._list and row.full_name] or rows
        born = (row.value(column) for row in rows for column in birth_columns(row.table)[:1])
        return Record(self._label(key, rows), each_once(row.full_name for row in listed), each_once(born))

    def _label(self, key: Key, rows: Sequence[Row]) -> str:
        if not key:
            return f"no id, in row {rows[0].number} of {rows[0].table.name} in batch {rows[0].among.batch}"
        owners = ((table, owner) for table in self.tables if (owner := self._model.owner(table)))
        table, owner = (rows[0].table, self._model.owner(rows[0].table)) if rows else next(owners)
        assert owner
        return label_of(table, owner.columns, map(rows[0].value, owner.columns) if rows else key)


def label_of(table: Table, columns: Sequence[str], values: Iterable[str]) -> str:
    """An id as it is written so that it cannot be taken for another, such as `clinic=Hill patient_id=7`."""
    qualified = (f"{table.name}.{column}" if column in NAMES_OF_ANY_KEY else column for column in columns)
    return " ".join(f"{column}={value}" for column, value in zip(qualified, values, strict=True))
