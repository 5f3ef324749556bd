"""Decides, for a whole column at once, how its dates and numbers are written. Each part has its own way."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeGuard, cast

from duckdb import DuckDBPyConnection

from pipeline.engine.database import one_row
from pipeline.engine.judging.values.languages import in_ascii, in_english
from pipeline.engine.judging.values.proofs import (
    Evidence,
    date_orders,
    decimal_marks,
    made_dates,
    marks_by_part,
    swapped_dates,
)
from pipeline.errors import DeliveryError
from pipeline.model.columns.types import Column, Date, Integer, Quantity, Text
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, parts_of
from pipeline.model.facts.places import PART_OF_ROW, Parts
from pipeline.model.facts.steps import SpellingFacts
from pipeline.model.settings.resolving import Settings
from pipeline.sqltext import literal, raw_name

# Wider than letters and digits, whose classes take longer to compile than the query takes to run.
_MAY_NAME_A_MONTH = r"regexp_matches(t, '[^\x00-@]{3}.*[\d\x{80}-\x{ffff}]{2}')"
ROWS_WORTH_A_QUERY = 20_000


@dataclass(frozen=True)
class Spelling:
    plain: bool = False
    """A cast reads every value rightly."""
    compact: bool = False
    """Every value is only digits: a date as YYYYMMDD, or a whole number."""
    month_first: bool = False
    decimal_marks: str = "."
    other_order: tuple[int, ...] = ()
    part_marks: tuple[tuple[int, str], ...] = ()
    """These parts differ from the column in the order of their dates, or in their decimal mark."""
    swapped: tuple[int, ...] = ()
    maybe_swapped: tuple[int, ...] = ()
    """In these parts, ISO dates have day and month swapped, or may have."""
    digits: str = ""
    """These characters are used in place of ASCII ones."""
    words: tuple[tuple[str, str], ...] = ()
    first_year: int | None = None
    day_counts: bool = False
    marked: bool = False
    """Some value has the column's sign or unit."""
    errors: bool = False
    garbled: bool = False
    made_dates: tuple[int, ...] = ()
    """In these parts, a spreadsheet has made dates of some text."""
    calendars: tuple[tuple[int, str], ...] = ()
    """These parts have another calendar than the Gregorian."""
    iso: bool = False
    """A program wrote it, to a standard that allows nothing but ISO 8601."""

    def as_facts(self) -> SpellingFacts:
        usual = ("plain", "compact", "month_first", "decimal_marks")
        return cast(SpellingFacts, {name: value for name, value in asdict(self).items() if value or name in usual})

    @classmethod
    def of(cls, facts: SpellingFacts) -> "Spelling":
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        return cls(**{name: frozen(value) for name, value in facts.items()})

    def tidied(self, column: Column, text: str) -> str:
        """Returns SQL for the text in ASCII digits and English, without the column's sign and unit."""
        if self.digits:
            text = (
                f"translate({text}, {literal(self.digits)}, {literal(''.join(map(str, map(in_ascii, self.digits))))})"
            )
        if self.words:
            text = f"trim(hp_in_english({text}, {literal(dict(self.words))}), ' ,.-')"
        if isinstance(column, Date) and column.months:
            text = f"list_transform([{text}], lambda _month: hp_first_of_month(_month))[1]"
        if self.marked and isinstance(column, Quantity):
            text = f"hp_without_sign({text})" if column.comparator else text
            text = f"hp_without_unit({text}, {literal(column.unit)})" if column.unit else text
        return text

    @property
    def month_first_sql(self) -> str:
        other = f" <> ({PART_OF_ROW} IN {literal(self.other_order)})" if self.other_order else ""
        return f"({literal(self.month_first)}{other})"

    def marks_sql(self, part: str = PART_OF_ROW) -> str:
        usual = literal(self.decimal_marks)
        return f"coalesce({literal(dict(self.part_marks))}[{part}], {usual})" if self.part_marks else usual


@dataclass
class Spellings:
    columns: dict[str, Spelling] = field(default_factory=dict)
    doubts: dict[int, DeliveryError] = field(default_factory=dict)
    """Each part that cannot be read without guessing has its error here."""
    notes: list[str] = field(default_factory=list)


