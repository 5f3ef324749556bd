"""Writes each judged row to the one place where it belongs, and the findings beside them."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.engine.database import write_parquet
from pipeline.engine.judging.judge import NOT_EXCLUDED, Judge
from pipeline.engine.judging.results.periods import periods_query
from pipeline.engine.judging.results.senders import note_senders, senders_query, sent_by_query
from pipeline.engine.judging.results.why_invalid import why_invalid
from pipeline.engine.judging.rules.duplicates import record_key
from pipeline.engine.judging.rules.reviews import reviews_query
from pipeline.engine.judging.values.verbatim import Verbatim
from pipeline.engine.parquet_files import ARROW_TYPES, stream_to_parquet
from pipeline.engine.plan import Field, Output, Role, computed_keys, removed_at
from pipeline.engine.task import Task
from pipeline.model.facts.files import Part, parts_of
from pipeline.model.facts.places import ROWS_PER_PART, Parts, part_in
from pipeline.model.rules.declared import REMOVING, Unique
from pipeline.model.rules.implied import Decided, Odd, UnreadablePart
from pipeline.sqltext import literal, name, names, parquet

OTHER_ROW = f"""if({part_in("found.other_row")} = 0, (found.other_row % {ROWS_PER_PART})::VARCHAR,
    concat(found.other_row % {ROWS_PER_PART}, ' of ' || found.other_file, ', sheet ' || found.other_sheet))"""


def write_no_rows(task: Task, output: Output) -> None:
    """The plan knows the columns, so DuckDB is not asked."""
    fields = _held_back_fields(task) if output.role == "held_back" else output.fields
    types = {field.name: ARROW_TYPES[field.type] for field in fields}
    if output.as_delivered:
        delivered = pq.read_schema(task.inputs[task.step.reads[0]])
        required = {f.name for f in output.fields if not f.optional or f.name == "_sheet"}
        types = dict(zip(delivered.names, delivered.types, strict=True)) | {
            c: t for c, t in types.items() if c in required
        }
    pq.ParquetWriter(task.target(output.role), pa.schema(types), store_schema=False).close()


def _held_back_fields(task: Task) -> list[Field]:
    return [field for field in task.step.output("kept").fields if field.name != "_deleted"]


class Writer:
    def __init__(self, judge: Judge) -> None:
        self.task, self.table, self.file = judge.task, judge.table, judge.file
        self.raw, self.rulings, self._verbatim = judge.raw, judge.rulings, judge.verbatim
        self._own_queries, self._rules, self._fired = judge.queries(), judge.rules, judge.fired()
        self._invalid_types = set(filter(None, map(judge.type_read_by, self._fired)))
        self._actions = {rule.action for rule in self._fired}
        self.empty_cells: Mapping[str, int] = {}

    def write(self) -> None:
        db, row_bytes = self.task.connection, self.file.get("row_bytes", 100)
        if self._fired or any(rule.opens_reviews for rule in self._rules):
            self._describe_parts()
        if self.table.sender or self.table.period:
            note_senders(self.task, self.table, self.raw)
        # Each gives None if it has no rows.
        queries: dict[str, Callable[[], str | None]] = {
            "text": self._as_text,
            "typed": self._as_typed,
            **self._own_queries,
            "quarantine": lambda: self._removed("quarantine"),
            "excluded": lambda: self._removed("excluded"),
            "findings": self._findings,
            "senders": lambda: senders_query(self.task, self.table),
            "sent_by": lambda: sent_by_query(self.task, self.table, self._rules),
            "periods": lambda: periods_query(self.task, self.table),
            "held_back": self._held_back,
            "reviews": lambda: reviews_query(self._whose(), self._placed("reviewed")),
        }
        # A removed row takes its reason from the findings.
        for output in sorted(self.task.step.outputs, key=lambda output: output.role != "findings"):
            query, target = queries[output.role](), self.task.target(output.role)
            if query is None:
                write_no_rows(self.task, output)
            elif output.role == "kept":
                self._write_kept(query, [field.name for field in output.fields], row_bytes)
            elif output.role in ("text", "typed"):
                stream_to_parquet(db, query, target, row_bytes)
            else:
                write_parquet(db, query, target)

    def _write_kept(self, judged: str, columns: Sequence[str], row_bytes: int) -> None:
        """Removed rows are left out here, since a join in DuckDB would not keep the others in their order."""
        db, raw = self.task.connection, self.task.inputs[self.task.plan.raw_name(self.table)]
        removed = np.empty(0, np.int64)
        if self._actions.intersection(REMOVING):
            removed = db.execute("SELECT _row FROM removed ORDER BY _row").fetchnumpy()["_row"]

        def complete(rows: pa.Table) -> pa.Table:
            numbers = rows["_row"].to_numpy()
            stays = np.searchsorted(removed, numbers) == np.searchsorted(removed, numbers, "right")
            return verbatim.added(rows if stays.all() else rows.filter(stays))

        with Verbatim(raw, self._verbatim, columns) as verbatim:
            target = self.task.target("kept")
            self.empty_cells = stream_to_parquet(db, verbatim.without(judged), target, row_bytes, complete)

    def _describe_parts(self) -> None:
        """Fills the table `parts` with the parts of this batch, and of each batch that a finding can point at."""
        around, name = self.task.around, self.table.name
        batches: dict[str, Sequence[Part]] = {e.batch: e.parts_of(name) for e in (*around.earlier, *around.later)}
        batches[self.task.batch] = parts_of(self.file)
        rows = [
            {"_batch": batch, "_part": number, "file": part["file"], "sheet": part["sheet"]}
            for batch, parts in batches.items()
            for number, part in Parts(parts).numbered().items()
        ]
        types = {"_batch": pa.string(), "_part": pa.int64(), "file": pa.string(), "sheet": pa.string()}
        self.task.connection.register("parts", pa.Table.from_pylist(rows, pa.schema(types)))

    def _placed(self, rows: str) -> str:
        """Adds the file and sheet of `_row`, and of `other_row`."""
        return f"""(
            SELECT rows.*, own.file, own.sheet, other.file AS other_file, other.sheet AS other_sheet FROM {rows} rows
            LEFT JOIN parts own ON own._batch = {literal(self.task.batch)} AND own._part = {part_in("rows._row")}
            LEFT JOIN parts other ON other._batch = other_batch AND other._part = {part_in("other_row")}
        )"""

    def _as_text(self) -> str:
        keys = ", ".join(["_row", *(f"{name(c)}::VARCHAR AS {name(c)}" for c in computed_keys(self.table))])
        return f"FROM {self.raw} JOIN (SELECT {keys} FROM {NOT_EXCLUDED}) USING (_row)"

    def _as_typed(self) -> str:
        return f"SELECT {names(field.name for field in self.task.step.output('typed').fields)} FROM {NOT_EXCLUDED}"

    def _held_back(self) -> str | None:
        """Returns the quarantined rows as if kept, but for copies and those without a period or required value."""
        if "quarantine" not in self._actions:
            return None
        fields = _held_back_fields(self.task)
        needed = (field.name for field in fields if not field.nullable or field.name == "_period")
        filled = " AND ".join(f"{name(column)} IS NOT NULL" for column in needed)
        no_records = [at for at, r in enumerate(self._rules) if isinstance(r, Unique | Decided | Odd | UnreadablePart)]
        held = f"""SELECT _row FROM found JOIN rules USING (rule) WHERE NOT overruled GROUP BY _row
                   HAVING arg_min(action, rule) FILTER (list_contains({literal(REMOVING)}, action)) = 'quarantine'
                      AND NOT bool_or(action = 'quarantine' AND list_contains({literal(no_records)}, rule))"""
        return f"""SELECT {names(field.name for field in fields)} FROM judged SEMI JOIN ({held}) USING (_row)
                   WHERE {filled} ORDER BY _row"""

    def _removed(self, role: Role) -> str | None:
        action = "exclude" if role == "excluded" else role
        if action not in self._actions:
            return None
        batch = literal(self.task.batch)
        amended: dict[int, dict[str, str]] = defaultdict(dict)
        for column, texts in self.rulings.new_texts().items():
            for row, text in texts.items():
                amended[row][self.table.column(column).raw_name] = text
        as_json = literal({row: json.dumps(cells, ensure_ascii=False) for row, cells in amended.items()})
        return f"""
            SELECT delivered.*, found.rule AS _rule,
                   found.message || CASE
                       WHEN found.other_batch = {batch} THEN coalesce(' (see row ' || {OTHER_ROW} || ')', '')
                       WHEN found.other_batch IS NOT NULL
                           THEN concat(' (see batch ', found.other_batch, ', row ' || {OTHER_ROW}, ')')
                       ELSE ''
                   END AS _reason, {f"{as_json}[delivered._row]" if amended else "NULL::VARCHAR"} AS _amended,
                   found.stage AS _stage, {literal(self.task.run_id)} AS _run_id,
                   {literal(self.task.started_at)} AS {name(removed_at(role))}
            FROM {self.raw} delivered JOIN {parquet(self.task.target("findings"))} found ON _row = found.row_number
            WHERE found.is_reason AND found.action = {literal(action)}
            ORDER BY delivered._row
        """

    def _whose(self) -> str:
        source, batch, table = map(literal, (self.task.plan.source.name, self.task.batch, self.table.name))
        return f"{source} AS source, {batch} AS batch, {table} AS table_name"

    def _findings(self) -> str | None:
        if not self._fired:
            return None
        has_senders = self.table.sender or self.table.period
        return f"""
            SELECT {self._whose()}, file, _row AS row_number, record_key, rules.id AS rule,
                   if(overruled, 'warn', rules.action) AS action, stage,
                   found.rule IS NOT DISTINCT FROM removed.rule AS is_reason,
                   column_name, value, new_value, concat(rules.message, {why_invalid(self._invalid_types)}) AS message,
                   other_batch, other_row,
                   decision AS decision_id, rule_part, sheet, other_file, other_sheet,
                   {"sender" if has_senders else "NULL::VARCHAR"} AS sender
            FROM {self._placed("found")} found JOIN rules USING (rule) LEFT JOIN removed USING (_row)
            {"LEFT JOIN senders_of USING (_row)" if has_senders else ""}
            LEFT JOIN (
                SELECT _row, {record_key(self.table, delivered=True)} AS record_key
                FROM judged SEMI JOIN found USING (_row)
            ) USING (_row)
            ORDER BY _row, found.rule
        """
