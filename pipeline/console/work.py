"""A form is carried out once, however often it is sent, and one that takes long shows how far it has come."""

import hashlib
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from starlette.datastructures import UploadFile
from starlette.responses import RedirectResponse, Response

from pipeline.console.visit import Visit, address_of
from pipeline.errors import UsageError
from pipeline.hashing import digest

ADDRESS = "/work/{work}"
SECONDS_TO_WAIT = 1.5
SECONDS_KEPT = 3600
MOST_KEPT = 200


@dataclass
class Work:
    account: str
    id: str = field(default_factory=lambda: secrets.token_urlsafe(12))
    started: float = field(default_factory=time.time)
    step: str = ""
    answer: Response | None = None
    ended: threading.Event = field(default_factory=threading.Event)


class Desk:
    """Answers are kept in memory, as sign-ins are. A form is known by its field `once`, its sender and its content."""

    def __init__(self) -> None:
        self._by_form: dict[str, Work] = {}
        self._lock = threading.Lock()

    def take(self, visit: Visit, answer: Callable[[Visit], Response]) -> Response:
        key = digest(visit.account.name, address_of(visit.request), list(map(_content, visit.form.multi_items())))
        with self._lock:
            self._forget_old()
            work = self._by_form.get(key)
            # A form that was refused may well succeed now.
            if not work or (work.answer and work.answer.status_code >= 400):
                work = self._by_form[key] = Work(visit.account.name)
                threading.Thread(target=_carry_out, args=(work, visit, answer)).start()
            else:
                visit.close_files()
        if work.ended.wait(SECONDS_TO_WAIT) and work.answer:
            return _again(work.answer)
        return RedirectResponse(ADDRESS.format(work=work.id), 303)

    def find(self, id: str, account: str) -> Work | None:
        with self._lock:
            return next((work for work in self._by_form.values() if (work.id, work.account) == (id, account)), None)

    def _forget_old(self) -> None:
        ended = [key for key, work in self._by_form.items() if work.ended.is_set()]
        for at, key in enumerate(reversed(ended)):
            if at >= MOST_KEPT or self._by_form[key].started < time.time() - SECONDS_KEPT:
                del self._by_form[key]


def progress(visit: Visit) -> Response:
    desk: Desk = visit.request.app.state.desk
    if not (work := desk.find(visit["work"], visit.account.name)):
        raise UsageError("That answer is no longer kept. The first page says how each batch stands.")
    if work.answer:
        return _again(work.answer)
    page = visit.page("working", step=work.step, seconds=round(time.time() - work.started))
    page.headers["Refresh"] = "1"
    return page


def _carry_out(work: Work, visit: Visit, answer: Callable[[Visit], Response]) -> None:
    try:
        work.answer = answer(replace(visit, say=lambda step: setattr(work, "step", step)))
    except Exception:
        work.answer = visit.problem("healthpipe has hit a bug. Tell whoever runs it.", 500)
        raise
    finally:
        work.ended.set()
        visit.close_files()


def _again(answer: Response) -> Response:
    """Sending a response can change it, so each request gets a copy."""
    copy = Response(answer.body, answer.status_code)
    copy.raw_headers = list(answer.raw_headers)
    return copy


def _content(item: tuple[str, UploadFile | str]) -> object:
    name, value = item
    if isinstance(value, str):
        return name, value
    content = hashlib.file_digest(value.file, "sha256").hexdigest()  # type: ignore[call-overload]
    value.file.seek(0)
    return name, value.filename, content
