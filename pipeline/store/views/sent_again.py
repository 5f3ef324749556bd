"""Which delivered rows nobody need mend any more, since a later delivery stands for them."""

from pipeline.model.declaration.modes import MODES
from pipeline.model.rules.implied import REPLACED
from pipeline.sqltext import literal
from pipeline.store import audit
from pipeline.store.tables.sql import NO_ROWS, ranked, union_of
from pipeline.store.tables.stack import Stack

_NOTHING_SENT = f"""(SELECT *, NULL::VARCHAR AS sender, NULL::VARCHAR AS fate, NULL::DATE AS period_start,
    []::UBIGINT[] AS replaces, []::UBIGINT[] AS part_of FROM {NO_ROWS})"""


def sent_by(stack: Stack, table: str) -> str:
    """Returns a scan of each delivered row's sender, period and fate. An older release stored at most the sender."""
    return union_of([_NOTHING_SENT, *filter(None, [stack.rows(f"sent_by.{table}")])])


def findings_of(stack: Stack, table: str) -> str:
    """Returns a scan of a table's findings, with `_batch`, `_row` and the columns that older releases lacked."""
    declared = ", ".join(f"NULL::{type} AS {column}" for column, type in audit.FINDINGS.items())
    rows = union_of([f"(SELECT {declared} WHERE false)", str(stack.rows(f"findings.{table}"))])
    return f"(SELECT *, batch AS _batch, row_number AS _row FROM {rows})"


def sent_again(stack: Stack, table: str, among: str) -> str:
    """Finds the rows `among` whose record, group or report came again. `_by` is the first batch to bring it.

    A stray row that is quarantined is no new version of a whole report. A row that names no period or no sender has
    come again once all the reports have that it could belong to.
    """
    by_period = literal(["", *(e.batch for e in stack.editions if MODES[e.mode].replaces_periods)])
    outdone = f"(FROM {stack.rows(f'superseded.{table}') or NO_ROWS} WHERE _batch NOT IN {by_period})"
    return f"""(
        WITH ranks AS (FROM {ranked(stack.editions)}),
        sent AS NOT MATERIALIZED (FROM {sent_by(stack, table)} JOIN ranks USING (_batch)),
        sought AS (FROM sent SEMI JOIN {among} USING (_batch, _row)),
        unplaced AS (FROM sought WHERE _batch IN {by_period} AND fate = 'quarantine' AND part_of[-1] IS NULL),
        older AS (
            SELECT _batch, _rank, part, count(*) AS size
            FROM (SELECT _batch, _rank, unnest(part_of) AS part FROM sent SEMI JOIN sought USING (_batch)) GROUP BY ALL
        ), newer AS (
            SELECT part, _rank AS _again, count(*) AS size, bool_or(fate = 'keep') AS is_kept
            FROM (SELECT _rank, fate, unnest(replaces) AS part FROM sent ANTI JOIN {outdone} USING (_batch, _row))
            GROUP BY ALL
        ), replaced AS (
            SELECT _batch, part, min(_again) AS _again FROM older JOIN newer USING (part)
            WHERE _again > _rank AND (is_kept OR 2 * newer.size > older.size) GROUP BY ALL
        ), reports AS (
            SELECT DISTINCT _batch, upper(sender) AS whose, period_start AS began, _again
            FROM (SELECT *, part_of[-1] AS part FROM sent SEMI JOIN unplaced USING (_batch))
            LEFT JOIN replaced USING (_batch, part) WHERE part IS NOT NULL AND period_start IS NOT NULL
        )
        SELECT own._batch, _row, ranks._batch AS _by FROM (
            SELECT _batch, _row, min(_again) AS _rank FROM (
                SELECT _batch, _row, _again FROM (SELECT _batch, _row, unnest(part_of) AS part FROM sought)
                JOIN replaced USING (_batch, part)
                UNION ALL SELECT _batch, _row, max(_again) FROM unplaced JOIN reports USING (_batch)
                WHERE coalesce(upper(sender) = whose, true) AND coalesce(period_start = began, true)
                GROUP BY ALL HAVING count(_again) = count(*)
            ) GROUP BY ALL
        ) own JOIN ranks USING (_rank)
    )"""


def settled_rows(stack: Stack, table: str) -> str:
    """The rows that nobody need mend any more: let in since, replaced, or outdated by a later delivery."""
    if not stack.count(f"findings.{table}"):
        return NO_ROWS
    findings = findings_of(stack, table)
    scans = [f"(FROM {findings} WHERE rule = {literal(REPLACED.id)})"]
    scans += [str(stack.rows(each)) for each in (f"superseded.{table}", f"admitted.{table}") if stack.count(each)]
    if len(stack.editions) > 1 and stack.count(f"sent_by.{table}"):
        scans.append(sent_again(stack, table, f"(FROM {findings} WHERE is_reason)"))
    return union_of([f"(SELECT _batch, _row FROM {scan})" for scan in scans])


def may_have_settled_rows(stack: Stack, batch: str, table: str) -> bool:
    """Spares the query for a batch that came last and has the latest date, which is what most runs ask about."""
    latest = max(stack.editions, key=lambda edition: (edition.as_of, edition.arrived))
    is_newest = batch == latest.batch == stack.editions[-1].batch
    return not is_newest or bool(stack.count(f"admitted.{table}"))


def freed_rows(stack: Stack, table: str) -> str:
    """The settled rows that were quarantined when they came."""
    if not stack.count(f"findings.{table}"):
        return NO_ROWS
    quarantined = f"(FROM {findings_of(stack, table)} WHERE action = 'quarantine' AND is_reason)"
    return (
        f"(SELECT DISTINCT _batch, _row FROM {quarantined} SEMI JOIN {settled_rows(stack, table)} USING (_batch, _row))"
    )


def outdated_rows(stack: Stack, table: str) -> str:
    """Returns a scan of the kept or quarantined rows for which a later delivery has another version."""
    superseded, admitted = (stack.rows(f"{role}.{table}") or NO_ROWS for role in ("superseded", "admitted"))
    return f"""(
        SELECT _batch, _row FROM {superseded}
        UNION SELECT _batch, _row FROM {freed_rows(stack, table)} ANTI JOIN {admitted} USING (_batch, _row)
    )"""


def rows_seen_in_an_earlier_version(stack: Stack, table: str) -> str:
    """The rows that are quarantined, where readers see what an earlier batch sent for the same record or report."""
    if len(stack.editions) < 2 or not stack.count(f"findings.{table}"):
        return NO_ROWS
    superseded = stack.rows(f"superseded.{table}") or NO_ROWS
    return f"""(
        WITH sent AS (SELECT _batch, _row, fate, unnest(replaces) AS part FROM {sent_by(stack, table)})
        SELECT own._batch, own._row FROM (FROM sent SEMI JOIN {findings_of(stack, table)} USING (_batch, _row)) own
        SEMI JOIN (FROM sent ANTI JOIN {superseded} USING (_batch, _row) WHERE fate = 'keep') seen
            ON own.part = seen.part AND own._batch <> seen._batch
    )"""
