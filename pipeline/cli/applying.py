"""`apply`, and the `try` that shows what it would do."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.display import plain, print_table, progress
from pipeline.cli.opening import open_home
from pipeline.cli.options import AsJson, HomePath, Identifying, SourceName
from pipeline.errors import UsageError
from pipeline.messages import some, text

if TYPE_CHECKING:
    from pipeline.trying.rule_changes import Effect

FIGURES_PRINTED = 30


def try_todays_rules(source: str, home: Path | None, *, as_json: bool, identifying: bool, strict: bool) -> None:
    from pipeline.trying.rule_changes import try_rules

    with progress("trying", logged=False) as say:
        effect = try_rules(open_home(home), source, say, identifying=identifying)
    if as_json:
        print(json.dumps(effect))
    else:
        print_effect(effect)
        next_step = "only_tried_held" if effect["holds"] else "only_tried"
        print(text("apply", next_step, figures=effect) if effect["batches"] else text("outdated", "none"))
    raise typer.Exit(
        1 if effect["holds"] or (strict and (effect["changes"] or effect["derived"] or effect["checks"])) else 0
    )


def apply(
    source: SourceName,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    accept: Annotated[bool, typer.Option("--accept", help="Publish it even if it would be held.")] = False,
    as_json: AsJson = False,
    home: HomePath = None,
    identifying: Identifying = False,
) -> None:
    """Judge all that readers see by today's rules, and publish that."""
    from pipeline.trying.rule_changes import apply_rules, refuse_if_held, try_rules

    place, expected = open_home(home), None
    if not yes:
        with progress("trying", logged=False) as say:
            expected = try_rules(place, source, say, identifying=identifying)
        if not as_json:
            print_effect(expected)
        if not accept:
            refuse_if_held(expected)
        if expected["batches"] and (as_json or not sys.stdin.isatty()):
            raise UsageError(text("apply", "not_asked"))
        if expected["batches"] and not typer.confirm(text("apply", "ask"), err=True):
            print(text("apply", "declined"), file=sys.stderr)
            raise typer.Exit(1)
    with progress("apply") as say:
        effect = apply_rules(place, source, say, accept=accept, expected=expected, identifying=identifying)
    if as_json:
        print(json.dumps(effect))
        return
    if yes:
        print_effect(effect)
    done = text("apply", "done", figures={**effect, "batches": len(effect["batches"])})
    for sentence in [done] if yes else [*effect["notes"], done]:
        print(plain(sentence))


def print_effect(effect: "Effect") -> None:
    from pipeline.trying.rule_changes.figures import FIGURES_LISTED

    tense = "applied" if effect["applied"] else "tried"
    if rows := effect["rows"]:
        print(text("apply", "rows", tense, effect) + "\n")
        headers = ["table", "change", "rule", "sender", "rows", *(["records"] if "records" in rows[0] else [])]
        lines = (
            [r["table"], r["change"], r["rule"], r["sender"], r["count"], some(r.get("records", []))] for r in rows
        )
        print_table(headers, (line[: len(headers)] for line in lines))
        print()
    for table in effect["derived"]:
        print(text("apply", "figures", tense, table) + "\n")
        figures = table["figures"][:FIGURES_PRINTED]
        print_table(
            [*figures[0]["row"], "figure", "before", "after"],
            ([*each["row"].values(), each["column"], each["before"], each["after"]] for each in figures),
        )
        if table["count"] > len(figures):
            print(text("apply", "more_figures", figures={"shown": len(figures), "most": FIGURES_LISTED}))
        print()
    if not (effect["changes"] or effect["derived"]):
        print(text("apply", "no_change", tense))
    for check in effect["checks"]:
        print(text("apply", "check", tense, check))
    for hold in effect["holds"]:
        print(plain(text("apply", "hold", tense, {"what": hold})))
    for note in effect["notes"]:
        print(plain(note))
