import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from pipeline.errors import DeclarationError
from pipeline.hashing import digest
from pipeline.model.arguments import check_arguments
from pipeline.sqltext import words_in

Action = Literal["quarantine", "exclude", "correct", "warn", "review"]
REMOVING: tuple[Action, ...] = ("quarantine", "exclude")
_NEXT_STEPS: dict[Action, str] = {
    "quarantine": "Ask the sender for the right value. Then correct the row in the quarantine, or have it sent again",
    "exclude": "Nothing, unless the row is a real record; then have the sender correct it",
    "correct": "Compare a few with the sender's records",
    "warn": "The rows are kept; ask the sender to check them",
    "review": "Settle each case under Reviews",
}


@dataclass(frozen=True)
class Rule:
    """Rules of one table that share an id are parts of one rule, and have one asset check."""

    id: str
    _: KW_ONLY
    says: str = ""
    """This says what is wrong with a row that the rule fires on."""
    cause: str = ""
    """This says why that usually happens."""
    fix: str = ""
    """This says what to do about it."""
    asks: str = ""
    """This says what a right value is like, for the template's guide."""
    urgent: bool = False
    """Somebody may come to harm, so its findings lead the report and the workbook, and raise an alert."""
    stage: str | None = None
    action: Action = field(default="warn", init=False)

    def __post_init__(self) -> None:
        check_arguments(self, f"Rule {self.id}")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", self.id):
            raise DeclarationError(f"Rule id '{self.id}' must be letters, digits, hyphens and underscores.")
        if self.action not in ("quarantine", "exclude", "correct", "warn", "review"):
            raise DeclarationError(f"Rule {self.id} has the unknown action '{self.action}'.")

    @property
    def sentence(self) -> str:
        return self.says

    @property
    def next_step(self) -> str:
        return self.fix or _NEXT_STEPS[self.action]

    @property
    def opens_reviews(self) -> bool:
        return self.action == "review"

    @property
    def expressions(self) -> list[str]:
        return []

    @property
    def named_columns(self) -> list[str]:
        return []

    @property
    def part(self) -> str:
        """Tells this part of a rule from the others with its id, however they are worded or ordered."""
        return digest(type(self).__name__, self.expressions, self.named_columns)[:8]

    def reads(self) -> set[str]:
        """Returns the words among which are the columns that the rule looks at."""
        return set(self.named_columns).union(*map(words_in, self.expressions))


@dataclass(frozen=True)
class RowRule(Rule):
    when: str
    """The rule fires where this DuckDB condition holds. `raw.x` is x as delivered, and `$x` is a parameter."""
    _: KW_ONLY
    column: str | None = None
    """Findings point at this column."""
    value: str | None = None
    """Findings record the value of this SQL, in place of that column's text."""

    @property
    def sentence(self) -> str:
        return self.says or f"The row matches: {self.when}"

    @property
    def expressions(self) -> list[str]:
        return [self.when, *([self.value] if self.value else [])]

    @property
    def named_columns(self) -> list[str]:
        return [self.column] if self.column else []


@dataclass(frozen=True)
class Quarantine(RowRule):
    """Keeps the row from readers, in the quarantine table, with the reason."""

    action: Action = field(default="quarantine", init=False)


@dataclass(frozen=True)
class Exclude(RowRule):
    """Excludes a row that is not data, such as a struck-out line."""

    action: Action = field(default="exclude", init=False)


@dataclass(frozen=True)
class Warn(RowRule):
    """Keeps the row, with a finding."""


@dataclass(frozen=True)
class Review(RowRule):
    """Keeps the row, and opens a review for a person to settle."""

    action: Action = field(default="review", init=False)


@dataclass(frozen=True, kw_only=True)
class Correct(RowRule):
    """Keeps the row with new values, which later rules see, and with the originals beside them."""

    set: Mapping[str, str]
    action: Action = field(default="correct", init=False)

    @property
    def expressions(self) -> list[str]:
        return [*super().expressions, *self.set.values()]

    @property
    def named_columns(self) -> list[str]:
        return [*super().named_columns, *self.set]


@dataclass(frozen=True)
class References(Rule):
    """Fires when the value of a column, or of several, is not a key of another table."""

    column: str | Sequence[str]
    to: str
    """The parent is a table of this source, or another source's as `source.layer.table`."""
    _: KW_ONLY
    among: Literal["kept", "delivered"] = "kept"
    """With `delivered`, a quarantined parent does not take its children along: they get a warning."""
    allow_blank: bool = False
    action: Action = "quarantine"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.named_columns or len(set(self.named_columns)) < len(self.named_columns):
            raise DeclarationError(f"Rule {self.id} needs a column, or a list of different columns.")
        if self.is_foreign and self.among == "delivered":
            raise DeclarationError(f"Rule {self.id} sees only what {self.to} has published, so it takes no among=.")

    @property
    def is_foreign(self) -> bool:
        return self.to.count(".") == 2

    @property
    def label(self) -> str:
        """Names the rule's columns, as the subject of a sentence."""
        return " with ".join(self.named_columns)

    @property
    def sentence(self) -> str:
        blank = "" if self.allow_blank else "blank or "
        among = f"in {self.to}" if self.is_foreign else f"among the {self.among} {self.to}"
        return self.says or f"{self.label} is {blank}not {among}"

    @property
    def next_step(self) -> str:
        if self.is_foreign:
            return self.fix or f"Ask the sender for the right value, or have it added to {self.to}"
        return self.fix or f"If the row of {self.to} is quarantined, mend it. Otherwise ask the sender for it"

    @property
    def named_columns(self) -> list[str]:
        return [self.column] if isinstance(self.column, str) else list(self.column)


