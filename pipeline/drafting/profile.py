"""Reads sample files, and works out each column's type."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from pipeline.drafting.shapes import Shape
from pipeline.engine.database import connect_in_memory, one_row, records, workspace
from pipeline.engine.judging.values.spellings import find_spellings, tidy
from pipeline.engine.judging.values.typed import NOT_A_VALUE, text_rows, typed_rows
from pipeline.engine.reading.raw import RawLayer
from pipeline.messages import some
from pipeline.model.columns import Boolean, Code, Column, Date, Integer, Number, Quantity, Text, Timestamp
from pipeline.model.file_facts import odd_rows
from pipeline.model.names import loose, name_for, snake_case
from pipeline.model.rules import Rule
from pipeline.model.settings import Settings
from pipeline.model.source import DateOrder
from pipeline.model.tables import Table
from pipeline.model.wide import named_in
from pipeline.sqltext import literal, name, parquet

# Samples hold faults too, so a type need not fit every value.
TYPICAL_SHARE = 0.7
SHIFTED_YEARS = [1800, 2299]
ID_LIKE = re.compile(r"(^|_)(id|[a-z]*code|no|nr|number|key|zip|phone|mrn|ssn|uuid)(_\d+)?$|^(id|code|zip|phone)_")
NAME_OF_A_THING = re.compile(
    r"(event|form|instrument|field|file|table|facility|hospital|clinic|site|lab|district|region|province|country|drug"
    r"|test|vaccine|program(me)?|organi[sz]ation)_?name"
)
IDENTIFYING = re.compile(
    r"name|^first$|^last$|birth|(^|_)(dob|born|nin|cpr|mrn|ssn|zip|lat|lon)($|_)|address|street|postcode|phone|mobile"
    r"|mail|national|passport|licen[cs]e|latitude|longitude|gps|geo_?(point|location)|survey_identifier|device_?id"
    r"|(death|died|deceased)_?(date|dt|on|at|time)|date_?(of_?)?death|(^|_)(dod|tel|fax|photo|signature)($|_)"
)


@dataclass
class TableProfile:
    shape: Shape
    rows: int
    columns: list[Column]
    date_orders: set[DateOrder]
    key: list[str] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_from_a_dictionary: bool = False
    wide: Mapping[str, str] = field(default_factory=dict)
    consults: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.shape.name

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)

    def put(self, column: Column) -> Column:
        """In place of the one with its name."""
        self.columns = [column if each.name == column.name else each for each in self.columns]
        return column

    def header_of(self, column: Column) -> str:
        """As the sample spells it."""
        headers = [header for part in self.shape.parts for header in part.headers]
        alike = (header for header in headers if loose(header) == loose(column.name))
        return column.header or (column.name if column.name in headers else next(alike, column.name))

    def declaration(self) -> Table:
        return Table(
            self.name,
            columns=self.columns,
            key=self.key,
            rules=self.rules,
            files=self.shape.files,
            sheets=self.shape.sheets,
            wide=self.wide,
            consults=self.consults,
        )


def rule_id(*words: str) -> str:
    return re.sub(r"[^a-z0-9_]", "x", "_".join(words))


def is_identifying(column: str) -> bool:
    return bool(IDENTIFYING.search(NAME_OF_A_THING.sub("", column)))


def date_order_of(tables: Sequence[TableProfile]) -> DateOrder | None:
    orders = set().union(*(table.date_orders for table in tables))
    return orders.pop() if len(orders) == 1 else None


@contextmanager
def profile_tables(
    shapes: Sequence[Shape], settings: Settings
) -> Iterator[tuple[DuckDBPyConnection, list[TableProfile]]]:
    """While it is open, the connection has each sample, typed, under its table's name."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        workspace(connect_in_memory, settings, Path(scratch) / "spill") as connection,
    ):
        yield connection, [_profile(connection, shape, Path(scratch), settings) for shape in shapes]


