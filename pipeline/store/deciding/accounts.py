"""Who may use the console, and what each has seen unmasked."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from pipeline.errors import UsageError
from pipeline.store.disk.files import make_folder, now, write_json
from pipeline.store.disk.home import Home
from pipeline.store.disk.locks import locked
from pipeline.store.disk.records import read_record

if TYPE_CHECKING:
    from argon2 import PasswordHasher

Role = Literal["viewer", "uploader", "steward"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do what those before it may."""
SHORTEST_PASSWORD = 12
LONGEST_PASSWORD = 1000


@dataclass(frozen=True)
class Account:
    name: str
    role: Role
    sources: Sequence[str] = ()
    senders: Sequence[str] = ()
    """Empty means all, in both."""
    password_hash: str = field(default="", repr=False)

    def acts_as(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def sees(self, source: str) -> bool:
        return not self.sources or source in self.sources


def _folder(home: Home) -> Path:
    return home.root / "accounts"


def read_accounts(home: Home) -> dict[str, Account]:
    path = _folder(home) / "users.json"
    return {account.name: account for account in read_record(path, list[Account])} if path.exists() else {}


@contextmanager
def changing_accounts(home: Home) -> Iterator[dict[str, Account]]:
    with locked(home.create(), "accounts"):
        yield (accounts := read_accounts(home))
        write_json(_folder(home) / "users.json", list(accounts.values()))


def account_name(typed: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", name := typed.strip().casefold()):
        raise UsageError("An account's name is up to 64 letters, digits and the signs . _ @ + -")
    return name


@cache
def hasher() -> "PasswordHasher":
    try:
        from argon2 import PasswordHasher
    except ImportError:
        raise UsageError("Accounts need the `accounts` extra: pip install '.[accounts]'.") from None
    return PasswordHasher()


def hash_of(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= LONGEST_PASSWORD:
        raise UsageError(f"A password has {SHORTEST_PASSWORD} to {LONGEST_PASSWORD:,} characters.")
    return hasher().hash(password)


def has_password(account: Account | None, password: str) -> bool:
    """Takes as long for an unknown name as for a known one."""
    checker = hasher()
    from argon2.exceptions import InvalidHashError, VerificationError

    if account is None:
        checker.hash(password)
        return False
    with suppress(VerificationError, InvalidHashError):
        return checker.verify(account.password_hash, password)
    return False


def log_look(home: Home, who: str, page: str, **place: str | int | None) -> None:
    """A row of `audit.looks`. It is on disk before the page is sent."""
    line = json.dumps({"looked_at": now(), "who": who, "page": page, **place})
    with (make_folder(_folder(home)) / "looks.jsonl").open("a") as log:
        # The line end comes first, so that a line which a kill cut short spoils no other.
        log.write(f"\n{line}")
        log.flush()
        os.fsync(log.fileno())


def logged_looks(home: Home) -> list[dict[str, object]]:
    path, looks = _folder(home) / "looks.jsonl", []
    for line in path.read_text().splitlines() if path.exists() else ():
        with suppress(ValueError):
            looks.append(json.loads(line))
    return looks