def find_spellings(
    db: DuckDBPyConnection,
    rows: str,
    table: Table,
    settings: Settings,
    file: FileFacts,
    amended: Mapping[str, Collection[int]],
    as_before: Mapping[str, SpellingFacts] | None = None,
) -> Spellings:
    """Finds how each column is written. `rows` has its trimmed text, and `file` is what the reader noted.

    A column in `as_before` is read as it was then, whatever the settings say now.
    """
    found, parts = Spellings(), Parts(parts_of(file)).numbered()
    settings = settings.model_copy(update={"decimal_mark": "."}) if "form" in file else settings
    part = PART_OF_ROW if len(parts) > 1 else "0"
    # What a person typed in later proves nothing about the file.
    typed_in = {column: literal([0, *own]) for column, own in amended.items()}
    marks_in_file = cache(partial(marks_by_part, db, table, f"(SELECT *, {part} AS _part FROM {rows})", typed_in))

    def evidence_of(column: Column) -> Evidence:
        return Evidence(db, table, column, settings, parts, found.doubts, found.notes, marks_in_file)

    columns = [column for column in table.file_columns if not column.parse]
    known = {c.name: _known(c, file, is_amended=c.name in amended) for c in columns if isinstance(c, Date | Quantity)}
    dated = () if "form" in file or "database_numbers" in file else file.get("dated_columns", ())
    unsure = [
        c
        for c in columns
        if not known.get(c.name, True) or (_is_checked_text(c) and c.raw_name in dated and not c.values)
    ]
    surveys = _survey(db, rows, part, unsure, amended, file)
    for column in columns:
        survey, spelling = surveys.get(column.name), known.get(column.name)
        if _is_checked_text(column):
            made = made_dates(survey.loaded(evidence_of(column))) if survey else ()
            errors, garbled = column.raw_name in file.get("error_columns", ()), file.get("garbled_columns", ())
            spelling = Spelling(errors=errors or bool(made), garbled=column.raw_name in garbled, made_dates=made)
            spelling = spelling if spelling != Spelling() else None
        elif survey:
            before = Spelling.of(as_before[column.name]) if as_before and column.name in as_before else None
            spelling = (_of_dates if isinstance(column, Date) else _of_numbers)(evidence_of(column), survey, before)
        if spelling:
            found.columns[column.name] = spelling
    readable = [number for number, part in parts.items() if "problem" not in part and number not in found.doubts]
    if found.doubts and not readable:
        raise next(iter(found.doubts.values()))
    return found


def _is_checked_text(column: Column) -> TypeGuard[Text]:
    return isinstance(column, Text) and column.if_invalid != "ignore"


def _known(column: Column, file: FileFacts, *, is_amended: bool) -> Spelling | None:
    """Returns what the reader's notes settle, without a look at the rows."""
    if is_amended:
        return None
    if column.raw_name not in file["headers"]:
        return Spelling(plain=True)
    if column.raw_name in file.get("database_numbers", ()) and isinstance(column, Quantity):
        return Spelling(plain=True)
    if column.raw_name in file.get("whole_numbers", ()):
        return Spelling(plain=True, compact=True)
    return Spelling(plain=True, iso=True) if "form" in file and isinstance(column, Date) else None


@dataclass(frozen=True)
class _Survey:
    """Says what holds for all of one column's texts. A column that has none is plain in every way."""

    position: int
    is_plain: bool = True
    is_compact: bool = True

    def loaded(self, evidence: Evidence) -> Evidence:
        """Fills the table `spelled`, for a column that needs a closer look."""
        evidence.db.execute(f"CREATE OR REPLACE TABLE spelled AS FROM surveyed WHERE position = {self.position}")
        return evidence


def _survey(
    db: DuckDBPyConnection,
    rows: str,
    part: str,
    columns: Sequence[Column],
    amended: Mapping[str, Collection[int]],
    file: FileFacts,
) -> dict[str, _Survey]:
    """Surveys all the columns at once. Dates and measurements repeat, so distinct texts are far fewer than rows."""
    if not columns:
        return {}
    typed_in = [[at, row] for at, column in enumerate(columns) for row in amended.get(column.name, ())]
    delivered = f"count(*) FILTER (NOT list_contains({literal(typed_in)}, [position, _row]))" if typed_in else "n"
    counted = (
        f"""SELECT position, t, {part} AS part, count(*) AS n, {delivered} AS delivered, min(_row) AS _row
            FROM ({cells}) WHERE t IS NOT NULL GROUP BY position, t, part"""
        for cells in _cells(rows, columns, file["rows_read"])
    )
    is_a_date = (
        f"list_contains({literal([-1, *(at for at, c in enumerate(columns) if isinstance(c, Date))])}, position)"
    )
    found = db.execute(f"""
        CREATE OR REPLACE TABLE surveyed AS {" UNION ALL ".join(counted)};

        SELECT position, bool_and(if({is_a_date}, hp_is_plain_time(t), hp_is_plain_number(t))),
               bool_and(if({is_a_date}, hp_is_compact_date(t), regexp_full_match(t, '-?[0-9]+')))
        FROM surveyed GROUP BY position
    """).fetchall()
    surveys = {column.name: _Survey(at) for at, column in enumerate(columns)}
    return surveys | {columns[each[0]].name: _Survey(*each) for each in found}


