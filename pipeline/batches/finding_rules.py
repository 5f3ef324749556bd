"""What the declaration says about findings, in the form in which an edition stores it for `audit.open_findings`."""

from collections.abc import Iterator, Mapping

from pipeline.engine.sql_structure import tables_in
from pipeline.model.declaration.feedback import EXCLUSIONS
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import References
from pipeline.model.rules.implied import not_kept_id
from pipeline.sqltext import fill
from pipeline.store.lake.published import FindingRules


def finding_rules_of(source: Source, parameters: Mapping[str, object]) -> dict[str, FindingRules]:
    """Returns the rules by table, for the tables whose declaration says anything about findings."""
    found = {table.name: _of_table(table, parameters) for table in source.tables}
    return {table: rules for table, rules in found.items() if rules != FindingRules()}


def _of_table(table: Table, parameters: Mapping[str, object]) -> FindingRules:
    leave_out = fill(table.feedback.leave_out, parameters, raw=False)
    return FindingRules(
        urgent=list(dict.fromkeys(_urgent(table))),
        parents=dict(_parents(table)),
        leave_out=leave_out,
        leave_out_reads=[] if leave_out == EXCLUSIONS else list(tables_in(leave_out)),
        period_type=table.period_type if table.period else None,
    )


def _urgent(table: Table) -> Iterator[str]:
    for rule in (rule for rule in table.rules if rule.urgent):
        is_whole = all(part.urgent for part in table.parts_of(rule.id))
        yield rule.id if is_whole else f"{rule.id} {rule.part}"


def _parents(table: Table) -> Iterator[tuple[str, str]]:
    for rule in table.rules:
        if isinstance(rule, References) and not rule.is_foreign:
            yield not_kept_id(rule.to) if rule.among == "delivered" else rule.id, rule.to
