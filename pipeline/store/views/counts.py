"""How many rows readers see, counted in the views that they query."""

from collections.abc import Iterable, Sequence
from typing import Any

import duckdb

from pipeline.errors import Damaged, Remedy
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import Edition
from pipeline.store.tables.scans import Scans
from pipeline.store.views.warehouse import OFFLINE


def rows_seen(home: Home, source: str, shown: Sequence[Edition], tables: Iterable[str]) -> dict[str, int]:
    """Counts the rows that readers see of each `layer.table`. A table that no published batch has is empty."""
    scans = Scans(home, source, shown)
    counts = dict.fromkeys(tables, 0)
    queries = [f"SELECT '{table}', count(*) FROM {scans[table]}" for table in counts if table in scans.roles]
    return counts | dict(_rows(source, queries))


def findings_seen(home: Home, source: str, shown: Sequence[Edition]) -> dict[tuple[str, str], dict[str, int]]:
    """Counts, by table and rule, each batch's rows on which the rule fired.

    A row that waited and was let in does not count.
    """
    queries = []
    for stack in Scans(home, source, shown).stacks.values():
        for table in dict.fromkeys(line["table"] for edition in stack.editions for line in edition.ledger):
            if stack.count(f"findings.{table}"):
                rows = f"{stack.rows(f'findings.{table}')} found"
                if stack.count(f"admitted.{table}"):
                    rows += f""" ANTI JOIN {stack.rows(f"admitted.{table}")} let_in
                        ON (let_in._batch, let_in._row) = (batch, row_number) AND action = 'quarantine'"""
                queries.append(f"SELECT table_name, rule, batch, count(DISTINCT row_number) FROM {rows} GROUP BY ALL")
    found: dict[tuple[str, str], dict[str, int]] = {}
    for table, rule, batch, count in _rows(source, queries):
        found.setdefault((table, rule), {})[batch] = count
    return found


def _rows(source: str, queries: Sequence[str]) -> list[Any]:
    try:
        with duckdb.connect(config=OFFLINE | {"temp_directory": ""}) as db:
            return [row for query in queries for row in db.execute(query).fetchall()]
    except duckdb.Error:
        raise Damaged(f"A published table of {source} cannot be read", Remedy("verify")) from None
