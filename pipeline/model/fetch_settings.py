"""The settings that say where a source's deliveries come from."""

from typing import Annotated

from pydantic import AfterValidator, Field

from pipeline.model.environment import FROM_THE_ENVIRONMENT
from pipeline.model.strict import Strict


def _names_a_variable(text: str) -> str:
    if not text.startswith(FROM_THE_ENVIRONMENT):
        raise ValueError("keep it in the environment, and write env:NAME")
    return text


Secret = Annotated[str, AfterValidator(_names_a_variable)]


class FetchSettings(Strict):
    origin: str = Field(alias="from", min_length=1, repr=False)
    """A URL, a folder, `python:module:function`, or `env:NAME` for any of those."""
    user: str | None = None
    """For SFTP and ODK Central; for FHIR, the client's id."""
    password: Secret | None = None
    token: Secret | None = None
    key_file: str | None = None
    """A private key, for SFTP or FHIR. Paths start from the home."""

    known_hosts: str = "~/.ssh/known_hosts"
    one_delivery: bool | None = None
    """Whether the folder is one delivery, or each thing in it is. Default: one, if a file there is a table's."""

    in_schema: str | None = Field(default=None, alias="schema")
    queries: dict[str, str] = {}
    """By table."""
    archived: list[str] = []
    """The tables whose owner moves old rows elsewhere, so that a row which is gone there stays here."""

    overlap_minutes: int = Field(default=60, ge=0, le=10**7)
    """For FHIR."""
    key_id: str | None = None
    scope: str = "system/*.read"
    records_at_once: int = Field(default=200, ge=1)
