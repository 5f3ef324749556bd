"""Finds rows by their values in all of a source's raw tables at once, and says whose each is."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.batches.kinds import kind_of
from pipeline.batches.view import configured_for
from pipeline.engine.database import database_for, records
from pipeline.engine.judging.values.spellings import Spelling
from pipeline.engine.judging.values.typed import read_as
from pipeline.model.columns.types import Column, Integer, Text
from pipeline.model.declaration.ids import Referral
from pipeline.model.declaration.people import PeopleList
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.implied import AMENDED, MALFORMED
from pipeline.model.settings.resolving import resolve
from pipeline.people.raw_tables import RawTable, Row, raw_tables_of
from pipeline.sqltext import literal, name, parquet, trimmed
from pipeline.store.deciding.erasures import as_whole_number, folded
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, list_batches
from pipeline.store.lake.published import editions_by_batch

Key = tuple[str, ...]
"""Folded values."""


@dataclass(frozen=True)
class Comparison:
    """What a value is compared as, in SQL and again in Python."""

    condition: str
    forms: Callable[[str], Iterable[str]]


EXACTLY = Comparison("{text} IN {sought}", lambda text: [text])
AMONG_SEVERAL = Comparison(
    "list_has_any(string_split({text}, ' ') || regexp_split_to_array({text}, '[ |]'), {sought})",
    lambda text: {*text.split(" "), *re.split("[ |]", text)},
)
LOOSELY = Comparison(
    r"regexp_replace(regexp_replace({text}, '^(\d+)\.0+$', '\1'), '[^\pL\pN]', '', 'g') IN {sought}",
    lambda text: [loosened(text)],
)


def loosened(text: str) -> str:
    """Drops letter case, spaces and punctuation. A number keeps its decimal point, since 7.0 is 7 and not 70."""
    text = as_whole_number(folded(text))
    return text if re.fullmatch(r"\d+\.\d+", text) else re.sub(r"[\W_]", "", text)


class Lake:
    """The stored rows of a home's sources, each read when it is first asked for."""

    def __init__(self, home: Home, db: DuckDBPyConnection) -> None:
        self.home, self.db = home, db
        self._batches: dict[str, list[Batch]] = {}
        self._variants: dict[str, list[StoredRows]] = {}

    def batches(self, source: Source) -> list[Batch]:
        if source.name not in self._batches:
            every = list_batches(self.home, source.name)
            self._batches[source.name] = [batch for batch in every if kind_of(source, batch).is_real]
        return self._batches[source.name]

    def variants(self, source: Source) -> list["StoredRows"]:
        if source.name not in self._variants:
            editions = editions_by_batch(self.home, source.name)
            by_scope = defaultdict(list)
            for batch in (batch for batch in self.batches(source) if batch.steps):
                by_scope[batch.scope].append(batch)
            self._variants[source.name] = [
                StoredRows(
                    self,
                    configured_for(self.home, source, batches[-1])[0],
                    scope,
                    (raw for batch in batches for raw in raw_tables_of(self.home, batch, editions.get(batch.name))),
                )
                for scope, batches in by_scope.items()
            ]
        return self._variants[source.name]


@contextmanager
def open_lake(home: Home, source: Source) -> Iterator[Lake]:
    """Opens the stored rows for searching, within that source's limit on memory."""
    with database_for("Finding the person", home, resolve(source, home.settings(), {})) as db:
        yield Lake(home, db)


