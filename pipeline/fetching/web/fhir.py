"""A FHIR bulk export, with its manifest, its errors and its deletions."""

import json
import re
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from pydantic import BaseModel, Field, ValidationError

from pipeline.errors import UsageError
from pipeline.fetching.base import Brought, FetchError, Job, content_of
from pipeline.fetching.web import client
from pipeline.fetching.web.client import Client, pause_asked, without_secrets
from pipeline.fetching.web.smart import BackendService
from pipeline.hashing import digest
from pipeline.store.fetches import Place
from pipeline.store.files import make_folder

KICK_OFF = {"Accept": "application/fhir+json", "Prefer": "respond-async"}
LONGEST_EXPORT_HOURS = 48
LONGEST_OWN_PAUSE = 60


class Listed(BaseModel):
    url: str
    type: str = ""
    count: int | None = None


class Link(BaseModel):
    relation: str
    url: str


class Manifest(BaseModel):
    transaction_time: str = Field(alias="transactionTime")
    needs_token: bool = Field(default=True, alias="requiresAccessToken")
    output: list[Listed] | None = None
    deleted: list[Listed] | None = None
    error: list[Listed] | None = None
    outcome: list[Listed] | None = None
    """What later versions of the standard call `error`."""
    link: list[Link] | None = None


class FhirExport:
    def __init__(self, job: Job) -> None:
        self.job, self.where, self._client = job, without_secrets(job.address), Client("The FHIR server")
        job.refuse_appending("A FHIR export")
        if re.search(r"[?&]_since=", job.address):
            raise UsageError("Take _since out of 'fetch.from'; in mode merge, each fetch sets it.")
        if job.options.key_file:
            base = re.sub(r"(/Patient|/Group/[^/]+)?/(\$|%24)export$", "", self.where)
            self._client.token = BackendService(job, base).token
        else:
            self._client.token = lambda: job.given("token")

    def fetch(self, place: Place) -> Generator[Brought, None, None]:
        export = digest(self.where, self.job.address.partition("?")[2], self.job.settings.mode)
        place, folder = place if place.get("export") == export else {}, self.job.empty_folder()
        since = place.get("since") if self.job.takes_changes else None
        reply = self._client.ask("GET", self.job.address, headers=KICK_OFF, params={"_since": since})
        if reply.status_code != 202 or "Content-Location" not in reply.headers:
            raise self._client.unexpected()
        status = urljoin(self.job.address, reply.headers["Content-Location"])
        try:
            kept = self._download(list(self._pages(status)), folder)
        finally:
            with suppress(FetchError):  # This lets the server delete its files, or stop.
                self._client.ask("DELETE", status)
        made, content = kept["transactionTime"], content_of(folder)
        # The batch of an export with errors is held, and the next export must cover its time again.
        has_errors = any(_has_errors(folder / each["url"]) for each in kept["error"])
        after = place if has_errors else {"export": export, "since": made, "content": content}
        has_rows = any(each["count"] for each in (*kept["output"], *kept["deleted"]))
        if not has_rows and not has_errors and place and not since:
            raise FetchError("The FHIR server exported nothing, though it had resources before.")
        is_new = has_errors or (has_rows and content != place.get("content"))
        (folder / "manifest.json").write_text(json.dumps(kept, indent=1), encoding="utf-8")
        yield Brought(after, folder if is_new else None, date.fromisoformat(made[:10]))

    def _pages(self, url: str) -> Iterator[Manifest]:
        seen = set()
        while url and url not in seen:
            seen.add(url)
            yield (manifest := self._awaited(url))
            url = next((urljoin(url, link.url) for link in manifest.link or () if link.relation == "next"), "")

    def _awaited(self, url: str) -> Manifest:
        deadline, pause = time.monotonic() + LONGEST_EXPORT_HOURS * 3600, client.FIRST_PAUSE
        self.job.say("wait for the export")
        while (reply := self._client.ask("GET", url, headers={"Accept": "application/json"})).status_code == 202:
            if time.monotonic() > deadline:
                raise FetchError(f"The FHIR server has not finished the export in {LONGEST_EXPORT_HOURS} hours.")
            time.sleep(max(pause_asked(reply) or pause, client.FIRST_PAUSE))
            pause = min(2 * pause, LONGEST_OWN_PAUSE)
        try:
            manifest = Manifest.model_validate(self._client.parsed(reply))
            datetime.fromisoformat(manifest.transaction_time)
        except (ValidationError, ValueError):
            raise self._client.unexpected() from None
        return manifest

    def _download(self, pages: list[Manifest], folder: Path) -> dict[str, Any]:
        """Returns the manifest to keep. It names the local files, since a file's URL may be a key to it."""
        kept: dict[str, Any] = {"transactionTime": pages[0].transaction_time, "request": self.where}
        kept |= {"output": [], "deleted": [], "error": []}
        for page in pages:
            errors = [*(page.error or ()), *(page.outcome or ())]
            for kind, files in {"output": page.output, "deleted": page.deleted, "error": errors}.items():
                for file in files or ():
                    type = file.type if re.fullmatch("[A-Za-z]{1,40}", file.type) else "file"
                    name = f"{'' if kind == 'output' else f'{kind}/'}{type}.{len(kept[kind]):03}.ndjson"
                    count = self._save(file, folder / name, signed=page.needs_token)
                    kept[kind].append({"type": type, "url": name, "count": count})
        return kept

    def _save(self, file: Listed, target: Path, *, signed: bool) -> int:
        self.job.say(f"fetch {target.name}")
        make_folder(target.parent)
        url = urljoin(self.job.address, file.url)
        self._client.download(url, target, signed=signed, headers={"Accept": "application/fhir+ndjson"})
        with target.open("rb") as lines:
            count = sum(not line.isspace() for line in lines)
        if count < (file.count or 0):
            raise FetchError(f"{target.name} has {count:,} resources, and the manifest lists {file.count:,}.")
        if not count:
            target.unlink()
        return count


def _has_errors(path: Path) -> bool:
    """A line that cannot be read counts as one."""
    try:
        lines = path.read_bytes().splitlines() if path.exists() else []
        severities = {issue["severity"] for line in lines if line.strip() for issue in json.loads(line)["issue"]}
    except (ValueError, LookupError, TypeError):
        return True
    return not severities <= {"warning", "information"}
