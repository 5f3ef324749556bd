"""Refuses every request from a stranger or from another site, before any page sees it."""

import re
from urllib.parse import quote

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp

from pipeline.console.signing_in import ADDRESS, Door
from pipeline.console.visit import address_of, problem
from pipeline.errors import Damaged, UsageError

LARGEST_SIGN_IN = 20_000
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def public_origin(url: str) -> str:
    if url and not re.fullmatch(r"https://[\w.-]+(:\d+)?/?", url, re.ASCII | re.IGNORECASE):
        raise UsageError("--public-url takes https:// and a host without a path, such as https://data.example.org.")
    return url.lower().rstrip("/").removesuffix(":443")


class Guard(BaseHTTPMiddleware):
    def __init__(self, app: ASGIApp, door: Door, port: int, public: str, max_bytes: int) -> None:
        super().__init__(app)
        self._door, self._public, self._max_bytes = door, public, max_bytes
        self._origins = {host: f"http://{host}" for host in (f"127.0.0.1:{port}", f"localhost:{port}")}
        self._origins |= {public.removeprefix("https://"): public} if public else {}

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        request.state.account = None
        try:
            refusal = self._unless_known(request) or self._unless_fair(request)
        except Damaged:
            refusal = problem(request, "The list of accounts is damaged. Tell whoever runs healthpipe.", 500)
        response = refusal or await call_next(request)
        response.headers.update(HEADERS)
        return response

    def _unless_known(self, request: Request) -> Response | None:
        if request.headers.get("host", "").lower() not in self._origins:
            return problem(request, f"The console answers only at {' and '.join(self._origins)}.", 400)
        path = request.scope["raw_path"].decode("latin-1")
        if request.method == "GET" and self._door.is_token(token := request.query_params.get("token", "")):
            return self._door.let_in(token, path)
        request.state.account = self._door.account_of(request)
        if request.state.account:
            return None
        if not self._door.has_accounts:
            return problem(request, "Open the link that the console printed when it started; it holds the token.", 401)
        if path == ADDRESS:
            return None
        if request.method == "GET":
            return RedirectResponse(f"{ADDRESS}?then={quote(address_of(request), safe='')}", 303)
        return problem(request, "You are no longer signed in, so nothing was done.", 401)

    def _unless_fair(self, request: Request) -> Response | None:
        headers = request.headers
        # A page on another port of this machine gets the cookie too, so the origin must match exactly.
        own = self._origins[headers["host"].lower()]
        is_foreign = headers.get("origin", own) not in (own, self._public or own)
        is_foreign |= headers.get("sec-fetch-site", "same-origin") != "same-origin"
        if is_foreign and request.method not in ("GET", "HEAD"):
            return problem(request, "That form was sent from another site, and is refused.", 403)
        if "transfer-encoding" in headers or not headers.get("content-length", "0").isdecimal():
            return problem(request, "An upload must state its length.", 411)
        limit = self._max_bytes if request.state.account else LARGEST_SIGN_IN
        if int(headers.get("content-length", "0")) > limit:
            return problem(request, f"The upload is over the limit of {limit / 2**20:g} MB; nothing was stored.", 413)
        return None
