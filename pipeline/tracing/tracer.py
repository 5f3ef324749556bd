"""Says what one batch did with the rows of a person, or of a record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict, cast

from pipeline.assessment import Assessment
from pipeline.batches.view import Amendment, BatchView, own_tables, tables_after
from pipeline.engine.plan import Plan
from pipeline.engine.privacy.traits import Traits
from pipeline.model.declaration.tables import Derived, Table
from pipeline.model.facts.places import ROWS_PER_PART, number_of, part_of
from pipeline.people.raw_tables import Row
from pipeline.sqltext import fill, literal, name, parquet
from pipeline.store.deciding.decisions import Decision
from pipeline.store.deciding.erasures import folded
from pipeline.store.lake.batches import State

ROWS_LISTED = 10


@dataclass(frozen=True)
class Subject:
    """Describes the person or record that is traced."""

    rows: Sequence[Row]
    keys: Sequence[Mapping[str, str]]
    """Each key has its values by id space, and the last value is the id itself."""
    traits: Traits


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
    def __init__(self, view: BatchView, subject: Subject, decisions: Sequence[Decision]) -> None:
        self.view, self.plan, self._subject, self._decisions = view, Plan(view.source), subject, decisions

    @cached_property
    def _rows(self) -> list[Row]:
        return [row for row in self._subject.rows if row.among.path in self.view.files.values()]

    def result(self, assessment: Assessment) -> InBatch | None:
        tables = (table for table in self.view.source.people.tables if self.view.is_judged(table))
        delivered = [found for table in tables for found in self._in_table(table)]
        if not delivered:
            return None
        kept = [found["kept_table"] for found in delivered if found["kept"]]
        stops = [(found["kept_table"], found["reason"]) for found in delivered if found["kept_table"] not in kept]
        reached = list(dict.fromkeys([*(found["raw_table"] for found in delivered), *kept]))
        # Where the record itself is kept, a table in which all of its rows were removed does not stop it.
        stops = stops if delivered[0]["kept_table"] not in kept else []
        further, left_out = self.in_derived_tables()
        stopped_at, because = (*stops, *left_out, (None, None))[0]
        decided = list(self._decided(delivered))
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
        """Returns the derived tables that have the record, and those that lack it, each with the reason."""
        reached, stops = [], []
        for derived in self.view.source.derived:
            qualified = f"{derived.layer}.{derived.name}"
            if qualified in self.view.files and (match := self._matching(derived)):
                if self.view.rows(f"FROM {parquet(self.view.files[qualified])} WHERE {match} LIMIT 1"):
                    reached.append(qualified)
                elif not derived.partial:
                    stops.append((qualified, self._left_out(derived)))
        return reached, stops

    def derived_rows(self) -> Iterator[DerivedRow]:
        """Yields the record's row from each derived table that has one row for each record."""
        for derived in (each for each in self.view.source.derived if each.key):
            qualified = f"{derived.layer}.{derived.name}"
            if qualified not in self.view.files or not (match := self._matching(derived, by_its_key=True)):
                continue
            rows = f"FROM {parquet(self.view.files[qualified])} WHERE {match} ORDER BY ALL LIMIT 1"
            for (key,) in self.view.db.execute(f"SELECT {name(derived.key[-1])}::VARCHAR {rows}").fetchall():
                means = fill(derived.explains or "NULL", self.view.parameters | {"key": key}, raw=False)
                self.view.show_tables(tables_after(self.view) or own_tables([self.view]), means)
                for row in self.view.rows(f"SELECT COLUMNS(*)::VARCHAR, ({means}) AS _means {rows}"):
                    yield DerivedRow(table=qualified, means=row.pop("_means"), values=row)

    def _matching(self, derived: Derived, *, by_its_key: bool = False) -> str:
        """Returns a condition for the record's rows, which is empty if the table has no columns for its whole key."""
        traits, spaces = self._subject.traits.of(f"{derived.layer}.{derived.name}"), self.view.source.people.spaces
        columns = derived.key if by_its_key else [column.name for column in derived.columns]
        space_of = {column: traits[column].space or spaces.named(column) for column in columns}
        conditions = []
        for key in self._subject.keys:
            held_in = [[column for column in columns if space_of[column] == space] for space in key]
            if all(held_in) and not (by_its_key and len(columns) > len(key)):
                lists = (", ".join(f"lower({name(column)}::VARCHAR)" for column in each) for each in held_in)
                each = (f"{literal(folded(value))} IN ({own})" for value, own in zip(key.values(), lists, strict=True))
                conditions.append(" AND ".join(each))
        return " OR ".join(conditions)

    def _in_table(self, table: Table) -> Iterator[InTable]:
        """Yields what became of the record in each part of the table that has it."""
        numbers = sorted(row.number for row in self._rows if row.table.name == table.name)
        for part in dict.fromkeys(map(part_of, numbers)):
            own = literal([number for number in numbers if part_of(number) == part])
            self.view.db.execute(f"CREATE OR REPLACE TABLE matched AS SELECT unnest({own})::BIGINT AS _row")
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

    def _left_out(self, derived: Derived) -> str:
        *_, key = self._subject.keys[0].values()
        files = tables_after(self.view) or own_tables([self.view])
        for sentence, condition in derived.left_out.items():
            self.view.show_tables(files, condition)
            if self.view.rows(f"SELECT 1 WHERE {fill(condition, self.view.parameters | {'key': key}, raw=False)}"):
                return sentence
        return "that table's query leaves it out" + (f" ({derived.about.rstrip('.')})" if derived.about else "")

    def _decided(self, delivered: list[InTable]) -> Iterator[Decided]:
        named = {finding["decision"] for found in delivered for row in found["rows"] for finding in row["findings"]}
        records = {(row.table.name, "|".join(row.values(row.table.record_columns))) for row in self._subject.rows}
        said = set[str]()
        for decision in self._decisions:
            on_batch = decision.batch == self.view.batch.name and decision.kind in ("accept", "undo")
            on_record = records & {
                (decision.table, folded(key)) for key in (decision.record_key, decision.other_key) if key
            }
            if (on_batch or on_record or decision.id in named) and decision.id not in said:
                said.add(decision.id)
                yield Decided(
                    id=decision.id, kind=decision.kind, who=decision.who, when=decision.when, why=decision.why
                )
