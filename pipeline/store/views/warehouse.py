"""SQL names for what is stored: in memory for one query, or saved as warehouse.duckdb.

A DuckDB file admits one writer and no reader beside it, so DuckDB only computes, and Parquet stores. The file is
replaced and never written to: a process that has it open keeps its old views, and blocks nothing.
"""

import glob
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from pipeline.errors import StepError
from pipeline.model.facts.steps import listed_parts
from pipeline.sqltext import literal, name, parquet
from pipeline.store import audit
from pipeline.store.deciding.accounts import logged_looks
from pipeline.store.deciding.decisions import decision_rows, decisions_folder, verdict_rows
from pipeline.store.disk.files import TEMPORARY, replacing, write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.disk.records import find_record
from pipeline.store.lake.batches import logged_runs
from pipeline.store.lake.published import (
    Edition,
    changes_file,
    published_file,
    read_editions,
    read_published,
    revision_of,
    shown,
)
from pipeline.store.tables.scans import Scans, as_seen
from pipeline.store.tables.sql import union_of
from pipeline.store.tables.stack import compacted_folder
from pipeline.store.views.open_findings import open_findings_scans
from pipeline.store.views.reporting import reporting_scans
from pipeline.store.views.senders import sender_scans

Connection = duckdb.DuckDBPyConnection
Wanted = Callable[[str, str], bool]

# Hospitals often cannot download extensions, and nothing here may try to.
OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False, "allow_community_extensions": False}
FOR_OLDER_CLIENTS = {"storage_compatibility_version": "v1.2.0"}  # The drivers of dashboards lag behind.
VIEWS_VERSION = 5
"""Raised when the file of an unchanged home should be made again."""
_ACROSS_BATCHES = {
    "open_findings": (audit.OPEN_FINDINGS, open_findings_scans),
    "senders": (audit.SENDERS, sender_scans),
    "reporting": (audit.REPORTING, reporting_scans),
}


def _everything(schema: str, table: str) -> bool:
    return True


def connect(home: Home, editions: Mapping[str, list[Edition]] | None, wanted: Wanted = _everything) -> Connection:
    """An in-memory database of views over what is published, or over these editions of each source.

    It never opens warehouse.duckdb, so a notebook that holds that file does not get in the way.
    """
    connection = duckdb.connect(config=OFFLINE | {"temp_directory": ""})
    _create_views(connection, home, _all_published(home) if editions is None else editions, wanted)
    return connection


def rebuild(home: Home) -> None:
    with locked(home, "warehouse"):
        stamp = _stamp(home)
        for left_by_a_kill in home.root.glob(f"{TEMPORARY}*-{home.warehouse.name}*"):
            left_by_a_kill.unlink()
        with replacing(home.warehouse) as draft:
            try:
                with duckdb.connect(draft, config=OFFLINE | FOR_OLDER_CLIENTS) as connection:
                    connection.begin()
                    _create_views(connection, home, _all_published(home), _everything, partial(_movable, home))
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
    paths = (
        place(home, source)
        for source in home.stored_sources()
        for place in (published_file, decisions_folder, compacted_folder)
    )
    return {str(path): path.stat().st_mtime_ns for path in paths if path.exists()} | {"views": VIEWS_VERSION}


def _all_published(home: Home) -> dict[str, list[Edition]]:
    return {source: read_published(home, source) for source in home.stored_sources()}


def _movable(home: Home, query: str) -> str:
    """Makes a view read the lake beside the file that was opened, so that a copied home shows its own tables.

    A path must be a constant, and the one constant that says where the file lies is its default spill folder. A client
    that attaches the file, or sets that folder, gets the home where the file was made.
    """
    made_in, ending = glob.escape(f"{home.root}/"), f"{home.warehouse.name}.tmp"
    spill = "current_setting('temp_directory')"
    beside = rf"regexp_replace(left({spill}, -{len(ending)}), '([*?[])', '[\1]', 'g')"
    folder = f"CASE WHEN parse_filename({spill}) = '{ending}' THEN {beside} ELSE {literal(made_in)} END"

    def files(found: re.Match[str]) -> str:
        # One text with a mark before each path, since older clients cannot read a stored lambda.
        paths = found[1].replace(f"', {literal(made_in)[:-1]}", "\1").replace(literal(made_in)[:-1], "'\1")
        return f"read_parquet(string_split(replace({paths}, chr(1), chr(1) || {folder}), chr(1))[2:]"

    return re.sub(r"read_parquet\(\[((?:'(?:[^']|'')*'(?:, )?)+)\]", files, query)


