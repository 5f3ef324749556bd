"""The decisions that bear on one table of one batch, resolved to its rows."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import pyarrow as pa

from pipeline.engine.judging.values.typed import NOT_A_VALUE
from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.rules.declared import Unique
from pipeline.sqltext import NO_BREAK, literal, name, parquet, trimmed, words_in
from pipeline.store.deciding.decisions import VERDICTS, Decision, Effect, Match


@dataclass(frozen=True)
class Ruling:
    row: int
    decision: str
    effect: Effect


def delivered_text(column: str, present: Collection[str]) -> str:
    """Returns the form in which a decision remembers a cell."""
    is_stored = column in (*present, "_line", "_file", "_sheet")
    return f"nullif({trimmed(name(column))}, '')" if is_stored else "NULL::VARCHAR"


def _spaced(text: str) -> str:
    """Stored decisions and raw tables may have the no-break spaces that reading takes out."""
    for space in NO_BREAK:
        text = f"replace({text}, {literal(space)}, ' ')"
    return text


def naming_cells(table: Table) -> list[str]:
    """The raw columns that say which record a row is."""
    formulas = [sql for column in table.key for sql in table.column(column).expressions]
    places = [place for place in table.reads_its_place if any(place in words_in(sql) for sql in formulas)]
    cells = [column.raw_name for column in table.cells_behind(table.key)]
    return list(dict.fromkeys([*cells, *places])) if cells else []


def names_a_record(table: Table, match: Match, at_issue: Collection[str]) -> bool:
    """Says whether the key in these cells surely finds one record: it is delivered, filled, and not in doubt."""
    columns, blank = table.cells_behind(table.key), (None, "#N/A", *NOT_A_VALUE)
    return bool(columns) and not any(
        column.name in at_issue or match.get(column.raw_name) in (*blank, *column.missing) for column in columns
    )


class Rulings:
    def __init__(self, task: Task, table: Table, raw: str, file: FileFacts) -> None:
        self._task, self._table, erased = task, table, set(file.get("erased", ()))
        self.all = self._in_force([each for each in self._resolve(raw, file["headers"]) if each.row not in erased])
        text = dict.fromkeys(("does", "decision", "rule_id"), pa.string())
        rows = [
            {"_row": r.row, "does": r.effect.does, "decision": r.decision, "rule_id": r.effect.rule} for r in self.all
        ]
        task.connection.register("ruled", pa.Table.from_pylist(rows, pa.schema({"_row": pa.int64()} | text)))
        verdicts = {d.review_id: d.kind for d in task.around.decisions if d.kind in VERDICTS}
        columns = {"review_id": list(verdicts), "verdict": list(verdicts.values())}
        task.connection.register("verdicts", pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string()))))
        self.accepted = any(decision.kind == "accept" for decision in task.around.decisions)
        self._in_effect: set[tuple[int, str]] = set()

    def note_releases(self) -> None:
        """Notes which rows were released, once `found` names the decisions.

        Waiving a rule that no longer fires releases none.
        """
        query = "SELECT _row, decision FROM found WHERE decision IS NOT NULL"
        self._in_effect = set(self._task.connection.execute(query).fetchall()) if self.all else set()
        if self._task.around.releases:
            self._list_released()

    def amendments(self) -> dict[str, dict[int, Ruling]]:
        """Returns the corrections by column and row. The latest decision about a cell wins."""
        amended: dict[str, dict[int, Ruling]] = defaultdict(dict)
        declared = {column.name for column in self._table.file_columns}
        for ruling in self.all:
            for column in (column for column in ruling.effect.values if column in declared):
                amended[column][ruling.row] = ruling
        return amended

    def new_texts(self) -> dict[str, dict[int, str]]:
        return {c: {row: r.effect.values[c] for row, r in rows.items()} for c, rows in self.amendments().items()}

    def rejected(self) -> dict[str, list[int]]:
        """Returns the rows that each correction is to leave alone."""
        rows: dict[str, list[int]] = defaultdict(list)
        for ruling in self.all:
            if ruling.effect.does == "reject" and ruling.effect.rule:
                rows[ruling.effect.rule].append(ruling.row)
        return rows

    def latecomers(self, rule: Unique) -> dict[int, int]:
        """Returns the rows that claim their value only since a release, each with its turn. They displace nobody."""
        cells = {column.name for column in self._table.cells_behind(rule.columns)}

        def is_late(effect: Effect) -> bool:
            # An effect without a rule corrects a row that was kept, and had claimed its value already.
            return not cells.isdisjoint(effect.values) or (rule.among == "kept" and effect.rule not in (None, rule.id))

        releases = (
            r for r in self.all if r.effect.does in ("waive", "amend") and (r.row, r.decision) in self._in_effect
        )
        return {ruling.row: turn for turn, ruling in enumerate(releases, 1) if is_late(ruling.effect)}

    def _resolve(self, raw: str, present: Collection[str]) -> Iterator[Ruling]:
        wanted = [
            (decision, effect)
            for decision in self._task.around.decisions
            for effect in decision.effects
            if effect.does not in ("withhold", "stay") or effect.batch == self._task.batch
        ]
        by_columns: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for position, (_, effect) in enumerate(wanted):
            by_columns[tuple(effect.match)].append(position)
        record = ", ".join(delivered_text(column.raw_name, present) for column in self._table.file_columns)
        matches: dict[int, tuple[list[int], bool]] = {}
        for columns, positions in by_columns.items():
            sought = ", ".join(literal([str(at), *wanted[at][1].match.values()]) for at in positions)
            same = " AND ".join(
                f"{_spaced(delivered_text(column, present))} IS NOT DISTINCT FROM {_spaced(f'_sought[{at}]')}"
                for at, column in enumerate(columns, 2)
            )
            query = f"""SELECT _sought[1]::INTEGER, list(_row ORDER BY _row), count(DISTINCT [{record}]) = 1
                        FROM {raw} JOIN (SELECT unnest([{sought}]) AS _sought) ON {same} GROUP BY ALL"""
            matches |= {at: (rows, alike) for at, rows, alike in self._task.connection.execute(query).fetchall()}
        for position, (decision, effect) in enumerate(wanted):
            rows, alike = matches.get(position, ([], True))
            for row in rows[effect.nth - 1 : effect.nth]:
                # Among records that differ, counting would pick somebody else as soon as their order changed.
                if alike or (effect.batch == self._task.batch and decision.row in (row, None)):
                    yield Ruling(row, decision.id, effect)

    def _in_force(self, rulings: list[Ruling]) -> list[Ruling]:
        found = {ruling.decision for ruling in rulings if ruling.effect.does == "stay"}
        lapsed = {d.id for d in self._task.around.decisions if self._needs_a_copy_here(d) and d.id not in found}
        last_amended = {(r.row, column): at for at, r in enumerate(rulings) for column in r.effect.values}

        def is_outdated(at: int, ruling: Ruling) -> bool:
            """A rule was overruled for the value that stood then, and not for one that was typed in later."""
            read = (column for rule in self._table.parts_of(str(ruling.effect.rule)) for column in rule.reads())
            return any(last_amended.get((ruling.row, column), -1) > at for column in read)

        return [
            ruling
            for at, ruling in enumerate(rulings)
            if ruling.decision not in lapsed
            and ruling.effect.does != "stay"
            and not (ruling.effect.does in ("waive", "dismiss") and is_outdated(at, ruling))
        ]

    def _needs_a_copy_here(self, decision: Decision) -> bool:
        return any(effect.does == "stay" and effect.batch == self._task.batch for effect in decision.effects)

    def _list_released(self) -> None:
        """Fills the table `released` with the rows of any batch that a release let in, each with its turn."""
        task = self._task
        releases = [
            {"decision": decision.id, "_batch": decision.batch, "turn": turn, "behind": decision.behind}
            for turn, decision in enumerate(task.around.releases, 1)
        ]
        types = {"decision": pa.string(), "_batch": pa.string(), "turn": pa.int64(), "behind": pa.list_(pa.string())}
        task.connection.register("releases", pa.Table.from_pylist(releases, pa.schema(types)))
        rows = f"SELECT decision, {literal(task.batch)} AS _batch, _row FROM found"
        if files := task.files_of(f"findings.{self._table.name}", [*task.around.earlier, *task.around.later]):
            rows += f" UNION ALL SELECT decision_id, batch, row_number FROM {parquet(*files)}"
        task.connection.execute(f"""
            CREATE TABLE released AS SELECT _batch, _row, max(turn) AS turn, arg_max(behind, turn) AS behind
            FROM ({rows}) JOIN releases USING (decision, _batch) GROUP BY ALL""")
