"""Load modes: what a batch means beside the batches before it. A new mode is one more class here."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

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


class Snapshot(LoadMode):
    def usual_rows(self, earlier: Sequence[int]) -> int | None:
        return earlier[-1]


class Append(LoadMode):
    cumulative = is_first_come = True

    def usual_rows(self, earlier: Sequence[int]) -> int | None:
        """Appended batches differ in size by nature, so it takes a few to know how much."""
        return round(median(earlier)) if len(earlier) >= 4 else None


class Merge(Append):
    merges, is_partial, is_first_come = True, True, False


class Periods(Merge):
    """A merge in which the record is a sender's whole report for a period."""

    replaces_periods = True


MERGE: Mode = "merge"
PERIODS: Mode = "periods"
MODES: dict[str, LoadMode] = {"snapshot": Snapshot(), "append": Append(), MERGE: Merge(), PERIODS: Periods()}
