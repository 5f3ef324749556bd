"""Keeps erased people out of the raw layer, and so out of everything that is made from it.

Their rows stay in place, blank, so that no other row's number changes and the ledger still counts them.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from pipeline.engine.parquet_files import ENCODED_TEXT, parquet_writer
from pipeline.engine.steps.raw_tables import RawTables
from pipeline.engine.task import Task
from pipeline.hashing import digest
from pipeline.model.facts import parts_seen
from pipeline.model.file_facts import FileFacts, FileRef, hashes_by_file
from pipeline.model.names import snake_case
from pipeline.model.owners import Owner, owner_of, raw_cells
from pipeline.model.rewording import renamed
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.sqltext import BLANKS, name, parquet
from pipeline.store.erasures import Erasures, folded, text_of
from pipeline.store.steps import Steps

_PLACE = ("_batch", "_file", "_sheet", "_row", "_loaded_at")
_SEPARATORS = r"[,;\t|]"


class Erasing:
    """Stands between a build and its raw tables, wherever those come from."""

    def __init__(self, raw: RawTables, erasures: Erasures, before: Steps) -> None:
        self._raw, self._erasures, self.delivery = raw, erasures, raw.delivery
        reads = (manifest for manifest in before.values() if manifest.kind == "read")
        self._done = {each.fingerprint for each in reads if each.file.get("erasures") == erasures.ids}

    @cached_property
    def files(self) -> dict[str, FileRef]:
        names = [name for file in self._raw.files.values() for name in hashes_by_file(file)]
        return renamed({"files": self._raw.files}, self._erasures.renames(names))["files"]

    def fingerprint(self, table: str, recipe: str) -> str:
        own = self._raw.fingerprint(table, recipe)
        return own if own in self._done else digest(own, self._erasures.ids)

    def write(self, task: Task, table: Table) -> FileFacts:
        file, path = self._raw.write(task, table), task.target("raw")
        marked = _Marked(task.connection, self._erasures, task.plan.source, table, task.scope, file, parquet(path))
        rows, cells = marked.rows(), marked.cells()
        names = [name for part in parts_seen(file) for name in (part["file"], part["sheet"])]
        renames = self._erasures.renames(list(filter(None, dict.fromkeys(names))))
        if rows or cells or renames:
            _blank(path, rows, cells, renames)
        erased = rows.union(file.get("erased", ()))
        file = renamed(file, renames) | {"erasures": self._erasures.ids, "erased": sorted(erased)}
        if odd := file.get("oddities"):
            file["oddities"] = {oddity: [row for row in its if row not in erased] for oddity, its in odd.items()}
        return file


def whole_row(table: Table, headers: Collection[str]) -> list[str]:
    return [*headers, "_line", *table.reads_its_place]


def owner_cells(table: Table, owner: Owner) -> Iterator[list[str]]:
    """The ways in which a raw row can say whose it is. A row of changes has a column for its record's id."""
    yield raw_cells(table, [owner.column])
    if table.updates:
        yield [snake_case(table.updates.header)]


def words_of(line: str) -> set[str]:
    """What could be an id in a line that cannot be split."""
    cells = (folded(cell.strip(' "')) for cell in re.split(_SEPARATORS, line))
    return {*cells, *re.findall(r"\w+(?:[-.]\w+)*", line.lower())}


def owner_in(line: str, headers: Sequence[str], cells: Sequence[str]) -> str:
    """A short id could be any cell's value, so it counts only in its own column's place."""
    at = headers.index(cells[0]) if len(cells) == 1 and cells[0] in headers else len(line) + 1
    return folded("".join(re.split(_SEPARATORS, line)[at : at + 1]).strip(' "'))


