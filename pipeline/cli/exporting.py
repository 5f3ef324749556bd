import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.display import plain, print_table, progress
from pipeline.cli.opening import open_home
from pipeline.cli.options import HomePath, Overrides, SourceName, parse_overrides
from pipeline.errors import UsageError
from pipeline.messages import counted

if TYPE_CHECKING:
    from pipeline.sinks import Exported


def export(
    source: SourceName,
    tables: Annotated[
        list[str] | None, typer.Argument(help="Such as gold.care_gap_a1c or 'refinery.*'. Default: kept and derived.")
    ] = None,
    to: Annotated[
        str | None, typer.Option(help="A folder, file, URL of PostgreSQL or DHIS2, or env:NAME. Default: the sinks.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--format", help="csv, parquet, xlsx, duckdb, postgres, dhis2 or the source's own. Default: told from --to."
        ),
    ] = None,
    identifying: Annotated[bool, typer.Option(help="Include names, addresses and the like.")] = True,
    overrides: Overrides = None,
    home: HomePath = None,
    deidentify: Annotated[
        bool, typer.Option("--deidentify", help="For research: pseudonyms, shifted dates and no free text.")
    ] = False,
    recipient: Annotated[
        str | None, typer.Option("--for", metavar="NAME", help="Whom it is for. Each name gets a key of its own.")
    ] = None,
    smallest_count: Annotated[
        int | None, typer.Option(min=2, help="Smaller counts are suppressed when de-identifying. Default: 5.")
    ] = None,
    stale: Annotated[bool, typer.Option("--stale", help="Even if a table that they read has changed since.")] = False,
) -> None:
    """Write published tables to files, PostgreSQL or a DHIS2 data value set."""
    from pipeline import sinks
    from pipeline.model.settings.resolving import resolve
    from pipeline.model.settings.sinks import SinkSettings
    from pipeline.sources import find_source
    from pipeline.upkeep.staleness import refuse_if_stale

    place = open_home(home)
    with progress(f"exporting {source}") as say:
        declared = find_source(place, source, say)
        if not stale:
            refuse_if_stale(place, declared)
        settings = resolve(declared, place.settings(), parse_overrides(overrides))
        research = {"deidentify": deidentify, "for": recipient, "smallest_count": smallest_count}
        research = {key: value for key, value in research.items() if value}
        if to:
            sink = SinkSettings.model_validate(
                {"to": to, "format": output, "tables": tables or [], "identifying": identifying, **research}
            )
            results = [sinks.export(place, declared, settings, sink, Path.cwd())]
        elif tables or output or not identifying or research or not settings.sinks:
            raise UsageError("Say where to export with --to, or configure a sink in healthpipe.toml.")
        else:
            results = [sinks.feed(place, declared, settings, name) for name in settings.sinks]
    _print(results)


def feedback(
    source: SourceName,
    to: Annotated[Path, typer.Option(help="The folder for the workbooks.")],
    batch: Annotated[str | None, typer.Option(help="Only this one. Default: every open finding.")] = None,
    home: HomePath = None,
) -> None:
    """Write a workbook for each sender, with its rows to correct."""
    from pipeline import sinks
    from pipeline.model.settings.resolving import resolve
    from pipeline.model.settings.sinks import SinkSettings
    from pipeline.sinks.formats import ToSenders
    from pipeline.sources import find_source

    place = open_home(home)
    with progress(f"writing feedback on {source}") as say:
        declared = find_source(place, source, say)
        settings, sink = resolve(declared, place.settings(), {}), SinkSettings(to=str(to.absolute()))
        result = sinks.export(place, declared, settings, sink, Path.cwd(), ToSenders(batch, published=False))
    workbooks, rows = counted(result.rows["workbooks"], "workbook"), counted(result.rows["flagged rows"], "row")
    print(f"Wrote {workbooks}, with {rows} to correct, to {result.place}.")
    print("They hold personal data. One that comes back mended is handed in with `healthpipe run`.")


def _print(results: "list[Exported]") -> None:
    for result in results:
        print(f"Wrote to {result.place}")
        print_table(["table", "rows"], result.rows.items())
        for warning in (*result.notes, *result.warnings):
            print(plain(warning), file=sys.stderr)
    raise typer.Exit(any(result.is_refused for result in results))
