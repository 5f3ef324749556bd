"""What is learnt from a user's SQL. None of it quotes a value, so it may be kept outside the home."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

Edit = tuple[int, int, str]
"""The text between these two offsets is to be replaced by the third."""


@dataclass
class Lineage:
    inputs: list[tuple[str, str]] = field(default_factory=list)
    """Each is a `layer.table` and a column. What is merely counted, joined on or filtered by is left out."""
    is_copy: bool = True
    """Each of its values is a value of an input."""
    reads_today: bool = False
    is_aggregate: bool = False
    counts: bool = False
    """It is made from a count or a sum."""

    @classmethod
    def by_name(cls, column: str, tables: Mapping[str, Iterable[str]]) -> "Lineage":
        """Traces code that cannot be read: a column is made from its namesakes, or else from everything."""
        namesakes = [(table, column) for table, columns in tables.items() if column in columns]
        return cls(namesakes) if namesakes else cls.everything(tables)

    @classmethod
    def everything(cls, tables: Mapping[str, Iterable[str]]) -> "Lineage":
        return cls([(table, column) for table, columns in tables.items() for column in columns], is_copy=False)
