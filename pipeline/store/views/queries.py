"""Reads what is stored. Nothing here imports Dagster, pandas or a source."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import duckdb

from pipeline.errors import UsageError, suggest
from pipeline.sqltext import words_in
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, find_batch, finished_steps, list_batches, refuse_if_pruned
from pipeline.store.lake.published import Edition, edition_of, read_published
from pipeline.store.views import warehouse

if TYPE_CHECKING:
    from pandas import DataFrame

Rows = Iterator[tuple[Any, ...]]


@contextmanager
def run_query(
    home: Home, query: str, batch: str | None = None, editions: Mapping[str, list[Edition]] | None = None
) -> Iterator[tuple[list[str], Rows]]:
    """Runs a user's query over one batch whatever its state, or else over these editions, or else over what is
    published.
    """
    with _executed(home, query, batch, editions) as result:
        columns = [column[0] for column in (result and result.description) or ()]
        yield _distinct(columns), _fetch(result) if columns else iter(())


def query_frame(home: Home, query: str) -> "DataFrame":
    with _executed(home, query, None, None) as result:
        return result.df()


@contextmanager
def _executed(
    home: Home, query: str, batch: str | None, editions: Mapping[str, list[Edition]] | None
) -> Iterator[duckdb.DuckDBPyConnection]:
    if batch is not None:
        editions = {b.source: [edition_of(home, b, finished_steps(home, b))] for b in _batches_named(home, batch)}
    words = words_in(query)
    # Binding a view opens its files, so at first only the views that the query names are made.
    lists_tables = words & {"show", "information_schema"} or any(word.startswith("duckdb_") for word in words)
    attempts: list[warehouse.Wanted] = [lambda schema, table: True]
    if not lists_tables:
        attempts.insert(0, lambda schema, table: schema in words and table in words)
    try:
        for wanted in attempts:
            with warehouse.connect(home, editions, wanted) as connection:
                try:
                    connection.execute("SET TimeZone = 'UTC'")
                    result = connection.execute(query)
                except duckdb.CatalogException:
                    if wanted is attempts[-1]:
                        raise
                    continue
                yield result
                return
    except duckdb.Error as error:
        message = re.sub(r"\s+", " ", str(error).split("\n\nLINE")[0])
        raise UsageError(message + _hint(home, batch, editions, error)) from None


def _batches_named(home: Home, name: str) -> list[Batch]:
    if found := [batch for source in home.stored_sources() if (batch := find_batch(home, source, name))]:
        for batch in found:
            refuse_if_pruned(batch)
        return found
    known = {batch.name for source in home.stored_sources() for batch in list_batches(home, source)}
    raise UsageError(f"There is no batch '{name}'; {suggest(name, known)}")


def _fetch(result: duckdb.DuckDBPyConnection) -> Rows:
    while rows := result.fetchmany(10_000):
        yield from rows


def _distinct(columns: list[str]) -> list[str]:
    """A JSON object cannot hold one name twice."""
    return [f"{c}_{columns[:at].count(c)}" if c in columns[:at] else c for at, c in enumerate(columns)]


def _hint(home: Home, batch: str | None, editions: Mapping[str, list[Edition]] | None, error: duckdb.Error) -> str:
    if ".parquet" in str(error) and str(home.lake) in str(error):
        return " A stored file is damaged; run `healthpipe verify --repair`."
    if not isinstance(error, duckdb.CatalogException) or "Table with name" not in str(error):
        return ""
    if batch is not None:
        return " A held or failed batch has only the tables that were made before it stopped."
    if editions is not None:
        return " A source has no tables on a day before its first batch."
    if not any(read_published(home, source) for source in home.stored_sources()):
        return f" Nothing is published in {home.root}; --batch queries a batch that is not."
    return ""
