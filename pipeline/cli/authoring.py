"""Commands for people who declare sources."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.display import print_table, progress
from pipeline.cli.opening import open_home
from pipeline.cli.options import HomePath, Overrides, SourceName, parse_overrides
from pipeline.errors import UsageError
from pipeline.model.settings.environment import FROM_THE_ENVIRONMENT
from pipeline.shell import command


def init(
    name: Annotated[str, typer.Argument(help="The new source's name.")],
    samples: Annotated[list[str], typer.Argument(help="Files, their folder or zip, or a database's URL or env:NAME.")],
    dictionary: Annotated[Path | None, typer.Option(help="A REDCap data dictionary or an XLSForm.")] = None,
    tables: Annotated[str, typer.Option(help="A database's tables, with commas between. Default: all.")] = "",
    overrides: Overrides = None,
    home: HomePath = None,
) -> None:
    """Draft a source of your own from sample files, or from a database."""
    from pipeline.drafting import draft_source
    from pipeline.fetching import draft_fetched_source

    is_a_database = any("://" in each or each.startswith(FROM_THE_ENVIRONMENT) for each in samples)
    if is_a_database and (samples[1:] or dictionary):
        raise UsageError("Give one database, without files or a dictionary.")
    if tables and not is_a_database:
        raise UsageError("--tables is for a database; of files, give just those to draft.")
    files, given = list(map(Path, samples)), parse_overrides(overrides)
    with progress(f"drafting {name}"):
        if is_a_database:
            draft, words = draft_fetched_source(open_home(home), name, samples[0], tables, given), ["fetch", name]
        else:
            draft = draft_source(open_home(home), name, files, given, dictionary)
            words = ["run", name, str(files[0] if len(files) == 1 else files[0].parent)]
    print(*draft.summary, sep="\n")
    words += ["--home", str(home)] if home else []
    print(
        f"Wrote {draft.path}, and a first test beside it. Read it, edit it, and then:\n  {command(*words, here=True)}"
    )


def sources(home: HomePath = None) -> None:
    """List the sources, and any mistake in your own."""
    from pipeline.sources import load_sources

    loaded, problems = load_sources(open_home(home))
    print_table(["source", "tables", "about"], ([s.name, len(s.tables), s.about] for s in loaded))
    for name, problem in problems.items():
        print(f"{name} is not loaded: {problem}", file=sys.stderr)
    raise typer.Exit(2 if problems else 0)


def template(
    source: SourceName,
    file: Annotated[Path, typer.Argument(help="The .xlsx file to write.")],
    overrides: Overrides = None,
    home: HomePath = None,
) -> None:
    """Write a blank workbook for people to fill in."""
    from pipeline.model.settings.resolving import configure
    from pipeline.report.template import write_template
    from pipeline.sources import find_source

    place = open_home(home)
    if file.suffix.lower() != ".xlsx" or file.exists():
        raise UsageError(f"The template needs a new file whose name ends in .xlsx, and {file} is not one.")
    write_template(
        configure(find_source(place, source), place.root, place.settings(), parse_overrides(overrides))[0], file
    )
    print(f"Wrote {file}.")


def describe(source: SourceName, overrides: Overrides = None, home: HomePath = None) -> None:
    """Print a source's tables, rules and parameters as Markdown."""
    from pipeline.model.settings.resolving import configure
    from pipeline.report.reference import reference_of
    from pipeline.sources import find_source

    place = open_home(home)
    declared = find_source(place, source)
    if overrides:
        declared, _ = configure(declared, place.root, place.settings(), parse_overrides(overrides))
    print(reference_of(declared))
