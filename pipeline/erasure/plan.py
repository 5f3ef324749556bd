"""What an erasure is to do, worked out while the person's values can still be read."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath

from typing_extensions import TypedDict

from pipeline.batches.kinds import kind_of
from pipeline.erasure.marks import Marks
from pipeline.errors import UsageError
from pipeline.model.declaration.ids import is_id
from pipeline.model.declaration.people import name_columns
from pipeline.model.declaration.source import Source
from pipeline.model.facts.steps import parts_seen
from pipeline.model.privacy.masking import MASK
from pipeline.model.privacy.plain_names import is_plain, pairs_in
from pipeline.model.privacy.rewording import replacing_words
from pipeline.people.person import Person
from pipeline.people.raw_tables import Row
from pipeline.people.stored_rows import AMONG_SEVERAL, Lake
from pipeline.store.deciding.decisions import Decision, Effect, Mark, read_decisions
from pipeline.store.deciding.erasures import Cells, Erasures, folded
from pipeline.store.exchanges.workbooks import all_issued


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
    values: list[str] = field(default_factory=list)
    """Their folded ids and identifying values, which the key of a derived row may hold."""
    labels: list[str] = field(default_factory=list)
    """Their ids as an earlier receipt may list them, among the records that looked like somebody else."""
    published: dict[str, list[int]] = field(default_factory=dict)
    naming_them: dict[str, list[int]] = field(default_factory=dict)
    """By `batch/table`, the numbers of the published rows that are theirs, and of those that name them."""
    records_naming_them: dict[str, list[str]] = field(default_factory=dict)
    """By table, the keys of the latter."""

    def rewording(self) -> Callable[[str], str]:
        """Returns a function that takes the person out of text which only people read."""
        ids, names = replacing_words(self.words), replacing_words(self.renames, any_case=False)
        return lambda text: ids(names(text))


class Plan:
    """What an erasure would do to one source: the person's rows in every variant."""

    def __init__(self, lake: Lake, source: Source, found: Sequence[Person]) -> None:
        self.home, self.source, self.decisions = lake.home, source, read_decisions(lake.home, source.name)
        self._batches, self._variants = lake.batches(source), lake.variants(source)
        if scripted := next((batch for batch in self._batches if not kind_of(source, batch).can_be_rebuilt), None):
            raise UsageError(
                f"This home is the work folder of {scripted.driver}, which alone can make its tables. Take the person "
                "out of that program's input, delete the work folder, and run it again."
            )
        self.found, self._marks = found, [Marks(person.gather()) for person in found]
        self._rows = [row for person in found for row in person.rows]
        self._mentions = [each for marks in self._marks for each in marks.cleared]
        self._typed_in = [each for marks in self._marks for each in marks.typed_in]
        self._distinctive_ids = {id for marks in self._marks for id in marks.distinctive_ids}
        self.ids = {key[-1] for person in found for key in person.keys}

    def counts(self) -> list[RowsOf]:
        """A batch that was read more than once counts once."""
        counted, most = Counter(row.among for row in self._rows), Counter[tuple[str, str]]()
        for raw, rows in counted.items():
            most[raw.batch, raw.table] = max(most[raw.batch, raw.table], rows)
        order = [(batch.name, table.name) for batch in self._batches for table in self.source.tables]
        return [RowsOf(source=self.source.name, batch=b, table=t, rows=most[b, t]) for b, t in order if most[b, t]]

    def notes(self) -> Iterator[str]:
        for row, cell in self._mentions:
            if cell in (column.raw_name for column in row.table.cells_behind(row.table.record_columns)):
                yield f"Another record of {row.table.name} gets a new id, since that is made from an emptied cell."
        for stored in self._variants:
            for table in (t for t in stored.source.tables if t.identifying and not stored.people.reached_from(t)):
                yield f"Not erased: any row of {table.name}, since nothing says whose its rows are."
        if named := len(self.batches_named_after_them()):
            yield f"Not erased: the name of {named:,} of the batches, which looks like theirs, and cannot be changed."

    def batches_named_after_them(self) -> dict[str, str]:
        """Returns the batches whose names give the person away, each as the receipt names it."""
        masked = {b.name: self.without_the_person(b.name) for b in self._batches if not is_plain(b.name, ())}
        return {name: shown for name, shown in masked.items() if shown != name}

    def cells(self) -> int:
        return sum(row.among.is_current for row, _ in self._mentions)

    def without_the_person(self, text: str) -> str:
        return self._masking(text)

    @cached_property
    def _masking(self) -> Callable[[str], str]:
        """A short number is more likely something else."""
        cells = ((row, row.table.column(column).raw_name) for row in self._rows for column in row.table.identifying)
        details = {text for row, cell in cells if len(text := folded(row.cells.get(cell))) > 3}
        words = {*self.ids, *self._distinctive_ids, *details, *self._name_words}
        return replacing_words({word: MASK for word in words if len(word) > 3 or not word.isdigit()})

    def share(self, decision: Decision) -> Share:
        erasures, names = Erasures(self.home, self.decisions.erasures), self._others_by_part()
        marks = [*(mark for own in self._marks for mark in own), Mark("rename", self._in_names_of_files(names))]
        marks = [replace(mark, hashes=sorted(map(erasures.hashed, mark.hashes))) for mark in marks if mark.hashes]
        decision = replace(decision, source=self.source.name, marks=marks, key_check=erasures.key_check)
        # A batch's name is its folder's, and cannot change.
        words = {id: MASK for id in self._distinctive_ids if not any(id in b.name.lower() for b in self._batches)}
        keys, is_theirs = _keys_of(self._rows), self._recogniser()
        shown = {
            stamp: [at for at, row in enumerate(issued.rows) if is_theirs(row.table, row.delivered)]
            for stamp, issued in all_issued(self.home, self.source.name).items()
        }
        naming_them = [row for row, _ in (*self._mentions, *self._typed_in)]
        return Share(
            decision,
            rows=self.counts(),
            numbers=_numbers_of(row for row in self._rows if row.among.is_current),
            cells=self.cells(),
            decisions=list(self._decisions_without_them(keys, is_theirs, replacing_words(words))),
            workbook_rows={stamp: rows for stamp, rows in shown.items() if rows},
            keys=keys,
            words=words,
            renames=Erasures(self.home, [decision]).renames(names),
            cleared=sorted(self._cleared),
            values=sorted({text for row in self._rows for text in _personal_values(row)}),
            labels=[record.id for person in self.found for record in person.records() if person.keys],
            published=_numbers_of(row for row in self._rows if row.among.is_published),
            naming_them=_numbers_of(row for row in naming_them if row.among.is_published),
            records_naming_them=_keys_of(naming_them),
        )

    @cached_property
    def _names(self) -> set[frozenset[str]]:
        return {row.name_words for row in self._rows if row.name_words}

    @cached_property
    def _name_words(self) -> set[str]:
        return {word for names in self._names for word in names if len(word) > 1}

    @cached_property
    def _cleared(self) -> set[tuple[str, str]]:
        return {(cell, folded(row.cells.get(cell))) for row, cell in self._mentions}

    def _others_by_part(self) -> Counter[str]:
        """Counts, for each name of a file or sheet, how many rows of other people it has."""
        others = Counter(dict.fromkeys((name for batch in self._batches for name in batch.hidden_names), 0))
        for batch in (batch for batch in self._batches if not batch.followed):
            others.setdefault(PurePosixPath(batch.path).name, 1)  # One word of a folder's name is not enough.
        their_tables = {row.table.name for row in self._rows}
        for raw in (raw for stored in self._variants for tables in stored.raw_tables.values() for raw in tables):
            for part in parts_seen(raw.file):
                names = filter(None, (part["file"], part["sheet"]))
                others.update(dict.fromkeys(names, part["rows_read"] * (raw.table in their_tables)))
        others.subtract(filter(None, (row.cells.get(at) for row in self._rows for at in ("_file", "_sheet"))))
        return others

    def _in_names_of_files(self, others: Counter[str]) -> list[str]:
        """Returns what to take out of file names: the person's ids and full name, and any name with one word of theirs
        if nobody else is in that file.
        """
        by_name, ids = replacing_words(dict.fromkeys(self._name_words, MASK)), self.ids
        alone = {name: PurePosixPath(name).stem for name, rows in others.items() if rows <= 0}
        whole = (n for n, stem in alone.items() if folded(stem) in ids or (by_name(n) != n and not is_plain(n, ())))
        # Where rows are made from their file's name, a namesake's must keep it.
        is_data = any(table.reads_its_place for stored in self._variants for table in stored.source.tables)
        full_names = {row.full_name for row in self._rows if not is_data}
        pairs = (pair for name in sorted(full_names) for pair in pairs_in(name, adjacent=False))
        return [*map(folded, whole), *pairs, *self._distinctive_ids]

    def _recogniser(self) -> Callable[[str | None, Cells], bool]:
        """Whether these cells, which may be only some, are those of one of their rows."""
        known: dict[object, set[tuple[str, ...]]] = {}

        def is_theirs(table: str | None, cells: Cells) -> bool:
            columns = tuple(column for column in cells if column not in ("_file", "_sheet") or len(cells) == 1)
            if (table, columns) not in known:
                own = (row for row in self._rows if row.table.name == table)
                known[table, columns] = {tuple(folded(row.cells.get(column)) for column in columns) for row in own}
            return any(values := tuple(folded(cells[column]) for column in columns)) and values in known[table, columns]

        return is_theirs

    def _decisions_without_them(
        self, keys: dict[str, list[str]], is_theirs: Callable[[str | None, Cells], bool], reword: Callable[[str], str]
    ) -> Iterator[Decision]:
        referring = {(column, folded(row.amended[column])) for row, column in self._typed_in}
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
        return any(_is_only_theirs(person, word) for person in self.found for word in words)

    def _names_them(self, text: str) -> bool:
        words: Sequence[str] = re.findall(r"\w+", folded(text))
        return any(len(names.intersection(words)) >= min(len(names), 2) for names in self._names)


