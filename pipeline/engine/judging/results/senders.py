"""Who sent each row, and each sender's share of the batch. `store.senders` compares batches."""

from collections.abc import Sequence

from pipeline.engine.database import blaming
from pipeline.engine.judging.rules.duplicates import record_key
from pipeline.engine.task import Task
from pipeline.model.file_facts import FileFacts
from pipeline.model.tables import Table
from pipeline.sqltext import literal, name, names, parquet, words_in

# A facility may send CSV one month and a workbook the next.
PLACES = {"_file": r"regexp_replace(_file, '(?i)\.[a-z0-9]{2,8}(\.gz)?$', '')", "_sheet": "_sheet"}
IS_A_FAULT = "action <> 'exclude' AND decision_id IS NULL"


def sender_of_kept_row(table: Table) -> str:
    """SQL over a row of a table that keeps its sender."""
    return PLACES.get(str(table.sender)) or f"nullif(trim({name(str(table.sender))}::VARCHAR), '')"


def note_senders(task: Task, table: Table, raw: str) -> None:
    """The table `senders_of`. A row that cannot be split has a sender only if its place names one."""
    if not table.sender:
        query = "SELECT NULL::BIGINT AS _row, NULL::VARCHAR AS sender WHERE false"
    elif table.sender in PLACES:
        query = f"SELECT _row, {PLACES[table.sender]} AS sender FROM {raw}"
    else:
        sql = name(table.sender) if table.sender.isidentifier() else task.fill(table.sender)
        # A subquery in it would keep every column in memory.
        read = f"(SELECT COLUMNS(lambda c: c IN {literal(sorted({'_row', *words_in(sql)}))}) FROM judged) judged"
        query = f"SELECT _row, nullif(trim(({sql})::VARCHAR), '') AS sender FROM {read}"
        query += f"""; INSERT INTO senders_of
            SELECT _row, NULL FROM {raw} ANTI JOIN senders_of USING (_row) WHERE _line IS NOT NULL"""
    with blaming(f"The sender of {table.name}"):
        task.connection.execute(f"CREATE TABLE senders_of AS {query}")


def senders_query(task: Task, table: Table, raw: str, file: FileFacts) -> str:
    """A row per sender. `marks` name its findings in a way that holds from batch to batch.

    Where batches add up, the first row's `again` has the marks of the batch before whose records came again.
    """
    cells = names(file["headers"])
    before = task.before.latest(f"senders.{table.name}")
    again = "[]::UBIGINT[]"
    if before and table.record_columns:
        again = f"""(
            SELECT coalesce(list(mark ORDER BY mark), [])
            FROM (SELECT unnest(marks) AS mark, unnest(records) AS record FROM {before})
            WHERE record IN (SELECT md5_number_lower({record_key(table, delivered=True)}) FROM judged)
        )"""
    listed: Sequence[str] = task.settings.of(table).senders
    return f"""
        WITH findings AS (FROM {parquet(task.target("findings"))}), marked AS (
            SELECT sender, list(mark ORDER BY mark, record) AS marks, list(record ORDER BY mark, record) AS records
            FROM (
                SELECT DISTINCT sender, md5_number_lower(whose) AS record,
                       md5_number_lower(concat_ws(chr(31), whose, rule, column_name)) AS mark
                FROM findings JOIN (SELECT _row AS row_number, concat_ws(chr(31), _line, {cells}) AS cells FROM {raw})
                USING (row_number), LATERAL (SELECT coalesce(record_key, cells) AS whose) WHERE {IS_A_FAULT}
            ) GROUP BY sender
        ), fates AS (
            SELECT row_number AS _row, any_value(action) FILTER (is_reason) AS fate,
                   bool_or(action = 'warn') AS is_warned, bool_or({IS_A_FAULT}) AS is_flagged
            FROM findings GROUP BY row_number
        ), counted AS (
            SELECT sender, count(_row) AS rows_in, count(_row) FILTER (fate IS NULL) AS kept,
                   count(*) FILTER (fate = 'quarantine') AS quarantined, count(*) FILTER (fate = 'exclude') AS excluded,
                   count(*) FILTER (is_warned AND fate IS NULL) AS warned, count(*) FILTER (is_flagged) AS flagged
            FROM (FROM senders_of UNION ALL SELECT NULL, unnest({literal(list(listed))}::VARCHAR[]))
            LEFT JOIN fates USING (_row) GROUP BY sender
        )
        SELECT {literal(task.batch)} AS batch, counted.*,
               coalesce(marks, []) AS marks, coalesce(records, []) AS records,
               CASE WHEN row_number() OVER (ORDER BY counted.sender) = 1 THEN {again} END AS again
        FROM counted LEFT JOIN marked ON counted.sender IS NOT DISTINCT FROM marked.sender ORDER BY counted.sender
    """


def sender_facts(task: Task) -> dict[str, tuple[int, int]]:
    query = f"SELECT coalesce(sender, ''), rows_in, flagged FROM {parquet(task.target('senders'))}"
    return {sender: (rows, flagged) for sender, rows, flagged in task.connection.execute(query).fetchall()}
