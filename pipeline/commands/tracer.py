"""Follows one record, by any of its ids, through one batch."""

from collections.abc import Iterator, Mapping
from typing import TypedDict, cast

from pipeline.assessment import Assessment
from pipeline.batches.view import Amendment, BatchView, own_tables, tables_after
from pipeline.engine.judging.rules.references import as_one
from pipeline.engine.plan import Plan
from pipeline.model.owners import lookup_columns
from pipeline.model.places import PART_OF_ROW, ROWS_PER_PART, number_of
from pipeline.model.rules import References
from pipeline.model.tables import Derived, Table
from pipeline.sqltext import BLANKS, fill, literal, name, parquet
from pipeline.store.batches import State
from pipeline.store.decisions import Decision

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


class DerivedRow(TypedDict):
    table: str
    values: dict[str, str | None]
    means: str | None


class InBatch(TypedDict):
    batch: str
    as_of: str
    status: State
    label: str
    readers_see: bool
    tables: list[InTable]
    decisions: list[Decided]
    reached: list[str]
    stopped_at: str | None
    because: str | None


class Tracer:
    def __init__(
        self, view: BatchView, key: str, decisions: list[Decision], keys: Mapping[str, list[str]] | None = None
    ) -> None:
        """`keys` are those that the id is already known to lead to."""
        self.view, self.key, self.decisions = view, key, decisions
        self.plan = Plan(view.source)
        self.tables = [table for table in view.source.tables if view.is_judged(table)]
        self.ids: Ids = {column: {key.lower()} for column in lookup_columns(view.source)}
        self.keys = dict(keys or {})
        for column, values in self.keys.items():
            self.ids.setdefault(column, set()).update(map(str.lower, values))

    def result(self, assessment: Assessment) -> InBatch | None:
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
        further, left_out = self.in_derived_tables()
        stopped_at, because = (*stops, *left_out, (None, None))[0]
        decided = list(self._decisions(delivered))
        return {
            "batch": self.view.batch.name,
            "as_of": self.view.batch.as_of,
            "status": assessment.state,
            "label": assessment.label,
            "readers_see": assessment.readers == "this_run",
            "tables": delivered,
            "decisions": decided,
            "reached": reached + further,
            "stopped_at": stopped_at,
            "because": because,
        }

    def in_derived_tables(self) -> tuple[list[str], list[tuple[str, str]]]:
        """Those that have the record, and those that lack it, each with the reason."""
        reached, stops = [], []
        for derived in self.view.source.derived:
            qualified = f"{derived.layer}.{derived.name}"
            if qualified in self.view.files and (match := self._matching(derived, typed=True)):
                if self.view.rows(f"FROM {parquet(self.view.files[qualified])} WHERE {match} LIMIT 1"):
                    reached.append(qualified)
                elif not derived.partial and (reason := self._left_out(derived)):
                    stops.append((qualified, reason))
        return reached, stops

    def derived_rows(self) -> Iterator[DerivedRow]:
        """From the derived tables that have one row for each record."""
        for derived in (each for each in self.view.source.derived if len(each.key) == 1):
            qualified, keys = f"{derived.layer}.{derived.name}", self.keys.get(derived.key[0])
            if not keys or qualified not in self.view.files:
                continue
            means = fill(derived.explains or "NULL", self.view.parameters | {"key": keys[0]}, raw=False)
            self.view.show_tables(tables_after(self.view) or own_tables([self.view]), means)
            for row in self.view.rows(f"""
                SELECT COLUMNS(*)::VARCHAR, ({means}) AS _means FROM {parquet(self.view.files[qualified])}
                WHERE {name(derived.key[0])}::VARCHAR = {literal(keys[0])} LIMIT 1
            """):
                yield DerivedRow(table=qualified, means=row.pop("_means"), values=row)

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
        view, keys = self.view, sorted(set().union(*(self.ids.get(c, ()) for c in table.record_columns)))
        in_a_line = (
            f"contains(lower(_line), {literal(self.key.lower())})" if len(self.key) >= SHORTEST_SOUGHT_IN_A_LINE else ""
        )
        delivered = " OR ".join(filter(None, (self._matching(table, typed=False), in_a_line))) or "false"
        return f"""(
            SELECT _row FROM {view.scan("raw", table)} WHERE {delivered}
            UNION SELECT _row FROM {view.scan("kept", table)} WHERE {self._matching(table, typed=True) or "false"}
            UNION SELECT row_number FROM {view.scan("findings", table)}
                WHERE lower(record_key) IN {literal(keys or [""])}
            {"".join(f" UNION {query}" for query in self._referring(table))}
        )"""

    def _referring(self, table: Table) -> Iterator[str]:
        """No one column tells the rows that name one of the record's by several."""
        view = self.view
        for link in view.source.links(table):
            if link.naming[1:] and view.is_judged(link.parent):
                found = self._rows_of(link.parent)
                keys = f"""SELECT {as_one(map(name, link.parent.key))} FROM {view.scan("kept", link.parent)}
                           SEMI JOIN {found} USING (_row)
                           UNION SELECT record_key FROM {view.scan("findings", link.parent)}
                           WHERE row_number IN (FROM {found})"""
                columns, present = [table.column(own) for own in link.naming], view.file(table)["headers"]
                if all(column.publish for column in columns):
                    values = as_one(map(name, link.naming))
                    yield f"SELECT _row FROM {view.scan('kept', table)} WHERE {values} IN ({keys})"
                if all(not column.sql and column.raw_name in present for column in columns):
                    texts = as_one(f"trim({name(column.raw_name)}, {BLANKS})" for column in columns)
                    yield f"SELECT _row FROM {view.scan('raw', table)} WHERE {texts} IN ({keys})"

    def _learn_key(self, table: Table) -> None:
        (column,) = table.record_columns
        # A row that merely refers to the record is another record.
        others = {c for rule in table.rules if isinstance(rule, References) for c in rule.named_columns} - {column}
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
        files = tables_after(self.view) or own_tables([self.view])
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
