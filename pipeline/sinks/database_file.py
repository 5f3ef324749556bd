"""One DuckDB file that holds the rows themselves, so that its reader needs nothing of the home."""

from pathlib import Path

from pipeline.errors import UsageError
from pipeline.sinks.base import Exported, Job, counts
from pipeline.sqltext import literal, name
from pipeline.store.disk.files import replacing
from pipeline.store.views.warehouse import FOR_OLDER_CLIENTS


class DatabaseFile:
    takes_back = False

    def write(self, job: Job) -> Exported:
        if job.path.suffix.lower() != ".duckdb" or job.path == job.home.warehouse.resolve():
            raise UsageError("Give a file that ends in .duckdb, and is not the home's own warehouse.duckdb.")
        version = literal(FOR_OLDER_CLIENTS["storage_compatibility_version"])
        with job.tables(job.sink.tables, job.path) as (db, tables), replacing(job.path) as draft:
            db.execute(f"ATTACH {literal(draft)} AS exported (STORAGE_VERSION {version})")
            try:
                for table in tables:
                    layer, short = table.name.split(".")
                    schema = f"exported.{name(f'{job.source.name}_{layer}')}"
                    db.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
                    db.execute(f"CREATE TABLE {schema}.{name(short)} AS {table.query}")
            finally:
                db.execute("DETACH exported")
            # A log left by someone who wrote to the old file must not be replayed onto the new one.
            Path(f"{job.path}.wal").unlink(missing_ok=True)
            return Exported(str(job.path), counts(db, tables))
