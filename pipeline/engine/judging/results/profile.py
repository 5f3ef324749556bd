"""A few figures about a judged table, with which later batches are compared."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow.parquet as pq

from pipeline.engine.privacy.masker import Masker
from pipeline.engine.task import Task
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.steps import Measure, Profile
from pipeline.sqltext import literal, name, parquet

FEWEST_VALUES = 20
MOST_GROUPS = 300
STEPS_PER_E = 200
"""Values are counted in bins of their logarithm, half a percent wide, so that memory stays small."""


def profile_of(task: Task, table: Table, empty_cells: Mapping[str, int], deletions: int) -> Profile:
    kept = task.target("kept")
    empty = {
        column.name: max(empty_cells.get(column.name, 0) - deletions, 0)
        for column in table.file_columns
        if column.publish
    }
    masker = Masker(task.connection, task.plan.source, table, parquet(kept))
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for column, by in table.measured.items() if pq.read_metadata(kept).num_rows >= FEWEST_VALUES else ():
        alike[tuple(by)].append(column)
    groups: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    for by, columns in alike.items():
        query = f"""SELECT split_part(label, ' of ', 1) AS measure, * FROM {quantiles_of(parquet(kept), columns, by)}
                    QUALIFY row_number() OVER (PARTITION BY measure ORDER BY size DESC, label) <= {MOST_GROUPS}
                    ORDER BY size DESC, label"""
        for row in task.connection.execute(query).fetchall():
            groups[row[0]].append(row[1:])
    measures: dict[str, Measure] = {}
    for column, by in table.measured.items():
        found = groups[column]
        shown = [masker.shown(table.column(c), [row[-1][part] for row in found]) for part, c in enumerate(by)]
        words = _names(task, table, _label(literal(column), by), masker) if found and table.measure_names else {}
        for position, (label, size, quantiles, _) in enumerate(found):
            group = ", ".join(part[position] or "blank" for part in shown)
            masked = f"{words[label]} ({group})" if words.get(label) else f"{column} of {group}" if by else column
            measures[label] = Measure(values=int(size), log_quantiles=quantiles, shown_as=masked)
    return {"empty": empty, "measures": measures, "deletions": deletions}


def quantiles_of(rows: str, measured: str | list[str], by: Sequence[str], within: Sequence[str] = ()) -> str:
    """Returns a query for `size` and the quantiles of the logarithm, by label and by the columns `within`."""
    columns = [measured] if isinstance(measured, str) else measured
    values = ", ".join(f"{name(column)}::DOUBLE" for column in columns)
    groups, outer = ("".join(f"{name(c)}, " for c in each) for each in ((*within, *by), within))
    cells = f"SELECT {groups} unnest(range({len(columns)})) AS _measure, unnest([{values}]) AS _value FROM {rows}"
    at = ", ".join(f"min(bin) FILTER (below >= {share} * total) / {STEPS_PER_E}" for share in (0.1, 0.5, 0.9))
    parts = ", ".join(f"{name(c)}::VARCHAR" for c in by)
    return f"""(
        SELECT {outer} label, any_value(total) AS size, [{at}] AS quantiles, any_value(parts) AS parts FROM (
            SELECT {outer} {_label(f"{literal(columns)}[_measure + 1]", by)} AS label, [{parts}] AS parts, bin,
                   sum(n) OVER (PARTITION BY {outer} label ORDER BY bin) AS below,
                   sum(n) OVER (PARTITION BY {outer} label) AS total
            FROM (
                SELECT {groups} _measure, round(ln(_value) * {STEPS_PER_E}) AS bin, count(*) AS n
                FROM ({cells}) WHERE _value > 0 GROUP BY ALL
            )
        ) WHERE total >= {FEWEST_VALUES} GROUP BY {outer} label
    )"""


def _label(measure: str, by: Sequence[str]) -> str:
    return " || ".join([measure, *(f"' of ' || coalesce({name(c)}::VARCHAR, 'blank')" for c in by)])


def _names(task: Task, table: Table, label: str, masker: Masker) -> dict[str, str]:
    """Returns, by label, what the first rows call it, where that may be shown."""
    column = table.column(str(table.measure_names))
    first = f"SELECT {label} AS label, {name(column.name)} AS words FROM {parquet(task.target('kept'))} LIMIT 100000"
    found = task.connection.execute(f"SELECT label, min(words) FROM ({first}) GROUP BY label").fetchall()
    shown = masker.shown(column, [words or "" for _, words in found])
    return {label: words for (label, words), safe in zip(found, shown, strict=True) if safe == words}
