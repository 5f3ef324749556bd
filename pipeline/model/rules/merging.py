"""What mode `merge` adds to a table's declaration, and the rules that it implies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.model.columns.types import Column
from pipeline.model.rules.declared import REMOVING, Exclude, Quarantine, References, Rule, Unique, Warn
from pipeline.model.rules.implied import MISSING, NOT_A_RECORD, duplicate_key
from pipeline.sqltext import name


@dataclass(frozen=True)
class Updates:
    """A file with this header updates records that are there, and inserts none.

    A row's record is the one that its id is, or that an earlier update gave it to, or else the one that it agrees with
    in the first of `found_by` that finds just one.
    """

    header: str
    found_by: Sequence[Sequence[str]]


@dataclass(frozen=True)
class ParentDeleted(Rule):
    reference: References

    @property
    def named_columns(self) -> list[str]:
        return self.reference.named_columns


GONE = "healthpipe_gone"
"""A fetch adds this column to a table that it has compared, and fills it in the deletion of a record."""
FUTURE_VERSION = "future_version"
_DELETION = "deletion"
UNKNOWN_DELETED = Rule(
    _DELETION,
    says="The deleted record was never delivered; the deletion is kept, so that it stays out if it comes late",
    cause="The record is still on its way, or was made and deleted between two exports",
    fix="Nothing, unless there are many: then ask whether a delivery was lost",
)


@dataclass(frozen=True)
class ChildrenStay(Rule):
    pass


CHILDREN_STAY = ChildrenStay(
    _DELETION,
    says="The record is deleted, and the rows of other tables that refer to it stay",
    cause="The sender deletes a record without its children",
    fix="Ask the sender to delete those rows too, if they should go",
)
UNKNOWN_RECORD = Quarantine(
    "unknown_record",
    "false",
    says="The file updates records, and this row's id and values find no single one",
    cause="The person was never uploaded, or both the unique fields and the name or birth date were changed",
    fix="Change one of those at a time. To insert people, upload them in a file without the ID column",
)
UPDATED_TWICE = Quarantine(
    UNKNOWN_RECORD.id, "false", says="Another row of the file updates the same record", cause="A row was copied"
)


def not_merged(deleted: str) -> Rule:
    return Exclude(
        NOT_A_RECORD,
        deleted,
        says="The row is a deletion, which only mode merge carries out",
        cause="A night of changes was run as a full load",
        fix="Run it in mode merge",
    )


def merge_rules(rules: Sequence[Rule], key: Sequence[str], needed: Sequence[Column]) -> Iterator[Rule]:
    """`needed` are the columns without which a row has no place among the versions."""
    for column in (column for column in needed if not column.required):
        says = f"{column.header or column.name} is empty, and mode merge needs it to place the row"
        yield Quarantine(MISSING, f"{name(column.name)} IS NULL", column=column.name, says=says, cause="It was skipped")
    if key and not any(isinstance(r, Unique) and r.action in REMOVING and set(r.columns) == set(key) for r in rules):
        yield duplicate_key(key)
    for rule in (rule for rule in rules if isinstance(rule, References) and not rule.is_foreign):
        yield ParentDeleted(
            f"{rule.to}_deleted",
            rule,
            says=f"{rule.label} names a row of {rule.to} that is deleted",
            cause="The row was sent after its parent's deletion",
            fix="Ask the sender to delete it too, if it should go",
        )


def future_version(column: Column) -> list[Rule]:
    """A version from the future would outrank every correction. The next day may be only another time zone's."""
    day, label = f"{name(column.name)}::DATE", column.header or column.name
    is_given = f"raw.{column.name} IS NOT NULL"
    return [
        Quarantine(
            FUTURE_VERSION,
            f"{is_given} AND {day} > $as_of + 1",
            column=column.name,
            says=f"{label} is after the as-of date, and would make every later correction stale",
            cause="The year was mistyped, the sender's clock is wrong, or the batch has too early an as-of date",
        ),
        Warn(
            FUTURE_VERSION,
            f"{is_given} AND {day} = $as_of + 1",
            column=column.name,
            says=f"{label} is on the day after the as-of date, and the row is kept",
            cause="The export ran past midnight, or its times are of another zone",
        ),
    ]


def unplaced(sql: str, column: Column | None, what: str) -> Rule:
    """Quarantines a row that names no period or no sender in mode periods, unless its column's own rules do."""
    when, says = f"{sql} IS NULL", f"{(column.header or column.name) if column else 'The row'} does not name {what}"
    if column and column.required:
        when += f" AND {name(column.name)} IS NOT NULL"
    elif column and column.if_invalid == "quarantine" and not column.sql:
        when += f" AND ({name(column.name)} IS NOT NULL OR raw.{column.name} IS NULL)"
    return Quarantine(MISSING, when, column=column.name if column else None, says=says, cause="It was mistyped")