def _create_views(
    connection: Connection,
    home: Home,
    editions: Mapping[str, list[Edition]],
    wanted: Wanted,
    stored_as: Callable[[str], str] = str,
) -> None:
    schemas: set[str] = set()

    def create(kind: str, schema: str, table: str, query: Callable[[], str]) -> None:
        if wanted(schema, table):
            if schema not in schemas:
                schemas.add(schema)
                connection.execute(f"CREATE SCHEMA IF NOT EXISTS {name(schema)}")
            connection.execute(
                f"CREATE {kind} {name(schema)}.{name(table)} AS {stored_as(query()) if kind == 'VIEW' else query()}"
            )

    shared: dict[str, list[Callable[[], str]]] = {"findings": [], "reviews": []}
    for source, published in editions.items():
        scans = Scans(home, source, shown(published))
        own: dict[str, Callable[[], str]] = {table: partial(scans.__getitem__, table) for table in scans}
        for qualified, scan in (own | dict(scans.of_scopes())).items():
            layer, table = qualified.split(".")
            if layer in shared:
                shared[layer].append(scan)
            else:
                create("VIEW", f"{source}_{layer}", table, partial(_all_of, [scan]))
    for role, columns in (("findings", audit.FINDINGS), ("reviews", audit.REVIEWS)):
        create(
            "VIEW", "audit", role, partial(_all_of, shared[role] or [partial(as_seen, f"({_rows([], columns)})", role)])
        )
    for table in _ACROSS_BATCHES:
        create("VIEW", "audit", table, partial(audit_query, home, editions, table))
    create("VIEW", "audit", "changes", lambda: _changes(home))
    create("TABLE", "audit", "ledger", partial(audit_query, home, editions, "ledger"))
    create("TABLE", "audit", "runs", lambda: _rows(logged_runs(home), audit.RUNS))
    create("TABLE", "audit", "looks", lambda: _rows(logged_looks(home), audit.LOOKS))
    create("TABLE", "audit", "decisions", lambda: _rows(decision_rows(home), audit.DECISIONS))
    create("TABLE", "audit", "verdicts", lambda: _rows(verdict_rows(home), audit.VERDICTS))


def audit_query(home: Home, editions: Mapping[str, list[Edition]], table: str) -> str:
    """Returns the query behind `audit.ledger`, `open_findings`, `senders` or `reporting`."""
    if table == "ledger":
        return _rows(_ledger(editions), audit.LEDGER)
    columns, scans_of = _ACROSS_BATCHES[table]
    scans = (scan for source, published in editions.items() for scan in scans_of(home, source, published))
    return f"FROM {union_of([f'({_rows([], columns)})', *scans])}"


def _changes(home: Home) -> str:
    revisions = {source: revision_of(read_editions(home, source)) for source in home.stored_sources()}
    every = (changes_file(home, source, n + 1) for source, last in revisions.items() for n in range(last))
    files, none = [path for path in every if path.exists()], _rows([], audit.CHANGES)
    return f"{none} UNION ALL BY NAME FROM {parquet(*files, alike=True)}" if files else none


def _all_of(scans: Sequence[Callable[[], str]]) -> str:
    return f"FROM {union_of([scan() for scan in scans])}"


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
                # What a batch let in belongs to no part of it, and is counted on its first line.
                | ({"let_in": 0 if at else line["let_in"]} if "let_in" in line else {})
                for line in edition.ledger
                for at, part in enumerate((*listed_parts(edition.parts_of(line["table"])),) or (line,))
            ]
    return rows
