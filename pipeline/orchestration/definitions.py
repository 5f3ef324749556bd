import re
from collections.abc import Iterable

import dagster as dg

from pipeline.errors import HealthpipeError
from pipeline.model.declaration.source import Source
from pipeline.model.settings.resolving import resolve
from pipeline.orchestration.assets import drill_assets, published_asset, table_assets
from pipeline.orchestration.decisions import decision_jobs
from pipeline.orchestration.fetching import after_the_fetch, fetch_definitions
from pipeline.orchestration.keys import asset_job, checks_job_name, graph_of, job_name
from pipeline.orchestration.metadata import as_markdown
from pipeline.orchestration.reading import Tables, Warehouse
from pipeline.orchestration.resources import resources
from pipeline.orchestration.schedules import nightly_schedule
from pipeline.orchestration.sensors import inbox_sensor
from pipeline.orchestration.sinks import sink_asset
from pipeline.orchestration.source_checks import source_checks
from pipeline.sources import load_sources
from pipeline.store.disk.home import Home

# Finished steps are skipped by their fingerprints, and a retry should report them all.
RETRY_WHOLE = {"dagster/retry_strategy": "ALL_STEPS"}


def embedded(home: Home, sources: Iterable[Source]) -> dg.Definitions:
    """These set no executor for the whole location, which is its owner's to choose."""
    readers = {"healthpipe_tables": Tables(home=str(home.root)), "healthpipe_warehouse": Warehouse(home=str(home.root))}
    own = dg.Definitions(jobs=decision_jobs(home), resources=resources(home) | readers)
    return dg.Definitions.merge(*(_of_source(home, source) for source in sources), own)


def definitions_for(home: Home, sources: Iterable[Source] | None = None) -> dg.Definitions:
    parts = []
    problems: dict[str, str] = {}
    if sources is None:
        sources, problems = load_sources(home)
    for source in sources:
        try:
            parts.append(_of_source(home, source))
        except HealthpipeError as error:
            problems[source.name] = str(error)
    parts += [_of_problem(name, problem) for name, problem in problems.items()]
    # For the UI's Materialize button, whose job is none of ours.
    shared = dg.Definitions(resources=resources(home), executor=dg.in_process_executor)
    return dg.Definitions.merge(*parts, dg.Definitions(jobs=decision_jobs(home)), shared)


def _of_problem(name: str, problem: str) -> dg.Definitions:
    """A source that cannot be loaded stays visible, as one asset that says why."""
    key = dg.AssetKey([re.sub(r"\W", "_", name, flags=re.ASCII), "declaration", "error"])
    description = as_markdown(f"{problem} Mend it, and then reload the definitions.")
    return dg.Definitions(assets=[dg.AssetSpec(key, description=description, group_name="not_loaded")])


def _of_source(home: Home, source: Source) -> dg.Definitions:
    settings = resolve(source, home.settings(), {})
    plan = graph_of(home, source, settings)
    raw, *later = table_assets(plan, settings)
    tables = [after_the_fetch(source, raw) if settings.fetch else raw, *later]
    assets = [*tables, published_asset(plan, settings), *(sink_asset(source, name) for name in settings.sinks)]
    checks = source_checks(source, settings)
    selection = dg.AssetSelection.assets(*assets) - dg.AssetSelection.checks(checks)
    jobs = [asset_job(job_name(source), selection, description=source.about or None, run_tags=RETRY_WHOLE)]
    every_check = [key for each in (*assets, checks) for key in each.check_keys]
    about = "Runs the checks on the source as it is now, and counts the rows that readers see."
    jobs.append(asset_job(checks_job_name(source), dg.AssetSelection.checks(*every_check), description=about))
    sensor = inbox_sensor(home, source, list(jobs), every_check)
    if source.drill:
        assets.append(drill_assets(plan))
        about = "Damages a copy of a batch, and scores the rules. It publishes nothing."
        jobs.append(asset_job(job_name(source, drill=True), [*tables, assets[-1]], description=about))
    own = dg.Definitions(
        assets=[*assets, checks],
        jobs=jobs,
        sensors=[sensor],
        schedules=[nightly_schedule(home, source, settings, job_name(source))],
    )
    return dg.Definitions.merge(own, fetch_definitions(home, source, settings)) if settings.fetch else own