def _profile(connection: DuckDBPyConnection, shape: Shape, scratch: Path, settings: Settings) -> TableProfile:
    raw, as_text = (
        scratch / f"{shape.name}.parquet",
        _as_text(shape),
    )
    file = RawLayer(raw).write(shape.delivered, as_text, settings)
    odd = odd_rows(file)
    scan = f"(FROM {parquet(raw)} WHERE _row NOT IN (SELECT unnest({literal([*odd, 0])})))"
    columns, orders_matter, short_years = [], [], []
    for text in as_text.columns:
        counts = _count_kinds(connection, scan, text.raw_name)
        own_name = snake_case((text.header or text.name).rpartition("/")[2])  # Without the survey's groups.
        is_spread, codes = text.name in named_in(as_text.wide), shape.placeholders(text.header or text.name)
        kind = type(text) if is_spread else Number if codes else _kind(own_name, counts)
        kind = Integer if codes and counts["integer"] == counts["number"] else kind
        options: dict[str, Any] = {"header": text.header, "optional": text.optional}
        # Reports take a number of seven digits for an id or a phone number, and so does this, if all are that long.
        is_long = 0 < counts["long"] == counts["filled"] and counts["lengths"] <= 2 and not issubclass(kind, Date)
        is_an_id = ID_LIKE.search(own_name) or re.search("amount|cost|income|total|price|population", own_name)
        options["identifying"] = is_identifying(text.name) or bool(is_long and not is_an_id)
        options |= {"comparator": f"{text.name}_comparator"} if counts["bound"] and issubclass(kind, Quantity) else {}
        options |= _spelled_so(kind, counts) | ({"missing": codes} if codes else {})
        options |= {"century": 2000} if is_spread and kind is Date and counts["short_year"] else {}
        is_short = counts["short_year"] - counts["day_count"] > counts["filled"] / 2
        if is_short and issubclass(kind, Date) and not is_spread:
            short_years.append(text.name)
            options |= {"years": SHIFTED_YEARS} if (settings.two_digit_years_from or 0) > 2000 else {}
        columns.append(kind(text.name, **options))
        if counts["day_and_month"] and issubclass(kind, Date):
            orders_matter.append(text.name)
    declared = Table(shape.name, columns=columns, wide=as_text.wide)
    texts = text_rows(declared, scan, file)
    spellings = find_spellings(connection, texts, declared, settings, file, {}).columns
    connection.execute(f"CREATE TABLE {name(shape.name)} AS FROM {typed_rows(declared, texts, spellings, {})}")
    orders: set[DateOrder] = {"mdy" if spellings[column].month_first else "dmy" for column in orders_matter}
    # Senders may each have their own order, and one that is declared would be a guess for the next of them.
    orders = orders if len(shape.parts) == 1 or not orders else {"dmy", "mdy"}
    notes = list(file["notes"])
    if short_years and not settings.two_digit_years_from:
        notes.append(f"Years have two digits in {some(short_years)}: give century=, or set two_digit_years_from.")
    return TableProfile(shape, file["rows_read"], columns, orders, notes=notes, wide=as_text.wide)


def _as_text(shape: Shape) -> Table:
    """Headers that are years, months or days become rows, since the next file will have one more."""
    columns, periods = _text_columns(shape), {part.period for part in shape.parts}
    if len(periods) > 1 or not (period := periods.pop()):
        return Table(shape.name, columns=columns, sheets=shape.sheets)
    taken = {column.name for column in columns}
    period, value = (next(n for n in (each, f"{each}_2", f"{each}_3") if n not in taken) for each in (period, "value"))
    columns += [(Integer if period.startswith("year") else Date)(period), Text(value)]
    return Table(shape.name, columns=columns, sheets=shape.sheets, wide={value: f"{{{period}}}"})


def _spelled_so(kind: type[Column], counts: Mapping[str, int]) -> dict[str, Any]:
    """The options without which most of the sample could not be read."""
    most = counts["filled"] / 2
    if issubclass(kind, Date):
        return (
            {"years": SHIFTED_YEARS} if counts["shifted"] > most else {"months": True} if counts["month"] > most else {}
        )
    if issubclass(kind, Quantity):
        return {"unit": "%"} if counts["percent"] > most else {}
    return {"missing": ["NULL"]} if kind is Text and counts["null"] else {}


