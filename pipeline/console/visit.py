"""One request, as a page or an action sees it."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from urllib.parse import quote, unquote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from pipeline.batches.view import BatchView, viewing
from pipeline.deciding.recording import Signature
from pipeline.errors import HealthpipeError, UsageError
from pipeline.report.templating import Templates
from pipeline.sources import find_source
from pipeline.store.batches import require_batch
from pipeline.store.home import Home

MAX_FILES = 30
MAX_FIELDS = 2_100
render = Templates("pipeline.console", "pipeline.report").render


@dataclass(frozen=True)
class Visit:
    home: Home
    request: Request
    form: FormData

    def __getitem__(self, name: str) -> str:
        """A value from the path, the form or the query."""
        places = (self.request.path_params, self.form, self.request.query_params)
        return next((str(place[name]) for place in places if name in place), "")

    def number(self, name: str) -> int:
        return int(self[name]) if self[name].isdecimal() and len(self[name]) < 16 else 1

    @property
    def signature(self) -> Signature:
        if not self["who"].strip():
            raise UsageError("Give your name; it is kept with the decision.")
        return Signature(self["who"], self["why"])

    def batch(self) -> AbstractContextManager[BatchView]:
        source = find_source(self.home, self["source"])
        return viewing(self.home, source, require_batch(self.home, source.name, self["batch"]))

    def page(self, template: str, **values: object) -> Response:
        who = self["who"] or unquote(self.request.cookies.get("healthpipe_who", ""))
        response = HTMLResponse(render(f"{template}.html", who=who, **values))
        if self["who"]:
            response.set_cookie("healthpipe_who", quote(who[:100]), httponly=True, samesite="lax")
        return response


def batch_address(source: str, batch: str) -> str:
    return f"/batch/{source}/{quote(batch, safe='')}"


def problem(message: str, status: int) -> Response:
    return HTMLResponse(render("problem.html", message=message), status)


def endpoint(home: Home, handler: Callable[[Visit], Response]) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        async with request.form(max_files=MAX_FILES, max_fields=MAX_FIELDS) as form:
            try:
                return await run_in_threadpool(handler, Visit(home, request, form))
            except HealthpipeError as error:
                return problem(str(error), 400)
            except OSError as error:
                return problem(f"The home folder cannot be used: {error.strerror}.", 500)

    return respond
