"""The rules that a table has without declaring them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pipeline.model.columns.types import Code, Column, Date, Text
from pipeline.model.facts.files import Oddity
from pipeline.model.rules.declared import Action, Correct, Exclude, Quarantine, References, RowRule, Rule, Unique, Warn
from pipeline.sqltext import name

MOST_VALUES_LISTED = 8


@dataclass(frozen=True)
class Malformed(Rule):
    action: Action = field(default="quarantine", init=False)


@dataclass(frozen=True)
class AlreadyLoaded(Rule):
    action: Action = field(default="exclude", init=False)


@dataclass(frozen=True)
class UnreadablePart(Rule):
    action: Action = field(default="quarantine", init=False)


@dataclass(frozen=True, kw_only=True)
class Odd(Rule):
    """Fires on the rows that the reader saw to be no records."""

    action: Action
    oddity: Oddity


@dataclass(frozen=True, kw_only=True)
class Occasional(RowRule):
    """This rule is tried only on a column whose spelling has the trait, which spares the other columns a scan."""

    action: Action
    trait: Literal["errors", "garbled", "day_counts", "swapped", "maybe_swapped"]


@dataclass(frozen=True)
class ParentRemoved(Rule):
    reference: References

    @property
    def named_columns(self) -> list[str]:
        return self.reference.named_columns


@dataclass(frozen=True, kw_only=True)
class Decided(Rule):
    """Records what a person did to a row. It finds no fault, so it has no check."""

    action: Action
    column: str | None = None
    cause: str = "A person's decision"
    fix: str = "Nothing, unless the decision was a mistake; it can be reversed"

    @property
    def named_columns(self) -> list[str]:
        return [self.column] if self.column else []


ERASED = Decided("erased", action="exclude", says="The row was of a person who has been erased", fix="Nothing")
WITHHELD = Decided("withheld", action="quarantine", says="A person chose not to keep this copy")
REPLACED = Decided("replaced_by_upload", action="quarantine", says="This row was replaced by a mended one")
MALFORMED = Malformed(
    "malformed_row",
    says="The line cannot be split into the header's columns",
    cause="The writer was interrupted, a quote was never closed, or a value holds an unquoted separator",
    fix="Ask for the file again, or mend the line, which the quarantine table holds whole in _line",
)
ALREADY_LOADED = AlreadyLoaded(
    "already_loaded",
    says="The same file is already loaded",
    cause="The file was delivered twice",
    fix="Nothing: its rows were read from the first copy",
)
UNREADABLE_PART = UnreadablePart(
    "unreadable_part",
    says="The row's file or sheet cannot be read without guessing",
    cause="One sender's file is damaged, lacks a column, or was saved in another locale",
    fix="Put right what the message about that part names",
)
NOT_A_RECORD = "not_a_record"
_ODD: list[tuple[Oddity, Action, str]] = [
    ("header", "exclude", "The row repeats the header or the title"),
    ("total", "exclude", "The row is a total of the rows above it"),
    ("footer", "exclude", "The row is a footer below the table"),
    ("subheader", "exclude", "The row belongs to the header: it holds tags, dashes, units or further labels"),
    ("no_figures", "exclude", "The row has nothing in the columns that become rows"),
    ("likely_total", "quarantine", "The row may be a total of the rows above it"),
    ("struck", "quarantine", "The row has a cell that is struck through"),
    ("hidden", "warn", "The row is hidden in its sheet, and is kept"),
    ("published", "exclude", "The row came back in a feedback workbook, and is published already"),
    ("possible_total", "warn", "The row is named like a total, but is not the sum of the rows above it, and is kept"),
]
ODD_ROWS = [
    Odd(
        NOT_A_RECORD,
        oddity=oddity,
        action=action,
        says=says,
        cause="The table was laid out for printing, or several files were joined",
        fix="Nothing, unless the row is a record after all",
    )
    for oddity, action, says in _ODD
]
UNKNOWN_SENDER = Rule(
    "unknown_sender",
    says="The sender is not among those that are listed",
    cause="A mistyped name, or a new facility",
    fix="Correct the name, or have the sender added to the list",
)
INVALID = "invalid_value"
MISSING = "missing_value"
AMENDED = "amended"


def amended(column: str) -> Decided:
    return Decided(AMENDED, action="correct", column=column, says=f"A person corrected {column}")


def with_implied(declared: Sequence[Rule], columns: Sequence[Column], key: Sequence[str]) -> list[Rule]:
    """Returns the declared and implied rules, in the order in which they apply."""
    # A value is judged unreadable or missing only after the corrections that might supply it.
    start = next((i for i, rule in enumerate(declared) if not isinstance(rule, Exclude)), len(declared))
    corrected_at = {c: i + 1 for i, r in enumerate(declared) if isinstance(r, Correct) for c in r.set}
    rules: list[Rule] = [ERASED, ALREADY_LOADED, *ODD_ROWS, WITHHELD, REPLACED, UNREADABLE_PART, MALFORMED]
    for position in range(len(declared) + 1):
        for column in columns:
            if corrected_at.get(column.name, start) == position:
                rules.extend(_column_rules(column, corrected=column.name in corrected_at))
        for rule in declared[position : position + 1]:
            rules.append(rule)
            if isinstance(rule, References) and rule.among == "delivered":
                rules.append(_parent_removed(rule))
    if key and not any(_guards_key(rule, key) for rule in declared):
        rules.append(duplicate_key(key))
    return rules + [amended(column.name) for column in columns if column.sql is None]


def duplicate_key(key: Sequence[str]) -> Unique:
    return Unique("duplicate_key", key, cause="The record was sent or entered twice")


def _guards_key(rule: Rule, key: Sequence[str]) -> bool:
    return isinstance(rule, Unique) and rule.action != "warn" and set(rule.columns) <= set(key)


def _column_rules(column: Column, *, corrected: bool) -> Iterator[Rule]:
    empty = f"{name(column.name)} IS NULL"
    label = column.header or column.name
    always_readable = isinstance(column, Text) and not (isinstance(column, Code) or column.values or column.parse)
    reported = not (always_readable or column.sql or column.if_invalid == "ignore")
    unreadable = f"raw.{column.name} IS NOT NULL"
    if corrected:
        unreadable += f" AND {name(column.name + '_original')} IS NULL"
    removes = column.required or column.if_invalid == "quarantine"
    if checked := always_readable and not (column.sql or column.if_invalid == "ignore"):
        yield Occasional(
            INVALID,
            f"{empty} AND {unreadable}",
            action="quarantine" if removes else "warn",
            trait="errors",
            column=column.name,
            says=f"{label} is not a value",
            cause="A formula that failed, or a file saved again by a spreadsheet",
        )
    if isinstance(column, Text) and not (column.expressions or column.values or column.if_invalid == "ignore"):
        yield Occasional(
            "garbled_text",
            f"hp_is_garbled({name(column.name)})",
            action="warn",
            trait="garbled",
            column=column.name,
            says=f"{label} has garbled letters, and is kept",
            cause="The sender's program opened a file in the wrong encoding, and saved it again",
        )
    if reported:
        expected = column.expected
        if isinstance(column, Text) and column.values:
            allowed = list(dict.fromkeys(column.spellings.values()))
            expected = f"one of {', '.join(allowed)}" if len(allowed) <= MOST_VALUES_LISTED else Text.expected
        yield (Quarantine if removes else Warn)(
            INVALID,
            f"{empty} AND {unreadable}",
            column=column.name,
            says=f"{label} is not {expected}",
            cause="A typing mistake, a changed export format, or a file saved again by a spreadsheet",
        )
    if column.required:
        yield Quarantine(
            MISSING,
            f"{empty} AND NOT ({unreadable})" if reported or checked else empty,
            column=column.name,
            says=f"{label} is empty",
            cause="The field was skipped, or the export dropped it",
        )
    if isinstance(column, Date) and not column.expressions:
        yield from _date_rules(column, label)


def _date_rules(column: Column, label: str) -> Iterator[Rule]:
    def rule(trait: Literal["day_counts", "swapped", "maybe_swapped"], when: str, says: str, fix: str) -> Rule:
        return Occasional(
            "converted_date",
            f"{name(column.name)} IS NOT NULL AND {when}(raw.{column.name})",
            action="quarantine" if trait == "maybe_swapped" and column.if_invalid == "quarantine" else "warn",
            trait=trait,
            column=column.name,
            says=f"{label} {says}",
            cause="A spreadsheet changed how the date is written",
            fix=fix,
        )

    compare = "Compare a few with the sender's records"
    yield rule("day_counts", "hp_is_day_count", "is a count of days, and was read as a spreadsheet's", compare)
    yield rule("swapped", "hp_is_swappable", "had day and month swapped, and they were swapped back", compare)
    yield rule(
        "maybe_swapped",
        "hp_is_swappable",
        "may have day and month swapped by a spreadsheet",
        f"{compare}. The setting swapped_dates then says which it is",
    )


def not_kept_id(parent: str) -> str:
    return f"{parent}_not_kept"


def _parent_removed(reference: References) -> ParentRemoved:
    return ParentRemoved(
        not_kept_id(reference.to),
        reference,
        says=f"{reference.label} names a row of {reference.to} that was delivered but not kept",
        cause=f"A rule on {reference.to} removed that row",
        fix=f"Mend that row of {reference.to}; these rows are kept and need no change",
    )
