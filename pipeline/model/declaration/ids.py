"""Which columns hold ids, and which of those hold the same ids.

An id space is a key together with the columns that refer to it. Equal values in two spaces have nothing to do with
each other: patient 1 is not ward 1.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.model.columns.types import Code, Column, Integer, Text
from pipeline.model.declaration.links import paired
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import LookUp, References

if TYPE_CHECKING:
    from pipeline.model.declaration.source import Source

NAMES_OF_ANY_KEY = ("id", "key", "code", "no", "number", "uuid", "row_id", "resource_id")
"""Two tables that have a column of such a name need not mean the same by it."""


def is_id(table: Table, column: Column) -> bool:
    """Says whether the column's values name something, so that they are masked in reports and get pseudonyms."""
    if not column.publish or column.deidentify:
        return column.publish and column.deidentify in ("person", "pseudonym")
    if not isinstance(column, Text | Integer) or column.safe is True or getattr(column, "values", None):
        return False
    key = table.record_columns
    is_key = column.name in key and (isinstance(column, Code) or len(key) == 1)
    is_named_so = bool(re.search("(^|_)id$", column.name)) and column.name not in table.identifying
    refers = any(column.name in rule.named_columns for rule in table.rules if isinstance(rule, References))
    return is_key or is_named_so or refers


@dataclass(frozen=True, eq=False)
class Referral:
    """Describes columns of one table that name a row of another."""

    columns: tuple[str, ...]
    source: "Source"
    parent: Table
    parent_columns: tuple[str, ...]
    among_several: bool = False
    """The parent's column has several values, with spaces between."""


class IdSpaces:
    """Columns are in one space if a rule joins them, or if they have the same name and no rule says otherwise.

    `ward_id` also counts as the name of the key `id` of a table `wards`, and `previous_ward_id` as `ward_id`.
    """

    def __init__(self, source: "Source") -> None:
        self._source, self._joined_to = source, dict[str, str]()
        declared = {table.name: list(self._declared_pairs(table)) for table in source.tables}
        self._referring = {(table, column) for table, pairs in declared.items() for column, _, _ in pairs}
        targets_by_name = defaultdict(list)
        for table, pairs in declared.items():
            for column, parent, parent_column in pairs:
                target = self._node(parent, parent_column)
                self._join(self._node(table, column), target)
                targets_by_name[column].append(target)
        self._join_by_names(targets_by_name)
        self._join_declared_people()

    def of(self, table: Table, column: str) -> str:
        return self._root(self._node(table.name, column))

    def named(self, column: str) -> str:
        """Returns the space of a column of which only the name is known."""
        return self._root(f"{self._source.name}.{column}")

    def referrals(self, table: Table) -> list[Referral]:
        """Returns the referrals that rules declare, and then any other column in the space of a table's key."""
        found = list(self._declared_referrals(table))
        taken = {column for referral in found for column in referral.columns}
        taken.update(table.record_columns if len(table.record_columns) == 1 else ())
        keyed = (other for other in self._source.tables if len(other.record_columns) == 1)
        by_space: dict[str, Table] = {}
        for parent in keyed:
            by_space.setdefault(self.of(parent, parent.record_columns[0]), parent)
        for column in (column.name for column in table.columns if column.name not in taken):
            if target := by_space.get(self.of(table, column)):
                found.append(Referral((column,), self._source, target, tuple(target.record_columns)))
        return found

    def _declared_referrals(self, table: Table) -> Iterator[Referral]:
        for rule in table.rules:
            if isinstance(rule, LookUp):
                yield Referral(
                    (rule.column,), self._source, self._source.table(rule.to), (rule.by,), rule.among_several
                )
            elif isinstance(rule, References) and isinstance(parent := self._source.referred_to(rule), Table):
                source = self._source.others[rule.to.partition(".")[0]] if rule.is_foreign else self._source
                yield Referral(tuple(paired(rule, parent))[: len(parent.key)], source, parent, tuple(parent.key))

    def _declared_pairs(self, table: Table) -> Iterator[tuple[str, str | None, str]]:
        """Yields each referring column, with the table and column that it refers to; or with another source's space."""
        for rule in table.rules:
            if isinstance(rule, LookUp) and not rule.among_several:
                yield rule.column, rule.to, rule.by
            if not isinstance(rule, References) or not (parent := self._source.referred_to(rule)):
                continue
            for column, parent_column in paired(rule, parent).items():
                if not rule.is_foreign:
                    yield column, parent.name, parent_column
                    continue
                other = self._source.others[rule.to.partition(".")[0]].people.spaces
                space = other.of(parent, parent_column) if isinstance(parent, Table) else other.named(parent_column)
                yield column, None, space

    def _join_by_names(self, targets_by_name: dict[str, list[str]]) -> None:
        """A column without a rule follows the columns of its name that have one, if those agree."""
        source = self._source
        keys = {table.record_columns[0] for table in source.tables if len(table.record_columns) == 1}
        for column, targets in targets_by_name.items():
            is_another_key = any(
                list(table.record_columns) == [column] and (table.name, column) not in self._referring
                for table in source.tables
            )
            if len(set(map(self._root, targets))) == 1 and not is_another_key:
                self._join(f"{source.name}.{column}", targets[0])
        for table in (table for table in source.tables if list(table.record_columns) == ["id"]):
            singular = "person" if table.name == "people" else re.sub("ies$", "y", table.name).removesuffix("s")
            if (column := f"{singular}_id") not in keys and column not in targets_by_name:
                self._join(f"{source.name}.{column}", self._node(table.name, "id"))
                keys.add(column)
        telling = sorted((key for key in keys if key.endswith("_id") and key not in NAMES_OF_ANY_KEY), key=len)
        for column in {c.name for table in source.tables for c in table.columns} - keys - targets_by_name.keys():
            if endings := [key for key in telling if column.endswith(f"_{key}")]:
                self._join(f"{source.name}.{column}", f"{source.name}.{endings[-1]}")

    def _join_declared_people(self) -> None:
        """Columns that are declared `person` name the same people, unless two are keys of lists of their own."""
        declared = [(t, c.name) for t in self._source.tables for c in t.columns if c.deidentify == "person"]
        lists = {self.of(t, c) for t, c in declared if [c] == [*t.record_columns] or (t.name, c) in self._referring}
        if declared and len(lists) <= 1:
            target = next(iter(lists), self.of(*declared[0]))
            for table, column in declared:
                self._join(self._node(table.name, column), target)

    def _node(self, table: str | None, column: str) -> str:
        if table is None:
            return column
        stands_alone = column in NAMES_OF_ANY_KEY or (table, column) in self._referring
        return f"{self._source.name}.{table}.{column}" if stands_alone else f"{self._source.name}.{column}"

    def _join(self, node: str, target: str) -> None:
        """A space is called after its key, and after another source's key rather than this one's."""
        node, target = self._root(node), self._root(target)
        if not node.startswith(f"{self._source.name}."):
            node, target = target, node
        if node != target:
            self._joined_to[node] = target

    def _root(self, node: str) -> str:
        while node in self._joined_to:
            node = self._joined_to[node]
        return node