def _text_columns(shape: Shape) -> list[Column]:
    """Every part's columns. Headers that differ only in punctuation are one column, unless a part has both."""
    headers: list[str] = []
    for part in shape.parts:
        known = Counter(map(loose, headers))
        for header in sorted(part.headers, key=lambda header: header not in headers):
            known[loose(header)] -= 1
            if known[loose(header)] < 0:
                headers.append(header)
    alike, columns = Counter(map(loose, headers)), dict[str, Column]()
    for header in headers:
        base = name_for(header)
        column = next(
            each for each in (base, *(f"{base}_{n}" for n in range(2, len(headers) + 2))) if each not in columns
        )
        is_plain = loose(header) == loose(column) and (alike[loose(header)] == 1 or header == column)
        optional = any(loose(header) not in part.shape for part in shape.parts)
        columns[column] = Text(column, header=None if is_plain else header, optional=optional)
    return list(columns.values())


def _count_kinds(connection: DuckDBPyConnection, scan: str, column: str) -> dict[str, int]:
    connection.execute(f"""CREATE OR REPLACE TABLE sampled AS
        FROM (SELECT trim({name(column)}) AS t FROM {scan} LIMIT 50000)
        WHERE t <> '' AND t NOT IN {literal(NOT_A_VALUE)} AND NOT hp_is_error(t)""")

    def tidied(kind: Column) -> str:
        connection.execute("CREATE OR REPLACE TABLE spelled AS SELECT DISTINCT t FROM sampled")
        return tidy(connection, kind).tidied(kind, "sampled.t")

    as_number, as_date = tidied(Number(column)), tidied(Date(column))
    (counts,) = records(
        connection,
        rf"""SELECT count(*) AS filled,
                    count(*) FILTER (regexp_matches(t, '^0\d+$|^\d{{12,}}$') OR hp_lost_digits(t)) AS code,
                    count(*) FILTER (hp_boolean(t) IS NOT NULL AND NOT regexp_matches(t, '\d')) AS boolean,
                    count(*) FILTER (regexp_matches(t, '^[+-]?\d+$')) AS integer,
                    count(hp_number_text(hp_without_sign(t), '.')) AS number,
                    count(*) FILTER (regexp_matches(t, '^\+?\d{{7,}}$')) AS long, count(DISTINCT length(t)) AS lengths,
                    count(hp_sign(t)) AS bound,
                    count(coalesce(hp_date(d, false, 2000), hp_date(d, true, 2000))) AS date,
                    count(*) FILTER (hp_is_day_count(t)) AS day_count,
                    count(*) FILTER (regexp_matches(t, '\d:\d\d')
                                     AND NOT regexp_matches(t, '[T ]0?0:00(:00(\.0+)?)? ?(Z|[+-][\d:]+)?$')) AS time,
                    count(*) FILTER (hp_first_of_month(d) <> d AND regexp_matches(d, '\D.*\d{{4}}|\d{{4}}\D')
                                     AND hp_date(hp_first_of_month(d), false, 2000) IS NOT NULL) AS month,
                    count(*) FILTER (regexp_matches(d, '(^|[-/. ])2[12]\d\d([-/. ]|$)')) AS shifted,
                    count(*) FILTER (NOT regexp_matches(d, '\d{{4}}')) AS short_year,
                    count(*) FILTER (ends_with(d, '%')) AS percent,
                    count(hp_date_part(t, 1)) AS day_and_month
             FROM (SELECT hp_without_unit({as_number}, '%') AS t, {as_date} AS d FROM sampled)""",
    )
    (nulls,) = one_row(connection, f"SELECT count(*) FROM {scan} WHERE {name(column)} = 'NULL'")
    return counts | {"null": nulls}


def _kind(column: str, counts: Mapping[str, int]) -> type[Column]:
    typical = {kind for kind, count in counts.items() if count and count >= TYPICAL_SHARE * counts["filled"]}
    is_a_date = "date" in typical and "integer" not in typical and not counts["code"]
    if ID_LIKE.search(column) and not column.startswith(("number_of", "no_of")) and not is_a_date:
        return Code
    is_dated = counts["date"] + counts["day_count"] >= TYPICAL_SHARE * counts["filled"] > 0
    if is_dated and counts["day_count"] and (counts["date"] or re.search("date|dob|born|_on$", column)):
        return Date
    if "month" in typical:
        return Date
    if "date" in typical and ("integer" not in typical or re.search("date|dob|born", column)):
        return Timestamp if counts["time"] else Date
    if "number" in typical:
        return Code if counts["code"] else Integer if counts["integer"] == counts["number"] else Number
    return Boolean if counts["boolean"] == counts["filled"] > 0 else Text
