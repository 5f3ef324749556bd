"""Follows one record, by any of its ids, through every batch."""

from collections.abc import Iterator
from typing import TypedDict, cast

from pipeline.batches.kinds import kind_of
from pipeline.batches.states import current_state
from pipeline.batches.view import Amendment, BatchView, own_tables, viewing
from pipeline.engine.plan import Plan
from pipeline.errors import UsageError
from pipeline.model.columns import Code
from pipeline.model.places import PART_OF_ROW, ROWS_PER_PART, number_of
from pipeline.model.rules import LookAlike, References, Unique
from pipeline.model.source import Source
from pipeline.model.tables import Derived, Table
from pipeline.sources import find_source
from pipeline.sqltext import BLANKS, fill, literal, name, parquet
from pipeline.store.batches import Batch, State, list_batches
from pipeline.store.decisions import Decision, read_decisions
from pipeline.store.home import Home
from pipeline.store.published import read_shown
from pipeline.store.scans import table_scans

ROWS_LISTED = 10
SHORTEST_SOUGHT_IN_A_LINE = 6
Ids = dict[str, set[str]]
"""By column, the values that name the record."""


class RowFinding(TypedDict):
    rule: str
    action: str
    message: str
    decision: str | None


class TracedRow(TypedDict):
    row: int
    fate: str
    findings: list[RowFinding]


class RuleOnRows(TypedDict):
    rule: str
    action: str
    message: str
    count: int
    rows: list[int]


class InTable(TypedDict):
    table: str
    file: str | None
    sheet: str | None
    part: int
    raw_table: str
    kept_table: str
    delivered: int
    kept: int
    reason: str | None
    rules: list[RuleOnRows]
    rows: list[TracedRow]
    corrections: list[Amendment]


class Decided(TypedDict):
    id: str
    kind: str
    who: str
    when: str
    why: str


class InBatch(TypedDict):
    batch: str
    as_of: str
    status: State
    readers_see: bool
    tables: list[InTable]
    decisions: list[Decided]
    reached: list[str]
    stopped_at: str | None
    because: str | None


class Traced(TypedDict):
    source: str
    answer: str
    published: bool
    """Readers see it in every table that it could reach."""
    batches: list[InBatch]


def trace_record(home: Home, source_name: str, key: str) -> Traced:
    source, key = find_source(home, source_name), key.strip()
    if not key:
        raise UsageError("Give one of the record's ids.")
    current = {edition.batch: edition for edition in read_shown(home, source.name)}
    decisions = read_decisions(home, source.name).in_force
    batches = [batch for batch in list_batches(home, source.name) if kind_of(source, batch).is_real]
    searched, traces, columns = [batch for batch in batches if not batch.pruned], [], set[str]()
    for batch in searched:
        versions = [(batch, batch.name in current)]
        if batch.name in current and current[batch.name].steps != batch.steps:
            versions = [(current[batch.name].as_batch(batch), True), (batch, False)]
        for version, seen in versions:
            with viewing(home, source, version) as view:
                columns |= id_columns(view.source)
                state = State.PUBLISHED if seen else current_state(home, batch)
                if trace := _Trace(view, key, decisions).result(state, seen=seen):
                    traces.append(trace)
    answer = _answer(traces, searched, list(current), columns)
    if pruned := len(batches) - len(searched):
        answer += f" {pruned} pruned batches could not be searched."
    published = any(trace["readers_see"] and not trace["stopped_at"] for trace in traces)
    return Traced(source=source.name, answer=answer, published=published, batches=traces)


def id_columns(source: Source) -> set[str]:
    names: set[str] = set()
    for table in source.tables:
        names.update(table.record_columns, *table.also_unique)
        names.update(c.name for c in table.columns if isinstance(c, Code) and c.name.endswith("_id"))
        for rule in table.rules:
            if isinstance(rule, References) or (isinstance(rule, Unique) and len(rule.columns) == 1):
                names.update(rule.named_columns)
            elif isinstance(rule, LookAlike):
                names.update(rule.ids)
    return names


