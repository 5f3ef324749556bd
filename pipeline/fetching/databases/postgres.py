"""PostgreSQL writes the text itself, by COPY, and Arrow parses it. No value becomes a Python object."""

from collections.abc import Iterator
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa

from pipeline.engine.ahead import one_ahead
from pipeline.fetching.base import SECONDS_TO_CONNECT
from pipeline.fetching.databases.dialects import (
    BLOCK_BYTES,
    NO_SUCH_NAME,
    NOT_ALLOWED,
    NOT_SQL,
    WRITES,
    Block,
    Dialect,
    inner,
)

TYPES_OF_TIMES = (1082, 1114, 1184)


class Postgres(Dialect):
    driver = "postgresql+psycopg"
    opening = (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        "SET LOCAL DateStyle = ISO",
        "SET LOCAL extra_float_digits = 3",
    )
    reasons: ClassVar = {"42P01": NO_SUCH_NAME, "42703": NO_SUCH_NAME, "42501": NOT_ALLOWED, "42601": NOT_SQL}
    reasons |= {"25006": WRITES}

    def engine(self) -> sa.Engine:
        url = self.url.set(drivername=self.driver, query={"connect_timeout": str(SECONDS_TO_CONNECT), **self.url.query})
        return sa.create_engine(url, poolclass=sa.NullPool, client_encoding="utf8")

    def code_of(self, error: Any) -> object:
        return error.sqlstate

    def holds_times(self, query: str, column: str) -> bool:
        with self.db.exec_driver_sql(f"SELECT {column} FROM {inner(query)} LIMIT 0") as result:
            return result.cursor.description[0][1] in TYPES_OF_TIMES

    def rows(self, query: str) -> tuple[list[str], Iterator[Block]]:
        names = self.columns_of(query)
        return names, (_parsed(text, len(names)) for text in one_ahead(self._copied(query)))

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
