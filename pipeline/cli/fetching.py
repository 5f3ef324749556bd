"""The command that brings deliveries, and runs them."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.display import plain, print_outcome, progress, unless_in_a_terminal
from pipeline.cli.opening import open_home
from pipeline.cli.options import AsJson, HomePath, SourceName
from pipeline.errors import HealthpipeError

if TYPE_CHECKING:
    from pipeline.assessment.outcome import RunOutcome


def fetch(
    source: SourceName,
    everything: Annotated[bool, typer.Option("--everything", help="Also what was fetched before.")] = False,
    no_run: Annotated[bool, typer.Option("--no-run", help="Leave the batches for the sensor or next fetch.")] = False,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Bring what is new from where the source's settings say, and run it."""
    from pipeline import fetching
    from pipeline.batches.arrival.requests import Request
    from pipeline.fetching.erased import discard_erased
    from pipeline.running.deliveries import run_request
    from pipeline.sources import find_source

    place, outcomes = open_home(home), list["RunOutcome"]()
    with progress(source) as say:
        declared = find_source(place, source, say)
        haul = fetching.fetch(place, declared, say, everything=everything)
        errors = [f"The fetch of {source} failed. {haul.error}"] if haul.error else []
        for batch in [] if no_run else fetching.not_yet_run(place, declared):
            try:
                # As the sensor would run it, so that a delivery which cannot be read fails its batch.
                outcome = run_request(place, declared, Request(batch), say)
                outcomes.append(unless_in_a_terminal(outcome, place, source, batch))
            except HealthpipeError as error:  # The later ones are still run.
                errors.append(unless_in_a_terminal(f"{source} batch {batch} failed: {error}", place, source, batch))
        discard_erased(place, declared)
    if as_json:
        fetched = list(map(vars, haul.deliveries))
        print(
            json.dumps({"source": source, "fetched": fetched, "runs": outcomes, "notes": haul.notes, "errors": errors})
        )
    else:
        said = [f"Fetched batch {each.delivery} from {each.where}." for each in haul.deliveries]
        if not (said or haul.error):
            said = [f"Nothing new for {source}. To fetch what came before as well, add --everything."]
        for sentence in [*said, *haul.notes]:
            print(plain(sentence))
        for outcome in outcomes:
            print_outcome(outcome)
            print(f"\nReport: {outcome['reports']}/report.html")
    for sentence in errors:
        print(plain(sentence), file=sys.stderr)
    if errors or any(outcome["status"] != "published" or outcome["why"] for outcome in outcomes):
        raise typer.Exit(haul.error.exit_status if haul.error else 1)
