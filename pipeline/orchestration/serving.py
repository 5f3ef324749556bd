"""Dagster's three services, as its guide to production has them: a code server, the webserver and the daemon."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml

from pipeline.errors import StepError
from pipeline.orchestration.keys import LOCATION
from pipeline.store.home import Home

SECONDS_TO_STOP = 6


def serve(home: Home, host: str, port: int, *, read_only: bool, meanwhile: Callable[[], None]) -> None:
    """Until it is interrupted, or one of them ends. `meanwhile` is called while the definitions load."""
    folder = home.dagster_folder().resolve()
    environment = os.environ | {"HEALTHPIPE_HOME": str(home.root), "DAGSTER_HOME": str(folder)}
    environment["DAGSTER_DISABLE_TELEMETRY"] = "yes"  # Nothing is sent, whatever the file says.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    services: dict[str, subprocess.Popen[bytes]] = {}

    with suppress(KeyboardInterrupt), ExitStack() as running:

        def start(name: str, *arguments: object) -> None:
            command = [sys.executable, "-m", *map(str, arguments), "--log-level", "warning"]
            # In a folder of its own, since Dagster would load a .env or a `pipeline` package from the working one.
            services[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, cwd=folder, env=environment, process_group=0
            )
            # If this process is killed, the pipe closes, and the service does not live on without it.
            guard = ["sh", "-c", "read line; kill -KILL 0"]
            running.enter_context(subprocess.Popen(guard, stdin=subprocess.PIPE, process_group=services[name].pid))
            running.callback(_stop, services[name])

        def watch(until: Callable[[], bool]) -> None:
            while not until():
                for name, process in services.items():
                    if process.poll() is not None:
                        raise StepError(f"Dagster's {name} has ended with status {process.returncode}.")
                time.sleep(0.2)

        # A socket in a private folder, where a port would let any local user launch runs.
        private = Path(running.enter_context(tempfile.TemporaryDirectory()))
        socket, workspace = private / "code", private / "workspace.yaml"
        location = {"grpc_server": {"socket": str(socket), "location_name": LOCATION}}
        workspace.write_text(yaml.safe_dump({"load_from": [location]}), encoding="utf-8")
        code = ["--socket", socket, "-m", "pipeline.definitions", "--location-name", LOCATION]
        start("code server", "dagster", "code-server", "start", *code)
        meanwhile()
        watch(until=socket.exists)
        web = ["-w", workspace, "-h", host, "-p", port, *(["--read-only"] if read_only else [])]
        start("webserver", "dagster_webserver", *web, "--dagster-log-level", "warning")
        if not read_only:
            start("daemon", "dagster._daemon", "run", "-w", workspace)
        watch(until=lambda: False)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """With whatever it started, so that a run records that it was interrupted."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired, KeyboardInterrupt):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(SECONDS_TO_STOP)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
