"""How each kind of database gives one read-only view of itself, and its rows as text."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from pipeline.errors import UsageError
from pipeline.fetching.base import FetchError
from pipeline.model.settings.environment import from_environment
from pipeline.model.settings.fetch import FetchSettings

Block = Sequence[pa.Array | pa.ChunkedArray]
"""Some rows, as a column of text each."""
ROWS_AT_ONCE = 2_000
BLOCK_BYTES = 8 * 2**20
AsText = Callable[[Any], str | None]

NO_SUCH_NAME = "names a table or a column that is not there"
NOT_ALLOWED = "may not be read by this user"
NOT_SQL = "has a query that is not valid SQL"
WRITES = "has a query that would change the database"


@dataclass(frozen=True)
class Rows:
    names: list[str]
    blocks: Iterator[Block]
    numbers: set[str]
    """These columns are numbers in the database. The set is complete once the blocks have been read."""


class Dialect:
    driver: ClassVar[str]
    """This driver is used if the URL names none."""
    opening: ClassVar[tuple[str, ...]] = ()
    reasons: ClassVar[dict[object, str]] = {}
    """Each of the database's error codes is listed with its reason."""
    most_sought: ClassVar[int] = 100_000
    """One query may ask for this many rows by their hashes."""
    db: sa.Connection

    def __init__(self, address: str, options: FetchSettings, home: Path) -> None:
        self.schema, self.home = options.in_schema, home
        try:
            url = sa.make_url(address)
        except (sa.exc.ArgumentError, ValueError):
            raise UsageError("Setting 'fetch.from' is no database URL; write a password's signs as in %40.") from None
        self.where = sa.URL.create(
            url.get_backend_name(), None, None, url.host, url.port, url.database
        ).render_as_string()
        user = from_environment(options.user or "", "Setting 'fetch.user'")
        password = from_environment(options.password or "", "Setting 'fetch.password'")
        url = url.set(username=user or None, password=password or None)
        self.url = url if "+" in url.drivername else url.set(drivername=self.driver)

    def engine(self) -> sa.Engine:
        return sa.create_engine(self.url, poolclass=sa.NullPool)

    @contextmanager
    def snapshot(self) -> Iterator[Self]:
        """Opens one transaction, which is never committed."""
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
        """Names the database's tables and views."""
        inspector = sa.inspect(self.db)
        names = [*self.own_tables(), *inspector.get_view_names(self.schema)]
        with suppress(NotImplementedError):
            names += inspector.get_materialized_view_names(self.schema)
        return names

    def own_tables(self) -> list[str]:
        return sa.inspect(self.db).get_table_names(self.schema)

    def quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def columns_of(self, query: str) -> list[str]:
        with self.db.exec_driver_sql(f"SELECT * FROM {inner(query)} WHERE 1 = 0") as result:
            return list(result.keys())

    def row_hash(self, query: str, columns: Sequence[str]) -> str:
        """Returns SQL for a BIGINT that changes with any value in a row of the query."""
        raise NotImplementedError

    def only(self, query: str, row_hash: str, hashes: Sequence[int]) -> str:
        return f"SELECT * FROM {inner(query)} WHERE {self.is_among(row_hash, hashes) if hashes else '1 = 0'}"

    def narrowed(self, query: str, column: str, numbers: Sequence[int]) -> str:
        """It may leave out the rows that have none of the numbers in that column, so that they need not be hashed."""
        return query

    def is_among(self, sql: str, numbers: Sequence[int]) -> str:
        return f"{sql} IN ({', '.join(map(str, numbers))})"

    def rows(self, query: str) -> Rows:
        return self._rows(self._streamed(query), {})

    def _streamed(self, query: str) -> sa.CursorResult[Any]:
        return self.db.exec_driver_sql(query, execution_options={"stream_results": True})

    def _rows(self, result: sa.CursorResult[Any], writers: dict[int, AsText]) -> Rows:
        """`writers` are by position, for the columns whose values are not written in the usual way."""
        names, numbers = list(result.keys()) if result.returns_rows else [], set[str]()
        return Rows(names, _blocks(result, writers, numbers) if names else iter(()), numbers)


def inner(query: str) -> str:
    return f"(\n{query}\n) fetched"  # On lines of its own, since it may end in a comment.


def _blocks(result: sa.CursorResult[Any], writers: dict[int, AsText], numbers: set[str]) -> Iterator[Block]:
    held, size = list[list[pa.Array]](), 0
    kinds = {name: set[type]() for name in result.keys()}  # noqa: SIM118
    while rows := result.fetchmany(ROWS_AT_ONCE):
        held.append([])
        for at, (name, values) in enumerate(zip(result.keys(), zip(*rows, strict=True), strict=True)):
            kinds[name].update(map(type, values))
            held[-1].append(pa.array(list(map(writers.get(at, _text), values)), pa.string()))
        if (size := size + sum(column.nbytes for column in held[-1])) > BLOCK_BYTES:
            yield list(map(pa.chunked_array, zip(*held, strict=True)))
            held, size = [], 0
    if held:
        yield list(map(pa.chunked_array, zip(*held, strict=True)))
    numbers.update(name for name, seen in kinds.items() if seen <= {int, float, Decimal, type(None)})


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return _of_bytes(value)
    if isinstance(value, float):
        return format(Decimal(str(value)), "f").removesuffix(".0")
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def _of_bytes(value: bytes) -> str:
    """Some schemas keep text in a column of bytes. Anything else is written in hexadecimal."""
    with suppress(UnicodeDecodeError):
        if "".join((text := value.decode()).split()).isprintable():
            return text
    return value.hex()


