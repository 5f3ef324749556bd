"""Reads each sample into a typed table, about which rules can then be suggested."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.drafting.kinds import TYPICAL_SHARE, Counts, count_kinds, typed_as
from pipeline.drafting.shapes import UNNAMED, Shape
from pipeline.engine.database import connect_in_memory, one_row, workspace
from pipeline.engine.judging.values.spellings import Spelling, find_spellings
from pipeline.engine.judging.values.typed import text_rows, typed_rows
from pipeline.engine.reading.oddities import ONLY_TOTAL
from pipeline.engine.reading.raw import RawLayer
from pipeline.model.columns.types import Column, Date, Integer, Quantity, Text
from pipeline.model.columns.wide import named_in
from pipeline.model.declaration.source import DateOrder
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import odd_rows
from pipeline.model.facts.places import ROWS_PER_COLUMN
from pipeline.model.names import loose, name_for
from pipeline.model.rules.declared import Rule
from pipeline.model.settings.resolving import Settings
from pipeline.sqltext import literal, name, parquet, raw_name

NAME_OF_A_THING = re.compile(
    r"(event|form|instrument|field|file|table|facility|hospital|clinic|site|lab|district|region|province|country|drug"
    r"|test|vaccine|program(me)?|organi[sz]ation)_?name"
)
IDENTIFYING = re.compile(
    r"name|^first$|^last$|birth|(^|_)(dob|born|nin|cpr|mrn|ssn|zip|lat|lon)($|_)|address|street|postcode|phone|mobile"
    r"|mail|national|passport|licen[cs]e|latitude|longitude|gps|geo_?(point|location)|survey_identifier|device_?id"
    r"|(death|died|deceased)_?(date|dt|on|at|time)|date_?(of_?)?death|(^|_)(dod|tel|fax|photo|signature)($|_)"
    r"|post(al)?_?code|zip_?code|(^|_)(postal|plz|cep)($|_)|medical_?record"
    r"|(^|_)(record|rec|chart|file|folder|hospital|patient|nhs)_?(no|nr|num|number)($|_)"
)


@dataclass
class TableProfile:
    shape: Shape
    rows: int | None
    """In the sample, if there is one."""
    columns: list[Column]
    date_orders: set[DateOrder] = field(default_factory=set)
    key: list[str] = field(default_factory=list)
    identity: list[str] = field(default_factory=list)
    version: str | None = None
    rules: list[Rule] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    offers: list[str] = field(default_factory=list)
    """Arguments of the table that stand in a comment, for a person to decide on."""
    is_from_a_dictionary: bool = False
    wide: Mapping[str, str] = field(default_factory=dict)
    consults: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.shape.name

    def column(self, name: str) -> Column | None:
        return next((column for column in self.columns if column.name == name), None)

    def put(self, column: Column) -> Column:
        """Puts a column in place of the one with its name."""
        self.columns = [column if each.name == column.name else each for each in self.columns]
        return column

    def header_of(self, column: Column) -> str:
        """Returns a column's header as the sample spells it."""
        headers = [header for part in self.shape.parts for header in part.headers]
        alike = (header for header in headers if loose(header) == loose(column.name))
        return column.header or (column.name if column.name in headers else next(alike, column.name))

    def declaration(self) -> Table:
        return Table(
            self.name,
            columns=self.columns,
            key=self.key,
            identity=self.identity,
            version=self.version,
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
    shapes: Sequence[Shape], settings: Settings, scratch: Path
) -> Iterator[tuple[DuckDBPyConnection, list[TableProfile]]]:
    """While it is open, the connection has each sample, typed, under its table's name."""
    with workspace(connect_in_memory, settings, scratch / "spill") as connection:
        yield connection, [_profile(connection, shape, scratch, settings) for shape in shapes]


def _profile(db: DuckDBPyConnection, shape: Shape, scratch: Path, settings: Settings) -> TableProfile:
    raw, as_text = scratch / f"{shape.name}.parquet", _as_text(shape)
    file = RawLayer(raw).write(shape.delivered, as_text, settings)
    scan = f"(FROM {parquet(raw)} WHERE _row NOT IN (SELECT unnest({literal([*odd_rows(file), 0])})))"
    counts = count_kinds(db, scan, as_text.columns)
    table = TableProfile(shape, file["rows_read"], [], notes=list(file["notes"]), wide=as_text.wide)
    for text in as_text.columns:
        _add_column(table, text, counts[text.name], settings)

    def read() -> Mapping[str, Spelling]:
        declared = table.declaration()
        texts = text_rows(declared, scan, file)
        spellings = find_spellings(db, texts, declared, settings, file, {}).columns
        db.execute(f"CREATE OR REPLACE TABLE {name(shape.name)} AS FROM {typed_rows(declared, texts, spellings, {})}")
        return spellings

    spellings = read()
    if unread := _unread_values(db, table):
        for column, count in unread:
            _keep_as_text(table, column, count, counts[column.name])
            counts.setdefault(_second_name(column), counts[column.name])
        spellings = read()
    _leave_out_totals(db, table)
    dated = (c.name for c in table.columns if isinstance(c, Date) and counts[c.name]["day_and_month"])
    orders: set[DateOrder] = {"mdy" if spellings[column].month_first else "dmy" for column in dated}
    # Senders may each have their own order, and one that is declared would be a guess for the next of them.
    table.date_orders = orders if len(shape.parts) == 1 or not orders else {"dmy", "mdy"}
    return table