def _cells(rows: str, columns: Sequence[Column], count: int) -> list[str]:
    """Returns queries that together have every cell.

    A column on its own is counted by Parquet's dictionary, four times as fast. But each query has to be planned.
    """
    texts = [raw_name(column.name) for column in columns]
    if count > ROWS_WORTH_A_QUERY * len(columns):
        return [f"SELECT _row, {at} AS position, {text} AS t FROM {rows}" for at, text in enumerate(texts)]
    return [f"SELECT _row, unnest(range({len(texts)})) AS position, unnest([{', '.join(texts)}]) AS t FROM {rows}"]


def _of_numbers(evidence: Evidence, survey: _Survey, before: Spelling | None) -> Spelling:
    db, column = evidence.db, evidence.column
    if isinstance(column, Integer) and survey.is_compact:
        return Spelling(plain=True, compact=True)
    if survey.is_plain:
        return Spelling(plain=True)
    spelling = tidy(survey.loaded(evidence).db, column)
    if before:
        spelling = replace(spelling, decimal_marks=before.decimal_marks, part_marks=before.part_marks)
    elif marks := decimal_marks(evidence):
        usual = next(iter(marks.values()))
        spelling = replace(spelling, decimal_marks=usual, part_marks=tuple(m for m in marks.items() if m[1] != usual))
    texts = ("t", f"hp_number_text(t, {spelling.marks_sql('part')})")
    cast, parsed = (f"hp_finite(try_cast({text} AS DOUBLE))" for text in texts)
    return replace(spelling, plain=_all_are(db, f"{cast} IS NOT DISTINCT FROM {parsed}"))


def _of_dates(evidence: Evidence, survey: _Survey, before: Spelling | None) -> Spelling:
    db, before = evidence.db, None if before and before.plain else before
    assert isinstance(evidence.column, Date)
    chosen = ((part, evidence.column.calendar or evidence.settings_of(part).calendar) for part in evidence.parts)
    calendars = tuple((part, str(calendar)) for part, calendar in chosen if calendar not in (None, "gregorian"))
    is_plain = not calendars and survey.is_plain
    if not (is_plain or calendars) and survey.is_compact:
        return Spelling(plain=True, compact=True)
    if not is_plain or any(evidence.settings_of(part).swapped_dates for part in evidence.parts):
        survey.loaded(evidence)
    spelling = Spelling() if is_plain else tidy(db, evidence.column)
    spelling = replace(spelling, day_counts=not is_plain and not _all_are(db, "NOT hp_is_day_count(t)"))
    if before:
        return replace(before, digits=spelling.digits, words=spelling.words, day_counts=spelling.day_counts)
    swapped, maybe = swapped_dates(evidence, has_text=not is_plain)
    if is_plain:
        return Spelling(plain=not swapped, swapped=swapped)
    orders = date_orders(evidence)
    usual = next(iter(orders.values()), "dmy")
    return replace(
        spelling,
        month_first=usual == "mdy",
        other_order=tuple(part for part, order in orders.items() if order != usual),
        swapped=swapped,
        maybe_swapped=maybe,
        calendars=calendars,
        first_year=evidence.settings.two_digit_years_from,
    )


def _all_are(db: DuckDBPyConnection, condition: str) -> bool:
    return not db.execute(f"FROM spelled WHERE NOT ({condition}) LIMIT 1").fetchall()


def tidy(db: DuckDBPyConnection, column: Column) -> Spelling:
    """Finds what the values need before they can be read, and does that to the table `spelled`."""

    def distinct(matches: str, where: str) -> list[str]:
        query = f"SELECT DISTINCT unnest({matches}) AS each FROM spelled WHERE {where} ORDER BY each LIMIT 5000"
        return [each for (each,) in db.execute(query).fetchall()]

    characters = distinct(r"regexp_extract_all(t, '[^\x00-\x7f\pL]')", "strlen(t) <> length(t)")
    spelling = Spelling(digits="".join(filter(in_ascii, characters)))
    if isinstance(column, Date):
        words = distinct(r"regexp_extract_all(hp_word(t), '\pL+')", _MAY_NAME_A_MONTH)
        spelling = replace(spelling, words=tuple(in_english(words).items()))
    elif isinstance(column, Quantity) and (column.comparator or column.unit):
        bare, text = (each.tidied(column, "t") for each in (replace(spelling, marked=True), spelling))
        spelling = replace(spelling, marked=one_row(db, f"SELECT bool_or({bare} <> {text}) FROM spelled")[0])
    if (tidied := spelling.tidied(column, "t")) != "t":
        db.execute(f"CREATE OR REPLACE TABLE spelled AS SELECT * REPLACE ({tidied} AS t) FROM spelled")
    return spelling
