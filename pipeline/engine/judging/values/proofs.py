"""What a column's own values prove, part by part. Each function reads the table `spelled`: its distinct texts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection

from pipeline.errors import DeliveryError, Remedy
from pipeline.messages import some
from pipeline.model.columns.types import Code, Column, Integer, Quantity
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import PartFacts
from pipeline.model.facts.places import number_of, part_name
from pipeline.model.names import snake_case
from pipeline.model.settings.parts import PartSettings
from pipeline.model.settings.resolving import Settings
from pipeline.sqltext import literal, raw_name

# How many times more values must prove one reading than the other, so that a few typos do not decide.
CLEAR_MAJORITY = 10
ENOUGH_TO_CONTRADICT = 5
EARLY_DAYS = 12 / 30.4
"""This share of all dates falls on day 1 to 12."""


@dataclass(frozen=True)
class Evidence:
    db: DuckDBPyConnection
    table: Table
    column: Column
    settings: Settings
    parts: Mapping[int, PartFacts]
    doubts: dict[int, DeliveryError]
    notes: list[str]
    marks_in_file: Callable[[], Mapping[int, tuple[int, int, int]]]

    def by_part(self, figures: str, rows: str = "spelled") -> list[tuple[Any, ...]]:
        return self.db.execute(f"SELECT part, {figures} FROM {rows} GROUP BY part ORDER BY part").fetchall()

    def settings_of(self, part: int) -> PartSettings:
        return self.settings.of_part(self.table, self.parts[part]["file"], self.parts[part]["sheet"])

    def name_of(self, part: int) -> str:
        return part_name(self.parts[part]["file"], self.parts[part]["sheet"] if part else None)

    def setting(self, part: int, name: str) -> str:
        """Returns what to set for just this part."""
        facts = self.parts[part]
        alone = sum(each["file"] == facts["file"] for each in self.parts.values()) == 1
        label = facts["file"] if alone else f"{facts['file'].rpartition('/')[2].rpartition('.')[0]} {facts['sheet']}"
        return f"tables.{self.table.name}.parts.{snake_case(label)}.{name}" if part else name

    def doubt(self, part: int, row: int | None, fault: str, setting: str, value: str = "") -> None:
        place = f"{self.name_of(part)}{f', row {number_of(row)}' if row else ''}"
        what = f"{place}, column {self.column.header or self.column.name}: {fault}"
        self.doubts.setdefault(part, DeliveryError(what, Remedy(setting, self.setting(part, setting), value)))


def _winner(first: int, second: int) -> bool | None:
    if first and first >= CLEAR_MAJORITY * second:
        return True
    return False if second and second >= CLEAR_MAJORITY * first else None


_NUMBERS = "(SELECT *, hp_date_part(t, 1) AS a, hp_date_part(t, 2) AS b FROM spelled)"
_EITHER_ORDER = "least(a, b) BETWEEN 1 AND 12 AND greatest(a, b) <= 31"


def date_orders(evidence: Evidence) -> dict[int, str]:
    """Among several parts, one that proves its own order overrules the source's, though not a setting for itself."""
    orders, overruling = {}, []
    for part, day_first, month_first, doubtful in evidence.by_part(
        f"""coalesce(sum(n) FILTER (a BETWEEN 13 AND 31 AND b BETWEEN 1 AND 12), 0),
            coalesce(sum(n) FILTER (b BETWEEN 13 AND 31 AND a BETWEEN 1 AND 12), 0),
            min(_row) FILTER (a <> b AND {_EITHER_ORDER})""",
        _NUMBERS,
    ):
        own = evidence.settings_of(part)
        proven = {True: "dmy", False: "mdy", None: None}[_winner(day_first, month_first)]
        orders[part], proofs = own.date_order or proven or "dmy", max(day_first, month_first)
        if own.date_order and proven and proven != own.date_order:
            is_a_default = bool(part) and "date_order" not in own.model_fields_set
            if is_a_default and proofs >= ENOUGH_TO_CONTRADICT:
                orders[part] = proven
                overruling.append(evidence.name_of(part))
            elif is_a_default or proofs >= ENOUGH_TO_CONTRADICT:
                fault = f"date_order is {own.date_order}, but {proofs:,} dates in the column can only be {proven}"
                evidence.doubt(part, doubtful, fault, "date_order", proven)
        elif not own.date_order and not proven and doubtful:
            why = "its dates prove both orders" if day_first else "no date in the column shows which comes first"
            evidence.doubt(
                part, doubtful, f"day and month could be in either order, and {why}", "date_order", "dmy or mdy"
            )
    if overruling:
        label = evidence.column.header or evidence.column.name
        evidence.notes.append(
            f"In {some(overruling, '; ')}, {label} proves another order than date_order, and was read so."
        )
    return orders


