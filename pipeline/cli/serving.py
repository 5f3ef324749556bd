"""Commands that start a server."""

import os
import signal
import socket
import sys
from importlib.resources import files
from typing import Annotated

import typer

from pipeline.cli.options import HomePath
from pipeline.errors import UsageError
from pipeline.store.home import Home


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3000,
    host: Annotated[str, typer.Option(help="The UI has no login, so think before leaving loopback.")] = "127.0.0.1",
    home: HomePath = None,
) -> None:
    """Start the Dagster UI, with the inbox sensors and nightly schedules."""
    from pipeline.orchestration.instance import open_instance, turn_telemetry_off
    from pipeline.sources import load_sources
    from pipeline.store.files import make_folder

    require_free(host, port)
    place = Home.locate(home)
    sources, problems = load_sources(place)
    for problem in problems.values():
        print(problem, file=sys.stderr)
    open_instance(place.create()).dispose()
    if turn_telemetry_off(place.dagster_folder()):
        print(f"Turned Dagster's telemetry off in {place.dagster_folder() / 'dagster.yaml'}.", file=sys.stderr)
    for source in sources:
        make_folder(place.inbox(source.name))
    print(f"Starting on http://{host}:{port}. Drop deliveries in {place.inbox('<source>')}.", flush=True)
    workspace = str(files("pipeline.orchestration") / "workspace.yaml")
    command = [sys.executable, "-m", "dagster", "dev", "-w", workspace, "-h", host, "-p", str(port)]
    environment = {"HEALTHPIPE_HOME": str(place.root), "DAGSTER_HOME": str(place.dagster_folder().resolve())}
    environment["DAGSTER_DISABLE_TELEMETRY"] = "yes"  # Nothing is sent, whatever the file says.
    environment["PYTHONWARNINGS"] = "ignore:Function `dev_command` is superseded"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # If inherited as ignored, Dagster ignores SIGTERM too.
    os.chdir(environment["DAGSTER_HOME"])  # Dagster would load a .env or a `pipeline` folder from here.
    os.execve(sys.executable, [*command, "--log-level", "warning"], os.environ | environment)


def console(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3001,
    max_upload_mb: Annotated[int, typer.Option(min=1, help="The largest upload, in megabytes.")] = 50,
    home: HomePath = None,
) -> None:
    """Start the reviewers' web pages, on loopback."""
    import secrets

    import uvicorn

    from pipeline.console import console_app

    require_free("127.0.0.1", port)
    token = secrets.token_urlsafe(24)
    app = console_app(Home.locate(home), port, token, max_upload_mb * 2**20)
    print(f"Open http://127.0.0.1:{port}/?token={token}", flush=True)
    # An access log would hold the token.
    uvicorn.run(app, host="127.0.0.1", port=port, access_log=False, log_level="warning", proxy_headers=False)


def require_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port} ({os.strerror(error.errno or 0)}); try another --port."
        ) from None
