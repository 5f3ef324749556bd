"""Commands with which people decide."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.display import plain, print_changes, print_ledger, print_table, progress
from pipeline.cli.opening import open_home
from pipeline.cli.options import AsJson, HomePath, SourceName
from pipeline.errors import UsageError
from pipeline.messages import joined
from pipeline.model.facts.places import ROWS_PER_PART, RowName, part_name
from pipeline.shell import command
from pipeline.store.disk.home import Home

if TYPE_CHECKING:
    from pipeline.deciding.choosing_rows import Matching
    from pipeline.deciding.recording import Result, Signature
    from pipeline.store.deciding.decisions import DecisionRow

BatchName = Annotated[str, typer.Argument(metavar="BATCH")]
TableName = Annotated[str, typer.Argument(metavar="TABLE")]
Row = Annotated[
    int | None,
    typer.Argument(min=1, max=ROWS_PER_PART - 1, help="The row number that findings give. Or use --rule or --where."),
]
Where = Annotated[str, typer.Option(metavar="SQL", help="Every row for whose delivered cells this is true.")]
InFile = Annotated[str, typer.Option("--file", metavar="NAME", help="The row's file, if the table has several.")]
InSheet = Annotated[str, typer.Option("--sheet", metavar="NAME", help="The row's sheet, if the table has several.")]
InColumn = Annotated[str, typer.Option("--column", metavar="LETTER", help="Its column, if columns become rows.")]
Who = Annotated[str, typer.Option("--who", "--by", metavar="NAME", help="Default: your login name.")]
Why = Annotated[str, typer.Option("--why", "--reason", metavar="TEXT", help="Kept with the decision.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say which rows would enter, leave or change.")]
TASKS_LISTED = 200


@contextmanager
def _signed(label: str, who: str, why: str, dry_run: bool) -> Iterator["Signature"]:
    from pipeline.deciding.recording import Signature

    with progress(label) as say:
        yield Signature(who, why, say, dry_run)


def _report(result: "Result", as_json: bool) -> None:
    if as_json:
        print(json.dumps(vars(result)))
    else:
        recorded = f"Recorded as decision {', '.join(result.decisions)}." if result.decisions else ""
        print(
            "A dry run: nothing is recorded. Afterwards:" if result.dry_run else recorded or "That was already decided."
        )
        print(f"{result.source} batch {result.batch} is {result.status}.")
        if others := [batch for batch in result.changed if batch != result.batch]:
            print(f"Judged again: {', '.join(others)}.")
        for note in result.notes:
            print(plain(note))
        print_changes(result.changes, expected=result.dry_run)
        if not result.changes:
            print("No row changes for readers.")
        if result.status != "undone":
            print_ledger(result.tables)
    raise typer.Exit(0 if result.complete else 1)


def _rows_meant(
    row: int | None, file: str, sheet: str, column: str, where: str, rule: str | None
) -> "RowName | Matching":
    from pipeline.deciding.choosing_rows import Matching

    if row is not None and not where:
        return RowName(row, file, sheet, column)
    if row is not None or not (where or rule):
        raise UsageError("Give either a row number, or --rule and --where to choose several rows.")
    if file or sheet or column:
        raise UsageError("--file, --sheet and --column go with a row number. In --where, use _file and _sheet.")
    return Matching(where)


def accept(
    source: SourceName,
    batch: BatchName,
    who: Who = "",
    why: Why = "",
    dry_run: DryRun = False,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Publish a held batch without its quarantined rows, or close an upload's tasks."""
    from pipeline.deciding.batches import accept_batch

    with _signed("accept", who, why, dry_run) as signature:
        result = accept_batch(open_home(home), source, batch, signature)
    _report(result, as_json)


