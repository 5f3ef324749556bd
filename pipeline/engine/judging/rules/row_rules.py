"""Rules that look at one row at a time. All of a table's are judged in one scan."""

from collections.abc import Mapping, Sequence

from pipeline.engine.sql_structure import has_a_window, in_a_row
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import Correct, References, RowRule, Rule, Unique
from pipeline.sqltext import fill, literal, name, raw_name


def with_row_rules(
    rows: str,
    table: Table,
    rules: Sequence[Rule],
    parameters: Mapping[str, object],
    rejected: Mapping[str, Sequence[int]] | None = None,
) -> str:
    """Adds a flag `_hit_<position>` for each rule, and applies each correction before the next rule.

    `rejected` holds the rows that each correction must leave alone.
    """
    flags = []
    for position, rule in enumerate(rules):
        if isinstance(rule, RowRule):
            # Unlike IS TRUE, this tests the rest of an AND only on the rows that passed its start.
            hit = f"CASE WHEN ({fill(in_a_row(rule.when, table), parameters)}) THEN true ELSE false END"
            if has_a_window(rule.when):  # A window would hold every column of every row in memory.
                hit = f"_row IN (SELECT _row FROM (SELECT _row, {hit} AS _is_hit FROM {rows}) WHERE _is_hit)"
            flags.append(f"{hit} AS _hit_{position}")
        if isinstance(rule, Correct):
            spared = (rejected or {}).get(rule.id)
            hit = f"_hit_{position}" + (f" AND _row NOT IN {literal(spared)}" if spared else "")
            changes = _changes(hit, table, rule, parameters)
            rows = f"(SELECT * REPLACE ({changes}) FROM (SELECT *, {', '.join(flags)} FROM {rows}))"
            flags = []
    return f"(SELECT *, {', '.join(flags)} FROM {rows})" if flags else rows


def row_findings(rows: str, table: Table, rules: Sequence[Rule], parameters: Mapping[str, object]) -> str | None:
    """Returns a query over rows that have their flags, in the shape of the table `found`."""
    flagged = {position: rule for position, rule in enumerate(rules) if isinstance(rule, RowRule)}
    if not flagged:
        return None
    findings = []
    for position, rule in flagged.items():
        column = column_of(table, rule)
        value = f"({fill(rule.value, parameters)})" if rule.value else _as_delivered(columns_of(table, rule))
        new_value = name(column) if column and isinstance(rule, Correct) else "NULL"
        findings.append(
            f"CASE WHEN _hit_{position} THEN "
            f"{{'rule': {position}, 'value': {value}::VARCHAR, 'new_value': {new_value}::VARCHAR}} END"
        )
    return f"""
        SELECT _row, finding.* FROM (
            SELECT _row, unnest(list_filter([{", ".join(findings)}], lambda f: f IS NOT NULL)) AS finding
            FROM {rows} WHERE {" OR ".join(f"_hit_{position}" for position in flagged)}
        )"""


def column_of(table: Table, rule: Rule) -> str | None:
    """Returns the column that a rule's findings point at: the one it names, or the only one it reads."""
    read = rule.named_columns[:1] or columns_of(table, rule)
    return read[0] if len(read) == 1 else None


def columns_of(table: Table, rule: Rule) -> list[str]:
    """Returns the columns that a rule's findings record: the one it names, or else all that it reads."""
    if rule.named_columns:
        return rule.named_columns if isinstance(rule, Unique | References) else rule.named_columns[:1]
    return [column.name for column in table.columns if column.name in rule.reads()]


def _as_delivered(columns: Sequence[str]) -> str:
    if len(columns) < 2:
        return raw_name(columns[0]) if columns else "NULL"
    named = (f"concat({literal(column)}, '=', {raw_name(column)})" for column in columns)
    return f"concat_ws(', ', {', '.join(named)})"


def _changes(hit: str, table: Table, rule: Correct, parameters: Mapping[str, object]) -> str:
    changes = {"_corrected_by": f"concat_ws(',', nullif(_corrected_by, {literal(rule.id)}), {literal(rule.id)})"}
    for column, sql in rule.set.items():
        changes[column] = f"CAST(({fill(in_a_row(sql, table), parameters)}) AS {table.column(column).sql_type})"
        if day := table.days.get(column):
            changes[day] = f"hp_written_day({changes[column]}, {raw_name(column)})"
        changes[f"{column}_original"] = raw_name(column)
    return ", ".join(
        f"CASE WHEN {hit} THEN {value} ELSE {name(column)} END AS {name(column)}" for column, value in changes.items()
    )
