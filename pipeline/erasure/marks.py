"""The marks by which a person's rows are known again, and the cells of other people's rows that name them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.engine.parquet_files import ENCODED_TEXT
from pipeline.engine.steps.marked_rows import cells_of, placing_columns, reads_other_tables, words_of
from pipeline.model.columns.types import Text
from pipeline.model.declaration.ids import Referral
from pipeline.model.declaration.people import name_columns
from pipeline.model.declaration.tables import Table
from pipeline.model.privacy.rewording import replacing_words
from pipeline.people.person import Person, is_distinctive
from pipeline.people.raw_tables import Row
from pipeline.people.stored_rows import Key
from pipeline.sqltext import literal, name
from pipeline.store.deciding.decisions import Does, Mark
from pipeline.store.deciding.erasures import folded, key_text, text_of


class Marks:
    """What marks one person's rows in one variant of a source.

    Until they are hashed, the marks hold the texts themselves.
    """

    def __init__(self, person: Person) -> None:
        self.person, self._stored, self._model = person, person.stored, person.stored.people
        self.cleared: dict[tuple[Row, str], None] = {}
        """Each row of somebody else, with the raw column in which it names the person."""
        self.typed_in: dict[tuple[Row, str], None] = {}
        """Likewise, with the declared column, where a steward's correction names them."""
        self._texts = defaultdict[tuple[Does, str, tuple[str, ...]], set[str]](set)
        """By what a mark does, its table and its raw columns."""
        for table in person.tables:
            self._spare_corrected_rows(table)
        for table in self._model.tables:
            for referral in self._model.referrals(table):
                self._mark_referral(table, referral)
            self._take_mentions(table)
        for table in person.tables:
            self._mark_ids(table)
            self._mark_rows_that_replaced_nothing(table)
        for row in (row for row in person.rows if not self._is_marked(row)):
            self._texts["erase", row.table.name, ()].add(row.text())

    def __iter__(self) -> Iterator[Mark]:
        people, keys, scope = self.person.people, self.person.keys, self._stored.scope
        yield Mark("person", sorted(map(key_text, keys)), people.key[-1], list(people.key), scope, people.name)
        yield Mark("part_of_a_key", sorted({key[-1] for key in keys if key[1:]}), scope=scope)
        yield Mark("in_a_line", sorted(self.distinctive_ids), scope=scope)
        for (does, table, cells), texts in self._texts.items():
            yield Mark(does, sorted(texts - {""}), table, list(cells), scope)

    @cached_property
    def distinctive_ids(self) -> set[str]:
        """Returns those of the person's ids that can be looked for in any text."""
        person, ids = self.person, set[str]()
        for table in person.tables:
            owner = self._model.owner(table)
            for column in (*self._model.other_ids(table), *(owner.columns[-1:] if owner else ())):
                if any(is_distinctive(row.value(column)) for row in person.rows_of(table)):
                    ids.update(id for (id,) in person.theirs_alone(table, [column]) if " " not in id)
        ids.update(key[0] for key in person.keys if not key[1:])
        return {id for id in ids if is_distinctive(id) and not self._is_within_anothers_key(id)}

    def _is_within_anothers_key(self, id: str) -> bool:
        """A mother's id may be part of her child's."""
        for table in (table for table in self.person.tables if table.name == self.person.people.table):
            owner = self._model.owner(table)
            cells = cells_of(table, owner.columns[-1:] if owner else ())
            if any(self.person.is_anothers(row) for row, _ in self._mentioning(table, [id], cells)):
                return True
        return False

    def _spare_corrected_rows(self, table: Table) -> None:
        """A row that came with their id, which a steward corrected to somebody else's, loses only that cell."""
        if not (owner := self._model.owner(table)):
            return
        for row in self._stored.candidates(table, owner.columns[-1], {key[-1] for key in self.person.keys}):
            delivered = tuple(folded(row.delivered(column)) for column in owner.columns)
            if delivered in self.person.keys and row.amended and self.person.is_anothers(row):
                self._texts["spare", table.name, ()].add(row.text())
                self.cleared[row, table.column(owner.columns[-1]).raw_name] = None
        spared = self._texts["spare", table.name, ()]
        for row in (row for row in self.person.rows_of(table) if spared and row.text() in spared):
            del self.person.rows[row]

    def _mark_referral(self, table: Table, referral: Referral) -> None:
        owner, person = self._model.owner(table), self.person
        if owner and set(owner.columns) == set(referral.columns):
            return
        if not (values := person.values_for(referral)):
            return
        parents = self._stored.parents(referral, values)
        for row in (row for stored, row in parents if person.is_anothers(row, stored)):
            values -= {*((part,) for part in row.values(referral.parent_columns)[0].split())}
            values -= {row.values(referral.parent_columns)}
        for row in self._stored.having(table, referral.columns, values):
            if row not in person.rows and referral.columns[-1] in row.amended:
                self.typed_in[row, referral.columns[-1]] = None
            elif row not in person.rows:
                self._clear(row, cells_of(table, referral.columns), row.values(referral.columns))
        if referral in self._model.ways_to_its_person(table):
            self._mark("erase_unowned", table, referral.columns, values)
        elif self._model.person_named_by(referral):
            self._mark("clear", table, referral.columns, values)

    def _mark_ids(self, table: Table) -> None:
        """Keeps the person out if they come again under a new key, with the same name and one of their other ids."""
        person, names = self.person, name_columns(table)
        for columns in self._model.whole_record_ids(table):
            self._mark("erase_unowned", table, columns, person.theirs_alone(table, columns))
        for columns in self._model.personal_ids(table) if names else self._model.unique_ids(table):
            alone = person.theirs_alone(table, columns)
            rows = (row for row in person.rows_of(table) if row.values(columns) in alone)
            with_names = [*columns, *names]
            self._mark("erase", table, with_names, {row.values(with_names) for row in rows})

    def _mark_rows_that_replaced_nothing(self, table: Table) -> None:
        """Marks the rows that need not keep their place: those that were never kept, or are of a group that is theirs
        alone.
        """
        rows, by = self.person.rows_of(table), table.merged_by
        is_grouped = placing_columns(self._model, table)
        shares_a_record = by and {row.values(by) for row in rows if all(row.values(by))} - self.person.theirs_alone(
            table, by
        )
        if is_grouped or shares_a_record or table.period:
            kept = {row.text() for row in rows if row.typed}
            self._texts["placeless", table.name, ()] |= {row.text() for row in rows} - kept
        if is_grouped:
            self._mark("placeless", table, by, self.person.theirs_alone(table, by))

    def _take_mentions(self, table: Table) -> None:
        """Looks for their distinctive ids in every other cell, such as a note, or one that was shifted."""
        person, ids = self.person, self.distinctive_ids
        if not ids:
            return
        lines = (row for row in self._stored.malformed(table) if ids & words_of(row.cells["_line"] or ""))
        person.rows |= dict.fromkeys(lines)
        without_them = replacing_words(dict.fromkeys(ids, ""))
        for row in (row for row in self._stored.amended(table) if row not in person.rows):
            naming = (column for column, text in row.amended.items() if text and without_them(text) != text)
            self.typed_in |= dict.fromkeys((row, column) for column in naming)
        owner = self._model.owner(table)
        own = cells_of(table, owner.columns[-1:]) if owner else ()
        # A code or an amount may equal an id by chance.
        plain = {c.raw_name for c in table.file_columns if c.safe is True or not isinstance(c, Text)}
        referring = {cell for each in self._model.referrals(table) for cell in cells_of(table, each.columns)}
        for row, cell in self._mentioning(table, ids, but=own):
            text = folded(row.cells[cell])
            if row in person.rows or (text.isdigit() and cell in plain):
                continue
            is_shifted = (text,) in person.keys and cell not in referring and not self._is_of_a_listed_person(row)
            is_nobodys = self._model.reached_from(table) and not person.is_anothers(row)
            if not row.typed and (is_shifted or is_nobodys):
                person.rows[row] = None
            else:
                self._clear(row, (cell,), (text,))

    def _is_of_a_listed_person(self, row: Row) -> bool:
        for people, key in self._stored.whose(row):
            if people.source != self._stored.source.name:
                return True
            rows = self._stored.having(self._stored.source.table(people.table), people.key, [key])
            if any(each.typed for each in rows):
                return True
        return False

    def _mentioning(
        self, table: Table, words: Collection[str], among: Collection[str] | None = None, but: Collection[str] = ()
    ) -> Iterator[tuple[Row, str]]:
        """Yields each row and raw column in which one of these words stands, with no letter or digit touching it."""
        for raw in self._stored.raw_tables[table.name]:
            texts = {f.name for f in pq.read_schema(raw.path) if f.type in (pa.string(), ENCODED_TEXT)}
            cells = [cell for cell in raw.columns if cell in texts - set(but) and (among is None or cell in among)]
            for cell, found in _texts_with(raw.path, cells, words).items():
                rows = self._stored.where(table, raw, f"{name(cell)} IN {literal(sorted(found))}")
                yield from ((row, cell) for row in rows)

    def _clear(self, row: Row, cells: tuple[str, ...], values: Key) -> None:
        self.cleared[row, cells[-1]] = None
        self._texts["clear", row.table.name, cells].add(text_of(dict(zip(cells, values, strict=True))))

    def _mark(self, does: Does, table: Table, columns: Sequence[str], keys: Collection[Key]) -> None:
        cells = cells_of(table, columns)
        self._texts[does, table.name, cells].update(text_of(dict(zip(cells, key, strict=True))) for key in keys)

    def _is_marked(self, row: Row) -> bool:
        """Whether its cells as they were delivered lead to the person, so that it needs no mark of its own."""
        table = row.table
        if row.amended or row.cells["_line"] or row.typed.get("_corrected_by"):
            return False
        if reads_other_tables(table, [sql for column in table.columns for sql in column.expressions]):
            return False

        def delivered(columns: Sequence[str]) -> Key:
            return tuple(folded(row.value(c) if table.column(c).sql else row.delivered(c)) for c in columns)

        owner = self._model.owner(table)
        if owner and (key := delivered(owner.columns))[-1]:
            return key in self.person.keys
        for way in self._model.ways_to_its_person(table):
            cells = cells_of(table, way.columns)
            text = text_of(dict(zip(cells, delivered(way.columns), strict=True)))
            if text in self._texts.get(("erase_unowned", table.name, cells), ()):
                return True
        return False


def _texts_with(path: Path, columns: Sequence[str], words: Collection[str]) -> Mapping[str, set[str]]:
    """Finds a file's texts that have these words.

    It searches each column's dictionary, which is far shorter than the column.
    """
    pattern, without = "|".join(map(re.escape, words)), replacing_words(dict.fromkeys(words, ""))

    def in_group(number: int) -> list[tuple[str, str]]:
        group = pq.ParquetFile(path, read_dictionary=columns).read_row_group(number, columns, use_threads=False)
        texts = ((column, chunk.dictionary) for column in columns for chunk in group[column].chunks)
        hits = ((column, own.filter(pc.match_substring_regex(own, pattern, ignore_case=True))) for column, own in texts)
        return [(column, text) for column, own in hits for text in own.to_pylist() if without(text) != text]

    found = defaultdict(set)
    with ThreadPoolExecutor(2) as pool:
        for column, text in chain(*pool.map(in_group, range(pq.read_metadata(path).num_row_groups if columns else 0))):
            found[column].add(text)
    return found
