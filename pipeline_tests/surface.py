"""Every public name, as lines of text."""

import inspect
import tempfile
from importlib import import_module
from pathlib import Path

import typer

from pipeline.cli import app
from pipeline.console import ROUTES
from pipeline.model.settings import Dhis2Settings, Settings, SinkSettings, TableSettings
from pipeline.orchestration.definitions import definitions_for
from pipeline.sources import load_sources
from pipeline.store import audit
from pipeline.store.home import Home


def surface():
    for module in map(import_module, ("pipeline", "pipeline.signals", "pipeline.testing", "pipeline.dagster")):
        for name in module.__all__:
            parameters = inspect.signature(getattr(module, name)).parameters.values()
            for at, each in enumerate(parameters):
                place = "" if each.kind is each.KEYWORD_ONLY else f" at {at}"
                yield f"python {module.__name__}.{name} {each.name}{place}"
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"command {name} {flag}" for each in command.params for flag in (*each.opts, *each.secondary_opts))
    yield from (f"route {method} {path}" for methods, path, *_ in ROUTES for method in methods.split())
    for model in (Settings, TableSettings, SinkSettings, Dhis2Settings):
        yield from (f"setting {model.__name__} {name}" for name in model.model_fields)
    for table in ("FINDINGS", "REVIEWS", "LEDGER", "RUNS", "DECISIONS", "VERDICTS"):
        yield from (f"sql audit.{table.lower()} {column}" for column in getattr(audit, table))
    with tempfile.TemporaryDirectory() as folder:
        sources = load_sources(Home(Path(folder)))[0]
        repository = definitions_for(Home(Path(folder))).get_repository_def()
    yield from (f"setting {source.name} {name}" for source in sources for name in source.parameters)
    graph = repository.asset_graph
    yield from (f"asset {key.to_user_string()}" for key in graph.get_all_asset_keys())
    yield from (f"check {key.asset_key.to_user_string()} {key.name}" for key in graph.asset_check_keys)
    yield from (f"job {name}" for name in repository.job_names)
    yield from (f"trigger {each.name}" for each in (*repository.sensor_defs, *repository.schedule_defs))


def released():
    """What commit 85b8d8a had. Lines are added at each release, and never removed."""
    return Path(__file__).with_name("released.txt").read_text().splitlines()
