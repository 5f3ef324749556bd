"""Keeps erased people out of the raw layer, and so out of everything that is made from it.

Their rows stay in place, blank, so that no other row's number changes and the ledger still counts them.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.engine.parquet_files import ENCODED_TEXT, parquet_writer
from pipeline.engine.steps.marked_rows import MarkedRows
from pipeline.engine.steps.raw_tables import RawTables
from pipeline.engine.task import Task
from pipeline.hashing import digest
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, FileRef, hashes_by_file
from pipeline.model.facts.steps import parts_seen
from pipeline.model.privacy.rewording import renamed
from pipeline.store.deciding.erasures import Erasures
from pipeline.store.lake.steps import Steps

_PLACE = ("_batch", "_file", "_sheet", "_row", "_loaded_at")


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
        marked = MarkedRows(task, self._erasures, table, file)
        rows, mentions, places = marked.theirs, marked.mentions(), marked.places_kept()
        cells = {cell: (rows - places.get(cell, set())) | mentions.get(cell, set()) for cell in (*mentions, *places)}
        names = [name for part in parts_seen(file) for name in (part["file"], part["sheet"])]
        renames = self._erasures.renames(list(filter(None, dict.fromkeys(names))))
        if rows or cells or renames:
            _blank(path, rows, cells, renames)
        erased = rows.union(file.get("erased", ()))
        file = renamed(file, renames) | {"erasures": self._erasures.ids, "erased": sorted(erased)}
        if odd := file.get("oddities"):
            file["oddities"] = {oddity: [row for row in its if row not in erased] for oddity, its in odd.items()}
        return file


def _blank(path: Path, rows: set[int], exceptions: Mapping[str, set[int]], renames: Mapping[str, str]) -> None:
    """Empties these rows. In a column of `exceptions`, it empties the rows that are given there instead."""
    old = path.rename(path.with_name("whole.parquet"))
    texts = [field.name for field in pq.read_schema(old) if field.type in (pa.string(), ENCODED_TEXT)]
    usual = pa.array(sorted(rows), pa.int64())
    by_column = {column: pa.array(sorted(own), pa.int64()) for column, own in exceptions.items()}
    with pq.ParquetFile(old, read_dictionary=texts) as whole, parquet_writer(path, whole.schema_arrow) as writer:
        for number in range(whole.num_row_groups):
            group = whole.read_row_group(number)
            is_theirs = pc.is_in(group["_row"], usual)
            columns = dict(zip(group.column_names, group.columns, strict=True))
            for column in texts:
                gone = None if column in _PLACE else is_theirs
                if column in by_column:
                    gone = pc.is_in(group["_row"], by_column[column])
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
