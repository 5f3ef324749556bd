"""Starts a whole cluster on loopback: PostgreSQL, Redis, Celery workers, and Dagster's UI and daemon."""

import argparse
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pipeline.errors import HealthpipeError, StepError, UsageError
from pipeline.store.disk.files import make_folder, write_text
from pipeline.store.disk.home import Home

HERE = Path(__file__).resolve().parent


class Cluster(ExitStack):
    def __init__(self, home: Home) -> None:
        super().__init__()
        self.home = home
        self.folder = make_folder(home.create().root / "cluster")
        self.environment = dict(os.environ)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        if not (secret := self.folder / "password").exists():
            write_text(secret, secrets.token_hex(16))
        self._password = secret.read_text().strip()

    def start(self, workers: int, port: int) -> None:
        shutil.copy(HERE / "dagster.yaml", self.folder)
        self.environment |= {
            "HEALTHPIPE_HOME": str(self.home.root),
            "DAGSTER_HOME": str(self.folder),
            "HEALTHPIPE_POSTGRES_URL": self._postgres(),
            "HEALTHPIPE_REDIS_URL": self._redis(),
            "HEALTHPIPE_RUNS_AT_ONCE": str(workers),
            "PYTHONPATH": os.pathsep.join(filter(None, (str(HERE), os.environ.get("PYTHONPATH")))),
        }
        self._launch("ui", [sys.executable, "-m", "pipeline", "ui", "--port", port], port)
        for name in (f"worker{number}" for number in range(1, workers + 1)):
            self._launch(name, [sys.executable, "-m", "celery", "-A", "dagster_celery.app", "worker", "-n", name])

    def _postgres(self) -> str:
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        tools, port = Path(debian[-1] if debian else _program("initdb", "postgresql")).resolve().parent, _free_port()
        place, user = self.folder, None
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root, and no other user can enter the home.
            place, user = Path(self.enter_context(tempfile.TemporaryDirectory())), "nobody"
            shutil.chown(place, user)
        if not (data := place / "postgres").exists():
            command: list[Any] = [
                tools / "initdb",
                "-D",
                data,
                "-U",
                "dagster",
                "-A",
                "scram-sha-256",
                "-E",
                "UTF8",
                "--no-locale",
            ]
            with tempfile.NamedTemporaryFile("w", dir=place) as password:
                print(self._password, file=password, flush=True)
                shutil.chown(password.name, user or os.geteuid())
                subprocess.run(
                    [*command, "--pwfile", password.name], user=user, cwd=place, check=True, stdout=subprocess.DEVNULL
                )
        self._launch(
            "postgres",
            [tools / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""],
            port,
            user=user,
            cwd=place,
        )
        return f"postgresql+psycopg2://dagster:{self._password}@127.0.0.1:{port}/postgres"

    def _redis(self) -> str:
        port, config = _free_port(), self.folder / "redis.conf"
        write_text(config, f"bind 127.0.0.1\nport {port}\nrequirepass {self._password}\nappendonly yes")
        self._launch("redis", [_program("redis-server", "redis-server"), config], port)
        return f"redis://:{self._password}@127.0.0.1:{port}/0"

    def _launch(self, name: str, command: list[Any], port: int | None = None, **options: Any) -> None:
        with (log := self.folder / f"{name}.log").open("ab") as output:
            options = {"cwd": self.folder, "env": self.environment, "start_new_session": True, **options}
            self.processes[name] = process = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, **options
            )
        self.callback(_stop, process)
        while port and not _answers(port):
            if process.poll() is not None:
                raise StepError(f"{name} did not start; see {log}.")
            time.sleep(0.2)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(20)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _program(name: str, package: str) -> str:
    if path := shutil.which(name):
        return path
    raise UsageError(f"{name} is not installed; on Debian: apt-get install {package}")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _answers(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--port", type=int, default=3000)
    options = parser.parse_args()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        if not find_spec("dagster_celery"):
            raise UsageError("Install healthpipe's extra `cluster` first.")
        if _answers(options.port):
            raise UsageError(f"Port {options.port} is in use; try another --port.")
        with suppress(KeyboardInterrupt), Cluster(Home.locate(options.home)) as cluster:
            cluster.start(options.workers, options.port)
            print(f"The UI is on http://127.0.0.1:{options.port}, and the logs in {cluster.folder}.", flush=True)
            cluster.processes["ui"].wait()
    except HealthpipeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
