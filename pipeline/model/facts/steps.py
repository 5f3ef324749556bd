"""What a step notes about its tables. These are stored in its manifest, so a key that is added must be optional."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NotRequired, cast

from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.

from pipeline.errors import HealthpipeError, Remedy
from pipeline.model.facts.files import FileFacts, Part, PartFacts, parts_of

Count = Literal["rows_in", "kept", "quarantined", "excluded", "corrected", "warned", "in_review"]
COUNTS: tuple[Count, ...] = ("rows_in", "kept", "quarantined", "excluded", "corrected", "warned", "in_review")
Merged = Literal["inserted", "updated", "unchanged", "stale", "deleted"]
MERGED: tuple[Merged, ...] = ("inserted", "updated", "unchanged", "stale", "deleted")
"""In mode merge, these add up to `kept`."""
PLACES: dict[str, Count] = {"kept": "kept", "quarantine": "quarantined", "excluded": "excluded"}
"""A row can end in a table of each of these roles, and is then in this count of the ledger."""


class MergeCounts(TypedDict, total=False):
    inserted: int
    updated: int
    unchanged: int
    stale: int
    deleted: int


class PartLine(Part, MergeCounts):
    rows_in: int
    kept: int
    quarantined: int
    excluded: int
    corrected: int
    warned: int
    in_review: int
    is_inner: NotRequired[bool]
    problem: NotRequired[str]
    """This says why readers have none of the part's rows."""
    remedy: NotRequired[Remedy]


class LedgerLine(MergeCounts):
    table: str
    of_some_senders: NotRequired[bool]
    """Only some senders were expected in this batch."""
    rows_in: int
    kept: int
    quarantined: int
    excluded: int
    corrected: int
    warned: int
    in_review: int
    open_reviews: int
    parts: list[PartLine]
    let_in: NotRequired[int]
    """This many rows of earlier batches waited for a parent which this batch brought."""
    let_in_from: NotRequired[dict[str, int]]
    turned_away: NotRequired[int]
    """This many rows have their parents, and go on waiting since another record has their unique value."""
    held_back: NotRequired[int]
    """This many records have their newest version among this batch's quarantined rows."""


def listed_parts(parts: Sequence[PartLine]) -> list[PartLine]:
    """Returns the parts as a ledger shows them: the inner parts of a file count with the file."""
    listed: dict[object, dict[str, Any]] = {}
    for part in parts:
        sheet = None if part.get("is_inner") else part["sheet"]
        line = listed.setdefault((part["file"], sheet), {})
        line |= {key: line.get(key, 0) + n if type(n) is int else n for key, n in part.items()} | {"sheet": sheet}
    return cast(list[PartLine], list(listed.values()))


class MessageCount(TypedDict):
    message: str
    action: str
    rows: int


class SampleRow(TypedDict):
    file: str
    row: int
    action: str
    other_batch: str | None
    other_row: int | None
    cells: dict[str, str]
    sheet: NotRequired[str | None]
    other_file: NotRequired[str | None]
    other_sheet: NotRequired[str | None]


class RuleFacts(TypedDict):
    rows: int
    removed: int
    held: int
    """`removed` counts the rows whose reason the rule is, and `held` those of them that are quarantined."""
    actions: dict[str, int]
    messages: list[MessageCount]
    samples: list[SampleRow]
    parts: list[str]
    """Each part of the rule that fired is listed by its `Rule.part`."""


class SpellingFacts(TypedDict):
    plain: bool
    compact: bool
    month_first: bool
    decimal_marks: str
    other_order: NotRequired[list[int]]
    part_marks: NotRequired[list[tuple[int, str]]]
    swapped: NotRequired[list[int]]
    maybe_swapped: NotRequired[list[int]]
    digits: NotRequired[str]
    words: NotRequired[list[tuple[str, str]]]
    first_year: NotRequired[int | None]
    day_counts: NotRequired[bool]
    marked: NotRequired[bool]
    iso: NotRequired[bool]
    errors: NotRequired[bool]
    garbled: NotRequired[bool]
    made_dates: NotRequired[list[int]]
    calendars: NotRequired[list[tuple[int, str]]]


class Measure(TypedDict):
    values: int
    log_quantiles: list[float]
    shown_as: NotRequired[str]
    """This is the label as it may be shown."""


class Profile(TypedDict):
    empty: dict[str, int]
    measures: dict[str, Measure]
    deletions: NotRequired[int]
    """This many kept rows are deletions, which have no values to compare."""


MOST_PARENTS_NOTED = 100


class Waiting(TypedDict):
    rows: int
    parents: list[int]
    """Each awaited id is stored as a short hash, so that tables can be counted together."""


class JudgeFacts(TypedDict):
    ledger: LedgerLine
    rules: dict[str, RuleFacts]
    already_loaded_by: str | None
    spellings: dict[str, SpellingFacts]
    tests: dict[str, list[str]]
    profile: Profile
    kept_rows: NotRequired[str]
    """This is a checksum of the kept rows' numbers."""
    notes: NotRequired[list[str]]
    senders: NotRequired[dict[str, tuple[int, int]]]
    """Each sender has its number of rows, and of flagged rows. Those that name no sender are under ""."""
    named_senders: NotRequired[list[str]]
    """These senders may be named in a masked place, since the settings list them or ten people have rows of theirs."""
    names_nobody: NotRequired[bool]
    """Nothing in the table names a person, so its rows count as people."""
    waiting: NotRequired[dict[str, Waiting]]
    """The rows that wait for a parent are counted by the parent's table."""
    could_not_replace: NotRequired[dict[str, int]]
    """Each rule with keep="last" counts the rows that lost to a published one, which it cannot take out."""


class DamageFacts(TypedDict):
    copies: dict[str, list[str]]
    """Each table is listed with the file of each of its parts."""
    shortfalls: list[str]


class Score(TypedDict):
    injected: int
    caught: int
    missed: int
    false_alarms: int


class RuleScore(Score):
    rule: str


class ScoreFacts(Score):
    rules: list[RuleScore]


class CheckFacts(TypedDict):
    failing: int
    """The check's query returned this many rows."""
    first_rows: list[dict[str, str]]
    """The values of these rows are masked."""


Facts = FileFacts | JudgeFacts | CheckFacts | DamageFacts | ScoreFacts | None


def with_problem(part: PartFacts, error: HealthpipeError) -> PartFacts:
    return part | {"problem": error.what, "remedy": error.remedy} if error.remedy else part | {"problem": error.what}


def lacking_by_part(file: FileFacts, declared: Collection[str]) -> list[set[str]]:
    """Returns, for each part, those of the declared raw columns that it does not have."""
    nowhere = set(declared) - file["headers"].keys()
    return [nowhere.union(part.get("lacks", ())) for part in parts_of(file)]


def parts_seen(file: FileFacts) -> list[PartFacts]:
    """Returns a table's parts, with the sheets that it did not read."""
    return [*parts_of(file), *file.get("other_sheets", ())]
