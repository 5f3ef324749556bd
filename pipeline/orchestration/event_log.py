"""A faster event log. It rests on private parts of Dagster, so `instance` uses it only where it fits."""

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy
from dagster import EventLogEntry
from dagster._core.storage.event_log import SqliteEventLogStorage

RELIED_ON = {
    "_connect": ["shard"],
    "_initdb": ["engine"],
    "conn_string_for_shard": ["shard_name"],
    "has_table": ["table_name"],
    "path_for_shard": ["run_id"],
    "store_event": ["event"],
}


def fits() -> bool:
    """Whether each method that it replaces or calls is there, and needs the arguments that it gives."""

    def needed(method: str) -> list[str] | None:
        if not (found := getattr(SqliteEventLogStorage, method, None)):
            return None
        return [p.name for p in inspect.signature(found).parameters.values() if p.default is p.empty][1:]

    return all(needed(method) == arguments for method, arguments in RELIED_ON.items())


class OpenEventLog(SqliteEventLogStorage):
    """Dagster's own SQLite event log, in the same files, without a new engine and connection per event."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._engines: dict[str, sqlalchemy.Engine] = {}
        self._tables: set[str] = set()
        super().__init__(*arguments, **options)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "OpenEventLog":
        return cls(inst_data=inst_data, **config_value)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._db_lock:
            if shard not in self._engines:
                engine = sqlalchemy.create_engine(self.conn_string_for_shard(shard), connect_args={"timeout": 60})
                # With a write-ahead log this is still safe against a crash.
                sqlalchemy.event.listen(engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = NORMAL"))
                self._initdb(engine)
                self._engines[shard] = engine
            with self._engines[shard].begin() as connection:
                yield connection

    def has_table(self, table_name: str) -> bool:
        """Dagster asks at each check's event."""
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def store_event(self, event: EventLogEntry) -> None:
        super().store_event(event)
        os.utime(self.path_for_shard(event.run_id))  # The UI follows a run by watching this file.

    def dispose(self) -> None:
        for engine in self._engines.values():
            engine.dispose()
        super().dispose()