class StoredRows:
    """The rows of one variant of a source."""

    def __init__(self, lake: Lake, source: Source, scope: str, raw_tables: Iterable[RawTable]) -> None:
        self.lake, self.source, self.scope, self.people = lake, source, scope, source.people
        self.raw_tables = defaultdict[str, list[RawTable]](list)
        for each in raw_tables:
            self.raw_tables[each.table].append(each)
        self._rows: dict[tuple[RawTable, int], Row] = {}
        self._index = defaultdict[tuple[str, str, Comparison], dict[str, list[Row]]](dict)

    def having(self, table: Table, columns: Sequence[str], keys: Collection[Key]) -> list[Row]:
        """The rows that have one of these keys, after every correction."""
        whole = {key for key in keys if all(key)}
        rows = self.candidates(table, columns[-1], {key[-1] for key in whole})
        return [row for row in rows if row.values(columns) in whole]

    def matching(self, table: Table, column: str, texts: Collection[str], how: Comparison) -> list[Row]:
        rows = self.candidates(table, column, texts, how)
        return [row for row in rows if any(form in texts for form in how.forms(folded(row.value(column))))]

    def candidates(self, table: Table, column: str, texts: Collection[str], how: Comparison = EXACTLY) -> list[Row]:
        """The rows that have one of these folded texts, whether as delivered or as corrected."""
        index = self._index[table.name, column, how]
        if unknown := set(texts) - index.keys() - {""}:
            index |= {text: [] for text in unknown}
            for row in self._search(table, table.column(column), sorted(unknown), how):
                forms = {
                    form for text in (row.value(column), row.delivered(column)) for form in how.forms(folded(text))
                }
                for text in forms & unknown:
                    index[text].append(row)
        return list(dict.fromkeys(row for text in sorted(texts) for row in index.get(text, ())))

    def whose(self, row: Row, seen: Collection[Row] = ()) -> set[tuple[PeopleList, Key]]:
        """The people to whom a row leads. Several, if it refers to a record that several have."""
        owner = self.people.owner(row.table)
        if owner and all(key := row.values(owner.columns)):
            return {(owner.people, key)}
        found = set()
        for way in self.people.ways_to_its_person(row.table):
            parents = [each for each in self.parents(way, [row.values(way.columns)]) if each[1] not in seen]
            # A snapshot may number its records anew, so a parent in the row's own batch comes first.
            in_its_batch = [each for each in parents if each[0] is self and each[1].among.batch == row.among.batch]
            for stored, parent in in_its_batch or parents:
                found |= stored.whose(parent, [*seen, row])
        return found

    def parents(self, referral: Referral, keys: Collection[Key]) -> Iterator[tuple["StoredRows", Row]]:
        """The rows that a referral with one of these values names."""
        for stored in [self] if referral.source.name == self.source.name else self.lake.variants(referral.source):
            table, columns = stored.source.table(referral.parent.name), referral.parent_columns
            if referral.among_several:
                rows = stored.matching(table, columns[0], {text for (text,) in keys}, AMONG_SEVERAL)
            else:
                rows = stored.having(table, columns, keys)
            yield from ((stored, row) for row in rows)

    def malformed(self, table: Table) -> list[Row]:
        """The lines that could not be split into cells."""
        doubtful = {raw.path: raw for raw in self.raw_tables[table.name] if raw.may_have(MALFORMED.id)}
        return self._fetch(table, self._numbers(doubtful, "_line IS NOT NULL"))

    def amended(self, table: Table) -> list[Row]:
        """The rows that a steward has corrected."""
        judged = (raw for raw in self.raw_tables[table.name] if raw.may_have(AMENDED))
        files = {path: raw for raw in judged if (path := raw.made("findings"))}
        return self._fetch(table, self._numbers(files, f"rule = {literal(AMENDED)}", "row_number"))

    def where(self, table: Table, raw: RawTable, condition: str) -> list[Row]:
        return self._fetch(table, self._numbers({raw.path: raw}, condition))

    def _search(self, table: Table, column: Column, texts: list[str], how: Comparison) -> list[Row]:
        """Finds the rows with these texts in a column. One query reads all the files that hold it in the same way."""
        asked = defaultdict[tuple[str, str, str], dict[Path, RawTable]](dict)

        def ask(path: Path | None, raw: RawTable, text: str, row: str = "_row", type: str = "VARCHAR") -> None:
            if path:
                asked[text, row, type][path] = raw

        is_worked_out = bool(column.sql or column.parse or column.name in table.corrected_columns)
        for raw in (raw for raw in self.raw_tables[table.name] if raw.file["rows_read"]):
            is_delivered = not column.sql and column.raw_name in raw.columns
            if is_delivered:
                ask(raw.path, raw, _as_read(column, raw))
            may_differ = is_worked_out or not is_delivered or not isinstance(column, Text)
            if may_differ and column.name in raw.kept_columns:
                ask(raw.kept, raw, f"{name(column.name)}::VARCHAR", type=raw.kept_columns[column.name])
            if is_worked_out and list(table.record_columns) == [column.name]:
                ask(raw.made("findings"), raw, "record_key", "row_number")
            if raw.may_have(AMENDED):
                amended = f"if(rule = {literal(AMENDED)} AND column_name = {literal(column.name)}, new_value, NULL)"
                ask(raw.made("findings"), raw, amended, "row_number")
        found = []
        for (text, row, _), files in asked.items():
            found += self._numbers(files, how.condition.format(text=f"lower({text})", sought=literal(texts)), row)
        return self._fetch(table, found)

    def _numbers(self, files: Mapping[Path, RawTable], where: str, row: str = "_row") -> list[tuple[RawTable, int]]:
        """Each file must have the columns that the condition reads, with the same types. It is then opened once."""
        if not files:
            return []
        paths = literal([glob.escape(str(path)) for path in files])
        scan = f"read_parquet({paths}, hive_partitioning = false, filename = '_path')"
        found = self.lake.db.execute(f"SELECT _path, {row} FROM {scan} WHERE {where}").fetchall()
        return [(files[Path(path)], number) for path, number in found]

    def _fetch(self, table: Table, wanted: Iterable[tuple[RawTable, int]]) -> list[Row]:
        numbers = defaultdict(set)
        for raw, number in wanted:
            numbers[raw].add(number)
        for raw, own in numbers.items():
            if new := sorted(number for number in own if (raw, number) not in self._rows):
                self._rows |= {(raw, row.number): row for row in _read_rows(self.lake.db, table, raw, new)}
        in_order = (raw for raw in self.raw_tables[table.name] if raw in numbers)
        return [self._rows[raw, number] for raw in in_order for number in sorted(numbers[raw])]


