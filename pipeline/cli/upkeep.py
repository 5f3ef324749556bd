"""Commands that look after the home."""

import json
from typing import Annotated

import typer

from pipeline.cli.display import plain, print_changes, print_table, progress
from pipeline.cli.opening import open_home
from pipeline.cli.options import AsJson, HomePath, Overrides, parse_overrides
from pipeline.errors import UsageError


def verify(
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild whatever the inputs allow.")] = False,
    forget: Annotated[
        bool, typer.Option("--forget-lost-decisions", help="Repair without the decisions of which no copy is left.")
    ] = False,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Check everything stored against its manifests and ledgers."""
    from pipeline.upkeep.repair import Repair, repair_home
    from pipeline.upkeep.staleness import stale_sources
    from pipeline.upkeep.verification import verify_home

    place, repair = open_home(home), repair or forget
    if not place.lake.is_dir():
        raise UsageError(f"Nothing is stored in {place.root}; give the home with --home.")
    with progress("verify") as say:
        found = verify_home(place, say)
        done = repair_home(place, found, say, forget=forget) if repair and found else Repair()
        faults = verify_home(place, say) if repair and found else found
        stale = [] if faults else [each.sentence for each in stale_sources(place)]
    if as_json:
        repair_figures = {"repaired": len({*found} - {*faults}), "failures": done.failures, "changes": done.changes}
        print(json.dumps({"faults": [vars(fault) for fault in faults], **repair_figures, "stale": stale}))
    else:
        for fault in dict.fromkeys([*found, *faults]):
            print(plain(f"{fault.file} {fault.problem}{'' if fault in faults else ': repaired'}."))
        for failure in done.failures:
            print(plain(failure))
        print_changes(done.changes)
        advice = "Restore those from a backup." if repair else "`healthpipe verify --repair` rebuilds what it can."
        print(advice if faults else "Everything stored matches its manifests and ledgers.")
        for sentence in stale:
            print(plain(sentence))
    raise typer.Exit(1 if faults or stale or done.failures else 0)


def prune(
    source: Annotated[str | None, typer.Argument(help="Default: every source.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be freed.")] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
    home: HomePath = None,
) -> None:
    """Free superseded batches beyond the setting keep_superseded."""
    from pipeline.sources import find_source
    from pipeline.upkeep.pruning import prune_source

    place = open_home(home)
    sources = [find_source(place, name) for name in ([source] if source else place.stored_sources())]
    freed = [
        line for each in sources for line in prune_source(place, each, parse_overrides(overrides), dry_run=dry_run)
    ]
    if as_json:
        print(json.dumps(freed))
        return
    if freed:
        print_table(list(freed[0]), (line.values() for line in freed))
    print(f"{'Would free' if dry_run else 'Freed'} {sum(line['bytes'] for line in freed) / 1e6:,.1f} MB.")
