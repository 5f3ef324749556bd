"""Requests that are tried again while a server is busy, and whose errors quote nothing."""

import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from pipeline.errors import UsageError
from pipeline.fetching.base import SECONDS_TO_CONNECT, TIMEOUT, FetchError

TRIES = 5
FIRST_PAUSE = 1.0
"""Seconds before the second try. Each further pause is twice as long."""
LONGEST_PAUSE = 900
MOST_REDIRECTS = 5
LOOPBACK = ("127.0.0.1", "localhost", "::1")
BUSY = (408, 429, 500, 502, 503, 504)
Result = TypeVar("Result")


class Passing(FetchError):
    """Another try may go better."""

    def __init__(self, what: str, pause: float | None = None) -> None:
        super().__init__(what)
        self.pause = pause


def without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def pause_asked(response: requests.Response) -> float | None:
    """Retry-After is seconds, or a date."""
    given = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        seconds = int(given) if given.isdigit() else parsedate_to_datetime(given).timestamp() - time.time()
        return min(max(seconds, 0), LONGEST_PAUSE)
    return None


class Client:
    def __init__(self, server: str) -> None:
        """`server` is what errors call it."""
        self.server = server
        self.token: Callable[[], str | None] = lambda: None

    def ask(self, method: str, url: str, **options: Any) -> requests.Response:
        def whole(response: requests.Response) -> requests.Response:
            _ = response.content
            return response

        return self._tried(whole, method, url, **options)

    def json(self, method: str, url: str, **options: Any) -> Any:
        return self.parsed(self.ask(method, url, **options))

    def parsed(self, response: requests.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise self.unexpected() from None

    def unexpected(self) -> FetchError:
        return FetchError(f"The reply is not one of {self.server}; check the URL, and any proxy or sign-in page.")

    def download(self, url: str, target: Path, **options: Any) -> None:
        def save(response: requests.Response) -> None:
            with target.open("wb") as file:
                file.writelines(response.iter_content(2**20))

        self._tried(save, "GET", url, **options)

    def _tried(self, read: Callable[[requests.Response], Result], method: str, url: str, **options: Any) -> Result:
        def once() -> Result:
            try:
                with self._followed(method, url, **options) as response:
                    self._check(response)
                    return read(response)
            except requests.exceptions.SSLError:
                raise FetchError(f"The certificate of {self.server} is not trusted; see REQUESTS_CA_BUNDLE.") from None
            except requests.RequestException:
                raise Passing(f"{self.server} cannot be reached, or its reply broke off.") from None

        retry = retry_if_exception_type(Passing)
        return Retrying(stop=stop_after_attempt(TRIES), wait=_pause, retry=retry, reraise=True)(once)

    def _followed(self, method: str, url: str, *, signed: bool = True, **options: Any) -> requests.Response:
        """A redirect takes no token to another host, and no body anywhere."""
        for _ in range(MOST_REDIRECTS):
            if (parts := urlsplit(url)).scheme != "https" and parts.hostname not in LOOPBACK:
                raise UsageError(f"{self.server} would be asked without encryption; use https.")
            auth = _Bearer(self.token() if signed else None)
            timeout = (SECONDS_TO_CONNECT, TIMEOUT)
            reply = requests.request(
                method, url, auth=auth, timeout=timeout, stream=True, allow_redirects=False, **options
            )
            if not reply.is_redirect or method != "GET":
                return reply
            reply.close()
            url = urljoin(url, reply.headers["Location"])
            signed = signed and urlsplit(url).netloc == parts.netloc
            options.pop("params", None)
        raise self.unexpected()

    def _check(self, response: requests.Response) -> None:
        status = response.status_code
        if status in BUSY:
            raise Passing(f"{self.server} is busy or has failed (HTTP {status}).", pause_asked(response))
        if status in (401, 403):
            raise FetchError(f"{self.server} refused the credentials, or they give no right to export (HTTP {status}).")
        if status >= 300:
            raise FetchError(f"{self.server} refused the request (HTTP {status}); check the URL.")


class _Bearer(requests.auth.AuthBase):
    """Even without a token, it keeps requests from sending what ~/.netrc has."""

    def __init__(self, token: str | None) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token.strip()}"
        return request


def _pause(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "pause", None)
    return float(FIRST_PAUSE * 2 ** (state.attempt_number - 1) if asked is None else asked)
