"""What an erasure is to do, worked out while the person's values can still be read."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath

from duckdb import DuckDBPyConnection
from typing_extensions import TypedDict

from pipeline.batches.arrival.following import is_a_batch
from pipeline.batches.kinds import kind_of
from pipeline.batches.view import configured_for
from pipeline.erasure.person import Person, names_in
from pipeline.erasure.stored_rows import StoredRows, raw_tables_of
from pipeline.errors import UsageError
from pipeline.messages import some
from pipeline.model.facts import parts_seen
from pipeline.model.masking import MASK
from pipeline.model.owners import lookup_columns
from pipeline.model.plain_names import is_plain, pairs_in
from pipeline.model.rewording import replacing_words
from pipeline.model.source import Source
from pipeline.store.batches import list_batches
from pipeline.store.decisions import Decision, Effect, Mark, read_decisions
from pipeline.store.erasures import Cells, Erasures, folded
from pipeline.store.home import Home
from pipeline.store.published import read_editions
from pipeline.store.workbooks import all_issued


class RowsOf(TypedDict):
    source: str
    batch: str
    table: str
    rows: int


@dataclass
class Share:
    """One source's part in an erasure."""

    decision: Decision
    rows: list[RowsOf] = field(default_factory=list)
    numbers: dict[str, list[int]] = field(default_factory=dict)
    """Of their rows in each batch's latest run, by `batch/table`."""
    cells: int = 0
    """Of other people's rows, which named the person."""
    decisions: list[Decision] = field(default_factory=list)
    """Earlier ones, as they are to be."""
    workbook_rows: dict[str, list[int]] = field(default_factory=dict)
    """By stamp."""
    keys: dict[str, list[str]] = field(default_factory=dict)
    """By table, how the record of changes names their rows."""
    words: dict[str, str] = field(default_factory=dict)
    renames: dict[str, str] = field(default_factory=dict)
    """Their ids, and the names of their files, each with what takes its place."""
    cleared: list[tuple[str, str]] = field(default_factory=list)
    """The raw column and the text of each cell that is emptied."""

    def rewording(self) -> Callable[[str], str]:
        """For text that is only read by people."""
        ids, names = replacing_words(self.words), replacing_words(self.renames, any_case=False)
        return lambda text: ids(names(text))


