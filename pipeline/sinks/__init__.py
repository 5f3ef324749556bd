"""Writes published tables to places outside the lake."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.engine.database import blaming, connect_in_memory, workspace
from pipeline.errors import StepError, UsageError
from pipeline.hashing import digest
from pipeline.model.settings import Settings, SinkSettings, check_format, resolve
from pipeline.model.source import Source
from pipeline.sinks import dhis2, files, postgres, workbook
from pipeline.sinks.deltas import Deltas
from pipeline.sinks.disclosure import Everything, disclosure_of
from pipeline.sinks.selection import Published, Selected
from pipeline.store.files import temporary_beside, write_json
from pipeline.store.home import Home
from pipeline.store.locks import locked
from pipeline.store.published import Edition, read_shown
from pipeline.store.records import find_record

_BY_SUFFIX = {".csv": "csv", ".parquet": "parquet", ".xlsx": "xlsx", ".json": "dhis2"}


@dataclass
class Exported:
    place: str
    """Where it went, without any password."""
    rows: dict[str, int]
    warnings: list[str] = field(default_factory=list)
    """What the receiver lacks, and should have."""
    notes: list[str] = field(default_factory=list)
    """What was held back on purpose."""


@dataclass(frozen=True)
class Fed:
    """What a sink was last given."""

    state: str = ""
    warnings: list[str] = field(default_factory=list)


def export(home: Home, source: Source, settings: Settings, sink: SinkSettings, base: Path) -> Exported:
    check_format(source, sink.format)
    published, to = Published(home, source), _address(sink.to)
    is_url = to.startswith(("postgres://", "postgresql://"))
    kind = sink.format or ("postgres" if is_url else _BY_SUFFIX.get(Path(to).suffix.lower(), "csv"))
    if kind != "postgres" and "://" in to:
        raise UsageError("An export goes to a file, a folder or a postgresql:// URL.")
    path = (base / Path(to).expanduser()).resolve()
    if any(map(path.is_relative_to, (home.lake, home.root / "inbox", home.keys))):
        raise UsageError(f"{path} is inside the lake, the inbox or the keys; export somewhere else.")
    if kind in source.exporters and (sink.tables or not sink.identifying or sink.deidentify):
        raise UsageError(
            f"The format {kind} takes the whole of the source {source.name}, identifying columns included."
        )
    if kind == "dhis2" and sink.deidentify:
        raise UsageError("DHIS2 takes exact counts, so its file cannot be de-identified; export CSV instead.")
    place = None if kind == "postgres" else path
    disclosure = disclosure_of(published, sink, place)
    chosen = published.select([dhis2.declared(source).table] if kind == "dhis2" else sink.tables)
    try:
        with blaming("The export"), workspace(connect_in_memory, settings, temporary_beside(home.lake / "spill")) as db:
            if not (tables := disclosure.apply(db, chosen, place)):
                raise UsageError(" ".join(["Nothing is left to export.", *disclosure.notes]))
            if kind == "postgres":
                # What is masked or shifted depends on the whole table, so that is sent whole.
                is_merged = any(edition.merged for edition in published.editions)
                deltas = Deltas(published) if is_merged and isinstance(disclosure, Everything) else None
                exported = Exported(postgres.write(db, source.name, tables, to, deltas), _counts(db, tables))
            else:
                exported = _write(db, source, settings, tables, kind, path)
            disclosure.finish(place)
    except OSError as error:
        raise StepError(f"Cannot write {path}: {error.strerror or error}.") from None
    return replace(exported, notes=disclosure.notes)


def _write(
    db: DuckDBPyConnection, source: Source, settings: Settings, tables: list[Selected], kind: str, path: Path
) -> Exported:
    if kind == "dhis2":
        values, warnings = dhis2.write(db, tables[0], dhis2.declared(source), settings.dhis2, path)
        return Exported(str(path), {"data values": values}, warnings)
    if exporter := source.exporters.get(kind):
        return Exported(str(path), *exporter(db, {table.name: table.query for table in tables}, path))
    if kind == "xlsx":
        workbook.write(db, tables, path)
    else:
        files.write(db, tables, path, kind)
    return Exported(str(path), _counts(db, tables))


def _counts(db: DuckDBPyConnection, tables: list[Selected]) -> dict[str, int]:
    return {table.name: table.count(db) for table in tables}


def feed(home: Home, source: Source, settings: Settings, name: str) -> Exported:
    """Runs a configured sink, and remembers what it was given."""
    with locked(home, "sink", source.name, name):
        state = _state(read_shown(home, source.name), settings, name)
        sink = settings.sinks[name]
        sink = sink.model_copy(update={"recipient": name}) if sink.deidentify and not sink.recipient else sink
        exported = export(home, source, settings, sink, home.root)
        write_json(_state_file(home, source, name), Fed(state, exported.warnings))
    return exported


def last_fed(home: Home, source: Source, name: str) -> Fed:
    path = _state_file(home, source, name)
    return find_record(path, Fed) or Fed(find_record(path, str) or "")  # 0.1 stored the state alone.


def sinks_behind(home: Home, source: Source, settings: Settings) -> list[str]:
    """Those that were last given something other than what readers see."""
    editions = read_shown(home, source.name)
    return [
        name
        for name in settings.sinks
        if editions and last_fed(home, source, name).state != _state(editions, settings, name)
    ]


def batch_to_feed_sinks(home: Home, source: Source) -> str | None:
    """If a sink lacks what is published, a batch whose run would bring it up to date."""
    behind = sinks_behind(home, source, resolve(source, home.settings(), {}))
    return read_shown(home, source.name)[-1].batch if behind else None


def _state(editions: list[Edition], settings: Settings, name: str) -> str:
    sink = settings.sinks[name]
    held_back = [] if sink.identifying and not sink.deidentify else [sink.model_dump()]
    return digest([edition.steps for edition in editions], sink, settings.dhis2, *held_back)


def _state_file(home: Home, source: Source, name: str) -> Path:
    return home.lake / source.name / "sinks" / f"{name}.json"


def _address(to: str) -> str:
    if not to.startswith("env:"):
        return to
    if not (address := os.environ.get(to[4:])):
        raise UsageError(f"The environment variable {to[4:]} is not set; it should hold the export's address.")
    return address