def _answer(traces: list[InBatch], searched: list[Batch], current: list[str], columns: set[str]) -> str:
    if not traces:
        where = f" as {', '.join(sorted(columns))}" if columns else ""
        return f"Never delivered: none of the {len(searched)} batches has this id{where}."
    seen = [trace for trace in traces if trace["readers_see"]]
    if seen:
        best = next((trace for trace in reversed(seen) if not trace["stopped_at"]), seen[-1])
        if not best["stopped_at"]:
            return f"Published: batch {best['batch']} took it to {', '.join(best['reached'][-3:])}."
        return f"Not in {best['stopped_at']}, because {best['because']} (batch {best['batch']})."
    last = traces[-1]
    if last["status"] is State.PUBLISHED:
        return f"Not in what readers see: it was last delivered in batch {last['batch']}, and is not in {current[-1]}."
    why = " ".join(next(batch for batch in searched if batch.name == last["batch"]).why)
    return (
        f"Not in what readers see: it was delivered in batch {last['batch']}, which is {last['status']}. {why}".strip()
    )


class _Trace:
    def __init__(self, view: BatchView, key: str, decisions: list[Decision]) -> None:
        self.view, self.key, self.decisions = view, key, decisions
        self.plan = Plan(view.source)
        self.tables = [table for table in view.source.tables if view.is_judged(table)]
        self.ids: Ids = {column: {key.lower()} for column in id_columns(view.source)}
        self.keys: dict[str, list[str]] = {}

    def result(self, state: State, *, seen: bool) -> InBatch | None:
        # An id such as a passport number leads to the record's key, which other tables refer to.
        for table in (table for table in self.tables if len(table.record_columns) == 1):
            self._learn_key(table)
        delivered = [found for table in self.tables for found in self._in_table(table)]
        if not delivered:
            return None
        kept = [found["kept_table"] for found in delivered if found["kept"]]
        stops = [(found["kept_table"], found["reason"]) for found in delivered if found["kept_table"] not in kept]
        reached = list(dict.fromkeys([*(found["raw_table"] for found in delivered), *kept]))
        # Where the record itself is kept, a table in which all of its rows were removed does not stop it.
        stops = stops if delivered[0]["kept_table"] not in kept else []
        for derived in self.view.source.derived:
            qualified = f"{derived.layer}.{derived.name}"
            if qualified in self.view.files and (match := self._matching(derived, typed=True)):
                if self.view.rows(f"FROM {parquet(self.view.files[qualified])} WHERE {match} LIMIT 1"):
                    reached.append(qualified)
                elif not derived.partial and (reason := self._left_out(derived)):
                    stops.append((qualified, reason))
        stopped_at, because = stops[0] if stops else (None, None)
        decided = list(self._decisions(delivered))
        return {
            "batch": self.view.batch.name,
            "as_of": self.view.batch.as_of,
            "status": state,
            "readers_see": seen,
            "tables": delivered,
            "decisions": decided,
            "reached": reached,
            "stopped_at": stopped_at,
            "because": because,
        }

    def _matching(self, table: Table | Derived, *, typed: bool) -> str:
        if typed:
            columns = {column.name: column.name for column in table.columns if column.publish}
        else:
            assert isinstance(table, Table)
            present = self.view.file(table)["headers"]
            columns = {c.name: c.raw_name for c in table.file_columns if c.raw_name in present}
        text = "lower({}::VARCHAR)" if typed else f"lower(trim({{}}, {BLANKS}))"
        sought = ((held, self.ids[column]) for column, held in columns.items() if column in self.ids)
        return " OR ".join(f"{text.replace('{}', name(held))} IN {literal(sorted(values))}" for held, values in sought)

    def _rows_of(self, table: Table) -> str:
        view, keys = self.view, sorted(set().union(*(self.ids[c] for c in table.record_columns)))
        in_a_line = (
            f"contains(lower(_line), {literal(self.key.lower())})" if len(self.key) >= SHORTEST_SOUGHT_IN_A_LINE else ""
        )
        delivered = " OR ".join(filter(None, (self._matching(table, typed=False), in_a_line))) or "false"
        return f"""(
            SELECT _row FROM {view.scan("raw", table)} WHERE {delivered}
            UNION SELECT _row FROM {view.scan("kept", table)} WHERE {self._matching(table, typed=True) or "false"}
            UNION SELECT row_number FROM {view.scan("findings", table)}
                WHERE lower(record_key) IN {literal(keys or [""])}
        )"""

    def _learn_key(self, table: Table) -> None:
        (column,) = table.record_columns
        # A row that merely refers to the record is another record.
        others = {rule.column for rule in table.rules if isinstance(rule, References)} - {column}
        known, self.ids = self.ids, {c: values for c, values in self.ids.items() if c not in others}
        keys = self.view.rows(f"""
            WITH matched AS {self._rows_of(table)}
            SELECT {name(column)}::VARCHAR AS key FROM {self.view.scan("kept", table)} SEMI JOIN matched USING (_row)
            UNION SELECT record_key FROM {self.view.scan("findings", table)} JOIN matched ON _row = row_number
            LIMIT {ROWS_LISTED}""")
        self.ids = known
        self.ids[column] |= {row["key"].lower() for row in keys if row["key"]}
        self.keys.setdefault(column, []).extend(row["key"] for row in keys if row["key"])

    def _in_table(self, table: Table) -> Iterator[InTable]:
        """One for each part that has the record."""
        db = self.view.db
        db.execute(f"CREATE OR REPLACE TABLE anywhere AS FROM {self._rows_of(table)}")
        for (part,) in db.execute(f"SELECT DISTINCT {PART_OF_ROW} FROM anywhere ORDER BY 1").fetchall():
            db.execute(f"CREATE OR REPLACE TABLE matched AS FROM anywhere WHERE {PART_OF_ROW} = {part}")
            yield self._in_part(table, part)

    def _in_part(self, table: Table, part: int) -> InTable:
        rows = self.view.rows(f"""
            SELECT _row AS row, coalesce(findings, []) AS findings, coalesce(fate, 'kept') AS fate,
                   count(*) OVER () AS delivered, count(*) FILTER (fate IS NULL) OVER () AS kept
            FROM matched LEFT JOIN (
                SELECT row_number AS _row, max(if(action = 'exclude', 'excluded',
                    'quarantined')) FILTER (is_reason) AS fate,
                       list({{'rule': rule, 'action': action, 'message': message, 'decision': decision_id}}
                            ORDER BY NOT is_reason, rule) AS findings
                FROM {self.view.scan("findings", table)} WHERE row_number IN (FROM matched) GROUP BY ALL
            ) USING (_row) ORDER BY fate = 'kept', len(findings) DESC NULLS LAST, _row LIMIT {ROWS_LISTED}""")
        first, parts, reason = rows[0], self.view.parts(table), None
        if not first["kept"]:
            why = "{rule}: {message}".format(**first["findings"][0])
            reason = f"row {parts.label(first['row'])} was {first['fate']} by {why}"
        amended = (each for row in rows for each in self.view.amendments(table).get(row["row"], {}).values())
        return {
            "table": table.name,
            "file": parts.of(first["row"])["file"],
            "sheet": parts.of(first["row"])["sheet"],
            "part": part,
            "raw_table": self.plan.raw_name(table),
            "kept_table": self.plan.kept_name(table),
            "delivered": first["delivered"],
            "kept": first["kept"],
            "reason": reason,
            "rules": cast(
                list[RuleOnRows],
                self.view.rows(f"""
                SELECT rule, action, message, count(DISTINCT row_number) AS count,
                       list_sort(list(DISTINCT row_number % {ROWS_PER_PART}))[:{ROWS_LISTED}] AS rows
                FROM {self.view.scan("findings", table)} WHERE row_number IN (FROM matched)
                GROUP BY ALL ORDER BY NOT bool_or(is_reason), rule, action, message"""),
            ),
            "rows": [TracedRow(row=number_of(row["row"]), fate=row["fate"], findings=row["findings"]) for row in rows],
            "corrections": [each | {"row": number_of(each["row"])} for each in amended],
        }

    def _left_out(self, derived: Derived) -> str | None:
        """None if the id is of another kind of record than the table holds."""
        keys = [key for column in derived.columns for key in self.keys.get(column.name, ())]
        if not keys:
            return None
        editions = [e for e in read_shown(self.view.home, self.view.source.name) if not e.is_whole]
        appended = any(edition.batch == self.view.batch.name for edition in editions)
        files = table_scans(self.view.home, editions) if appended else own_tables([self.view])
        for sentence, condition in derived.left_out.items():
            self.view.show_tables(files, condition)
            if self.view.rows(f"SELECT 1 WHERE {fill(condition, self.view.parameters | {'key': keys[0]}, raw=False)}"):
                return sentence
        return "that table's query leaves it out" + (f" ({derived.about.rstrip('.')})" if derived.about else "")

    def _decisions(self, delivered: list[InTable]) -> Iterator[Decided]:
        named = {finding["decision"] for found in delivered for row in found["rows"] for finding in row["findings"]}
        values = set().union(*self.ids.values())
        for decision in self.decisions:
            on_batch = decision.batch == self.view.batch.name and decision.kind in ("accept", "undo")
            on_record = values & {key.lower() for key in (decision.record_key, decision.other_key) if key}
            if on_batch or on_record or decision.id in named:
                yield Decided(
                    id=decision.id, kind=decision.kind, who=decision.who, when=decision.when, why=decision.why
                )
