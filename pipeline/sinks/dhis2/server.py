"""Posts to a DHIS2 server, and reads its import summary."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from pipeline.errors import StepError, UsageError
from pipeline.model.settings.environment import FROM_THE_ENVIRONMENT, from_environment
from pipeline.sinks.dhis2.conflicts import Summary
from pipeline.web import Client, WebError, is_encrypted

GREGORIAN = ("iso8601", "gregorian")
JSON = {"Accept": "application/json"}


class Server:
    def __init__(self, url: str, token_variable: str) -> None:
        try:
            parts = urlsplit(url)
            is_plain = parts.hostname and parts.port != 0 and "@" not in url and not (parts.query or parts.fragment)
        except ValueError:
            is_plain = False
        if not is_plain:
            raise UsageError(f"Write the DHIS2 address as https://host/path, and put the token in {token_variable}.")
        if not is_encrypted(url):
            raise UsageError("The DHIS2 address must start with https://, or the token would travel in the clear.")
        self._token = from_environment(FROM_THE_ENVIRONMENT + token_variable, "The DHIS2 access token").strip()
        if not re.fullmatch(r"[!-~]+", self._token):
            raise UsageError(f"Put a DHIS2 personal access token in the environment variable {token_variable}.")
        self.address = re.sub(r"(/api(/\d+)?(/dataValueSets)?)?/*$", "", url, count=1)
        self._client = Client(f"DHIS2 at {self.address}", scheme="ApiToken")
        self._client.token = lambda: self._token

    def refuse_another_calendar(self) -> None:
        """DHIS2 reads a period in its own calendar, so a Nepali server would take 202603 for June 1969."""
        try:
            info = self._client.json("GET", f"{self.address}/api/system/info", headers=JSON)
        except WebError as error:
            raise StepError(f"{error} Its calendar could not be read, and nothing was imported.") from None
        calendar = str(info.get("calendar")) if isinstance(info, dict) else ""
        if calendar not in GREGORIAN:
            which = f"uses the {calendar} calendar" if re.fullmatch("[a-z]{1,20}", calendar) else "names no calendar"
            raise StepError(
                f"DHIS2 at {self.address} {which}, and would misread Gregorian periods, so nothing was imported."
            )

    def post(self, resource: str, content: Mapping[str, object], *, dry_run: bool) -> Summary:
        """Importing the same values twice does no harm, so a request of unknown fate is sent again."""
        url = f"{self.address}/api/{resource}?dryRun={str(dry_run).lower()}&importStrategy=CREATE_AND_UPDATE"
        done, said = "nothing was imported" if dry_run else "the next export sends what is left", ""
        try:
            response = self._client.ask("POST", url, json=content, headers=JSON, reads_refusals=True)
        except WebError as error:
            raise StepError(f"{str(error).rstrip('.')}, and {done}.") from None
        status = response.status_code
        with suppress(ValueError, AttributeError):
            reply = response.json()
            said = reply.get("message") or ""
            # Since 2.38 the summary is inside a message, whose status is 409 if there is any conflict.
            summary = Summary.model_validate(reply.get("response") or reply)
            if status in (200, 409) and (summary.status != "ERROR" or summary.conflicts):
                return summary
            said = summary.description or said
        hint = " Check the token, and its user's rights." if status in (302, 401, 403) else ""
        said = " ".join(str(said).replace(self._token, "").split())[:300].rstrip(".") or "no import summary"
        raise StepError(f"DHIS2 at {self.address} answered {status} ({said}), and {done}.{hint}")
