"""Commands that only read."""

import csv
import io
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from enum import StrEnum
from typing import Annotated, Any

import typer

from pipeline.cli.display import plain, print_table, unless_in_a_terminal
from pipeline.cli.opening import open_home
from pipeline.cli.options import AsJson, HomePath, SourceName, parse_date
from pipeline.errors import StepError, UsageError
from pipeline.messages import joined
from pipeline.shell import command
from pipeline.store.disk.home import Home

ROWS_IN_A_TABLE = 200


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL. SHOW ALL TABLES lists the names.")],
    batch: Annotated[str | None, typer.Option(metavar="NAME", help="Query this batch, whatever its state.")] = None,
    output: Annotated[Format, typer.Option("--format")] = Format.table,
    as_of: Annotated[
        str | None, typer.Option("--as-of", metavar="YYYY-MM-DD", help="Only the batches dated up to this day.")
    ] = None,
    home: HomePath = None,
) -> None:
    """Query what is published, now or as of a day, or one batch."""
    from pipeline.store.views.queries import run_query

    place, editions = _caught_up(open_home(home)), None
    with ExitStack() as stack:
        if day := parse_date(as_of):
            from pipeline.trying.as_of import editions_as_of

            if batch is not None:
                raise UsageError("Give --as-of or --batch, and not both.")
            editions = stack.enter_context(editions_as_of(place, day, query))
        columns, rows = stack.enter_context(run_query(place, query, batch, editions))
        if output is not Format.table and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        if output is Format.csv:
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(rows)
        elif output is Format.json:
            _print_json(columns, rows)
        else:
            first = [row for _, row in zip(range(ROWS_IN_A_TABLE + 1), rows, strict=False)]
            print_table(columns, first[:ROWS_IN_A_TABLE], group_digits=False)
            if len(first) > ROWS_IN_A_TABLE:
                print(f"These are the first {ROWS_IN_A_TABLE} rows; --format csv prints all.", file=sys.stderr)


def status(as_json: AsJson = False, home: HomePath = None) -> None:
    """List the batches, their state and open reviews, and whatever in the inbox is not run."""
    from pipeline.assessment import statuses
    from pipeline.store.exchanges.fetches import fetch_problems
    from pipeline.store.lake.freshness import overdue
    from pipeline.upkeep.staleness import outdated_sources, unfed_sinks
    from pipeline.upkeep.waiting import waiting_in_the_inbox

    place = _caught_up(open_home(home))
    waiting, unfetched = waiting_in_the_inbox(place), fetch_problems(place)
    outdated = list(outdated_sources(place, place.stored_sources()))
    unfed = {source: list(unfed_sinks(place, [source])) for source in place.stored_sources()}
    if as_json:
        batches = statuses.batch_statuses(place)
        listed = [
            *(unless_in_a_terminal(s, place, s["source"], s["batch"]) if s["why"] else s for s in batches),
            *map(statuses.status_of_no_batch, waiting),
            *(statuses.status_of_failed_fetch(*each) for each in unfetched.items()),
        ]
        said = {(each.source, batch): each.sentence for each in outdated for batch in each.batches}
        unknown = {each.source: each.sentence for each in outdated if each.error or each.followed}
        other_rules = (said.get((s["source"], s["batch"]), unknown.get(s["source"])) for s in listed)
        noted = zip(listed, other_rules, (unfed.get(s["source"], []) for s in listed), strict=True)
        print(json.dumps([{**s, "other_rules": words, "sinks_behind": sinks} for s, words, sinks in noted]))
        return
    if assessments := [each for source in place.stored_sources() for each in statuses.assessments_of(place, source)]:
        columns = ["source", "batch", "as_of", "status", "readers_see", "rows_in", "quarantined", "open_reviews"]
        lines = ({**statuses.status_of(each), "status": each.label} for each in assessments)
        print_table([c.replace("_", " ") for c in columns], ([line[column] for column in columns] for line in lines))
    else:
        print(f"No batch has been run in {place.root}. Try: {command('demo', here=True)}")
    for each in (each for each in assessments if each.why and each.state != "drill"):
        why = unless_in_a_terminal(each.why, place, each.batch.source, each.batch.name)
        print(f"\n{each.batch.source} {each.batch.name}, {each.label}: {plain(joined([*why, each.for_readers]))}")
    for stale in filter(None, (overdue(place, source) for source in place.stored_sources())):
        print(f"\n{plain(stale)}")
    behind = [*(each.sentence for each in outdated), *(sentence for own in unfed.values() for sentence in own)]
    for sentence in (*unfetched.values(), *behind, *(each.sentence for each in waiting)):
        print(f"\n{plain(sentence)}")


def files(
    source: SourceName,
    batch: Annotated[str, typer.Argument(metavar="BATCH")],
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Name the files and sheets that reports give by number."""
    from pipeline.store.lake.batches import require_batch

    names = require_batch(open_home(home), source, batch).hidden_names
    numbered = {label.replace("number", "sheet number"): name for name, label in names.items()}
    if as_json:
        print(json.dumps(numbered))
    elif numbered:
        print_table(["shown as", "name"], numbered.items())
    else:
        print("Every file and sheet of that batch is shown by its name.")


def _caught_up(home: Home) -> Home:
    from pipeline.store.views.warehouse import rebuild_if_stale

    with suppress(OSError, StepError):  # A home that is read-only or partly damaged can still be read.
        rebuild_if_stale(home)
    return home


def _print_json(columns: Sequence[str], rows: Iterator[Sequence[Any]]) -> None:
    def encode(value: Any) -> object:
        return float(value) if hasattr(value, "as_tuple") else getattr(value, "isoformat", value.__str__)()

    sys.stdout.write("[")
    for count, row in enumerate(rows):
        finite = (None if isinstance(value, float) and value - value != 0 else value for value in row)
        sys.stdout.write(
            (",\n " if count else "")
            + json.dumps(dict(zip(columns, finite, strict=True)), default=encode, ensure_ascii=False)
        )
    sys.stdout.write("]\n")
