"""Gathers all that one source holds of one person, and the marks by which it is known again."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from pipeline.engine.plan import Plan
from pipeline.engine.steps.erasing import owner_cells, owner_in, words_of
from pipeline.erasure.stored_rows import Row, StoredRows
from pipeline.errors import UsageError
from pipeline.messages import some
from pipeline.model.columns import Text
from pipeline.model.owners import lookup_columns, name_columns, owner_of, owners_of, raw_cells
from pipeline.model.rules import LookAlike, LookUp, References, Unique
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.store.decisions import Decision, Mark
from pipeline.store.erasures import folded, text_of


def is_distinctive(id: str) -> bool:
    """Wherever it stands, it can hardly be anything but that id. 2026-01 could be the start of a date."""
    digits = sum(map(str.isdigit, id))
    return digits >= 9 or (digits > 0 and len(id) >= 6 and any(map(str.isalpha, id)))


def names_in(row: Row) -> frozenset[str]:
    return frozenset(
        word for column in name_columns(row.table) for word in re.findall(r"\w+", folded(row.value(column)))
    )


def _record_of(row: Row) -> str:
    return "|".join(map(row.value, row.table.record_columns)) or row.text()


def _values_of(row: Row, columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(folded(row.value(column)) for column in columns)


class Person:
    def __init__(self, source: Source, scope: str, stored: StoredRows) -> None:
        """`source` is the scope's variant."""
        self.source, self.scope, self.stored = source, scope, stored
        self._tables = [source.table(step.subject.name) for step in Plan(source).of_kind("judge")]  # Parents first.
        self._owners = {table.name: owner_of(source, table) for table in source.tables}
        keyed = ((table, self._owners[table.name]) for table in self._tables)
        self._lists = [table for table, owner in keyed if owner and [owner.column] == [*table.record_columns]]
        """The tables whose records are people."""
        self._lookups, self._kind = lookup_columns(source), ""
        self.ids: set[str] = set()
        """Folded, as the owning columns have them."""
        self.other_ids: set[tuple[str, str]] = set()
        """A column and a value that is theirs alone, such as a passport number."""
        self._within_others: set[str] = set()
        """Their ids that are part of somebody else's, as a mother's may be of her child's."""
        self.rows: dict[Row, None] = {}
        self.cleared: dict[tuple[Row, str], None] = {}
        """The cells of other people's rows that name them."""
        self.notes: dict[str, None] = {}
        self._texts = defaultdict[tuple[str, str, tuple[str, ...]], set[str]](set)
        """By what a mark does, its table and its columns."""

    @property
    def names(self) -> set[frozenset[str]]:
        return {names for row in self.rows if (names := names_in(row))}

    @property
    def details(self) -> set[str]:
        """Their identifying values, as delivered."""
        columns = ((row, row.table.column(column)) for row in self.rows for column in row.table.identifying)
        return {text for row, column in columns if len(text := folded(row.cells.get(column.raw_name))) > 3}

    def is_only_theirs(self, name: str) -> bool:
        columns = ((table, column) for table in self._tables for column in name_columns(table))
        rows = (row for each in columns for row in self.stored.having(*each, [name], among_several=True))
        return not any(map(self._is_anothers, rows))

    @property
    def full_names(self) -> set[str]:
        return {" ".join(filter(None, map(row.value, name_columns(row.table)))) for row in self.rows} - {""}

    @property
    def distinctive_ids(self) -> set[str]:
        return set(filter(is_distinctive, (*self.ids, *(value for _, value in self.other_ids)))) - self._within_others

    def named_by(self, id: str, column: str = "", *, own_only: bool = False) -> list[Row]:
        """A person's own id comes before any other, since a visit may have the same number."""
        tables = [table for table in self._tables if self._leads_to_people(table)] or self._tables
        owning = [(t, owner.column) for t in tables if (owner := self._owners[t.name])]
        others = [(t, c.name) for t in tables for c in t.columns if self._is_an_id(t, c.name) and not own_only]
        for places in (owning, others):
            chosen = (place for place in places if column in ("", place[1]))
            if found := [(held, row) for t, held in chosen for row in self.stored.having(t, held, [folded(id)])]:
                if places is others and not column:
                    self._refuse_a_mere_number(id, *found[0])
                return [row for _, row in found]
        lines = (row for table in tables for row in self.stored.malformed(table) if is_distinctive(id))
        return [row for row in lines if folded(id) in words_of(row.cells["_line"] or "")]

    def known_upstream_as(self, ids: Collection[str]) -> list[Row]:
        columns = self.source.follows.ids if self.source.follows else ()
        found = (row for table in self._tables for column in columns for row in self.stored.having(table, column, ids))
        return [row for row in found if next(filter(None, map(folded, map(row.value, columns))), "") in ids]

    def start_from(self, rows: Sequence[Row], *, may_be_several: bool = False) -> None:
        """Refuses rows that are of several people, as far as anything tells them apart."""
        owned = [(above, id) for row in rows for above, id in self._owning(row)]
        kinds = {owner.kind: owner.column for row, _ in owned if (owner := self._owners[row.table.name])}
        if len(kinds) > 1:
            columns = list(kinds.values())
            raise UsageError(f"That id is two people's, as {' and '.join(columns)}; write it as {columns[0]}=ID.")
        ids = sorted({id for _, id in owned} or set(map(_record_of, rows)))
        names = {names_in(row) for row, _ in owned if name_columns(row.table) and not row.cells["_line"]}
        is_one = len(names) == 1 and all(names)
        if len(set(map(folded, ids))) == 1:  # Spellings of one id, unless the names have nothing in common.
            is_one = len(ids) == 1 or not all(names) or not names or bool(frozenset.intersection(*names))
        if ids and not is_one and not may_be_several:
            declare = 'Nothing says whose they are; declare the id of a person with deidentify="person".'
            advice = f"Give one's own id: {some(ids)}." if owned else declare
            raise UsageError(f"That id leads to {len(ids):,} people or records. {advice}")
        self._kind = next(iter(kinds), self._kind)
        self.ids |= {folded(id) for _, id in owned}
        self.rows |= dict.fromkeys(rows)

    def gather(self, verdicts: Sequence[Decision]) -> None:
        """`verdicts` are those in which a steward said that two records are one person."""
        if self.rows and (unclear := next((t for t in self._tables if len(owners_of(self.source, t)) > 1), None)):
            raise UsageError(
                f"The table {unclear.name} refers to several people, so it is not clear whose its rows are; "
                'declare one column with deidentify="person".'
            )
        before = None
        while before != self.ids:
            before = set(self.ids)
            pairs = ({folded(each.record_key), folded(each.other_key)} - {""} for each in verdicts)
            self.ids.update(*(pair for pair in pairs if pair & before))
            for table in self._lists:
                self._take_owned(table)
                self._take_copies(table)
        for table in self._tables:
            self._take_owned(table)
            self._take_referring(table)
            self._take_referring_by_several(table)
            self._take_by_own_ids(table)
        for table in self._lists:
            self._note_longer_ids(table)
        for table in self._tables:
            self._take_mentions(table)

    def marks(self) -> Iterator[Mark]:
        """With the texts themselves in place of their hashes."""
        people, texts = {*self.ids, *filter(None, map(self._spelling_of_id, self.rows))}, dict(self._texts)
        for row in (row for row in self.rows if not self._is_marked(row, people)):
            texts.setdefault(("erase", row.table.name, ()), set()).add(row.text())
        blank = Mark("person", [], scope=self.scope)
        yield replace(blank, hashes=sorted(people), table=self._kind)
        yield replace(blank, does="in_a_line", hashes=sorted(self.distinctive_ids))
        for (does, table, columns), own in texts.items():
            yield replace(blank, does=does, hashes=sorted(own - {""}), table=table, columns=list(columns))  # type: ignore[arg-type]

    def _leads_to_people(self, table: Table) -> bool:
        parents = (link.parent for link in self.source.links(table))
        return bool(self._owners[table.name] or table.identifying) or any(map(self._leads_to_people, parents))

    def _is_an_id(self, table: Table, column: str) -> bool:
        """One column of a key of several, such as a visit's number, is none by itself."""
        is_part = column in table.record_columns and len(table.record_columns) > 1 and not column.endswith("_id")
        return column in self._lookups and not is_part and not self._is_a_thing(table, column)

    def _refuse_a_mere_number(self, id: str, column: str, row: Row) -> None:
        """Where people are numbered too, it may have been meant as one of them, and mistyped."""
        if id.isdigit() and not is_distinctive(id) and any(own.isdigit() for _, own in self._owning(row)):
            raise UsageError(f"No person has the id {id}. To erase the one whose {column} it is, write {column}={id}.")

    def _is_a_thing(self, table: Table, column: str) -> bool:
        """Such as a facility, which may happen to have one patient."""
        if any(isinstance(r, References) and r.is_foreign and column in r.named_columns for r in table.rules):
            return True
        parents = (parent for own, parent, *_ in self._by_one_column(table) if own == column)
        return not all(map(self._leads_to_people, parents))

    def _by_one_column(self, table: Table) -> Iterator[tuple[str, Table, str, LookUp | None]]:
        """Each column that names a row of another table by itself, with that table and its column."""
        for link in (link for link in self.source.links(table) if not link.naming[1:]):
            yield link.naming[0], link.parent, link.parent.key[0], None
        for rule in (rule for rule in table.rules if isinstance(rule, LookUp)):
            yield rule.column, self.source.table(rule.to), rule.by, rule

    def _having(self, table: Table, columns: Sequence[str], values: Collection[tuple[str, ...]]) -> list[Row]:
        rows = self.stored.having(table, columns[-1], {each[-1] for each in values if all(each)})
        return [row for row in rows if all(own := _values_of(row, columns)) and own in values]

    def _owner_id(self, row: Row) -> str:
        return row.value(owner.column) if (owner := self._owners[row.table.name]) else ""

    def _is_anothers(self, row: Row) -> bool:
        owner, id = self._owners[row.table.name], folded(self._owner_id(row))
        return bool(owner and id and row not in self.rows and (owner.kind != self._kind or id not in self.ids))

    def _is_listed(self, id: str) -> bool:
        return not self._lists or any(self.stored.having(t, t.record_columns[0], [folded(id)]) for t in self._lists)

    def _owning(self, row: Row) -> Iterator[tuple[Row, str]]:
        """The row that names its person: itself, or one that it refers to."""
        if id := self._owner_id(row):
            yield row, id
        for link in () if id else self.source.links(row.table):
            values, key = _values_of(row, link.naming), link.parent.key
            # By one column, a row is also found by what it was before a correction.
            if key[1:]:
                parents = self._having(link.parent, key, [values])
            else:
                parents = self.stored.having(link.parent, key[0], list(filter(None, values)))
            for above in parents:
                yield from self._owning(above)

    def _theirs(self, table: Table) -> list[Row]:
        return [row for row in self.rows if row.table is table]

    def _take_owned(self, table: Table) -> None:
        if (owner := self._owners[table.name]) and owner.kind == self._kind:
            self.rows |= dict.fromkeys(self.stored.having(table, owner.column, self.ids))

    def _take_copies(self, table: Table) -> None:
        """A record with one of their ids and their name is theirs. With another name it stays, and keeps the id."""
        keys = [tuple(rule.columns) for rule in table.rules if isinstance(rule, Unique)]
        singles = [column for rule in table.rules if isinstance(rule, LookAlike) for column in rule.ids]
        keys += [(column,) for column in (*singles, *(self.source.follows.ids if self.source.follows else ()))]
        for key in dict.fromkeys(key for key in keys if not set(key) & set(table.record_columns)):
            rows = [row for row in self._theirs(table) if all(map(row.value, key))]
            for values in {tuple(folded(row.value(column)) for column in key) for row in rows}:
                same = self.stored.having(table, key[0], values[:1])
                same = [row for row in same if tuple(folded(row.value(column)) for column in key) == values]
                names = self.names
                self.ids |= {folded(self._owner_id(row)) for row in same if names_in(row) in names} - {""}
                if others := {self._owner_id(row) for row in same if self._is_anothers(row)}:
                    said = f"{len(others):,} more of {table.name} with the same {' and '.join(key)} and another name"
                    self.notes[f"Not erased: {said}. If that is the same person, erase them too."] = None
                    continue
                self.rows |= dict.fromkeys(same)
                if len(key) == 1 and key[0] in table.identifying:
                    self.other_ids.add((key[0], values[0]))
                if not any(table.column(column).sql for column in key):
                    cells = [table.column(column).raw_name for column in key]
                    self._texts["erase", table.name, tuple(cells)].add(text_of(dict(zip(cells, values, strict=True))))

    def _take_referring(self, table: Table) -> None:
        owner = self._owners[table.name]
        for column, parent, by, look_up in self._by_one_column(table):
            declared = table.column(column)
            is_delivered = any(declared.raw_name in raw.file["headers"] for raw in self.stored.raw_tables[table.name])
            if (owner and owner.column == column) or not (declared.sql or is_delivered):
                continue
            several = bool(look_up and look_up.among_several)
            values, cells = self._theirs_alone(parent, by, among_several=several), (declared.raw_name,)
            for row in self.stored.having(table, column, values):
                if not self._is_anothers(row):
                    self.rows[row] = None
                elif owner and not row.typed and not self._is_listed(self._owner_id(row)):  # Their id was mistyped.
                    self.rows[row], both = None, (*raw_cells(table, [owner.column]), declared.raw_name)
                    self._texts["erase", table.name, both].add(row.text(both))
                else:
                    self._clear(row, declared.raw_name)
            if values and not declared.sql:
                self._texts["erase_unowned", table.name, cells] |= values
            if values and owner and not look_up and not declared.sql:
                self._texts["clear", table.name, cells] |= values

    def _take_referring_by_several(self, table: Table) -> None:
        """Another person's row keeps those cells, none of which names anybody by itself."""
        for link in (link for link in self.source.links(table) if link.naming[1:]):
            key = link.parent.key
            values = {own for row in self._theirs(link.parent) if all(own := _values_of(row, key))}
            values -= {_values_of(row, key) for row in self._having(link.parent, key, values) if self._is_anothers(row)}
            rows = (row for row in self._having(table, link.naming, values) if not self._is_anothers(row))
            self.rows |= dict.fromkeys(rows)
            if values and not any(table.column(column).sql for column in link.naming):
                cells = tuple(table.column(column).raw_name for column in link.naming)
                texts = (text_of(dict(zip(cells, own, strict=True))) for own in values)
                self._texts["erase_unowned", table.name, cells].update(texts)

    def _take_by_own_ids(self, table: Table) -> None:
        """A deletion may give a record's id and nothing else."""
        owner, key = self._owners[table.name], table.record_columns
        unique = [column for rule in table.rules if isinstance(rule, Unique) for column in rule.columns]
        columns = {column for column in (*key, *unique) if column.endswith("_id") or [column] == [*key]}
        columns -= {c for rule in table.rules if isinstance(rule, References) for c in rule.named_columns}
        columns -= {owner and owner.column}
        for column in (column for column in sorted(columns) if not table.column(column).sql):
            if values := self._theirs_alone(table, column):
                self.rows |= dict.fromkeys(self.stored.having(table, column, values))
                self._texts["erase_unowned", table.name, (table.column(column).raw_name,)] |= values

    def _theirs_alone(self, table: Table, column: str, *, among_several: bool = False) -> set[str]:
        def of(rows: Iterable[Row]) -> set[str]:
            texts = (folded(row.value(column)) for row in rows)
            return {value for text in texts for value in (text.split() if among_several else [text])} - {""}

        values = of(self._theirs(table))
        return values - of(
            filter(self._is_anothers, self.stored.having(table, column, values, among_several=among_several))
        )

    def _note_longer_ids(self, table: Table) -> None:
        own = raw_cells(table, list(table.record_columns))
        others = [column.raw_name for column in table.file_columns if column.raw_name not in own or own[1:]]
        for id in self.distinctive_ids:
            rows = (row for row, column in self.stored.mentioning(table, [id], others) if column in own)
            if any(map(self._is_anothers, rows)):
                self._within_others.add(id)

    def _take_mentions(self, table: Table) -> None:
        owner, ids = self._owners[table.name], self.distinctive_ids
        own = raw_cells(table, [owner.column]) if owner else []
        for row in self.stored.malformed(table):
            line = row.cells["_line"] or ""
            is_owned = (
                owner and owner.kind == self._kind and owner_in(line, [*row.among.file["headers"]], own) in self.ids
            )
            if is_owned or ids & words_of(line):
                self.rows[row] = None
        if not ids:
            return
        # A code or an amount may equal an id by chance.
        plain = {c.raw_name for c in table.file_columns if c.safe is True or not isinstance(c, Text)}
        references = {
            table.column(column).raw_name
            for rule in table.rules
            if isinstance(rule, References | LookUp)
            for column in rule.named_columns
        }
        for row, column in self.stored.mentioning(table, ids, own if len(own) == 1 else ()):
            cell = folded(row.cells[column])
            if row in self.rows or (cell.isdigit() and column in plain):
                continue
            is_shifted = not row.typed and cell in self.ids and column not in references
            if is_shifted or (not self._is_anothers(row) and self._leads_to_people(table) and not row.typed):
                self.rows[row] = None
            else:
                self._clear(row, column)

    def _clear(self, row: Row, column: str) -> None:
        self.cleared[row, column] = None
        if column in raw_cells(row.table, list(row.table.record_columns)):
            said = f"Another record of {row.table.name} gets a new id, since that is made from a cell that is emptied."
            self.notes[said] = None
        self._texts["clear", row.table.name, (column,)].add(folded(row.cells.get(column)))

    def _spelling_of_id(self, row: Row) -> str:
        """Unless its cells were corrected, in which case they may spell somebody else's."""
        owner = self._owners[row.table.name]
        if not owner or owner.kind != self._kind or folded(self._owner_id(row)) not in self.ids:
            return ""
        cells, *others = owner_cells(row.table, owner)
        is_changed = (
            row.is_amended or row.typed.get(f"{owner.column}_original") or any(row.cells.get(c) for (c,) in others)
        )
        return "" if is_changed or not cells else row.text(cells)

    def _is_marked(self, row: Row, people: Collection[str]) -> bool:
        owner = self._owners[row.table.name]
        ways = [row.text(cells) for cells in owner_cells(row.table, owner)] if owner else [""]
        applying = ("erase",) if ways[0] else ("erase", "erase_unowned")
        others = (key for key in self._texts if key[0] in applying and key[1] == row.table.name)
        is_owned = owner and owner.kind == self._kind and any(way in people for way in ways)
        return bool(is_owned) or any(row.text(key[2]) in self._texts[key] for key in others)
