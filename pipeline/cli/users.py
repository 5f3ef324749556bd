"""Commands for the console's accounts."""

import json
import sys
from dataclasses import replace
from enum import StrEnum
from typing import Annotated

import typer

from pipeline.cli.display import print_table
from pipeline.cli.opening import open_home
from pipeline.cli.options import AsJson, HomePath
from pipeline.errors import UsageError, suggest
from pipeline.store.deciding.accounts import Account, account_name, changing_accounts, hash_of, read_accounts
from pipeline.store.disk.home import Home

app = typer.Typer(help="Add, change and remove the console's accounts.", no_args_is_help=True, rich_markup_mode=None)


class RoleName(StrEnum):
    viewer = "viewer"
    uploader = "uploader"
    steward = "steward"


Name = Annotated[str, typer.Argument(help="What the person signs in with.")]
Sources = Annotated[list[str] | None, typer.Option("--source", help="Limit it to this source. May be repeated.")]
Senders = Annotated[list[str] | None, typer.Option("--sender", help="Limit it to this sender. May be repeated.")]


@app.command()
def add(
    name: Name,
    role: Annotated[RoleName, typer.Option()] = RoleName.viewer,
    sources: Sources = None,
    senders: Senders = None,
    home: HomePath = None,
) -> None:
    """Add an account. Its password is asked for, or read from standard input."""
    place, name = open_home(home), account_name(name)
    account = Account(name, role.value, _known(place, sources), _named(senders), hash_of(_new_password()))
    with changing_accounts(place) as accounts:
        if name in accounts:
            raise UsageError(f"There is an account '{name}' already; `healthpipe users change` changes it.")
        accounts[name] = account
    _show([account])


@app.command()
def change(
    name: Name,
    role: Annotated[RoleName | None, typer.Option()] = None,
    sources: Sources = None,
    senders: Senders = None,
    unlimited: Annotated[bool, typer.Option("--no-limits", help="First lift its limits.")] = False,
    home: HomePath = None,
) -> None:
    """Change an account's role or limits. What is not given stays."""
    place = open_home(home)
    with changing_accounts(place) as accounts:
        was = _find(accounts, name)
        accounts[was.name] = account = replace(
            was,
            role=role.value if role else was.role,
            sources=_known(place, sources) or (() if unlimited else was.sources),
            senders=_named(senders) or (() if unlimited else was.senders),
        )
    _show([account])


@app.command()
def password(name: Name, home: HomePath = None) -> None:
    """Set a new password, which signs the person out."""
    place, hashed = open_home(home), hash_of(_new_password())
    with changing_accounts(place) as accounts:
        was = _find(accounts, name)
        accounts[was.name] = replace(was, password_hash=hashed)
    print(f"{was.name} has a new password, and is signed out.")


@app.command()
def remove(name: Name, home: HomePath = None) -> None:
    """Remove an account, which signs the person out. Their decisions stay."""
    with changing_accounts(open_home(home)) as accounts:
        removed = accounts.pop(_find(accounts, name).name)
    print(f"Removed {removed.name}.")


@app.command("list")
def list_accounts(as_json: AsJson = False, home: HomePath = None) -> None:
    """List the accounts."""
    accounts = list(read_accounts(open_home(home)).values())
    if as_json:
        print(json.dumps([{key: getattr(a, key) for key in ("name", "role", "sources", "senders")} for a in accounts]))
    elif accounts:
        _show(accounts)
    else:
        print("There are no accounts, so the console is opened with the link that it prints.")


def _show(accounts: list[Account]) -> None:
    rows = ([a.name, a.role, ", ".join(a.sources) or "all", ", ".join(a.senders) or "all"] for a in accounts)
    print_table(["name", "role", "sources", "senders"], rows)


def _find(accounts: dict[str, Account], name: str) -> Account:
    if (known := account_name(name)) not in accounts:
        raise UsageError(f"There is no account '{known}'; {suggest(known, accounts)}")
    return accounts[known]


def _known(home: Home, sources: list[str] | None) -> list[str]:
    from pipeline.sources import find_source

    return [find_source(home, name).name for name in sources or ()]


def _named(senders: list[str] | None) -> list[str]:
    if not all(names := [sender.strip() for sender in senders or ()]):
        raise UsageError("--sender takes a sender's name, as audit.senders has it.")
    return names


def _new_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline().rstrip("\r\n")
