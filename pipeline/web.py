"""The HTTP client. A request is tried again while the server is busy, and no error quotes a reply."""

import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from pipeline.errors import StepError, UsageError

TIMEOUT = 300
"""Seconds for which a server may be silent."""
SECONDS_TO_CONNECT = 30
TRIES = 5
FIRST_PAUSE = 1.0
"""Seconds before the second try. Each further pause is twice as long."""
LONGEST_PAUSE = 900
MOST_REDIRECTS = 5
LOOPBACK = ("127.0.0.1", "localhost", "::1")
BUSY = (408, 429, 500, 502, 503, 504)
DENIED = (401, 403)
Result = TypeVar("Result")


class WebError(StepError):
    def __init__(self, what: str, status: int | None = None) -> None:
        super().__init__(what)
        self.status = status


class Passing(WebError):
    """Another try may go better."""

    def __init__(self, what: str, status: int | None = None, pause: float | None = None) -> None:
        super().__init__(what, status)
        self.pause = pause


def is_encrypted(url: str) -> bool:
    """What goes to this machine itself needs no encryption."""
    return (parts := urlsplit(url)).scheme == "https" or parts.hostname in LOOPBACK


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
    def __init__(self, server: str, scheme: str = "Bearer") -> None:
        """`server` is what errors call it, and `scheme` is the word before the token."""
        self.server, self._scheme = server, scheme
        self.token: Callable[[], str | None] = lambda: None
        self.forget_token: Callable[[], None] | None = None
        """With this, a token that is refused is replaced, and the request is tried again."""

    def ask(self, method: str, url: str, **options: Any) -> requests.Response:
        """The options are those of `requests`, but `data` may be a function that makes it anew for each try."""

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

    def unexpected(self) -> WebError:
        return WebError(f"The reply is not one of {self.server}; check the URL, and any proxy or sign-in page.")

    def download(self, url: str, target: Path, **options: Any) -> None:
        def save(response: requests.Response) -> None:
            with target.open("wb") as file:
                file.writelines(response.iter_content(2**20))

        self._tried(save, "GET", url, **options)

    def _tried(
        self,
        read: Callable[[requests.Response], Result],
        method: str,
        url: str,
        *,
        data: Any = None,
        reads_refusals: bool = False,
        **options: Any,
    ) -> Result:
        def once() -> Result:
            try:
                with self._followed(method, url, data=data() if callable(data) else data, **options) as response:
                    if response.status_code in BUSY or not reads_refusals:
                        self._check(response)
                    return read(response)
            except requests.exceptions.SSLError:
                raise WebError(f"The certificate of {self.server} is not trusted; see REQUESTS_CA_BUNDLE.") from None
            except requests.RequestException:
                raise Passing(f"{self.server} cannot be reached, or its reply broke off.") from None

        retry = retry_if_exception_type(Passing)
        return Retrying(stop=stop_after_attempt(TRIES), wait=_pause, retry=retry, reraise=True)(once)

    def _followed(self, method: str, url: str, *, signed: bool = True, **options: Any) -> requests.Response:
        """A redirect takes no token to another host, and no body anywhere."""
        for _ in range(MOST_REDIRECTS):
            if not is_encrypted(url):
                raise UsageError(f"{self.server} would be asked without encryption; use https.")
            auth = _Token(self._scheme, self.token() if signed else None)
            timeout = (SECONDS_TO_CONNECT, TIMEOUT)
            reply = requests.request(
                method, url, auth=auth, timeout=timeout, stream=True, allow_redirects=False, **options
            )
            if not reply.is_redirect or method != "GET":
                return reply
            reply.close()
            host, url = urlsplit(url).netloc, urljoin(url, reply.headers["Location"])
            signed = signed and urlsplit(url).netloc == host
            options.pop("params", None)
        raise self.unexpected()

    def _check(self, response: requests.Response) -> None:
        status = response.status_code
        if status in BUSY:
            raise Passing(f"{self.server} is busy or has failed (HTTP {status}).", status, pause_asked(response))
        if status in DENIED:
            denied = f"{self.server} refused the credentials, or they lack a right (HTTP {status})."
            if status == 401 and self.forget_token:
                self.forget_token()
                raise Passing(denied, status)
            raise WebError(denied, status)
        if status >= 300:
            raise WebError(f"{self.server} refused the request (HTTP {status}); check the URL.", status)


class _Token(requests.auth.AuthBase):
    """Even without a token, it keeps requests from sending what ~/.netrc has."""

    def __init__(self, scheme: str, token: str | None) -> None:
        self._scheme, self._token = scheme, token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"{self._scheme} {self._token.strip()}"
        return request


def _pause(state: RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "pause", None)
    return float(FIRST_PAUSE * 2 ** (state.attempt_number - 1) if asked is None else asked)
