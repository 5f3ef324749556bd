"""The command that erases a person."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.deciding import Who
from pipeline.cli.display import plain, print_changes, print_table, progress
from pipeline.cli.opening import open_home
from pipeline.cli.options import AsJson, HomePath, SourceName
from pipeline.errors import UsageError
from pipeline.messages import counted

if TYPE_CHECKING:
    from pipeline.erasure import Receipt


def erase(
    source: SourceName,
    id: Annotated[str, typer.Argument(metavar="ID", help="Any id that `why` takes, or COLUMN=ID.")],
    why: Annotated[str, typer.Option("--why", metavar="TEXT", help="Kept in the receipt.")] = "",
    who: Who = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be erased.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Erase one person for good, and keep them out."""
    from pipeline import erasure

    place = open_home(home)
    if not dry_run and not why.strip():
        raise UsageError("Say why with --why; the receipt keeps it.")
    if dry_run or not yes:
        found, names = erasure.look_for(place, source, id)
        if as_json and dry_run:
            print(json.dumps(vars(found)))
            return
        if not as_json:
            # A terminal is read by the person who asked. Anything else may be a log.
            print(plain(f"Found {' or '.join(names) if names and sys.stdout.isatty() else 'one person'}.") + "\n")
            _print_rows(found)
        if dry_run:
            print("\nA dry run: nobody is erased.")
            return
        if not sys.stdin.isatty():
            raise UsageError("Nobody is erased. It cannot be reversed, so add --yes, or run it in a terminal.")
        if not typer.confirm("\nErase this person? It cannot be reversed", err=True):
            print("Nobody is erased.", file=sys.stderr)
            raise typer.Exit(1)
    with progress("erase") as say:
        receipt = erasure.erase(place, source, id, who, why, say)
    if as_json:
        print(json.dumps(vars(receipt)))
        return
    print(plain(f"Erased by {receipt.who} on {receipt.when[:10]}, as decision {receipt.erasure}: {receipt.why}") + "\n")
    _print_rows(receipt)
    print_changes(receipt.changes)
    print("\nOut of reach, and yours to clear:")
    for sentence in receipt.out_of_reach:
        print(f"  {plain(sentence)}")
    print(f"\nReceipt: {place.root / 'erasures' / receipt.erasure}.json")


def _print_rows(receipt: "Receipt") -> None:
    print_table(["source", "batch", "table", "rows"], (each.values() for each in receipt.rows))
    if receipt.cells:
        print(f"Besides, {counted(receipt.cells, 'cell')} of other people's rows with their id.")
    for note in receipt.notes:
        print(plain(note))
