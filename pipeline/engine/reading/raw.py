"""Opens a delivered file, and writes it to the raw layer."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Protocol
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from pipeline.engine.parquet_files import parquet_writer
from pipeline.engine.reading.chunks import Chunk, may_be_decomposed, may_be_padded
from pipeline.engine.reading.columnar import ParquetFile
from pipeline.engine.reading.delimited import DelimitedFile
from pipeline.engine.reading.delivery import WORKBOOKS
from pipeline.engine.reading.header import Header, Rows, find_header, refuse_rival_sheets
from pipeline.engine.reading.workbook import WorkbookFile
from pipeline.errors import DeliveryError
from pipeline.model.facts import FileFacts
from pipeline.model.masking import looks_like_a_label
from pipeline.model.settings import Settings, TableSettings
from pipeline.model.tables import Table

SMALL_WORKBOOK_BYTES = 500_000
ORIGIN = {"_batch": pa.string(), "_file": pa.string(), "_row": pa.int64(), "_loaded_at": pa.timestamp("us")}


class DeliveredFile(Protocol):
    path: Path

    @property
    def encoding(self) -> str | None: ...

    def heads(self) -> dict[str, Rows]: ...

    def chunks(self, header: Header) -> Iterator[Chunk]: ...


@contextmanager
def _unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DeliveryError(
            f"{path.name} is not {getattr(error, 'encoding', 'that')} text throughout; name its encoding "
            "with the setting encoding."
        ) from None
    except (OSError, pa.ArrowException, CalamineError, BadZipFile) as error:
        reason = str(getattr(error, "strerror", None) or error).splitlines()[0].rstrip(".")
        raise DeliveryError(f"{path.name} cannot be read ({reason}); ask for the file again.") from None


def open_file(path: Path, table: Table | None, settings: Settings) -> tuple[DeliveredFile, Header]:
    with _unreadable(path):
        file: DeliveredFile
        if path.suffix.lower() in WORKBOOKS:
            file = WorkbookFile(path, (settings.of(table) if table else TableSettings()).sheet)
        elif path.suffix.lower() == ".parquet":
            file = ParquetFile(path)
        else:
            file = DelimitedFile(path, settings.encoding)
        heads = file.heads()
        header = find_header(path.name, heads, table, settings)
        if table and isinstance(file, WorkbookFile):
            refuse_rival_sheets(path.name, heads, header, table)
        return file, header


def check_header(path: Path, table: Table, settings: Settings) -> None:
    """Raises now what reading would raise about the header, unless finding out costs a whole reading."""
    if path.suffix.lower() not in WORKBOOKS or path.stat().st_size < SMALL_WORKBOOK_BYTES:
        open_file(path, table, settings)


def raw_schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema(dict.fromkeys(names, pa.string()) | ORIGIN | {"_line": pa.string()})


def write_absent(table: Table, target: Path) -> FileFacts:
    names = list(dict.fromkeys(column.raw_name for column in table.file_columns))
    pq.write_table(raw_schema(names).empty_table(), target)
    return {"file": None, "rows_read": 0, "header_row": 1, "headers": dict(zip(names, names, strict=True))}


def write_raw(
    file: DeliveredFile, header: Header, target: Path, batch: str, loaded_at: datetime, progress: Callable[[int], None]
) -> FileFacts:
    schema = raw_schema(header.names)
    next_row, blank, row_bytes = header.row + 1, 0, 1
    padded, decomposed, filled = set[str](), set[str](), set[str]()
    with parquet_writer(target, schema) as writer:
        for chunk in _guarded_chunks(file, header):
            size = len(chunk)
            origin = [
                pa.repeat(batch, size),
                pa.repeat(file.path.name, size),
                pa.arange(next_row, next_row + size),
                pa.repeat(loaded_at, size),
            ]
            rows = pa.Table.from_arrays([*chunk.fields, *origin, chunk.malformed], schema=schema)
            if (content := chunk.has_content()) is not None:
                rows = rows.filter(content)
                blank += content.false_count
            if len(rows):
                writer.write_table(rows)
                row_bytes = max(row_bytes, rows.nbytes // len(rows))
            for name, field in zip(header.names, chunk.fields, strict=True):
                if field.null_count < size:
                    filled.add(name)
                if name not in padded and may_be_padded(field):
                    padded.add(name)
                if name not in decomposed and may_be_decomposed(field):
                    decomposed.add(name)
            next_row += size
            progress(next_row - header.row - 1)
    facts: FileFacts = {
        "file": file.path.name,
        "encoding": file.encoding,
        "header_row": header.row,
        "headers": dict(zip(header.names, header.cells, strict=False)),
        "fields": len(header.cells),
        "rows_read": next_row - header.row - 1 - blank,
        "row_bytes": row_bytes,
        "padded_columns": sorted(padded),
        "decomposed_columns": sorted(decomposed),
        "unknown_columns": header.unknown,
        "labels": [
            cell
            for name, cell in zip(header.names, header.cells, strict=False)
            if cell in header.unknown and name in filled and looks_like_a_label(cell)
        ],
        "absent_columns": header.absent,
    }
    if file.encoding:
        facts["separator"] = header.part
    else:
        facts["sheet"] = header.part
    return facts


def _guarded_chunks(file: DeliveredFile, header: Header) -> Iterator[Chunk]:
    """A failure to read is the delivery's fault; a failure to write, in the caller, is not."""
    with _unreadable(file.path):
        yield from _one_ahead(file.chunks(header)) if isinstance(file, DelimitedFile) else file.chunks(header)


def _one_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Parses the next chunk while the caller writes this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = pool.submit(next, chunks, None)
            yield chunk