class Search:
    """For one person, in every variant of one source."""

    def __init__(self, home: Home, source: Source, db: DuckDBPyConnection) -> None:
        self.home, self.source, self.decisions = home, source, read_decisions(home, source.name)
        self._batches = [batch for batch in list_batches(home, source.name) if kind_of(source, batch).is_real]
        if scripted := next((batch for batch in self._batches if not kind_of(source, batch).can_be_rebuilt), None):
            raise UsageError(
                f"This home is the work folder of {scripted.driver}, which alone can make its tables. Take the person "
                "out of that program's input, delete the work folder, and run it again."
            )
        editions, self._scopes = {edition.batch: edition for edition in read_editions(home, source.name)}, []
        for scope, batch in {batch.scope: batch for batch in self._batches if batch.steps}.items():
            own = (each for each in self._batches if each.scope == scope)
            stored = StoredRows(db, (raw for each in own for raw in raw_tables_of(home, each, editions.get(each.name))))
            self._scopes.append(Person(configured_for(home, source, batch)[0], scope, stored))

    @property
    def found(self) -> list[Person]:
        return [person for person in self._scopes if person.rows]

    @property
    def ids(self) -> set[str]:
        return {id for person in self.found for id in person.ids}

    @property
    def who(self) -> list[str]:
        return sorted({name for person in self.found for name in person.full_names})

    def by_id(self, given: str) -> None:
        """It may be written as `column=id`."""
        column, _, id = given.partition("=")
        if not (id and any(column in lookup_columns(person.source) for person in self._scopes)):
            column, id = "", given
        # An erased person's number must not go on to find somebody else's visit.
        is_erased = Erasures(self.home, self.decisions.erasures).has(id)
        for person in self._scopes:
            person.start_from(person.named_by(id, column, own_only=is_erased and not column))
        if is_erased and not self.found:
            raise UsageError(f"That person has been erased already; the receipts are in {self.home.root / 'erasures'}.")
        self._gather()
        if len(self.found) > 1 and not set.intersection(*(person.names for person in self.found)):
            raise UsageError(f"That id leads to {len(self.found)} people. Give one's own id: {some(sorted(self.ids))}.")
        # Somebody may be in two programmes.
        names, ids = set[frozenset[str]]().union(*(p.names for p in self.found)), [p.other_ids for p in self.found]
        for person in (person for person in self._scopes if not person.rows):
            rows = (row for column, value in set().union(*ids) for row in person.named_by(value, column))
            person.start_from([row for row in rows if names_in(row) in names])
            person.gather([])

    def by_upstream_ids(self, ids: Collection[str]) -> None:
        for person in self._scopes:
            person.start_from(person.known_upstream_as(ids), may_be_several=True)
        self._gather()

    def counts(self) -> list[RowsOf]:
        """A batch that was read more than once counts once."""
        counted, most = Counter(row.among for person in self.found for row in person.rows), Counter[tuple[str, str]]()
        for raw, rows in counted.items():
            most[raw.batch, raw.table] = max(most[raw.batch, raw.table], rows)
        order = [(batch.name, table.name) for batch in self._batches for table in self.source.tables]
        return [RowsOf(source=self.source.name, batch=b, table=t, rows=most[b, t]) for b, t in order if most[b, t]]

    def notes(self) -> Iterator[str]:
        yield from (note for person in self.found for note in person.notes)
        if named := len(self.batches_named_after_them()):
            yield f"Not erased: the name of {named:,} of the batches, which looks like theirs, and cannot be changed."

    def batches_named_after_them(self) -> dict[str, str]:
        """Each as the receipt gives it."""
        masked = {b.name: self.without_the_person(b.name) for b in self._batches if not is_plain(b.name, ())}
        return {name: shown for name, shown in masked.items() if shown != name}

    def cells(self) -> int:
        return sum(row.among.is_current for person in self.found for row, _ in person.cleared)

    def without_the_person(self, text: str) -> str:
        return self._masking(text)

    @cached_property
    def _masking(self) -> Callable[[str], str]:
        """A short number is more likely something else."""
        words = {word for person in self.found for word in (*person.ids, *person.distinctive_ids, *person.details)}
        words = {word for word in words | self._name_words if len(word) > 3 or not word.isdigit()}
        return replacing_words(dict.fromkeys(words, MASK))

    def share(self, decision: Decision) -> Share:
        erasures, names = Erasures(self.home, self.decisions.erasures), self._others_by_part()
        marks = [*(m for person in self.found for m in person.marks()), Mark("rename", self._in_names_of_files(names))]
        marks = [replace(mark, hashes=sorted(map(erasures.hashed, mark.hashes))) for mark in marks if mark.hashes]
        decision = replace(decision, source=self.source.name, marks=marks, key_check=erasures.key_check)
        renames = Erasures(self.home, [decision]).renames(names)
        ids = (id for person in self.found for id in person.distinctive_ids)
        # A batch's name is its folder's, and cannot change.
        words = {id: MASK for id in ids if not any(id in batch.name.lower() for batch in self._batches)}
        keys, is_theirs = self._keys(), self._recogniser()
        issued = all_issued(self.home, self.source.name).items()
        shown = {
            stamp: [at for at, row in enumerate(each.rows) if is_theirs(row.table, row.delivered)]
            for stamp, each in issued
        }
        numbers = defaultdict(list)
        for row in (row for person in self.found for row in person.rows if row.among.is_current):
            numbers[f"{row.among.batch}/{row.table.name}"].append(int(row.cells["_row"] or 0))
        return Share(
            decision,
            self.counts(),
            dict(numbers),
            self.cells(),
            list(self._decisions_without_them(keys, is_theirs, replacing_words(words))),
            {stamp: rows for stamp, rows in shown.items() if rows},
            {table: sorted(own) for table, own in keys.items()},
            words,
            renames,
            sorted(self._cleared),
        )

    def _gather(self) -> None:
        for person in self.found:
            person.gather([each for each in self.decisions.in_force if each.kind == "same"])

    @cached_property
    def _names(self) -> set[frozenset[str]]:
        """Like what follows, it is for once the search has ended."""
        return {names for person in self.found for names in person.names}

    @cached_property
    def _name_words(self) -> set[str]:
        return {word for names in self._names for word in names if len(word) > 1}

    @cached_property
    def _cleared(self) -> set[tuple[str, str]]:
        return {(raw, folded(row.cells.get(raw))) for person in self.found for row, raw in person.cleared}

    def _others_by_part(self) -> Counter[str]:
        """For each name of a file or sheet, how many rows of other people it has."""
        others = Counter(dict.fromkeys((name for batch in self._batches for name in batch.hidden_names), 0))
        for batch in (batch for batch in self._batches if not is_a_batch(self.home, batch.path)):
            others.setdefault(PurePosixPath(batch.path).name, 1)  # One word of a folder's name is not enough.
        for person in self._scopes:
            for raw in (raw for tables in person.stored.raw_tables.values() for raw in tables):
                is_of_people = any(row.among.table == raw.table for row in person.rows)
                for part in parts_seen(raw.file):
                    names = filter(None, (part["file"], part["sheet"]))
                    others.update(dict.fromkeys(names, part["rows_read"] * is_of_people))
            others.subtract(filter(None, (row.cells.get(at) for row in person.rows for at in ("_file", "_sheet"))))
        return others

    def _in_names_of_files(self, others: Counter[str]) -> list[str]:
        """Their ids and their full name; and any name with one word of theirs, if nobody else is in that file."""
        by_name, ids = replacing_words(dict.fromkeys(self._name_words, MASK)), self.ids
        alone = {name: PurePosixPath(name).stem for name, rows in others.items() if rows <= 0}
        whole = (n for n, stem in alone.items() if folded(stem) in ids or (by_name(n) != n and not is_plain(n, ())))
        # Where rows are made from their file's name, a namesake's must keep it.
        is_data = any(table.reads_its_place for person in self.found for table in person.source.tables)
        pairs = (pair for name in self.who if not is_data for pair in pairs_in(name, adjacent=False))
        return [*map(folded, whole), *pairs, *(id for person in self.found for id in person.distinctive_ids)]

    def _keys(self) -> dict[str, set[str]]:
        keys = defaultdict[str, set[str]](set)
        for row in (row for person in self.found for row in person.rows):
            table = row.table
            own_ids = ([column] for column in row.typed if column == "resource_id")
            for columns in (table.record_columns, table.merged_by, *own_ids):
                keys[table.name] |= {"|".join(filter(None, map(row.value, columns))), row.key or ""} - {""}
        return keys

    def _recogniser(self) -> Callable[[str | None, Cells], bool]:
        """Whether these cells, which may be only some, are those of one of their rows."""
        rows = [row for person in self.found for row in person.rows]
        known: dict[object, set[tuple[str, ...]]] = {}

        def is_theirs(table: str | None, cells: Cells) -> bool:
            columns = tuple(column for column in cells if column not in ("_file", "_sheet") or len(cells) == 1)
            if (table, columns) not in known:
                own = (row for row in rows if row.table.name == table)
                known[table, columns] = {tuple(folded(row.cells.get(column)) for column in columns) for row in own}
            return any(values := tuple(folded(cells[column]) for column in columns)) and values in known[table, columns]

        return is_theirs

    def _decisions_without_them(
        self, keys: dict[str, set[str]], is_theirs: Callable[[str | None, Cells], bool], reword: Callable[[str], str]
    ) -> Iterator[Decision]:
        cells = ((row, raw) for person in self.found for row, raw in person.cleared)
        referring = {
            (c.name, folded(row.value(c.name))) for row, raw in cells for c in row.table.columns if c.raw_name == raw
        }
        about_them: set[str | None] = set()

        def without_mentions(effect: Effect) -> Effect:
            """A correction may have put their id into somebody else's row."""
            match = {c: None if (c, folded(text)) in self._cleared else text for c, text in effect.match.items()}
            typed_in = (
                c for c, text in effect.values.items() if reword(text) != text or (c, folded(text)) in referring
            )
            return replace(effect, match=match, values=effect.values | dict.fromkeys(typed_in, ""))

        for old in self.decisions.history:
            own = {folded(key) for key in keys.get(old.table or "", ())}
            record, other = (None if folded(key) in own else key for key in (old.record_key, old.other_key))
            effects = [without_mentions(each) for each in old.effects if not is_theirs(old.table, each.match)]
            new = replace(old, record_key=record, other_key=other, effects=effects, why=reword(old.why))
            is_about_them = (record, other, len(effects)) != (old.record_key, old.other_key, len(old.effects))
            if is_about_them or old.reverses in about_them or any(map(self._names_them, old.people)):
                about_them.add(old.id)
                new = replace(new, why="", people=[])
            elif new.why != old.why or self._names_them(old.why) or self._has_a_name_of_theirs_alone(old.why):
                new = replace(new, why=self.without_the_person(old.why))
            if new != old:
                yield new

    def _has_a_name_of_theirs_alone(self, text: str) -> bool:
        words = self._name_words.intersection(re.findall(r"\w{4,}", folded(text)))
        return any(person.is_only_theirs(word) for person in self.found for word in words)

    def _names_them(self, text: str) -> bool:
        words: Sequence[str] = re.findall(r"\w+", folded(text))
        return any(len(names.intersection(words)) >= min(len(names), 2) for names in self._names)
