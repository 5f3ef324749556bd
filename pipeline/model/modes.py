"""Load modes: what a batch means beside the batches before it. A new mode is one more class here."""

from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING, Literal

from pipeline.errors import UsageError

if TYPE_CHECKING:
    from pipeline.model.tables import Table

Mode = Literal["snapshot", "append", "merge", "periods"]


class LoadMode:
    cumulative = False
    """A batch is judged against those before it. So they run one at a time, and each stays read as it was."""
    merges = False
    """A row is a version of a record, or its deletion."""
    is_partial = False
    """A delivery may leave out any table."""
    is_first_come = False
    """A published row keeps its unique values, so a row that is released later must wait behind it."""
    replaces_periods = False
    """A delivery replaces each sender's period for which it has rows."""

    def usual_rows(self, earlier: Sequence[int]) -> int | None:
        """How many rows to expect after batches of these sizes, if that can be told."""
        raise NotImplementedError

    def takes_changes_of(self, table: "Table") -> bool:
        """Whether a delivery may hold only the table's records that have changed, and the deletions."""
        return False

    def compared_tables(self, tables: Sequence["Table"]) -> Sequence["Table"]:
        """The tables that could keep what their origin has lost, and that a fetch therefore compares with it."""
        return ()

    def refuse_repeating(self, what: str) -> None:
        """Raises if rows that come again and again would be published each time."""


class Snapshot(LoadMode):
    def usual_rows(self, earlier: Sequence[int]) -> int | None:
        return earlier[-1]


class Cumulative(LoadMode):
    cumulative = True

    def usual_rows(self, earlier: Sequence[int]) -> int | None:
        """Appended batches differ in size by nature, so it takes a few to know how much."""
        return round(median(earlier)) if len(earlier) >= 4 else None


class Append(Cumulative):
    is_first_come = True

    def refuse_repeating(self, what: str) -> None:
        raise UsageError(f"{what} comes whole each time, so mode append would repeat its rows; use another mode.")


class Merge(Cumulative):
    merges, is_partial = True, True

    def takes_changes_of(self, table: "Table") -> bool:
        return True

    def compared_tables(self, tables: Sequence["Table"]) -> Sequence["Table"]:
        return tables


class Periods(Merge):
    """A merge in which the record is a sender's whole report for a period."""

    replaces_periods = True

    def takes_changes_of(self, table: "Table") -> bool:
        """The changed rows of a report would replace all of it."""
        return not table.period


MERGE: Mode = "merge"
PERIODS: Mode = "periods"
MODES: dict[str, LoadMode] = {"snapshot": Snapshot(), "append": Append(), MERGE: Merge(), PERIODS: Periods()}
