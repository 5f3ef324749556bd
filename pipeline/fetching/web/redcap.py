"""A REDCap project's records, with field names and raw codes, as `init` asks for them."""

import csv
import io
import re
from collections.abc import Generator

from requests import Response

from pipeline.errors import UsageError
from pipeline.fetching.base import Brought, FetchError, Job
from pipeline.fetching.comparing import whole_export
from pipeline.store.exchanges.fetches import Place
from pipeline.web import Client, without_secrets

FLAT = {"content": "record", "format": "csv", "type": "flat", "rawOrLabel": "raw", "rawOrLabelHeaders": "raw"}
SMALLER_PAGES = "lower 'fetch.records_at_once' if it happens again"
FULL_RIGHTS = "the token's de-identified rights allow no pages, so ask for full export rights if it happens again"


class Redcap:
    """A server that runs out of memory may still answer 200, so records come in pages, and are counted."""

    def __init__(self, job: Job) -> None:
        self.job, self._client, self._token = job, Client("REDCap"), job.needed("token").strip()
        # Without the last slash, the server redirects.
        self._url = job.address + "/" if job.address.endswith("/api") else job.address
        self.where = without_secrets(self._url)
        job.mode.refuse_repeating("A REDCap project")
        tables = [table for table in job.source.tables if not table.optional] or job.source.tables
        if len(tables) > 1:
            raise UsageError(f"A REDCap export is one table, and {job.source.name} needs {len(tables)}.")
        self._table, self._advice = tables[0], SMALLER_PAGES

    def fetch(self, place: Place) -> Generator[Brought, None, None]:
        folder, size = self.job.empty_folder(), self.job.options.records_at_once
        fields = self._fields()
        ids = list(dict.fromkeys(row[0] for row in self._rows(fields[0], {"fields[0]": fields[0]})[1:]))
        if not ids:
            if place:
                raise FetchError("REDCap sent no records, though it had some; see the project and the token's rights.")
            return
        if len(ids) > size and self._are_hashed(fields[0], ids):
            size, self._advice = len(ids), FULL_RIGHTS
        header: list[str] = []
        with (folder / self.job.file_name(self._table, ".csv")).open(
            "w", encoding="utf-8", errors="surrogateescape", newline=""
        ) as file:
            for start in range(0, len(ids), size):
                self.job.say(f"fetch records from {start + 1:,} of {len(ids):,}")
                page = ids[start : start + size]
                named = {f"records[{at}]": id for at, id in enumerate(page)} if len(ids) > size else {}
                rows = self._rows(fields[0], self._extras(fields) | named)
                if not {row[0] for row in rows[1:]}.issuperset(page) or rows[0] != (header or rows[0]):
                    raise FetchError(
                        f"REDCap left out records, or the project changed during the fetch; {self._advice}."
                    )
                csv.writer(file, lineterminator="\n").writerows(rows[1:] if header else rows)
                header = rows[0]
        yield from whole_export(self.job, folder, place)

    def _are_hashed(self, id_field: str, ids: list[str]) -> bool:
        """A token with de-identified rights may be given hashes for ids, by which no record can be asked for."""
        look_so = all(re.fullmatch("[0-9a-f]{32,}", id) for id in ids)
        return look_so and not self._rows(id_field, {"fields[0]": id_field, "records[0]": ids[0]})[1:]

    def _fields(self) -> list[str]:
        """Returns the project's fields, of which the first is the record's id."""
        try:
            fields = self._client.parsed(self._post({"content": "metadata", "format": "json"}))
            return [fields[0]["field_name"], *(field["field_name"] for field in fields[1:])]
        except (LookupError, TypeError):
            raise self._client.unexpected() from None

    def _extras(self, fields: list[str]) -> dict[str, str]:
        """Survey fields and groups are asked for only if the source has them, since one names the respondent."""
        declared = {column.header or column.name for column in self._table.file_columns}.difference(fields)
        has_surveys = any(name == "redcap_survey_identifier" or name.endswith("_timestamp") for name in declared)
        wanted = {"exportSurveyFields": has_surveys, "exportDataAccessGroups": "redcap_data_access_group" in declared}
        return {option: "true" for option, is_wanted in wanted.items() if is_wanted}

    def _rows(self, id_field: str, options: dict[str, str]) -> list[list[str]]:
        """Returns the rows with their header. With no records there is no header, but a line break."""
        # Its bytes may not be UTF-8, and are passed on for the run to judge.
        text = self._post(FLAT | {"csvDelimiter": ","} | options).content.decode("utf-8-sig", "surrogateescape")
        try:
            rows = [row for row in csv.reader(io.StringIO(text, newline=""), strict=True) if row]
        except csv.Error:
            raise FetchError(f"The reply of REDCap was cut short; {self._advice}.") from None
        if not text or (rows and rows[0][0] != id_field):
            raise FetchError(f"REDCap sent an error, or nothing, in place of records; {self._advice}.")
        if any(len(row) != len(rows[0]) for row in rows):
            raise FetchError(f"The reply of REDCap was cut short; {self._advice}.")
        return rows

    def _post(self, form: dict[str, str]) -> Response:
        return self._client.ask("POST", self._url, data=form | {"token": self._token, "returnFormat": "json"})
