"""The commands that make up deliveries to try things on."""

import shlex
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.display import (
    plain,
    print_table,
    progress,
)
from pipeline.cli.opening import open_home
from pipeline.cli.options import (
    HomePath,
    Seed,
    SourceName,
    home_words,
    parse_date,
)
from pipeline.errors import UsageError, suggest
from pipeline.messages import counted
from pipeline.model.facts.steps import COUNTS
from pipeline.shell import command

if TYPE_CHECKING:
    from pipeline.assessment.outcome import RunOutcome

DEMO_AS_OF = date(2026, 7, 1)


def generate(
    source: SourceName,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    size: Annotated[int | None, typer.Option(min=1, help="How many patients or lines.")] = None,
    seed: Seed = 0,
    as_of: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="Default: today, less any nights.")] = None,
    nights: Annotated[int, typer.Option(min=0, help="Also write this many nights of changes, for mode merge.")] = 0,
    format: Annotated[str | None, typer.Option(help="For ehr: csv, or fhir for a bulk export.")] = None,
    home: HomePath = None,
) -> None:
    """Write a synthetic delivery to try things on."""
    from pipeline.running.deliveries import add_home_files
    from pipeline.sources import find_source

    sample = find_source(open_home(home), source).sample
    if sample is None:
        raise UsageError(f"Source '{source}' has no sample generator.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not empty; give a new folder.")
    if nights and not sample.write_night:
        raise UsageError(f"The generator of '{source}' writes no nights.")
    if (format := (format or "csv").lower()) not in (known := ["csv", *sample.formats]):
        raise UsageError(f"The generator of '{source}' has no format '{format}'; {suggest(format, known)}")
    size, day = size or sample.size, parse_date(as_of) or date.today() - timedelta(nights)
    with progress(f"generating {source}"):
        sample.write(folder / day.isoformat() if nights else folder, size, seed, day)
        for night in range(1, nights + 1):
            assert sample.write_night
            sample.write_night(folder / str(day + timedelta(night)), size, seed, day, night)
        for each in (day + timedelta(night) for night in range(nights + 1) if format in sample.formats):
            sample.formats[format](folder / str(each) if nights else folder, each)
        add_home_files(open_home(home), sample)
    if nights:
        words = ["run", source, folder / str(day), "--set", "mode=merge", *home_words(home)]
        written = f"a full load of {size:,} {sample.unit} and {counted(nights, 'night')}"
        print(f"Wrote {written} to {folder}, a folder for each day.")
        print(f"Run each like the first: {command(*words, here=True)}")
        return
    needs = "".join(f" --set {key}={value}" for key, value in sample.settings.items())
    print(f"Wrote {size:,} {sample.unit} to {folder}." + (f" Run it with{needs}" if needs else ""))


def demo(seed: Seed = 0, home: HomePath = None) -> None:
    """Generate seeded deliveries, run them, and say where to look next."""
    from pipeline.running.demo import run_demo

    place, outcomes, remarks = open_home(home), list["RunOutcome"](), list[str]()
    print("Generating and running a made-up delivery for each source. This takes a minute or two.\n", flush=True)
    for name, start in run_demo(place, seed, DEMO_AS_OF, remarks):
        with progress(name, logged=False) as say:
            outcomes.append(start(say))
    counts = COUNTS[:4]
    print_table(
        ["source", "batch", "state", "rows in", "= kept", "+ quarantined", "+ excluded", "commonest reason"],
        (
            [o["source"], o["batch"], o["status"], *(sum(t[c] for t in o["tables"]) for c in counts), _commonest(o)]
            for o in outcomes
        ),
    )
    print("", *remarks, *(plain(sentence) for outcome in outcomes for sentence in outcome["why"]), sep="\n")
    print(f"\nOpen a report in your browser:\n  {outcomes[0]['reports']}/report.html\n\nOr try:")
    at = shlex.join(home_words(home))
    for words, what in (
        ("console", "pages to upload, review and look up"),
        ("ui", "the Dagster UI: assets, checks and runs"),
        ("status", "every batch"),
        ('sql "FROM ehr_gold.care_gap_a1c WHERE gap_flag"', ""),
    ):
        print(f"  {command(here=True)} {words} {at}".rstrip() + (f"    # {what}" if what else ""))
    raise typer.Exit(0 if all(outcome["status"] == "published" for outcome in outcomes) else 1)


def _commonest(outcome: "RunOutcome") -> str:
    fired = [rule for rule in outcome["rules"] if rule["action"] == "quarantine" and rule["rows"]]
    return max(fired, key=lambda rule: rule["rows"])["rule"] if fired else ""
