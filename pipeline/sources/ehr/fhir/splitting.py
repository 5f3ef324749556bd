"""Reads a FHIR delivery once, and sets each type's rows aside until its table asks for them."""

import os
import tempfile
import threading
import weakref
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from typing import IO

import pyarrow as pa
from duckdb import DuckDBPyConnection

from pipeline.engine.database import blaming, connect_in_memory
from pipeline.errors import DeliveryError
from pipeline.model.declaration.feeds import File
from pipeline.model.facts.progress import RowCount, Say
from pipeline.model.settings.resolving import Settings
from pipeline.sources.ehr.fhir.flattening import BLOCK, MACROS, Flat, flatten
from pipeline.sources.ehr.fhir.resources import BLOCK_BYTES, texts_of
from pipeline.store.disk.files import make_folder

MOST_THREADS = 8


class Spool:
    """Rows in a file without a name, so that not even a kill leaves patients' data behind."""

    def __init__(self, folder: Path) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile(dir=make_folder(folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._batches: list[tuple[pa.Schema, int, int]] = []
        self.places: set[tuple[int, str | None]] = set()
        """Each file and sheet that has rows."""

    def add(self, rows: pa.Table) -> None:
        places = rows.group_by(["_source", "_sheet"], use_threads=False).aggregate([])
        self.places.update(zip(*places.to_pydict().values(), strict=True))
        for batch in rows.to_batches():
            place = self._file.tell()
            self._batches.append((batch.schema, place, self._file.write(batch.serialize())))
        self._file.flush()

    def __iter__(self) -> Iterator[pa.Table]:
        for schema, place, size in self._batches:
            stored = pa.py_buffer(os.pread(self._file.fileno(), size, place))
            yield pa.Table.from_batches([pa.ipc.read_record_batch(stored, schema)])


class Split:
    def __init__(self, files: Sequence[File], settings: Settings, scratch: Path) -> None:
        self.files, self._settings, self._scratch = files, settings, scratch
        self._lock, self._is_done = threading.Lock(), False
        self.rows: dict[str, Spool] = {}
        self.counts: Counter[tuple[int, str]] = Counter()
        self.problems: dict[int, str] = {}

    def make(self, say: Say) -> None:
        """Two tables may be read at once, and the second waits here."""
        with self._lock, blaming("Reading the FHIR resources"):
            if not self._is_done:
                self.rows, self.counts, self.problems = {}, Counter(), {}
                for flat in self._flattened():
                    self.counts += flat.counts
                    for type, rows in ((type, rows) for type, each in flat.rows.items() for rows in each):
                        self.rows[type] = self.rows.get(type) or Spool(self._scratch)
                        self.rows[type].add(rows)
                    say(RowCount(f"read {self.counts.total():,} resources"))
                self._is_done = True

    def _flattened(self) -> Iterator[Flat]:
        """Yields the flattened blocks in order.

        Each thread has a database of its own, and only a few blocks are in memory.
        """
        threads = min(self._settings.threads or os.cpu_count() or 1, MOST_THREADS)
        idle: SimpleQueue[DuckDBPyConnection] = SimpleQueue()

        def work(block: pa.Table) -> Flat:
            db = idle.get()
            try:
                return flatten(db, block, Flat())
            finally:
                idle.put(db)

        with ExitStack() as opened, ThreadPoolExecutor(threads) as pool:
            for db in (opened.enter_context(connect_in_memory()) for _ in range(threads)):
                idle.put(db.execute(f"SET threads = 1; SET temp_directory = ''; {MACROS}"))
            started: deque[Future[Flat]] = deque()
            for block in self._blocks():
                started.append(pool.submit(work, block))
                if len(started) > threads:
                    yield started.popleft().result()
            yield from (each.result() for each in started)

    def _blocks(self) -> Iterator[pa.Table]:
        """Small files share a block, since each query has its fixed cost."""
        waiting, size = list[pa.Table](), 0
        for source, file in enumerate(self.files):
            try:
                for numbers, texts in texts_of(file, self._settings.of_part(None, file.name, None).encoding or "utf-8"):
                    blank = pa.nulls(len(texts), pa.string())
                    columns = [pa.repeat(source, len(texts)), numbers, blank, blank, texts]
                    waiting.append(pa.Table.from_arrays(columns, schema=BLOCK))
                    if (size := size + texts.nbytes) > BLOCK_BYTES / 2:
                        yield pa.concat_tables(waiting)
                        waiting, size = [], 0
            except DeliveryError as error:
                self.problems[source] = str(error)
        if waiting:
            yield pa.concat_tables(waiting)
