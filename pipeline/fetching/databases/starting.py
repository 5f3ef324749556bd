"""Drafts a source from a database, and adds the setting that fetches it."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

import sqlalchemy as sa

from pipeline.drafting import Draft, place_for, settings_given, write_draft
from pipeline.drafting.database import profile_schema
from pipeline.drafting.profile import TableProfile
from pipeline.drafting.render import on_one_line, render_source
from pipeline.errors import UsageError, suggest
from pipeline.fetching.databases.choosing import dialect_for
from pipeline.fetching.databases.dialects import Dialect
from pipeline.messages import counted
from pipeline.model.settings.environment import FROM_THE_ENVIRONMENT, from_environment
from pipeline.store.disk.files import write_text
from pipeline.store.disk.home import Home

HEADING = "Drafted from the database's schema. Its references only warn. Mark the identifying columns."
SECRET = re.compile("(?i)pass|pwd|secret|token|odbc")


def draft_from_database(
    home: Home, name: str, origin: str, tables: Sequence[str], overrides: Mapping[str, str]
) -> Draft:
    target = place_for(home, name)
    if not origin.startswith(FROM_THE_ENVIRONMENT):
        origin = _as_seen_from(home, origin)
    options = settings_given(name, {**overrides, "fetch.from": origin}).fetch
    assert options
    dialect = dialect_for(from_environment(origin, "The database's URL").strip(), options, home.root)
    given = {key.removeprefix("fetch."): value for key, value in overrides.items() if key.startswith("fetch.")}
    written = _without_password(origin, name) | given
    settings = _settings_with(home, name, written)
    with dialect.snapshot() as db:
        profiles = profile_schema(sa.inspect(db.db), db.schema, _chosen(db, tables))
    write_draft(target, render_source(name, profiles, HEADING, mode="merge"), profiles[0])
    write_text(home.root / "healthpipe.toml", settings)
    summary = [on_one_line(line) for table in profiles for line in _summary(table)]
    summary.append(f"Added [{name}.fetch] to healthpipe.toml.")
    if "password" in written:
        summary.append(f"The password is not in it; put that in {written['password'].partition(':')[2]}.")
    return Draft(target, summary)


def _as_seen_from(home: Home, origin: str) -> str:
    """A path on the command line starts from the current folder, and one in the settings from the home."""
    path = Path(origin.removeprefix("sqlite:///"))
    return (
        f"sqlite:///{home.portable(path.resolve())}" if origin.startswith("sqlite:///") and path.is_file() else origin
    )


def _without_password(origin: str, name: str) -> dict[str, str]:
    if origin.startswith((FROM_THE_ENVIRONMENT, "sqlite")):
        return {"from": origin}
    url = sa.make_url(origin)
    # A bare @ in a password leaves the rest of it in the host's name.
    if origin.count("@") > 1 or any(map(SECRET.search, url.query)):
        raise UsageError("Put this URL in an environment variable, and give env:NAME, since it may hold a secret.")
    bare = sa.URL.create(url.drivername, url.username, None, url.host, url.port, url.database, url.query)
    password = {"password": f"{FROM_THE_ENVIRONMENT}{name.upper()}_PASSWORD"} if url.password else {}
    return {"from": bare.render_as_string()} | password


def _settings_with(home: Home, name: str, fetch: Mapping[str, str]) -> str:
    """Returns the text of healthpipe.toml, with its own lines as they are."""
    path = home.settings().folder / "healthpipe.toml"  # This says so if the file is not valid as it is.
    before = path.read_text(encoding="utf-8-sig").rstrip() if path.exists() else ""
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in fetch.items())
    text = "\n".join([before, "", f"[{name}.fetch]", *lines]).lstrip("\n")
    try:
        tomllib.loads(text)
    except ValueError:
        raise UsageError(f"{path} has settings for fetching {name} already; remove them, or rename it.") from None
    return text


def _chosen(db: Dialect, wanted: Sequence[str]) -> list[str]:
    """A view is drafted only if it is named."""
    for table in wanted:
        if table not in db.tables:
            raise UsageError(f"The database has no table '{table}'; {suggest(table, db.tables)}")
    if not (chosen := list(dict.fromkeys(wanted)) or sorted(db.own_tables())):
        raise UsageError("The database shows this user no table; name a schema with --set fetch.schema=NAME.")
    return chosen


def _summary(table: TableProfile) -> list[str]:
    parts = [counted(len(table.columns), "column"), f"key {' and '.join(table.key)}" if table.key else "no key"]
    parts += [f"version {table.version}"] if table.version else []
    offers = [f"- To leave out the rows that are marked, take the # from {offer[:-1]}." for offer in table.offers]
    return [f"{table.name}: {', '.join(parts)}.", *offers, *(f"- {note}" for note in table.notes)]
