"""The `healthpipe` command. Each command imports what it needs itself, so that the quick ones stay quick."""

import atexit
import gc
import io
import os
import sys

import typer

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
    serving,
    upkeep,
    users,
)
from pipeline.errors import HealthpipeError

app = typer.Typer(
    help="Turns messy deliveries into trusted tables, and accounts for every row.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    running.demo,
    running.run,
    fetching.fetch,
    serving.ui,
    serving.console,
    querying.status,
    querying.sql,
    asking.why,
    querying.files,
    asking.report,
    applying.apply,
    deciding.review,
    deciding.accept,
    deciding.undo,
    deciding.release,
    deciding.reject,
    deciding.decisions,
    deciding.reverse,
    erasing.erase,
    exporting.export,
    exporting.feedback,
    authoring.template,
    authoring.init,
    authoring.sources,
    authoring.describe,
    upkeep.verify,
    upkeep.prune,
    running.drill,
    running.generate,
):
    app.command()(command)
app.command("try")(asking.try_rule)
app.add_typer(users.app, name="users")


def main() -> None:
    gc.set_threshold(100_000, 50, 100)  # At the default, collecting takes a second of importing Dagster.
    atexit.register(gc.freeze)  # Or Python would go through all of Dagster's objects once more before it ends.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "1000")  # Arrow reuses freed blocks, which spares page faults.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Looking for them opens every installed package.
    os.umask(os.umask(0) | 0o007)  # Also for what libraries create.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="healthpipe")
    except HealthpipeError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"Cannot use {error.filename or 'the disk'}: {error.strerror or error}.", file=sys.stderr)
        sys.exit(1)
