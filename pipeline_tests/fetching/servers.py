"""Real servers, started on loopback. Each yields what a client needs."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from pipeline_tests.kit import eventually, free_port, lacking

IS_ROOT = os.geteuid() == 0
PASSWORD = "zq-secret-pw"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def _program(name, package):
    folders = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"], "/usr/sbin"]
    if not (path := shutil.which(name, path=os.pathsep.join(folders))):
        lacking(f"{name} is not installed; on Debian or Ubuntu: apt-get install {package}")
    return path


@contextmanager
def _serving(command, port, **options):
    def is_listening():
        assert process.poll() is None, f"{command[0]} has ended"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(list(map(str, command)), **QUIET, **options) as process:
        try:
            eventually(is_listening)
            yield
        finally:
            process.terminate()


@contextmanager
def _folder_of(user):
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        yield Path(folder)


@contextmanager
def postgresql():
    user, port = "nobody" if IS_ROOT else None, free_port()  # It refuses to run as root.
    with _folder_of(user) as folder:

        def run(tool, *words):
            command = [_program(tool, "postgresql"), "-D", folder / "db", *words]
            subprocess.run(command, user=user, cwd=folder, check=True, **QUIET)

        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        run("initdb", "-U", "test", "-A", "md5", "--pwfile", "password", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "-w", "-l", folder / "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F", "start")
        try:
            yield f"postgresql://test:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@contextmanager
def mariadb():
    port, user = free_port(), getpass.getuser()
    with _folder_of(None) as folder:
        own = ["--no-defaults", f"--datadir={folder / 'db'}", f"--user={user}", "--innodb-log-file-size=4M"]
        subprocess.run([_program("mariadb-install-db", "mariadb-server"), *own, "--skip-test-db"], check=True, **QUIET)
        (folder / "first.sql").write_text(
            f"CREATE DATABASE clinic;\nGRANT ALL ON *.* TO test@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
        own += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder / 'socket'}", "--skip-name-resolve"]
        own += [f"--init-file={folder / 'first.sql'}", "--sql-mode=", "--character-set-server=utf8mb4"]
        with _serving([_program("mariadbd", "mariadb-server"), *own], port):
            yield f"mysql://test:{PASSWORD}@127.0.0.1:{port}/clinic"


@contextmanager
def sshd():
    """Its SFTP is read-only, so a fetch that tried to write there would fail."""
    port = free_port()
    with _folder_of(None) as folder:
        for key in ("host", "client", "stranger"):
            subprocess.run(
                [_program("ssh-keygen", "openssh-server"), "-qN", "", "-t", "ed25519", "-f", folder / key], check=True
            )
        for key in ("host", "stranger"):
            (folder / f"{key}.known").write_text(f"[127.0.0.1]:{port} {(folder / f'{key}.pub').read_text()}")
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/client.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            "Subsystem sftp internal-sftp -R\n"
        )
        if IS_ROOT:
            Path("/run/sshd").mkdir(exist_ok=True)
        with _serving([_program("sshd", "openssh-server"), "-D", "-f", folder / "config"], port):
            yield SimpleNamespace(url=f"sftp://{getpass.getuser()}@127.0.0.1:{port}", keys=folder)


@contextmanager
def s3():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop()
