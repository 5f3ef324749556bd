"""A folder on an SFTP server whose key is known."""

import logging
import posixpath
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import paramiko
from fsspec import AbstractFileSystem
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from pipeline.fetching.base import FetchError, Job
from pipeline.fetching.files import Files
from pipeline.web import SECONDS_TO_CONNECT, TIMEOUT

# It logs whole traces, which name remote files.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class _RefuseUnknown(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
        raise FetchError(
            f"The server's key, {key.fingerprint}, is not in the file of known hosts; "
            "check it with the server's owner, and add it with ssh-keyscan."
        )


class _OverOwnClient(SFTPFileSystem):  # type: ignore[misc]
    """fsspec's own connection trusts any key."""

    cachable = False

    def _connect(self) -> None:
        self.client = self.ssh_kwargs["client"]
        self.ftp = self.client.open_sftp()
        self.ftp.get_channel().settimeout(TIMEOUT)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path  # It is no URL, and a name may have # or ? in it.


def _trust(client: paramiko.SSHClient, known_hosts: Path) -> None:
    """paramiko's own reading fails at a line that has a marker, such as @cert-authority."""
    lines = [line.split() for line in known_hosts.read_text(errors="replace").splitlines()]
    revoked = {words[3] for words in lines if words[3:] and words[0] == "@revoked"}
    for words in lines:
        if words[2:] and not words[0].startswith(("@", "#")) and words[2] not in revoked:
            with suppress(InvalidHostKey, paramiko.SSHException):
                entry = HostKeyEntry.from_line(" ".join(words))
                for host in entry.hostnames if entry else ():
                    client.get_host_keys().add(host, entry.key.get_name(), entry.key)


class Sftp(Files):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._url = urlsplit(job.address)
        path = unquote(self._url.path or "/~/")
        self.root = posixpath.normpath(path.removeprefix("/~/"))  # The user's own folder is ".".
        self.where = f"sftp://{self._url.netloc.rpartition('@')[2]}{self._url.path}"

    @contextmanager
    def connect(self) -> Iterator[AbstractFileSystem]:
        job, url = self.job, self._url
        password = job.given("password") or unquote(url.password or "") or None
        key_file = str(job.path("key_file")) if job.options.key_file else None
        with closing(paramiko.SSHClient()) as client:
            _trust(client, job.path("known_hosts"))
            client.set_missing_host_key_policy(_RefuseUnknown())
            try:
                client.connect(
                    url.hostname,
                    url.port or 22,
                    job.given("user") or unquote(url.username or "") or None,
                    password,
                    key_filename=key_file,
                    allow_agent=not (key_file or password),
                    look_for_keys=not (key_file or password),
                    timeout=SECONDS_TO_CONNECT,
                )
            except paramiko.BadHostKeyException:
                raise FetchError("The server's key is not the one in the file of known hosts; ask its owner.") from None
            except (paramiko.SSHException, EOFError):
                raise FetchError(
                    "The server refused the user, the key or the password, or does not speak SSH."
                ) from None
            except OSError:
                raise FetchError("The server cannot be reached.") from None
            yield _OverOwnClient(url.hostname, client=client)
