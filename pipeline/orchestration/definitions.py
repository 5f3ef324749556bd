import re
from collections.abc import Iterable
from functools import partial

import dagster as dg

from pipeline.errors import HealthpipeError
from pipeline.model.settings import resolve
from pipeline.model.source import Source
from pipeline.orchestration.assets import drill_assets, published_asset, table_assets
from pipeline.orchestration.decisions import decision_jobs
from pipeline.orchestration.fetching import after_the_fetch, fetch_definitions
from pipeline.orchestration.keys import graph_of, job_name
from pipeline.orchestration.metadata import as_markdown
from pipeline.orchestration.reading import readers
from pipeline.orchestration.resources import resources
from pipeline.orchestration.schedules import nightly_schedule
from pipeline.orchestration.sensors import inbox_sensor
from pipeline.orchestration.sinks import sink_asset
from pipeline.orchestration.source_checks import source_checks
from pipeline.sources import load_sources
from pipeline.store.home import Home

# The event log has every line, so the terminal need not.
QUIET = dg.colored_console_logger.configured({"log_level": "CRITICAL"})
# Finished steps are skipped by their fingerprints, and a retry should report them all.
RETRY_WHOLE = {"dagster/retry_strategy": "ALL_STEPS"}


def job_of(home: Home, source: Source) -> dg.JobDefinition:
    return _together(home, [_of_source(home, source)]).resolve_job_def(job_name(source))


def embedded(home: Home, sources: Iterable[Source]) -> dg.Definitions:
    """Without an executor or loggers for the whole location, which are its owner's to choose."""
    own = dg.Definitions(jobs=decision_jobs(home), resources=resources(home) | readers(home))
    return dg.Definitions.merge(*(_of_source(home, source, dg.in_process_executor) for source in sources), own)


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
    return _together(home, [*parts, dg.Definitions(jobs=decision_jobs(home))])


def _together(home: Home, parts: list[dg.Definitions]) -> dg.Definitions:
    # A process per step costs seconds each, and DuckDB uses every core as it is.
    shared = dg.Definitions(resources=resources(home), executor=dg.in_process_executor, loggers={"console": QUIET})
    return dg.Definitions.merge(*parts, shared)


def _of_problem(name: str, problem: str) -> dg.Definitions:
    """A source that cannot be loaded stays visible, as one asset that says why."""
    key = dg.AssetKey([re.sub(r"\W", "_", name, flags=re.ASCII), "declaration", "error"])
    description = as_markdown(f"{problem} Mend it, and then reload the definitions.")
    return dg.Definitions(assets=[dg.AssetSpec(key, description=description, group_name="not_loaded")])


def _of_source(home: Home, source: Source, executor: dg.ExecutorDefinition | None = None) -> dg.Definitions:
    settings = resolve(source, home.settings(), {})
    plan = graph_of(home, source, settings)
    raw, *later = table_assets(plan)
    tables = [after_the_fetch(source, raw) if settings.fetch else raw, *later]
    assets = [*tables, published_asset(plan), *(sink_asset(source, name) for name in settings.sinks)]
    checks = source_checks(home, source, settings)
    selection = dg.AssetSelection.assets(*assets) - dg.AssetSelection.checks(checks)
    job = partial(dg.define_asset_job, executor_def=executor)
    jobs = [job(job_name(source), selection, description=source.about or None, run_tags=RETRY_WHOLE)]
    if source.drill:
        assets.append(drill_assets(plan))
        about = "Damages a copy of a batch, and scores the rules. It publishes nothing."
        jobs.append(job(job_name(source, drill=True), [*tables, assets[-1]], description=about))
    own = dg.Definitions(
        assets=[*assets, checks],
        jobs=jobs,
        sensors=[inbox_sensor(home, source, job_name(source))],
        schedules=[nightly_schedule(home, source, settings, job_name(source))],
    )
    return dg.Definitions.merge(own, fetch_definitions(home, source, settings, executor)) if settings.fetch else own
