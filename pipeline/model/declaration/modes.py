"""Load modes: what a batch means beside the batches before it. A new mode is one more class here."""

from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from pipeline.errors import DeclarationError, UsageError
from pipeline.model.columns.periods import REPORT
from pipeline.model.columns.types import Date
from pipeline.model.rules.declared import Rule
from pipeline.model.rules.implied import ALREADY_LOADED, ERASED, NOT_A_RECORD, with_implied
from pipeline.model.rules.merging import (
    CHILDREN_STAY,
    UNKNOWN_DELETED,
    UNKNOWN_RECORD,
    UPDATED_TWICE,
    Updates,
    future_version,
    merge_rules,
    not_merged,
    unplaced,
)

if TYPE_CHECKING:
    from pipeline.model.declaration.feeds import Form
    from pipeline.model.declaration.source import Source
    from pipeline.model.declaration.tables import Table

Mode = Literal["snapshot", "append", "merge", "periods"]
FEWEST_BATCHES = 3
SELDOM_NONE = 5
"""A sender with this many rows in a usual batch hardly ever has none by chance."""


class Loaded(Protocol):
    """A mode is given a batch or its edition, and reads only these fields."""

    mode: str
    as_of: str
    arrived: str


T = TypeVar("T")
L = TypeVar("L", bound=Loaded)


class LoadMode:
    """Answers for a batch that replaces everything before it. Each other mode overrides what differs."""

    cumulative = False
    """A batch is judged against those before it. So they run one at a time, and each stays read as it was."""
    merges = False
    """A row is a version of a record, or its deletion."""
    replaces_periods = False
    """A delivery replaces each sender's period for which it has rows."""

    # What a delivery must have, and how it is read.

    def to_deliver(self, changed: AbstractSet[str], tables: AbstractSet[str]) -> AbstractSet[str]:
        """Says which of the tables a delivery must have in order to bring those that have changed."""
        return tables

    def takes_single_files(self, tables: Sequence["Table"]) -> bool:
        """Says whether a changed file is a delivery without the unchanged files beside it."""
        return False

    def is_changed_by(self, rows: int) -> bool:
        """Says whether a table that comes anew with so many rows changes what readers see."""
        return True

    def refuse_repeating(self, what: str) -> None:
        """Raises if rows that come again and again would be published each time."""

    def marks_of_changes(self, table: "Table") -> tuple[Updates | None, str | None]:
        """Says how a file of updates and a deletion are known, where the mode carries those out."""
        return None, None

    # What a delivery replaces, and by which rules.

    def replaces_by(self, table: "Table") -> tuple[str, ...]:
        """Returns the columns by which delivered rows replace earlier ones.

        It is empty if no single row replaces another.
        """
        return ()

    def takes_changes_of(self, table: "Table") -> bool:
        """Says whether a delivery may hold only the records that have changed.

        Those of a report would replace all of it.
        """
        return self.replaces_by(table) not in ((), REPORT)

    def declared(self, source: "Source") -> "Source":
        """Returns the source as this mode judges it. It raises if the source cannot run in this mode."""
        return source

    def in_form(self, source: "Source", form: "Form") -> "Source":
        """Returns the source as this mode judges a delivery in that one of its forms."""
        return source

    def fitted(self, table: "Table") -> "Table":
        return table

    def rules(self, table: "Table", declared: Sequence[Rule]) -> list[Rule]:
        """Returns the declared rules of a fitted table, with those that its columns and the mode imply."""
        own = [not_merged(table.deleted), *declared] if table.deleted else declared
        return with_implied(own, table.columns, table.key)

    rare_exclusions: AbstractSet[str] = frozenset((NOT_A_RECORD, ALREADY_LOADED.id, ERASED.id))
    """A table with only these excluding rules has no asset for its excluded rows."""
    bookkeeping: Sequence[Literal["sought"]] = ()
    """In the tables of these roles, each judging step notes what it read of the earlier batches."""

    # What a batch is judged against.

    def judged_against(self, earlier: Sequence[T]) -> list[T]:
        """Returns the earlier batches that a batch is added to."""
        return []

    def place_among(self, published: Sequence[Loaded], arrived: str) -> int:
        """Says where a batch goes when it is first published."""
        return len(published)

    def dates_that_bear(self, batch: Loaded) -> list[str]:
        """Returns the batch's dates on which the rows of later batches depend."""
        return []

    def derived_as_of(self, batch: Loaded, earlier: Sequence[Loaded]) -> str:
        """Returns the as-of date of the derived tables and checks."""
        return batch.as_of

    def decided_since(self, first: str, now: str) -> str:
        """Says from when on a decision about a batch's rows applies to other deliveries, which may hold them again."""
        return first

    def may_bring_again(self, earlier: "LoadMode | None") -> bool:
        """Says whether a batch can hold the records of an earlier one in that mode."""
        return True

    # What a batch is compared with, to find what is unusual in it.

    def comparable(self, published: Sequence[T]) -> Sequence[T]:
        """Returns the published batches, oldest first, that say how a batch should look."""
        return published

    def counts_a_table(self, *, has_rows: bool) -> bool:
        """Says whether a batch's figures for a table say anything about the table."""
        return True

    def has_like_senders(self, own: AbstractSet[str], earlier: AbstractSet[str]) -> bool:
        """Says whether a batch from the `earlier` senders says how one from its `own` should look."""
        return True

    def surprising_columns(self, differing: Iterable[str], undeclared: AbstractSet[str]) -> list[str]:
        """Returns the columns that are in only one of two files, and are worth a warning."""
        return list(differing)

    def compares_by_period(self, table: "Table") -> bool:
        """A snapshot has every sender and period, so the one before it is a fair comparison."""
        return False

    rows_of_a_report = "sum(rows_in)::BIGINT"
    """This SQL counts a report's rows, over the batches that have it in the order of `_rank`."""

    def whole_reports(self, sizes: Sequence[int]) -> Sequence[int]:
        """Returns the sizes that count all of a report's rows."""
        return sizes

    def usual_rows(self, earlier: Sequence[int]) -> int | None:
        """Says how many rows to expect after batches of these sizes, if that can be told."""
        return earlier[-1]

    def usual_counts(self, earlier: Sequence[int]) -> list[float]:
        """A snapshot grows, so a sender's last count is as good a guide as its median."""
        return [earlier[-1], median(earlier)]

    def is_steady(self, counts: Sequence[int]) -> bool:
        """Says whether a sender that has had rows, with these counts in the earlier batches, is expected in each."""
        sending = [at for at, count in enumerate(counts) if count]
        return len(sending) >= 0.75 * (sending[-1] - sending[0] + 1)