def undo(
    source: SourceName,
    batch: BatchName,
    who: Who = "",
    why: Why = "",
    dry_run: DryRun = False,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Take a batch out of what readers see, as if it had never come."""
    from pipeline.deciding.batches import undo_batch

    with _signed("undo", who, why, dry_run) as signature:
        result = undo_batch(open_home(home), source, batch, signature)
    _report(result, as_json)


def release(
    source: SourceName,
    batch: BatchName,
    table: TableName,
    row: Row = None,
    where: Where = "",
    file: InFile = "",
    sheet: InSheet = "",
    column: InColumn = "",
    rule: Annotated[str | None, typer.Option(metavar="ID", help="Every row with a finding of this rule.")] = None,
    values: Annotated[list[str] | None, typer.Option("--value", metavar="COLUMN=TEXT", help="May be repeated.")] = None,
    who: Who = "",
    why: Why = "",
    dry_run: DryRun = False,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Let quarantined rows in, as they are or with corrected values."""
    from pipeline.deciding.rows import release_row

    if any("=" not in pair for pair in values or ()):
        raise UsageError("--value takes COLUMN=TEXT.")
    new = {name.strip(): text for name, _, text in (pair.partition("=") for pair in values or ())}
    rows = _rows_meant(row, file, sheet, column, where, rule)
    with _signed("release", who, why, dry_run) as signature:
        result = release_row(open_home(home), source, batch, table, rows, new, signature, rule)
    _report(result, as_json)


def reject(
    source: SourceName,
    batch: BatchName,
    table: TableName,
    row: Row = None,
    where: Where = "",
    file: InFile = "",
    sheet: InSheet = "",
    column: InColumn = "",
    rule: Annotated[str | None, typer.Option(metavar="ID", help="Default: every rule that corrected a row.")] = None,
    who: Who = "",
    why: Why = "",
    dry_run: DryRun = False,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Reject a rule's corrections, so that rows are judged as they were delivered."""
    from pipeline.deciding.rows import reject_correction

    rows = _rows_meant(row, file, sheet, column, where, rule)
    with _signed("reject", who, why, dry_run) as signature:
        result = reject_correction(open_home(home), source, batch, table, rows, rule, signature)
    _report(result, as_json)


def reverse(
    decision: Annotated[str, typer.Argument(help="A decision's id.")],
    who: Who = "",
    why: Why = "",
    dry_run: DryRun = False,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Take a decision back. Both stay in the history."""
    from pipeline.deciding.batches import reverse_decision

    with _signed("reverse", who, why, dry_run) as signature:
        result = reverse_decision(open_home(home), decision, signature)
    _report(result, as_json)


def decisions(as_json: AsJson = False, home: HomePath = None) -> None:
    """List what people have decided."""
    from pipeline.store.deciding.decisions import by_decision, decision_rows

    rows = decision_rows(open_home(home))
    if as_json:
        print(json.dumps(rows))
        return

    def about(row: "DecisionRow", others: int) -> str:
        if others:
            return f"{others + 1:,} rows"
        place = f" of {part_name(row['file'], row['sheet'])}" if row["file"] else ""
        on_row = f"{row['table_name']} row {row['row_number']}{place}" if row["row_number"] else ""
        return row["review_id"] or row["reverses"] or on_row

    print_table(
        ["decision", "when (UTC)", "who", "kind", "source", "batch", "about", "reversed by", "why"],
        (
            [
                r["decision_id"],
                r["decided_at"][:16],
                r["who"],
                r["kind"],
                r["source"],
                r["batch"],
                about(r, len(others)),
                r["reversed_by"],
                r["why"],
            ]
            for r, *others in by_decision(rows)
        ),
    )


def review(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[SOURCE | ID...]", help="Default: list them all.")] = None,
    same: Annotated[bool, typer.Option("--same", help="They are one person.")] = False,
    different: Annotated[bool, typer.Option("--different", help="They are different people.")] = False,
    keep: Annotated[str | None, typer.Option(metavar="[BATCH:]ROW|none", help="The copy to keep.")] = None,
    done: Annotated[bool, typer.Option("--done", help="The flagged row has been looked at.")] = False,
    settled: Annotated[bool, typer.Option("--all", help="List settled ones too.")] = False,
    who: Who = "",
    why: Why = "",
    dry_run: DryRun = False,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """List review tasks, show one, or settle some. Records are never merged."""
    place = open_home(home)
    verdicts = [v for v, given in {"same": same, "different": different, "keep": keep, "done": done}.items() if given]
    if len(verdicts) > 1 or (verdicts and not ids):
        raise UsageError("To settle, give review ids and one of --same, --different, --keep and --done.")
    if ids and verdicts:
        from pipeline.deciding.reviews import settle_reviews

        with _signed("review", who, why, dry_run) as signature:
            result = settle_reviews(place, ids, verdicts[0], keep, signature)
        _report(result, as_json)
    elif ids and ids[0] not in place.stored_sources():
        for review_id in ids:
            _show_task(place, review_id, as_json)
    else:
        _list_tasks(place, ids[0] if ids else None, settled, as_json)


def _list_tasks(home: Home, source: str | None, settled: bool, as_json: bool) -> None:
    from pipeline.deciding.tasks import list_tasks, with_row_numbers

    tasks = list_tasks(home, source, settled=settled, limit=0 if as_json else TASKS_LISTED + 1)
    if as_json:
        print(json.dumps(list(map(with_row_numbers, tasks))))
    elif not tasks:
        print("Nothing is waiting for review.")
    else:

        def rows(names: list[str]) -> str:
            return " ".join([*names[:3], "..."] if names[3:] else names)

        columns = ["review_id", "source", "rule", "rows", "confidence", "status", "agrees", "differs"]
        lines = ({**task, "rows": rows(task["names"])} for task in tasks[:TASKS_LISTED])
        print_table(columns, ([line[column] for column in columns] for line in lines))
        cut = f"These are the first {TASKS_LISTED}; --json lists all. " if len(tasks) > TASKS_LISTED else ""
        print(f"\n{cut}`healthpipe review ID` shows the records.", file=sys.stderr)


def _show_task(home: Home, review_id: str, as_json: bool) -> None:
    from pipeline.deciding.reviews import ANSWERS, records_of
    from pipeline.deciding.tasks import find_task, with_row_numbers

    task = find_task(home, review_id)
    records = records_of(home, task)
    if as_json:
        print(json.dumps({**with_row_numbers(task), "records": records}))
        return
    print(f"{task['source']} review {review_id}, by {task['rule']}, {len(task['members'])} rows: {task['status']}\n")
    lines = [[column, *(record["values"].get(column) for record in records)] for column in records[0]["values"]]
    print_table(
        ["", *(f"{r['name']} ({'kept' if r['kept'] else 'not kept'})" for r in records), ""],
        ([*line, "differs" if len(set(line[1:])) > 1 else ""] for line in lines if any(line[1:])),
    )
    for record in (record for record in records if record["faults"]):
        print(plain(f"{record['name']} must be corrected with `release --value` first: {joined(record['faults'])}"))
    if task["status"] == "pending":
        answers = (
            ["--keep BATCH:ROW|none"] if task["kind"] == "copies" else [f"--{a}" for a in ANSWERS[task["kind"]][:2]]
        )
        print(
            f"\nSettle it with: {command('review', review_id, '--home', home.root, here=True)} {' or '.join(answers)}"
        )
