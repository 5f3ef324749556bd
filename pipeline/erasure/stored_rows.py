"""Searches every raw table that a source has stored: published or not, current or left by an earlier run."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from pipeline.engine.database import records
from pipeline.engine.judging.values.typed import NOT_A_VALUE
from pipeline.engine.parquet_files import ENCODED_TEXT
from pipeline.engine.steps.erasing import whole_row
from pipeline.model.file_facts import FileFacts
from pipeline.model.implied import AMENDED
from pipeline.model.rewording import replacing_words
from pipeline.model.tables import Table
from pipeline.sqltext import BLANKS, literal, name, parquet
from pipeline.store.batches import Batch
from pipeline.store.erasures import folded, text_of
from pipeline.store.home import Home
from pipeline.store.published import Edition, runs_in_use
from pipeline.store.steps import Manifest, read_manifest, step_folder, table_file

_NOTHING = {"", *map(folded, NOT_A_VALUE)}


@dataclass(frozen=True, eq=False)
class RawTable:
    batch: str
    table: str
    path: Path
    file: FileFacts
    columns: Collection[str]
    is_current: bool
    """It is of its batch's latest run."""
    kept: Path | None = None
    kept_columns: Collection[str] = ()
    findings: Path | None = None


@dataclass(eq=False)
class Row:
    among: RawTable
    table: Table
    cells: dict[str, str | None]
    """By raw column."""
    typed: dict[str, str | None] = field(default_factory=dict)
    """If it is kept."""
    key: str | None = None
    is_amended: bool = False

    def value(self, column: str) -> str:
        """As the source reads it, where that is known."""
        declared = self.table.column(column)
        if column in self.typed:
            return self.typed[column] or ""
        if self.key and list(self.table.record_columns) == [column]:
            return self.key
        text = "" if declared.sql else (self.cells.get(declared.raw_name) or "").strip()
        return "" if folded(text) in _NOTHING or text in declared.missing else text

    def text(self, columns: Sequence[str] | None = None) -> str:
        """What a mark on these raw columns hashes. By default, on the whole row."""
        marked = whole_row(self.table, self.among.file["headers"]) if columns is None else columns
        return text_of({column: self.cells.get(column) for column in marked})


def raw_tables_of(home: Home, batch: Batch, edition: Edition | None) -> Iterator[RawTable]:
    root = home.batch_folder(batch.source, batch.name)
    runs = runs_in_use(batch, edition)
    for folder in sorted(root.glob("steps/read.*")):
        if not (read := read_manifest(folder)) or not (path := _file_in(folder, read, "raw")):
            continue
        table, own = read.step.removeprefix("read."), [run for run in runs if run.get(read.step) == read.fingerprint]
        judging = step_folder(root, f"judge.{table}", own[0].get(f"judge.{table}", "") if own else "")
        judged = read_manifest(judging)
        kept, findings = (_file_in(judging, judged, role) if judged else None for role in ("kept", "findings"))
        columns, kept_columns = (pq.read_schema(each).names if each else () for each in (path, kept))
        is_current = batch.steps.get(read.step) == read.fingerprint
        yield RawTable(batch.name, table, path, read.file, columns, is_current, kept, kept_columns, findings)


def _file_in(folder: Path, manifest: Manifest, role: str) -> Path | None:
    path = table_file(folder, str(manifest.table_in(role)))
    return path if path.exists() else None


