"""Finds, in one raw table, the rows and cells that the marks of erasures describe."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.engine.judging.rules.row_rules import with_row_rules
from pipeline.engine.judging.values.spellings import find_spellings
from pipeline.engine.judging.values.typed import raw_rows, text_rows, typed_rows
from pipeline.engine.task import Task
from pipeline.errors import DeliveryError
from pipeline.model.columns.types import Column, Text
from pipeline.model.declaration.people import Owner, People
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.names import snake_case
from pipeline.model.rules.declared import Correct
from pipeline.sqltext import BLANKS, name, names, raw_name, words_in
from pipeline.store.deciding.decisions import Mark
from pipeline.store.deciding.erasures import Cells, Erasures, as_whole_number, folded, key_text, text_of

_SEPARATORS = r"[,;\t|]"


def whole_row(table: Table, headers: Collection[str]) -> list[str]:
    return [*headers, "_line", *table.reads_its_place]


def cells_of(table: Table, columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(table.column(column).raw_name for column in columns)


def words_of(line: str) -> set[str]:
    """Returns what could be an id in a line that cannot be split."""
    cells = (folded(cell.strip(' "')) for cell in re.split(_SEPARATORS, line))
    return {*cells, *re.findall(r"\w+(?:[-.]\w+)*", line.lower())}


def key_in_line(line: str, headers: Sequence[str], cells: Sequence[str]) -> tuple[str, ...]:
    """A short id could be any cell's value, so it counts only in its own column's place."""
    by_header = dict(zip(headers, re.split(_SEPARATORS, line), strict=False))
    return tuple(folded(by_header.get(cell, "").strip(' "')) for cell in cells)


def reads_other_tables(table: Table, expressions: Sequence[str]) -> bool:
    """Such SQL cannot be worked out while the file is read."""
    consulted = {qualified.rpartition(".")[2] for qualified in table.consults}
    return any(consulted & words_in(sql) for sql in expressions)


def placing_columns(people: People, table: Table) -> list[str]:
    """Returns the columns that say which report or group a row replaces, if that may hold other people's rows too.

    An erased row keeps them, or the report that it replaced would come back.
    """
    owner, ways = people.owner(table), people.ways_to_its_person(table)
    personal = {*people.record_ids(table), *(owner.columns[-1:] if owner else ()), *(w.columns[-1] for w in ways)}
    is_shared = table.merge_by and personal.isdisjoint(table.merge_by)
    placing = [*table.columns_behind(table.merge_by), *filter(None, [table.version])] if is_shared else []
    return [] if any(cell.name in table.identifying for cell in table.cells_behind(placing)) else placing


@dataclass(frozen=True)
class MarkedRows:
    task: Task
    erasures: Erasures
    table: Table
    file: FileFacts

    @cached_property
    def theirs(self) -> set[int]:
        """Returns the rows of people who have been erased."""
        found = (self._with_their_key - self._spared) | self._in_lines()
        for cells, hashes in self._by_cells("erase").items():
            found |= self._matching(cells, hashes)
        for cells, hashes in self._by_cells("erase_unowned").items():
            found |= self._matching(cells, hashes, self._names_nobody_else(cells))
        return found

    def mentions(self) -> dict[str, set[int]]:
        """Returns, by raw column, the other people's rows that name an erased person there."""
        found = defaultdict[str, set[int]](set)
        for cells, hashes in self._by_cells("clear").items():
            found[cells[-1]] |= self._matching(cells, hashes)
        for cell in self.table.cells_behind(self._owner.columns[-1:]) if self._owner else ():
            found[cell.raw_name] |= self._spared
        return {cell: rows for cell, rows in found.items() if rows}

    def places_kept(self) -> dict[str, set[int]]:
        """Returns, by raw column, the erased rows that keep their cell."""
        if not ((by := self.task.plan.load_mode.replaces_by(self.table)) and self.theirs):
            return {}
        placing, rows = placing_columns(self._people, self.table), set(self.theirs)
        if not placing:
            placing = [*self.table.columns_behind(by), *filter(None, [self.table.version])]
            rows &= self._versions_of_others_records(placing)
        for cells, hashes in self._by_cells("placeless").items() if rows else ():
            rows -= self._matching(cells, hashes)
        return {cell.raw_name: rows for cell in self.table.cells_behind(placing)}

    def _versions_of_others_records(self, placing: Sequence[str]) -> set[int]:
        """Returns the rows that replace a record which readers see, such as a visit first filed under somebody else."""
        table, cells = self.table, self.table.cells_behind(placing)
        current = self.task.before.current(self.task.plan.kept_name(table))
        is_personal = any(cell.name in table.identifying for cell in cells) or self._needs_other_tables
        if not current or is_personal or (self._owner and self._owner.columns[-1] in placing):
            return set()
        query = f"SELECT _row FROM {self._typed_rows} SEMI JOIN {current} USING ({names(table.merged_by)})"
        return {row for (row,) in self.task.connection.execute(query).fetchall()}

    @property
    def _needs_other_tables(self) -> bool:
        return reads_other_tables(self.table, [sql for column in self.table.columns for sql in column.expressions])

    @property
    def _people(self) -> People:
        return self.task.plan.source.people

    @property
    def _owner(self) -> Owner | None:
        return self._people.owner(self.table)

    @cached_property
    def _keys(self) -> dict[tuple[str, ...], set[str]]:
        """Returns, by this table's columns, the hashes of erased people's keys."""
        hashes = defaultdict(set)
        for mark in self.erasures.marks("person", self.task.scope):
            if columns := self._columns_with_the_key(mark):
                hashes[columns].update(mark.hashes)
        return hashes

    def _columns_with_the_key(self, mark: Mark) -> tuple[str, ...]:
        """The declaration may have changed since the mark was made, and its people must stay out all the same."""
        owner, meant = self._owner, self._people.lists_meant(mark.people, mark.key)
        if owner and owner.people in meant:
            own = dict(zip(owner.people.key, owner.columns, strict=True))
            return tuple(own[c] for c in mark.key) if set(mark.key) <= own.keys() else owner.columns[-len(mark.key) :]
        has_them = set(mark.key) <= {column.name for column in self.table.columns}
        return tuple(mark.key) if has_them and not meant else ()

    @cached_property
    def _with_their_key(self) -> set[int]:
        found = set[int]()
        for columns, hashes in self._keys.items():
            cells = cells_of(self.table, columns)
            if set(columns).isdisjoint(self.table.corrected_columns):
                found |= self._among(self._raw, cells, hashes, _as_a_key)
            if typed := self._typed(cells):
                found |= self._among(typed, cells, hashes, _as_a_key)
            if self.table.updates:  # A row of changes has a column for its record's id.
                found |= self._among(self._raw, [snake_case(self.table.updates.header)], hashes, _as_a_key)
        return found

    @cached_property
    def _spared(self) -> set[int]:
        """Returns the rows that came with an erased person's id, which a steward has corrected to another's."""
        hashes = self._by_cells("spare").get((), ())
        return self._matching((), hashes) & self._with_their_key

    def _in_lines(self) -> set[int]:
        distinctive, headers, found = self.erasures.hashes("in_a_line"), list(self.file["headers"]), set()
        query = f"SELECT _row, _line FROM {self._raw} WHERE _line IS NOT NULL"
        for row, line in self.task.connection.execute(query).fetchall():
            keys = {columns: key_in_line(line, headers, cells_of(self.table, columns)) for columns in self._keys}
            has_a_key = any(self.erasures.hashed(key_text(key)) in self._keys[by] for by, key in keys.items())
            if has_a_key or not distinctive.isdisjoint(map(self.erasures.hashed, words_of(line))):
                found.add(row)
        return found

    def _names_nobody_else(self, marked: Sequence[str]) -> str:
        """Returns a condition for the rows that lead to no person but through the marked cells."""
        ways = [cells_of(self.table, way.columns) for way in self._people.ways_to_its_person(self.table)]
        leading = [*([cells_of(self.table, self._owner.columns)] if self._owner else ())]
        leading += ways if tuple(marked) not in ways else []
        others = {cells[-1] for cells in leading if cells[-1] in self.file["headers"]} - set(marked)
        blank = " AND ".join(f"coalesce(trim({name(cell)}, {BLANKS}), '') = ''" for cell in sorted(others))
        return f"_row IN (SELECT _row FROM {self._raw} WHERE {blank})" if others else "true"

    def _by_cells(self, does: str) -> dict[tuple[str, ...], set[str]]:
        hashes = defaultdict(set)
        for mark in (mark for mark in self.erasures.marks(does, self.task.scope) if mark.table == self.table.name):
            hashes[tuple(mark.columns)].update(mark.hashes)
        return hashes

    def _matching(self, cells: Sequence[str], hashes: Collection[str], where: str = "true") -> set[int]:
        """Finds the marked rows by their cells as delivered or as read. Without cells, it compares the whole row."""
        found = self._among(self._raw, cells or whole_row(self.table, self.file["headers"]), hashes, _as_cells, where)
        if typed := self._typed(cells):
            found |= self._among(typed, cells, hashes, _as_cells, where)
        return found

    def _among(
        self,
        rows: str,
        cells: Sequence[str],
        hashes: Collection[str],
        texts_of: Callable[[Cells], Iterable[str]],
        where: str = "true",
    ) -> set[int]:
        """Each distinct text is hashed once."""
        present = [cell for cell in cells if rows != self._raw or cell in self._raw_columns]
        if not hashes or not present:
            return set()
        joined = " || chr(31) || ".join(f"replace(coalesce({name(c)}, ''), chr(31), ' ')" for c in present)
        texts = f"(SELECT _row, {joined if present[1:] else name(present[0])} AS _text FROM {rows} WHERE {where})"

        def is_marked(joined: str) -> bool:
            values = dict(zip(present, joined.split("\x1f", len(present) - 1), strict=True))
            return any(self.erasures.hashed(text) in hashes for text in texts_of(dict.fromkeys(cells) | values))

        db = self.task.connection
        distinct = db.sql(f"SELECT DISTINCT _text FROM {texts} WHERE _text <> ''").to_arrow_reader(50_000)
        if not (marked := [each for batch in distinct for each in batch[0].to_pylist() if is_marked(each)]):
            return set()
        return {row for (row,) in db.execute(f"SELECT _row FROM {texts} WHERE _text IN ?", [marked]).fetchall()}

    @cached_property
    def _raw(self) -> str:
        return raw_rows(self.task.target("raw"), self.file)

    @cached_property
    def _raw_columns(self) -> set[str]:
        return {column for column, *_ in self.task.connection.execute(f"DESCRIBE FROM {self._raw}").fetchall()}

    def _typed(self, cells: Sequence[str]) -> str | None:
        """Types and corrects those cells as the source does, so that 4711.0 is 4711.

        It returns None if nothing changes.
        """
        by_cell = {column.raw_name: column for column in reversed(self.table.columns)}
        columns = [by_cell[cell] for cell in cells if cell in by_cell]
        if len(columns) < len(cells) or all(map(self._is_plain, columns)) or self._needs_other_tables:
            return None
        values = (f"coalesce({name(c.name)}::VARCHAR, {raw_name(c.name)}) AS {name(c.raw_name)}" for c in columns)
        return f"(SELECT _row, {', '.join(values)} FROM {self._typed_rows})" if self.file["rows_read"] else None

    def _is_plain(self, column: Column) -> bool:
        is_worked_out = column.expressions or column.name in self.table.corrected_columns
        return isinstance(column, Text) and not column.values and not is_worked_out

    @cached_property
    def _typed_rows(self) -> str:
        task, table = self.task, self.table
        texts, as_before = text_rows(table, self._raw, self.file), task.around.spellings.get(table.name)
        try:
            spellings = find_spellings(task.connection, texts, table, task.settings, self.file, {}, as_before).columns
        except DeliveryError:  # Judging reports that. The raw table is stored all the same, so it must be blanked.
            spellings = {}
        corrections = (rule for rule in table.rules if isinstance(rule, Correct))
        own = [rule for rule in corrections if not reads_other_tables(table, rule.expressions)]
        return with_row_rules(typed_rows(table, texts, spellings, task.parameters), table, own, task.parameters)


def _as_a_key(cells: Cells) -> set[str]:
    return {key_text(list(each.values())) for each in (cells, _with_whole_numbers(cells))}


def _as_cells(cells: Cells) -> set[str]:
    return {text_of(cells), text_of(_with_whole_numbers(cells))}


def _with_whole_numbers(cells: Cells) -> Cells:
    return {cell: as_whole_number(folded(text)) for cell, text in cells.items()}
