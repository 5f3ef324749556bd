"""What judging a table looks up in the earlier batches, kept as hashes in `sought.<table>`.

When an earlier batch changes, the table is judged again only if one of these would now have another answer.
Whatever reads the earlier batches while judging must be listed here.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Literal

from pipeline.engine.judging.rules.duplicates import record_key
from pipeline.engine.judging.rules.look_ups import aliases_of, sought_by
from pipeline.engine.task import Task
from pipeline.model.rules import LookAlike, LookUp, References, Rule, SamePerson, Unique
from pipeline.model.tables import Table
from pipeline.sqltext import literal, name, names
from pipeline.store.stack import Stack

Among = Literal["live", "exists", "removed", "waiting", "marks", "everything"]


@dataclass(frozen=True)
class Lookup:
    among: Among
    """Live rows; whether a record is live or deleted; the removed rows' keys; waiting rows; or the senders' marks."""
    table: str = ""
    columns: Sequence[str] = ()
    """Without any, every row of the table bears on it."""
    blanks_match: bool = False

    @classmethod
    def parse(cls, text: str) -> "Lookup":
        return cls(*json.loads(text))

    @property
    def text(self) -> str:
        return json.dumps(astuple(self))

    def hashes(self, rows: str, columns: Sequence[str] | None = None) -> str:
        """A query for these rows' values. Letter case and blanks are ignored, which can only find more."""
        listed = names(dict.fromkeys(columns := self.columns if columns is None else columns)) or "1"
        texts = (rf"regexp_replace(lower(nfc_normalize({name(c)}::VARCHAR)), '[\s\pZ]', '', 'g')" for c in columns)
        parts = ["''", *(f"coalesce({text}, '')" if self.blanks_match else text for text in texts)]
        return f"""SELECT {literal(self.text)} AS lookup, md5_number_lower({" || chr(31) || ".join(parts)}) AS value
                   FROM (SELECT DISTINCT {listed} FROM {rows}) WHERE value IS NOT NULL"""


EVERYTHING = Lookup("everything")


class Lookups:
    """Reads the judge's working tables once it has finished."""

    def __init__(self, task: Task, table: Table, rules: Sequence[Rule], look_ups: Iterable[LookUp]) -> None:
        self._task, self._table, self._rules = task, table, rules
        self._queries: list[str] = []
        self._reads_everything = False
        self._of_rules("judged")
        for rule in look_ups:
            lookup = Lookup("live", rule.to, [] if rule.among_several else [rule.by])
            self._add(
                lookup, f"(FROM judged WHERE {name(rule.column)} IS NOT NULL)", [rule.column] if lookup.columns else []
            )
        for consulted in table.consults:
            step = task.plan.writer[consulted]
            if step.kind == "judge" and step.result.name == consulted:
                self._add(Lookup("live", step.subject.name), "judged")
            else:
                self.of_everything()
        if table.sender and table.record_columns:
            records = f"(SELECT md5_number_lower({record_key(table, delivered=True)}) AS record FROM judged)"
            self._add(Lookup("marks", table.name, ["record"]), records)

    def of_versions(self, awaited: Sequence[References], *, has_deletions: bool) -> None:
        """What mode merge adds: each record's versions, the rows that wait, and the children of what is deleted."""
        task, table = self._task, self._table
        own, source = Stack(task.stack.home, task.stack.source, task.stack.editions[-1:]), task.plan.source
        records = Lookup("live", table.name, table.merged_by, blanks_match=True)
        self._add(records, "judged")
        considered = ["FROM admitted"]
        for rule in awaited:
            (key,), parents = source.table(rule.to).key, own.versions(task.plan.kept_name(source.table(rule.to)))
            self._add(Lookup("waiting", table.name, [rule.column]), parents, [key])
            for alias in aliases_of(table, rule):
                named = f"(SELECT {sought_by(alias)} AS sought FROM {parents})"
                self._add(Lookup("waiting", table.name, [rule.column]), named, ["sought"])
            considered.append(
                f"FROM pool WHERE {name(rule.column)}::VARCHAR IN (SELECT {name(key)}::VARCHAR FROM {parents})"
            )
        if awaited:
            self._add(Lookup("waiting", table.name, table.merged_by, blanks_match=True), "admitted")
            self._add(records, rows := f"({' UNION ALL BY NAME '.join(considered)})")
            self._of_rules(rows, only_published=True)
        for child in source.tables if has_deletions else ():
            for rule in (rule for rule in child.rules if isinstance(rule, References) and rule.to == table.name):
                if child.column(rule.column).publish:
                    deleted = "(FROM judged SEMI JOIN deletions USING (_row))"
                    self._add(Lookup("live", child.name, [rule.column]), deleted, table.key)

    def of_everything(self) -> None:
        self._reads_everything = True

    def query(self) -> str:
        around = self._task.around
        # A first load is large, and seldom has a batch put before it.
        is_everything = self._reads_everything or not around.earlier or around.releases
        queries = [EVERYTHING.hashes("(SELECT 1)")] if is_everything else self._queries
        rows = " UNION ".join([EVERYTHING.hashes("(SELECT 1 WHERE false)"), *queries])
        whose = f"{literal(self._task.batch)} AS _batch, {literal(self._table.name)} AS _table"
        return f"SELECT {whose}, * FROM ({rows}) ORDER BY ALL"

    def _of_rules(self, rows: str, *, only_published: bool = False) -> None:
        table = self._table
        for rule in self._rules:
            if isinstance(rule, Unique | SamePerson):
                self._add(Lookup("live", table.name, rule.columns if isinstance(rule, Unique) else rule.on), rows)
            elif isinstance(rule, LookAlike) and self._task.settings.look_alikes:
                self._add(Lookup("live", table.name), rows)
            elif isinstance(rule, References) and (table.column(rule.column).publish or not only_published):
                key = self._task.plan.source.table(rule.to).key
                self._add(Lookup("exists", rule.to, key), rows, [rule.column])
                self._add(Lookup("removed", rule.to, ["record_key"]), rows, [rule.column])

    def _add(self, lookup: Lookup, rows: str, columns: Sequence[str] | None = None) -> None:
        if (query := lookup.hashes(rows, columns)) not in self._queries:
            self._queries.append(query)
