"""PostgreSQL, in one transaction."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow.csv
from duckdb import DuckDBPyConnection

from pipeline.errors import StepError, UsageError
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


def write(db: DuckDBPyConnection, source: str, tables: Sequence[Selected], url: str) -> str:
    """Returns the database's name and host."""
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
                _replace(db, server, table, f"{source}_{layer}", short)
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


def _replace(db: DuckDBPyConnection, server: Any, table: Selected, schema: str, short: str) -> None:
    target = f"{name(schema)}.{name(short)}"
    columns = {column: TYPES.get(type, "text") for column, type in table.columns(db).items()}
    if not server.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [schema]).fetchone():
        server.execute(f"CREATE SCHEMA {name(schema)}")
    server.execute(f"CREATE TABLE IF NOT EXISTS {target} ()")
    # Unlike TRUNCATE or DROP, DELETE blocks no reader, and leaves views and grants standing.
    server.execute(f"DELETE FROM {target}")
    _align_columns(server, target, columns)
    with server.cursor().copy(f"COPY {target} ({names(columns)}) FROM STDIN (FORMAT csv)") as copy:
        for batch in table.with_text(db, "replace({}, chr(0), chr(65533))").batches(db):
            text = io.BytesIO()
            pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
            copy.write(text.getvalue())


def _align_columns(server: Any, target: str, columns: Mapping[str, str]) -> None:
    """A column that is no longer exported stays, empty, since a view may name it."""
    query = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = %s::regclass"
    existing = dict(server.execute(query, [target]).fetchall())
    for column, type in columns.items():
        if column not in existing:
            server.execute(f"ALTER TABLE {target} ADD COLUMN {name(column)} {type}")
        elif existing[column] != type:
            server.execute(f"ALTER TABLE {target} ALTER COLUMN {name(column)} TYPE {type} USING NULL")
