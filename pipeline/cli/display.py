"""Tables, progress and ledgers in the terminal. Values are printed as text, never as markup."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pipeline.model.facts import COUNTS, MERGED, LedgerLine, listed_parts
from pipeline.model.places import part_name
from pipeline.model.progress import RowCount, Say
from pipeline.model.rewording import Value
from pipeline.store.home import Home

if TYPE_CHECKING:
    from pipeline.assessment.outcome import RunOutcome
    from pipeline.batches.publishing.changes import Change

SECONDS_BETWEEN_COUNTS = 2
PARTS_LISTED = 12
ALWAYS_SHOWN = ("rows", "inserted", "duplicates", "invalid")
MOST_EMPTY_TABLES = 3


def plain(value: object) -> str:
    """Control characters in a delivery must not reach the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], "" if value is None else str(value))


def unless_in_a_terminal(value: Value, home: Home, source: str, batch: str) -> Value:
    """Anything else may be a log, so there a file whose name could be a person's goes by its number."""
    from pipeline.store.batches import find_batch
    from pipeline.store.hidden_names import hiding, masked

    return value if sys.stdout.isatty() else masked(value, hiding(home, source, find_batch(home, source, batch)))


def print_table(headers: Sequence[str], rows: Iterable[Iterable[object]], *, group_digits: bool = True) -> None:
    """Columns are never wrapped or cut, so that ids can be copied and the output can be piped."""
    values: list[list[object]] = [list(row) for row in rows]
    labels: list[object] = list(headers)
    numeric = [any(type(row[at]) in (int, float) for row in values) for at in range(len(headers))]
    cells = [[f"{v:,}" if type(v) is int and group_digits else plain(v) for v in row] for row in [labels, *values]]
    widths = [max(len(row[at]) for row in cells) for at in range(len(headers))]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        padded = (c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True))
        print("  ".join(padded).rstrip())


