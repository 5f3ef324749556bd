"""How much of the published tables an export gives away."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from duckdb import DuckDBPyConnection

from pipeline.errors import UsageError
from pipeline.model.settings.sinks import SinkSettings
from pipeline.sinks.deidentified import Deidentifying
from pipeline.sinks.manifest import refuse_if_deidentified
from pipeline.sinks.masked import Masking
from pipeline.sinks.selection import Published, Selected


class Disclosure(Protocol):
    """Decides how much of the tables an export shows. `path` is None for a database."""

    notes: list[str]

    def apply(self, db: DuckDBPyConnection, tables: Sequence[Selected], path: Path | None) -> list[Selected]: ...

    def finish(self, path: Path | None) -> None: ...


@dataclass
class Everything:
    notes: list[str] = field(default_factory=list)

    def apply(self, db: DuckDBPyConnection, tables: Sequence[Selected], path: Path | None) -> list[Selected]:
        return list(tables)

    def finish(self, path: Path | None) -> None:
        pass


def disclosure_of(published: Published, sink: SinkSettings, path: Path | None) -> Disclosure:
    if sink.deidentify:
        if not sink.recipient:
            raise UsageError("Say whom the de-identified export is for with --for NAME; each recipient gets a key.")
        return Deidentifying(published, sink.recipient.lower(), sink.smallest_count)
    if sink.model_fields_set & {"recipient", "smallest_count"}:
        raise UsageError("--for and --smallest-count need --deidentify; in a sink, set deidentify = true.")
    refuse_if_deidentified(path)
    return Everything() if sink.identifying else Masking(published)
