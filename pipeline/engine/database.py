"""The in-memory DuckDB database in which a step does its work."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from pipeline.errors import StepError
from pipeline.model.columns.periods import spelt
from pipeline.model.settings.resolving import Settings
from pipeline.sqltext import literal, name
from pipeline.store.disk.files import temporary_beside
from pipeline.store.disk.home import Home
from pipeline.store.views.warehouse import OFFLINE

Row = dict[str, Any]
"""Only its query knows which columns a row has."""
Connect = Callable[[], AbstractContextManager[DuckDBPyConnection]]

MACROS = (files("pipeline.engine") / "values.sql").read_text(encoding="utf-8")
MACROS += f"CREATE MACRO hp_period(day, type) AS {spelt('day', 'type')};"
# The search for common subexpressions takes time with the square of the columns.
_SET_UP = f"SET GLOBAL TimeZone = 'UTC'; SET disabled_optimizers = 'common_subexpressions'; {MACROS}"
_AS_NEW = "SET temp_directory = ''; RESET memory_limit"


_idle: SimpleQueue[DuckDBPyConnection] = SimpleQueue()
_inherited: list[object] = []


def _start_afresh() -> None:
    """A forked process has none of the databases' threads, so it may neither use nor close them."""
    global _idle
    _inherited.append(_idle)
    _idle = SimpleQueue()


os.register_at_fork(after_in_child=_start_afresh)


@contextmanager
def connect_in_memory() -> Iterator[DuckDBPyConnection]:
    """Yields an empty database with the macros. Starting DuckDB takes longer than a small step, so it is used again."""
    try:
        engine = _idle.get_nowait()
    except Empty:
        engine = duckdb.connect(config=OFFLINE).execute(_SET_UP)
    with ExitStack() as unfit:
        unfit.callback(engine.close)
        with engine.cursor() as connection:
            connection.execute("ATTACH ':memory:' AS _work; SET search_path = '_work.main,memory.main'")
            yield connection
        with suppress(duckdb.Error):  # One that has spilled to disk cannot be given another folder.
            attached = "SELECT database_name FROM duckdb_databases() WHERE NOT internal AND database_name <> 'memory'"
            engine.execute("".join(f"DETACH {name(each)};" for (each,) in engine.execute(attached).fetchall()))
            engine.execute(_AS_NEW)
            unfit.pop_all()
            _idle.put(engine)


def with_macros(connect: Connect) -> Connect:
    """Adds the macros to connections that come from elsewhere, such as Dagster's resource."""

    @contextmanager
    def connected() -> Iterator[DuckDBPyConnection]:
        # Entered twice: Dagster's resource leaves its connection open after an exception.
        with connect() as connection, connection:
            yield connection.execute(_SET_UP)

    return connected


@contextmanager
def workspace(connect: Connect, settings: Settings, spill: Path) -> Iterator[DuckDBPyConnection]:
    with connect() as connection:
        connection.execute(
            f"""SET enable_progress_bar = false; SET memory_limit = {literal(settings.memory_limit)};
                SET temp_directory = {literal(spill)};"""
        )
        if settings.threads:
            connection.execute(f"SET threads = {settings.threads}")
        yield connection
        if settings.threads:
            connection.execute("RESET threads")


@contextmanager
def database_for(work: str, home: Home, settings: Settings) -> Iterator[DuckDBPyConnection]:
    """Opens a database for work outside any step. It spills into the lake, and its errors name the `work`."""
    with blaming(work), workspace(connect_in_memory, settings, temporary_beside(home.lake / "spill")) as connection:
        yield connection


def one_row(connection: DuckDBPyConnection, query: str) -> tuple[Any, ...]:
    (row,) = connection.execute(query).fetchall()
    return row


def records(connection: DuckDBPyConnection, query: str) -> list[Row]:
    result = connection.execute(query)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def write_parquet(connection: DuckDBPyConnection, query: str, path: Path) -> None:
    connection.execute(f"COPY ({query}) TO {literal(path)} (FORMAT parquet)")


def without_values(error: duckdb.Error) -> str:
    """DuckDB quotes the value that it failed on, which may be a patient's."""
    first_line = str(error).splitlines()[0]
    if isinstance(error, duckdb.BinderException | duckdb.ParserException | duckdb.CatalogException):
        return _about_sql(str(error))
    if isinstance(error, duckdb.IOException | duckdb.OutOfMemoryException):
        return first_line.rstrip(".")
    kind, _, rest = first_line.partition(": ")
    return f"{kind}: " + re.sub(r"""(['"\d]|(?<=: )).*""", "[value withheld]", rest, count=1)


def _about_sql(message: str) -> str:
    """Rewords DuckDB's error for whoever wrote the SQL, and does not know what a binder is."""
    said = re.sub(r"^\w+ Error: ", "", message.splitlines()[0]).rstrip("!.")
    if unknown := re.match(r'(?:Referenced column|Column) "(_raw_)?(\w+)" (?:not found|referenced that)', said):
        nearest = re.search(r'Candidate bindings: "(?:\w+\.)?(?:_raw_)?([a-z]\w*)"', message)
        return f"it names '{unknown[2]}', which is no column there" + (
            f"; the nearest is '{nearest[1]}'" if nearest else ""
        )
    if re.search(r'"_(batch|file|row)" must appear in the GROUP BY|cannot contain aggregates', said):
        return "it has an aggregate such as sum(), but sees one row at a time; for a whole table, declare a Check"
    if re.match("syntax error|unterminated", said):
        return f"its SQL cannot be read ({said})"
    return said[0].lower() + said[1:]


@contextmanager
def blaming(what: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        hint = " Raise the setting memory_limit." if isinstance(error, duckdb.OutOfMemoryException) else ""
        hint += " Run `healthpipe verify`." if re.search(r"/steps/[^.][^/]*/[^/]*\.parquet", str(error)) else ""
        raise StepError(f"{what} failed: {without_values(error)}.{hint}") from None
