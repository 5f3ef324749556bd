"""Writes a table's parts to the raw layer, as one table of text.

Each row gets `_batch`, `_file`, `_sheet`, `_row` and `_loaded_at`, and a line that cannot be split is kept whole in
`_line`. Rows are streamed, so no table has to fit in memory.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.engine.parquet_files import GROUP_BYTES, encoded, parquet_writer
from pipeline.engine.reading.chunks import Chunk
from pipeline.engine.reading.formats import unreadable
from pipeline.engine.reading.oddities import Oddities
from pipeline.engine.reading.parts import BadPart, Opener, OpenPart, none_is_readable
from pipeline.engine.reading.traits import Traits
from pipeline.engine.reading.wide import Lengthener
from pipeline.errors import DeliveryError
from pipeline.model.declaration.feeds import Delivery, File
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, Oddity, PartFacts
from pipeline.model.facts.places import ROWS_PER_PART, part_name
from pipeline.model.facts.steps import with_problem
from pipeline.model.privacy.masking import looks_like_a_label
from pipeline.model.rules.merging import GONE
from pipeline.model.settings.resolving import Settings

ORIGIN = {
    "_batch": pa.string(),
    "_file": pa.string(),
    "_row": pa.int64(),
    "_loaded_at": pa.timestamp("us"),
    "_line": pa.string(),
    "_sheet": pa.string(),
}


def raw_schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema(dict.fromkeys(names, pa.string()) | ORIGIN)


def raw_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Opens a Parquet file for the rows that `Traits.watch` returns."""
    return parquet_writer(path, encoded(schema.empty_table()).schema)


def write_absent(table: Table, target: Path) -> FileFacts:
    names = list(dict.fromkeys(column.raw_name for column in table.file_columns))
    pq.write_table(raw_schema(names).empty_table(), target)
    return {"file": None, "rows_read": 0, "header_row": 1, "headers": dict(zip(names, names, strict=True))}


