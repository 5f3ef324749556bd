"""Reads sample files, and works out each column's type."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from pipeline.engine.database import connect_in_memory, records, workspace
from pipeline.engine.judging.spellings import find_spellings
from pipeline.engine.judging.typed import NOT_A_VALUE, text_rows, typed_rows
from pipeline.engine.reading.delivery import stem
from pipeline.engine.reading.raw import open_file, write_raw
from pipeline.model.columns import Boolean, Code, Column, Date, Integer, Number, Text, Timestamp
from pipeline.model.names import loose
from pipeline.model.rules import Rule
from pipeline.model.settings import Settings
from pipeline.model.source import DateOrder
from pipeline.model.tables import Table
from pipeline.sqltext import literal, name, parquet

# Samples hold faults too, so a type need not fit every value.
TYPICAL_SHARE = 0.7
ID_LIKE = re.compile(r"(^|_)(id|[a-z]*code|no|nr|number|key|zip|phone|mrn|ssn|uuid)($|_)")
IDENTIFYING = re.compile(
    r"name|^first$|^last$|birth|(^|_)(dob|born|nin|cpr|mrn|ssn|zip|lat|lon)($|_)|address|street|postcode|phone|mobile"
    r"|mail|national|passport|licen[cs]e|latitude|longitude"
)


@dataclass
class TableProfile:
    name: str
    file: str
    rows: int
    columns: list[Column]
    date_orders: set[DateOrder]
    key: list[str] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        return [] if loose(self.file) == loose(self.name) else [self.file]

    def declaration(self) -> Table:
        return Table(self.name, columns=self.columns, key=self.key, rules=self.rules, files=self.files)


def date_order_of(tables: Sequence[TableProfile]) -> DateOrder | None:
    orders = set().union(*(table.date_orders for table in tables))
    return orders.pop() if len(orders) == 1 else None


@contextmanager
def profile_tables(
    files: Mapping[str, Path], settings: Settings
) -> Iterator[tuple[DuckDBPyConnection, list[TableProfile]]]:
    """While it is open, the connection has each sample, typed, under its table's name."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        workspace(connect_in_memory, settings, Path(scratch) / "spill") as connection,
    ):
        yield connection, [_profile(connection, t, path, Path(scratch), settings) for t, path in files.items()]


def _profile(connection: DuckDBPyConnection, table: str, path: Path, scratch: Path, settings: Settings) -> TableProfile:
    raw = scratch / f"{table}.parquet"
    file = write_raw(*open_file(path, None, settings), raw, "sample", datetime.now(), lambda rows: None)
    columns, orders_matter = [], []
    for column, header in file["headers"].items():
        if loose(header):
            counts = _count_kinds(connection, parquet(raw), column)
            options: dict[str, Any] = {"identifying": bool(IDENTIFYING.search(column))}
            options["header"] = None if loose(header) == loose(column) else header
            columns.append(_kind(column, counts)(column, **options))
            if counts["day_and_month"] and isinstance(columns[-1], Date):
                orders_matter.append(column)
    declared = Table(table, columns=columns)
    texts = text_rows(declared, parquet(raw), file)
    spellings = find_spellings(connection, texts, declared, settings, file, ())
    connection.execute(f"CREATE TABLE {name(table)} AS FROM {typed_rows(declared, texts, spellings, {})}")
    orders: set[DateOrder] = {"mdy" if spellings[column].month_first else "dmy" for column in orders_matter}
    return TableProfile(table, stem(path), file["rows_read"], columns, orders)


def _count_kinds(connection: DuckDBPyConnection, scan: str, column: str) -> dict[str, int]:
    (counts,) = records(
        connection,
        rf"""SELECT count(*) AS filled,
                    count(*) FILTER (regexp_matches(t, '^0\d+$|^\d{{12,}}$') OR hp_lost_digits(t)) AS code,
                    count(*) FILTER (hp_boolean(t) IS NOT NULL AND NOT regexp_matches(t, '\d')) AS boolean,
                    count(*) FILTER (regexp_matches(t, '^[+-]?\d+$')) AS integer,
                    count(hp_number_text(t, '.')) AS number,
                    count(coalesce(hp_date(t, false, 2000), hp_date(t, true, 2000))) AS date,
                    count(*) FILTER (regexp_matches(t, '\d:\d\d')
                                     AND NOT regexp_matches(t, '[T ]0?0:00(:00)?Z?$')) AS time,
                    count(hp_date_part(t, 1)) AS day_and_month
             FROM (SELECT trim({name(column)}) AS t FROM {scan} LIMIT 50000)
             WHERE t <> '' AND t NOT IN {literal(NOT_A_VALUE)}""",
    )
    return counts


def _kind(column: str, counts: Mapping[str, int]) -> type[Column]:
    typical = {kind for kind, count in counts.items() if count and count >= TYPICAL_SHARE * counts["filled"]}
    if ID_LIKE.search(column) and not column.startswith(("number_of", "no_of")):
        return Code
    if "date" in typical and ("integer" not in typical or re.search("date|dob|born", column)):
        return Timestamp if counts["time"] else Date
    if "number" in typical:
        return Code if counts["code"] else Integer if counts["integer"] == counts["number"] else Number
    return Boolean if counts["boolean"] == counts["filled"] > 0 else Text
