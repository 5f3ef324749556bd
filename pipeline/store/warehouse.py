"""SQL names for what is stored: in memory for one query, or saved as warehouse.duckdb."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from pipeline.errors import StepError
from pipeline.sqltext import literal, name, parquet
from pipeline.store import audit
from pipeline.store.batches import Batch, finished_steps, logged_runs
from pipeline.store.decisions import decision_rows, decisions_folder, verdict_rows
from pipeline.store.files import TEMPORARY, replacing, write_json
from pipeline.store.home import FORMAT, Home
from pipeline.store.locks import locked
from pipeline.store.published import (
    Edition,
    changes_file,
    edition_of,
    published_file,
    read_editions,
    read_published,
    revision_of,
    shown,
    table_files,
)
from pipeline.store.records import find_record
from pipeline.store.scans import as_seen, scope_scans, table_scans

Connection = duckdb.DuckDBPyConnection
Wanted = Callable[[str, str], bool]

# Hospitals often cannot download extensions, and nothing here may try to.
OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False, "allow_community_extensions": False}


def _everything(schema: str, table: str) -> bool:
    return True


def connect(home: Home, batches: Sequence[Batch] = (), wanted: Wanted = _everything) -> Connection:
    """An in-memory database of views over what is published, or over `batches` whatever their state.

    It never opens warehouse.duckdb, so a notebook that holds that file does not get in the way.
    """
    connection = duckdb.connect(config=OFFLINE | {"temp_directory": ""})
    if batches:
        editions = {b.source: [edition_of(home, b, finished_steps(home, b))] for b in batches}
    else:
        editions = _all_published(home)
    _create_views(connection, home, editions, wanted)
    return connection


def rebuild(home: Home) -> None:
    with locked(home, "warehouse"):
        stamp = _stamp(home)
        for left_by_a_kill in home.root.glob(f"{TEMPORARY}*-{home.warehouse.name}*"):
            left_by_a_kill.unlink()
        with replacing(home.warehouse) as draft:
            try:
                with duckdb.connect(draft, config=OFFLINE) as connection:
                    connection.begin()
                    _create_views(connection, home, _all_published(home), _everything)
                    connection.commit()
                    connection.execute("CHECKPOINT")
            except duckdb.Error as error:
                reason = str(error).splitlines()[0].rstrip(".")
                raise StepError(f"{home.warehouse} was not rebuilt ({reason}); run `healthpipe verify`.") from None
            finally:
                Path(f"{draft}.wal").unlink(missing_ok=True)
            # A log left by someone who wrote to the old file must not be replayed onto the new one.
            Path(f"{home.warehouse}.wal").unlink(missing_ok=True)
        write_json(_stamp_file(home), stamp)


def rebuild_if_stale(home: Home) -> None:
    """Catches up after the home has moved, or a run died between publishing and rebuilding."""
    path = _stamp_file(home)
    if home.stored_sources() and not (home.warehouse.exists() and find_record(path, dict[str, int]) == _stamp(home)):
        rebuild(home)


def _stamp_file(home: Home) -> Path:
    return home.lake / "warehouse.json"


def _stamp(home: Home) -> dict[str, int]:
    paths = (place(home, source) for source in home.stored_sources() for place in (published_file, decisions_folder))
    return {str(path): path.stat().st_mtime_ns for path in paths if path.exists()} | {"views": FORMAT}


def _all_published(home: Home) -> dict[str, list[Edition]]:
    return {source: read_published(home, source) for source in home.stored_sources()}


def _create_views(connection: Connection, home: Home, editions: Mapping[str, list[Edition]], wanted: Wanted) -> None:
    def create(kind: str, schema: str, table: str, query: Callable[[], str]) -> None:
        if wanted(schema, table):
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {name(schema)}")
            connection.execute(f"CREATE {kind} {name(schema)}.{name(table)} AS {query()}")

    shared: dict[str, list[Path]] = {"findings": [], "reviews": []}
    for source, published in editions.items():
        current = shown(published)
        for qualified, files in table_files(home, current).items():
            shared.get(qualified.partition(".")[0], []).extend(files)
        for qualified, scan in (table_scans(home, current) | scope_scans(home, current)).items():
            layer, table = qualified.split(".")
            if layer not in shared:
                create("VIEW", f"{source}_{layer}", table, partial("FROM {}".format, scan))
    create("VIEW", "audit", "findings", lambda: _audited(shared["findings"], "findings", audit.FINDINGS))
    create("VIEW", "audit", "reviews", lambda: _audited(shared["reviews"], "reviews", audit.REVIEWS))
    create("VIEW", "audit", "changes", lambda: _changes(home))
    create("TABLE", "audit", "ledger", lambda: _rows(_ledger(editions), audit.LEDGER))
    create("TABLE", "audit", "runs", lambda: _rows(logged_runs(home), audit.RUNS))
    create("TABLE", "audit", "decisions", lambda: _rows(decision_rows(home), audit.DECISIONS))
    create("TABLE", "audit", "verdicts", lambda: _rows(verdict_rows(home), audit.VERDICTS))


def _changes(home: Home) -> str:
    revisions = {source: revision_of(read_editions(home, source)) for source in home.stored_sources()}
    every = (changes_file(home, source, n + 1) for source, last in revisions.items() for n in range(last))
    files, none = [path for path in every if path.exists()], _rows([], audit.CHANGES)
    return f"{none} UNION ALL BY NAME FROM {parquet(*files, alike=home.format == FORMAT)}" if files else none


def _audited(files: Sequence[Path], role: str, columns: Mapping[str, str]) -> str:
    return f"FROM {as_seen(parquet(*files) if files else f'({_rows([], columns)})', role)}"


def _rows(rows: Sequence[Mapping[str, object]], columns: Mapping[str, str]) -> str:
    shape = literal(json.dumps([columns]))
    return f"SELECT unnest(from_json({literal(json.dumps(rows))}, {shape}), max_depth := 2)"


def _ledger(editions: Mapping[str, list[Edition]]) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for source, published in editions.items():
        current = {edition.batch for edition in shown(published)}
        for edition in published:
            batch = {"source": source, "batch": edition.batch, "as_of": edition.as_of}
            rows += [
                {**batch, **part, "table_name": line["table"], "is_current": edition.batch in current}
                for line in edition.ledger
                for part in (*edition.parts_of(line["table"]),) or (line,)
            ]
    return rows
