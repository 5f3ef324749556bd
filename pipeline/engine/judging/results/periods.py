"""What a batch holds of each sender's period. `store.views.reporting` makes the grid from that."""

from pipeline.engine.judging.results.profile import quantiles_of
from pipeline.engine.judging.results.senders import is_a_fault
from pipeline.engine.task import Task
from pipeline.model.columns.periods import REPORT, spelt
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.implied import UNKNOWN_SENDER
from pipeline.sqltext import literal, name, parquet


def periods_query(task: Task, table: Table) -> str:
    """Returns a query with a row per report.

    One more row has no period, and holds the settings even without a report.
    """
    kept, type = parquet(task.target("kept")), literal(table.period_type)
    columns = [column.name for column in table.file_columns if column.publish]
    empty = ", ".join(f"count(*) - count({name(column)})" for column in columns)
    measures = " UNION ALL ".join([
        "SELECT '' AS _sender, '' AS _period, '' AS label, 0 AS size, []::DOUBLE[] AS quantiles WHERE false",
        *(f"SELECT * EXCLUDE (parts) FROM {quantiles_of(kept, c, by, REPORT)}" for c, by in table.measured.items()),
    ])  # fmt: skip
    sender = "sender" if table.sender else "''"
    return f"""
        WITH counted AS (
            SELECT upper({sender}) AS _sender, period_start, {spelt("period_start", type)} AS _period,
                   min({sender}) AS spelling, count(*) AS rows_in, count(*) FILTER (fate = 'keep') AS kept,
                   count(*) FILTER (fate = 'quarantine') AS quarantined, count(faults._row) AS flagged,
                   bool_or(is_unknown) IS TRUE AS is_unlisted
            FROM {parquet(task.target("sent_by"))} LEFT JOIN (
                SELECT row_number AS _row, bool_or(rule = {literal(UNKNOWN_SENDER.id)}) AS is_unknown
                FROM {parquet(task.target("findings"))} WHERE {is_a_fault(table)} GROUP BY row_number
            ) faults USING (_row) WHERE period_start IS NOT NULL AND {sender} IS NOT NULL GROUP BY 1, 2
        ), emptiness AS (
            SELECT _sender, _period, MAP({literal(columns)}::VARCHAR[], [{empty}]::BIGINT[]) AS empty
            FROM {kept} GROUP BY 1, 2
        ), measured AS (
            SELECT _sender, _period,
                   list(struct_pack(label, size := size::BIGINT, quantiles) ORDER BY label) AS measures
            FROM ({measures}) GROUP BY 1, 2
        )
        SELECT {literal(task.batch)} AS batch, {type} AS period_type, * FROM (
            FROM counted LEFT JOIN emptiness USING (_sender, _period) LEFT JOIN measured USING (_sender, _period)
            UNION ALL BY NAME SELECT {task.settings.due_after_days} AS due_after_days,
                {literal(task.settings.of(table).listed_senders)}::VARCHAR[] AS listed
        ) ORDER BY _sender, period_start
    """