@dataclass
class RawLayer:
    """Writes one table's raw rows, and notes what it sees of them on the way."""

    target: Path
    batch: str = ""
    loaded_at: datetime = datetime.min
    progress: Callable[[int], None] = lambda rows: None

    _parts: list[PartFacts] = field(default_factory=list)
    _headers: dict[str, str] = field(default_factory=dict)
    _unknown: dict[str, None] = field(default_factory=dict)
    _oddities: dict[Oddity, list[int]] = field(default_factory=dict)
    _traits: Traits = field(default_factory=Traits)
    _database_numbers: list[str] | None = None
    _fields: int = 0
    _rows_read: int = 0

    def write(self, files: Sequence[File], table: Table | None, settings: Settings) -> FileFacts:
        opener = Opener(table, settings)
        parts = opener.parts(files)
        first = list(islice(parts, 2 if len(files) == 1 else 0))
        if len(first) != 1:
            self._write_many(chain(first, parts))
        elif isinstance(only := first[0], BadPart):
            raise only.error
        else:
            with raw_writer(self.target, raw_schema(list(Lengthener(only.header, 0).headers))) as writer:
                for rows in self._rows_of(only, 0):
                    writer.write_table(self._inspected(rows))
            if (numbers := only.reader.database_numbers) is not None:
                self._database_numbers = [name for name, cell in self._headers.items() if cell in numbers]
        return self._facts(files, opener)

    def _write_many(self, parts: Iterator[OpenPart | BadPart]) -> None:
        """Parts wait in a spool, since a later one may bring a new column, and one that fails must leave no row."""
        with tempfile.SpooledTemporaryFile(2 * GROUP_BYTES, dir=str(self.target.parent)) as spool:
            spooled: list[tuple[pa.Schema, int]] = []
            errors: list[DeliveryError] = []
            for number, part in enumerate(parts, 1):
                mark, place = len(spooled), spool.tell()
                try:
                    for rows in self._rows_of(part, number) if isinstance(part, OpenPart) else ():
                        spooled += [(rows.schema, spool.write(batch.serialize())) for batch in rows.to_batches()]
                except DeliveryError as error:
                    assert isinstance(part, OpenPart)
                    del spooled[mark:]
                    spool.seek(place)
                    part = BadPart(part.reader.file.name, part.reader.sheet, error)
                if isinstance(part, BadPart):
                    errors.append(part.error)
                    unread = PartFacts(file=part.file, sheet=part.sheet, rows_read=0, header_row=0)
                    self._parts.append(with_problem(unread, part.error))
            if not self._headers:
                raise none_is_readable(errors)
            spool.seek(0)
            self._join(pa.ipc.read_record_batch(pa.py_buffer(spool.read(size)), own) for own, size in spooled)

    def _join(self, batches: Iterator[pa.RecordBatch]) -> None:
        schema = raw_schema(list(self._headers))
        with raw_writer(self.target, schema) as writer:
            for rows in in_groups((pa.Table.from_batches([batch]) for batch in batches), schema):
                writer.write_table(self._inspected(rows))

    def _rows_of(self, part: OpenPart, number: int) -> Iterator[pa.Table]:
        """What is noted about the part counts only once it has been read to its end."""
        reader, header, offset = part.reader, part.header, number * ROWS_PER_PART
        wide, schema = Lengthener(header, reader.left), raw_schema(header.names)
        headers, oddities = wide.headers, Oddities(part_name(reader.file.name, reader.sheet), header)
        row, count = header.row + 1, 0
        for chunk in _guarded_chunks(part):
            content, size = chunk.has_content(), len(chunk)
            if reader.database_numbers is None and GONE not in header.names:  # No program's table has a footer.
                oddities.watch(row, chunk, content)
            origin = [
                pa.repeat(self.batch, size),
                pa.repeat(reader.file.name, size),
                pa.arange(offset + row, offset + row + size),
                pa.repeat(self.loaded_at, size),
                chunk.malformed,
                pa.repeat(reader.sheet, size) if reader.sheet else pa.nulls(size, pa.string()),
            ]
            rows = pa.Table.from_arrays([*chunk.fields, *origin], schema=schema)
            if len(rows := rows if content is None else rows.filter(content)):
                yield (rows := wide.lengthened(rows, raw_schema(list(headers))) if header.spreads else rows)
            row, count = row + size, count + len(rows)
            self.progress(self._rows_read + count)
        odd = {offset + number: oddity for number, oddity in reader.marked_rows().items()}
        odd |= dict.fromkeys(wide.without_figures, "no_figures")
        odd |= {offset + number: oddity for number, oddity in oddities.found().items()}
        for oddity in sorted(set(odd.values())):
            ids = sorted(row for row, own in odd.items() if own == oddity and row > offset + header.row)
            self._oddities.setdefault(oddity, []).extend(wide.made_of(ids) if header.spreads else ids)
        reader.release()
        self._rows_read += count
        self._headers |= {name: cell for name, cell in headers.items() if name not in self._headers}
        self._unknown |= dict.fromkeys(self._headers[name] for name, cell in headers.items() if cell in header.unknown)
        self._fields = self._fields or len(header.cells)
        self._parts.append(
            PartFacts(
                file=reader.file.name,
                sheet=reader.sheet,
                rows_read=count,
                header_row=header.row,
                separator=header.separator or None,
                encoding=reader.encoding,
                is_workbook=reader.is_workbook,
                is_wide=bool(header.spreads),
                title_rows=len(header.titles),
                absent_columns=header.absent,
                lacks=header.lacks,
                only_deletions=header.only_deletions,
            )
        )

    def _inspected(self, rows: pa.Table) -> pa.Table:
        return self._traits.watch(rows, rows.column_names[: -len(ORIGIN)])

    def _facts(self, files: Sequence[File], opener: Opener) -> FileFacts:
        read = [part for part in self._parts if "problem" not in part]
        filled = [cell for name, cell in self._headers.items() if name in self._traits.filled]
        unnamed = [
            at for at, (name, cell) in enumerate(self._headers.items(), 1) if not cell and name in self._traits.filled
        ]
        facts: FileFacts = {
            "file": files[0].name if len(files) == 1 else f"{len(files):,} files",
            "encoding": read[0]["encoding"],
            "separator": read[0]["separator"],
            "header_row": read[0]["header_row"],
            "headers": self._headers,
            "fields": self._fields,
            "rows_read": self._rows_read,
            "unknown_columns": list(self._unknown),
            "labels": [cell for cell in filled if cell in self._unknown and looks_like_a_label(cell)],
            "absent_columns": [c for c in read[0]["absent_columns"] if all(c in p["absent_columns"] for p in read)],
            "parts": self._parts,
            "oddities": self._oddities,
            "other_sheets": opener.other_sheets,
            "notes": [],
        }
        if self._database_numbers is not None:  # Its header cannot be a row of data.
            facts["database_numbers"], facts["labels"] = self._database_numbers, list(self._unknown)
        if unnamed:
            facts["notes"].append(
                f"{facts['file']} has values in {len(unnamed):,} columns without a header, from column {unnamed[0]}. "
                "They are kept in the raw layer only; see whether the other columns are shifted."
            )
        return self._traits.added_to(facts)


def in_groups(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    """Joins small tables into row groups of a good size. Each may lack some of the schema's columns."""
    group, size = [schema.empty_table()], 0
    for rows in chain(tables, [None]):
        group += [] if rows is None else [rows]
        if rows is None or (size := size + rows.nbytes) > GROUP_BYTES / 2:
            yield pa.concat_tables(group, promote_options="default").combine_chunks()
            group, size = group[:1], 0


def _guarded_chunks(part: OpenPart) -> Iterator[Chunk]:
    """A failure to read is the delivery's fault; a failure to write, in the caller, is not."""
    with unreadable(part.reader.file):
        yield from part.reader.chunks(part.header)


def write_as_a_run_would(
    delivery: Delivery, table: Table, settings: Settings, target: Path, batch: str = ""
) -> FileFacts:
    """Writes one of the delivery's raw tables, for a look at its rows outside any run."""
    if delivery.splitter:
        return delivery.splitter.write(table, target, batch, datetime.min, lambda message: None)
    return RawLayer(target, batch).write(delivery.files[table.name], table, settings)
