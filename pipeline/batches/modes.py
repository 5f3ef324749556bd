"""Load modes: what a batch means beside the batches before it. A new mode is one more class here."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Protocol

from pipeline.batches.changes import records_missing
from pipeline.batches.history import History
from pipeline.batches.holds import percent
from pipeline.model.facts import LedgerLine
from pipeline.model.settings import Settings
from pipeline.model.tables import Table
from pipeline.store.batches import Batch
from pipeline.store.files import now
from pipeline.store.holds import Hold
from pipeline.store.home import Home


@dataclass(frozen=True)
class Judged:
    """One table of a batch that is not yet published."""

    home: Home
    batch: Batch
    settings: Settings
    table: Table
    ledger: LedgerLine
    kept: Path


class LoadMode(Protocol):
    cumulative: bool
    """A batch is judged against those before it. So they run one at a time, and each stays read as it was."""

    is_partial: bool
    """A delivery may leave out any table."""
    is_first_come: bool
    """A published row keeps its unique values, so a row that is released later must wait behind it."""

    def losses(self, judged: Judged, history: History) -> list[Hold]:
        """Holds for rows that publishing would take from readers."""

    def usual_rows(self, earlier: Sequence[int]) -> int | None:
        """How many rows to expect after batches of these sizes, if that can be told."""

    def rows_recur_since(self, batch: Batch) -> str:
        """From which time of arrival a batch may hold a row of this one again."""

    def records_recur_since(self) -> str:
        """From which time of arrival a verdict on records, given now, applies to a batch."""


class Snapshot:
    cumulative = is_partial = is_first_come = False

    def losses(self, judged: Judged, history: History) -> list[Hold]:
        """A snapshot replaces the one before it, so a cut-off export would take most of a table away."""
        name, kept = judged.table.name, judged.ledger["kept"]
        for last in history.editions[-1:]:
            before = next((line["kept"] for line in last.ledger if line["table"] == name), 0)
            if last.is_whole and before - kept > judged.settings.hold_if_shrunk_by * before:
                fewer = f"{percent(before - kept, before)} fewer than the {before:,} of batch {last.batch}"
                return [Hold("shrunk", name, f"The snapshot of {name} keeps {kept:,} rows, {fewer}.")]
        return []

    def usual_rows(self, earlier: Sequence[int]) -> int | None:
        return earlier[-1]

    def rows_recur_since(self, batch: Batch) -> str:
        return batch.arrived

    def records_recur_since(self) -> str:
        return ""


class Append:
    cumulative = is_first_come = True
    is_partial = False

    def losses(self, judged: Judged, history: History) -> list[Hold]:
        """A file that is overwritten with the next day's rows looks just like a corrected delivery."""
        batch, name, old = judged.batch, judged.table.name, history.overwritten
        if not old or old.files.get(name) == batch.files.get(name):
            return []
        before = next((line["kept"] for line in old.ledger if line["table"] == name), 0)
        lost = records_missing(
            judged.home, judged.settings, self.naming(judged.table), old.file_of(judged.home, name, "kept"), judged.kept
        )
        if lost <= judged.settings.hold_if_shrunk_by * before:
            return []
        sentence = (
            f"Batch {batch.name} was delivered again, without {lost:,} of its {before:,} published rows of {name}. "
            "If this is a new batch, give the delivery a name of its own, with --batch or by renaming it. "
            "If it replaces those rows, accept it."
        )
        return [Hold("dropped", name, sentence)]

    def naming(self, table: Table) -> Sequence[str]:
        return table.record_columns

    def usual_rows(self, earlier: Sequence[int]) -> int | None:
        """Appended batches differ in size by nature, so it takes a few to know how much."""
        return round(median(earlier)) if len(earlier) >= 4 else None

    def rows_recur_since(self, batch: Batch) -> str:
        """The batches that are already there hold other records, however alike."""
        return now()

    def records_recur_since(self) -> str:
        return now()


class Merge(Append):
    is_partial, is_first_come = True, False

    def naming(self, table: Table) -> Sequence[str]:
        return table.merged_by


MODES: dict[str, LoadMode] = {"snapshot": Snapshot(), "append": Append(), "merge": Merge()}
