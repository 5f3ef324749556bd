import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date
from typing import ClassVar, Literal, get_args

from pipeline.errors import DeclarationError
from pipeline.model.arguments import check_arguments
from pipeline.model.names import snake_case
from pipeline.sqltext import literal, name

Calendar = Literal["gregorian", "thai", "ethiopian", "nepali"]
BELIEVABLE_YEARS = (1900, 2059)
"""It ends before the present years of the Nepali calendar."""
Treatment = Literal["person", "pseudonym", "shift", "year", "age", "count", "keep", "omit"]


@dataclass(frozen=True)
class Column:
    """Declares one column of a table. Each subclass is a type of value."""

    name: str
    _: KW_ONLY
    header: str | None = None
    """The file heads the column with this, if not with its name."""
    aliases: Sequence[str] = ()
    required: bool = False
    """Every kept row has a value."""
    optional: bool | Literal["unreported"] = False
    """The file may lack the column altogether, which the run notes unless told not to."""
    identifying: bool = False
    """An identifying column is masked wherever rows are shown outside the tables."""
    missing: Sequence[str] = ()
    """These spellings mean "no value", as an empty cell does."""
    if_invalid: Literal["quarantine", "warn", "ignore"] = "quarantine"
    """`ignore` is for a column whose unreadable values a declared rule deals with."""
    sql: str | None = None
    """Computes the column from those before it, in place of reading it."""
    in_raw: bool = False
    """Adds a computed column to the raw layer too. Its SQL may then read only `raw.` text."""
    parse: str | None = None
    """This SQL over `raw.` text reads the column in place of the usual parsing."""
    publish: bool = True
    """A column that only rules and computed columns read need not be published."""
    about: str = ""
    safe: bool | str = False
    """It names nobody, whatever it is made from; or a regular expression for the values that do not."""
    identifying_where: Mapping[str, Sequence[str]] | str = field(default_factory=dict, hash=False)
    """It is identifying where another column has one of these values, or where SQL over the cells' text holds."""
    deidentify: Treatment | None = None
    """This says what a de-identified export does with the column, where the default is wrong."""

    raw_as: str | None = field(default=None, compare=False)
    """The table sets this where another column's header differs from this one's only in punctuation."""

    sql_type: ClassVar[str]
    """The values are stored as this DuckDB type."""
    expected: ClassVar[str]
    """These words complete "<column> is not ...", in findings and in the template."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or self.name != snake_case(self.name):
            raise DeclarationError(
                f"Column '{self.name}' needs a snake_case name; write the file's spelling as header=."
            )
        if self.if_invalid not in ("quarantine", "warn", "ignore"):
            raise DeclarationError(f"Column '{self.name}': if_invalid is quarantine, warn or ignore.")
        if isinstance(self.aliases, str) or isinstance(self.missing, str):
            raise DeclarationError(f"Column '{self.name}': aliases and missing are lists.")
        self._check_privacy()
        check_arguments(self, f"Column '{self.name}'")

    def _check_privacy(self) -> None:
        if self.deidentify not in (None, *get_args(Treatment)):
            raise DeclarationError(f"Column '{self.name}': deidentify is one of {', '.join(get_args(Treatment))}.")
        for treatments, types in (("shift", "year"), ("DATE", "TIMESTAMP")), (("age", "count"), ("BIGINT", "DOUBLE")):
            if self.deidentify in treatments and self.sql_type not in types:
                raise DeclarationError(f"Column '{self.name}' is of the wrong type for deidentify='{self.deidentify}'.")
        if self.identifying and self.safe is True:
            raise DeclarationError(f"Column '{self.name}' cannot be both identifying and safe.")
        if isinstance(where := self.identifying_where, Mapping) and any(isinstance(v, str) for v in where.values()):
            raise DeclarationError(f"Column '{self.name}': identifying_where maps a column to a list of its values.")
        try:
            re.compile(f"(?:{self.safe})")
        except re.error as error:
            raise DeclarationError(f"Column '{self.name}': safe is no regular expression ({error.msg}).") from None

    @property
    def identifying_sql(self) -> str:
        if isinstance(where := self.identifying_where, str):
            return where
        return " OR ".join(f"{name(column)} IN {literal(list(values))}" for column, values in where.items())

    @property
    def expressions(self) -> list[str]:
        return [sql for sql in (self.sql, self.parse) if sql]

    @property
    def heading(self) -> str:
        """Returns what the template calls the column."""
        return self.header or (self.aliases[0] if self.aliases else self.name)

    @property
    def raw_name(self) -> str:
        """Returns the column's name in the raw layer, which is the same whichever spelling or alias a file uses."""
        return self.raw_as or self.plain_header

    @property
    def plain_header(self) -> str:
        return snake_case(self.header or self.name) or self.name