class Snapshot(LoadMode):
    """A delivery replaces everything before it."""


class Cumulative(LoadMode):
    """A delivery is added to the batches before it."""

    cumulative = True
    rare_exclusions = frozenset()
    bookkeeping = ("sought",)

    def is_changed_by(self, rows: int) -> bool:
        return rows > 0

    def judged_against(self, earlier: Sequence[T]) -> list[T]:
        return list(earlier)

    def decided_since(self, first: str, now: str) -> str:
        """The batches that are already added up hold other records, however alike."""
        return now

    def compares_by_period(self, table: "Table") -> bool:
        return bool(table.period)

    def usual_rows(self, earlier: Sequence[int]) -> int | None:
        """Such batches differ in size by nature, so it takes a few to know how much."""
        return round(median(earlier)) if len(earlier) >= 4 else None

    def usual_counts(self, earlier: Sequence[int]) -> list[float]:
        return [median(earlier)]

    def is_steady(self, counts: Sequence[int]) -> bool:
        return super().is_steady(counts) if median(filter(None, counts)) >= SELDOM_NONE else all(counts)


class Append(Cumulative):
    """A delivery has only new records, and replaces nothing."""

    def takes_single_files(self, tables: Sequence["Table"]) -> bool:
        return sum(not table.optional for table in tables) == 1

    def refuse_repeating(self, what: str) -> None:
        raise UsageError(f"{what} comes whole each time, so mode append would repeat its rows; use another mode.")

    def may_bring_again(self, earlier: LoadMode | None) -> bool:
        return isinstance(earlier, Merge)


