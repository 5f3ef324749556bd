"""A setting that is written as `env:NAME` has its value in that environment variable."""

import os

from pipeline.errors import UsageError

FROM_THE_ENVIRONMENT = "env:"


def looked_up(given: str) -> str:
    """Returns the setting's value, which is empty if its variable is not set."""
    name = given.removeprefix(FROM_THE_ENVIRONMENT)
    return given if name == given else os.environ.get(name, "")


def from_environment(given: str, needed_by: str) -> str:
    """The setting's value. `needed_by` begins the sentence that says that its variable is not set."""
    if not (value := looked_up(given)) and given:
        name = given.removeprefix(FROM_THE_ENVIRONMENT)
        shown = name if name.isidentifier() and name.isupper() else "that it names"  # It may be the secret itself.
        raise UsageError(f"{needed_by} needs the environment variable {shown}, which is not set.")
    return value
