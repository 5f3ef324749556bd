"""What a step notes about its tables. These are stored in its manifest, so a key that is added must be optional."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.

Count = Literal["rows_in", "kept", "quarantined", "excluded", "corrected", "warned", "in_review"]
COUNTS: tuple[Count, ...] = ("rows_in", "kept", "quarantined", "excluded", "corrected", "warned", "in_review")
PLACES: dict[str, Count] = {"kept": "kept", "quarantine": "quarantined", "excluded": "excluded"}
"""The ledger's count for each role of table in which a row can end."""


class FileRef(TypedDict):
    name: str
    sha256: str


class FileFacts(TypedDict):
    file: str | None
    rows_read: int
    header_row: int
    headers: dict[str, str]
    """By raw column, as the file spells them."""
    encoding: NotRequired[str | None]
    separator: NotRequired[str | None]
    sheet: NotRequired[str]
    fields: NotRequired[int]
    row_bytes: NotRequired[int]
    padded_columns: NotRequired[list[str]]
    decomposed_columns: NotRequired[list[str]]
    unknown_columns: NotRequired[list[str]]
    labels: NotRequired[list[str]]
    """The unknown columns whose headers cannot be a row of data, and so may be shown."""
    absent_columns: NotRequired[list[str]]
    whole_numbers: NotRequired[list[str]]
    fed: NotRequired[bool]
    """The source made the rows itself, and there was no file of this shape."""
    notes: NotRequired[list[str]]


class LedgerLine(TypedDict):
    table: str
    rows_in: int
    kept: int
    quarantined: int
    excluded: int
    corrected: int
    warned: int
    in_review: int
    open_reviews: int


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


class RuleFacts(TypedDict):
    rows: int
    removed: int
    """The rows whose reason it is."""
    actions: dict[str, int]
    messages: list[MessageCount]
    samples: list[SampleRow]
    parts: NotRequired[list[str]]
    """The `Rule.part` of each part that fired."""
    masked: NotRequired[bool]
    """Absent where 0.1 wrote the samples, whose cells may then name a person."""


class SpellingFacts(TypedDict):
    plain: bool
    compact: bool
    month_first: bool
    decimal_marks: str


class Measure(TypedDict):
    values: int
    log_quantiles: list[float]
    shown_as: NotRequired[str]
    """Its label, masked."""


class Profile(TypedDict):
    empty: dict[str, int]
    measures: dict[str, Measure]


class JudgeFacts(TypedDict):
    ledger: LedgerLine
    rules: dict[str, RuleFacts]
    already_loaded_by: str | None
    spellings: dict[str, SpellingFacts]
    tests: dict[str, list[str]]
    profile: Profile
    kept_rows: NotRequired[str]
    """A checksum of the kept rows' numbers."""


class DamageFacts(TypedDict):
    copies: dict[str, str]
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


Facts = FileFacts | JudgeFacts | DamageFacts | ScoreFacts | None
