"""The `healthpipe` command. Each command imports what it needs itself, so that the quick ones stay quick."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import typer
from typer.core import TyperGroup

from pipeline.cli import (
    applying,
    asking,
    authoring,
    deciding,
    erasing,
    exporting,
    fetching,
    querying,
    running,
    samples,
    serving,
    upkeep,
    users,
)
from pipeline.errors import HealthpipeError

GROUPS: dict[str, list[Callable[..., None]]] = {
    "Start": [samples.demo, authoring.init, samples.generate],
    "Load deliveries": [running.run, fetching.fetch],
    "Open in a browser": [serving.console, serving.ui],
    "Ask": [querying.status, querying.sql, asking.why, querying.files, asking.report],
    "Decide": [
        deciding.accept,
        deciding.undo,
        deciding.release,
        deciding.reject,
        deciding.review,
        deciding.decisions,
        deciding.reverse,
        erasing.erase,
    ],
    "Hand out": [exporting.export, exporting.feedback, authoring.template],
    "Change the rules": [authoring.sources, authoring.describe, asking.try_rule, applying.apply, running.drill],
    "Look after the home": [upkeep.verify, upkeep.prune],
}


def _name_of(command: Callable[..., None]) -> str:
    return "try" if command is asking.try_rule else command.__name__


class _GroupedHelp(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        groups = {title: list(map(_name_of, commands)) for title, commands in GROUPS.items()}
        groups["Look after the home"].append("users")
        for title, names in groups.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<9}", self.commands[name].get_short_help_str(100)) for name in names])


def app_for(words: Sequence[str] = ()) -> typer.Typer:
    """Typer works out the options of every command that it has, so it is given only the one that the words name."""
    app = typer.Typer(
        cls=_GroupedHelp,
        help="Turns messy deliveries into trusted tables, and accounts for every row.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    every = list(chain.from_iterable(GROUPS.values()))
    for command in [each for each in every if _name_of(each) in words[:1]] or every:
        app.command(_name_of(command))(command)
    app.add_typer(users.app, name="users")
    return app


def main() -> None:
    gc.set_threshold(100_000, 50, 100)  # At the default, collecting takes a second of importing Dagster.
    atexit.register(gc.freeze)  # Or Python would go through all of Dagster's objects once more before it ends.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1000")  # Arrow reuses freed blocks, which spares page faults.
    bytes(30 * 2**20)  # So does glibc, with blocks up to the largest that it has seen freed.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # Or NumPy's idle threads spin for a tenth of a second.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Looking for them opens every installed package.
    os.umask(os.umask(0) | 0o007)  # Also for what libraries create.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app_for(sys.argv[1:])(prog_name="healthpipe")
    except HealthpipeError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"Cannot use {error.filename or 'the disk'}: {error.strerror or error}.", file=sys.stderr)
        sys.exit(1)
