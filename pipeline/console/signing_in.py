"""Who a request comes from: an account that has signed in, or while there are no accounts, the token's holder."""

import secrets
import threading
import time
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from pipeline.console.visit import TOKEN_HOLDER, Visit
from pipeline.store.deciding.accounts import Account, has_password, read_accounts
from pipeline.store.disk.home import Home

ADDRESS = "/sign-in"
IDLE_SECONDS = 3600
LONGEST_SECONDS = 12 * 3600
MOST_ATTEMPTS = 5
LOCKED_SECONDS = 15 * 60


@dataclass
class _SignIn:
    account: Account
    began: float
    used: float

    @property
    def has_expired(self) -> bool:
        return time.time() > min(self.used + IDLE_SECONDS, self.began + LONGEST_SECONDS)


class Door:
    """Sign-ins live in memory, so a restart ends them all."""

    def __init__(self, home: Home, cookie: str, token: str, *, is_secure: bool) -> None:
        self._home, self._cookie, self._token, self._is_secure = home, cookie, token, is_secure
        self._sign_ins: dict[str, _SignIn] = {}
        self._failures: dict[str, list[float]] = {}
        self._one_at_a_time = threading.Lock()  # Checking a password takes much memory, on purpose.

    @property
    def has_accounts(self) -> bool:
        return bool(read_accounts(self._home))

    def is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(), self._token.encode()) and not self.has_accounts

    def account_of(self, request: Request) -> Account | None:
        """The accounts are read every time, so that a change or a removal counts at once."""
        key = request.cookies.get(self._cookie, "")
        if self.is_token(key):
            return TOKEN_HOLDER
        if not (known := self._sign_ins.get(key)) or known.has_expired:
            return None
        known.used, account = time.time(), read_accounts(self._home).get(known.account.name)
        return account if account and account.password_hash == known.account.password_hash else None

    def open(self, name: str, password: str) -> str | None:
        """The key of a new sign-in. An unknown name is counted and locked as a known one is."""
        with self._one_at_a_time:
            self._failures = {each: times for each in list(self._failures) if (times := self._recent_failures(each))}
            if self.is_locked(name):
                return None
            account = read_accounts(self._home).get(name)
            if not (has_password(account, password) and account):
                self._failures.setdefault(name, []).append(time.time())
                return None
            self._failures.pop(name, None)
            for expired in [key for key, each in list(self._sign_ins.items()) if each.has_expired]:
                self._sign_ins.pop(expired, None)
            self._sign_ins[key := secrets.token_urlsafe(32)] = _SignIn(account, time.time(), time.time())
            return key

    def is_locked(self, name: str) -> bool:
        return len(self._recent_failures(name)) >= MOST_ATTEMPTS

    def close(self, request: Request) -> None:
        self._sign_ins.pop(request.cookies.get(self._cookie, ""), None)

    def let_in(self, key: str, address: str) -> Response:
        response = RedirectResponse("/" + address.lstrip("/\\"), 303)
        response.set_cookie(self._cookie, key, httponly=True, samesite="lax", secure=self._is_secure)
        return response

    def _recent_failures(self, name: str) -> list[float]:
        return [moment for moment in self._failures.get(name, ()) if moment > time.time() - LOCKED_SECONDS]


def form(visit: Visit, refusal: str = "", status: int = 200) -> Response:
    response = visit.page("sign_in", refusal=refusal, then=visit["then"])
    response.status_code = status
    return response


def sign_in(visit: Visit) -> Response:
    door: Door = visit.request.app.state.door
    name = visit["name"].strip().casefold()[:100]
    if key := door.open(name, visit["password"]):
        return door.let_in(key, visit["then"])
    if door.is_locked(name):
        return form(visit, f"There were too many wrong attempts. Try again in {LOCKED_SECONDS // 60} minutes.", 429)
    return form(visit, "The name or the password is wrong.", 401)


def sign_out(visit: Visit) -> Response:
    door: Door = visit.request.app.state.door
    door.close(visit.request)
    return door.let_in("", ADDRESS)