def swapped_dates(evidence: Evidence, *, has_text: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the parts whose ISO dates are to be swapped back, and those that leave a little doubt.

    A spreadsheet in another locale makes dates of days 1 to 12, wrongly, and leaves the later days as text.
    """
    if not has_text and not any(evidence.settings_of(part).swapped_dates for part in evidence.parts):
        return (), ()
    swapped, maybe = [], []
    for part, early, late, late_text, early_text, row in evidence.by_part(
        rf"""count(*) FILTER (hp_is_swappable(t)), count(*) FILTER (regexp_matches(t, '^\d{{4}}-\d\d-(1[3-9]|[23]\d)')),
             count(*) FILTER (greatest(a, b) > 12 AND {_EITHER_ORDER}), count(*) FILTER (greatest(a, b) <= 12),
             min(_row) FILTER (hp_is_swappable(t))""",
        _NUMBERS,
    ):
        own, is_workbook = evidence.settings_of(part), evidence.parts[part].get("is_workbook")
        if own.swapped_dates is False or not _winner(early, late):
            continue
        is_split = bool(_winner(late_text, early_text))
        chance = EARLY_DAYS**early * (1 - EARLY_DAYS) ** late_text
        if own.swapped_dates and (is_split or not part or "swapped_dates" in own.model_fields_set):
            swapped.append(part)
        elif is_split and chance < (0.05 if is_workbook else 0.001):
            evidence.doubt(
                part,
                row,
                "days 1 to 12 are dates and the later days are text, so a spreadsheet in another locale has probably "
                "swapped day and month",
                "swapped_dates",
            )
        elif is_split and (is_workbook or chance < 0.05):
            maybe.append(part)
    return tuple(swapped), tuple(maybe)


def made_dates(evidence: Evidence) -> tuple[int, ...]:
    """Returns the parts in which a text column has dates among short codes or bands, as a spreadsheet makes of 1-4."""
    workbooks = [number for number, part in evidence.parts.items() if part.get("is_workbook")]
    form = r"\d" if isinstance(evidence.column, Code) else r"^\PL*\d\PL*( ?(y|m)\pL*)?$"
    found = evidence.by_part(
        rf"""bool_or(is_made), count(*) FILTER (NOT is_made), count(*) FILTER (
                 NOT is_made AND regexp_matches(t, '{form}')
                 AND NOT regexp_matches(t, '^\d+[-/. ]\w+[-/. ]\d+|^\d{{4}}$'))""",
        f"(SELECT *, hp_is_made_a_date(t, list_contains({literal(workbooks)}, part)) AS is_made FROM spelled)",
    )
    return tuple(part for part, has_dates, others, codes in found if has_dates and codes and 2 * codes >= others)


_MARKED = """(SELECT *, hp_is_either_mark(t) AS either, hp_has_decimal_point(t) AS point,
                     hp_has_decimal_comma(t) AS comma
              FROM {} WHERE contains(t, '.') OR contains(t, ','))"""
_PROOFS = """coalesce(sum(delivered) FILTER (point AND NOT comma), 0),
             coalesce(sum(delivered) FILTER (point AND NOT comma AND contains(t, ',')), 0),
             coalesce(sum(delivered) FILTER (comma AND NOT point), 0)"""
"""The values that prove a decimal point, those of them that no numeric cell can give, and those that prove a comma."""


def marks_by_part(
    db: DuckDBPyConnection, table: Table, rows: str, typed_in: Mapping[str, str]
) -> dict[int, tuple[int, int, int]]:
    """Returns what all of the table's numbers prove together.

    `typed_in` has, by column, SQL for the rows that do not count.
    """
    columns = (c for c in table.file_columns if isinstance(c, Quantity) and not (c.parse or c.decimal_mark))
    texts = ", ".join(f"if(_row IN {typed_in.get(c.name, '[0]')}, NULL, {raw_name(c.name)})" for c in columns)
    counted = f"(SELECT *, count(*) AS delivered FROM (SELECT _part, unnest([{texts}]) AS t FROM {rows}) GROUP BY ALL)"
    found = db.execute(f"SELECT _part, {_PROOFS} FROM {_MARKED.format(counted)} GROUP BY _part").fetchall()
    return {part: (points, typed_points, commas) for part, points, typed_points, commas in found}


def decimal_marks(evidence: Evidence) -> dict[int, str]:
    """Returns the decimal mark of each part, for values such as 1,234. The column decides, or else its file.

    A value that a person typed in later proves nothing about the others.
    """
    marks, column = {}, evidence.column
    assert isinstance(column, Quantity)
    is_whole = isinstance(column, Integer)
    for part, with_comma, with_point, typed_point, *proofs in evidence.by_part(
        f"""min(_row) FILTER (either AND contains(t, ',')), min(_row) FILTER (either AND contains(t, '.')),
            min(_row) FILTER (either AND contains(t, '.') AND ends_with(t, '0')), {_PROOFS}""",
        _MARKED.format("spelled"),
    ):
        separator = evidence.parts[part].get("separator")
        mark = column.decimal_mark or evidence.settings_of(part).decimal_mark
        # A numeric cell arrives with a point, whatever text cells use, and never ends in a zero as 1.000 does.
        is_text = bool(separator or (typed_point and is_whole))
        if not mark and (doubtful := with_comma or (with_point and is_text and (typed_point or with_point))):
            points, commas = proofs[0 if separator else 1], proofs[2]
            if not points and not commas:
                proofs = list(evidence.marks_in_file().get(part, (0, 0, 0)))
                points, commas = proofs[0 if separator else 1], proofs[2]
            proven = _winner(points, commas)
            # 1.234 is taken at face value unless something hints at decimal commas; 1,234 never is.
            if proven is None and (with_comma or commas or separator == ";" or is_whole):
                fault = "the mark in the number could be a decimal or a thousands separator"
                evidence.doubt(part, doubtful, fault, "decimal_mark")
            mark = "," if proven is False else "."
        marks[part] = (mark or ".") + ("." if not is_text else "")
    return marks
