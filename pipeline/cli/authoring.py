"""Commands for people who declare sources."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.display import print_table, progress
from pipeline.cli.opening import open_home
from pipeline.cli.options import HomePath, Overrides, SourceName, parse_overrides
from pipeline.errors import UsageError
from pipeline.shell import command


def init(
    name: Annotated[str, typer.Argument(help="The new source's name.")],
    files: Annotated[list[Path], typer.Argument(help="Sample files, or their folder or zip.")],
    dictionary: Annotated[Path | None, typer.Option(help="A REDCap data dictionary or an XLSForm.")] = None,
    overrides: Overrides = None,
    home: HomePath = None,
) -> None:
    """Draft a source of your own from sample files."""
    from pipeline.drafting import draft_source

    with progress(f"drafting {name}"):
        draft = draft_source(open_home(home), name, files, parse_overrides(overrides), dictionary)
    print(*draft.summary, sep="\n")
    delivery = files[0] if len(files) == 1 else files[0].parent
    words = ["run", name, str(delivery), *(["--home", str(home)] if home else [])]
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
    from pipeline.model.settings import configure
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
    from pipeline.model.settings import configure
    from pipeline.report.reference import reference_of
    from pipeline.sources import find_source

    place = open_home(home)
    declared = find_source(place, source)
    if overrides:
        declared, _ = configure(declared, place.root, place.settings(), parse_overrides(overrides))
    print(reference_of(declared))
