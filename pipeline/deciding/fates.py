"""What readers get of the rows that a decision is about, in words. Dagster stores them, so values are masked."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from pipeline.deciding.preview import Preview, findings_in
from pipeline.deciding.recording import Result
from pipeline.engine.database import blaming, connect_in_memory
from pipeline.engine.judging.results.summary import as_corrected
from pipeline.messages import counted, first_of
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import other_row
from pipeline.model.privacy.masking import safety_of
from pipeline.model.rules.implied import AMENDED
from pipeline.sqltext import parquet
from pipeline.store.audit import Finding
from pipeline.store.deciding.decisions import Decision

SENTENCES_SAID = 8


def findings_after(preview: Preview, decided: Sequence[Decision]) -> list[list[Finding]]:
    """Returns the findings that each of the decided rows would have."""
    places: dict[tuple[str, str], list[int]] = defaultdict(list)
    for each in decided:
        places[each.batch, str(each.table)].append(each.row or 0)
    found: dict[tuple[str, str | None, int | None], list[Finding]] = defaultdict(list)
    for (batch, table), rows in places.items():
        for finding in findings_in(preview.timeline.home, preview.edition(batch), table, rows):
            found[batch, table, finding["row_number"]].append(finding)
    return [found[each.batch, each.table, each.row] for each in decided]


def note_fates(
    preview: Preview, result: Result, decided: Sequence[Decision], labels: Sequence[str], *, wanted_kept: bool
) -> None:
    """Adds to the result what becomes of the decided rows, which `labels` name."""
    fates, details, is_one = Counter[str](), Counter[str](), len(decided) == 1
    empty_in = cache(partial(_empty_cells, preview))
    for each, findings in zip(decided, findings_after(preview, decided), strict=True):
        reason = next((finding for finding in findings if finding["is_reason"]), None)
        fates[_fate(reason, with_the_other_row=is_one)] += 1
        result.complete &= not (reason and wanted_kept)
        table = preview.timeline.source.table(str(each.table))
        details.update({_correction(table, finding) for finding in findings if finding["rule"] == AMENDED})
        for column in {f["column_name"] for f in findings if f["value"] and f["action"] == "warn" and not reason}:
            if (each.row, column) in empty_in(each.batch, table.name):
                details[f"{column} cannot be read, so readers get it empty"] += 1
    if is_one:
        said = [f"Row {labels[0]} is {next(iter(fates))}.", *(f"Its {detail}." for detail in sorted(details))]
    else:
        said = [f"{counted(n, 'row')} {'is' if n == 1 else 'are'} {fate}." for fate, n in fates.most_common()]
        said += [f"In {counted(rows, 'row')}, {detail}." for detail, rows in details.most_common()]
    result.notes[:0] = said if is_one else first_of(said, SENTENCES_SAID)
    result.rows = len(decided)


def _fate(reason: Finding | None, *, with_the_other_row: bool) -> str:
    if not reason:
        return "kept"
    has_other = reason["other_row"] and with_the_other_row
    other = f" (row {other_row(reason)} of batch {reason['other_batch']})" if has_other else ""
    fate = "excluded" if reason["action"] == "exclude" else "quarantined"
    return f"{fate} by {reason['rule']}: {reason['message']}{other}"


def _empty_cells(preview: Preview, batch: str, table: str) -> set[tuple[int, str]]:
    """Returns the row and column of each cell that readers get empty, in the kept rows that a decision is about."""
    edition, home = preview.edition(batch), preview.timeline.home
    assert edition
    kept, findings = (parquet(edition.file_of(home, table, role) or Path()) for role in ("kept", "findings"))
    query = f"""
        SELECT _row, column_name FROM (
            UNPIVOT (SELECT _row, COLUMNS(* EXCLUDE (_row)) IS NULL AS '\\0' FROM {kept}
                     SEMI JOIN {findings} ON _row = row_number AND decision_id IS NOT NULL)
            ON COLUMNS(* EXCLUDE (_row)) INTO NAME column_name VALUE is_empty
        ) WHERE is_empty"""
    with blaming("Reading the kept rows"), connect_in_memory() as db:
        return set(db.execute(query).fetchall())


def _correction(table: Table, finding: Finding) -> str:
    name, value = finding["column_name"], "as a person corrected it, and not as delivered"
    # A variant's own columns are not among these, and so are never quoted.
    for column in (column for column in table.columns if column.name == name and not table.identifying_rows(column)):
        if not (safety := safety_of(table, column, delivered=True)).identifying:
            value = as_corrected(safety.shown(finding["new_value"]), safety.shown(finding["value"]))
    return f"{name} is {value}"
