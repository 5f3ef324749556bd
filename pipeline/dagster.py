"""For a team's own Dagster project: healthpipe's definitions, and its tables as frames."""

from collections.abc import Iterable
from pathlib import Path

import dagster as dg
import pandas as pd

from pipeline.orchestration.definitions import embedded
from pipeline.orchestration.reading import frame_of
from pipeline.sources import find_source
from pipeline.store.disk.home import Home

__all__ = ["HealthpipeComponent", "definitions", "published", "read_table"]


def definitions(sources: Iterable[str], home: str | Path | None = None) -> dg.Definitions:
    """The assets, checks, jobs, sensor and schedule of these sources, and the jobs for decisions. Call it once."""
    place = _home(home)
    return embedded(place, [find_source(place, each) for each in ([sources] if isinstance(sources, str) else sources)])


class HealthpipeComponent(dg.Component, dg.Model, dg.Resolvable):
    """The same definitions for a `defs.yaml`, in which `home` is relative to the project's root."""

    sources: list[str]
    home: str | None = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return definitions(self.sources, self.home and context.project_root / Path(self.home).expanduser())


def published(source: str) -> dg.AssetDep:
    """For the `deps` of an asset that reads the source's tables, so that it runs after a batch is published."""
    return dg.AssetDep([source, "audit", "published"], partition_mapping=dg.AllPartitionMapping())


def read_table(table: str, home: str | Path | None = None) -> pd.DataFrame:
    """What readers see of a table now, by its SQL name, such as `ehr_gold.care_gap_a1c`."""
    return frame_of(_home(home), table)


def _home(given: str | Path | None) -> Home:
    return Home.locate(Path(given) if given else None)
