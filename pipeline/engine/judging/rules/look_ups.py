"""Finds the row of another table that a row names, in this batch or an earlier one."""

from collections.abc import Collection, Mapping, Sequence

from pipeline.engine.database import blaming, one_row
from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.rules.declared import LookUp, References, Rule
from pipeline.sqltext import literal, name, names, raw_name


def applying(rules: Sequence[Rule], table: Table, file: FileFacts) -> dict[int, LookUp]:
    """Returns, by position, the look-ups whose columns the file has."""
    lacking = {column.name for column in table.file_columns if column.raw_name not in file["headers"]}
    return {at: rule for at, rule in enumerate(rules) if isinstance(rule, LookUp) and lacking.isdisjoint(rule.reads())}


def aliases_of(table: Table, reference: References) -> list[LookUp]:
    """Returns the other ways in which a row may name its parent.

    A row that waits has such a name in the parent's place.
    """
    return [
        r for r in table.rules if isinstance(r, LookUp) and (r.to, *r.take) == (reference.to, *reference.named_columns)
    ]


def sought_by(rule: LookUp) -> str:
    """Returns SQL over the other table's rows, for the values that lead to them."""
    return f"unnest(string_split({name(rule.by)}, ' '))" if rule.among_several else f"{name(rule.by)}::VARCHAR"


def _asking(task: Task, rule: LookUp, rows: str) -> str:
    return f"(FROM {rows} WHERE {raw_name(rule.column)} IS NOT NULL AND ({task.fill(rule.where)}))"


def with_taken(
    task: Task, rules: Mapping[int, LookUp], texts: str, amended: Mapping[str, Collection[int]]
) -> tuple[str, list[str]]:
    """Adds the text that rows take from other tables, and names the columns where any did. A person's text stays."""
    changed: list[str] = []
    for position, rule in ((position, rule) for position, rule in rules.items() if rule.take):
        taken = f"taken_{position}"
        with blaming(f"Rule {rule.id} on {task.step.subject.name}"):
            (rows,) = one_row(
                task.connection,
                f"""CREATE TABLE {taken} AS SELECT _row, _taken FROM {_asking(task, rule, texts)}
                    JOIN {known_to(task, rule)} ON _sought = {raw_name(rule.column)}""",
            )
        if rows:
            values = (
                f"coalesce(if(_row IN {literal([0, *amended.get(column, ())])}, NULL, _taken.{name(column)}), "
                f"{raw_name(column)}) AS {raw_name(column)}"
                for column in rule.take
            )
            texts = (
                f"(SELECT * EXCLUDE (_taken) REPLACE ({', '.join(values)}) FROM {texts} LEFT JOIN {taken} USING (_row))"
            )
            changed += rule.take
    return texts, changed


def not_found(task: Task, rule: LookUp, position: int) -> str:
    """Returns a query in the shape of the table `found`."""
    value = raw_name(rule.column)
    rows = f"{_asking(task, rule, 'judged')} ANTI JOIN {known_to(task, rule)} ON _sought = {value}"
    return f"SELECT _row, {position} AS rule, {value} AS value FROM {rows}"


def known_to(task: Task, rule: LookUp) -> str:
    """A value that leads to two different answers leads to none."""
    other = task.stack.current(task.plan.kept_name(task.plan.source.table(rule.to)))
    sought = sought_by(rule)
    if not rule.take:
        return f"(SELECT {sought} AS _sought FROM {other})"
    taken = ", ".join(f"{name(column)} := {name(column)}::VARCHAR" for column in rule.take)
    return f"""(SELECT _sought, first(struct_pack({taken})) AS _taken
                FROM (SELECT DISTINCT {sought} AS _sought, {names(rule.take)} FROM {other})
                GROUP BY _sought HAVING count(*) = 1)"""
