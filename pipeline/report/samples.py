"""The rows that a report shows. They are masked unless asked for, and undeclared columns are left out."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypedDict

from pipeline.batches.view import BatchView
from pipeline.engine.database import Row
from pipeline.engine.judging.results.summary import as_corrected
from pipeline.engine.privacy.masker import Masker
from pipeline.model.columns.types import Column
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import number_of, part_name
from pipeline.model.privacy.masking import LONGEST_VALUE, MASK
from pipeline.model.rules.declared import RowRule, Unique
from pipeline.sqltext import literal, name, names, words_in
from pipeline.store.audit import Finding
from pipeline.store.lake.batches import find_batch

ROWS_PER_RULE = 12
PAIRS_PER_TABLE = 6
COLUMNS_SHOWN = 10


class _Cell(NamedTuple):
    text: str = ""
    shown: str = ""


class Place(TypedDict):
    file: str
    row: int | str


class RemovedRow(Place):
    reason: str
    cells: dict[str, str]


class CorrectedCell(Place):
    reason: str
    column: str | None
    before: str
    after: str


class Pair(TypedDict):
    table: str
    rule: str
    batch: str
    row: str
    other_batch: str
    other_row: str
    review_id: str | None
    confidence: float | None
    fields: list[tuple[str, str, str, bool]]
    """A label, the two values, and whether they differ."""


class Samples:
    def __init__(self, view: BatchView, table: Table, *, identifying: bool) -> None:
        self.view, self.table, self._identifying = view, table, identifying

    def removed_by(self, rule_ids: Sequence[str]) -> dict[str, list[RemovedRow]]:
        """Returns a few of the rows that each rule removed. All are read together, so each column is masked once."""
        is_out = f"is_reason AND {self.view.is_still_out(self.table, 'row_number')}"
        found = {rule_id: self._first(f"rule = {literal(rule_id)} AND {is_out}") for rule_id in rule_ids}
        only = not self._identifying or len(self.table.columns) > 40
        columns = {rule_id: self._columns(self._read_by(rule_id), only=only) for rule_id in rule_ids}
        every = {column.name: column for own in columns.values() for column in own}
        rows = self._cells(self.view, list(every.values()), [f["row_number"] for own in found.values() for f in own])
        return {
            rule_id: [
                RemovedRow(
                    **self._place(finding),
                    reason=finding["message"],
                    cells={c.header or c.name: rows[finding["row_number"]][c.name].shown for c in columns[rule_id]},
                )
                for finding in found[rule_id]
            ]
            for rule_id in rule_ids
        }

    def corrected_by(self, rule_id: str) -> list[CorrectedCell]:
        columns = {column.name: column for column in self.table.columns}
        recorded = (rule.value or "" for rule in self.table.parts_of(rule_id) if isinstance(rule, RowRule))
        quotes_a_person = not self._identifying and any(words_in(sql) & self.table.identifying for sql in recorded)
        found = self._first(f"rule = {literal(rule_id)} AND action = 'correct'")
        shown: dict[tuple[str | None, str | None], str] = {}
        for column in {finding["column_name"] for finding in found}:
            texts = [text for f in found if f["column_name"] == column for text in (f["value"], f["new_value"])]
            safe = self._shown(self.view, columns.get(column or ""), [text or "" for text in texts])
            shown |= {(column, text): each for text, each in zip(texts, safe, strict=True)}
        return [
            CorrectedCell(
                **self._place(finding),
                reason=finding["message"],
                column=finding["column_name"],
                before=MASK if quotes_a_person else shown[finding["column_name"], finding["value"]],
                after=shown[finding["column_name"], finding["new_value"]],
            )
            for finding in found
        ]

    def recorded_values(self, rule_id: str, part: str | None, column: str | None, texts: Sequence[str]) -> list[str]:
        """The values of some findings. One that the rule's own SQL gave could be made of anything."""
        is_computed = any(isinstance(rule, RowRule) and rule.value for rule in self.table.parts_of(rule_id, [part]))
        declared = (each for each in self.table.columns if each.name == column and not is_computed)
        return self._shown(self.view, next(declared, None), texts)

    def pairs(self, fired: Iterable[str]) -> list[Pair]:
        """Suspected duplicates, those that wait for a person first."""
        found = []
        if reviews := self.view.scan("reviews", self.table):
            found = self.view.rows(f"""
                SELECT DISTINCT ON (confidence, review_id) review_id, rule, row_number, other_batch, other_row,
                    confidence
                FROM {reviews} WHERE other_row IS NOT NULL AND status = 'pending'
                ORDER BY confidence DESC, review_id, row_number DESC LIMIT {PAIRS_PER_TABLE}""")
        for rule in (r for r in self.table.all_rules() if isinstance(r, Unique) and r.id in fired and not r.review):
            if rule.action != "exclude":
                found += map(dict, self._first(f"rule = {literal(rule.id)} AND other_row IS NOT NULL", 2))
        return [pair for each in found[:PAIRS_PER_TABLE] if (pair := self._side_by_side(each))]

    def _side_by_side(self, found: Row) -> Pair | None:
        batch, row, other_row = self.view.batch, found["row_number"], found["other_row"]
        is_own = found["other_batch"] == batch.name
        other_batch = batch if is_own else find_batch(self.view.home, batch.source, found["other_batch"])
        if not other_batch or not (other_view := self.view.beside(other_batch)).is_judged(self.table):
            return None
        columns = self._columns(self._read_by(found["rule"]), only=not self._identifying)
        one = self._cells(self.view, columns, [row]).get(row, {})
        other = self._cells(other_view, columns, [other_row]).get(other_row, {})
        cells = ((c.header or c.name, one.get(c.name, _Cell()), other.get(c.name, _Cell())) for c in columns)
        return Pair(
            table=self.table.name,
            rule=found["rule"],
            batch=batch.name,
            row=self.view.parts(self.table).label(row),
            other_batch=other_batch.name,
            other_row=other_view.parts(self.table).label(other_row),
            review_id=found.get("review_id"),
            confidence=found.get("confidence"),
            fields=[(label, a.shown, b.shown, a.text != b.text) for label, a, b in cells if a.shown or b.shown],
        )

    def _place(self, finding: Finding) -> Place:
        row = finding["row_number"]
        if self.table.origin:
            cells = ", ".join(name(self.table.column(column).raw_name) for column in self.table.origin)
            (found,) = self.view.rows(f"SELECT {cells} FROM {self.view.scan('raw', self.table)} WHERE _row = {row}")
            file, there = found.values()
            if file and there:
                return Place(file=file, row=there)
        return Place(file=part_name(finding["file"], finding.get("sheet")), row=number_of(row))

    def _first(self, where: str, most: int = ROWS_PER_RULE) -> list[Finding]:
        return self.view.findings(self.table, where, f"LIMIT {most}")

    def _read_by(self, rule_id: str) -> set[str]:
        found = self.view.judged(self.table)["rules"].get(rule_id)
        parts = self.table.parts_of(rule_id, found["parts"] if found else ())
        return set(self.table.key).union(*(rule.reads() for rule in parts))

    def _columns(self, involved: set[str], *, only: bool) -> list[Column]:
        """Chooses the columns to show.

        With `only`, they are just those involved: any other could be free text about a person.
        """
        present = self.view.file(self.table)["headers"]
        columns = [c for c in self.table.file_columns if c.raw_name in present and (c.publish or c.name in involved)]
        ranked = sorted((c for c in columns if not only or c.name in involved), key=lambda c: c.name not in involved)
        return list({column.raw_name: column for column in ranked}.values())[:COLUMNS_SHOWN]

    def _cells(self, view: BatchView, columns: Sequence[Column], rows: Sequence[int]) -> dict[int, dict[str, _Cell]]:
        present = view.file(self.table)["headers"]
        selected = names(dict.fromkeys(["_row", *(c.raw_name for c in columns if c.raw_name in present)]))
        query = f"SELECT {selected} FROM {view.scan('raw', self.table)} WHERE _row IN ({', '.join(map(str, rows))})"
        found = view.rows(query) if rows else []
        cells: dict[int, dict[str, _Cell]] = {row["_row"]: {} for row in found}
        for column in columns:
            texts = [row.get(column.raw_name) or "" for row in found]
            for row, text, shown in zip(cells, texts, self._shown(view, column, texts), strict=True):
                cells[row][column.name] = _Cell(text, shown)
                if amended := view.amendments(self.table).get(row, {}).get(column.raw_name):
                    new = amended["corrected"]
                    cells[row][column.name] = _Cell(new, as_corrected(self._one(column, new), shown))
        return cells

    def _one(self, column: Column | None, text: str | None) -> str:
        return self._shown(self.view, column, [text or ""])[0]

    def _shown(self, view: BatchView, column: Column | None, texts: Sequence[str]) -> list[str]:
        if self._identifying:
            return [text[:LONGEST_VALUE] for text in texts]
        if column is None:
            return [text and MASK for text in texts]
        raw, present = str(view.scan("raw", self.table)), view.file(self.table)["headers"]
        return Masker(view.db, view.source, self.table, raw, present).shown(column, texts)