def _is_only_theirs(person: Person, name: str) -> bool:
    columns = ((table, column) for table in person.stored.source.tables for column in name_columns(table))
    rows = (row for each in columns for row in person.stored.matching(*each, [name], AMONG_SEVERAL))
    return not any(map(person.is_anothers, rows))


def _personal_values(row: Row) -> Iterator[str]:
    table = row.table
    personal = (c.name for c in table.columns if c.name in table.identifying or is_id(table, c))
    return filter(None, row.values(list(personal)))


def _numbers_of(rows: Iterable[Row]) -> dict[str, list[int]]:
    numbers = defaultdict(list)
    for row in rows:
        numbers[f"{row.among.batch}/{row.table.name}"].append(row.number)
    return dict(numbers)


def _keys_of(rows: Iterable[Row]) -> dict[str, list[str]]:
    """Returns, by table, each way in which findings and the record of changes name these rows."""
    keys = defaultdict[str, set[str]](set)
    for row in rows:
        own_ids = ([column] for column in row.typed if column == "resource_id")
        for columns in (row.table.record_columns, row.table.merged_by, *own_ids):
            declared = [column.name for column in row.table.columns]
            values = map(row.value, columns) if set(columns) <= set(declared) else ()
            keys[row.table.name] |= {"|".join(filter(None, values)), row.key or ""} - {""}
    return {table: sorted(own) for table, own in keys.items()}
