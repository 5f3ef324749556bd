"""One request, as a page or an action sees it."""

import re
import secrets
from contextlib import AbstractContextManager
from dataclasses import dataclass
from urllib.parse import quote, unquote

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from pipeline.batches.view import BatchView
from pipeline.console.quarantine import quarantined_row
from pipeline.deciding.recording import Signature
from pipeline.errors import UsageError
from pipeline.model.facts.places import number_of
from pipeline.model.facts.progress import Say
from pipeline.report import viewing_as_reported
from pipeline.report.templating import Templates
from pipeline.sources import find_source
from pipeline.store.deciding.accounts import Account, log_look
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, require_batch
from pipeline.store.lake.hidden_names import hiding_in_pages

TOKEN_HOLDER = Account("(token link)", "steward")
_templates = Templates("pipeline.console", "pipeline.report", new_form_id=secrets.token_hex)


@dataclass(frozen=True)
class Visit:
    home: Home
    request: Request
    form: FormData
    say: Say = lambda step: None

    def __getitem__(self, name: str) -> str:
        """A value from the path, the form or the query."""
        places = (self.request.path_params, self.form, self.request.query_params)
        return next((str(place[name]) for place in places if name in place), "")

    def number(self, name: str) -> int:
        return int(self[name]) if self[name].isdecimal() and len(self[name]) < 16 else 1

    @property
    def account(self) -> Account:
        account: Account = self.request.state.account
        return account

    @property
    def signature(self) -> Signature:
        if self.account is not TOKEN_HOLDER:
            return Signature(self.account.name, self["why"], self.say, senders=self.account.senders, is_a_steward=True)
        if not self["who"].strip():
            raise UsageError("Give your name; it is kept with the decision.")
        return Signature(self["who"], self["why"], self.say, is_a_steward=True)

    def sources(self) -> list[str]:
        return list(filter(self.account.sees, self.home.stored_sources()))

    @property
    def list_of_findings(self) -> str:
        """The address of the list from which the person came to decide, if they came from one."""
        path, query = self.request.url.path, self.request.url.query
        if path.endswith("/findings/decide"):
            return path.removesuffix("/decide") + (f"?{query}" if query else "")
        return self["back"] if re.fullmatch(r"/source/\w+/findings(\?[\w%&=.+~-]*)?", self["back"]) else ""

    def stored_batch(self) -> Batch:
        return require_batch(self.home, find_source(self.home, self["source"]).name, self["batch"])

    def batch(self) -> AbstractContextManager[BatchView]:
        return viewing_as_reported(self.home, find_source(self.home, self["source"]), self.stored_batch())

    def corrections(self, view: BatchView) -> dict[str, str]:
        """The cells of the row's form that were changed."""
        if not any(field.startswith("cell.") for field in self.form):
            return {}
        cells = quarantined_row(view, self["table"], self.number("row")).cells
        typed = {column: self[f"cell.{column}"] for column in cells if f"cell.{column}" in self.form}
        # A text field drops line breaks, which is no correction.
        return {column: text for column, text in typed.items() if text != re.sub(r"[\r\n]", "", cells[column].text)}

    def log_look(self, page: str, source: str | None = None, batch: str | None = None) -> None:
        """What was searched for is left out, since it could name a person."""
        path = self.request.path_params
        log_look(
            self.home,
            self.account.name,
            page,
            source=source or path.get("source"),
            batch=batch or path.get("batch"),
            table_name=path.get("table"),
            review_id=path.get("review"),
            row_number=number_of(path["row"]) if "row" in path else None,
        )

    def close_files(self) -> None:
        for _, value in self.form.multi_items():
            if isinstance(value, UploadFile):
                value.file.close()

    def problem(self, message: str, status: int) -> Response:
        return problem(self.request, message, status)

    def page(self, template: str, **values: object) -> Response:
        """Renders a page. With `is_masked`, a file whose name could be a person's goes by its number."""
        who = self["who"] or unquote(self.request.cookies.get("healthpipe_who", ""))
        page = _render(self.request, template, who=who, **values)
        for source in self.home.stored_sources() if values.get("is_masked") else ():
            batch = self.stored_batch() if (self["source"], bool(self["batch"])) == (source, True) else None
            page = hiding_in_pages(self.home, source, batch)(page)
        response = HTMLResponse(page)
        if self["who"]:
            response.set_cookie("healthpipe_who", quote(who[:100]), httponly=True, samesite="lax")
        return response


def address_of(request: Request) -> str:
    """The path and the query, as they were sent."""
    path, query = (request.scope[part].decode("latin-1") for part in ("raw_path", "query_string"))
    return f"{path}?{query}" if query else str(path)


def problem(request: Request, message: str, status: int) -> Response:
    message = message.replace(f"{request.app.state.home.root}/", "")
    return HTMLResponse(_render(request, "problem", message=message, status=status), status)


def _render(request: Request, template: str, **values: object) -> str:
    account = request.state.account
    shared = {"account": account, "is_named": account is not TOKEN_HOLDER, "to_a_steward": True}
    return _templates.render(f"{template}.html", **shared, **values)
