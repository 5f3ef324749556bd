"""Decisions recorded by 0.1 could name a record by a blank or faulty key, which other records share."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.batches.timeline import Timeline
from pipeline.engine.database import blaming, connect_in_memory, one_row
from pipeline.engine.judging.rulings import delivered_text, names_a_record
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.sqltext import literal, parquet
from pipeline.store.batches import find_batch, finished_steps
from pipeline.store.decisions import Decision, Effect
from pipeline.store.steps import table_file


def with_whole_records(timeline: Timeline, source: Source, decisions: Sequence[Decision]) -> list[Decision]:
    """Such a decision gets the rest of its record from the row that it was about. If that is gone, it lapses."""
    tables = {table.name: table for table in source.tables}

    def completed(decision: Decision) -> Decision:
        table = tables.get(decision.table or "")
        if decision.scope is not None or not decision.row or not table or not table.key:
            return decision
        whole = {column.raw_name for column in table.file_columns}
        if all(whole <= e.match.keys() or names_a_record(table, e.match, e.values) for e in decision.effects):
            return decision
        return replace(decision, effects=[w for e in decision.effects if (w := _whole(timeline, table, decision, e))])

    return list(map(completed, decisions))


def _whole(timeline: Timeline, table: Table, decision: Decision, effect: Effect) -> Effect | None:
    batch = find_batch(timeline.home, decision.source, effect.batch)
    steps = finished_steps(timeline.home, batch) if batch and not batch.pruned else {}
    for folder, read in ((folder, m) for folder, m in steps.items() if m.step == f"read.{table.name}"):
        raw = parquet(table_file(folder, str(read.table_in("raw"))))
        columns = sorted({*effect.match, *(column.raw_name for column in table.file_columns)})
        texts = f"[{', '.join(delivered_text(column, read.file['headers']) for column in columns)}]"
        with blaming(f"Reading batch '{effect.batch}'"), connect_in_memory() as db:
            for (cells,) in db.execute(f"SELECT {texts} FROM {raw} WHERE _row = {decision.row}").fetchall():
                if effect.match.items() <= (match := dict(zip(columns, cells, strict=True))).items():
                    same = f"_row <= {decision.row} AND {texts} = {literal(cells)}"
                    return replace(effect, match=match, nth=one_row(db, f"SELECT count(*) FROM {raw} WHERE {same}")[0])
    return None