class StoredRows:
    def __init__(self, db: DuckDBPyConnection, raw_tables: Iterable[RawTable]) -> None:
        self._db, self.raw_tables = db, defaultdict[str, list[RawTable]](list)
        for each in raw_tables:
            self.raw_tables[each.table].append(each)
        self._rows: dict[tuple[RawTable, int], Row] = {}
        self._found: dict[object, list[Row]] = {}

    def having(self, table: Table, column: str, values: Collection[str], *, among_several: bool = False) -> list[Row]:
        """The rows with one of these folded values, as delivered or as corrected."""
        if values and (asked := (table.name, column, frozenset(values), among_several)) not in self._found:
            declared, sought = table.column(column), literal(sorted(values))

            def has(held: str, *, is_padded: bool = False) -> str:
                text = f"lower(trim({name(held)}, {BLANKS}))" if is_padded else f"lower({name(held)}::VARCHAR)"
                return f"list_has_any(string_split({text}, ' '), {sought})" if among_several else f"{text} IN {sought}"

            def queries(raw: RawTable) -> Iterator[str]:
                if not declared.sql and declared.raw_name in raw.columns:
                    is_padded = declared.raw_name in raw.file.get("padded_columns", ())  # Trimming is slow.
                    yield f"SELECT _row FROM {parquet(raw.path)} WHERE {has(declared.raw_name, is_padded=is_padded)}"
                if raw.kept and column in raw.kept_columns:
                    yield f"SELECT _row FROM {parquet(raw.kept)} WHERE {has(column)}"
                if raw.findings and list(table.record_columns) == [column]:
                    yield f"SELECT row_number FROM {parquet(raw.findings)} WHERE {has('record_key')}"

            tables = (raw for raw in self.raw_tables[table.name] if raw.file["rows_read"])
            self._found[asked] = [row for raw in tables for row in self._fetch(table, raw, list(queries(raw)))]
        return self._found[asked] if values else []

    def malformed(self, table: Table) -> Iterator[Row]:
        for raw in self.raw_tables[table.name]:
            yield from self._fetch(table, raw, [f"SELECT _row FROM {parquet(raw.path)} WHERE _line IS NOT NULL"])

    def mentioning(self, table: Table, words: Collection[str], but: Collection[str]) -> Iterator[tuple[Row, str]]:
        """Each row and raw column in which one of these stands, with no letter or digit touching it."""
        for raw in self.raw_tables[table.name]:
            texts = [f.name for f in pq.read_schema(raw.path) if f.type in (pa.string(), ENCODED_TEXT)]
            columns = [column for column in raw.file["headers"] if column in texts and column not in but]
            for column, found in _texts_with(raw.path, columns, words).items():
                query = f"SELECT _row FROM {parquet(raw.path)} WHERE {name(column)} IN {literal(sorted(found))}"
                yield from ((row, column) for row in self._fetch(table, raw, [query]))

    def _fetch(self, table: Table, raw: RawTable, queries: Sequence[str]) -> list[Row]:
        numbers = sorted({row for query in queries for (row,) in self._db.execute(query).fetchall()})
        if new := [number for number in numbers if (raw, number) not in self._rows]:

            def of(path: Path, column: str = "_row") -> str:
                return (
                    f"FROM {parquet(path)} WHERE {column} BETWEEN {new[0]} AND {new[-1]} AND {column} IN {literal(new)}"
                )

            for cells in records(self._db, f"SELECT COLUMNS(*)::VARCHAR {of(raw.path)}"):
                self._rows[raw, int(cells["_row"])] = Row(raw, table, cells)
            for typed in records(self._db, f"SELECT COLUMNS(*)::VARCHAR {of(raw.kept)}") if raw.kept else ():
                self._rows[raw, int(typed["_row"])].typed = typed
            asked = f"SELECT row_number, max(record_key), bool_or(rule = '{AMENDED}')"
            found = raw.findings and self._db.execute(f"{asked} {of(raw.findings, 'row_number')} GROUP BY 1").fetchall()
            for number, key, is_amended in found or ():
                self._rows[raw, number].key, self._rows[raw, number].is_amended = key, is_amended
        return [self._rows[raw, number] for number in numbers]


def _texts_with(path: Path, columns: Sequence[str], words: Collection[str]) -> Mapping[str, set[str]]:
    """Only each column's dictionary is searched, which is far shorter than the column."""
    pattern, without = "|".join(map(re.escape, words)), replacing_words(dict.fromkeys(words, ""))

    def in_group(number: int) -> list[tuple[str, str]]:
        group = pq.ParquetFile(path, read_dictionary=columns).read_row_group(number, columns, use_threads=False)
        texts = ((column, chunk.dictionary) for column in columns for chunk in group[column].chunks)
        hits = ((column, own.filter(pc.match_substring_regex(own, pattern, ignore_case=True))) for column, own in texts)
        return [(column, text) for column, own in hits for text in own.to_pylist() if without(text) != text]

    found = defaultdict(set)
    with ThreadPoolExecutor(2) as pool:
        for column, text in chain(*pool.map(in_group, range(pq.read_metadata(path).num_row_groups if columns else 0))):
            found[column].add(text)
    return found
