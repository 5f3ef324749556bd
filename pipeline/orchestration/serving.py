"""The home's Dagster instance, and the three services of Dagster's guide to production: code, webserver and daemon."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path

import dagster as dg
import yaml

from pipeline.errors import StepError
from pipeline.orchestration.keys import LOCATION
from pipeline.store.disk.files import replacing
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked

SECONDS_TO_STOP = 6
RUN_SCRIPT = "import sys, importlib.metadata as m; m.entry_points(group='console_scripts')[sys.argv.pop(1)].load()()"
"""Runs a command of Dagster's with this Python, wherever its script was installed."""


def prepare_instance(home: Home) -> Path:
    folder = home.dagster_folder()
    if not (settings := folder / "dagster.yaml").exists():
        with replacing(settings) as draft:
            draft.write_bytes((files("pipeline.orchestration") / "dagster.yaml").read_bytes())
    return folder


def turn_telemetry_off(folder: Path) -> bool:
    """Dagster's default is on, and its UI reads only the file. Returns whether the file was changed."""
    path = folder / "dagster.yaml"
    before = path.read_text(encoding="utf-8")
    after = f"{before}\n# Added by healthpipe.\ntelemetry:\n  enabled: false\n"
    with suppress(OSError, yaml.YAMLError):
        if "telemetry" not in (yaml.safe_load(before) or {}) and yaml.safe_load(after):
            path.write_text(after, encoding="utf-8")
            return True
    return False


def serve(home: Home, host: str, port: int, *, read_only: bool) -> None:
    """Until it is interrupted, or one of them ends."""
    folder = home.dagster_folder().resolve()
    with locked(home, "instance"):  # Or the services would all create the instance's tables at once.
        dg.DagsterInstance.from_config(str(folder)).dispose()
    environment = os.environ | {"HEALTHPIPE_HOME": str(home.root), "DAGSTER_HOME": str(folder)}
    environment["DAGSTER_DISABLE_TELEMETRY"] = "yes"  # Nothing is sent, whatever the file says.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    services: dict[str, subprocess.Popen[bytes]] = {}

    with suppress(KeyboardInterrupt), ExitStack() as running:

        def start(name: str, *arguments: object) -> None:
            command = [sys.executable, "-c", RUN_SCRIPT, *map(str, arguments), "--log-level", "warning"]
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
        watch(until=socket.exists)
        web = ["-w", workspace, "-h", host, "-p", port, *(["--read-only"] if read_only else [])]
        start("webserver", "dagster-webserver", *web, "--dagster-log-level", "warning")
        if not read_only:
            start("daemon", "dagster-daemon", "run", "-w", workspace)
        watch(until=lambda: False)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """With whatever it started, so that a run records that it was interrupted."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired, KeyboardInterrupt):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(SECONDS_TO_STOP)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
