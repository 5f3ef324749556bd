"""A batch's stored raw tables, standing in for its delivery under a declaration that may have changed since."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import cast

from pipeline.engine.database import write_parquet
from pipeline.engine.judging.values.typed import raw_rows
from pipeline.engine.plan import Plan
from pipeline.engine.reading.chunks import Header
from pipeline.engine.reading.naming import name_columns, spellings_of
from pipeline.engine.reading.raw import ORIGIN, write_absent
from pipeline.engine.task import Task
from pipeline.errors import StepError
from pipeline.hashing import digest
from pipeline.model.declaration.feeds import Delivery
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.names import loose
from pipeline.model.settings.resolving import Settings
from pipeline.sqltext import name, names
from pipeline.store.lake.batches import Batch
from pipeline.store.lake.steps import Manifest, Steps, altered_tables, table_file


def fitted(source: Source, settings: Settings, batch: Batch, before: Steps) -> Source:
    """A column that was declared after the batch came is empty in it, even if it is required now."""
    manifests = {manifest.step: manifest for manifest in before.values()}

    def fit(table: Table) -> Table:
        read = manifests.get(f"read.{table.name}")
        if not read or not _is_from_a_file(read.file):
            return table
        relaxed = replace(table, columns=[replace(c, required=False, optional=True) for c in table.columns])
        new_names = _new_names(relaxed, settings, read.file)
        absent = [c for c in table.file_columns if c.raw_name not in new_names.values()]
        if not (needed := [c for c in absent if c.required or not c.optional]):
            return table
        declared = {column.raw_name for column in table.file_columns}
        unread = set(read.file.get("unknown_columns", ()))
        given_up = [
            header
            for old, header in read.file["headers"].items()
            if header and header not in unread and new_names[old] not in declared
        ]
        # With another column given up at once, it was probably renamed, and its values would be lost.
        if given_up or any(column.name in table.key for column in needed):
            renamed = f"If it was called '{given_up[0]}', add that to its aliases. " if given_up else ""
            raise StepError(
                f"The declaration has changed, and the {table.name} table of batch '{batch.name}' has no column "
                f"{needed[0].name}. {renamed}If it is new, declare it with optional=True and not required."
            )
        return replace(table, columns=[relaxed.column(c.name) if c in needed else c for c in table.columns])

    return replace(source, tables=[fit(table) for table in source.tables])


def _is_from_a_file(file: FileFacts) -> bool:
    return bool(file["file"]) and not file.get("fed")


def _new_names(table: Table, settings: Settings, file: FileFacts) -> dict[str, str]:
    """Returns each stored column's raw name under today's declaration."""
    declared = {column.raw_name: column.header or column.name for column in table.file_columns}
    known = {loose(each): raw for raw, options in spellings_of(table, settings).items() for each in options}
    # A raw name has no signs, so one that was `% positive`'s may be `Positive`'s now. The header then decides.
    owners = {old: known.get(loose(header), old) for old, header in file["headers"].items()}
    moved = {
        old for old, owner in owners.items() if owner != old and loose(declared.get(old, "")) != loose(declared[owner])
    }
    moved -= {old for old in moved if owners.get(owners[old]) == owners[old]}
    if not _is_from_a_file(file) or (declared.keys() <= file["headers"].keys() and not moved & declared.keys()):
        return {old: old for old in file["headers"]}
    cells = [header if old in moved else declared.get(old, header) for old, header in file["headers"].items()]
    header = name_columns(
        str(file["file"]), Header("", file["header_row"], cells, cells), table, settings, file.get("labels", ())
    )
    return dict(zip(file["headers"], header.names, strict=True))


class StoredRaw:
    def __init__(self, plan: Plan, settings: Settings, batch: Batch, before: Steps) -> None:
        self.files, self.delivery = batch.files, Delivery({}, [])
        self._plan, self._settings, self._batch = plan, settings, batch
        self._fingerprints = dict(batch.steps)
        self._stored = {manifest.step: (folder, manifest) for folder, manifest in before.items()}

    def fingerprint(self, table: str, recipe: str) -> str:
        stored, found = self._fingerprints.get(f"read.{table}"), self._stored.get(f"read.{table}")
        if stored and (not found or self._fits(self._plan.source.table(table), found[1])):
            return stored
        return digest(stored, recipe)

    def write(self, task: Task, table: Table) -> FileFacts:
        step = f"read.{table.name}"
        if step not in self._fingerprints:
            return write_absent(table, task.target("raw"))
        if step not in self._stored or altered_tables(*self._stored[step]) or not self._stored[step][1].sound:
            raise StepError(
                f"The raw {table.name} table of batch '{self._batch.name}' is missing or damaged; "
                f"put its delivery back at {self._batch.path} and run it again."
            )
        folder, manifest = self._stored[step]
        if not manifest.file["file"]:
            return write_absent(table, task.target("raw"))
        raw = table_file(folder, str(manifest.table_in("raw")))
        if self._fits(table, manifest) and "parts" in manifest.file and not any(c.in_raw for c in table.columns):
            shutil.copyfile(raw, task.target("raw"))
            return manifest.file
        return self._renamed(task, table, raw, manifest.file)

    def _fits(self, table: Table, read: Manifest) -> bool:
        if not (stored := read.tables.get(self._plan.raw_name(table))):
            return False
        needed = {c.raw_name for c in table.file_columns if not c.optional} | {
            c.name for c in table.columns if c.in_raw
        }
        same = all(old == new for old, new in _new_names(table, self._settings, read.file).items())
        return same and needed <= stored.columns.keys()

    def _renamed(self, task: Task, table: Table, raw: Path, file: FileFacts) -> FileFacts:
        new = _new_names(table, self._settings, file)
        declared = {column.raw_name: column for column in table.file_columns}
        columns = [f"{name(old)} AS {name(now)}" for old, now in new.items()]
        columns += [f"NULL::VARCHAR AS {name(c)}" for c in declared if c not in new.values() and file.get("fed")]
        query = f"SELECT {', '.join(columns)}, {names(ORIGIN)} FROM {raw_rows(raw, file)} ORDER BY _row"
        write_parquet(task.connection, query, task.target("raw"))
        facts = file.copy()
        facts["headers"] = {new[old]: header for old, header in file["headers"].items()}
        for trait in (
            "padded_columns",
            "decomposed_columns",
            "error_columns",
            "garbled_columns",
            "dated_columns",
            "null_columns",
        ):
            facts[trait] = [new[column] for column in cast(list[str], file.get(trait, []))]
        facts["unknown_columns"] = [
            head for column, head in facts["headers"].items() if head and column not in declared
        ]
        return facts
