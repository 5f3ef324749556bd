"""Which fetcher an address calls for. Each is imported only then, with its libraries."""

import re
from importlib import import_module

from pipeline.errors import UsageError
from pipeline.fetching.base import Fetcher, Job

FETCHERS = {
    r"sftp://": "sftp.Sftp",
    r"s3://": "s3.S3",
    r"(postgres|postgresql|mysql|mariadb|mssql|sqlite)(\+\w+)?://": "databases.Database",
    r"https?://[^?]*/(\$|%24)export(\?|$)": "web.fhir.FhirExport",
    r"https?://[^?]*/projects/\d+/forms/[^/?]+": "web.odk.OdkCentral",
    r"https?://[^?]*/api(/|/index\.php)?$": "web.redcap.Redcap",
    r"python:": "function.Function",
    r"file://|[^:=@]*$|[/~.]": "files.SharedFolder",
}
"""A fetcher is chosen by how the address begins."""


def fetcher_for(job: Job) -> Fetcher:
    if not (chosen := next((name for start, name in FETCHERS.items() if re.match(start, job.address)), None)):
        raise UsageError(
            "Setting 'fetch.from' is nothing that can be fetched; give a folder, an sftp://, s3:// or database URL, "
            "the URL of a FHIR $export, REDCap's /api/ or an ODK form, or python:module:function."
        )
    module, _, name = chosen.rpartition(".")
    fetcher: type[Fetcher] = getattr(import_module(f"pipeline.fetching.{module}"), name)
    return fetcher(job)