def _of_bits(value: bytes | None) -> str | None:
    return None if value is None else str(int.from_bytes(value))


def _in_hexadecimal(value: bytes | str | None) -> str | None:
    return value.hex() if isinstance(value, bytes) else value


def _of_a_real(value: float | None) -> str | None:
    """pymssql widens it to a double, in which 36.6 is 36.599998474121094."""
    return None if value is None else np.format_float_positional(np.float32(value), trim="-")


class MySql(Dialect):
    """A TIMESTAMP is read in the server's own time zone, in which the DATETIME beside it was written."""

    driver = "mysql+pymysql"
    opening = (
        "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT",
    )
    reasons: ClassVar = {1146: NO_SUCH_NAME, 1054: NO_SUCH_NAME, 1142: NOT_ALLOWED, 1064: NOT_SQL, 1792: WRITES}

    def engine(self) -> sa.Engine:
        return sa.create_engine(self.url.set(drivername=self.driver), poolclass=sa.NullPool)

    def quoted(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def row_hash(self, query: str, columns: Sequence[str]) -> str:
        cells = ", ".join(f"QUOTE(CAST({self.quoted(column)} AS BINARY))" for column in columns)
        return f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {cells}), 256), 15), 16, 10) AS SIGNED)"

    def rows(self, query: str) -> Rows:
        """Yields rows as the server writes them.

        The driver's objects would lose a ZEROFILL's zeros, and make days of a TIME.
        """
        from pymysql.constants import FIELD_TYPE as TYPE  # type: ignore[import-untyped]

        driver: Any = self.db.connection.driver_connection
        decoders, driver.decoders = driver.decoders, {}
        try:
            result = self._streamed(query)
        finally:
            driver.decoders = decoders
        types = [column[1] for column in result.cursor.description] if result.returns_rows else []
        writers: dict[int, AsText] = {TYPE.BIT: _of_bits, TYPE.STRING: _in_hexadecimal}
        rows = self._rows(result, {at: writers[type] for at, type in enumerate(types) if type in writers})
        fractions = (TYPE.DECIMAL, TYPE.NEWDECIMAL, TYPE.FLOAT, TYPE.DOUBLE)
        rows.numbers.update(name for name, type in zip(rows.names, types, strict=True) if type in fractions)
        return rows


class SqlServer(Dialect):
    """It has no read-only transaction, so only the rollback and the user's rights keep a query from writing."""

    driver = "mssql+pymssql"
    most_sought = 10_000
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

    def row_hash(self, query: str, columns: Sequence[str]) -> str:
        cells = ", ".join(f"fetched.{self.quoted(column)} AS c{at}" for at, column in enumerate(columns))
        return f"CAST(CAST(HASHBYTES('SHA2_256', (SELECT {cells} FOR JSON PATH)) AS binary(8)) AS bigint)"

    def rows(self, query: str) -> Rows:
        text = query.replace("'", "''")
        reals = self.db.exec_driver_sql(
            f"SELECT column_ordinal FROM sys.dm_exec_describe_first_result_set(N'{text}', NULL, 0) "
            "WHERE system_type_name = 'real'"
        )
        writers: dict[int, AsText] = {ordinal - 1: _of_a_real for ordinal in reals.scalars()}
        return self._rows(self._streamed(query), writers)


class Sqlite(Dialect):
    driver = "sqlite+pysqlite"
    opening = ("PRAGMA query_only = ON", "BEGIN")
    reasons: ClassVar = {"SQLITE_ERROR": f"{NO_SUCH_NAME}, or {NOT_SQL}", "SQLITE_READONLY": WRITES}

    def engine(self) -> sa.Engine:
        path = (self.home / Path(self.url.database or "").expanduser()).resolve()
        if not path.is_file():
            raise FetchError("The SQLite file does not exist; its path starts from the home.")

        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None, timeout=60)
            connection.text_factory = lambda text: text.decode(errors="backslashreplace")
            connection.create_function("healthpipe_hash", -1, _hash_of, deterministic=True)
            return connection

        return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)

    def code_of(self, error: Any) -> object:
        return getattr(error, "sqlite_errorname", None)

    def row_hash(self, query: str, columns: Sequence[str]) -> str:
        """It has no hash of its own, and a function takes only some hundred arguments."""
        cells = [f"CAST(quote({self.quoted(column)}) AS BLOB)" for column in columns]
        parts = (f"healthpipe_hash({', '.join(cells[at : at + 100])})" for at in range(0, len(cells), 100))
        return f"healthpipe_hash({', '.join(parts)})"


def _hash_of(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=8).digest(), signed=True)
