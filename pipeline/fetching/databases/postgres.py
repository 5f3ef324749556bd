"""PostgreSQL writes the text itself, by COPY, and Arrow parses it. No value becomes a Python object."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa

from pipeline.engine.ahead import one_ahead
from pipeline.fetching.databases.dialects import (
    BLOCK_BYTES,
    NO_SUCH_NAME,
    NOT_ALLOWED,
    NOT_SQL,
    WRITES,
    Block,
    Dialect,
    Rows,
    inner,
)
from pipeline.web import SECONDS_TO_CONNECT

INTEGERS, FRACTIONS = (20, 21, 23), (700, 701, 1700)
"""PostgreSQL knows the types of numbers by these ids."""
HASHED_AS_THEY_ARE = (16, 21, 23, 700, 701, 1082, 1114, 1184, 2950)
"""Booleans, small integers, floats, times and UUIDs. The hash of a numeric ignores its sign, and JSON has none."""


class Postgres(Dialect):
    driver = "postgresql+psycopg"
    opening = (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        "SET LOCAL DateStyle = ISO",
        "SET LOCAL extra_float_digits = 3",
    )
    reasons: ClassVar = {"42P01": NO_SUCH_NAME, "42703": NO_SUCH_NAME, "42501": NOT_ALLOWED, "42601": NOT_SQL}
    reasons |= {"25006": WRITES}
    most_sought = 1_000_000

    def engine(self) -> sa.Engine:
        url = self.url.set(drivername=self.driver, query={"connect_timeout": str(SECONDS_TO_CONNECT), **self.url.query})
        return sa.create_engine(url, poolclass=sa.NullPool, client_encoding="utf8")

    def code_of(self, error: Any) -> object:
        return error.sqlstate

    def own_tables(self) -> list[str]:
        inspector: Any = sa.inspect(self.db)
        return [*super().own_tables(), *inspector.get_foreign_table_names(self.schema)]

    def row_hash(self, query: str, columns: Sequence[str]) -> str:
        """Writing every value as text would take as long as copying the table."""
        cells = ", ".join(
            self.quoted(name) + ("" if type in HASHED_AS_THEY_ARE else '::text COLLATE "C"')
            for name, type in self._described(query)
        )
        if self._is_before_14:
            return f"('x' || left(md5(ROW({cells})::text), 16))::bit(64)::bigint"
        return f"hash_record_extended(ROW({cells}), 0)"

    def is_among(self, sql: str, numbers: Sequence[int]) -> str:
        return f"{sql} IN (SELECT unnest({_array(numbers)}))"

    def narrowed(self, query: str, column: str, numbers: Sequence[int]) -> str:
        if self._is_before_14 or dict(self._described(query))[column] not in INTEGERS:
            return query
        return f"SELECT * FROM {inner(query)} WHERE {self.quoted(column)} = ANY({_array(numbers)})"

    @property
    def _is_before_14(self) -> bool:
        """Such a server cannot hash a record, and would compare each row with every number of an array."""
        return (self.db.dialect.server_version_info or ()) < (14,)

    def rows(self, query: str) -> Rows:
        columns = self._described(query)
        blocks = (_parsed(text, len(columns)) for text in one_ahead(self._copied(query)))
        return Rows([name for name, _ in columns], blocks, {name for name, type in columns if type in FRACTIONS})

    def _described(self, query: str) -> list[tuple[str, Any]]:
        with self.db.exec_driver_sql(f"SELECT * FROM {inner(query)} LIMIT 0") as result:
            return [(column[0], column[1]) for column in result.cursor.description]

    def _copied(self, query: str) -> Iterator[bytearray]:
        """Each message is one row. psycopg's own loop over them takes several times as long as the server."""
        from psycopg.errors import error_from_result
        from psycopg.pq import ExecStatus

        connection = self.db.connection.driver_connection.pgconn  # type: ignore[union-attr]
        result = connection.exec_(f"COPY (\n{query}\n) TO STDOUT (FORMAT csv)".encode())
        if result.status == ExecStatus.COPY_OUT:
            text, read = bytearray(), connection.get_copy_data
            while (message := read(0))[0] > 0:
                text += message[1]
                if len(text) > BLOCK_BYTES:
                    yield text
                    text = bytearray()
            if text:
                yield text
            result, *_ = iter(connection.get_result, None)
        if result.status != ExecStatus.COMMAND_OK:
            raise error_from_result(result)


def _array(numbers: Sequence[int]) -> str:
    return "'{" + ",".join(map(str, numbers)) + "}'::bigint[]"


def _parsed(text: bytearray, width: int) -> Block:
    names = [str(at) for at in range(width)]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(text),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(text) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    return list(table.columns)
