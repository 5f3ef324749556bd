"""Commands that start a server."""

import os
import socket
import sys
from typing import Annotated

import typer

from pipeline.cli.opening import open_home
from pipeline.cli.options import HomePath
from pipeline.errors import UsageError


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3000,
    host: Annotated[str, typer.Option(help="The UI has no login, so think before leaving loopback.")] = "127.0.0.1",
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Only show. Another `ui` must run the sensors and schedules.")
    ] = False,
    home: HomePath = None,
) -> None:
    """Start the Dagster UI, with the inbox sensors and nightly schedules."""
    from pipeline.orchestration.serving import prepare_instance, serve, turn_telemetry_off
    from pipeline.sources import load_sources
    from pipeline.store.disk.files import make_folder

    require_free(host, port)
    place = open_home(home)
    sources, problems = load_sources(place)
    for problem in problems.values():
        print(problem, file=sys.stderr)
    if turn_telemetry_off(prepare_instance(place.create())):
        print(f"Turned Dagster's telemetry off in {place.dagster_folder() / 'dagster.yaml'}.", file=sys.stderr)
    for source in sources:
        make_folder(place.inbox(source.name))
    inbox = f"Drop deliveries in {place.inbox('<source>')}."
    print(f"Starting on http://{host}:{port}. {'It only shows, and runs nothing.' if read_only else inbox}", flush=True)
    serve(place, host, port, read_only=read_only)


def console(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3001,
    max_upload_mb: Annotated[int, typer.Option(min=1, help="The largest upload, in megabytes.")] = 50,
    public_url: Annotated[str, typer.Option(metavar="https://HOST", help="Its address behind a TLS proxy.")] = "",
    host: Annotated[str, typer.Option(help="Only for a proxy on another machine.")] = "127.0.0.1",
    home: HomePath = None,
) -> None:
    """Start the web pages for people without a terminal."""
    import secrets

    import uvicorn

    from pipeline.console import console_app
    from pipeline.console.guard import public_origin
    from pipeline.store.deciding.accounts import hasher, read_accounts

    place, origin = open_home(home), public_origin(public_url)
    if host not in ("127.0.0.1", "localhost") and not origin:
        raise UsageError("Beyond loopback, the console needs a TLS proxy in front; give its address with --public-url.")
    require_free(host, port)
    token, address = secrets.token_urlsafe(24), origin or f"http://127.0.0.1:{port}"
    if has_accounts := bool(read_accounts(place)):
        hasher()
    app = console_app(place, port, token, max_upload_mb * 2**20, origin)
    print(f"Open {address}/ and sign in." if has_accounts else f"Open {address}/?token={token}", flush=True)
    # An access log would hold the token.
    uvicorn.run(app, host=host, port=port, access_log=False, log_level="warning", proxy_headers=False)


def require_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port} ({os.strerror(error.errno or 0)}); try another --port."
        ) from None
