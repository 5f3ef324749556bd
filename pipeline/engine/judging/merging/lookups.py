"""What judging a table looks up in the earlier batches, kept as hashes in `sought.<table>`.

When an earlier batch changes, the table is judged again only if one of these would now have another answer.
Whatever reads the earlier batches while judging must be listed here.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Literal

from pipeline.engine.judging.merging.late_rows import LateRows
from pipeline.engine.judging.rules.look_ups import aliases_of, sought_by
from pipeline.engine.judging.rules.references import as_one, names_its_parent
from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import LookAlike, LookUp, References, Rule, SamePerson, Unique
from pipeline.sqltext import literal, name, names
from pipeline.store.tables.stack import Stack

Among = Literal["live", "exists", "removed", "waiting", "everything"]


@dataclass(frozen=True)
class Lookup:
    among: Among
    """A lookup reads live rows, whether a record is live or deleted, the removed rows' keys, or waiting rows."""
    table: str = ""
    columns: Sequence[str] = ()
    """If no column is named, every row of the table bears on the lookup."""
    blanks_match: bool = False

    @classmethod
    def parse(cls, text: str) -> "Lookup":
        return cls(*json.loads(text))

    @property
    def text(self) -> str:
        return json.dumps(astuple(self))

    def texts(self, rows: str, columns: Sequence[str] | None = None) -> str:
        """Returns a query for these rows' values, each as one text."""
        listed = names(dict.fromkeys(columns := self.columns if columns is None else columns)) or "1"
        texts = (f"{name(column)}::VARCHAR" for column in columns)
        parts = ["''", *(f"coalesce({text}, '')" if self.blanks_match else text for text in texts)]
        return f"""SELECT {literal(self.text)} AS lookup, {" || chr(31) || ".join(parts)} AS text
                   FROM (SELECT DISTINCT {listed} FROM {rows})"""

    def hashes(self, rows: str, columns: Sequence[str] | None = None) -> str:
        return _hashed(self.texts(rows, columns))


def _hashed(texts: str) -> str:
    """Letter case and blanks are ignored, which can only find more."""
    folded = r"regexp_replace(lower(nfc_normalize(text)), '[\s\pZ]', '', 'g')"
    return f"SELECT lookup, md5_number_lower({folded}) AS value FROM ({texts}) WHERE text IS NOT NULL"


EVERYTHING = Lookup("everything")


def _own_versions(task: Task, table: Table) -> str:
    own = Stack(task.stack.home, task.stack.source, task.stack.editions[-1:])
    return own.versioned[task.plan.kept_name(table)].versions()


def of_new_parents(task: Task, table: Table, awaited: Sequence[References]) -> Iterator[str]:
    """This batch's parents look for the rows that wait for them, even if it has no rows of that table."""
    for link in map(task.plan.source.link, awaited):
        parents, waiting = _own_versions(task, link.parent), Lookup("waiting", table.name, link.naming)
        yield waiting.texts(parents, link.parent.key)
        for alias in aliases_of(table, link.rule):
            yield waiting.texts(f"(SELECT {sought_by(alias)} AS sought FROM {parents})", ["sought"])


def sought_query(task: Task, table: Table, texts: Sequence[str], *, reads_everything: bool = False) -> str:
    # A first load is large, and seldom has a batch put before it.
    if reads_everything or not task.around.earlier or task.around.releases:
        texts = [EVERYTHING.texts("(SELECT 1)")]
    rows = _hashed(" UNION ALL ".join(texts or [EVERYTHING.texts("(SELECT 1 WHERE false)")]))
    whose = f"{literal(task.batch)} AS _batch, {literal(table.name)} AS _table"
    return f"SELECT DISTINCT {whose}, * FROM ({rows}) ORDER BY ALL"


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
        for consulted in (each for each in table.consults if each not in task.step.foreign):
            step = task.plan.writer[consulted]
            if step.kind == "judge" and step.result.name == consulted:
                self._add(Lookup("live", step.subject.name), "judged")
            else:
                self.of_everything()

    def of_versions(self, late: LateRows, *, has_deletions: bool) -> None:
        """Notes what mode merge looks up: versions, waiting rows, and the children of what is deleted."""
        task, table = self._task, self._table
        source = task.plan.source
        records = Lookup("live", table.name, table.merged_by, blanks_match=True)
        self._add(records, "judged")
        self._queries += of_new_parents(task, table, late.references)
        if late.references and (late.has_a_pool or late.are_ready):
            considered = ["FROM admitted"]
            for link in map(source.link, late.references if late.has_a_pool else ()):
                matches = names_its_parent(table, link, "pool", "parent")
                considered.append(f"FROM pool SEMI JOIN {_own_versions(task, link.parent)} AS parent ON {matches}")
            self._add(Lookup("waiting", table.name, table.merged_by, blanks_match=True), "admitted")
            self._add(records, rows := f"({' UNION ALL BY NAME '.join(considered)})")
            self._of_rules(rows, only_published=True)
        for child in source.tables if has_deletions else ():
            for link in (link for link in source.links(child) if link.rule.to == table.name):
                if all(child.column(column).publish for column in link.naming):
                    deleted = "(FROM judged SEMI JOIN deletions USING (_row))"
                    self._add(Lookup("live", child.name, link.naming), deleted, table.key)

    def of_everything(self) -> None:
        self._reads_everything = True

    def query(self) -> str:
        return sought_query(self._task, self._table, self._queries, reads_everything=self._reads_everything)

    def _of_rules(self, rows: str, *, only_published: bool = False) -> None:
        table = self._table
        for rule in self._rules:
            if isinstance(rule, Unique | SamePerson):
                self._add(Lookup("live", table.name, rule.columns if isinstance(rule, Unique) else rule.on), rows)
            elif isinstance(rule, LookAlike) and self._task.settings.look_alikes:
                self._add(Lookup("live", table.name), rows)
        for link in self._task.plan.source.links(table):
            if not only_published or all(table.column(column).publish for column in link.pairs):
                # Where more than the key must agree, any change to the parent bears on the row.
                among: Among = "exists" if link.naming == list(link.pairs) else "live"
                self._add(Lookup(among, link.rule.to, link.parent.key), rows, link.naming)
                keys = f"(SELECT {as_one(map(name, link.naming))} AS record_key FROM {rows})"
                self._add(Lookup("removed", link.rule.to, ["record_key"]), keys)

    def _add(self, lookup: Lookup, rows: str, columns: Sequence[str] | None = None) -> None:
        if (query := lookup.texts(rows, columns)) not in self._queries:
            self._queries.append(query)