@contextmanager
def progress(label: str, *, logged: bool = True) -> Iterator[Say]:
    """A spinner on a terminal. In a log, a line per step, and a row count every few seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(label)) as spinner:
            yield lambda message: spinner.update(Text(f"{label}: {message}"))
        return
    last = time.monotonic()

    def say(message: str) -> None:
        nonlocal last
        if logged and (not isinstance(message, RowCount) or time.monotonic() - last > SECONDS_BETWEEN_COUNTS):
            last = time.monotonic()
            sys.stderr.write(f"{label}: {message}\n")

    yield say


def print_corrections(outcome: "RunOutcome") -> None:
    for workbook in outcome["workbooks"]:
        print(f"\n{plain(workbook['file'])}, for {outcome['source']} batch {workbook['batch']}: {workbook['summary']}")
        for sentence in (*workbook["still_out"], *workbook["not_taken"]):
            print(f"  {plain(sentence)}")
    if outcome["status"] != "published":
        print(plain(" ".join([f"Batch {outcome['batch']} is {outcome['status']}.", *outcome["why"]])))
    for note in outcome["notes"]:
        print(f"Note: {plain(note)}")
    print_changes(outcome["changes"])
    if any(workbook["decisions"] for workbook in outcome["workbooks"]):
        print("\nEach corrected row is a decision: `healthpipe decisions` lists them, and `reverse` takes one back.")


def print_outcome(outcome: "RunOutcome") -> None:
    print(f"\n{outcome['source']} batch {outcome['batch']}, as of {outcome['as_of']}: {outcome['label'].upper()}")
    for sentence in filter(None, (*outcome["why"], outcome["for_readers"])):
        print(f"  {plain(sentence)}")
    print_ledger(outcome["tables"])
    if upload := outcome.get("upload"):
        print(
            "\n"
            + ", ".join(
                f"{count:,} {what.replace('_', ' ')}" for what, count in upload.items() if count or what in ALWAYS_SHOWN
            )
        )
    if fired := [rule for rule in outcome["rules"] if rule["rows"]]:
        print("\nRules that fired (a row can have several findings):")
        print_table(
            ["rule", "table", "action", "rows", "finding"],
            ([r["rule"], r["table"], r["action"], r["rows"], _first_of(r["says"])] for r in fired),
        )
    elif outcome["tables"]:
        print("\nNo rule fired.")
    if derived := outcome["derived"]:
        empty = [name for name, rows in derived.items() if not rows]
        left_out = empty if len(empty) > MOST_EMPTY_TABLES else []
        print()
        lines = ([f"{outcome['source']}_{name}", rows] for name, rows in derived.items() if name not in left_out)
        print_table(["derived table", "rows"], lines)
        if left_out:
            print(f"{len(left_out):,} more derived tables are empty.")
    for sentence in outcome["missing_parts"]:
        if sentence not in outcome["why"]:
            print(f"Missing: {plain(sentence)}")
    for problem in outcome["problems"]:
        if problem["code"] in ("few_kept", "no_rows") and not outcome["why"]:
            print(f"Warning: {plain(problem['says'])}")
    for drift in outcome["drift"]:
        print(f"Unlike earlier batches: {plain(drift['sentence'])}")
    for warning in outcome["senders"][:PARTS_LISTED]:
        print(f"Senders of {warning['table']}: {plain(warning['sentence'])}")
    if len(outcome["senders"]) > PARTS_LISTED:
        print(f"Senders: {len(outcome['senders']) - PARTS_LISTED:,} more are silent or unusual; see audit.senders.")
    for note in outcome["notes"]:
        print(f"Note: {plain(note)}")
    replaced = dict.fromkeys(c["batch"] for c in outcome["changes"] if c["whole"] and c["change"] == "left")
    if replaced:
        print(f"Readers no longer see batch {', '.join(replaced)}.")
    print_changes([c for c in outcome["changes"] if not c["whole"] or c["batch"] not in (outcome["batch"], *replaced)])
    if outcome["next_steps"]:
        print("\nWhat can be done:")
    for label, command in outcome["next_steps"].items():
        print(plain(f"  {label}: {command}"))


def print_changes(changes: Sequence["Change"], *, expected: bool = False) -> None:
    from pipeline.batches.publishing.changes import in_words

    if changes:
        print("\nFor readers:")
    for change in changes:
        print(f"  {in_words(change, expected=expected)}")


def print_ledger(lines: Sequence[LedgerLine]) -> None:
    if not lines:
        return
    rows: list[list[object]] = []
    for line in lines:
        rows.append([line["table"], *(line[count] for count in COUNTS)])
        parts = parts if len(parts := listed_parts(line["parts"])) > 1 else []
        for part in sorted(parts, key=lambda part: ("problem" not in part, not part["quarantined"]))[:PARTS_LISTED]:
            label = f"  {part_name(part['file'], part['sheet'])}{' (missing)' if 'problem' in part else ''}"
            rows.append([label, *(part[count] for count in COUNTS)])
        if len(parts) > PARTS_LISTED:
            rows.append([f"  {len(parts) - PARTS_LISTED:,} more in audit.ledger", *[None] * len(COUNTS)])
    if len(lines) > 1:
        rows.append(["total", *(sum(line[count] for line in lines) for count in COUNTS)])
    print()
    headers = ["table", "rows in", "= kept", "+ quarantined", "+ excluded", "kept: corrected", "warned", "in review"]
    print_table(headers, rows)
    if merged := [line for line in lines if "inserted" in line]:
        print()
        print_table(
            [
                "table",
                "kept",
                "= inserted",
                *(f"+ {count}" for count in MERGED[1:]),
                "let in",
                "left at an older version",
            ],
            ([e["table"], e["kept"], *(e[count] for count in MERGED), e["let_in"], e["held_back"]] for e in merged),
        )


def _first_of(sentences: Sequence[str]) -> str:
    return sentences[0] + (f" (and {len(sentences) - 1} more)" if len(sentences) > 1 else "")
