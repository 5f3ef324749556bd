"""The view `audit.open_findings`: the findings that still stand after every re-send, correction and decision.

Every count of what is open is a query on these functions, whether a page, a workbook, an alert or a check asks.
The SQL is stored in warehouse.duckdb, so it uses nothing that an older DuckDB client lacks.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pipeline.model.columns.periods import spelt
from pipeline.model.declaration.feedback import EXCLUSIONS
from pipeline.model.facts.places import ROWS_PER_PART
from pipeline.model.rules.implied import not_kept_id
from pipeline.sqltext import literal, name, names
from pipeline.store import audit
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import Edition, FindingRules, shown
from pipeline.store.tables.scans import Scans, scan_of
from pipeline.store.tables.sql import union_of
from pipeline.store.tables.stack import Stack
from pipeline.store.views.sent_again import findings_of, sent_by, settled_rows

_STORED = names(column for column in audit.FINDINGS if column != "row_number")
_NOTHING = ", ".join(f"NULL::{type} AS {column}" for column, type in audit.OPEN_FINDINGS.items())
NOTHING_OPEN = f"""(SELECT {_NOTHING}, NULL::VARCHAR AS rule_part, NULL::BOOLEAN AS is_reason,
    NULL::VARCHAR AS _batch, NULL::BIGINT AS _row WHERE false)"""


def open_findings_scans(home: Home, source: str, published: Sequence[Edition]) -> Iterator[str]:
    for stack in Scans(home, source, shown(published)).stacks.values():
        yield f"(SELECT {names(audit.OPEN_FINDINGS)} FROM {all_open_findings(stack)})"


def all_open_findings(stack: Stack) -> str:
    """Every table's open findings, with all the columns of the view, and with `_batch` and `_row`."""
    return union_of([NOTHING_OPEN, *(_with_dependent_rows(stack, table) for table in _tables_with_findings(stack))])


def open_findings(stack: Stack, table: str) -> str:
    """Returns a scan of one table's open findings, without `dependent_rows`."""
    if not stack.count(f"findings.{table}"):
        return NOTHING_OPEN
    period_type = _rules(stack, table).period_type
    period = spelt("period_start", literal(period_type)) if period_type else "NULL::VARCHAR"
    return f"""(
        SELECT *, {period} AS period FROM {_unsettled(stack, table, faults_of(stack, table))}
    )"""


def faults_of(stack: Stack, table: str) -> str:
    """The findings that ask something of a person, whether or not a later delivery has settled them."""
    rules = _rules(stack, table)
    conditions = ["decision_id IS NULL", f"({_leave_out(stack, rules)}) IS NOT TRUE"]
    conditions += _is_the_rows_own(stack, rules)
    urgent = literal(["", *rules.urgent])
    faults = f"""(
        SELECT {_STORED}, _batch, _row, _row % {ROWS_PER_PART} AS row_number,
               rule IN {urgent} OR concat(rule, ' ', rule_part) IN {urgent} AS is_urgent, is_quarantined
        FROM (
            SELECT *, bool_or(is_reason AND action = 'quarantine') OVER (PARTITION BY _batch, _row) AS is_quarantined
            FROM {findings_of(stack, table)}
        ) WHERE {" AND ".join(conditions)}
    )"""
    if not stack.count(f"periods.{table}"):
        return f"(SELECT *, NULL::DATE AS period_start FROM {faults})"
    periods = f"(SELECT _batch, _row, period_start FROM {sent_by(stack, table)})"
    return f"(FROM {faults} LEFT JOIN {periods} USING (_batch, _row))"


def _rules(stack: Stack, table: str) -> FindingRules:
    return stack.editions[-1].finding_rules.get(table, FindingRules())


def _tables_with_findings(stack: Stack) -> list[str]:
    stored = (each for edition in stack.editions for each, table in edition.tables.items() if table.role == "findings")
    return [each.partition(".")[2] for each in dict.fromkeys(stored) if stack.count(each)]


def _unsettled(stack: Stack, table: str, findings: str) -> str:
    return f"(FROM {findings} ANTI JOIN {settled_rows(stack, table)} USING (_batch, _row))"


def _is_the_rows_own(stack: Stack, rules: FindingRules) -> Iterator[str]:
    """Conditions that leave out a finding which only follows from a parent row's. Mending the parent mends it."""
    for rule, parent in rules.parents.items():
        if rule == not_kept_id(parent):
            yield f"rule <> {literal(rule)}"
        elif stack.count(f"findings.{parent}"):
            quarantined = _unsettled(stack, parent, findings_of(stack, parent))
            keys = f"SELECT record_key FROM {quarantined} WHERE is_reason AND action = 'quarantine'"
            yield f"(rule = {literal(rule)} AND value IN ({keys})) IS NOT TRUE"


def _with_dependent_rows(stack: Stack, table: str) -> str:
    """Adds to each quarantined row how many rows of any table have a finding only because of it."""
    dependents = []
    for child in _tables_with_findings(stack):
        if rules := [rule for rule, parent in _rules(stack, child).parents.items() if parent == table]:
            findings = _unsettled(stack, child, findings_of(stack, child))
            dependents.append(f"(SELECT DISTINCT value, _batch, _row FROM {findings} WHERE rule IN {literal(rules)})")
    if not dependents:
        return f"(SELECT *, 0 AS dependent_rows FROM {open_findings(stack, table)})"
    return f"""(
        SELECT own.*, coalesce(dependents.rows, 0) AS dependent_rows FROM {open_findings(stack, table)} own
        LEFT JOIN (SELECT value, count(*) AS rows FROM {union_of(dependents)} GROUP BY value) dependents
            ON is_reason AND dependents.value = record_key
    )"""


def _leave_out(stack: Stack, rules: FindingRules) -> str:
    """The source's own condition, with the stack's rows in place of the tables that it reads."""
    roles = {each: table.role for edition in stack.editions for each, table in edition.tables.items()}
    if not set(rules.leave_out_reads) <= roles.keys():  # A held batch may have no derived tables.
        return EXCLUSIONS
    sql, tables = rules.leave_out, []
    times_named = Counter(qualified.partition(".")[2] for qualified in rules.leave_out_reads)
    for qualified in rules.leave_out_reads:
        layer, table = qualified.split(".")
        alias = name(table if times_named[table] == 1 else qualified)
        sql = re.sub(rf'(?i)"?\b{layer}"?\s*\.\s*"?{table}\b"?', alias, sql)
        tables.append(f"{alias} AS (FROM {scan_of(stack, qualified, roles[qualified])})")
    return f"WITH {', '.join(tables)} SELECT {sql}" if tables else sql