@dataclass(frozen=True)
class LookUp(Rule):
    """Finds the kept row of another table that a column names, and warns where there is not just one."""

    column: str
    to: str
    _: KW_ONLY
    by: str
    """This column of the other table has the value."""
    among_several: bool = False
    """That column has several values, with spaces between."""
    take: Sequence[str] = ()
    """These columns get their text from that row's of the same name, before any rule applies."""
    where: str = "true"
    """The rule applies to the rows that meet this condition on `raw.` text."""

    @property
    def expressions(self) -> list[str]:
        return [self.where]

    @property
    def named_columns(self) -> list[str]:
        return [self.column]


@dataclass(frozen=True)
class Unique(Rule):
    """Fires on copies. Runs after the row-level rules; a blank equals nothing."""

    columns: Sequence[str]
    _: KW_ONLY
    keep: Literal["first", "last", "none"] = "first"
    prefer: str | None = None
    """This ORDER BY list picks the copy to keep, before `keep` breaks ties."""
    among: Literal["kept", "delivered"] = "kept"
    """With `delivered`, a quarantined row counts as a copy too."""
    ignore_case: bool = False
    action: Action = "quarantine"
    review: bool = False
    """The rule also opens a task for each group of copies, in which a person can choose the one to keep."""

    @property
    def sentence(self) -> str:
        return self.says or f"Another row has the same {' and '.join(self.columns)}"

    @property
    def next_step(self) -> str:
        return self.fix or "Nothing, if the rows are true copies. Otherwise ask the sender which is right"

    @property
    def opens_reviews(self) -> bool:
        return self.review

    @property
    def expressions(self) -> list[str]:
        return [self.prefer] if self.prefer else []

    @property
    def named_columns(self) -> list[str]:
        return list(self.columns)


@dataclass(frozen=True)
class SamePerson(Rule):
    """Opens a review for kept rows that agree on some columns, ignoring case and blanks."""

    on: Sequence[str]
    _: KW_ONLY
    compare: Sequence[str] = ()
    """The review also reports these columns as agreeing or differing."""
    action: Action = field(default="review", init=False)

    @property
    def sentence(self) -> str:
        return self.says or f"Another record has the same {' and '.join(self.on)}"

    @property
    def named_columns(self) -> list[str]:
        return [*self.on, *self.compare]


@dataclass(frozen=True)
class LookAlike(Rule):
    """Opens a review for kept rows that are probably one person, despite typing mistakes and gaps."""

    first_name: str
    last_name: str
    birth_date: str
    _: KW_ONLY
    ids: Sequence[str] = ()
    address: Sequence[str] = ()
    """The parts of the address are listed with the most specific first."""
    action: Action = field(default="review", init=False)

    @property
    def sentence(self) -> str:
        return self.says or "Another record is probably the same person"

    @property
    def named_columns(self) -> list[str]:
        return [self.first_name, self.last_name, self.birth_date, *self.ids, *self.address]


@dataclass(frozen=True)
class OfWholeTable(Rule):
    """Looks at a table as a whole, and leaves no finding on any row."""

    holds = False


@dataclass(frozen=True)
class TableTest(OfWholeTable):
    run: Callable[[Any, str], list[str]]
    """It takes a DuckDB connection and the kept rows as SQL, and returns a sentence per failure."""
    _: KW_ONLY
    holds: bool = False
    version: str = ""
    """Changes whenever `run` could answer differently."""


@dataclass(frozen=True)
class Check(OfWholeTable):
    """Fails if its query returns a row. That reads `layer.table` names, as readers would see them after this batch."""

    sql: str
    _: KW_ONLY
    holds: bool = False
    """A failure holds the batch if this is set, and else only warns."""

    @property
    def sentence(self) -> str:
        return self.says or f"The check {self.id} fails"


@dataclass(frozen=True)
class PanderaCheck(Check):
    """Fails if the table, as readers would see it after this batch, breaks a team's own pandera schema."""

    sql: str = field(default="", init=False)
    schema: Any
    """This is a `DataFrameModel`, a `DataFrameSchema`, a check on the whole frame, or checks by column."""
