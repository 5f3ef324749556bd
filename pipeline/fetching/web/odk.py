"""An ODK Central form's submissions: a CSV for the form and one for each repeat, without attachments."""

import csv
import re
import shutil
import zlib
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

from pipeline.errors import UsageError
from pipeline.fetching.base import Brought, FetchError, Job
from pipeline.fetching.comparing import whole_export
from pipeline.store.exchanges.fetches import Place
from pipeline.web import Client, WebError, without_secrets


class OdkCentral:
    def __init__(self, job: Job) -> None:
        self.job, self._client = job, Client("ODK Central")
        # The API's address of the form, or that of its page in a browser.
        found = re.match(r"(.*?)(?:/v1|/#)?(/projects/\d+/forms/[^/?#]+)(/draft\b)?", job.address)
        assert found
        if found[3]:
            raise UsageError("Setting 'fetch.from' names a draft, whose submissions are tests; give the form's URL.")
        self._api, self._form = f"{found[1]}/v1", f"{found[1]}/v1{found[2]}"
        self.where = without_secrets(self._form)
        job.mode.refuse_repeating("An ODK form")

    def fetch(self, place: Place) -> Generator[Brought, None, None]:
        folder, archive, client = self.job.empty_folder(), self.job.scratch / "export.zip", self._client
        account = {"email": self.job.needed("user"), "password": self.job.needed("password")}
        session = client.json("POST", f"{self._api}/sessions", json=account)
        if not isinstance(session, dict) or "token" not in session:
            raise client.unexpected()
        client.token = lambda: str(session["token"])
        try:
            if client.json("GET", f"{self._form}/submissions/keys"):
                raise UsageError("The form is encrypted, and its rows would come empty; fetch it with a function.")
            client.download(f"{self._form}/submissions.csv.zip", archive, params=self._layout())
        finally:
            with suppress(WebError):  # It ends by itself within a day.
                client.ask("DELETE", f"{self._api}/sessions/current")
        _unpack(archive, folder)
        if place or any(map(_has_rows, folder.iterdir())):
            yield from whole_export(self.job, folder, place)

    def _layout(self) -> dict[str, str]:
        """The declared headers show with which options the sample was exported."""
        headers = {column.header or column.name for table in self.job.source.tables for column in table.file_columns}
        is_split = any("/" in header for header in headers)
        options = {"attachments": False, "groupPaths": "instanceID" not in headers, "splitSelectMultiples": is_split}
        options["deletedFields"] = True  # Otherwise the answers to a question go when it is removed from the form.
        return {name: str(value).lower() for name, value in options.items()}


def _unpack(archive: Path, folder: Path) -> None:
    """Central streams the zip, so a failure on its side comes as a zip that is cut short."""
    try:
        with ZipFile(archive) as export:
            for member in (member for member in export.infolist() if member.filename.endswith(".csv")):
                with export.open(member) as rows, (folder / PurePosixPath(member.filename).name).open("xb") as file:
                    shutil.copyfileobj(rows, file)
    except (BadZipFile, EOFError, zlib.error):
        raise FetchError("The export of ODK Central was cut short, or is no zip.") from None
    if not any(folder.iterdir()):
        raise FetchError("The export of ODK Central has no CSV file.")


def _has_rows(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return any(row for at, row in enumerate(csv.reader(file)) if at)