@dataclass(frozen=True)
class _Marked:
    """What the marks of every erasure find in one raw table."""

    db: DuckDBPyConnection
    erasures: Erasures
    source: Source
    table: Table
    scope: str
    file: FileFacts
    raw: str

    def rows(self) -> set[int]:
        owner, found = owner_of(self.source, self.table), set[int]()
        cells = raw_cells(self.table, [owner.column]) if owner else []
        kinds = {each.kind for table in self.source.tables if (each := owner_of(self.source, table))}
        marks = self.erasures.marks("person", self.scope) if owner else []
        people = {h for mark in marks if owner and (len(kinds) == 1 or mark.table == owner.kind) for h in mark.hashes}
        for columns in owner_cells(self.table, owner) if owner else ():
            found |= self._matching(columns, people)
        unowned = " AND ".join(f"coalesce(trim({name(c)}, {BLANKS}), '') = ''" for c in self._present(cells)) or "true"
        for does, where in (("erase", "true"), ("erase_unowned", unowned)):
            for named, hashes in self._by_columns(does).items():
                found |= self._matching(named or whole_row(self.table, self.file["headers"]), hashes, where)
        distinctive, headers = self.erasures.hashes("in_a_line"), list(self.file["headers"])
        for row, line in self.db.execute(f"SELECT _row, _line FROM {self.raw} WHERE _line IS NOT NULL").fetchall():
            is_theirs = self.erasures.hashed(owner_in(line, headers, cells)) in people
            if is_theirs or not distinctive.isdisjoint(map(self.erasures.hashed, words_of(line))):
                found.add(row)
        return found

    def cells(self) -> dict[str, set[int]]:
        """By column, the other people's rows that name the person there."""
        found = {column: self._matching([column], hashes) for (column,), hashes in self._by_columns("clear").items()}
        return {column: rows for column, rows in found.items() if rows}

    def _by_columns(self, does: str) -> dict[tuple[str, ...], set[str]]:
        hashes = defaultdict(set)
        for mark in (mark for mark in self.erasures.marks(does, self.scope) if mark.table == self.table.name):
            hashes[tuple(mark.columns)].update(mark.hashes)
        return hashes

    @cached_property
    def _columns(self) -> set[str]:
        return {column for column, *_ in self.db.execute(f"DESCRIBE FROM {self.raw}").fetchall()}

    def _present(self, columns: Sequence[str]) -> list[str]:
        return [column for column in columns if column in self._columns]

    def _matching(self, columns: Sequence[str], hashes: Collection[str], where: str = "true") -> set[int]:
        """Each distinct text is hashed once."""
        if not hashes or not (present := self._present(columns)):
            return set()
        joined = " || chr(31) || ".join(f"replace(coalesce({name(c)}, ''), chr(31), ' ')" for c in present)
        rows = f"(SELECT _row, {joined if present[1:] else name(present[0])} AS text FROM {self.raw} WHERE {where})"

        def is_marked(text: str) -> bool:
            cells = dict.fromkeys(columns) | dict(zip(present, text.split("\x1f", len(present) - 1), strict=True))
            return self.erasures.hashed(text_of(cells)) in hashes

        distinct = self.db.sql(f"SELECT DISTINCT text FROM {rows} WHERE text <> ''").to_arrow_reader(50_000)
        if not (texts := [text for batch in distinct for text in batch[0].to_pylist() if is_marked(text)]):
            return set()
        return {row for (row,) in self.db.execute(f"SELECT _row FROM {rows} WHERE text IN ?", [texts]).fetchall()}


def _blank(path: Path, rows: set[int], cells: Mapping[str, set[int]], renames: Mapping[str, str]) -> None:
    old = path.rename(path.with_name("whole.parquet"))
    texts = [field.name for field in pq.read_schema(old) if field.type in (pa.string(), ENCODED_TEXT)]
    theirs = pa.array(sorted(rows), pa.int64())
    with pq.ParquetFile(old, read_dictionary=texts) as whole, parquet_writer(path, whole.schema_arrow) as writer:
        for number in range(whole.num_row_groups):
            group = whole.read_row_group(number)
            is_theirs, columns = (
                pc.is_in(group["_row"], theirs),
                dict(zip(group.column_names, group.columns, strict=True)),
            )
            for column in texts:
                gone = None if column in _PLACE else is_theirs
                if column in cells:
                    gone = pc.or_(is_theirs, pc.is_in(group["_row"], pa.array(sorted(cells[column]), pa.int64())))
                change = (lambda text: renames.get(text, text)) if renames and column in _PLACE else None
                columns[column] = _without(group[column].combine_chunks(), gone, change)
            writer.write_table(pa.table(columns, whole.schema_arrow))
    old.unlink()


def _without(
    cells: pa.DictionaryArray, gone: pa.ChunkedArray | None, change: Callable[[str], str] | None
) -> pa.DictionaryArray:
    """Parquet stores a column's whole dictionary, so that must lose the values too."""
    if (
        not change
        and (gone is None or not pc.any(gone).as_py())
        and len(pc.unique(cells.indices).drop_null()) == len(cells.dictionary)
    ):
        return cells
    indices = cells.indices if gone is None else pc.if_else(gone.combine_chunks(), None, cells.indices)
    used = indices.dictionary_encode()
    values = cells.dictionary.take(used.dictionary)
    return pa.DictionaryArray.from_arrays(
        used.indices, pa.array(map(change, values.to_pylist()), pa.string()) if change else values
    )
