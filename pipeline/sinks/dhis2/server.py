"""Posts to a DHIS2 server, and reads its import summary."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from pipeline.errors import StepError, UsageError
from pipeline.sinks.dhis2.conflicts import Summary

TRIES = 5
FIRST_PAUSE = 1.0
"""Seconds before the second try. Each further pause is twice as long."""
LONGEST_WAIT = 60
TIMEOUT = 120
LOOPBACK = ("127.0.0.1", "localhost", "::1")


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the token elsewhere, and usually leads to a sign-in page."""

    def redirect_request(self, *arguments: object) -> None:
        return None


class Server:
    def __init__(self, url: str, token_variable: str) -> None:
        try:
            parts = urlsplit(url)
            is_plain = parts.hostname and parts.port != 0 and "@" not in url and not (parts.query or parts.fragment)
        except ValueError:
            is_plain = False
        if not is_plain:
            raise UsageError(f"Write the DHIS2 address as https://host/path, and put the token in {token_variable}.")
        if parts.scheme != "https" and parts.hostname not in LOOPBACK:
            raise UsageError("The DHIS2 address must start with https://, or the token would travel in the clear.")
        self._token = os.environ.get(token_variable, "").strip()
        if not re.fullmatch(r"[!-~]+", self._token):
            raise UsageError(f"Put a DHIS2 personal access token in the environment variable {token_variable}.")
        self.address = re.sub(r"(/api(/\d+)?(/dataValueSets)?)?/*$", "", url, count=1)

    def post(self, resource: str, content: Mapping[str, object], *, dry_run: bool) -> Summary:
        status, body = self._exchange(resource, json.dumps(content).encode(), dry_run)
        said = ""
        with suppress(ValueError, AttributeError):
            reply = json.loads(body)
            said = reply.get("message") or ""
            # Since 2.38 the summary is inside a message, whose status is 409 if there is any conflict.
            summary = Summary.model_validate(reply.get("response") or reply)
            if status in (200, 409) and (summary.status != "ERROR" or summary.conflicts):
                return summary
            said = summary.description or said
        hint = " Check the token, and its user's rights." if status in (302, 401, 403) else ""
        said = " ".join(str(said).replace(self._token, "").split())[:300].rstrip(".") or "no import summary"
        done = "nothing was imported" if dry_run else "the next export sends what is left"
        raise StepError(f"DHIS2 at {self.address} answered {status} ({said}), and {done}.{hint}")

    def _exchange(self, resource: str, content: bytes, dry_run: bool) -> tuple[int, bytes]:
        """Importing the same values twice does no harm, so a request of unknown fate is sent again."""
        url = f"{self.address}/api/{resource}?dryRun={str(dry_run).lower()}&importStrategy=CREATE_AND_UPDATE"
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        request = Request(url, content, headers | {"Authorization": f"ApiToken {self._token}"})
        retrying = Retrying(
            retry=retry_if_exception(_may_pass), wait=_pause, stop=stop_after_attempt(TRIES), reraise=True
        )
        try:
            return retrying(_send, request)
        except HTTPError as error:
            return error.code, error.read()
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", error) or type(error).__name__
            raise StepError(f"DHIS2 at {self.address} cannot be reached ({reason}).") from None


def _send(request: Request) -> tuple[int, bytes]:
    with build_opener(_NoRedirects).open(request, timeout=TIMEOUT) as reply:
        return reply.status, reply.read()


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, HTTPError):
        return error.code == 429 or error.code >= 500
    return isinstance(error, OSError | HTTPException)


def _pause(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.headers.get("Retry-After", "") if isinstance(error, HTTPError) else ""
    return min(int(asked), LONGEST_WAIT) if asked.isdecimal() else wait_exponential(FIRST_PAUSE)(state)
