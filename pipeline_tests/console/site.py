"""A console on loopback in this process, with an account of each kind."""

import http.client
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlencode

import uvicorn

from pipeline.console import console_app
from pipeline.store.deciding.accounts import Account, changing_accounts, hash_of
from pipeline_tests.kit import eventually, free_port

PASSWORD = "correct horse battery"
ACCOUNTS = {
    "viewer": ("viewer", (), ()),
    "uploader": ("uploader", (), ()),
    "steward": ("steward", (), ()),
    "elsewhere": ("steward", ["tb"], ()),
    "hill_viewer": ("viewer", (), ["Hill"]),
    "hill_uploader": ("uploader", (), ["Hill"]),
    "hill_steward": ("steward", (), ["Hill"]),
}


class Site:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def ask(self, cookie, method, path, form=None, files=None, **headers):
        body, kind = urlencode(form or {}), "application/x-www-form-urlencoded"
        if files:
            parts = [(f'name="{key}"', value) for key, value in form.items()]
            parts += [(f'name="files"; filename="{name}"', text) for name, text in files.items()]
            body = "".join(f"--b\r\nContent-Disposition: form-data; {head}\r\n\r\n{text}\r\n" for head, text in parts)
            body, kind = f"{body}--b--\r\n", "multipart/form-data; boundary=b"
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request(method, path, body.encode(), {"Cookie": cookie, "Content-Type": kind, **headers})
        reply = connection.getresponse()
        return SimpleNamespace(status=reply.status, headers=reply.headers, text=reply.read().decode(errors="replace"))

    def sign_in(self, name, password=PASSWORD):
        reply = self.ask("", "POST", "/sign-in", {"name": name, "password": password})
        return (reply.headers["Set-Cookie"] or "").partition(";")[0]


def answered(page):
    """Waits for a browser's next page, past the one that shows the work in progress."""
    page.wait_for_load_state()
    page.locator("main:not(:has(progress))").wait_for()


@contextmanager
def serving(home, accounts=ACCOUNTS, public=""):
    with changing_accounts(home) as known:
        hashed = hash_of(PASSWORD)
        known |= {name: Account(name, *rights, hashed) for name, rights in accounts.items()}
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(console_app(home, port, "token", 2**20, public), port=port, log_config=None))
    (thread := threading.Thread(target=server.run)).start()
    try:
        eventually(lambda: server.started)
        yield Site(port)
    finally:
        server.should_exit = True
        thread.join()
