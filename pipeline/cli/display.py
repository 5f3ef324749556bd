"""Tables, progress and ledgers in the terminal. Values are printed as text, never as markup."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pipeline.messages import counted, text
from pipeline.model.facts.places import part_name
from pipeline.model.facts.progress import RowCount, Say
from pipeline.model.facts.steps import COUNTS, MERGED, LedgerLine, listed_parts
from pipeline.model.privacy.rewording import Value
from pipeline.store.disk.home import Home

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
    from pipeline.store.lake.batches import find_batch
    from pipeline.store.lake.hidden_names import hiding, masked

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
    """Shows a spinner on a terminal. In a log, it writes a line per step, and a row count every few seconds."""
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
        for sentence in (*workbook["still_out"], *workbook["still_wrong"], *workbook["not_taken"]):
            print(f"  {plain(sentence)}")
    if outcome["status"] != "published":
        print(plain(" ".join([f"Batch {outcome['batch']} is {outcome['status']}.", *outcome["why"]])))
    for note in outcome["notes"]:
        print(f"Note: {plain(note)}")
    print_changes(outcome["changes"])
    if any(workbook["decisions"] for workbook in outcome["workbooks"]):
        print("\nA workbook is one decision: `healthpipe decisions` lists it, and `reverse` takes it back.")


def print_outcome(outcome: "RunOutcome") -> None:
    """What changed for readers and what needs a person come first, and then the account of the rows."""
    print(f"\n{outcome['source']} batch {outcome['batch']}, as of {outcome['as_of']}: {outcome['label'].upper()}")
    for sentence in filter(None, (*outcome["why"], outcome["for_readers"])):
        print(f"  {plain(sentence)}")
    _print_list("For readers", _for_readers(outcome))
    _print_list("Needs a person", _needs(outcome))
    _print_list("What can be done", [f"{label}: {command}" for label, command in outcome["next_steps"].items()])
    print_ledger(outcome["tables"])
    if upload := outcome.get("upload"):
        counts = (f"{n:,} {what.replace('_', ' ')}" for what, n in upload.items() if n or what in ALWAYS_SHOWN)
        print("\n" + ", ".join(counts))
    if fired := [rule for rule in outcome["rules"] if rule["rows"]]:
        print("\nRules that fired (a row can have several findings):")
        print_table(
            ["rule", "table", "action", "rows", "finding"],
            ([r["rule"], r["table"], r["action"], r["rows"], _first_of(r["says"])] for r in fired),
        )
    elif outcome["tables"]:
        print("\nNo rule fired.")
    _print_derived(outcome["source"], outcome["derived"])
    for note in outcome["notes"]:
        print(f"Note: {plain(note)}")


def _for_readers(outcome: "RunOutcome") -> list[str]:
    from pipeline.batches.publishing.changes import in_words

    whole = [change for change in outcome["changes"] if change["whole"] and change["source"] == outcome["source"]]
    own = [change for change in whole if change["batch"] == outcome["batch"] and change["change"] == "entered"]
    replaced = [change for change in whole if change["change"] == "left"]
    entered, left = (counted(sum(change["count"] for change in changes), "row") for changes in (own, replaced))
    said = [f"They get {entered} of this batch."] if own else []
    if replaced:
        batches = ", ".join(dict.fromkeys(change["batch"] for change in replaced))
        said = [f"They get {entered} of this batch, in place of the {left} of batch {batches}."]
    return [*said, *(in_words(change) for change in outcome["changes"] if change not in (*own, *replaced))]


def _needs(outcome: "RunOutcome") -> list[str]:
    codes = ("urgent",) if outcome["why"] else ("urgent", "few_kept", "no_rows")
    needs = [problem["says"] for code in codes for problem in outcome["problems"] if problem["code"] == code]
    needs += [f"Missing: {sentence}" for sentence in outcome["missing_parts"] if sentence not in outcome["why"]]
    needs += [f"Unlike earlier batches: {drift['sentence']}" for drift in outcome["drift"]]
    needs += [f"Senders of {each['table']}: {each['sentence']}" for each in outcome["senders"][:PARTS_LISTED]]
    if more := len(outcome["senders"][PARTS_LISTED:]):
        needs.append(f"Senders: {more:,} more are silent or unusual; see audit.senders.")
    if reviews := sum(line["open_reviews"] for line in outcome["tables"]):
        needs.append(text("need", "reviews", figures={"reviews": reviews}))
    return needs


def _print_list(title: str, sentences: Sequence[str]) -> None:
    if sentences:
        print(f"\n{title}:")
    for sentence in sentences:
        print(f"  {plain(sentence)}")


def _print_derived(source: str, derived: Mapping[str, int]) -> None:
    empty = [name for name, rows in derived.items() if not rows]
    left_out = empty if len(empty) > MOST_EMPTY_TABLES else []
    if listed := [[f"{source}_{name}", rows] for name, rows in derived.items() if name not in left_out]:
        print()
        print_table(["derived table", "rows"], listed)
    if left_out:
        print(f"{len(left_out):,} {'more ' if listed else ''}derived tables are empty.")


def print_changes(changes: Sequence["Change"], *, expected: bool = False) -> None:
    from pipeline.batches.publishing.changes import in_words

    _print_list("For readers", [in_words(change, expected=expected) for change in changes])


def print_ledger(lines: Sequence[LedgerLine]) -> None:
    """A table that was not delivered is left out, unless the batch let in rows of it."""
    if not (lines := [line for line in lines if line["rows_in"] or line["parts"] or line.get("let_in")]):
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
