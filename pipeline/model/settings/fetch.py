"""The settings that say where a source's deliveries come from."""

from typing import Annotated

from pydantic import AfterValidator, Field

from pipeline.model.settings.environment import FROM_THE_ENVIRONMENT
from pipeline.model.settings.strict import Strict


def _names_a_variable(text: str) -> str:
    if not text.startswith(FROM_THE_ENVIRONMENT):
        raise ValueError("keep it in the environment, and write env:NAME")
    return text


Secret = Annotated[str, AfterValidator(_names_a_variable)]


class FetchSettings(Strict):
    origin: str = Field(alias="from", min_length=1, repr=False)
    """The origin is a URL, a folder, `python:module:function`, or `env:NAME` for any of those."""
    user: str | None = None
    """SFTP and ODK Central sign in as this user. For FHIR, it is the client's id."""
    password: Secret | None = None
    token: Secret | None = None
    key_file: str | None = None
    """SFTP and FHIR sign in with this private key. Paths start from the home."""

    known_hosts: str = "~/.ssh/known_hosts"
    one_delivery: bool | None = None
    """The folder is one delivery, or each thing in it is. By default it is one if a file there is a table's."""

    in_schema: str | None = Field(default=None, alias="schema")
    queries: dict[str, str] = {}
    """A table that is listed here is fetched with its query."""
    archived: list[str] = []
    """The owner of these tables moves old rows elsewhere, so a row that is gone there stays here."""

    overlap_minutes: int = Field(default=60, ge=0, le=10**7)
    """A FHIR export asks again for what changed in this long a time before the last one."""
    key_id: str | None = None
    scope: str = "system/*.read"
    records_at_once: int = Field(default=200, ge=1)
