"""The command that erases a person."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.deciding import Who
from pipeline.cli.display import plain, print_changes, print_table, progress
from pipeline.cli.opening import open_home
from pipeline.cli.options import AsJson, HomePath, Identifying, SourceName, ids_in
from pipeline.errors import UsageError
from pipeline.messages import counted
from pipeline.model.privacy.masking import MASK

if TYPE_CHECKING:
    from pipeline.erasure import Preview, Receipt
    from pipeline.people.person import Record


def erase(
    source: SourceName,
    words: Annotated[
        list[str],
        typer.Argument(metavar="ID...", help="One of their ids, or COLUMN=ID. Then any look-alikes that are theirs."),
    ],
    why: Annotated[str, typer.Option("--why", metavar="TEXT", help="Kept in the receipt.")] = "",
    who: Who = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be erased.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: AsJson = False,
    home: HomePath = None,
    identifying: Identifying = False,
) -> None:
    """Erase one person for good, and keep them out."""
    from pipeline import erasure

    place, ids = open_home(home), ids_in(words)
    if not dry_run and not why.strip():
        raise UsageError("Say why with --why; the receipt keeps it.")
    if dry_run or not yes:
        found = erasure.look_for(place, source, *ids)
        if as_json and dry_run:
            print(json.dumps(vars(found.receipt)))
            return
        if not as_json:
            # A terminal is read by the person who asked. Anything else may be a log.
            _print_preview(found, identifying=identifying or sys.stdout.isatty())
        if dry_run:
            print("\nA dry run: nobody is erased.")
            return
        if not sys.stdin.isatty():
            raise UsageError("Nobody is erased. It cannot be reversed, so add --yes, or run it in a terminal.")
        if not typer.confirm("\nErase this person? It cannot be reversed", err=True):
            print("Nobody is erased.", file=sys.stderr)
            raise typer.Exit(1)
    with progress("erase") as say:
        receipt = erasure.erase(place, source, ids, who, why, say)
    if as_json:
        print(json.dumps(vars(receipt)))
        return
    print(plain(f"Erased by {receipt.who} on {receipt.when[:10]}, as decision {receipt.erasure}: {receipt.why}") + "\n")
    _print_rows(receipt)
    if receipt.look_alikes:
        print(plain(f"Not erased, since they only look like this person: {'; '.join(receipt.look_alikes)}."))
    print_changes(receipt.changes)
    print("\nOut of reach, and yours to clear:")
    for sentence in receipt.out_of_reach:
        print(f"  {plain(sentence)}")
    print(f"\nReceipt: {place.root / 'erasures' / receipt.erasure}.json")


def _print_preview(found: "Preview", *, identifying: bool) -> None:
    def print_records(records: list["Record"]) -> None:
        details = ((each.id, each.name, each.born) for each in records)
        rows = ([id, *(text if identifying or not text else MASK for text in rest)] for id, *rest in details)
        print_table(["id", "name", "born"], rows)

    print("Found one person:")
    print_records(found.records)
    if found.look_alikes:
        print("\nThese only look like them, and stay. To erase one too, add its id to the command:")
        print_records(found.look_alikes)
    print()
    _print_rows(found.receipt)


def _print_rows(receipt: "Receipt") -> None:
    print_table(["source", "batch", "table", "rows"], (each.values() for each in receipt.rows))
    if receipt.cells:
        print(f"Besides, {counted(receipt.cells, 'cell')} of other people's rows with their id.")
    for note in receipt.notes:
        print(plain(note))