@dataclass(frozen=True, kw_only=True)
class Text(Column):
    values: Sequence[str] | Mapping[str, str] | None = None
    """Only these values are allowed, or a map leads from spellings to them. Letter case is ignored."""
    upper: bool = False

    sql_type = "VARCHAR"
    expected = "one of the allowed values"

    @property
    def spellings(self) -> dict[str, str]:
        given = self.values if isinstance(self.values, Mapping) else {v: v for v in self.values or ()}
        return {spelling.lower(): value for spelling, value in ({v: v for v in given.values()} | {**given}).items()}


@dataclass(frozen=True, kw_only=True)
class Code(Text):
    """Holds an id, code or postcode as text, digit for digit."""

    expected = "a whole code: a spreadsheet wrote it in scientific notation, and digits were lost"


@dataclass(frozen=True, kw_only=True)
class Quantity(Column):
    comparator: str | None = None
    """Reads `>14.0` as 14.0, and adds a column of this name for the sign."""
    unit: str | None = None
    """Reads `12 kg` as 12, if this is kg."""
    decimal_mark: Literal[".", ","] | None = None
    """A column names its decimal mark where that differs from the rest of the file's."""

    def sign_column(self) -> Text:
        return Text(
            str(self.comparator),
            sql=f'CASE WHEN "{self.name}" IS NOT NULL THEN hp_sign(raw."{self.name}") END',
            values=["<", "<=", ">", ">="],
            publish=self.publish,
            about=f"Where {self.name} is a bound and not the result itself: on which side the result lies.",
        )


@dataclass(frozen=True, kw_only=True)
class Integer(Quantity):
    sql_type = "BIGINT"
    expected = "a whole number"


@dataclass(frozen=True, kw_only=True)
class Number(Quantity):
    sql_type = "DOUBLE"
    expected = "a number"


@dataclass(frozen=True, kw_only=True)
class Boolean(Column):
    sql_type = "BOOLEAN"
    expected = "yes or no"


@dataclass(frozen=True, kw_only=True)
class Date(Column):
    century: int | None = None
    """This is added to a two-digit year, which is invalid otherwise."""

    years: Sequence[int] = BELIEVABLE_YEARS
    """Only dates from the first year to the last are believed.

    1 January 1900 is a placeholder, unless earlier years are.
    """
    months: bool = False
    """Reads a month, such as `2024-03` or `Mar 2024`, as its first day."""
    calendar: Calendar | None = None
    """A column names its calendar where that differs from the setting."""

    sql_type = "DATE"
    expected = "a believable date"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.years) != 2 or not 1000 <= self.years[0] <= self.years[1] <= 9999:
            raise DeclarationError(f"Column '{self.name}': years is the first and the last, such as (1850, 2100).")
        if self.century and not self.years[0] - 99 <= self.century <= self.years[1]:
            raise DeclarationError(
                f"Column '{self.name}': century={self.century} gives no year from {self.years[0]} to {self.years[1]}; "
                "write it as 2000, or widen years=."
            )

    @property
    def span(self) -> tuple[date, date]:
        return date(self.years[0], 1, 2 if self.years[0] == 1900 else 1), date(self.years[1], 12, 31)


@dataclass(frozen=True, kw_only=True)
class Timestamp(Date):
    """Holds a date and time, which is stored in UTC. One without an offset is taken to be UTC."""

    day: bool = True
    """Adds the column `<name>_day`, with the day as it was written."""

    sql_type = "TIMESTAMP"
    expected = "a believable date and time"

    def day_column(self) -> Date:
        return Date(
            f"{self.name}_day",
            sql=f'hp_written_day("{self.name}", raw."{self.name}")',
            publish=self.publish,
            about=f"The day of {self.name} as it was written, which in UTC may be another.",
        )
