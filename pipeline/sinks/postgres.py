"""PostgreSQL, in one transaction."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow.csv
from duckdb import DuckDBPyConnection

from pipeline.errors import StepError, UsageError
from pipeline.sinks.deltas import Delta, Deltas
from pipeline.sinks.selection import Selected
from pipeline.sqltext import name, names

TYPES = {
    "BIGINT": "bigint",
    "DOUBLE": "double precision",
    "BOOLEAN": "boolean",
    "DATE": "date",
    "TIMESTAMP": "timestamp without time zone",
}
CONNECT_SECONDS = 20
STATES = "_healthpipe"
"""A table beside the others, which says what each was last given."""


def write(
    db: DuckDBPyConnection, source: str, tables: Sequence[Selected], url: str, deltas: Deltas | None = None
) -> str:
    """Returns the database's name and host. With `deltas`, a table gets only what it lacks."""
    try:
        import psycopg
    except ImportError:
        raise UsageError("Exporting to PostgreSQL needs the `postgres` extra: pip install '.[postgres]'.") from None
    _refuse_if_ambiguous(url)
    try:
        options: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS} | psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:  # Its message would quote the password.
        raise UsageError("The PostgreSQL address cannot be read; write postgresql://user@host/database.") from None
    try:
        with psycopg.connect(**options) as server:
            server.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"healthpipe {source}"])
            for table in tables:
                layer, short = table.name.split(".")
                _bring_up_to_date(db, server, table, f"{source}_{layer}", short, deltas)
            return f"database {server.info.dbname} on {server.info.host}"
    except psycopg.Error as error:
        # The primary message leaves out the row, and a data error's would still quote a value.
        reason = error.diag.message_primary or str(error).splitlines()[0]
        reason = type(error).__name__ if isinstance(error, psycopg.DataError) else reason.rstrip(".")
        raise StepError(f"The export to PostgreSQL failed, and changed nothing there: {reason}.") from None


def _refuse_if_ambiguous(url: str) -> None:
    """libpq would take part of such a password for the host, port or database, and its error would quote that."""
    if re.match(r"\w+://(?:[^/]*@[^/?]*@|[^/]*/[^?]*@|[^/@]*:[^/@]*/.*@.*/)", url):
        raise UsageError("The PostgreSQL address is ambiguous; in a password, write / as %2F and @ as %40.")


def _bring_up_to_date(
    db: DuckDBPyConnection, server: Any, table: Selected, schema: str, short: str, deltas: Deltas | None
) -> None:
    target, states = f"{name(schema)}.{name(short)}", f"{name(schema)}.{STATES}"
    columns = {column: TYPES.get(type, "text") for column, type in table.columns(db).items()}
    if not server.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [schema]).fetchone():
        server.execute(f"CREATE SCHEMA {name(schema)}")
    server.execute(f"CREATE TABLE IF NOT EXISTS {target} ()")
    if deltas:
        server.execute(f"CREATE TABLE IF NOT EXISTS {states} (table_name text PRIMARY KEY, state text)")
    given = None
    if server.execute("SELECT to_regclass(%s)", [states]).fetchone()[0]:
        given = server.execute(f"DELETE FROM {states} WHERE table_name = %s RETURNING state", [short]).fetchone()
    delta = deltas.since(given[0], table.name) if deltas and given else None
    if not (
        delta and _columns_of(server, target).items() >= columns.items() and _apply(db, server, delta, target, table)
    ):
        # Unlike TRUNCATE or DROP, DELETE blocks no reader, and leaves views and grants standing.
        server.execute(f"DELETE FROM {target}")
        _align_columns(server, target, columns)
        _copy(db, server, table, target)
    if deltas:
        server.execute(f"INSERT INTO {states} VALUES (%s, %s)", [short, deltas.states[-1]])


def _apply(db: DuckDBPyConnection, server: Any, delta: Delta, target: str, whole: Selected) -> bool:
    """False if the table then has the wrong number of rows, because somebody has changed it."""
    server.execute(f"CREATE TEMPORARY TABLE gone AS SELECT {names(delta.key)} FROM {target} WHERE false")
    _copy(db, server, delta.gone, "pg_temp.gone")
    values = ["coalesce({0}._sheet, '')" if column == "_sheet" else f"{{0}}.{name(column)}" for column in delta.key]
    equal = " AND ".join(f"{value.format('own')} = {value.format('gone')}" for value in values)
    server.execute("ANALYZE pg_temp.gone")
    server.execute(f"DELETE FROM {target} AS own USING pg_temp.gone AS gone WHERE {equal}")
    server.execute("DROP TABLE pg_temp.gone")
    _copy(db, server, delta.new, target)
    return bool(server.execute(f"SELECT count(*) FROM {target}").fetchone()[0] == whole.count(db))


def _copy(db: DuckDBPyConnection, server: Any, rows: Selected, target: str) -> None:
    with server.cursor().copy(f"COPY {target} ({names(rows.columns(db))}) FROM STDIN (FORMAT csv)") as copy:
        for batch in rows.with_text(db, "replace({}, chr(0), chr(65533))").batches(db):
            text = io.BytesIO()
            pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
            copy.write(text.getvalue())


def _columns_of(server: Any, target: str) -> dict[str, str]:
    query = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %s::regclass"
    return dict(server.execute(query, [target]).fetchall())


def _align_columns(server: Any, target: str, columns: Mapping[str, str]) -> None:
    """A column that is no longer exported stays, empty, since a view may name it."""
    existing = _columns_of(server, target)
    for column, type in columns.items():
        if column not in existing:
            server.execute(f"ALTER TABLE {target} ADD COLUMN {name(column)} {type}")
        elif existing[column] != type:
            server.execute(f"ALTER TABLE {target} ALTER COLUMN {name(column)} TYPE {type} USING NULL")
