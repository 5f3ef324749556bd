"""How each kind of database gives one read-only view of itself, and its rows as text."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import pyarrow as pa
import sqlalchemy as sa

from pipeline.errors import UsageError
from pipeline.fetching.base import FetchError, Job

Block = Sequence[pa.Array | pa.ChunkedArray]
"""Some rows, as a column of text each."""
ROWS_AT_ONCE = 2_000
BLOCK_BYTES = 8 * 2**20
EARLIEST_YEAR = 1900
"""A version before it, such as 0000-00-00, is no time."""

NO_SUCH_NAME = "names a table or a column that is not there"
NOT_ALLOWED = "may not be read by this user"
NOT_SQL = "has a query that is not valid SQL"
WRITES = "has a query that would change the database"


class Dialect:
    driver: ClassVar[str]
    """For a URL that names none."""
    opening: ClassVar[tuple[str, ...]] = ()
    reasons: ClassVar[dict[object, str]] = {}
    """By the database's code for an error."""
    db: sa.Connection

    def __init__(self, job: Job) -> None:
        self.job = job
        try:
            url = sa.make_url(job.address)
        except (sa.exc.ArgumentError, ValueError):
            raise UsageError("Setting 'fetch.from' is no database URL; write a password's signs as in %40.") from None
        self.where = sa.URL.create(
            url.get_backend_name(), None, None, url.host, url.port, url.database
        ).render_as_string()
        url = url.set(username=job.given("user"), password=job.given("password"))
        self.url = url if "+" in url.drivername else url.set(drivername=self.driver)

    def engine(self) -> sa.Engine:
        return sa.create_engine(self.url, poolclass=sa.NullPool)

    @contextmanager
    def snapshot(self) -> Iterator[Self]:
        """One transaction, which is never committed."""
        try:
            connection = self.engine().connect()
        except sa.exc.DBAPIError:
            raise FetchError("The database cannot be reached, or refused the user or the password.") from None
        # Without parameters, a % or a colon in a query is only text.
        with connection.execution_options(no_parameters=True) as self.db, self.blaming("The database"):
            self.begin()
            yield self

    def begin(self) -> None:
        self.db.rollback()
        for statement in self.opening:
            self.db.exec_driver_sql(statement)

    @contextmanager
    def blaming(self, what: str) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, self.db.dialect.loaded_dbapi.Error) as error:
            code = self.code_of(getattr(error, "orig", error))
            reason = self.reasons.get(code, "could not be read to the end")
            raise FetchError(f"{what} {reason}" + (f" (the database's error {code})." if code else ".")) from None

    def code_of(self, error: Any) -> object:
        return next((code for code in error.args[:1] if isinstance(code, int)), None)

    @cached_property
    def tables(self) -> list[str]:
        inspector, schema = sa.inspect(self.db), self.job.options.in_schema
        names = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
        with suppress(NotImplementedError):
            names += inspector.get_materialized_view_names(schema)
        return names

    def quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def columns_of(self, query: str) -> list[str]:
        with self.db.exec_driver_sql(f"SELECT * FROM {inner(query)} WHERE 1 = 0") as result:
            return list(result.keys())

    def newest(self, query: str, version: str) -> date | None:
        """None, unless the column is of a type for times. A time in the future would hide every change before it."""
        column = self.quoted(version)
        if not self.holds_times(query, column):
            return None
        latest = f"SELECT max({column}) FROM {inner(query)} WHERE {column} <= CURRENT_TIMESTAMP"
        found = self.db.exec_driver_sql(f"{latest} AND {column} >= '{EARLIEST_YEAR}-01-01'").scalar()
        return found if isinstance(found, date) else None

    def holds_times(self, query: str, column: str) -> bool:
        return isinstance(self.db.exec_driver_sql(f"SELECT max({column}) FROM {inner(query)}").scalar(), date)

    def changed_since(self, query: str, version: str | None, since: str) -> str:
        """With the rows whose version is empty or no time, since nothing says when those changed."""
        if not version or not since:
            return query
        return f"SELECT * FROM {inner(query)} WHERE {self.is_recent(self.quoted(version), since)}"

    def is_recent(self, column: str, since: str) -> str:
        return f"{column} >= '{since}' OR {column} IS NULL OR {column} < '{EARLIEST_YEAR}-01-01'"

    def rows(self, query: str) -> tuple[list[str], Iterator[Block]]:
        result = self.db.exec_driver_sql(query, execution_options={"stream_results": True})
        return (list(result.keys()), _blocks(result)) if result.returns_rows else ([], iter(()))


