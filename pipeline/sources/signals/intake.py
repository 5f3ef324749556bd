"""The raw tables of a batch, from long-format files or from ehr's Silver."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePath

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline import Table, Text
from pipeline.engine.database import blaming, connect_in_memory, workspace, write_parquet
from pipeline.engine.reading.folders import Listing, hash_of, stem
from pipeline.engine.reading.formats import READABLE
from pipeline.engine.reading.notes import file_notes, unread_sheets
from pipeline.engine.reading.parts import check_header
from pipeline.engine.reading.raw import RawLayer
from pipeline.errors import DeliveryError, UsageError
from pipeline.hashing import digest
from pipeline.model.declaration.feeds import Arrival, Delivery, Feed, File
from pipeline.model.declaration.source import Source
from pipeline.model.facts.files import FileFacts
from pipeline.model.facts.progress import RowCount, Say
from pipeline.sources.signals import EHR_TABLES, loads_folder
from pipeline.sources.signals.catalogue import DIASTOLIC, MEASURES, SYSTOLIC
from pipeline.sources.signals.code_folder import CodeFolder, own_code
from pipeline.sources.signals.patient_ids import PatientIds
from pipeline.sources.signals.preparation import Preparation
from pipeline.sources.signals.raw_rows import RawWriter
from pipeline.sqltext import name
from pipeline.store.disk.files import TEMPORARY, make_folder
from pipeline.store.disk.home import Home

ROWS_PER_CHUNK = 500_000
_CHANNELS = [f"{kind}_{n}" for kind in ("time", "value") for n in range(10)]
_LONG = Table("events", columns=[Text("pid"), *(Text(c, optional="unreported") for c in ("signal", *_CHANNELS))])


def take_in(code: CodeFolder, source: Source, arrival: Arrival) -> Delivery:
    home = Home(arrival.home)
    if loads_folder(home).exists():
        raise UsageError(f"{home.root} is the work folder of a load.py; run that, or use another --home.")
    if arrival.upstream:
        delivered, ignored = [], []
        content: object = [home.portable(path) for table in EHR_TABLES for path in arrival.upstream[table]]
    else:
        if not arrival.path.exists():
            raise DeliveryError(f"{arrival.path} does not exist; give a folder of long-format files, or ehr.")
        listing = Listing(arrival.path)
        present = listing.files_at_the_top
        present = present if any(file.suffix in READABLE for file in present) else listing.files
        delivered = [file for file in present if file.suffix in READABLE or file == File.at(arrival.path)]
        ignored = [file.name for file in present if file not in delivered]
        if not delivered:
            raise DeliveryError(f"{arrival.path} holds no table; deliver files with pid, signal and the channels.")
        for file in delivered:
            check_header([file], _LONG, arrival.settings)
        content = [(file.name, hash_of(file)) for file in delivered], arrival.settings.encoding
    both = _BothTables(code, source, arrival, delivered)
    version = digest(content, code.version())
    return Delivery(
        {}, ignored, {t.name: Feed(arrival.path.name, version, both.writer_of(t), own_code()) for t in source.tables}
    )


@dataclass(frozen=True)
class _Staged:
    path: Path
    signal: str
    """For a file without a signal column."""
    headers: dict[str, str]


class _BothTables:
    """One pass makes both tables, when the engine first asks for either."""

    def __init__(self, code: CodeFolder, source: Source, arrival: Arrival, delivered: list[File]) -> None:
        self._code, self._source, self._arrival, self._delivered = code, source, arrival, delivered
        self._home = Home(arrival.home)
        self._lock = threading.Lock()
        self._made: dict[str, FileFacts] = {}
        self._notes: list[str] = []
        self._separator: str | None = None

    def writer_of(self, table: Table) -> Callable[[Path, Say], FileFacts]:
        def write(target: Path, say: Say) -> FileFacts:
            with self._lock:
                if table.name not in self._made:
                    self._make(say)
                (Path(self._scratch.name) / table.name).rename(target)
                facts = self._made.pop(table.name)
                facts["notes"], facts["separator"] = self._notes, self._separator
                return facts

        return write

    def _make(self, say: Say) -> None:
        batch = self._arrival.batch
        parent = make_folder(self._home.batch_folder(self._source.name, batch))
        self._scratch = tempfile.TemporaryDirectory(prefix=TEMPORARY, dir=parent, ignore_cleanup_errors=True)
        scratch = Path(self._scratch.name)
        staged = [self._from_ehr(scratch)] if self._arrival.upstream else list(self._from_files(scratch))
        preparation = Preparation(self._code, self._source, PatientIds(self._home), from_text=True)
        writers = {t.name: RawWriter(t, scratch / t.name, batch, self._arrival.path.name) for t in self._source.tables}
        done = 0
        for demographic in (True, False):
            for number, (frame, signal) in enumerate(_chunks(staged)):
                for route in preparation.routes(frame, [signal]):
                    if self._code.is_demographic(route.name) == demographic:
                        for rows in preparation.prepare(route, number).rows:
                            writers[rows.table].write(rows)
                        say(RowCount(f"prepare signals: {(done := done + len(route.frame)):,} rows"))
        self._made = {table: writer.close() for table, writer in writers.items()}
        for file in staged:
            file.path.unlink()

    def _from_files(self, scratch: Path) -> Iterator[_Staged]:
        notes, separators = [], set()
        for number, file in enumerate(self._delivered):
            target = scratch / f"{number}.parquet"
            facts = RawLayer(target).write([file], _LONG, self._arrival.settings)
            found = (*file_notes("", facts | {"unknown_columns": []}), *unread_sheets([facts]))
            notes += [note.sentence for note in found]
            separators.add(facts.get("separator"))
            known = {column.name for column in _LONG.columns}
            headers = {raw: raw if raw in known else header or raw for raw, header in facts["headers"].items()}
            yield _Staged(
                target,
                stem(PurePath(file.name)),
                headers | {"_file": "_origin_file", "_row": "_origin_row", "_line": "_line"},
            )
        self._notes, self._separator = notes, ";" if ";" in separators else max(separators, key=bool)

    def _from_ehr(self, scratch: Path) -> _Staged:
        assert self._arrival.upstream
        codes = [(code, m.name, 0, m.units) for m in MEASURES for code in m.loinc]
        codes += [(SYSTOLIC, "BP", 0, ("mmHg",)), (DIASTOLIC, "BP", 1, ("mmHg",))]
        measures = [
            {"code": code, "signal": signal, "channel": channel, "spellings": [unit.lower() for unit in units]}
            for code, signal, channel, units in codes
        ]
        target = scratch / "long.parquet"
        with blaming("Reading ehr"), workspace(connect_in_memory, self._arrival.settings, scratch / "spill") as db:
            db.register("measures", pa.Table.from_pylist(measures))
            for table in EHR_TABLES:
                rows = self._arrival.upstream_rows[table]
                days = "SELECT NULL::DATE AS observed_at_day, NULL::DATE AS started_at_day WHERE false"
                db.execute(f"CREATE VIEW {name(table.split('.')[1])} AS FROM {rows} UNION ALL BY NAME {days}")
            db.execute((files(__package__) / "from_ehr.sql").read_text(encoding="utf-8"))
            write_parquet(db, "FROM long", target)
        return _Staged(target, "", {column: column for column in pq.read_schema(target).names})


def _chunks(staged: list[_Staged]) -> Iterator[tuple[pd.DataFrame, str]]:
    for file in staged:
        with pq.ParquetFile(file.path) as rows:
            for batch in rows.iter_batches(ROWS_PER_CHUNK, columns=list(file.headers)):
                yield batch.to_pandas().rename(columns=file.headers), file.signal
