"""Decides, for a whole column at once, how its dates and numbers are written."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from pipeline.engine.database import one_row
from pipeline.errors import DeliveryError
from pipeline.model.columns import Column, Date, Integer, Number
from pipeline.model.facts import FileFacts, SpellingFacts
from pipeline.model.settings import Settings
from pipeline.model.tables import Table
from pipeline.sqltext import literal, raw_name

# How many times more values must prove one reading than the other, so that a few typos do not decide.
CLEAR_MAJORITY = 10
ENOUGH_TO_CONTRADICT = 5


@dataclass(frozen=True)
class Spelling:
    plain: bool = False
    """A cast reads every value rightly."""
    compact: bool = False
    """Every value is only digits: a date as YYYYMMDD, or a whole number."""
    month_first: bool = False
    decimal_marks: str = "."

    def as_facts(self) -> SpellingFacts:
        return SpellingFacts(
            plain=self.plain, compact=self.compact, month_first=self.month_first, decimal_marks=self.decimal_marks
        )


def find_spellings(
    connection: DuckDBPyConnection,
    rows: str,
    table: Table,
    settings: Settings,
    file: FileFacts,
    amended: Collection[str],
    as_before: Mapping[str, SpellingFacts] | None = None,
) -> dict[str, Spelling]:
    """`rows` is a relation with each column's trimmed text; `file` is what the reader noted.

    A column in `as_before` is read as it was then, whatever the settings say now.
    """
    columns = [
        column for column in table.file_columns if isinstance(column, Date | Integer | Number) and not column.parse
    ]
    spellings = {}
    for column in (column for column in columns if column.raw_name in file["headers"] or column.name in amended):
        if column.raw_name in file.get("whole_numbers", ()) and column.name not in amended:
            spellings[column.name] = Spelling(plain=True, compact=True)
            continue
        text = raw_name(column.name)
        # Dates and measurements repeat, so their distinct values are far fewer than the rows.
        connection.execute(f"""CREATE OR REPLACE TABLE spelled AS
            SELECT {text} AS t, count(*) AS n, min(_row) AS _row FROM {rows} WHERE {text} IS NOT NULL GROUP BY ALL""")
        place = f"{file['file']}, row {{row}}, column {column.header or column.name}"
        own = _as_before(settings, column, (as_before or {}).get(column.name))
        spellings[column.name] = _spelling(connection, column, own, place, file.get("separator"))
    return {column.name: Spelling(plain=True) for column in columns} | spellings


def _as_before(settings: Settings, column: Column, before: SpellingFacts | None) -> Settings:
    if before is None or (isinstance(column, Date) and before["plain"]):
        return settings
    order = "mdy" if before["month_first"] else "dmy"
    return settings.model_copy(update={"date_order": order, "decimal_mark": before["decimal_marks"][0]})


def _spelling(db: DuckDBPyConnection, column: Column, settings: Settings, place: str, separator: object) -> Spelling:
    def all_are(condition: str) -> bool:
        return not db.execute(f"FROM spelled WHERE NOT ({condition}) LIMIT 1").fetchall()

    if isinstance(column, Integer) and all_are("regexp_full_match(t, '-?[0-9]+')"):
        return Spelling(plain=True, compact=True)
    if all_are(f"hp_is_plain_{'time' if isinstance(column, Date) else 'number'}(t)"):
        return Spelling(plain=True)
    if isinstance(column, Date):
        if all_are("hp_is_compact_date(t)"):
            return Spelling(plain=True, compact=True)
        return Spelling(month_first=_date_order(db, place, settings.date_order) == "mdy")
    mark = settings.decimal_mark or _proven_mark(db, place, separator)
    # A workbook's numeric cells arrive with a point, whatever its text cells use.
    marks = mark if separator else mark + "."
    cast, parsed = (f"hp_finite(try_cast({text} AS DOUBLE))" for text in ("t", f"hp_number_text(t, {literal(marks)})"))
    return Spelling(plain=all_are(f"{cast} IS NOT DISTINCT FROM {parsed}"), decimal_marks=marks)


def _winner(first: int, second: int) -> bool | None:
    if first and first >= CLEAR_MAJORITY * second:
        return True
    return False if second and second >= CLEAR_MAJORITY * first else None


def _date_order(connection: DuckDBPyConnection, place: str, declared: str | None) -> str:
    day_first, month_first, doubtful = one_row(
        connection,
        """SELECT coalesce(sum(n) FILTER (a BETWEEN 13 AND 31 AND b BETWEEN 1 AND 12), 0),
                   coalesce(sum(n) FILTER (b BETWEEN 13 AND 31 AND a BETWEEN 1 AND 12), 0),
                   min(_row) FILTER (a <> b AND least(a, b) BETWEEN 1 AND 12 AND greatest(a, b) <= 31)
            FROM (SELECT _row, n, hp_date_part(t, 1) AS a, hp_date_part(t, 2) AS b FROM spelled)""",
    )
    proven = _winner(day_first, month_first)
    if declared:
        if proven == (declared == "mdy") and max(day_first, month_first) >= ENOUGH_TO_CONTRADICT:
            other = "dmy" if proven else "mdy"
            raise DeliveryError(
                f"{place.replace('{row}', str(doubtful))}: date_order is {declared}, but "
                f"{max(day_first, month_first):,} dates in the column can only be {other}; set date_order to {other}."
            )
        return declared
    if proven is None and doubtful:
        why = "its dates prove both orders" if day_first else "no date in the column shows which comes first"
        raise DeliveryError(
            f"{place.replace('{row}', str(doubtful))}: day and month could be in either order, and {why}; "
            "set date_order to dmy or mdy."
        )
    return "mdy" if proven is False else "dmy"


def _proven_mark(connection: DuckDBPyConnection, place: str, separator: object) -> str:
    with_comma, with_point = one_row(
        connection,
        """SELECT min(_row) FILTER (contains(t, ',')), min(_row) FILTER (contains(t, '.'))
            FROM spelled WHERE hp_is_either_mark(t)""",
    )
    if not with_comma and not (with_point and separator):
        return "."
    points, commas = one_row(
        connection,
        """SELECT coalesce(sum(n) FILTER (point AND NOT comma), 0), coalesce(sum(n) FILTER (comma AND NOT point), 0)
            FROM (SELECT n, hp_has_decimal_point(t) AS point, hp_has_decimal_comma(t) AS comma FROM spelled)""",
    )
    # A point in a numeric cell proves nothing about the text cells beside it.
    proven = _winner(points if separator else 0, commas)
    # 1.234 is taken at face value unless something hints at decimal commas; 1,234 never is.
    if proven is None and (with_comma or commas or separator == ";"):
        raise DeliveryError(
            f"{place.replace('{row}', str(with_comma or with_point))}: the mark in the number could be a "
            "decimal or a thousands separator; set decimal_mark to '.' or ','."
        )
    return "," if proven is False else "."