def inner(query: str) -> str:
    return f"(\n{query}\n) fetched"  # On lines of its own, since it may end in a comment.


def _blocks(result: sa.CursorResult[Any]) -> Iterator[Block]:
    held, size = list[list[pa.Array]](), 0
    while rows := result.fetchmany(ROWS_AT_ONCE):
        held.append([pa.array(list(map(_text, column)), pa.string()) for column in zip(*rows, strict=True)])
        if (size := size + sum(column.nbytes for column in held[-1])) > BLOCK_BYTES:
            yield list(map(pa.chunked_array, zip(*held, strict=True)))
            held, size = [], 0
    if held:
        yield list(map(pa.chunked_array, zip(*held, strict=True)))


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes):  # MySQL gives a BIT as a byte.
        return str(value[0]) if value in (b"\0", b"\1") else value.decode(errors="backslashreplace")
    if isinstance(value, float | Decimal):
        return format(Decimal(str(value)), "f").removesuffix(".0")
    return str(value)


class MySql(Dialect):
    driver = "mysql+pymysql"
    opening = (
        "SET time_zone = '+00:00'",  # A TIMESTAMP comes without its zone, and a run takes that for UTC.
        "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT",
    )
    reasons: ClassVar = {1146: NO_SUCH_NAME, 1054: NO_SUCH_NAME, 1142: NOT_ALLOWED, 1064: NOT_SQL, 1792: WRITES}

    def quoted(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"


class SqlServer(Dialect):
    """It has no read-only transaction, so only the rollback and the user's rights keep a query from writing."""

    driver = "mssql+pymssql"
    reasons: ClassVar = {
        208: NO_SUCH_NAME,
        207: NO_SUCH_NAME,
        229: NOT_ALLOWED,
        102: NOT_SQL,
        3952: "cannot be read as of one moment; ask its owner to set ALLOW_SNAPSHOT_ISOLATION ON",
    }

    def engine(self) -> sa.Engine:
        return sa.create_engine(self.url, poolclass=sa.NullPool, isolation_level="SNAPSHOT")

    def quoted(self, name: str) -> str:
        return "[" + name.replace("]", "]]") + "]"


class Sqlite(Dialect):
    driver = "sqlite+pysqlite"
    opening = ("PRAGMA query_only = ON", "BEGIN")
    reasons: ClassVar = {"SQLITE_ERROR": f"{NO_SUCH_NAME}, or {NOT_SQL}", "SQLITE_READONLY": WRITES}

    def engine(self) -> sa.Engine:
        path = (self.job.home / Path(self.url.database or "").expanduser()).resolve()
        if not path.is_file():
            raise FetchError("The SQLite file does not exist; its path starts from the home.")

        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None, timeout=60)
            connection.text_factory = lambda text: text.decode(errors="backslashreplace")
            return connection

        return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)

    def code_of(self, error: Any) -> object:
        return getattr(error, "sqlite_errorname", None)

    def newest(self, query: str, version: str) -> date | None:
        """It has no type for times, and reads them from text."""
        time = _sqlite_time(self.quoted(version))
        found = self.db.exec_driver_sql(f"SELECT max({time}) FROM {inner(query)} WHERE {time} <= datetime()").scalar()
        return datetime.fromisoformat(found) if found and found >= str(EARLIEST_YEAR) else None

    def is_recent(self, column: str, since: str) -> str:
        # A bare date stands for any time of its day.
        start = f"CASE WHEN length({column}) = 10 THEN datetime(date('{since}')) ELSE datetime('{since}') END"
        return f"coalesce({_sqlite_time(column)} >= {start}, 1)"


def _sqlite_time(column: str) -> str:
    return f"CASE WHEN {column} GLOB '[0-9][0-9][0-9][0-9]-*' THEN datetime({column}) END"
