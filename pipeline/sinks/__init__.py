"""Writes published tables to places outside the lake."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.engine.database import blaming, connect_in_memory, workspace
from pipeline.errors import StepError, UsageError
from pipeline.hashing import digest
from pipeline.model.settings import Settings, SinkSettings, check_format, resolve
from pipeline.model.source import Source
from pipeline.sinks import dhis2, files, postgres, workbook
from pipeline.sinks.selection import select_tables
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


@dataclass(frozen=True)
class Fed:
    """What a sink was last given."""

    state: str = ""
    warnings: list[str] = field(default_factory=list)


def export(home: Home, source: Source, settings: Settings, sink: SinkSettings, base: Path) -> Exported:
    """Every table comes from one reading of what is published, so they agree with each other."""
    check_format(source, sink.format)
    editions = read_shown(home, source.name)
    if not editions:
        raise UsageError(f"Nothing of source '{source.name}' is published, so there is nothing to export.")
    to = _address(sink.to)
    is_url = to.startswith(("postgres://", "postgresql://"))
    kind = sink.format or ("postgres" if is_url else _BY_SUFFIX.get(Path(to).suffix.lower(), "csv"))
    if kind != "postgres" and "://" in to:
        raise UsageError("An export goes to a file, a folder or a postgresql:// URL.")
    path = (base / Path(to).expanduser()).resolve()
    if path.is_relative_to(home.lake) or path.is_relative_to(home.root / "inbox"):
        raise UsageError(f"{path} is inside the lake or the inbox; export somewhere else.")
    if kind in source.exporters and (sink.tables or not sink.identifying):
        raise UsageError(
            f"The format {kind} takes the whole of the source {source.name}, identifying columns included."
        )
    wanted = [dhis2.declared(source).table] if kind == "dhis2" else sink.tables
    tables = select_tables(home, source, editions, wanted, identifying=sink.identifying)
    try:
        with blaming("The export"), workspace(connect_in_memory, settings, temporary_beside(home.lake / "spill")) as db:
            if kind == "dhis2":
                values, warnings = dhis2.write(db, tables[0], dhis2.declared(source), settings.dhis2, path)
                return Exported(str(path), {"data values": values}, warnings)
            if exporter := source.exporters.get(kind):
                return Exported(str(path), *exporter(db, {table.name: table.query for table in tables}, path))
            rows = {table.name: table.count(db) for table in tables}
            if kind == "postgres":
                return Exported(postgres.write(db, source.name, tables, to), rows)
            if kind == "xlsx":
                workbook.write(db, tables, path)
            else:
                files.write(db, tables, path, kind)
            return Exported(str(path), rows)
    except OSError as error:
        raise StepError(f"Cannot write {path}: {error.strerror or error}.") from None


def feed(home: Home, source: Source, settings: Settings, name: str) -> Exported:
    """Runs a configured sink, and remembers what it was given."""
    with locked(home, "sink", source.name, name):
        state = _state(read_shown(home, source.name), settings, name)
        exported = export(home, source, settings, settings.sinks[name], home.root)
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
    return digest([edition.steps for edition in editions], settings.sinks[name], settings.dhis2)


def _state_file(home: Home, source: Source, name: str) -> Path:
    return home.lake / source.name / "sinks" / f"{name}.json"


def _address(to: str) -> str:
    if not to.startswith("env:"):
        return to
    if not (address := os.environ.get(to[4:])):
        raise UsageError(f"The environment variable {to[4:]} is not set; it should hold the export's address.")
    return address