class Merge(Cumulative):
    """A delivery has new versions of some records, and may leave out any table."""

    merges = True
    name = "merge"
    rows_of_a_report = "arg_max(rows_in, _rank)"

    def to_deliver(self, changed: AbstractSet[str], tables: AbstractSet[str]) -> AbstractSet[str]:
        return changed or tables

    def takes_single_files(self, tables: Sequence["Table"]) -> bool:
        return True

    def marks_of_changes(self, table: "Table") -> tuple[Updates | None, str | None]:
        return table.updates, table.deleted

    def replaces_by(self, table: "Table") -> tuple[str, ...]:
        return tuple(table.merged_by)

    def declared(self, source: "Source") -> "Source":
        for table in (table for table in source.tables if not table.is_by_period):
            if not table.merged_by:
                raise DeclarationError(
                    f"Table '{table.name}' has no key, identity or merge_by, so mode {self.name} cannot tell which "
                    "record a row is a version of; declare one."
                )
            if column := next((column for column in table.merged_by if not table.column(column).publish), None):
                raise DeclarationError(f"Table '{table.name}' merges by '{column}', which must be published.")
        return source

    def in_form(self, source: "Source", form: "Form") -> "Source":
        return replace(source, tables=list(map(form.merged, source.tables)))

    def rules(self, table: "Table", declared: Sequence[Rule]) -> list[Rule]:
        rules = with_implied(declared, table.columns, table.key)
        needed = [table.column(name) for name in (*table.key, *filter(None, [table.version]))]
        rules += merge_rules(rules, table.key, needed)
        if table.version and isinstance(version := table.column(table.version), Date):
            rules += future_version(version)
        if table.deleted:
            rules += [UNKNOWN_DELETED, CHILDREN_STAY]
        if table.updates:
            rules += [UNKNOWN_RECORD, UPDATED_TWICE]
        return rules

    def place_among(self, published: Sequence[Loaded], arrived: str) -> int:
        """They stand in order of arrival, so that a backfill or a late acceptance gives what nightly runs would."""
        place = len(published)
        while place and MODES[published[place - 1].mode].merges and published[place - 1].arrived > arrived:
            place -= 1
        return place

    def dates_that_bear(self, batch: Loaded) -> list[str]:
        return [batch.as_of]

    def derived_as_of(self, batch: Loaded, earlier: Sequence[Loaded]) -> str:
        """A night that comes late does not turn back the date."""
        return max(each.as_of for each in (batch, *earlier))

    def comparable(self, published: Sequence[T]) -> Sequence[T]:
        """The first is the full load, in whichever mode it ran."""
        return published[1:]

    def counts_a_table(self, *, has_rows: bool) -> bool:
        return has_rows

    def surprising_columns(self, differing: Iterable[str], undeclared: AbstractSet[str]) -> list[str]:
        """A night of changes may bring or leave out any declared column."""
        return [column for column in differing if column in undeclared]

    def whole_reports(self, sizes: Sequence[int]) -> Sequence[int]:
        """A night brings only the rows that have changed."""
        return []

    def is_steady(self, counts: Sequence[int]) -> bool:
        return sum(map(bool, counts)) >= FEWEST_BATCHES and super().is_steady(counts)


class Periods(Merge):
    """Merges as if the record were a sender's whole report for a period."""

    replaces_periods = True
    name = "periods"

    def replaces_by(self, table: "Table") -> tuple[str, ...]:
        return REPORT if table.period else super().replaces_by(table)

    def declared(self, source: "Source") -> "Source":
        if not any(table.period for table in source.tables):
            raise DeclarationError(
                f"Mode periods needs a table that says which period a row reports on, and '{source.name}' has "
                "none; declare Table(sender=..., period=...)."
            )
        return super().declared(replace(source, tables=list(map(self.fitted, source.tables))))

    def fitted(self, table: "Table") -> "Table":
        if not table.period or table.is_by_period:
            return table
        rules = [*([not_merged(table.deleted)] if table.deleted else ()), *table.rules]
        rules.append(unplaced(table.period_start, table.column(table.period), f"a {table.period_type} period"))
        if table.sender:
            column = next((column for column in table.columns if column.name == table.sender), None)
            rules.append(unplaced(table.sender_sql, column, "a sender"))
        return replace(table, rules=rules, merge_by=REPORT, version=None, deleted=None, updates=None)

    def comparable(self, published: Sequence[T]) -> Sequence[T]:
        return published

    def has_like_senders(self, own: AbstractSet[str], earlier: AbstractSet[str]) -> bool:
        """One state's file says nothing of how another's should look."""
        return not own or 2 * len(own & earlier) > len(own | earlier)

    def whole_reports(self, sizes: Sequence[int]) -> Sequence[int]:
        return sizes


MODES: dict[str, LoadMode] = {"snapshot": Snapshot(), "append": Append(), "merge": Merge(), "periods": Periods()}


def first_come(batches: Iterable[L]) -> list[L]:
    """Returns the batches whose rows keep their unique values, so that a row released later must wait behind them."""
    return [batch for batch in batches if isinstance(MODES[batch.mode], Append)]
