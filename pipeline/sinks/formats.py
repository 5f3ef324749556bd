"""Chooses the sink that writes each format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.errors import UsageError
from pipeline.model.declaration.feeds import Exporter
from pipeline.model.declaration.source import Source
from pipeline.model.settings.sinks import FORMAT_OF_SUFFIX
from pipeline.report.feedback import feedback_on
from pipeline.sinks import files, workbook
from pipeline.sinks.base import Exported, Job, Sink, counts
from pipeline.sinks.database_file import DatabaseFile
from pipeline.sinks.dhis2 import Dhis2
from pipeline.sinks.manifest import refuse_if_deidentified
from pipeline.sinks.postgres import Postgres
from pipeline.sinks.selection import Selected


@dataclass(frozen=True)
class TablesToFiles:
    """Writes the chosen tables with a function, to a path that may be a file or a folder."""

    write_tables: Callable[[DuckDBPyConnection, Sequence[Selected], Path], None]
    suffix: str = ""
    """A format that is always one file needs this suffix."""
    takes_back = False

    def write(self, job: Job) -> Exported:
        if self.suffix and job.path.suffix.lower() != self.suffix:
            raise UsageError(f"Give a file that ends in {self.suffix}.")
        with job.tables(job.sink.tables, job.path) as (db, tables):
            self.write_tables(db, tables, job.path)
            return Exported(str(job.path), counts(db, tables))


@dataclass(frozen=True)
class OwnFormat:
    name: str
    exporter: Exporter
    takes_back = False

    def write(self, job: Job) -> Exported:
        job.require_everything(self.name)
        with job.tables([], job.path) as (db, tables):
            return Exported(str(job.path), *self.exporter(db, {table.name: table.query for table in tables}, job.path))


@dataclass(frozen=True)
class ToSenders:
    batch: str | None = None
    published: bool = True
    takes_back = False

    def write(self, job: Job) -> Exported:
        job.require_everything("feedback")
        refuse_if_deidentified(job.path)
        with feedback_on(job.home, job.source, self.batch, published=self.published) as feedback:
            written = feedback.write_all(job.path)
        # A file's name is a delivered value, which Dagster must not be given.
        return Exported(str(job.path), {"workbooks": len(written), "flagged rows": sum(written.values())})


SINKS: dict[str, Sink] = {
    "csv": TablesToFiles(partial(files.write, kind="csv")),
    "parquet": TablesToFiles(partial(files.write, kind="parquet")),
    "xlsx": TablesToFiles(workbook.write, ".xlsx"),
    "duckdb": DatabaseFile(),
    "postgres": Postgres(),
    "dhis2": Dhis2(),
    "feedback": ToSenders(),
}
_BY_SCHEME = {"postgres": "postgres", "postgresql": "postgres", "http": "dhis2", "https": "dhis2"}


def sink_for(source: Source, format: str | None, to: str) -> Sink:
    scheme = to.partition("://")[0] if "://" in to else ""
    format = format or _BY_SCHEME.get(scheme) or FORMAT_OF_SUFFIX.get(Path(to).suffix.lower(), "csv")
    return OwnFormat(format, source.exporters[format]) if format in source.exporters else SINKS[format]
