"""Accounts for every row of an origin that a fetch has compared with what it brought before."""

from collections.abc import Iterator, Sequence

from pipeline.engine.database import one_row
from pipeline.engine.plan import Role
from pipeline.engine.task import Task
from pipeline.messages import counted, some
from pipeline.model.declaration.tables import Table
from pipeline.model.rules.implied import ERASED
from pipeline.model.rules.merging import GONE
from pipeline.sqltext import literal, name, names, parquet, with_column
from pipeline.store.exchanges.fetches import Counts, compared_batches, counts_of, was_fetched
from pipeline.store.tables.sql import union_of

_ALWAYS_SAID = ("published", "quarantined", "excluded")


def naming_cells(table: Table) -> list[str]:
    """Returns the raw columns by which a record is known again."""
    return list(dict.fromkeys(c.raw_name for c in table.cells_behind([*table.merged_by, *table.record_columns])))


def last_sent(raw: str, cells: Sequence[str], batches: Sequence[str], marker: str = GONE) -> str:
    """Returns each record's raw rows in the last batch that has it, unless the `marker` says that it is gone."""
    turns = f"(SELECT unnest({literal(list(batches))}) AS _batch, unnest(range({len(batches)})) AS _turn)"
    return f"""(
        FROM (SELECT {names(cells)}, {name(marker)}, _batch, _row FROM {raw}) JOIN {turns} USING (_batch)
        QUALIFY _turn = max(_turn) OVER (PARTITION BY {names(cells)}) AND {name(marker)} IS NULL
    )"""


def account_for_the_origin(task: Task, table: Table, counts: Counts) -> Iterator[str]:
    """Yields the notes that account for the origin's rows, once the table's files have been written."""
    fates, expected = _fates(task, table), counts["rows"] + counts["archived"]
    archived = f", and {counts['archived']:,} that it no longer has are kept" if counts["archived"] else ""
    listed = ", ".join(f"{rows:,} {fate}" for fate, rows in (dict.fromkeys(_ALWAYS_SAID, 0) | fates).items())
    yield f"The origin has {counted(counts['rows'], 'row')} of {table.name}{archived}. Here: {listed}."
    here, (erased,) = sum(fates.values()), one_row(task.connection, f"SELECT count(*) FROM {_erased(task)}")
    # An erased row is blank, so nothing tells which record it was, or whether the origin still has that.
    if here < expected <= here + erased:
        yield f"That makes {here:,} of {table.name}; the other {expected - here:,} may be those of erased people."
    elif here != expected:
        yield f"That makes {here:,} of {table.name} and not {expected:,}, so the copy differs from its origin."
    if lacking := _unpublished(task, table):
        yield (
            f"Changes to {table.name} in {some(lacking)} were not published when this batch was judged; "
            "accept them, or fetch with --everything."
        )


def _with_own(task: Task, earlier: str | None, *roles: Role) -> str:
    return union_of([*filter(None, [earlier]), *(parquet(task.target(role)) for role in roles)])


def _of_every_batch(task: Task, role: Role) -> str:
    return _with_own(task, task.before.rows(task.step.output(role).name), role)


def _erased(task: Task) -> str:
    return f"(FROM {_of_every_batch(task, 'excluded')} WHERE _rule = {literal(ERASED.id)})"


def _fates(task: Task, table: Table) -> dict[str, int]:
    def is_among(role: Role) -> str:
        return f"(sent._batch, sent._row) IN (SELECT _batch, _row FROM {_of_every_batch(task, role)})"

    home, source, raw_name = task.before.home, task.plan.source.name, task.plan.raw_name(table)
    raw = union_of([*filter(None, [task.before.rows(raw_name)]), parquet(task.inputs[raw_name])])
    fetched = [edition.batch for edition in task.before.editions if was_fetched(home, source, edition.batch)]
    cells = naming_cells(table)
    for cell in cells:  # The origin may lack an optional one.
        raw = with_column(raw, cell)
    raw = f"(FROM {raw} ANTI JOIN {_erased(task)} USING (_batch, _row))"
    versions = _with_own(task, task.before.live(task.plan.kept_name(table)), "kept", "admitted")
    query = f"""
        SELECT CASE WHEN live._deleted THEN 'marked as deleted' WHEN live._row IS NOT NULL THEN 'published'
                    WHEN {is_among("excluded")} THEN 'excluded' WHEN {is_among("quarantine")} THEN 'quarantined'
                    ELSE 'in the history alone' END, count(*)
        FROM {last_sent(raw, cells, [*fetched, task.batch])} AS sent LEFT JOIN (
            SELECT _batch, _row, _deleted
            FROM {versions} ANTI JOIN {parquet(task.target("superseded"))} USING (_batch, _row)
        ) AS live ON live._batch = sent._batch AND live._row = sent._row GROUP BY ALL ORDER BY ALL"""
    return dict(task.connection.execute(query).fetchall())


def _unpublished(task: Task, table: Table) -> list[str]:
    """Returns the earlier fetches of the table that readers lack, back to the last that brought all of it."""
    home, source = task.before.home, task.plan.source.name
    published, lacking = {task.batch, *(edition.batch for edition in task.before.editions)}, list[str]()
    fetches = [batch for batch in sorted(compared_batches(home, source), reverse=True) if batch <= task.batch]
    for batch in () if published.issuperset(fetches) else fetches:
        counts = counts_of(home, source, batch).get(table.name)
        if counts and batch not in published:
            lacking.append(f"batch {batch}")
        elif counts and counts["is_whole"]:
            break
    return lacking