def _has_spellings(column: Column) -> bool:
    """Whether different texts can be one id, as 4711 and 4711.0 are."""
    return not column.parse and (isinstance(column, Integer) or (isinstance(column, Text) and bool(column.values)))


def _as_read(column: Column, raw: RawTable) -> str:
    """SQL for a delivered cell as the source reads it, and as it stands if it cannot be read."""
    text = name(column.raw_name)
    if column.raw_name in raw.file.get("padded_columns", ()):  # Trimming is slow.
        text = trimmed(text)
    if column.raw_name in raw.file.get("decomposed_columns", ()):
        text = f"nfc_normalize({text})"
    if not _has_spellings(column):
        return text
    return f"coalesce({read_as(column, text, Spelling(decimal_marks=raw.decimal_marks(column.name)))}::VARCHAR, {text})"


def _read_rows(db: DuckDBPyConnection, table: Table, raw: RawTable, numbers: list[int]) -> Iterable[Row]:
    def chosen(path: Path, row: str = "_row") -> str:
        return (
            f"FROM {parquet(path)} WHERE {row} BETWEEN {numbers[0]} AND {numbers[-1]} AND {row} IN {literal(numbers)}"
        )

    spelt = [column for column in table.file_columns if _has_spellings(column) and column.raw_name in raw.columns]
    as_read = ", ".join(_as_read(column, raw) for column in spelt)
    rows = {}
    for cells in records(db, f"SELECT COLUMNS(*)::VARCHAR, [{as_read}] AS _read {chosen(raw.path)}"):
        read = dict(zip((column.name for column in spelt), cells.pop("_read"), strict=True))
        rows[int(cells["_row"])] = Row(raw, table, int(cells["_row"]), cells, read)
    for typed in records(db, f"SELECT COLUMNS(*)::VARCHAR {chosen(raw.kept)}") if raw.kept else ():
        rows[int(typed["_row"])].typed = typed
    if findings := raw.made("findings"):
        query = f"SELECT row_number, record_key, rule, column_name, new_value {chosen(findings, 'row_number')}"
        for number, key, rule, column, new_value in db.execute(query).fetchall():
            rows[number].key = key
            rows[number].amended |= {column: new_value} if rule == AMENDED else {}
    return rows.values()
