"""Who sent each row, and each sender's share of the batch. `store.views.senders` compares batches."""

from collections.abc import Sequence

from pipeline.engine.database import blaming
from pipeline.engine.task import Task
from pipeline.model.columns.periods import REPORT
from pipeline.model.declaration.tables import SENDERS_BY_PLACE, Table
from pipeline.model.privacy.masking import ANYTHING, MANY_PEOPLE, safety_of_senders
from pipeline.model.rules.declared import Exclude, Rule
from pipeline.model.rules.implied import ERASED, ParentRemoved
from pipeline.sqltext import literal, name, names, parquet, words_in


def note_senders(task: Task, table: Table, raw: str) -> None:
    """Fills the table `senders_of`. A row that cannot be split has a sender only if its place names one."""
    sql = task.fill(table.sender_sql)
    if table.sender in SENDERS_BY_PLACE:
        query = f"SELECT _row, {sql} AS sender FROM {raw}"
    else:
        # A subquery in it would keep every column in memory.
        read = f"(SELECT COLUMNS(lambda c: c IN {literal(sorted({'_row', *words_in(sql)}))}) FROM judged) judged"
        query = f"""SELECT _row, {sql} AS sender FROM {read}; INSERT INTO senders_of
            SELECT _row, NULL FROM {raw} ANTI JOIN senders_of USING (_row) WHERE _line IS NOT NULL"""
    with blaming(f"The sender of {table.name}"):
        task.connection.execute(f"CREATE TABLE senders_of AS {query}")


def sent_by_query(task: Task, table: Table, rules: Sequence[Rule]) -> str:
    """Returns a query with a row for each delivered one, from which `sent_again` tells what has been sent again.

    `part_of` has a hash for the row's record, its group, and last its report. `replaces` has those that the mode does.
    """
    replaces_by = tuple(task.plan.load_mode.replaces_by(table))
    record, group, report = tuple(table.record_columns), tuple(table.merged_by), REPORT if table.period else ()
    hashed = {kind: f"_hash_{at}" for at, kind in enumerate((record, group, report, replaces_by)) if kind}

    def hashes(*kinds: tuple[str, ...]) -> str:
        return f"[{', '.join(hashed[kind] for kind in dict.fromkeys(kinds) if kind)}]::UBIGINT[]"

    # A line that is struck out says something of its record. A repeated header or file does not.
    telling = [at for at, rule in enumerate(rules) if isinstance(rule, Exclude) and replaces_by != REPORT]
    # An erased row that has kept its place was sent all the same.
    erased = rules.index(ERASED)
    period = "_period_start" if table.period else "NULL::DATE"
    each_hash = "".join(f", {_hash_of(kind)} AS {alias}" for kind, alias in hashed.items())
    return f"""
        SELECT {literal(task.batch)} AS _batch, _row, sender, coalesce(action, 'keep') AS fate,
               if(fate <> 'exclude' OR rule = {erased}, period_start, NULL) AS period_start,
               if(fate <> 'exclude' OR rule IN {literal([*telling, erased])},
                  if(is_typed, {hashes(record, replaces_by)}, NULL), []) AS replaces,
               if(is_typed, {hashes(record, group, report)}, NULL) AS part_of
        FROM senders_of LEFT JOIN removed USING (_row) LEFT JOIN (
            SELECT _row, true AS is_typed, {period} AS period_start {each_hash} FROM judged
        ) USING (_row) ORDER BY _row
    """


def _hash_of(columns: Sequence[str]) -> str:
    """It is stored, so it is not DuckDB's own hash, which may change with a release."""
    texts = [literal(names(columns)), *(f"{name(column)}::VARCHAR" for column in columns)]
    return f"md5_number_lower({' || chr(31) || '.join(texts)})"


def is_a_fault(table: Table) -> str:
    """Returns SQL over a finding of this batch, for those that count against its sender when it is judged."""
    of_parents = [rule.id for rule in table.every_rule if isinstance(rule, ParentRemoved)]
    return f"action <> 'exclude' AND decision_id IS NULL AND rule NOT IN {literal(['', *of_parents])}"


def senders_query(task: Task, table: Table) -> str:
    """Returns a query with a row for each sender that has rows in the batch, or is listed."""
    listed = literal(task.settings.of(table).listed_senders)
    return f"""
        WITH fates AS (
            SELECT row_number AS _row, any_value(action) FILTER (is_reason) AS fate,
                   bool_or(action = 'warn') AS is_warned, bool_or({is_a_fault(table)}) AS is_flagged
            FROM {parquet(task.target("findings"))} GROUP BY row_number
        )
        SELECT {literal(task.batch)} AS batch, sender, count(_row) AS rows_in,
               count(_row) FILTER (fate IS NULL) AS kept,
               count(*) FILTER (fate = 'quarantine') AS quarantined, count(*) FILTER (fate = 'exclude') AS excluded,
               count(*) FILTER (is_warned AND fate IS NULL) AS warned, count(*) FILTER (is_flagged) AS flagged
        FROM (FROM senders_of UNION ALL SELECT NULL, unnest({listed}::VARCHAR[]))
        LEFT JOIN fates USING (_row) GROUP BY sender ORDER BY sender
    """


def sender_facts(task: Task) -> dict[str, tuple[int, int]]:
    query = f"SELECT coalesce(sender, ''), rows_in, flagged FROM {parquet(task.target('senders'))}"
    return {sender: (rows, flagged) for sender, rows, flagged in task.connection.execute(query).fetchall()}


def named_senders(task: Task, table: Table) -> list[str]:
    listed, person = task.settings.of(table).listed_senders, task.plan.source.people.counted_by(table)
    if ANYTHING in safety_of_senders(table).form or person == table.sender:
        return list(listed)
    people = f"DISTINCT {name(person)}" if person else "*"
    query = f"""SELECT min(sender) FROM senders_of JOIN judged USING (_row) WHERE sender IS NOT NULL
                GROUP BY upper(sender) HAVING count({people}) >= {MANY_PEOPLE}"""
    return sorted({*listed, *(sender for (sender,) in task.connection.execute(query).fetchall())})
