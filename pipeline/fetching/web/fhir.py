"""A FHIR bulk export, with its manifest, its errors and its deletions."""

import json
import math
import re
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urljoin, urlsplit

from pydantic import BaseModel, Field, ValidationError

from pipeline import web
from pipeline.errors import UsageError
from pipeline.fetching.base import Brought, FetchError, Job, content_of
from pipeline.fetching.comparing import comparing
from pipeline.fetching.web.smart import BackendService
from pipeline.hashing import digest
from pipeline.sources.ehr.fhir.mapping import MAPPED
from pipeline.store.disk.files import make_folder
from pipeline.store.exchanges.fetches import Counts, Place
from pipeline.web import DENIED, Client, Passing, WebError, pause_asked, without_secrets

KICK_OFF = {"Accept": "application/fhir+json", "Prefer": "respond-async"}
LONGEST_EXPORT_HOURS = 48
LONGEST_OWN_PAUSE = 60
EXPIRED = (404, 410)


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
    """Later versions of the standard have this in place of `error`."""
    link: list[Link] | None = None


class FhirExport:
    """While an export is under way the place has its `job`, since a server may allow only one a day."""

    def __init__(self, job: Job) -> None:
        self.job, self.where, self._client = job, without_secrets(job.address), Client("The FHIR server")
        job.mode.refuse_repeating("A FHIR export")
        self._takes_changes = all(map(job.mode.takes_changes_of, job.source.tables))
        if re.search(r"[?&]_since=", job.address):
            raise UsageError("Take _since out of 'fetch.from'; in mode merge, each fetch sets it.")
        if job.options.key_file:
            base = re.sub(r"(/Patient|/Group/[^/]+)?/(\$|%24)export$", "", self.where)
            service = BackendService(job, base)
            self._client.token, self._client.forget_token = service.token, service.forget_token
        else:
            self._client.token = lambda: job.given("token")

    def fetch(self, place: Place) -> Generator[Brought, None, None]:
        export = digest(self.where, self.job.address.partition("?")[2], self.job.settings.mode)
        place = place if place.get("export") == export else {"export": export}
        if "job" in place:
            try:
                yield from self._finish(place)
                return
            except WebError as error:
                if error.status not in EXPIRED:
                    raise
        place = self._kick_off(_without_job(place))
        yield Brought(place)
        yield from self._finish(place)

    def _kick_off(self, place: Place) -> Place:
        began = time.time()
        reply = self._client.ask("GET", self.job.address, headers=KICK_OFF, params={"_since": self._since(place)})
        if reply.status_code != 202 or "Content-Location" not in reply.headers:
            raise self._client.unexpected()
        return place | {"job": urljoin(self.job.address, reply.headers["Content-Location"]), "began": str(began)}

    def _since(self, place: Place) -> str | None:
        """HAPI before 8.2 gives an export's end as its time, so this goes back by as long as the last one took."""
        if not (self._takes_changes and "since" in place):
            return None
        overlap = timedelta(minutes=self.job.options.overlap_minutes, seconds=int(place.get("took", 0)))
        return (datetime.fromisoformat(place["since"]) - overlap).isoformat(timespec="seconds")

    def _finish(self, place: Place) -> Iterator[Brought]:
        folder, pages = self.job.empty_folder(), list[Manifest]()
        try:
            pages = list(self._pages(place["job"]))
            took = math.ceil(max(time.time() - float(place["began"]), 0))
            brought = self._delivery(self._download(pages, folder), folder, _without_job(place), took)
        except (WebError, FetchError) as error:
            if not _may_be_resumed(error, is_ready=bool(pages)):
                yield Brought(_without_job(place))
                self._release(place["job"])
            raise
        yield brought
        self._release(place["job"])

    def _release(self, job: str) -> None:
        """This lets the server delete its files, or stop."""
        with suppress(WebError):
            self._client.ask("DELETE", job)

    def _delivery(self, kept: dict[str, Any], folder: Path, place: Place, took: int) -> Brought:
        made, content, is_whole = kept["transactionTime"], content_of(folder), not self._since(place)
        # The batch of an export with errors is held, and the next export must cover its time again.
        has_errors = any(_has_errors(folder / each["url"]) for each in kept["error"])
        after = place if has_errors else place | {"since": made, "took": str(took), "content": content}
        has_rows = any(each["count"] for each in (*kept["output"], *kept["deleted"]))
        if not has_rows and not has_errors and "since" in place and is_whole:
            raise FetchError("The FHIR server exported nothing, though it had resources before.")
        is_new = has_errors or (has_rows and content != place.get("content"))
        counts = None
        if is_new and is_whole and self._takes_changes and not has_errors:
            counts = self._add_deletions(kept, folder)
        (folder / "manifest.json").write_text(json.dumps(kept, indent=1), encoding="utf-8")
        return Brought(after, folder if is_new else None, date.fromisoformat(made[:10]), counts)

    def _add_deletions(self, kept: dict[str, Any], folder: Path) -> dict[str, Counts] | None:
        """A whole export omits what was deleted. Returns None if nothing was fetched before."""
        asked = parse_qs(urlsplit(self.job.address).query)
        types = ",".join(asked.get("_type", MAPPED)).replace(" ", "").split(",")
        filtered = {each.partition("?")[0] for each in ",".join(asked.get("_typeFilter", ())).split(",")}
        tables, gone = {table.name: table for table in self.job.source.tables}, list[str]()
        with comparing(self.job) as comparison:
            if not (comparison.earlier and self.job.source.forms):
                return None
            for type in (type for type in MAPPED if type in types and type not in filtered):
                table, id = tables.get(MAPPED[type].table), MAPPED[type].id_column
                if table and (read := comparison.read(folder, table)):
                    absent = comparison.absent_from(read[0], table, [id], marker="deleted")
                    gone += [f"{type}/{each}" for each in absent.deletions[id].to_pylist()]
        if gone:
            bundle = {"resourceType": "Bundle", "type": "transaction", "timestamp": kept["transactionTime"]}
            lines = (json.dumps(bundle | {"entry": [{"request": {"method": "DELETE", "url": url}}]}) for url in gone)
            (make_folder(folder / "deleted") / "absent.ndjson").write_text("\n".join(lines) + "\n", encoding="utf-8")
            kept["deleted"].append({"type": "Bundle", "url": "deleted/absent.ndjson", "count": len(gone)})
        return {}

    def _pages(self, url: str) -> Iterator[Manifest]:
        seen = set()
        while url and url not in seen:
            seen.add(url)
            yield (manifest := self._awaited(url))
            url = next((urljoin(url, link.url) for link in manifest.link or () if link.relation == "next"), "")

    def _awaited(self, url: str) -> Manifest:
        deadline, pause = time.monotonic() + LONGEST_EXPORT_HOURS * 3600, web.FIRST_PAUSE
        self.job.say("wait for the export")
        while (reply := self._client.ask("GET", url, headers={"Accept": "application/json"})).status_code == 202:
            if time.monotonic() > deadline:
                raise FetchError(f"The FHIR server has not finished the export in {LONGEST_EXPORT_HOURS} hours.")
            time.sleep(max(pause_asked(reply) or pause, web.FIRST_PAUSE))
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


def _without_job(place: Place) -> Place:
    return {key: text for key, text in place.items() if key not in ("job", "began")}


def _may_be_resumed(error: WebError | FetchError, *, is_ready: bool) -> bool:
    """A status of 500, in place of the manifest, is how a server says that the export itself has failed."""
    if not isinstance(error, WebError) or (error.status == 500 and not is_ready):
        return False
    return isinstance(error, Passing) or error.status in DENIED


def _has_errors(path: Path) -> bool:
    """A line that cannot be read counts as one."""
    try:
        lines = path.read_bytes().splitlines() if path.exists() else []
        severities = {issue["severity"] for line in lines if line.strip() for issue in json.loads(line)["issue"]}
    except (ValueError, LookupError, TypeError):
        return True
    return not severities <= {"warning", "information"}
