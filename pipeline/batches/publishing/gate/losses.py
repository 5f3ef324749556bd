"""What readers would lose of a table, against what they see now, whichever batches make that up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pipeline.batches.history.differences import Side, types_of
from pipeline.batches.publishing.gate.ownership import with_senders
from pipeline.batches.publishing.gate.proof import Proof
from pipeline.engine.database import one_row
from pipeline.model.columns.periods import REPORT, WEEKS
from pipeline.model.columns.types import Date
from pipeline.model.declaration.ids import is_id
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.problems import Problem
from pipeline.model.facts.steps import lacking_by_part
from pipeline.model.privacy.masking import MANY_PEOPLE, safety_of
from pipeline.model.settings.resolving import Settings
from pipeline.sqltext import literal, name
from pipeline.store.lake.published import Edition
from pipeline.store.lake.sender_names import SenderNames
from pipeline.store.tables.layouts import Reports

FEWEST_OF_A_GROUP = 2
FEWEST_OF_A_SENDER = 10
FEWEST_OF_A_COLUMN = 10
MOST_STORED = 1000
_NO_LOSS = ["decision", "undo", "judged_again"]


@dataclass(frozen=True)
class Limits:
    settings: Settings
    batch: str | None = None
    """This names the batch that is being published. A decision about rows has none, and may take its own rows out."""
    senders: Sequence[str] = ()
    """If senders are given, only their rows may be brought, changed or taken out."""

    def is_too_much(self, lost: int, before: int, fewest: int = 1) -> bool:
        return lost >= fewest and lost > self.settings.hold_if_shrunk_by * before


def losses_in(proof: Proof, limits: Limits) -> Iterator[Problem]:
    """Yields the holds of the largest measure that is over its limit, since the smaller ones only repeat it."""
    own = proof.becomes.by_batch.get(limits.batch or "")
    kind = _Shortfall if own and own.is_whole else _OfReports if isinstance(proof.layout, Reports) else _Measure
    measure = kind(proof, limits, own)
    yield from next(filter(None, (list(each()) for each in measure.largest_first())), None) or measure.of_columns()


class _Measure:
    """Follows each record that readers have."""

    _form_of_groups = "says"

    def __init__(self, proof: Proof, limits: Limits, own: Edition | None) -> None:
        self._proof, self._limits, self._db, self._name, self._own = proof, limits, proof.db, proof.table, own
        # A record that comes back from another batch, or under another key, is not lost.
        back = "SELECT _key FROM moves WHERE what = 'entered' AND _key IS NOT NULL"
        is_back = f"coalesce(_key IN ({back}), false)" if proof.declared and proof.declared.key else "false"
        self._lost = f"(FROM moves WHERE what = 'left' AND reason NOT IN {literal(_NO_LOSS)} AND NOT {is_back})"
        self._count = self._rows_lost()

    def largest_first(self) -> list[Callable[[], Iterator[Problem]]]:
        return [self.of_groups, self.of_the_batch, self.of_restated, self.of_the_table, self.of_senders]

    def _rows_lost(self) -> int:
        whole = sum(e.count for e in self._proof.moved if e.whole and e.what == "left" and e.reason not in _NO_LOSS)
        return whole + (int(one_row(self._db, f"SELECT count(*) FROM {self._lost}")[0]) if self._proof.has_rows else 0)

    def of_the_table(self) -> Iterator[Problem]:
        before, lost = self._proof.before, self._count
        if self._limits.is_too_much(lost, before):
            yield self._hold("shrunk", lost=lost, before=before, share=lost / before, after=self._proof.after)

    def _hold(self, code: str, **figures: object) -> Problem:
        return Problem(code, self._name, figures)

    def of_the_batch(self) -> Iterator[Problem]:
        """A file that is overwritten with the next day's rows looks just like a corrected delivery."""
        own, old = self._own, self._proof.was.by_batch.get(self._limits.batch or "")
        if not (self._proof.has_rows and own and old) or old.files.get(self._name) == own.files.get(self._name):
            return
        batch = literal(own.batch)
        before = old.kept(self._name)
        # In mode merge, a version that is dropped brings back the one before it.
        (lost,) = one_row(
            self._db,
            f"""SELECT count(*) FROM moves WHERE if(what = 'left', _batch = {batch}, _batch <> {batch}
                AND {literal(bool(self._proof.layout.by))} AND _batch IN {literal(["", *self._earlier_than(own)])})""",
        )
        if self._limits.is_too_much(lost, before):
            yield self._hold("dropped", batch=own.batch, lost=min(lost, before), before=before)

    def _earlier_than(self, own: Edition) -> list[str]:
        batches = list(self._proof.becomes.by_batch)
        return batches[: batches.index(own.batch)]

    def of_restated(self) -> Iterator[Problem]:
        proof, settings = self._proof, self._limits.settings
        for batch, old in proof.was.by_batch.items() if proof.has_rows and proof.declared else ():
            new = proof.becomes.by_batch.get(batch)
            if not new or new is self._own or new.shape == old.shape:
                continue
            assert proof.declared
            before = old.kept(self._name)
            removed = (e for e in proof.moved if e.batch == batch and e.reason in ("quarantined", "excluded"))
            lost = sum(each.count for each in removed)
            if lost > min(settings.threshold(proof.declared), settings.hold_if_shrunk_by) * before:
                yield self._hold(
                    "restated", batch=batch, lost=lost, before=before, share=lost / before if before else 1
                )

    def of_groups(self) -> Iterator[Problem]:
        proof, table, by = self._proof, self._proof.declared, self._proof.layout.by
        if not (proof.has_rows and table and by and tuple(by) in (tuple(table.merge_by), REPORT)):
            return
        if self._count < FEWEST_OF_A_GROUP or any(self.of_the_batch()):
            return
        texts = ", ".join(f"{name(column)}::VARCHAR" for column in by)
        # A sender that deletes a record has said what it means.
        sizes = self._db.execute(f"""
            WITH lost AS (
                SELECT _group, count(*) AS lost FROM {self._lost} SEMI JOIN came USING (_group)
                WHERE reason <> 'deleted' GROUP BY _group HAVING lost >= {FEWEST_OF_A_GROUP}
            )
            SELECT _group, lost, count(*) AS size
            FROM (SELECT [{texts}] AS _group FROM {proof.was.stack.current(proof.was.kept)}) JOIN lost USING (_group)
            WHERE EXISTS (FROM lost) GROUP BY ALL ORDER BY lost DESC, _group
        """).fetchall()
        if not (over := [each for each in sizes if self._limits.is_too_much(each[1], each[2], FEWEST_OF_A_GROUP)]):
            return
        groups = [
            {"lost": lost, "size": size, "name": self._group_name(table, values, size)} for values, lost, size in over
        ]
        yield self._hold("group", form=self._form_of_groups, by=by, groups=groups[:MOST_STORED])

    def of_senders(self) -> Iterator[Problem]:
        proof, table = self._proof, self._proof.declared
        if (
            not (table and table.sender and self._may_cost_a_sender())
            or proof.is_damaged
            or proof.before < FEWEST_OF_A_SENDER
        ):
            return
        before = self._by_sender(table, proof.was)
        lost = self._lost_by_sender(table, before)
        over = [s for s, rows in lost.items() if s and self._limits.is_too_much(rows, before[s], FEWEST_OF_A_SENDER)]
        names = {sender: self._sender_name(table, sender) for sender in sorted(over)}
        if named := [{"lost": lost[sender], "size": before[sender], "name": name} for sender, name in names.items()]:
            yield self._hold("sender", senders=named[:MOST_STORED])

    def _may_cost_a_sender(self) -> bool:
        return self._proof.has_rows and self._count >= FEWEST_OF_A_SENDER

    def _lost_by_sender(self, table: Table, before: dict[str, int]) -> dict[str, int]:
        return self._by_sender(table, self._proof.was, among=self._lost)

    def _sender_name(self, table: Table, sender: str) -> str:
        was, becomes = self._proof.was.stack, self._proof.becomes.stack
        return SenderNames(was.home, table, [*was.editions, *becomes.editions]).shown(sender)

    def _by_sender(self, table: Table, side: Side, among: str | None = None) -> dict[str, int]:
        if not (rows := side.stack.current(side.kept)):
            return {}
        if not among and not side.layout.by and (counts := side.stack.rows(f"senders.{self._name}")):
            return dict(self._db.execute(f"SELECT sender, sum(kept)::BIGINT FROM {counts} GROUP BY 1").fetchall())
        rows = f"(FROM {rows} SEMI JOIN {among} USING (_batch, _row))" if among else rows
        query = f"SELECT _sent_by, count(*) FROM {with_senders(table, side, rows)} GROUP BY 1"
        return dict(self._db.execute(query).fetchall())

    def of_columns(self) -> Iterator[Problem]:
        proof, table, own = self._proof, self._proof.declared, self._own
        moved = sum(each.count for each in proof.moved if each.what != "entered")
        if not (table and own) or proof.is_damaged or moved < FEWEST_OF_A_COLUMN:
            return
        read = own.manifest_of(proof.was.stack.home, f"read.{self._name}")
        lacking = set[str]().union(
            *lacking_by_part(read.file, [c.raw_name for c in table.file_columns]) if read else ()
        )
        sides = [side.stack.current(side.kept) for side in (proof.was, proof.becomes)]
        stored = types_of(self._db, sides[0]).keys() & types_of(self._db, sides[1]).keys() if lacking else set()
        if not (columns := [c for c in table.left_empty_without(lacking) if c in stored]):
            return
        counts = ", ".join(f"count({name(column)})" for column in columns)
        before, after = (one_row(self._db, f"SELECT {counts} FROM {rows}") for rows in sides)
        named = [
            {"lost": old - new, "size": old, "name": column}
            for column, old, new in zip(columns, before, after, strict=True)
            if self._limits.is_too_much(old - new, old, FEWEST_OF_A_COLUMN)
        ]
        if named:
            yield self._hold("column", columns=named)

    def _group_name(self, table: Table, values: Sequence[str | None], size: int) -> str:
        def shown(column: str, text: str | None) -> str:
            is_common = size >= MANY_PEOPLE and not is_id(table, table.column(column))
            return safety_of(table, table.column(column), delivered=False).shown(text, common=is_common) or "blank"

        return " and ".join(
            f"{column} {shown(column, text)}" for column, text in zip(table.merge_by, values, strict=True)
        )


