"""PostgreSQL, in one transaction."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow.csv
from duckdb import DuckDBPyConnection
from tenacity import RetryError, retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from pipeline.errors import StepError, UsageError
from pipeline.sinks.base import Exported, Job, counts
from pipeline.sinks.deltas import Delta, Deltas
from pipeline.sinks.postgres_schema import add_columns, changed_types, columns_of, short_names, table_names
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
LOCK_SECONDS = 2
TRIES = 5
FIRST_PAUSE = 1.0
"""Seconds before the second try for a lock. Each further pause is twice as long."""
STATES = "_healthpipe"
"""A table beside the others, which says what each was last given."""


class Postgres:
    takes_back = False

    def write(self, job: Job) -> Exported:
        # What is masked or shifted depends on the whole table, so that is sent whole.
        is_plain = job.sink.identifying and not job.sink.deidentify
        has_versions = any(stack.versioned for stack in job.published.scans.stacks.values())
        deltas = Deltas(job.published) if is_plain and has_versions else None
        with job.tables(job.sink.tables, None) as (db, tables):
            names = table_names(job.source.name, [*job.published.roles, *(table.name for table in tables)])
            job.notes += [
                f"{job.source.name}_{table.name} is too long a name for PostgreSQL, and is {'.'.join(short)} there."
                for table in tables
                if ".".join(short := names[table.name]) != f"{job.source.name}_{table.name}"
            ]
            place = _send(db, job.source.name, {names[table.name]: table for table in tables}, job.to, deltas)
            return Exported(place, counts(db, tables))


def _send(
    db: DuckDBPyConnection, source: str, tables: Mapping[tuple[str, str], Selected], url: str, deltas: Deltas | None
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

    @retry(
        retry=retry_if_exception_type((psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)),
        wait=wait_exponential(FIRST_PAUSE),
        stop=stop_after_attempt(TRIES),
    )
    def patiently(work: Callable[[], None]) -> None:
        """Whoever waits for a lock blocks every reader behind it, so each wait is short."""
        with server.transaction():
            server.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"healthpipe {source}"])
            server.execute(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'")
            work()

    def widen() -> None:
        for there, table in tables.items():
            add_columns(server, _quoted(there), _types(db, table))

    def fill() -> None:
        for there, table in tables.items():
            _bring_up_to_date(db, server, table, *there, deltas)

    try:
        with psycopg.connect(**options, autocommit=True) as server:
            # Apart from the rows, so that readers are not locked out while those are copied.
            patiently(widen)
            patiently(fill)
            return f"database {server.info.dbname} on {server.info.host}"
    except RetryError:
        raise StepError(
            "The export to PostgreSQL changed no row there: another session holds a lock on one of its "
            "tables. End the transaction that pg_stat_activity shows as idle, and export again."
        ) from None
    except psycopg.Error as error:
        # The primary message leaves out the row, and a data error's would still quote a value.
        reason = error.diag.message_primary or str(error).splitlines()[0]
        reason = type(error).__name__ if isinstance(error, psycopg.DataError) else reason.rstrip(".")
        raise StepError(f"The export to PostgreSQL failed, and changed nothing there: {reason}.") from None


def _quoted(parts: Sequence[str]) -> str:
    return ".".join(map(name, parts))


def _types(db: DuckDBPyConnection, table: Selected) -> dict[str, str]:
    columns = table.columns(db)
    return {short: TYPES.get(columns[column], "text") for column, short in short_names(columns).items()}


def _refuse_if_ambiguous(url: str) -> None:
    """libpq would take part of such a password for the host, port or database, and its error would quote that."""
    if re.match(r"\w+://(?:[^/]*@[^/?]*@|[^/]*/[^?]*@|[^/@]*:[^/@]*/.*@.*/)", url):
        raise UsageError("The PostgreSQL address is ambiguous; in a password, write / as %2F and @ as %40.")


def _bring_up_to_date(
    db: DuckDBPyConnection, server: Any, table: Selected, schema: str, short: str, deltas: Deltas | None
) -> None:
    target, states = f"{name(schema)}.{name(short)}", f"{name(schema)}.{STATES}"
    columns, short_of = _types(db, table), short_names(table.columns(db))
    if not server.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [schema]).fetchone():
        server.execute(f"CREATE SCHEMA {name(schema)}")
    server.execute(f"CREATE TABLE IF NOT EXISTS {target} ()")
    if deltas:
        server.execute(f"CREATE TABLE IF NOT EXISTS {states} (table_name text PRIMARY KEY, state text)")
    given = None
    if server.execute("SELECT to_regclass(%s)", [states]).fetchone()[0]:
        given = server.execute(f"DELETE FROM {states} WHERE table_name = %s RETURNING state", [short]).fetchone()
    delta = deltas.since(given[0], table.name) if deltas and given else None
    fits = columns_of(server, target).items() >= columns.items()
    if not (delta and fits and _apply(db, server, delta, target, table)):
        # Unlike TRUNCATE or DROP, DELETE blocks no reader, and leaves views and grants standing.
        server.execute(f"DELETE FROM {target}")
        add_columns(server, target, columns)
        with changed_types(server, target, columns):
            _copy(db, server, table, target, short_of)
    if deltas:
        server.execute(f"INSERT INTO {states} VALUES (%s, %s)", [short, deltas.states[-1]])


def _apply(db: DuckDBPyConnection, server: Any, delta: Delta, target: str, whole: Selected) -> bool:
    """False if the table then has the wrong number of rows, because somebody has changed it."""
    short_of = short_names(whole.columns(db))
    key = [short_of[column] for column in delta.key]
    server.execute(f"CREATE TEMPORARY TABLE gone AS SELECT {names(key)} FROM {target} WHERE false")
    _copy(db, server, delta.gone, "pg_temp.gone", short_of)
    values = ["coalesce({0}._sheet, '')" if column == "_sheet" else f"{{0}}.{name(column)}" for column in key]
    equal = " AND ".join(f"{value.format('own')} = {value.format('gone')}" for value in values)
    server.execute("ANALYZE pg_temp.gone")
    server.execute(f"DELETE FROM {target} AS own USING pg_temp.gone AS gone WHERE {equal}")
    server.execute("DROP TABLE pg_temp.gone")
    _copy(db, server, delta.new, target, short_of)
    return bool(server.execute(f"SELECT count(*) FROM {target}").fetchone()[0] == whole.count(db))


def _copy(db: DuckDBPyConnection, server: Any, rows: Selected, target: str, short_of: Mapping[str, str]) -> None:
    columns = names(short_of[column] for column in rows.columns(db))
    with server.cursor().copy(f"COPY {target} ({columns}) FROM STDIN (FORMAT csv)") as copy:
        for batch in rows.with_text(db, "replace({}, chr(0), chr(65533))").batches(db):
            text = io.BytesIO()
            pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
            copy.write(text.getvalue())
