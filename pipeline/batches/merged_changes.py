"""Which records of merged tables enter, leave or change for readers."""

from collections.abc import Iterator, Sequence

from duckdb import DuckDBPyConnection

from pipeline.batches.moves import Moved, by_part
from pipeline.sqltext import names, parquet
from pipeline.store.published import Edition
from pipeline.store.stack import Stack, same


def merged_moves(db: DuckDBPyConnection, was: Stack, becomes: Stack) -> Iterator[Moved]:
    def steps(editions: Sequence[Edition]) -> list[object]:
        return [(edition.batch, edition.steps) for edition in editions]

    last = becomes.editions[-1] if becomes.editions else None
    is_one_more = last and last.merged and steps(was.editions) == steps(becomes.editions[:-1])
    for kept, merging in (was.merged | becomes.merged).items():
        if last and is_one_more and not was.editions:
            count = next(line for line in last.ledger if line["table"] == merging.table)["inserted"]
            yield from [Moved(last.batch, merging.table, "entered", count, whole=True)] * bool(count)
            continue
        if last and is_one_more:
            rows = parquet(becomes.home.root / last.tables[f"history.{merging.table}"].path)
            query = f"SELECT _batch, _for_readers AS what, _row FROM {rows} WHERE what IS NOT NULL"
        elif _content(was, kept) != _content(becomes, kept):
            query = _differences(was.current(kept), becomes.current(kept), merging.by, merging.content)
        else:
            continue
        grouped = f"SELECT _batch, what, list(_row ORDER BY _row) AS ids FROM ({query}) GROUP BY ALL ORDER BY ALL"
        found = db.sql(grouped).to_arrow_table()
        for batch, what, ids in zip(found["_batch"].to_pylist(), found["what"].to_pylist(), found["ids"], strict=True):
            having = (*was.editions, *becomes.editions) if what == "left" else becomes.editions
            yield from by_part(next(e for e in having if e.batch == batch), merging.table, what, ids.values)


def _content(stack: Stack, kept: str) -> list[object]:
    table = kept in stack.merged and stack.merged[kept].table
    tables = (kept, f"admitted.{table}", f"superseded.{table}")
    return [e.hashes[t] for e in stack.editions for t in tables if t in e.hashes and e.contents.get(t, (1, ""))[0]]


def _differences(old: str | None, new: str | None, by: Sequence[str], content: Sequence[str]) -> str:
    """Only the rows that are not in both, as they are, need their records compared."""
    if not old or not new:
        return f"SELECT _batch, '{'left' if old else 'entered'}' AS what, _row FROM {old or new}"
    columns = ", ".join(f"NULL AS {names([column])}" for column in content)

    def side(rows: str) -> str:
        padded = f"(FROM {rows} UNION ALL BY NAME SELECT {columns} WHERE false)"
        return f"SELECT {names(by)}, _batch, _row, hash({names(content)}) AS _content FROM {padded}"

    def only_in(one: str, other: str) -> str:
        return f"""SELECT *, sum(_content) OVER (PARTITION BY {names(by)}) AS _all
                   FROM ({side(one)}) ANTI JOIN ({side(other)}) USING (_batch, _row, _content)"""

    return f"""
        WITH old AS MATERIALIZED ({only_in(old, new)}), new AS MATERIALIZED ({only_in(new, old)})
        SELECT _batch, 'left' AS what, _row FROM old ANTI JOIN new ON {same(by, "old", "new")}
        UNION ALL
        SELECT DISTINCT new._batch, if(old._row IS NULL, 'entered', 'changed'), new._row
        FROM new LEFT JOIN old ON {same(by, "old", "new")} WHERE old._all IS DISTINCT FROM new._all
    """
