from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.engine.context import Context
from pipeline.engine.plan import Plan, Role, Step
from pipeline.errors import StepError
from pipeline.model.facts.progress import Say
from pipeline.model.settings.resolving import Settings
from pipeline.sqltext import fill, name
from pipeline.store.lake.published import Edition
from pipeline.store.lake.steps import table_file
from pipeline.store.tables.foreign import Foreign
from pipeline.store.tables.scans import scan_of
from pipeline.store.tables.stack import Stack


@dataclass(frozen=True)
class Task:
    """Holds everything that one step has to work with."""

    plan: Plan
    step: Step
    settings: Settings
    parameters: Mapping[str, object]
    batch: str
    scope: str
    run_id: str
    started_at: datetime
    connection: DuckDBPyConnection
    inputs: Mapping[str, Path]
    """This batch's files, by `layer.table`."""
    around: Context
    before: Stack
    """This holds the earlier batches."""
    stack: Stack
    """This holds the earlier batches, and the tables of this batch that the step needs."""
    foreign: Callable[[str], Foreign | None]
    folder: Path
    say: Say

    def target(self, role: Role) -> Path:
        return table_file(self.folder, self.step.output(role).name)

    def files_of(self, table: str, editions: Iterable[Edition]) -> list[Path]:
        """Returns each of those batches' own file of a `layer.table`."""
        return [self.before.home.root / each.tables[table].path for each in editions if table in each.tables]

    def as_seen(self, qualified: str) -> str:
        """Returns SQL for a table as the source's own SQL reads it, with the earlier batches."""
        return scan_of(self.stack, qualified, self.stack.editions[-1].tables[qualified].role, of_current_rows=True)

    def fill(self, sql: str) -> str:
        return fill(sql, self.parameters)

    def show(self, qualified: str, scan: str) -> None:
        """Lets the source's SQL read these rows as `layer.table`."""
        *schema, table = map(name, qualified.split("."))
        layer = ".".join(schema)
        self.connection.execute(f"CREATE SCHEMA IF NOT EXISTS {layer}; CREATE VIEW {layer}.{table} AS FROM {scan}")

    def show_foreign(self) -> None:
        """Lets it read the other sources' tables that the step names, as `source.layer.table`."""
        for qualified in self.step.foreign:
            source, table = qualified.split(".", 1)
            if not (published := self.foreign(qualified)):
                raise StepError(
                    f"{self.step.subject.name} reads {table} of {source}, which is not published; run that first."
                )
            self.connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {name(source)}")
            self.show(qualified, published.scan)
