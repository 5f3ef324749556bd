"""Whom rows are about, for the people who may see that."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from pipeline.batches.publishing.changes import Change
from pipeline.batches.view import BatchView, viewing
from pipeline.errors import HealthpipeError
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import RowName
from pipeline.model.rules.declared import LookAlike, SamePerson
from pipeline.sources import find_source
from pipeline.sqltext import literal
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, require_batch
from pipeline.store.lake.published import read_shown

LONGEST_NAME = 100


def as_published(home: Home, source: str, name: str) -> Batch:
    """Returns the batch with the rows that readers have, whatever has been delivered since."""
    batch = require_batch(home, source, name)
    return next((edition.as_batch(batch) for edition in read_shown(home, source) if edition.batch == name), batch)


def people_at(view: BatchView, table: Table, rows: Collection[int]) -> dict[int, tuple[str, str]]:
    """Returns, for each row, its person's name or else its key, and where it is."""
    found = {}
    for raw in view.rows(f"FROM {view.scan('raw', table)} WHERE _row IN {literal(sorted(rows))} ORDER BY _row"):
        cells, place = view.as_shown(table, raw), f"row {view.parts(table).label(raw['_row'])} of {view.batch.name}"
        who = " ".join(filter(None, (cells.get(column.raw_name) for column in table.cells_behind(_naming(table)))))
        found[raw["_row"]] = (who[:LONGEST_NAME], place)
    return found


def people_in_change(home: Home, change: Change, most: int) -> list[tuple[str, str]]:
    """The first of the rows that enter, leave or change. A derived table's are nobody's."""
    with suppress(HealthpipeError):  # The batch's tables may be gone, or its declaration broken.
        read = require_batch if change["change"] == "entered" else as_published
        with viewing(home, find_source(home, change["source"]), read(home, change["source"], change["batch"])) as view:
            table, part = view.source.table(change["table"]), (change.get("file", ""), change.get("sheet") or "")
            rows = [view.parts(table).find(RowName(row, *part), table.name) for row in change["rows"][:most]]
            if change["whole"]:
                first = view.rows(f"SELECT _row FROM {view.scan('kept', table)} ORDER BY _row LIMIT {most}")
                rows = [each["_row"] for each in first]
            return list(people_at(view, table, rows).values())
    return []


def _naming(table: Table) -> Sequence[str]:
    names = [[rule.first_name, rule.last_name] for rule in table.rules if isinstance(rule, LookAlike)]
    names += [list(rule.on) for rule in table.rules if isinstance(rule, SamePerson)]
    return next(iter(names), table.record_columns or [column.name for column in table.file_columns[:3]])
