"""Rules that compare rows with each other, and with the batches before."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.engine.task import Task
from pipeline.model.columns.periods import REPORT
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.declared import SamePerson, Unique
from pipeline.sqltext import literal, name, names, parquet, raw_name

# Beyond this, each record is paired with the first alone: a placeholder name must not open n² reviews.
LARGEST_GROUP_PAIRED_IN_FULL = 10
NO_COPY = "action = 'exclude' OR _row IN (SELECT _row FROM ruled WHERE does = 'withhold')"


def record_key(table: Table, *, delivered: bool = False) -> str:
    parts = (f"coalesce({name(c)}::VARCHAR, {raw_name(c)})" if delivered else name(c) for c in table.record_columns)
    return f"nullif(concat_ws('|', {', '.join(parts)}), '')" if table.record_columns else "NULL::VARCHAR"


def earlier_rows(task: Task, table: Table) -> str:
    return kept_rows(table, task.before.current(task.plan.kept_name(table)))


def kept_rows(table: Table, scan: str | None) -> str:
    """The kept rows of other batches, with any column that has been declared since."""
    columns = [*(column.name for column in table.columns if column.publish), *(REPORT if table.period else ())]
    none = f"SELECT {names(columns)}, _batch, _row FROM judged WHERE false"
    return f"({none} UNION ALL BY NAME FROM {scan})" if scan else f"({none})"


class _Keys:
    """Builds SQL for the values that a `Unique` rule compares."""

    def __init__(self, table: Table, rule: Unique, contenders: str = "") -> None:
        values = [f"lower({name(c)}::VARCHAR)" if rule.ignore_case else name(c) for c in rule.columns]
        self.each = [f"_key_{n}" for n in range(len(values))]
        self.listed = ", ".join(self.each)
        self.selected = ", ".join(f"{value} AS {key}" for key, value in zip(self.each, values, strict=True))
        self.topic = f"concat_ws(chr(31), {literal(','.join(rule.columns))}, {self.listed})"
        texts = (name(c) if table.column(c).sql else raw_name(c) for c in rule.columns)
        self.as_delivered = f"concat_ws('|', {', '.join(texts)})"
        self.candidates = f"SELECT *, {self.selected} FROM {contenders or contenders_for(rule)}"


def contenders_for(rule: Unique) -> str:
    gone = "removed" if rule.among == "kept" else f"(FROM removed WHERE {NO_COPY})"
    return f"(FROM judged ANTI JOIN {gone} USING (_row))"


@dataclass(frozen=True)
class Contest:
    """Says which rows compete for a unique value."""

    contenders: str
    holders: str
    """These published rows hold their values already, and win."""
    latecomers: Mapping[int, int]
    """These rows come after all the others, each in its turn."""
    handicap: str | None = None
    """This condition puts a row behind the rest."""


def unique_findings(task: Task, table: Table, rule: Unique, position: int, contest: Contest) -> str:
    keys, latecomers = _Keys(table, rule, contest.contenders), contest.latecomers
    filled = " AND ".join(f"{key} IS NOT NULL" for key in keys.each)
    order = f"{contest.handicap}, " if contest.handicap else ""
    order += f"coalesce({literal(latecomers)}[_row], 0), " if latecomers else ""
    order += f"{task.fill(rule.prefer)}, " if rule.prefer else ""
    order += "_row DESC" if rule.keep == "last" else "_row"
    spared = "_row = _best"
    if rule.keep == "none":
        spared = f"_row = _best AND _second IN {literal(list(latecomers))}" if latecomers else "false"
    before = f"(SELECT {keys.selected}, _batch, _row FROM {contest.holders})"
    if task.around.releases:
        waiting = f"(FROM released WHERE {literal(task.batch)} IN behind)"
        before = f"(FROM {before} ANTI JOIN {waiting} USING (_batch, _row))"
    if task.connection.execute(f"FROM {before} WHERE _key_0 IS NOT NULL LIMIT 1").fetchall():
        before += f" SEMI JOIN candidates USING ({keys.listed})"
    else:
        before += " WHERE false"
    return f"""
        WITH candidates AS ({keys.candidates}), stored AS (
            SELECT {keys.listed}, min(_batch) AS _other_batch, arg_min(_row, (_batch, _row)) AS _other_row
            FROM {before} GROUP BY ALL
        ), contested AS (
            FROM (
                SELECT {keys.listed} FROM candidates GROUP BY ALL HAVING count(*) > 1
                UNION SELECT {keys.listed} FROM stored
            ) WHERE {filled}
        ), ranked AS (
            SELECT _row, _batch, {keys.listed}, {keys.as_delivered} AS _value,
                   first_value(_row) OVER copies AS _best, nth_value(_row, 2) OVER copies AS _second
            FROM candidates SEMI JOIN contested USING ({keys.listed})
            WINDOW copies AS (
                PARTITION BY {keys.listed} ORDER BY {order} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
            )
        )
        SELECT _row, {position} AS rule, _value AS value, coalesce(_other_batch, _batch) AS other_batch,
               {keys.topic} AS topic, coalesce(_other_row, if(_row = _best, _second, _best)) AS other_row
        FROM ranked LEFT JOIN stored USING ({keys.listed})
        WHERE _other_row IS NOT NULL OR NOT ({spared})
    """


def overtaken_findings(task: Task, table: Table, rule: Unique, position: int) -> str:
    """A released row is a copy of any row that had its value before the release, even in a later batch."""
    keys, kept = _Keys(table, rule), task.plan.kept_name(table)
    later_files = task.files_of(kept, task.around.later)
    earlier, later = earlier_rows(task, table), kept_rows(table, parquet(*later_files) if later_files else None)
    others = " UNION ALL ".join(
        f"SELECT {keys.selected}, _batch, _row, {is_later} AS _later FROM {rows}"
        for rows, is_later in ((earlier, "false"), (later, "true"))
    )
    same = " AND ".join(f"own.{key}::VARCHAR = other.{key}::VARCHAR" for key in keys.each)
    return f"""
        WITH own AS (
            SELECT _row, {keys.listed}, {keys.as_delivered} AS _value, {keys.topic} AS _topic, _turn, _behind
            FROM ({keys.candidates})
            JOIN (SELECT _batch, _row, turn AS _turn, behind AS _behind FROM released) USING (_batch, _row)
            WHERE _row NOT IN (SELECT _row FROM found WHERE rule = {position})
        ), other AS (FROM ({others}) LEFT JOIN released USING (_batch, _row))
        SELECT DISTINCT ON (own._row) own._row, {position} AS rule, _value AS value, _topic AS topic,
               other._batch AS other_batch, other._row AS other_row
        FROM own JOIN other ON {same}
        WHERE _turn > coalesce(turn, 0) AND (NOT _later OR other._batch IN _behind)
        ORDER BY own._row, other._batch, other._row
    """


def copies_to_review(table: Table, rule: Unique, position: int) -> str:
    """Returns a query in the shape of the table `pairs`. The copies of one value have one topic, and so one task."""
    return f"""
        SELECT _row, rule, {record_key(table, delivered=True)} AS record_key, other_batch, other_row, topic,
               {literal(", ".join(rule.columns))} AS agrees
        FROM (SELECT _row, rule, other_batch, other_row, topic FROM found WHERE rule = {position})
        JOIN judged USING (_row)
    """


def same_person_pairs(table: Table, rule: SamePerson, position: int) -> str:
    """Returns a query in the shape of the table `pairs`. The later record of each pair comes first."""
    fields = [*rule.on, *rule.compare]
    folded = ", ".join(f"{_folded(column)} AS _field_{n}" for n, column in enumerate(fields))
    keys = ", ".join(f"_field_{n}" for n in range(len(rule.on)))
    filled = " AND ".join(f"_field_{n} IS NOT NULL" for n in range(len(rule.on)))

    def listed(comparison: str) -> str:
        labels = (
            f"CASE WHEN a._field_{n} {comparison} b._field_{n} THEN {literal(c)} END" for n, c in enumerate(fields)
        )
        return f"list_filter([{', '.join(labels)}], lambda field: field IS NOT NULL)"

    person = f"_batch, _row, {record_key(table)} AS _key, {folded}"
    return f"""
        WITH people AS (
            SELECT true AS _new, {person} FROM entering UNION ALL SELECT false, {person} FROM surviving
        ), alike AS MATERIALIZED (
            SELECT *, row_number() OVER (PARTITION BY {keys} ORDER BY _new, _batch, _row) AS _place,
                   count(*) OVER (PARTITION BY {keys}) AS _size
            FROM people WHERE {filled} QUALIFY _size > 1
        ), compared AS (
            SELECT a._row, a._key, b._key AS other_key, b._batch AS other_batch, b._row AS other_row,
                   {listed("=")} AS agrees, {listed("<>")} AS differs
            FROM (FROM alike WHERE _new) a
            JOIN (FROM alike WHERE _place = 1 OR _size <= {LARGEST_GROUP_PAIRED_IN_FULL}) b USING ({keys})
            WHERE b._place < a._place
        )
        SELECT _row, {position} AS rule, _key AS record_key, other_key, other_batch, other_row,
               array_to_string(agrees, ', ') AS agrees, array_to_string(differs, ', ') AS differs,
               round(len(agrees) / {len(fields)}, 2) AS confidence
        FROM compared
    """


def _folded(column: str) -> str:
    return f"nullif(regexp_replace(lower(nfc_normalize({name(column)}::VARCHAR)), '[\\s\\pZ]', '', 'g'), '')"