class _Shortfall(_Measure):
    """A snapshot may bring other records than the one before it, so only a shortfall is a loss."""

    def largest_first(self) -> list[Callable[[], Iterator[Problem]]]:
        return [self.of_the_table, self.of_senders]

    def _rows_lost(self) -> int:
        return self._proof.before - self._proof.after

    def _may_cost_a_sender(self) -> bool:
        return True

    def _lost_by_sender(self, table: Table, before: dict[str, int]) -> dict[str, int]:
        after = self._by_sender(table, self._proof.becomes)
        return {sender: rows - after.get(sender, 0) for sender, rows in before.items()}


class _OfReports(_Measure):
    """Each group is a sender's report for a period."""

    _form_of_groups = "period"

    def largest_first(self) -> list[Callable[[], Iterator[Problem]]]:
        return [self.of_other_days, *super().largest_first(), self.of_outdone]

    def of_other_days(self) -> Iterator[Problem]:
        """A report that shares no day with the one that it replaces is no new version of it, however few are lost."""
        proof, table, own = self._proof, self._proof.declared, self._own
        if not (proof.has_rows and table and table.period and own):
            return
        day = table.column(table.days.get(table.period, table.period))
        old, new = (side.stack.current(side.kept) for side in (proof.was, proof.becomes))
        if not isinstance(day, Date) or not all(day.name in types_of(self._db, rows) for rows in (old, new)):
            return

        def reports(rows: str | None, batches: str) -> str:
            return f"""(SELECT [_sender, _period] AS report, count(*) AS size, list(DISTINCT {name(day.name)}) AS days
                        FROM {rows} WHERE {batches} AND report IN (SELECT _group FROM gone) GROUP BY ALL)"""

        apart = self._db.execute(f"""
            SELECT report, old.size FROM {reports(old, f"_batch <> {literal(own.batch)}")} AS old
            JOIN {reports(new, f"_batch = {literal(own.batch)}")} AS new USING (report)
            WHERE NOT list_has_any(old.days, new.days) ORDER BY old.size DESC, report""").fetchall()
        if groups := [{"lost": size, "size": size, "name": self._group_name(table, by, size)} for by, size in apart]:
            form = "other_week" if table.period_type in WEEKS else "other_days"
            yield self._hold("group", form=form, by=proof.layout.by, groups=groups[:MOST_STORED])

    def of_outdone(self) -> Iterator[Problem]:
        """A stray row must not stand for a whole report just because the report's as-of date is older."""
        proof, table, own = self._proof, self._proof.declared, self._own
        is_stale = own and any(line.get("stale") for line in own.ledger if line["table"] == self._name)
        if not (is_stale and table):
            return
        sent, current = proof.becomes.rows(proof.becomes.kept, [own]), proof.becomes.stack.current(proof.becomes.kept)
        sizes = self._db.execute(f"""
            SELECT [_sender, _period], size - seen, size
            FROM (SELECT _sender, _period, count(*) AS size FROM {sent} GROUP BY ALL)
            JOIN (SELECT _sender, _period, count(*) AS seen FROM {current} GROUP BY ALL) USING (_sender, _period)
            ORDER BY 2 DESC, 1""").fetchall()
        over = [each for each in sizes if self._limits.is_too_much(each[1], each[2], FEWEST_OF_A_GROUP)]
        if groups := [
            {"lost": lost, "size": size, "name": self._group_name(table, by, size)} for by, lost, size in over
        ]:
            yield self._hold("group", form="outdone", by=proof.layout.by, groups=groups[:MOST_STORED])

    def _group_name(self, table: Table, values: Sequence[str | None], size: int) -> str:
        sender, period = values
        shown = sender and self._sender_name(table, sender)
        return f"sender {shown} and period {period}" if shown else f"period {period}"