def _add_column(table: TableProfile, text: Column, counts: Counts, settings: Settings) -> None:
    if text.name in named_in(table.wide):
        table.columns.append(replace(text, century=2000) if isinstance(text, Date) and counts["short_year"] else text)
        return
    if re.fullmatch(UNNAMED.format(r"\d+"), table.header_of(text)):
        if not counts["cells"]:
            return
        table.notes.append(f"{text.name} is a column without a header; see whether the others are shifted.")
    text = replace(text, identifying=is_identifying(text.name))
    table.columns.append(typed_as(text, counts, table.shape.placeholders(text.header or text.name), settings))


def _unread_values(db: DuckDBPyConnection, table: TableProfile) -> list[tuple[Column, int]]:
    """How many values each column's type cannot read. A spreadsheet's error is no value under any type."""
    typed = [c for c in table.columns if not isinstance(c, Text) and c.name not in named_in(table.wide)]
    # The sample was read as text, and so has labels in place of such codes.
    typed = [column for column in typed if not table.shape.placeholders(table.header_of(column))]
    counts = (f", count(*) FILTER ({name(c.name)} IS NULL AND NOT hp_is_error({raw_name(c.name)}))" for c in typed)
    _, *unread = one_row(db, f"SELECT count(*){''.join(counts)} FROM {name(table.name)}")
    return [(column, count) for column, count in zip(typed, unread, strict=True) if count]


def _second_name(column: Column) -> str:
    return f"{column.name}_{'date' if isinstance(column, Date) else 'number'}"


def _keep_as_text(table: TableProfile, column: Column, unread: int, counts: Counts) -> None:
    """Drafts a column as text. Where a type reads most values, a second column has those, and warns of the others."""
    text = Text(column.name, header=column.header, optional=column.optional, identifying=column.identifying)
    if unread <= (1 - TYPICAL_SHARE) * counts["filled"] and not table.column(_second_name(column)):
        header, about = table.header_of(column), f"{column.name}, where it can be read."
        second = replace(column, name=_second_name(column), header=header, if_invalid="warn", about=about)
        table.columns.insert(table.columns.index(column) + 1, second)
        text = replace(text, header=header)
    elif isinstance(column, Date) and counts["short_year"] >= unread:
        table.notes.append(f"{column.name} is Text, since its years have two digits; make it a Date with century=.")
    table.put(text)


def _leave_out_totals(db: DuckDBPyConnection, table: TableProfile) -> None:
    """Drops the total of columns that become rows, since it would stand on each of those rows."""
    for figures in table.wide:
        for column in [c for c in table.columns if c.name not in (figures, *named_in(table.wide))]:
            is_total = bool(ONLY_TOTAL.fullmatch(table.header_of(column)))
            if isinstance(column, Quantity) and isinstance(table.column(figures), Quantity) and not is_total:
                rows = f"""SELECT any_value({name(column.name)}) AS own, sum({name(figures)}) AS total, count(*) AS n
                           FROM {name(table.name)} GROUP BY _row % {ROWS_PER_COLUMN}"""
                query = f"SELECT bool_and(abs(own - total) < 1e-6) AND count(own) FILTER (n > 1) > 1 FROM ({rows})"
                (is_total,) = one_row(db, query)
            if is_total:
                table.columns.remove(column)
                table.notes.append(f"{table.header_of(column)} adds up the other columns, and stays in the raw layer.")


def _as_text(shape: Shape) -> Table:
    """Headers that are years, months or days become rows, since the next file will have one more."""
    columns, periods = text_columns(shape), {part.period for part in shape.parts}
    if len(periods) > 1 or not (period := periods.pop()):
        return Table(shape.name, columns=columns, sheets=shape.sheets)
    taken = {column.name for column in columns}
    period, value = (next(n for n in (each, f"{each}_2", f"{each}_3") if n not in taken) for each in (period, "value"))
    columns += [(Integer if period.startswith("year") else Date)(period), Text(value)]
    return Table(shape.name, columns=columns, sheets=shape.sheets, wide={value: f"{{{period}}}"})


def text_columns(shape: Shape) -> list[Column]:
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
