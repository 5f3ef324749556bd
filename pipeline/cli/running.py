"""The commands `run` and `drill`. Each opens the home, has the delivery run, and prints the outcome."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.display import (
    print_corrections,
    print_ledger,
    print_outcome,
    print_table,
    progress,
    unless_in_a_terminal,
)
from pipeline.cli.opening import open_home
from pipeline.cli.options import (
    AsJson,
    AsOf,
    DeliveryPath,
    HomePath,
    Overrides,
    Seed,
    SourceName,
    home_words,
    parse_date,
    parse_overrides,
)
from pipeline.shell import command

if TYPE_CHECKING:
    from pipeline.assessment.outcome import RunOutcome


def run(
    source: SourceName,
    path: DeliveryPath,
    batch: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the folder's or file's name.")] = None,
    as_of: AsOf = None,
    overrides: Overrides = None,
    force: Annotated[bool, typer.Option("--force", help="Redo the steps that are already done.")] = False,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Run or resume one delivery, or hand in a returned workbook."""
    from pipeline.running.deliveries import run_delivery

    place = open_home(home)
    with progress(source) as say:
        outcome = run_delivery(
            place, source, path, batch, parse_date(as_of), parse_overrides(overrides), force=force, say=say
        )
    outcome = unless_in_a_terminal(outcome, place, outcome["source"], outcome["batch"])
    if as_json:
        print(json.dumps(outcome))
    elif outcome["workbooks"]:
        print_corrections(outcome)
    else:
        print_outcome(outcome)
        _print_where_to_look(outcome, home)
    _exit_unless_published(outcome, as_json)


def _print_where_to_look(outcome: "RunOutcome", home: Path | None) -> None:
    print(f"\nReport: {outcome['reports']}/report.html")
    if any(rule["rows"] for rule in outcome["rules"]):
        query = command("sql", *home_words(home), "--batch", outcome["batch"], here=True)
        print(f'Each finding: {query} "FROM audit.findings"')


def _exit_unless_published(outcome: "RunOutcome", as_json: bool) -> None:
    """A published batch also exits with 1 if something after it failed, such as a sink."""
    if outcome["status"] != "published" or outcome["why"]:
        if as_json:
            print(" ".join(outcome["why"]), file=sys.stderr)
        raise typer.Exit(1)


def drill(
    source: SourceName,
    path: DeliveryPath,
    seed: Seed = 0,
    as_of: AsOf = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Damage a copy of a delivery on purpose, and score the rules."""
    from pipeline.running.deliveries import drill_delivery

    with progress(f"{source} drill") as say:
        result = drill_delivery(open_home(home), source, path, seed, parse_date(as_of), parse_overrides(overrides), say)
    if as_json:
        print(json.dumps(result))
    else:
        print(f"\n{source} drill, seed {seed}: a damaged copy ran as batch {result['batch']}, and was not published")
        print_ledger(result["tables"])
        print()
        lines = [*((line["rule"], line) for line in result["rules"]), ("total", result)]
        print_table(
            ["rule", "injected", "caught", "missed", "false alarms"],
            ([rule, x["injected"], x["caught"], x["missed"], x["false_alarms"]] for rule, x in lines),
        )
        for shortfall in result["shortfalls"]:
            print(f"Too few rows. {shortfall}.")
