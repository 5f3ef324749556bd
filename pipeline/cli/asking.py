"""Commands that answer a question about a record, a rule or a batch."""

import json
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.applying import print_effect, try_todays_rules
from pipeline.cli.display import plain, print_table, progress
from pipeline.cli.opening import open_home
from pipeline.cli.options import AsJson, HomePath, Identifying, Overrides, SourceName, parse_overrides
from pipeline.errors import UsageError
from pipeline.model.facts.places import part_name

if TYPE_CHECKING:
    from pipeline.trying.histogram import Hits

BAR_WIDTH = 40

if TYPE_CHECKING:
    from pipeline.tracing.records import Traced


def why(
    source: Annotated[str, typer.Argument(metavar="[SOURCE]", help="Default: every source.")],
    words: Annotated[list[str] | None, typer.Argument(metavar="ID", help="Any of its ids, or COLUMN=ID.")] = None,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Follow one record through every batch, and say where it stopped."""
    from pipeline.tracing.records import trace_everywhere, trace_record

    place, key = open_home(home), " ".join(words) if words else None
    if "=" in source:
        source, key = " ".join([source, *(words or ())]), None
    if key is None and source in place.stored_sources():
        raise UsageError("Give one of the record's ids after the source.")
    found = (
        trace_everywhere(place, place.stored_sources(), source) if key is None else [trace_record(place, source, key)]
    )
    if as_json:
        print(json.dumps(found if key is None else found[0]))
        return
    for at, traced in enumerate(found):
        if at:
            print()
        print(plain(f"{traced['source']}: {traced['answer']}" if key is None else traced["answer"]))
        _print_trace(traced)


def _print_trace(traced: "Traced") -> None:
    if traced["batches"]:
        print(plain(f"Found {traced['found'][0]}. {traced['searched']}"))
    for row in traced["derived"]:
        print(f"\nIts row in {row['table']}:")
        print_table(["column", "value"], map(list, row["values"].items()))
    if versions := traced["versions"]:
        print(f"\nIts versions in {versions[0]['table']}, oldest first:")
        print_table(
            ["change", "valid from", "valid to", "batch", "file", "row"],
            (
                [v["change"], v["valid_from"], v["valid_to"], v["batch"], part_name(v["file"], v["sheet"]), v["row"]]
                for v in versions
            ),
            group_digits=False,
        )
    for batch in traced["batches"]:
        seen = ", and what readers see" if batch["readers_see"] else ""
        print(f"\nBatch {batch['batch']}, as of {batch['as_of']}: {batch['label']}{seen}")
        for table in batch["tables"]:
            numbers = _some([row["row"] for row in table["rows"]], table["delivered"])
            part = part_name(table["file"], table["sheet"])
            print(plain(f"  {part}, row {numbers}: {table['kept']:,} of {table['delivered']:,} kept"))
            for rule in table["rules"]:
                print(
                    plain(
                        f"    {rule['rule']} ({rule['action']}) on row "
                        f"{_some(rule['rows'], rule['count'])}: {rule['message']}"
                    )
                )
            for cell in table["corrections"]:
                now, before = cell["corrected"] or "empty", cell["delivered"] or "empty"
                print(plain(f"    row {cell['row']}: {cell['column']} is {now}, corrected from {before}"))
        for decision in batch["decisions"]:
            print(plain("  Decision {id}: {kind}, by {who} on {when:.10}. {why}".format(**decision)))
        print(f"  Reached: {', '.join(batch['reached'])}")
        if batch["stopped_at"]:
            print(plain(f"  Did not reach {batch['stopped_at']}: {batch['because']}."))


def _some(rows: list[int], count: int) -> str:
    return ", ".join(map(str, rows)) + (f" and {count - len(rows):,} more" if count > len(rows) else "")


def try_rule(
    source: SourceName,
    table: Annotated[str | None, typer.Argument(help="Default with --set: every table.")] = None,
    condition: Annotated[str | None, typer.Argument(help="SQL that is true for the rows to hit.")] = None,
    overrides: Overrides = None,
    batch: Annotated[str | None, typer.Option(metavar="NAME", help="Default: what readers see.")] = None,
    as_json: AsJson = False,
    home: HomePath = None,
    identifying: Identifying = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if any row or figure would change.")] = False,
) -> None:
    """Show what today's rules, one more rule or a changed limit would do, and change nothing."""
    from pipeline.trying import trials

    if not (table or overrides or batch):
        try_todays_rules(source, home, as_json=as_json, identifying=identifying, strict=strict)
    if strict:
        raise UsageError("--strict goes with the source alone.")
    place, given = open_home(home), parse_overrides(overrides)
    if table and condition:
        with progress("trying"):
            hit = trials.try_rule(place, source, table, condition, given, batch, identifying=identifying)
        if as_json:
            return print(json.dumps(hit))
        _print_hits(*hit["tables"], verb="hit")
        print("Nothing was changed.")
    elif given:
        with progress("trying"):
            effect = trials.try_settings(place, source, table, given, batch, identifying=identifying)
        if as_json:
            print(json.dumps(effect))
        else:
            for lost in effect["tables"]:
                _print_hits(lost, verb="lost")
            print_effect(effect)
            print("Nothing was changed.")
        raise typer.Exit(1 if effect["holds"] else 0)
    else:
        raise UsageError("Give a table and a condition, a changed setting with --set, or the source alone.")


def _print_hits(effect: "Hits", *, verb: str) -> None:
    among = f", among those where {plain(effect['among'])}" if effect["among"] else ""
    print(
        f"{effect['table']}: {effect['hits']:,} of {effect['rows']:,} kept rows "
        f"would be {verb} ({effect['share']:.1%}){among}."
    )
    if effect["samples"]:
        print()
        print_table(list(effect["samples"][0]), (sample.values() for sample in effect["samples"]), group_digits=False)
    if bins := effect["histogram"]:
        scale = BAR_WIDTH / max(each["rows"] for each in bins)
        print()
        print_table(
            [str(effect["column"]), "rows", verb, f"# {verb}, . not"],
            (
                [
                    b["bin"],
                    b["rows"],
                    b["hits"],
                    "#" * ceil(b["hits"] * scale) + "." * ceil((b["rows"] - b["hits"]) * scale),
                ]
                for b in bins
            ),
        )
    print()


def report(
    source: SourceName,
    batch: Annotated[str | None, typer.Argument(metavar="[BATCH]")] = None,
    to: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Default: in the home's reports folder.")] = None,
    identifying: Identifying = False,
    home: HomePath = None,
) -> None:
    """Write the page of a source's quality over time, or one batch's report, and print its path."""
    from pipeline.assessment.findings import assess
    from pipeline.report import viewing_as_reported, write_report
    from pipeline.sources import find_source
    from pipeline.store.lake.batches import require_batch

    place = open_home(home)
    if not batch:
        if identifying:
            raise UsageError("The page of a source holds no records to unmask; name a batch with --identifying.")
        from pipeline.report.quality import write_quality_page

        return print(write_quality_page(place, find_source(place, source), to))
    with viewing_as_reported(place, find_source(place, source), require_batch(place, source, batch)) as view:
        print(write_report(view, assess(place, view.source, view.batch), to, identifying=identifying))
