"""Masks the result of a source's own query, such as a headline's labels or the names of its senders."""

from collections.abc import Mapping

from pipeline.batches.history.differences import types_of
from pipeline.batches.view import BatchView
from pipeline.engine.database import Row
from pipeline.engine.privacy.traits import Trait
from pipeline.model.privacy.masking import ANYTHING, MASK
from pipeline.sqltext import fill, literal


def masked(view: BatchView, files: Mapping[str, str], sql: str, rows: list[Row]) -> list[Row]:
    """A label is a delivered value like any other, unless the query spells it out."""
    types = types_of(view.db, f"({fill(sql, view.parameters, raw=False)})")
    for column, trait in zip(rows[0], view.traits.of_query(sql, list(types.values())), strict=True):
        values = sorted({str(row[column]) for row in rows if row[column] is not None})
        known, personal = _common_and_personal(view, files, trait, values)
        known |= {value for value in values if literal(value) in sql}
        for row in rows:
            if trait.identifying or str(row[column]) in personal:
                row[column] = MASK
            elif isinstance(row[column], str):
                row[column] = trait.safety.shown(row[column], common=row[column] in known)
    return rows


def _common_and_personal(
    view: BatchView, files: Mapping[str, str], trait: Trait, values: list[str]
) -> tuple[set[str], set[str]]:
    """Returns the values that many people share, and those that also stand in a row where they are identifying."""
    if not (origin := trait.origin) or origin.table not in files or not values:
        return set(), set()
    rows, present = files[origin.table], types_of(view.db, files[origin.table])

    def among(query: str | None) -> set[str]:
        found = view.rows(f"FROM ({query}) AS found(text) WHERE text IN {literal(values)}") if query else []
        return {row["text"] for row in found}

    return among(origin.common(rows, present) if trait.form != ANYTHING else None), among(origin.hidden(rows, present))
